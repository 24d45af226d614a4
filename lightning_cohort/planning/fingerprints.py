"""The fingerprints of a user's own code in a run."""

from collections.abc import Iterable

from lightning_cohort.core.code import fingerprint_code, is_built_in
from lightning_cohort.core.describe import describe
from lightning_cohort.data.held_out import HeldOutSet
from lightning_cohort.rewards.functions import RewardFunction
from lightning_cohort.rollout.collector import Collector
from lightning_cohort.tasks import Task


def code_fingerprints(collector: Collector, sets: Iterable[HeldOutSet]) -> dict[str, str]:
    """Keyed by `method`, `task`, `reward_funcs.NAME`, and each held-out set's key for its task."""

    def of_task(task: Task) -> str | None:
        toolbox = collector.sampler.toolbox(task)
        return fingerprint_code(task, *(toolbox.callables if toolbox else ()))

    method = collector.method
    # Any argument of a method may change how its own `answer` plays.
    arguments = None if is_built_in(method.answer) else describe(method)["init_args"]
    found = {"method": fingerprint_code(method, arguments), "task": of_task(collector.task)}
    for name, each in collector.scoring.rewards.functions.items():
        if isinstance(each, RewardFunction):
            found[f"reward_funcs.{name}"] = fingerprint_code(each.function)
    found |= {held.key: of_task(held.task) for held in sets}
    return {key: digest for key, digest in found.items() if digest}
