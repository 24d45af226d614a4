"""Store the conditions of each validation in the run folder."""

from typing import Any

from lightning import Callback

from lightning_cohort.core.describe import describe
from lightning_cohort.core.hashing import fingerprint
from lightning_cohort.evaluation.conditions import Conditions, conditions_at, difference
from lightning_cohort.run.folder import RunFolder


class RecordConditions(Callback):
    """It writes before the scores are logged, so that no score stands without its conditions."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        history, step = self._folder.conditions(), pl_module.completed_steps
        now = _conditions(pl_module, trainer.datamodule)
        if difference(conditions_at(history, step), now):
            self._folder.save_conditions({**history, step: now})


def _conditions(module: Any, data: Any) -> Conditions:
    rollout, validation = module.rollout, module.validation
    settings = describe(module.task)["init_args"]
    own = validation.temperature
    return {
        "data.val": data.identity["data.val"],
        "task": type(module.task).__name__,
        **{f"task.{key}": value for key, value in settings.items() if key != "workers"},
        "prompts": fingerprint(*(p.identity["prompt"] for p in module.cohort.policies.values())),
        "temperature": float(rollout.temperature if own is None else own),
        "top_p": float(rollout.top_p),
        "samples": validation.samples,
        "max_new_tokens": rollout.max_new_tokens,
        "stop": list(rollout.stop or ()),
    }
