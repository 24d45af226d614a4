"""Batches that a server's replies join at any time."""

from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack

import torch

from lightning_cohort.policies.fast.shared_attention import sdpa_backends
from lightning_cohort.policies.policy import Policy
from lightning_cohort.rollout.engines.transformers.cache import CacheShape
from lightning_cohort.rollout.engines.transformers.plain import PlainBatch, decode_batches
from lightning_cohort.rollout.engines.transformers.reply import Pass, Reply
from lightning_cohort.rollout.engines.transformers.scheduler import Scheduler
from lightning_cohort.rollout.engines.transformers.step import Shortcuts
from lightning_cohort.rollout.limits import MemoryLimits

_PROMPT_TOKENS_A_TURN = 512  # The running replies wait while prompts are read.


class OpenBatch:
    max_tokens: int
    """The longest prompt and reply that fit."""

    @property
    def last_pass(self) -> Pass:
        raise NotImplementedError

    def advance(self, arrivals: Sequence[Reply], steps: int, singly: bool) -> None:
        """Take in new replies, drop those that are done, and decode at most `steps` tokens.

        With `singly`, no pass reads more than one prompt.
        """
        raise NotImplementedError

    def release_model(self) -> None:
        """Undo what `advance` left set up, so that something else can run the model."""


class OpenPagedBatch(OpenBatch):
    """The model stays set up between turns, since setting it up takes a sixth of a small step."""

    @torch.no_grad()
    def __init__(
        self,
        policies: Sequence[Policy],
        shape: CacheShape,
        shortcuts: Shortcuts,
        limits: MemoryLimits,
    ) -> None:
        self._policies, self._base = policies, policies[0].base
        self._adapters = [policy.adapter for policy in policies]
        with self._base.mixing(self._adapters) as self._mix:
            self._mix.merge()  # Later, every client would wait for it.
            self._scheduler = Scheduler(self._base, shape, self._mix, [], None, limits, shortcuts)
        self.max_tokens = self._scheduler.max_tokens
        self._set_up: ExitStack | None = None
        self._has_started = False

    @property
    def last_pass(self) -> Pass:
        return self._scheduler.last_pass

    @torch.no_grad()
    def advance(self, arrivals: Sequence[Reply], steps: int, singly: bool) -> None:
        base, scheduler = self._base, self._scheduler
        scheduler.add([[r for r in arrivals if r.policy is policy] for policy in self._policies])
        scheduler.drop_abandoned()
        if self._set_up is None:
            self._set_up = ExitStack()
            self._set_up.enter_context(base.mixing(self._adapters, self._mix))
            self._set_up.enter_context(base.scorer.packing())
        with base.scorer.autocast():
            # Starting and decoding alternate, or steady arrivals would stall the running replies.
            may_start = not self._has_started
            tokens = 0 if singly else _PROMPT_TOKENS_A_TURN
            self._has_started = may_start and scheduler.start_waiting(tokens)
            if not self._has_started:
                scheduler.decode(steps)

    def release_model(self) -> None:
        if self._set_up is not None:
            self._set_up.close()
            self._set_up = None


class OpenPlainBatches(OpenBatch):
    """A model's own cache takes no new rows. So arrivals form a batch, and each gets one step."""

    def __init__(self, policies: Sequence[Policy], limits: MemoryLimits) -> None:
        self._policies, self._base, self._rows = policies, policies[0].base, limits.decode_rows
        per_token = self._base.source.cache_bytes_per_token(self._base.dtype)
        self.max_tokens = limits.cache_bytes // per_token
        self._batches = deque[PlainBatch]()
        self._last_pass = Pass([], is_prefill=False)

    @property
    def last_pass(self) -> Pass:
        return self._last_pass

    @torch.no_grad()
    def advance(self, arrivals: Sequence[Reply], steps: int, singly: bool) -> None:
        base, scorer, room = self._base, self._base.scorer, self.max_tokens
        for policy in self._policies:
            own = [reply for reply in arrivals if reply.policy is policy]
            batches = decode_batches(
                own, 1 if singly else self._rows, room, pad=scorer.attention_only
            )
            self._batches += (PlainBatch(scorer, batch) for batch in batches)
        self._batches = deque(b for b in self._batches if not all(r.is_done for r in b.live))
        for batch in self._batches:
            if (room := room - batch.tokens) < 0:
                break
            self._last_pass = batch.next_pass
            with base.using(batch.live[0].policy.adapter), sdpa_backends(), scorer.autocast():
                batch.step()
