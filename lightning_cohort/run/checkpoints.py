"""Write checkpoints/last.ckpt, and read it back."""

import pickle
import time
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO

from lightning_cohort.errors import CohortError, require
from lightning_cohort.files import replacing


def read_checkpoint(path: Path) -> dict[str, Any]:
    require(path.is_file(), f"There is no checkpoint at {path}. Give a .ckpt file, or `last`.")
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, OSError, EOFError, KeyError, IndexError, pickle.UnpicklingError):
        checkpoint = None
    if not isinstance(checkpoint, dict):
        raise CohortError(
            f"{path} is damaged, is no checkpoint, or holds a callback's state that is not plain "
            "data. A new run can still start from a saved `adapter` folder."
        )
    return checkpoint


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own writes in the temporary folder and copies, which a kill can cut short."""

    def save_checkpoint(self, checkpoint: Any, path: Any, storage_options: Any = None) -> None:
        with replacing(Path(path)) as draft, draft.open("wb") as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:  # torch wraps the file's own error, such as a full disk.
                raise error.__context__ or error from None


class LastCheckpoint(Checkpoint):
    """Saves at the start, after each validation, at the end, and in between by time or steps.

    A step that is to be validated is saved only after that, so a resume never skips a validation.
    """

    def __init__(self, path: Path, minutes: float, steps: int | None) -> None:
        self._path = path
        self._seconds = 60 * minutes
        self._steps = steps
        self._saved_at = time.monotonic()

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        if not self._path.exists():
            self._save(trainer)

    def on_train_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        step = trainer.global_step
        at_interval = step % trainer.val_check_batch == 0
        if trainer.enable_validation and (at_interval or trainer.should_stop):
            return
        # Save now if the time would be up before another step like this one ends.
        late = time.monotonic() - self._saved_at + batch.metrics["time/step"] >= self._seconds
        if late or at_interval or trainer.should_stop or (self._steps and step % self._steps == 0):
            self._save(trainer)

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if not trainer.sanity_checking:
            self._save(trainer)

    def _save(self, trainer: Any) -> None:
        trainer.save_checkpoint(self._path, weights_only=False)
        self._saved_at = time.monotonic()
