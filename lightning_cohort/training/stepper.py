"""AdamW with one parameter group per policy, each with its own learning rate and clipping."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, cast

import torch
from lightning import LightningModule
from lightning.pytorch.core.optimizer import LightningOptimizer

from lightning_cohort.core.console import say, warn
from lightning_cohort.core.errors import require
from lightning_cohort.objective.optimizer_settings import (
    OptimizerSettings,
    hyperparameters,
    lr_factor,
)
from lightning_cohort.policies.policy import Policy
from lightning_cohort.training.learning_rate import LearningRate
from lightning_cohort.training.update import PolicyUpdate

_SKIPS_IN_A_ROW = 10
_BACKOFF = 16  # Four retries take the loss scale from its first value down to 1.


class PolicyStepper:
    def __init__(
        self,
        policies: Sequence[Policy],
        rates: Mapping[str, LearningRate],
        settings: OptimizerSettings,
        step: int,
        total: int,
    ) -> None:
        """`step` is the number of steps completed, of the run's `total`."""
        self._policies = policies
        self._rates = rates
        self._settings = settings
        self._skipped: Counter[str] = Counter()
        self._overflowed: set[str] = set()
        self.metrics: dict[str, dict[str, float]] = {}
        groups = [
            {"params": list(p.parameters.values()), "name": p.name}
            | hyperparameters(settings, rates[p.name].peak, step, total)
            for p in policies
        ]
        self.optimizer: torch.optim.Optimizer
        if settings.name == "adamw_8bit":
            from bitsandbytes.optim import AdamW8bit

            self.optimizer = AdamW8bit(groups)
        else:
            self.optimizer = torch.optim.AdamW(groups)
        self._schedule = partial(lr_factor, settings, total=total)
        self.scheduler = torch.optim.lr_scheduler.LambdaLR(self.optimizer, self._schedule, step - 1)

    def follow_rates(self) -> None:
        """Give the optimizer and its schedule each peak rate that has changed."""
        for number, group in enumerate(self.optimizer.param_groups):
            peak = self._rates[group["name"]].peak
            if (peak, peak) != (group["initial_lr"], self.scheduler.base_lrs[number]):
                group["initial_lr"] = self.scheduler.base_lrs[number] = peak
                group["lr"] = peak * self._schedule(self.scheduler.last_epoch)

    def copy_state(self, policy: Policy) -> list[dict[str, Any]]:
        """AdamW's state for each of the policy's parameters, on the CPU."""
        states = [self.optimizer.state.get(p, {}) for p in policy.parameters.values()]
        return [
            {k: v.to("cpu", copy=True) if torch.is_tensor(v) else v for k, v in state.items()}
            for state in states
        ]

    def restore_state(self, policy: Policy, states: Sequence[Mapping[str, Any]]) -> None:
        """Go back to an earlier `copy_state`."""
        for parameter, saved in zip(policy.parameters.values(), states, strict=True):
            now = self.optimizer.state.pop(parameter, {})
            for key, value in saved.items():
                restored = now[key].copy_(value) if torch.is_tensor(value) else value
                self.optimizer.state[parameter][key] = restored

    def backward(self, module: LightningModule, update: PolicyUpdate, minibatch: int) -> None:
        """Set a policy's gradient. After an fp16 overflow, repeat that with a lower loss scale.

        The scaler alone would drop every policy's update, and with it the whole rollout. The
        shared scale is not lowered, since that would make other policies' gradients underflow.
        """
        update.backward(module.manual_backward, minibatch)
        scaler = getattr(module.trainer.precision_plugin, "scaler", None)
        policy, divisor = update.policy, 1
        if scaler is None or _is_finite(policy):
            return
        while not _is_finite(policy) and divisor < scaler.get_scale():
            divisor *= _BACKOFF
            update.backward(lambda loss: module.manual_backward(loss / divisor), minibatch)  # noqa: B023
        for gradient in _gradients(policy):
            gradient *= divisor
        if not _is_finite(policy):
            policy.zero_grad()
            self._overflowed.add(policy.name)
            return
        say(
            f"step {module.global_step + 1}: the gradient of policy '{policy.name}' overflowed in "
            f"fp16, and was computed again with the loss scale {scaler.get_scale() / divisor:g}."
        )

    def step(self, module: LightningModule, ends_batch: bool) -> None:
        trainer, groups = module.trainer, self.optimizer.param_groups
        self._step = trainer.global_step
        plugin: Any = trainer.precision_plugin
        scaler = getattr(plugin, "scaler", None)
        if scaler is not None:  # The scaler starts on first use, and a rank may have had no loss.
            scaler.scale(torch.zeros((), device=trainer.strategy.root_device))
        idle = scaler is not None and all(p.grad is None for g in groups for p in g["params"])
        try:
            # GradScaler refuses a step with no gradients, yet Lightning must count the step. A
            # dummy gradient would count toward the scale's growth, so the scaler is left out.
            if idle:
                plugin.scaler = None
            if ends_batch:  # Lightning counts a step for each call of its wrapper.
                cast(LightningOptimizer, module.optimizers()).step()
                self.scheduler.step()
            else:
                trainer.strategy.optimizer_step(self.optimizer, lambda: None)
        finally:
            if idle:
                plugin.scaler = scaler
        self.optimizer.zero_grad(set_to_none=True)

    def clip(self) -> None:
        """Clip each policy's gradient. Call this within the step, after fp16 unscaling."""
        limit = self._settings.max_grad_norm or torch.inf
        for policy, group in zip(self._policies, self.optimizer.param_groups, strict=True):
            norm = torch.nn.utils.clip_grad_norm_(group["params"], limit)
            finite = bool(norm.isfinite()) and policy.name not in self._overflowed
            self.metrics[policy.name] = {"lr": group["lr"], "skipped": float(not finite)}
            if finite:
                self.metrics[policy.name]["grad_norm"] = norm.item()
                if any(parameter.grad is not None for parameter in group["params"]):
                    self._skipped[policy.name] = 0
            else:
                self._skip(policy)

    def _skip(self, policy: Policy) -> None:
        policy.zero_grad()
        self._overflowed.discard(policy.name)
        self._skipped[policy.name] += 1
        fault = f"the gradient of policy '{policy.name}' ({policy.settings.model}) is not finite"
        require(
            self._skipped[policy.name] < _SKIPS_IN_A_ROW,
            f"Step {self._step + 1}: {fault}, for {_SKIPS_IN_A_ROW} updates in a row. None was "
            "made. Set trainer.precision to bf16-mixed or 32-true.",
        )
        warn(f"step {self._step + 1}: {fault}, so its update is skipped.")


def _gradients(policy: Policy) -> list[torch.Tensor]:
    return [p.grad for p in policy.parameters.values() if p.grad is not None]


def _is_finite(policy: Policy) -> bool:
    return bool(torch.nn.utils.get_total_norm(_gradients(policy), torch.inf).isfinite())
