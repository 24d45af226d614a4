"""The optimizer's step: one parameter group per policy, each with its own rate and clipping."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch

from lightning_cohort.console import warn
from lightning_cohort.errors import require
from lightning_cohort.objective.optimizer import OptimizerSettings, hyperparameters
from lightning_cohort.policies.policy import Policy

# fp16's loss scale halves at each overflow, and may need a few to come down from its start.
_SKIPS_IN_A_ROW = 10


class Stepper:
    def __init__(self, policies: Sequence[Policy], settings: OptimizerSettings) -> None:
        self._policies = policies
        self._settings = settings
        self._skipped: Counter[str] = Counter()
        self.metrics: dict[str, dict[str, float]] = {}
        groups = [{"params": list(p.parameters.values()), "name": p.name} for p in policies]
        self.optimizer: torch.optim.Optimizer
        if settings.name == "adamw_8bit":
            from bitsandbytes.optim import AdamW8bit

            self.optimizer = AdamW8bit(groups)
        else:
            self.optimizer = torch.optim.AdamW(groups)

    def step(self, module: Any, ends_batch: bool) -> None:
        trainer, groups = module.trainer, self.optimizer.param_groups
        self._step = trainer.global_step
        for policy, group in zip(self._policies, groups, strict=True):
            group.update(
                hyperparameters(self._settings, policy.settings.lr, self._step, trainer.max_steps)
            )
        plugin = trainer.precision_plugin
        self._scaler = scaler = getattr(plugin, "scaler", None)
        if scaler is not None:  # It sets itself up on first use, and a rank may have had no loss.
            scaler.scale(torch.zeros((), device=trainer.strategy.root_device))
        idle = scaler is not None and all(p.grad is None for g in groups for p in g["params"])
        try:
            if idle:  # The fp16 scaler refuses a step with no gradient at all.
                plugin.scaler = None
            if ends_batch:  # Lightning counts a step for each call of its wrapper.
                module.optimizers().step()
            else:
                trainer.strategy.optimizer_step(self.optimizer, lambda: None)
        finally:
            if idle:
                plugin.scaler = scaler
        self.optimizer.zero_grad(set_to_none=True)

    def clip(self) -> None:
        """Lightning calls this within the step, once fp16 gradients have been unscaled."""
        limit = self._settings.max_grad_norm or torch.inf
        for policy, group in zip(self._policies, self.optimizer.param_groups, strict=True):
            norm = torch.nn.utils.clip_grad_norm_(group["params"], limit)
            finite = bool(norm.isfinite())
            self.metrics[policy.name] = {"lr": group["lr"], "skipped": float(not finite)}
            if finite:
                self.metrics[policy.name]["grad_norm"] = norm.item()
                if any(parameter.grad is not None for parameter in group["params"]):
                    self._skipped[policy.name] = 0
            else:
                self._skip(policy)

    def _skip(self, policy: Policy) -> None:
        for parameter in policy.parameters.values():
            parameter.grad = None
        self._skipped[policy.name] += 1
        fault = f"the gradient of policy '{policy.name}' ({policy.settings.model}) is not finite"
        require(
            self._skipped[policy.name] < _SKIPS_IN_A_ROW,
            f"Step {self._step + 1}: {fault}, for {_SKIPS_IN_A_ROW} updates in a row. None was "
            "made. Set trainer.precision to bf16-mixed or 32-true, or lower model.optimizer.lr.",
        )
        if self._scaler is None:  # With one, an occasional overflow is how it finds its scale.
            warn(f"step {self._step + 1}: {fault}, so its update is skipped.")
