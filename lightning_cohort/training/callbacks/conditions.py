"""Store the conditions of each validation in the run folder."""

from typing import Any

from lightning import Callback

from lightning_cohort.core.describe import describe
from lightning_cohort.core.hashing import fingerprint
from lightning_cohort.evaluation.conditions import Conditions, conditions_at, difference, hashed
from lightning_cohort.run.folder import RunFolder
from lightning_cohort.tasks.tool_use import TOOL_SETTINGS


class RecordConditions(Callback):
    """It writes before the scores are logged, so that no score stands without its conditions."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        history, step = self._folder.conditions(), pl_module.completed_steps
        now = _conditions(pl_module, trainer.datamodule)
        if difference(conditions_at(history, step), now):
            self._folder.save_conditions({**history, step: now})


def _conditions(module: Any, data: Any) -> Conditions:
    rollout, validation, method = module.rollout, module.validation, module.method
    settings = describe(module.task)["init_args"]
    # Settings that are not in use are left out, so that an earlier release's scores compare.
    unused = {"workers", *(() if module.task._tool_use else TOOL_SETTINGS)}
    rewards = module.collector.scoring.rewards
    own = validation.temperature
    return {
        "data.val": hashed(data.identity["data.val"]),
        "the number of problems scored": module.scores[""].problem_count,
        "task": type(module.task).__name__,
        **{f"task.{key}": value for key, value in settings.items() if key not in unused},
        **({"reward_funcs": rewards.weights} if rewards else {}),
        **{f"reward_funcs.{name}": hashed(value) for name, value in rewards.arguments.items()},
        **{
            f"{name}.{key}": value if key == "quantization" else hashed(value)
            for name, policy in module.cohort.speakers.items()
            for key, value in policy.identity.items()
            if key != "lora"
        },
        "images": any(policy.is_shown_images for policy in module.cohort.policies.values()),
        "the method's way of answering": method.answer.__qualname__,
        "the method's prompt": hashed(fingerprint(method._later_prompt("{problem}", "{quote}"))),
        "temperature": float(rollout.temperature if own is None else own),
        "top_p": float(rollout.top_p),
        "samples": validation.samples,
        "max_new_tokens": rollout.max_new_tokens,
        "stop": list(rollout.stop or ()),
    }
