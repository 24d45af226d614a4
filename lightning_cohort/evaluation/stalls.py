"""Tell from a policy's training metrics that it cannot learn, and why."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import fmean

_KEPT = ("answered", "truncated", "reward")
_UNREADABLE = 0.03
_LATER = 4  # A policy that has been learning gets this many times as long.


@dataclass
class StallWatch:
    """`steps` has the latest steps' metrics, as many as a verdict needs."""

    steps: list[dict[str, float]] = field(default_factory=list)
    has_learned: bool = False

    def add(self, metrics: Mapping[str, float], groups: int) -> None:
        """`metrics` are the policy's own, without the `train/<policy>/` of their names."""
        # A step of demonstrations alone logs no `signal`, and its gradient tells instead.
        signal = metrics.get("signal", metrics.get("grad_norm", 0.0))
        kept = {key: metrics[key] for key in _KEPT if key in metrics}
        self.steps.append(kept | {"signal": signal, "groups": groups})
        while self._is_enough(self.steps[1:]):
            del self.steps[0]

    def cause(self, needs_answers: bool) -> str | None:
        """Why the policy cannot learn, with the remedy. None if it can, or it is too soon to say.

        Args:
            needs_answers: Whether a signal is of no use while no reply has an answer.
        """
        if not self._is_enough(self.steps):
            return None
        answered, truncated = self._mean("answered", 1.0), self._mean("truncated", 0.0)
        is_improving = self.steps[-1].get("answered", 1.0) > 3 * _UNREADABLE
        is_unreadable = needs_answers and answered <= _UNREADABLE and not is_improving
        if self._mean("signal", 0.0) and (self.has_learned or not is_unreadable):
            self.has_learned = True
            return None
        span = f"in its last {len(self.steps)} steps"
        if truncated >= 0.9 and self._mean("answered", 0.0) <= 0.1:
            return (
                f"{truncated:.0%} of its replies {span} were cut off by the token limit. Raise "
                "model.rollout.max_new_tokens, set model.rollout.stop, or turn thinking off."
            )
        if answered <= 0.1:
            return (
                f"{1 - answered:.0%} of its replies {span} had no readable answer. Read them in "
                "the transcripts, and change the task's `instruction` or the policy's "
                "`answer_prefix` so that it answers in the form that the task reads."
            )
        rewards = [step["reward"] for step in self.steps if "reward" in step]
        if not rewards:
            return f"none of its replies {span} got a reward. Check the method's `score`."
        return (
            f"it had no learning signal {span}: in each group, every reply earned the same, "
            f"{fmean(rewards):.2g} on average. Use problems that it gets right only sometimes, "
            "raise the method's group_size or model.rollout.temperature, or check the labels."
        )

    def _is_enough(self, steps: list[dict[str, float]]) -> bool:
        """With no signal in 128 groups, fewer than 3% of groups have any."""
        share = 1 / _LATER if self.has_learned else 1
        count, groups = share * len(steps), share * sum(step["groups"] for step in steps)
        return (count >= 3 and groups >= 128) or (count >= 20 and groups >= 32)

    def _mean(self, key: str, default: float) -> float:
        return fmean([step[key] for step in self.steps if key in step] or [default])
