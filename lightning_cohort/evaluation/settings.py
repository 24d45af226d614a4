"""The settings under model.validation."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

from annotated_types import Gt, Le
from pydantic import NonNegativeFloat, PositiveInt

from lightning_cohort.core.validation import validated
from lightning_cohort.data.datamodule import BenchmarkSettings
from lightning_cohort.data.held_out import HeldOutSet


@validated
@dataclass(kw_only=True)
class ValidationSettings:
    """How policies and teams answer, in validation, `predict` and `serve`.

    Args:
        samples: Above 1, this many sampled replies to each problem are scored as well: the k of
            pass@k and maj@k.
        temperature: Null is greedy for a single reply, and the rollout's for a vote or `samples`.
        metric_for_best_model: The held-out score that picks the best adapter: `accuracy`, `f1`,
            `reward`, a reward function's name, or SFT's `loss`. Null is `reward` where reward
            functions give the whole reward, `loss` for SFT with no labels, and else `accuracy`.
        top_p: Null is the rollout's.
        average_samples: Sample every reply, so that `accuracy` is pass@1. Null is false, or the
            checkpoint's own setting.
        rollback: Return a policy to its best adapter if its held-out score clearly falls or its
            replies collapse: first with half its learning rate, and the second time frozen.
    """

    samples: PositiveInt | None = None
    temperature: NonNegativeFloat | None = None
    metric_for_best_model: str | None = None
    top_p: Annotated[float, Gt(0), Le(1)] | None = None
    average_samples: bool | None = None
    rollback: bool = True

    def __post_init__(self) -> None:
        if self.temperature == 0:
            self.samples = 1  # Greedy replies are all the same.

    @property
    def reply_temperature(self) -> float | None:
        """The temperature of an answer that is a single reply. None is the rollout's."""
        return 0.0 if self.temperature is None and not self.average_samples else self.temperature

    def as_stored(self, rollout_top_p: float) -> dict[str, Any]:
        """What a checkpoint stores of how its policies answer alone."""
        if self.average_samples:
            return {"samples": self.samples, "average_samples": True}
        decoding = {"temperature": self.reply_temperature, "top_p": self.top_p or rollout_top_p}
        return {"samples": self.samples, "average_samples": False, **decoding}

    def applied_to(self, held: HeldOutSet, own: BenchmarkSettings | None = None) -> HeldOutSet:
        """The set as these settings play it. A benchmark's `own` settings win over them."""
        own, task = own or BenchmarkSettings(source=None), held.task
        is_sampled = self.temperature != 0 or task.is_stochastic
        # `predict` plays no protocol or game, so all their sampled repeats count.
        is_repeated = task.is_multi_agent and (self.temperature or task.is_stochastic)
        return replace(
            held,
            samples=(is_sampled and own.samples) or self.samples or 1,
            max_new_tokens=own.max_new_tokens,
            protocol=own.protocol,
            temperature=self.temperature if own.protocol else self.reply_temperature,
            vote_temperature=self.temperature,
            top_p=self.top_p,
            as_deployed=not (self.average_samples or own.protocol or is_repeated),
        )
