"""Which held-out score picks the best adapter."""

from typing import NamedTuple

from lightning_cohort.core.errors import require, suggest
from lightning_cohort.evaluation.scales import direction_of
from lightning_cohort.records import Problem, Turn
from lightning_cohort.rollout.collector import Collector


class BestMetric(NamedTuple):
    """`key` follows `val/<policy>/`. `sign` is -1 for a function that has a negative weight."""

    key: str
    sign: int = 1

    @property
    def needs_labels(self) -> bool:
        return not self.key.startswith("reward")


def best_metric(collector: Collector, asked: str | None) -> BestMetric:
    weights = collector.scoring.rewards.weights
    known = {name: f"rewards/{name}" for name in weights}
    own = collector.task.extra_scores(Turn(""), Problem("", "label"))
    keys = ["reward"] if weights else []
    if collector.task.label_kind != "none":
        keys.append("accuracy")
    for key in (*keys, *own):
        known.setdefault(key, key)
    if asked is None:
        return BestMetric("reward" if collector.scoring.replaces_score else "accuracy")
    require(
        (name := asked.removeprefix("rewards/")) in known,
        f"model.validation.metric_for_best_model is '{asked}'. {suggest(name, known)}",
    )
    return BestMetric(known[name], direction_of(known[name], weights) or 1)
