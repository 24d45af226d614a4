"""Check that an engine samples from the trainer's policy, and follows its updates."""

from contextlib import ExitStack
from typing import Literal

import torch

from lightning_cohort.core.errors import require
from lightning_cohort.core.hardware import Hardware
from lightning_cohort.core.progress import Progress
from lightning_cohort.doctor.workload import POLICY
from lightning_cohort.objective.packing import Sample
from lightning_cohort.policies import adapters
from lightning_cohort.policies.cohort import Cohort
from lightning_cohort.rollout.engines.base import Engine, Job, Sampling
from lightning_cohort.rollout.engines.transformers.engine import TransformersEngine
from lightning_cohort.rollout.engines.transformers.step import Shortcut
from lightning_cohort.rollout.engines.trial import try_engine
from lightning_cohort.rollout.engines.vllm.engine import VllmEngine
from lightning_cohort.rollout.engines.vllm.settings import VllmSettings
from lightning_cohort.rollout.limits import MemoryLimits

_CACHE_GB = 0.5
_SAMPLING = Sampling(temperature=0.8)


def fast_paths(engine: Engine | None) -> str:
    """What the transformers engine samples with, and why it leaves out the rest."""
    if not isinstance(engine, TransformersEngine):
        return ""
    [decoder] = engine.decoders
    used = ", ".join(each.value for each in Shortcut if each in decoder.shortcuts)
    return "\n".join([f"sampled with {used or 'its own cache'}", *decoder.faults])


class EngineChecks:
    """One engine on a tiny model, in the precision that `fit` would choose. `cleanup` closes it."""

    def __init__(
        self, cleanup: ExitStack, model: str, use_vllm: bool, quantization: Literal["nf4"] | None
    ) -> None:
        cohort = Cohort({POLICY: {"model": model, "quantization": quantization}})
        cohort.load(Hardware.choose())
        self._policies, self._policy = cohort.local_policies, cohort.local_policies[POLICY]
        adapters.add_noise(self._policy.parameters, std=0.05, seed=0)
        self._engine: Engine = (
            VllmEngine(cohort.local_policies, VllmSettings())
            if use_vllm
            else TransformersEngine(cohort.local_policies, MemoryLimits(int(_CACHE_GB * 2**30)))
        )
        cleanup.callback(self._engine.close)
        if isinstance(self._engine, VllmEngine):
            self._engine.start(Hardware.choose().device, int(_CACHE_GB * 2**30), dequantize=True)

    def sampler_gap(self) -> str:
        self._engine.sync()
        return f"{self._compare()}\n{fast_paths(self._engine)}".strip()

    def adapter_sync(self) -> str:
        try_engine(self._engine, self._policies)
        return "it follows each change of the adapter"

    def sleep_and_wake(self) -> str:
        self._engine.sync()
        awake = torch.cuda.mem_get_info()[0]
        self._engine.sleep()
        freed = (torch.cuda.mem_get_info()[0] - awake) / 2**30
        require(
            freed > _CACHE_GB / 2,
            f"Asleep, it freed {freed:.2f} GB, though its cache alone has {_CACHE_GB} GB.",
        )
        return f"it freed {freed:.1f} GB; awake again, {self._compare()}"

    def _compare(self) -> str:
        """Compare the engine's log-probs with the trainer's, on texts of several lengths."""
        prompts = [tuple(range(10, 10 + length)) for length in (5, 40, 70) for _ in range(2)]
        jobs = [Job(POLICY, prompt, 8 + 4 * n, seed=n) for n, prompt in enumerate(prompts)]
        replies = self._engine.sample(jobs, _SAMPLING, Progress())
        samples = [Sample(p, tuple(r.ids)) for p, r in zip(prompts, replies, strict=True)]
        found = self._policy.measure(samples, _SAMPLING.temperature, budget=1024)
        trainer = torch.cat([found[sample]["logprobs"] for sample in samples]).cpu()
        sampler = torch.tensor([logprob for reply in replies for logprob in reply.logprobs])
        gap, limit = float((trainer - sampler).abs().mean()), self._policy.base.sampler_gap_limit
        require(
            gap <= limit,
            f"Its log-probs differ from the trainer's by {gap:.2g} a token, over the limit of "
            f"{limit:g}. It may be serving a stale adapter.",
        )
        return f"sampler gap {gap:.1g}, within the limit of {limit:g}"
