"""Which held-out score picks the best adapter."""

from typing import NamedTuple

from lightning_cohort.core.errors import require, suggest
from lightning_cohort.data.completions import has_completion
from lightning_cohort.data.held_out import HeldOutSet
from lightning_cohort.evaluation.completion_loss import may_have_loss
from lightning_cohort.evaluation.scales import LOSS, direction_of
from lightning_cohort.records import Problem, Turn
from lightning_cohort.rollout.collector import Collector


class BestMetric(NamedTuple):
    """`key` follows `val/<policy>/`. `sign` is -1 where lower is better."""

    key: str
    sign: int = 1

    @property
    def needs_labels(self) -> bool:
        return not (self.key == LOSS or self.key.startswith("reward"))


def best_metric(
    collector: Collector, asked: str | None, val: HeldOutSet | None = None
) -> BestMetric:
    """Once data.val is known, a supervised run with no labels there goes by its held-out loss."""
    has_loss = collector.method.requirements.supervised
    if has_loss and val:
        has_loss = may_have_loss(collector, val) and any(map(has_completion, val.problems))
        require(
            has_loss or asked != LOSS,
            "model.validation.metric_for_best_model is 'loss', and data.val has no completions.",
        )
        if has_loss and all(val.task.label(problem) is None for problem in val.problems):
            asked = asked or LOSS
    weights = collector.scoring.rewards.weights
    known = {name: f"rewards/{name}" for name in weights}
    own = collector.task.extra_scores(Turn(""), Problem("", "label"))
    keys = ["reward"] if weights else []
    if has_loss:
        keys.append(LOSS)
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
