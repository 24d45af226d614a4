"""Read and write checkpoint files."""

import pickle
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins.io import CheckpointIO, TorchCheckpointIO

from lightning_cohort.core.errors import CohortError, require
from lightning_cohort.core.files import replacing

VALIDATION_PENDING = "lightning_cohort_owes_validation"
"""The key that is true in a checkpoint whose step was still to be validated."""


def read_checkpoint(path: Path, plugin: CheckpointIO | None = None) -> dict[str, Any]:
    require(
        path.is_file(),
        f"There is no checkpoint at {path}. Give a .ckpt file, or `last`. An adapter folder goes "
        "under a policy's `adapter`.",
    )
    try:
        checkpoint = (plugin or TorchCheckpointIO()).load_checkpoint(path, weights_only=True)
    except (RuntimeError, OSError, EOFError, KeyError, IndexError, pickle.UnpicklingError):
        checkpoint = None
    if not isinstance(checkpoint, dict):
        raise CohortError(
            f"{path} is damaged, or is no checkpoint. A new run can still start from a saved "
            "`adapter` folder."
        )
    return checkpoint


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's default copies a file from the temporary folder, which a kill can cut short."""

    def save_checkpoint(self, checkpoint: Any, path: Any, storage_options: Any = None) -> None:
        with replacing(Path(path)) as draft, draft.open("wb") as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:  # torch wraps the file's own error, such as a full disk.
                raise error.__context__ or error from None
