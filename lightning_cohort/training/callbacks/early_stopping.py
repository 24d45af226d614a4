"""Messages for Lightning's EarlyStopping, which stops in silence and fails with a traceback."""

import re

from lightning import Callback, Trainer

from lightning_cohort.core.console import say
from lightning_cohort.core.errors import require, suggest
from lightning_cohort.training.module import CohortModule


class ExplainEarlyStopping(Callback):
    def on_validation_end(self, trainer: Trainer, pl_module: CohortModule) -> None:
        """Check a monitored reward's name before step 1. EarlyStopping would only fail later."""
        if not trainer.sanity_checking:
            return
        for stopper in trainer.early_stopping_callbacks:
            if stopper.strict and re.match("val/[^/]+/rewards/", name := stopper.monitor):
                logged = pl_module.scores[""].compute()
                require(name in logged, f"EarlyStopping monitors '{name}'. {suggest(name, logged)}")

    def on_train_end(self, trainer: Trainer, pl_module: CohortModule) -> None:
        for stopper in trainer.early_stopping_callbacks:
            if reason := stopper.stopping_reason_message:
                say(f"EarlyStopping ended the run after step {trainer.global_step}: {reason}")
