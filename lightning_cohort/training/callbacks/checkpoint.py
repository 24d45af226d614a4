"""Decide when checkpoints/last.ckpt is written."""

import copy
import io
import pickle
import time
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.callbacks import Callback, Checkpoint, LambdaCallback

from lightning_cohort.core import ranks
from lightning_cohort.core.console import say, warn
from lightning_cohort.core.errors import CohortError, first_line
from lightning_cohort.records import Batch
from lightning_cohort.run.checkpoints import VALIDATION_PENDING
from lightning_cohort.training.failure import stopping_together
from lightning_cohort.training.module import CohortModule


class LastCheckpoint(Checkpoint):
    """Saves at the start, after each validation, at the end, by the clock, and on a clean stop."""

    def __init__(self, path: Path, minutes: float, steps: int | None, is_outdated: bool) -> None:
        """`is_outdated` says that the run was validated after its checkpoint was read."""
        self._path = path
        self._is_outdated = is_outdated
        self._seconds = 60 * minutes
        self._steps = steps
        self._saved_at = time.monotonic()
        self._validation_pending = False
        self._method_state: dict[str, Any] | None = None  # None while there is nothing to save.
        self._step = -1
        self._resumed_step: int | None = None  # Set if the file is as an earlier fit left it.
        self._loop_state: dict[str, Any] = {}
        self._step_seconds = 0.0
        self._has_failed = False

    @property
    def callbacks(self) -> list[Callback]:
        """This callback, and an earlier hook that marks each step as finished.

        Lightning runs a Checkpoint's hooks last. If the method's `on_train_batch_end` fails before
        them, the finished step must still be saved.
        """
        return [LambdaCallback(on_train_batch_end=self._finish_step), self]

    def on_train_start(self, trainer: Trainer, pl_module: CohortModule) -> None:
        self._remember_step(trainer, pl_module)
        if ranks.on_first(lambda: self._is_outdated or not self._path.exists()):
            self._save(trainer)
        else:
            self._resumed_step = self._step

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: CohortModule, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        self._finish_step(trainer, pl_module)
        self._step_seconds = batch.metrics["time/step"]
        # Save now if the time would be up before another step like this one ends.
        late = time.monotonic() - self._saved_at + self._step_seconds >= self._seconds
        if (
            ranks.on_first(lambda: late)
            or (_is_milestone(trainer) and not self._validation_pending)
            or (self._steps and trainer.global_step % self._steps == 0)
        ):
            self._save(trainer)

    def on_validation_end(self, trainer: Trainer, pl_module: CohortModule) -> None:
        if not trainer.sanity_checking:
            self._method_state = copy.deepcopy(pl_module.method.state_dict())
            self._validation_pending = False
            self._save(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: CohortModule) -> None:
        self._method_state = None

    def on_fit_end(self, trainer: Trainer, pl_module: CohortModule) -> None:
        """Save what has changed with no step: by a validation on resume, or by a last rollback."""
        self._validation_pending = pl_module.rollback.owes_validation
        if self._is_outdated or self._validation_pending:
            self._save(trainer)

    def on_exception(
        self, trainer: Trainer, pl_module: CohortModule, exception: BaseException
    ) -> None:
        """Save the last completed step, unless the failed one has changed rank 0's weights."""
        if self._method_state is None or isinstance(exception, KeyboardInterrupt):
            return
        self._has_failed = True
        intact = trainer.global_step == self._step and not pl_module.is_mid_update
        try:
            with stopping_together(exception, self._step_seconds):
                intact = ranks.on_first(lambda: intact)
            if intact:
                # With no new step, a save would credit the weights to the resume's settings.
                if ranks.on_first(lambda: self._step != self._resumed_step):
                    self._save(trainer)
                say(f"Saved step {self._step}. Continue with --ckpt_path last.")
        except Exception as error:  # The first exception is the one to raise.
            if str(error) != str(exception):
                warn(f"Step {self._step} could not be saved. {first_line(error)}")

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: CohortModule, checkpoint: dict[str, Any]
    ) -> None:
        if self._has_failed:  # The unfinished step may have changed the method's state.
            checkpoint["callbacks"][pl_module.method.state_key] = self._method_state
        for name, state in checkpoint["callbacks"].items():
            _require_loadable(name, state)
        checkpoint[VALIDATION_PENDING] = self._validation_pending
        if trainer.global_step == self._step:
            # Lightning resumes exactly only from the end of a step. From its state in mid-step or
            # after a validation, it would validate or log one step off for the rest of the run.
            checkpoint["loops"]["fit_loop"] = self._loop_state

    def _remember_step(self, trainer: Trainer, module: CohortModule) -> None:
        self._method_state = copy.deepcopy(module.method.state_dict())
        self._loop_state = trainer.fit_loop.state_dict()
        self._step = trainer.global_step

    def _finish_step(self, trainer: Trainer, module: CohortModule, *_: Any) -> None:
        self._remember_step(trainer, module)
        self._validation_pending = _is_milestone(trainer) and trainer.enable_validation

    def _save(self, trainer: Trainer) -> None:
        def write() -> None:
            try:
                trainer.save_checkpoint(self._path, weights_only=False)
            except Exception:
                trainer.strategy.barrier()  # The other ranks wait in `save_checkpoint`'s barrier.
                raise

        ranks.on_each(lambda: None)  # If another rank has failed, raise its error first.
        ranks.on_each(write)
        self._saved_at, self._is_outdated = time.monotonic(), False
        if trainer.global_step >= trainer.max_steps and not self._validation_pending:
            self._method_state = None


def _is_milestone(trainer: Trainer) -> bool:
    """Whether a validation is due, or would be if the run had data.val."""
    assert trainer.val_check_batch is not None
    return trainer.global_step % trainer.val_check_batch == 0 or trainer.should_stop


def _require_loadable(name: str, state: Any) -> None:
    """Checkpoints are read without running code, so refuse a state that would need it."""
    buffer = io.BytesIO()
    try:
        torch.save(state, buffer)
        torch.load(io.BytesIO(buffer.getvalue()), weights_only=True)
    except (pickle.PickleError, AttributeError, TypeError):
        raise CohortError(
            f"The state_dict of {name} could not be read back from a checkpoint. It may hold only "
            "Python's numbers, text, lists and dicts, and tensors."
        ) from None
