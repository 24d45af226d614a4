"""Messages for Lightning's EarlyStopping, which stops in silence and fails with a traceback."""

import re
from typing import Any

from lightning import Callback

from lightning_cohort.core.console import say
from lightning_cohort.core.errors import require, suggest


class ExplainEarlyStopping(Callback):
    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        """EarlyStopping skips the validation before step 1, where a wrong name already shows."""
        for stopper in trainer.early_stopping_callbacks if trainer.sanity_checking else ():
            if stopper.strict and re.match("val/[^/]+/rewards/", name := stopper.monitor):
                logged = pl_module.scores[""].compute()
                require(name in logged, f"EarlyStopping monitors '{name}'. {suggest(name, logged)}")

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        for stopper in trainer.early_stopping_callbacks:
            if reason := stopper.stopping_reason_message:
                say(f"EarlyStopping ended the run after step {trainer.global_step}: {reason}")
