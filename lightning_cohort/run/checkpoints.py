"""Read and write checkpoint files."""

import zipfile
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
    fix = "Restore it from a copy, or start a new run from a saved `adapter` folder."
    try:
        _check_crc(path)
        checkpoint = (plugin or TorchCheckpointIO()).load_checkpoint(path, weights_only=True)
    except (CohortError, MemoryError):
        raise
    except Exception as error:  # Damaged bytes can make a parser raise anything.
        raise CohortError(f"{path} is damaged, or is no checkpoint. {fix}") from error
    require(isinstance(checkpoint, dict), f"{path} is damaged, or is no checkpoint. {fix}")
    return checkpoint


def _check_crc(path: Path) -> None:
    """`torch.save` writes a zip archive with a CRC for each record, which `torch.load` ignores."""
    with path.open("rb") as file:
        if file.read(4) != b"PK\x03\x04":
            return
    with zipfile.ZipFile(path) as archive:
        # A plugin's own archive has no data.pkl, and torch can be told to write zeros for CRCs.
        has_crcs = any(x.filename.endswith("/data.pkl") and x.CRC for x in archive.infolist())
        if has_crcs and (record := archive.testzip()):
            raise zipfile.BadZipFile(f"{record} does not match its CRC.")


class AtomicCheckpointIO(TorchCheckpointIO):
    """Write by renaming. Lightning's default makes a copy, which a kill can cut short."""

    def save_checkpoint(self, checkpoint: Any, path: Any, storage_options: Any = None) -> None:
        with replacing(Path(path)) as draft, draft.open("wb") as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:  # torch wraps the file's own error, such as a full disk.
                raise error.__context__ or error from None
