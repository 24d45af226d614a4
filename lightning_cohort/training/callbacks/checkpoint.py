"""Decide when checkpoints/last.ckpt is written."""

import copy
import io
import pickle
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.callbacks import Checkpoint

from lightning_cohort.core import ranks
from lightning_cohort.core.console import say
from lightning_cohort.core.errors import CohortError
from lightning_cohort.run.checkpoints import VALIDATION_PENDING


class LastCheckpoint(Checkpoint):
    """Saves at the start, after each validation, at the end, by the clock, and on a clean stop."""

    def __init__(self, path: Path, minutes: float, steps: int | None) -> None:
        self._path = path
        self._seconds = 60 * minutes
        self._steps = steps
        self._saved_at = time.monotonic()
        self._validation_pending = False
        self._method_state: dict[str, Any] | None = None

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self._remember_step(trainer, pl_module)
        if ranks.on_first(lambda: not self._path.exists()):
            self._save(trainer)

    def on_train_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._remember_step(trainer, pl_module)
        step = trainer.global_step
        milestone = step % trainer.val_check_batch == 0 or trainer.should_stop
        self._validation_pending = milestone and trainer.enable_validation
        # Save now if the time would be up before another step like this one ends.
        late = time.monotonic() - self._saved_at + batch.metrics["time/step"] >= self._seconds
        if (
            ranks.on_first(lambda: late)
            or (milestone and not self._validation_pending)
            or (self._steps and step % self._steps == 0)
        ):
            self._save(trainer)

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if not trainer.sanity_checking:
            self._validation_pending = False
            self._save(trainer)

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        self._method_state = None

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        """Save the steps completed, if the failure left their weights as they were."""
        if self._method_state is None or not isinstance(exception, CohortError):
            return
        if not exception.on_every_rank:  # The others raise it in their next `ranks.on_each`.
            ranks.gather(exception)
        intact = trainer.global_step == self._step and not pl_module.is_mid_update
        if all(ranks.gather(intact)):
            if self._method_state:
                pl_module.method.load_state_dict(self._method_state)
            with suppress(CohortError):
                self._save(trainer)
                say(f"Saved step {self._step}. Continue with --ckpt_path last.")

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        """Wherever Lightning's loop is, record it as between two steps."""
        for name, state in checkpoint["callbacks"].items():
            _require_loadable(name, state)
        checkpoint[VALIDATION_PENDING] = self._validation_pending
        loop, step = checkpoint["loops"]["fit_loop"], trainer.global_step
        loop["epoch_loop.state_dict"]["_batches_that_stepped"] = step
        for name, count in (("batch_progress", step), ("val_loop.batch_progress", 0)):
            for counts in (loop[f"epoch_loop.{name}"][key] for key in ("total", "current")):
                counts.update(dict.fromkeys(counts, count))

    def _remember_step(self, trainer: Any, module: Any) -> None:
        self._step = trainer.global_step
        self._method_state = copy.deepcopy(module.method.state_dict())

    def _save(self, trainer: Any) -> None:
        def write() -> None:
            try:
                trainer.save_checkpoint(self._path, weights_only=False)
            except CohortError:
                trainer.strategy.barrier()  # The other ranks wait in `save_checkpoint`'s barrier.
                raise

        ranks.on_each(lambda: None)  # If another rank has failed, raise its error first.
        ranks.on_each(write)
        self._saved_at = time.monotonic()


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
