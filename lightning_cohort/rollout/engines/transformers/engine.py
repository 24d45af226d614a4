"""The engine that samples with the trainer's own models.

The decoding loop is ours, so that no `generation_config` can change the distribution.
"""

from collections.abc import Callable, Mapping, Sequence

from lightning_cohort.core.errors import CohortError
from lightning_cohort.policies.policy import Policy, by_base
from lightning_cohort.rollout.engines.base import Completion, Engine, Job, Sampling
from lightning_cohort.rollout.engines.transformers.decoder import Decoder
from lightning_cohort.rollout.engines.transformers.reply import Reply
from lightning_cohort.rollout.limits import MemoryLimits


class TransformersEngine(Engine):
    """Has no weights to send, since they are the trainer's. `sample` frees its cache as it ends."""

    def __init__(self, policies: Mapping[str, Policy], limits: MemoryLimits) -> None:
        self._policies, self._limits = policies, limits
        self.decoders = [Decoder(batch) for own in by_base(policies) for batch in _batches(own)]

    def sample(
        self, jobs: Sequence[Job], sampling: Sampling, advance: Callable[[int], None]
    ) -> list[Completion]:
        replies = [Reply(job, self._policies[job.policy], sampling, advance) for job in jobs]
        failure = None
        for decoder in self.decoders:
            try:
                decoder.decode([] if failure else replies, sampling, self._limits)
            except CohortError as error:  # Raised later: FSDP needs every rank in every pass.
                failure = error
        if failure:
            raise failure
        return [reply.completion for reply in replies]


def _batches(policies: list[Policy]) -> list[list[Policy]]:
    """The policies of one base that can decode together. One with DoRA, for example, goes alone."""
    mixed = [policy for policy in policies if policy.adapter in policy.base.mixable]
    alone = [[policy] for policy in policies if policy not in mixed]
    return [mixed, *alone] if mixed else alone
