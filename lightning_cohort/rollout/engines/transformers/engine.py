"""The engine that samples with the trainer's own models.

The decoding loop is ours, so that no `generation_config` can change the distribution.
The libraries' own loops would not do: the continuous batching of transformers 5.27 refuses
recurrent layers, and has one adapter and one random stream for a whole batch. PEFT's
`adapter_names` picks each adapter's rows with Python lists, which a CUDA graph would freeze.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from lightning_cohort.core.errors import CohortError
from lightning_cohort.core.images import ImagePrompt
from lightning_cohort.core.progress import Progress
from lightning_cohort.policies.base_model import Base
from lightning_cohort.policies.policy import Policy, by_base
from lightning_cohort.rollout.engines.base import Completion, Engine, Job, Listener, Sampling
from lightning_cohort.rollout.engines.transformers.decoder import Decoder
from lightning_cohort.rollout.engines.transformers.kept import KeptCache
from lightning_cohort.rollout.engines.transformers.reply import Reply
from lightning_cohort.rollout.engines.transformers.running import RunningBatches
from lightning_cohort.rollout.limits import MemoryLimits


class TransformersEngine(Engine):
    """Has no weights to send, since they are the trainer's.

    `sample` frees its paged cache as it ends. Only jobs that may continue leave anything behind.
    """

    def __init__(
        self, policies: Mapping[str, Policy], limits: MemoryLimits, fused_attention: bool = True
    ) -> None:
        self._policies, self._limits = policies, limits
        self._running: RunningBatches | None = None
        batches = [batch for own in by_base(policies) for batch in _batches(own)]
        self.decoders = [Decoder(batch, fused_attention) for batch in batches]
        self.kept = KeptCache()
        # A hybrid's recurrent state runs on past a reply's end, so it cannot be continued.
        self._can_continue = {
            policy.name
            for batch, decoder in zip(batches, self.decoders, strict=True)
            for policy in batch
            if decoder.shortcuts and not policy.source.architecture.is_hybrid
        }

    def sync(self) -> None:
        self.keep_for([])

    def keep_for(self, jobs: Sequence[Job]) -> None:
        self.kept.keep_only(c for job in jobs for c in self.kept.prefix(job.policy, job.prompt))

    def sample(
        self, jobs: Sequence[Job], sampling: Sampling, progress: Progress
    ) -> list[Completion]:
        replies = [
            Reply(job, self._policies[job.policy], sampling, progress, self._kept_for(job))
            for job in jobs
        ]
        reserved = self._kept_budget(replies)
        self.kept.set_budget(reserved)
        limits = replace(self._limits, cache_bytes=self._limits.cache_bytes - reserved)
        try:
            self._decode(replies, sampling, limits)
        except BaseException:
            self.keep_for([])  # A retry after running out of memory needs the room.
            raise
        return [reply.completion for reply in replies]

    def start_serving(self, max_new_tokens: int) -> None:
        self._running = RunningBatches(self.decoders, self._limits, max_new_tokens)

    async def join(self, job: Job, sampling: Sampling, listener: Listener | None) -> Completion:
        assert self._running is not None
        reply = Reply(job, self._policies[job.policy], sampling, Progress())
        return await self._running.complete(reply, listener)

    def sleep(self) -> None:
        if self._running is not None:  # The caller is about to run a model itself.
            self._running.release_models()

    def _decode(self, replies: list[Reply], sampling: Sampling, limits: MemoryLimits) -> None:
        failure = None
        for decoder in self.decoders:
            try:
                decoder.decode([] if failure else replies, sampling, limits)
            except CohortError as error:  # Raised later: FSDP needs every rank in every pass.
                failure = error
        if failure:
            raise failure

    def _kept_for(self, job: Job) -> KeptCache | None:
        """Kept keys are found by token ids, which do not tell one image from another."""
        is_text = not isinstance(job.prompt, ImagePrompt)
        is_kept = job.may_continue and is_text and job.policy in self._can_continue
        return self.kept if is_kept else None

    def _kept_budget(self, replies: list[Reply]) -> int:
        """What the replies' pages cannot fill, but from an eighth to half of the cache's bytes."""
        if not self.kept.nbytes and all(reply.kept is None for reply in replies):
            return 0
        pages: Counter[Base] = Counter()  # One base decodes at a time.
        for reply in replies:
            base, tokens = reply.policy.base, len(reply.job.prompt) + reply.job.max_new_tokens
            pages[base] += tokens * base.source.cache_bytes_per_token(base.dtype)
        budget = self._limits.cache_bytes
        spare = budget - max(pages.values(), default=0)
        return min(max(spare, budget // 8), budget // 2)


def _batches(policies: list[Policy]) -> list[list[Policy]]:
    """The policies of one base that can decode together. One with DoRA, for example, goes alone."""
    mixed = [policy for policy in policies if policy.adapter in policy.base.mixable]
    alone = [[policy] for policy in policies if policy not in mixed]
    return [mixed, *alone] if mixed else alone
