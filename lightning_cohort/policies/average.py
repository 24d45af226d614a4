"""An EMA of a policy's adapter, which can be sampled and is never trained."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from lightning_cohort.policies.base_model import Base
from lightning_cohort.policies.policy import Policy
from lightning_cohort.records import AVERAGE


class AveragePolicy(Policy):
    """LoRA's two factors are each averaged, which is not quite the average of their product."""

    def __init__(self, policy: Policy) -> None:
        super().__init__(
            policy.name + AVERAGE, replace(policy.settings, frozen=True), policy.source
        )
        self.recipe_key, self._policy = policy.recipe_key, policy

    @property
    def identity(self) -> dict[str, Any]:
        """Empty: the source policy's identity already covers this average."""
        return {}

    def attach(self, base: Base, seed: int) -> None:
        super().attach(base, seed)
        self.update(decay=0.0)

    @torch.no_grad()
    def update(self, decay: float) -> None:
        for key, parameter in self.parameters.items():
            parameter.lerp_(self._policy.parameters[key], 1 - decay)

    def stored_tensors(self) -> dict[str, Tensor]:
        return {f"{self._policy.name}/average/{k}": p.detach() for k, p in self.parameters.items()}
