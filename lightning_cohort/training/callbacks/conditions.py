"""Store each validation's conditions, and its scores by problem, in the run folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning import Callback

from lightning_cohort.analysis.comparison.runs import flatten
from lightning_cohort.core.describe import describe
from lightning_cohort.core.errors import CohortError
from lightning_cohort.core.hashing import fingerprint
from lightning_cohort.core.masking import comparable, masked
from lightning_cohort.core.validation import build
from lightning_cohort.data.datamodule import problems_fingerprint
from lightning_cohort.data.held_out import HeldOutSet
from lightning_cohort.evaluation.conditions import CODE, conditions_at, hashed
from lightning_cohort.policies.handle import ModelHandle
from lightning_cohort.policies.settings import PolicySettings
from lightning_cohort.run.folder import RunFolder, read_recipe
from lightning_cohort.run.saved_recipe import relocated
from lightning_cohort.run.scores import Scores
from lightning_cohort.tasks.tool_settings import TOOL_SETTINGS

Code = Mapping[str, str]
"""As `code_fingerprints` gives it."""


class RecordConditions(Callback):
    """It writes before the scores are logged, so that no score stands without its conditions."""

    def __init__(self, folder: RunFolder, code: Code) -> None:
        self._folder, self._code = folder, code

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        history, step = self._folder.conditions(), pl_module.completed_steps
        scored = pl_module.scores[""]
        now = measurement(pl_module, scored.held, scored.problem_count, self._code)
        now |= _policy_conditions(pl_module, self._code)
        if conditions_at(history, step) != now:
            self._folder.save_conditions({**history, step: now})


class RecordScores(Callback):
    """`recorded` has each set's scores, from the last two validations."""

    def __init__(self, folder: RunFolder, code: Code, is_own: bool = True) -> None:
        self._folder, self._code, self._is_own = folder, code, is_own
        self.recorded: list[dict[str, Scores]] = []

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self.recorded = [*self.recorded[-1:], {}]
        for name, scored in pl_module.scores.items():
            clusters, values = scored.by_problem()
            scores = self.recorded[-1][name] = Scores(
                scored.held.prefix,
                pl_module.completed_steps,
                self._is_own,
                measurement(pl_module, scored.held, scored.problem_count, self._code),
                _policy_conditions(pl_module, self._code),
                clusters,
                values,
                list(pl_module.method.teams()),
                scored.decodings,
                list(scored.held.caveats),
                pl_module.best_metric.key,
                bool(pl_module.validation.average_samples),
            )
            scores.write(self._folder.scores)


def is_runs_own(module: Any, run: RunFolder, checkpoint: Path | None) -> bool:
    """Whether `validate` is scoring the run's start or last checkpoint, with nothing changed."""
    if checkpoint and checkpoint.resolve() != run.checkpoint.resolve():
        return False
    if not run.config.exists():
        return True
    try:
        stored = masked(relocated(read_recipe(run.config), run.root))["model"]
        if run.changed_variables([stored["policies"], stored["method"]]):
            return False
        players = module.cohort.policies
        is_same = stored["policies"].keys() == players.keys() and all(
            _is_same_policy(stored["policies"][name], players[name]) for name in players
        )
        method, now = flatten(stored["method"]), flatten(module.recipe()["method"])
    except (CohortError, KeyError, TypeError):
        return False
    return is_same and all(now.get(key, value) == value for key, value in method.items())


def _is_same_policy(stored: dict[str, Any], policy: ModelHandle) -> bool:
    """An interpolation or a masked secret in `stored` stands for the value that it hides."""
    own = describe(policy.settings)
    now = masked(own, policy.recipe_key)
    hidden = {key: own[key] for key in own if now[key] == stored.get(key, ...)}
    served = {"frozen": True} if policy.settings.api else {}
    return describe(build(PolicySettings, stored | hidden | served, "policy")) == own


def measurement(module: Any, held: HeldOutSet, problem_count: int, code: Code) -> dict[str, Any]:
    """How a set is scored, whichever policies answer it."""
    rollout, settings = module.rollout, describe(held.task)["init_args"]
    path = "model.task" if held.task is module.task else f"{held.key}.task"
    # Settings that are not in use are left out, so that an earlier release's scores compare.
    unused = {"workers", *(() if held.task.tool_settings else TOOL_SETTINGS)}
    return {
        held.key: hashed(problems_fingerprint(held.problems)),
        "the number of problems scored": problem_count,
        "task": type(held.task).__name__,
        **{
            f"task.{k}": comparable(v, f"{path}.{k}")
            for k, v in settings.items()
            if k not in unused
        },
        **_code_condition("the task", code.get(held.key)),
        **_reward_conditions(module, held, code),
        "temperature": float(rollout.temperature if held.temperature is None else held.temperature),
        "top_p": float(held.top_p or rollout.top_p),
        "samples": 1 if held.as_deployed else held.samples,
        **({"protocol": held.protocol} if held.protocol else {}),
        "max_new_tokens": held.max_new_tokens or rollout.max_new_tokens,
        "stop": list(rollout.stop or ()),
    }


def _reward_conditions(module: Any, held: HeldOutSet, code: Code) -> dict[str, Any]:
    if not held.reward_names:
        return {}
    rewards = module.collector.scoring.rewards
    found = {f"reward_funcs.{name}": hashed(value) for name, value in rewards.arguments.items()}
    for name in rewards.functions:
        found |= _code_condition(f"reward_funcs.{name}", code.get(f"reward_funcs.{name}"))
    return {"reward_funcs": rewards.weights} | found


def _code_condition(subject: str, digest: str | None) -> dict[str, Any]:
    return {subject + CODE: hashed(digest)} if digest else {}


def _policy_conditions(module: Any, code: Code) -> dict[str, Any]:
    method = module.method
    return {
        **{
            f"{name}.{key}": value if key == "quantization" else hashed(value)
            for name, policy in module.cohort.handles.items()
            for key, value in policy.identity.items()
            if key != "lora"
        },
        "images": any(policy.is_shown_images for policy in module.cohort.local_policies.values()),
        "the method's way of answering": method.answer.__qualname__,
        "the method's prompt": hashed(fingerprint(method.followup_prompt("{problem}", "{quote}"))),
        **_code_condition("the method", code.get("method")),
    }
