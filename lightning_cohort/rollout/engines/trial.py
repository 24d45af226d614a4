"""A start-up trial that an engine really serves the adapters that it is sent.

One step moves a policy by less than the rounding noise of 4 or 16 bits, so `sampler_gap` cannot
tell a stale or ignored adapter. So the adapters are perturbed strongly, and then restored.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from lightning_cohort.core import ranks
from lightning_cohort.core.errors import CohortError
from lightning_cohort.core.hashing import derive_seed
from lightning_cohort.core.progress import Progress
from lightning_cohort.objective.packing import Sample
from lightning_cohort.policies.adapters import add_noise
from lightning_cohort.policies.policy import Policy, restoring_adapters
from lightning_cohort.rollout.engines.base import Engine, Job, Sampling

_TEXT = "A train leaves at nine, and covers 60 miles in each hour. How far has it gone by noon? "
_PROMPT_TOKENS = 72  # Over two cache blocks, so that a stale prefix cache shows too.
_REPLY_TOKENS, _REPLIES = 8, 4
_SHIFT = 1.0  # Nats per token by which a perturbed adapter must differ from a zero one.
_VERSIONS = 5  # Tries, of which the engine must pass two in a row.

_Noise = tuple[float, int]  # A scale and a seed
_NONE: _Noise = (0.0, 0)


def try_engine(engine: Engine, policies: Mapping[str, Policy], advice: str = "") -> None:
    with restoring_adapters(policies.values()):
        scales = {name: _strong_scale(policy) for name, policy in policies.items()}
        noises = dict.fromkeys(policies, _NONE)
        passes = dict.fromkeys(policies, 0)
        last_fault = ""
        for version in range(_VERSIONS):
            before = noises
            noises = {name: (scales[name], derive_seed(name, version)) for name in policies}
            for name, policy in policies.items():
                add_noise(policy.parameters, *noises[name])
            engine.sync()
            faults = {n: _fault(engine, p, noises[n], before[n]) for n, p in policies.items()}
            for name, fault in faults.items():
                passes[name] = 0 if fault else passes[name] + 1
                if fault:  # Quantization noise may have hidden the change, so make it larger.
                    scales[name] *= 3
            if min(passes.values()) >= 2:
                return
            last_fault = next(filter(None, faults.values()), None) or last_fault
        raise CohortError(f"{last_fault} {advice}".strip())


def _fault(engine: Engine, policy: Policy, sent: _Noise, before: _Noise) -> str | None:
    """An error message, unless each rank's log-probs are much the closest to the sent adapter's."""
    jobs = [Job(policy.name, _prompt(policy), _REPLY_TOKENS, n) for n in range(_REPLIES)]
    worst = None
    for replies in ranks.on_each(lambda: engine.sample(jobs, Sampling(), Progress())):
        samples = [Sample(_prompt(policy), tuple(reply.ids)) for reply in replies]
        sampler = torch.tensor([logprob for reply in replies for logprob in reply.logprobs])
        gaps = {}
        for noise in dict.fromkeys((_NONE, before, sent)):
            add_noise(policy.parameters, *noise)
            gaps[noise] = (_logprobs(policy, samples) - sampler).abs().mean().item()
        if not gaps[sent] < 0.5 * min(gaps[_NONE], gaps[before]):
            worst = (
                f"The engine does not serve the adapter that it was sent for policy "
                f"'{policy.name}'. In a trial, its log-probs were {gaps[sent]:.2f} per token from "
                f"that adapter's, {gaps[before]:.2f} from the one before and {gaps[_NONE]:.2f} "
                "from the bare model's."
            )
    return ranks.on_first(lambda: worst)


def _strong_scale(policy: Policy) -> float:
    """The least noise that clearly changes the policy. Much more would amplify rounding too."""
    prompt = _prompt(policy)
    samples = [Sample(prompt[:4], prompt[4:24])]
    add_noise(policy.parameters, *_NONE)
    bare, scale = _logprobs(policy, samples), 0.002
    while scale < 2:
        add_noise(policy.parameters, scale, 0)
        if (_logprobs(policy, samples) - bare).abs().mean() >= _SHIFT:
            break
        scale *= 1.5
    return ranks.on_first(lambda: scale)


def _prompt(policy: Policy) -> tuple[int, ...]:
    ids = policy.source.tokenizer.encode(_TEXT * 4, verbose=False)
    room = (policy.source.context_length or len(ids)) - _REPLY_TOKENS
    return tuple(ids[: min(_PROMPT_TOKENS, room)])


def _logprobs(policy: Policy, samples: list[Sample]) -> Tensor:
    found = policy.measure(samples, 1.0, budget=512)
    return torch.cat([found[sample]["logprobs"] for sample in samples]).cpu()
