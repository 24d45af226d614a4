"""One policy's peak learning rate: the recipe's number, or with `lr: auto` a measured one."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

from lightning_cohort.core.console import say
from lightning_cohort.objective.optimizer_settings import OptimizerSettings
from lightning_cohort.objective.rate_search import (
    HIGHEST_RATE,
    SUPERVISED_RATE,
    bounded,
    default_target,
    rate_for,
)
from lightning_cohort.policies.policy import Policy
from lightning_cohort.training.step_kl import Displacement, quick_kl
from lightning_cohort.training.update import PolicyUpdate

_TRIAL_RATE = 1e-5  # The first update is made at this rate, and then scaled.
_NOISE_RATE = 1e-6  # At this rate, an update changes little but the rounding.
_FIRST_UPDATES = 3  # One batch may understate how far a rate moves the policy.
_TOO_FAR = 4  # A later update may exceed the target this many times.


@dataclass
class _Measured:
    """What `lr: auto` has found. `target` is the KL for which `rate` holds.

    `fixed` is the number with which the run began, if it did. The rate is then no higher, since a
    later update is smaller than a first one, and would call for too high a rate.
    """

    rate: float | None = None
    target: float | None = None
    noise: float = 0.0
    updates: int = 0
    fixed: float | None = None

    @property
    def trial_rate(self) -> float:
        return self.fixed or _TRIAL_RATE


class LearningRate:
    """Only the first update can raise the rate.

    AdamW's first update is its largest, and a policy that grows sure of itself moves less and less
    in KL. Holding the KL at its target would therefore raise the rate without bound.
    """

    def __init__(self, policy: Policy, settings: OptimizerSettings, is_supervised: bool) -> None:
        given = policy.settings.lr or settings.lr
        if given == "auto" and is_supervised:
            given = SUPERVISED_RATE
        self._fixed = None if isinstance(given, str) else given
        self._name, self._given_target = policy.name, settings.target_kl
        self._warms_up = settings.warmup_ratio > 0
        self._measured = _Measured()
        self.factor = 1.0
        """Rollback lowers this."""

    @property
    def is_auto(self) -> bool:
        return self._fixed is None

    @property
    def peak(self) -> float:
        return self.factor * (self._fixed or self._measured.rate or self._measured.trial_rate)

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
        if state.updates <= _FIRST_UPDATES and not state.fixed:
            # AdamW averages over its gradients, so its n-th update moves about 1/n as far in KL.
            aim = limit = state.target / state.updates
            if self._warms_up:
                aim = limit = limit * (lr / self.peak) ** 2
        else:
            aim, limit = state.target, _TOO_FAR * state.target
            # A few replies are a noisy sample, so they only raise the alarm.
            if (kl := quick_kl(update)) <= limit + 3 * state.noise:
                return {"step_kl": kl}
            self._measure_noise(update, moved, lr)
        if (kl := moved.kl(1.0)) <= limit + 2 * state.noise:
            return {"step_kl": kl}
        scale = min(1.0, rate_for(aim, lambda x: moved.kl(x / lr), lr, state.noise) / lr)
        if scale < 1:
            state.rate *= max(scale, 0.5)  # One odd batch must not slow the whole run too much.
            say(
                f"step {step}: policy '{self._name}' moved by a KL of {kl:.2g} a token, over the "
                f"limit of {limit:.2g}. The step was scaled by {scale:.2g}, and the learning rate "
                f"is now {self.peak:.2g}."
            )
        return {"step_kl": moved.kl(scale), "lr": lr * scale}

    def _choose(
        self, update: PolicyUpdate, moved: Displacement, lr: float, target: float, step: int
    ) -> float:
        """Set the peak rate, and return the step's scale. In a warm-up, `lr` is below the peak."""
        state = self._measured
        self._measure_noise(update, moved, lr)
        found = rate_for(target, lambda x: moved.kl(x / lr), _TRIAL_RATE, state.noise)
        state.rate = min(found, state.fixed or found)
        reason = f"for a target_kl of {target:.2g} a token"
        if state.rate == state.fixed:
            reason = "with which the run began"
        elif found == HIGHEST_RATE:
            reason = f"the highest that is tried {reason}"
        choice = f"takes the learning rate {state.rate:.2g}, {reason}"
        say(f"step {step}: policy '{self._name}' {choice}.")
        return state.rate / state.trial_rate

    def _measure_noise(self, update: PolicyUpdate, moved: Displacement, lr: float) -> None:
        is_exact = update.policy.base.scorer.is_exact
        self._measured.noise = 0.0 if is_exact else moved.kl(min(_NOISE_RATE / lr, 0.1))

    def state_dict(self) -> dict[str, Any]:
        return asdict(self._measured if self.is_auto else _Measured(fixed=self._fixed))

    def resume(self, state: Mapping[str, Any]) -> None:
        self._measured = found = _Measured(**state)
        target = self._given_target
        if found.rate and found.target and target and target != found.target:
            found.rate = bounded(found.rate * math.sqrt(target / found.target))
            found.target = target
        if self.is_auto and found.rate:
            say(f"Policy '{self._name}' goes on with the learning rate {found.rate:.2g}.")


def _reply_tokens(update: PolicyUpdate) -> float:
    return fmean(len(turn.where_sampled(turn.token_ids)) for turn in update.turns or update.trained)
