"""Write checkpoints/last.ckpt, and read it back."""

import copy
import io
import pickle
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO

from lightning_cohort import identity, ranks
from lightning_cohort.console import say, warn
from lightning_cohort.errors import CohortError, require
from lightning_cohort.files import replacing

# Set in a checkpoint whose step was still to be validated.
OWES_VALIDATION = "lightning_cohort_owes_validation"


def read_checkpoint(path: Path) -> dict[str, Any]:
    require(
        path.is_file(),
        f"There is no checkpoint at {path}. Give a .ckpt file, or `last`. An adapter folder goes "
        "under a policy's `adapter`.",
    )
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, OSError, EOFError, KeyError, IndexError, pickle.UnpicklingError):
        checkpoint = None
    if not isinstance(checkpoint, dict):
        raise CohortError(
            f"{path} is damaged, or is no checkpoint. A new run can still start from a saved "
            "`adapter` folder."
        )
    return checkpoint


def read_start(
    path: Path | None, module: Any, data: Any, trainer: Any, training: bool
) -> tuple[int, bool]:
    """A checkpoint's step, and whether that is still to be validated. Refuses another run's."""
    if path is None:
        return 0, False
    checkpoint = read_checkpoint(path)
    identity.verify(checkpoint, module, data, trainer, training)
    if identity.stored_record(checkpoint)["format_version"] == 1:
        for name, policy in module.cohort.policies.items():
            if policy.chat.differs_from_format_1(policy.is_shown_images):
                warn(
                    f"Policy '{name}' is now prompted with its model's own chat template and "
                    "thinking marks, which the release that wrote this checkpoint did not use. "
                    "Scores from before and after this point cannot be compared."
                )
    return checkpoint["global_step"], checkpoint.get(OWES_VALIDATION, False)


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own writes in the temporary folder and copies, which a kill can cut short."""

    def save_checkpoint(self, checkpoint: Any, path: Any, storage_options: Any = None) -> None:
        with replacing(Path(path)) as draft, draft.open("wb") as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:  # torch wraps the file's own error, such as a full disk.
                raise error.__context__ or error from None


class LastCheckpoint(Checkpoint):
    """Saves at the start, after each validation, at the end, by the clock, and on a clean stop."""

    def __init__(self, path: Path, minutes: float, steps: int | None) -> None:
        self._path = path
        self._seconds = 60 * minutes
        self._steps = steps
        self._saved_at = time.monotonic()
        self._owes_validation = False
        self._method_state: dict[str, Any] | None = None

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self._completed(trainer, pl_module)
        if ranks.on_first(lambda: not self._path.exists()):
            self._save(trainer)

    def on_train_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._completed(trainer, pl_module)
        step = trainer.global_step
        milestone = step % trainer.val_check_batch == 0 or trainer.should_stop
        self._owes_validation = milestone and trainer.enable_validation
        # Save now if the time would be up before another step like this one ends.
        late = time.monotonic() - self._saved_at + batch.metrics["time/step"] >= self._seconds
        if (
            ranks.on_first(lambda: late)
            or (milestone and not self._owes_validation)
            or (self._steps and step % self._steps == 0)
        ):
            self._save(trainer)

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if not trainer.sanity_checking:
            self._owes_validation = False
            self._save(trainer)

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        """Keep the steps completed, if the failure left their weights as they were."""
        if self._method_state is None or not isinstance(exception, CohortError):
            return
        intact = trainer.global_step == self._step and not pl_module.has_uncounted_update
        # The state is whole on every rank, so rank 0 can save it without waiting for the others.
        if intact and trainer.is_global_zero:
            if self._method_state:
                pl_module.method.load_state_dict(self._method_state)
            with suppress(CohortError):
                self._write(trainer)
                say(f"Saved step {self._step}. Continue with --ckpt_path last.")
        if exception.on_every_rank:  # A launcher kills rank 0 once another rank has exited.
            ranks.gather(None)

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        """Wherever in Lightning's loop this is, record it as between two steps."""
        checkpoint[OWES_VALIDATION] = self._owes_validation
        loop = checkpoint["loops"]["fit_loop"]
        for counts in (loop["epoch_loop.batch_progress"][key] for key in ("total", "current")):
            counts.update(dict.fromkeys(counts, trainer.global_step))
        for counts in (
            loop["epoch_loop.val_loop.batch_progress"][key] for key in ("total", "current")
        ):
            counts.update(dict.fromkeys(counts, 0))

    def _completed(self, trainer: Any, module: Any) -> None:
        self._step = trainer.global_step
        self._method_state = copy.deepcopy(module.method.state_dict())

    def _save(self, trainer: Any) -> None:
        ranks.on_first(lambda: self._write(trainer))
        self._saved_at = time.monotonic()

    def _write(self, trainer: Any) -> None:
        # Trainer.save_checkpoint ends in a barrier, which a failed rank would never reach.
        checkpoint = trainer._checkpoint_connector.dump_checkpoint(weights_only=False)
        for name, state in checkpoint["callbacks"].items():
            _require_loadable(name, state)
        trainer.strategy.checkpoint_io.save_checkpoint(checkpoint, self._path)


def _require_loadable(name: str, state: Any) -> None:
    """Checkpoints are read without running code, which the user should learn before a resume."""
    buffer = io.BytesIO()
    try:
        torch.save(state, buffer)
        torch.load(io.BytesIO(buffer.getvalue()), weights_only=True)
    except (pickle.PickleError, AttributeError, TypeError):
        raise CohortError(
            f"The state_dict of {name} could not be read back from a checkpoint. It may hold only "
            "Python's numbers, text, lists and dicts, and tensors."
        ) from None
