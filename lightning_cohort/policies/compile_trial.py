"""Train with compiled layers, if their gradients agree with those of the plain layers."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from lightning_cohort.core.console import say
from lightning_cohort.objective.packing import Sample
from lightning_cohort.policies.adapters import add_noise
from lightning_cohort.policies.fast.trials import fault_on_any_rank, gradient_fault
from lightning_cohort.policies.policy import Policy, restoring_adapters

# The compiler tunes its kernels to the first batch that it sees, so this one is not tiny.
_SAMPLES = [Sample(tuple(range(10, 74)), tuple(range(n, n + 96))) for n in range(100, 104)]


def try_compiled_training(policies: Sequence[Policy]) -> None:
    """`policies` share a base. Sampling has a trial of its own, when the engine starts."""
    base = policies[0].base
    if not base.compiles or base.trains_compiled:
        return
    with restoring_adapters(policies), base.compiled.raising_errors():
        faults = (fault_on_any_rank(partial(_fault, policy)) for policy in policies)
        fault = next(filter(None, faults), None)
    base.trains_compiled = fault is None
    if fault:
        model = policies[0].settings.model
        say(f"  {model} is trained more slowly, without compiled layers: {fault}")


def _fault(policy: Policy) -> str | None:
    add_noise(policy.parameters, std=0.005, seed=0)  # With B at zero, A would get no gradient.
    plain = _gradient(policy)
    with policy.base.compiled.running():
        compiled = _gradient(policy)
    return gradient_fault(compiled, plain, policy.base.scorer.is_exact)


@torch.enable_grad()
def _gradient(policy: Policy) -> Tensor:
    try:
        with policy.scoring():
            for budget in (512, 192):  # One packed pass, and then several with a cached prompt
                for batch, cache in policy.base.passes(_SAMPLES, budget):
                    policy.base.scorer.score(batch, 1.0, cache=cache)[0].sum().backward()
        found = [p.grad.flatten() for p in policy.parameters.values() if p.grad is not None]
        return torch.cat(found)
    finally:
        policy.zero_grad()
