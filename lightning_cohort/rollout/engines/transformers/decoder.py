"""Decode for policies on one base, by the fastest path that gives the model's own log-probs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import torch

from lightning_cohort.core.console import say
from lightning_cohort.core.errors import CohortError, require
from lightning_cohort.core.progress import Progress
from lightning_cohort.policies.adapters import add_noise
from lightning_cohort.policies.fast.shared_attention import sdpa_backends
from lightning_cohort.policies.fast.trials import OUT_OF_MEMORY, fault_on_any_rank
from lightning_cohort.policies.policy import Policy, restoring_adapters
from lightning_cohort.rollout.engines.base import Job, Sampling
from lightning_cohort.rollout.engines.transformers.attention_trial import fused_attention_fault
from lightning_cohort.rollout.engines.transformers.cache import CacheShape
from lightning_cohort.rollout.engines.transformers.fused_attention import has_fused_attention
from lightning_cohort.rollout.engines.transformers.graph import has_graphs
from lightning_cohort.rollout.engines.transformers.open_batches import (
    OpenBatch,
    OpenPagedBatch,
    OpenPlainBatches,
)
from lightning_cohort.rollout.engines.transformers.plain import decode_plainly
from lightning_cohort.rollout.engines.transformers.reply import Reply
from lightning_cohort.rollout.engines.transformers.scheduler import Scheduler
from lightning_cohort.rollout.engines.transformers.step import Shortcut, Shortcuts
from lightning_cohort.rollout.limits import MemoryLimits

_TRIAL_BYTES = 2**30  # An upper bound. The trial allocates only what its few tokens need.
_TRIAL_SAMPLING = Sampling(top_p=1 - 1e-6)  # Exercises the top-p code without cutting a token.


class Decoder:
    """Decodes for policies that share a batch.

    Attributes:
        shortcuts: The fast paths that passed their trials. With none, it uses the model's cache.
        faults: Why each other one is not used.
    """

    def __init__(self, policies: Sequence[Policy], fused_attention: bool) -> None:
        self.policies, self._base = policies, policies[0].base
        self._shape: CacheShape | None = None
        self.shortcuts = Shortcuts()
        self.faults: list[str] = []
        with restoring_adapters(policies), self._base.compiled.raising_errors():
            # New adapters are all zero, which would hide a row that is given the wrong one.
            for seed, policy in enumerate(policies):
                add_noise(policy.parameters, std=0.005, seed=seed)
            for shortcut in self._candidates(fused_attention):
                self.shortcuts |= {shortcut}
                if (fault := self._fault(shortcut)) is not None:
                    self.shortcuts -= {shortcut}
                    self._say_not(shortcut, fault)
                if not self.shortcuts:
                    break
        for policy in policies:
            require(self.shortcuts or not policy.is_shown_images, policy.image_refusal)

    @torch.no_grad()
    def decode(self, replies: Sequence[Reply], sampling: Sampling, limits: MemoryLimits) -> None:
        """Complete the replies that belong to this decoder's policies, and ignore the others."""
        base = self._base
        own = {p.adapter: [r for r in replies if r.policy is p] for p in self.policies}
        # Under FSDP, a rank with no replies must still join the others' passes.
        own = {adapter: found for adapter, found in own.items() if found or base.sharded}
        if not self.shortcuts:
            tokens = limits.cache_bytes // base.source.cache_bytes_per_token(base.dtype)
            for adapter, found in own.items():
                with base.using(adapter), sdpa_backends(), self._lockstep():
                    decode_plainly(base.scorer, found, limits.decode_rows, tokens)
        elif own:
            with base.mixing(list(own)) as mix, base.scorer.packing(), self._lockstep():
                self._shape = self._shape or CacheShape(base)
                if any(own.values()):
                    groups, shortcuts = list(own.values()), self.shortcuts
                    Scheduler(base, self._shape, mix, groups, sampling, limits, shortcuts).run()

    def open(self, limits: MemoryLimits) -> OpenBatch:
        """A batch that replies may join at any time."""
        if self.shortcuts and self._shape:
            return OpenPagedBatch(self.policies, self._shape, self.shortcuts, limits)
        return OpenPlainBatches(self.policies, limits)

    def _candidates(self, fused_attention: bool) -> list[Shortcut]:
        base, device = self._base, self._base.scorer.model.device
        if not base.share_prompts:
            return []
        if not (base.scorer.attention_only or base.source.architecture.is_hybrid):
            self._say_not(Shortcut.PAGED, "its kind of attention needs its own cache.")
            return []
        is_possible = {
            Shortcut.PAGED: True,
            Shortcut.FUSED: fused_attention and has_fused_attention(device),
            Shortcut.GRAPHS: has_graphs(device) and not base.sharded,
            Shortcut.COMPILED: base.compiles,
        }
        return [shortcut for shortcut in Shortcut if is_possible[shortcut]]

    def _fault(self, shortcut: Shortcut) -> str | None:
        """Why the shortcut that was just added cannot be used, or None if it can."""
        fault = None
        if shortcut is Shortcut.FUSED:
            fault = fault_on_any_rank(partial(fused_attention_fault, self._base))
        fault = fault or fault_on_any_rank(self._sampling_fault)
        if fault == OUT_OF_MEMORY and shortcut is Shortcut.PAGED:  # No other path needs less.
            raise MemoryError
        return fault

    @torch.no_grad()
    def _sampling_fault(self) -> str | None:
        """Sample a few replies, one in a reused row, and compare with the plain forward pass."""
        scorer, prompts = self._base.scorer, (tuple(range(10, 19)), tuple(range(20, 25)))
        replies = [
            Reply(Job(policy.name, prompts[n % 2], length, n), policy, _TRIAL_SAMPLING, Progress())
            for policy in self.policies
            for n, length in enumerate((2, 4, 5))
        ]
        for reply in replies:
            reply.end_ids = frozenset()
        self.decode(replies, _TRIAL_SAMPLING, MemoryLimits(_TRIAL_BYTES, len(replies) - 1))
        gaps = []
        for policy in self.policies:
            own = [reply for reply in replies if reply.policy is policy]
            with self._base.using(policy.adapter), self._base.lockstep():
                plain, _ = scorer.score([reply.so_far for reply in own], 1.0)
            sampled = [logprob for reply in own for logprob in reply.completion.logprobs]
            gaps.append(float((plain.cpu() - torch.tensor(sampled)).abs().mean()))
        if all(gap < scorer.tolerance for gap in gaps):
            return None
        return f"its log-probs differed from the plain forward pass by {max(gaps):.2g} per token."

    def _say_not(self, shortcut: Shortcut, reason: str) -> None:
        model = self.policies[0].settings.model
        self.faults.append(f"without {shortcut.value}: {reason}")
        say(f"  {model} is sampled more slowly, {self.faults[-1]}")

    @contextmanager
    def _lockstep(self) -> Iterator[None]:
        """Under FSDP, delay a CohortError until this rank has joined all the others' passes."""
        failure = None
        with self._base.lockstep(), self._base.scorer.autocast():
            try:
                yield
            except CohortError as error:
                failure = error
        if failure:
            raise failure
