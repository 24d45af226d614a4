"""One policy's peak learning rate: the recipe's number, or with `lr: auto` a measured one."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

from lightning_cohort.core.console import say
from lightning_cohort.objective.optimizer_settings import OptimizerSettings
from lightning_cohort.objective.rate_search import default_target, rate_for
from lightning_cohort.policies.policy import Policy
from lightning_cohort.training.step_kl import Displacement, quick_kl
from lightning_cohort.training.update import PolicyUpdate

_TRIAL_RATE = 1e-5  # The first update is made at this rate, and then scaled.
_NOISE_RATE = 1e-6  # At this rate, an update changes little but the rounding.
_FIRST_UPDATES = 3  # These may not exceed the target.
_TOO_FAR = 4  # A later update may exceed the target this many times.


@dataclass
class _Measured:
    """What `lr: auto` has found. `target` is the KL for which `rate` holds."""

    rate: float | None = None
    target: float | None = None
    noise: float = 0.0
    updates: int = 0


class LearningRate:
    """Only the first update can raise the rate.

    AdamW's first update is its largest, and a policy that grows sure of itself moves less and less
    in KL. Holding the KL at its target would therefore raise the rate without bound.
    """

    def __init__(self, policy: Policy, settings: OptimizerSettings) -> None:
        given = policy.settings.lr or settings.lr
        self._fixed = None if isinstance(given, str) else given
        self._name, self._given_target = policy.name, settings.target_kl
        self._measured = _Measured()
        self.factor = 1.0
        """Rollback lowers this."""

    @property
    def is_auto(self) -> bool:
        return self._fixed is None

    @property
    def peak(self) -> float:
        return self.factor * (self._fixed or self._measured.rate or _TRIAL_RATE)

    def settle(
        self, update: PolicyUpdate, moved: Displacement | None, lr: float, step: int
    ) -> dict[str, float]:
        """Measure a step that was made at `lr`, scale it if need be, and give its metrics."""
        state = self._measured
        if moved is None or moved.is_zero or not (state.rate or update.has_signal):
            return {"step_kl": quick_kl(update)}
        state.updates += 1
        state.target = state.target or self._given_target or default_target(_reply_tokens(update))
        if state.rate is None:
            scale = self._choose(update, moved, lr, state.target, step)
            return {"step_kl": moved.kl(scale), "lr": lr * scale}
        limit = state.target * (1 if state.updates <= _FIRST_UPDATES else _TOO_FAR)
        if (kl := quick_kl(update)) <= limit + 3 * state.noise:
            return {"step_kl": kl}
        # A few replies are a noisy sample, so they only raise the alarm.
        self._measure_noise(update, moved, lr)
        if (kl := moved.kl(1.0)) <= limit + 2 * state.noise:
            return {"step_kl": kl}
        scale = rate_for(state.target, lambda x: moved.kl(x / lr), lr, state.noise) / lr
        if scale >= 1:  # It was rounding after all.
            return {"step_kl": moved.kl(1.0)}
        state.rate *= max(scale, 0.5)  # One odd batch must not slow the rest of the run too much.
        say(
            f"step {step}: policy '{self._name}' moved by a KL of {kl:.2g} a token, where the "
            f"target is {state.target:.2g}. The step was scaled by {scale:.2g}, and the learning "
            f"rate is now {self.peak:.2g}."
        )
        return {"step_kl": moved.kl(scale), "lr": lr * scale}

    def _choose(
        self, update: PolicyUpdate, moved: Displacement, lr: float, target: float, step: int
    ) -> float:
        """Set the peak rate, and return the step's scale. In a warm-up, `lr` is below the peak."""
        state = self._measured
        self._measure_noise(update, moved, lr)
        state.rate = rate_for(target, lambda x: moved.kl(x / lr), _TRIAL_RATE, state.noise)
        say(
            f"step {step}: policy '{self._name}' takes the learning rate {state.rate:.2g}, for a "
            f"target_kl of {target:.2g} a token."
        )
        return state.rate / _TRIAL_RATE

    def _measure_noise(self, update: PolicyUpdate, moved: Displacement, lr: float) -> None:
        is_exact = update.policy.base.scorer.is_exact
        self._measured.noise = 0.0 if is_exact else moved.kl(min(_NOISE_RATE / lr, 0.1))

    def state_dict(self) -> dict[str, Any]:
        return asdict(self._measured) if self.is_auto else {}

    def resume(self, state: Mapping[str, Any], trained_at: float | None) -> None:
        """Continue from a checkpoint, whose policy was `trained_at` a peak rate, or not yet at all.

        A run that began with a number keeps that rate, since only a first update can be measured.
        """
        found = _Measured(**state) if state else _Measured(trained_at, updates=_FIRST_UPDATES)
        if found.rate and found.target and self._given_target:
            found.rate *= math.sqrt(self._given_target / found.target)
            found.target = self._given_target
        self._measured = found if found.rate else _Measured()
        if self.is_auto and found.rate:
            say(f"Policy '{self._name}' goes on with the learning rate {found.rate:.2g}.")


def _reply_tokens(update: PolicyUpdate) -> float:
    return fmean(len(turn.where_sampled(turn.token_ids)) for turn in update.turns or update.trained)
