"""Sampling with the trainer's own models.

The decoding loop is ours, so that no `generation_config` can change the distribution.
"""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext

import torch

from lightning_cohort.core.errors import CohortError, require
from lightning_cohort.policies.fast.plain_cache import PlainRows
from lightning_cohort.policies.fast.shared_cache import SharedRows
from lightning_cohort.policies.policy import Policy
from lightning_cohort.rollout.engines.base import Completion, Job, Sampling
from lightning_cohort.rollout.engines.drawing import draw

MAX_ROWS = 256  # Bounds the rows x vocabulary logits of one decoding step.


class TransformersEngine:
    def __init__(self, policies: Mapping[str, Policy], kv_cache_gb: float) -> None:
        self._policies = policies
        self._cache_bytes = kv_cache_gb * 2**30

    def sync(self) -> None:
        """There is nothing to send: the sampler's weights are the trainer's."""

    @torch.no_grad()
    def sample(
        self, jobs: Sequence[Job], sampling: Sampling, advance: Callable[[int], None]
    ) -> list[Completion]:
        done: dict[Job, Completion] = {}
        failure = None
        for name, policy in self._policies.items():
            base = policy.base
            own = [job for job in jobs if job.policy == name and failure is None]
            size = base.source.cache_bytes_per_token(base.dtype, wide_keys=base.shares_cache)
            tokens = int(self._cache_bytes / size)
            if not own and not base.sharded:
                continue
            attention = base.scorer.scoring() if base.shares_cache else nullcontext()
            with base.using(policy.adapter), attention, base.lockstep(), base.scorer.autocast():
                try:
                    for batch in decode_batches(
                        own, tokens, base.scorer.attention_only, base.shares_cache
                    ):
                        done |= zip(batch, _decode(policy, batch, sampling, advance), strict=True)
                except CohortError as error:  # Raised later: FSDP needs every rank in every pass.
                    failure = error
        if failure:
            raise failure
        return [done[job] for job in jobs]

    def sleep(self) -> None:
        """Each batch frees its cache as it ends."""

    def close(self) -> None:
        """It holds nothing of its own."""


def decode_batches(
    jobs: Sequence[Job], tokens: int, pad: bool, shared: bool = False
) -> Iterator[list[Job]]:
    """Batches whose cache stays within `tokens`. A job that needs more gets its own batch.

    A recurrent layer would read padding, so without `pad` a batch's prompts have one length.
    """
    groups: dict[tuple[int, ...], list[Job]] = {}
    for job in jobs:
        groups.setdefault(job.prompt, []).append(job)

    def fits(batch: list[Job]) -> bool:
        prompts = len({job.prompt for job in batch}) if shared else len(batch)
        size = prompts * len(batch[-1].prompt) + len(batch) * max(
            job.max_new_tokens for job in batch
        )
        unpadded = len(batch[0].prompt) == len(batch[-1].prompt)
        return (pad or unpadded) and len(batch) <= MAX_ROWS and size <= tokens

    batch: list[Job] = []
    for prompt in sorted(groups, key=len):
        group = groups[prompt]
        for part in [group] if fits(group) else [[job] for job in group]:
            if batch and not fits(batch + part):
                yield batch
                batch = []
            batch += part
    if batch:
        yield batch


def _decode(
    policy: Policy, jobs: list[Job], sampling: Sampling, advance: Callable[[int], None]
) -> list[Completion]:
    completions = [Completion() for _ in jobs]
    streams = [random.Random(job.seed) for job in jobs]
    scorer, prompts = policy.base.scorer, [job.prompt for job in jobs]
    steps = max(job.max_new_tokens for job in jobs)
    rows: SharedRows | PlainRows = (
        SharedRows(scorer, prompts, steps)
        if policy.base.shares_cache
        else PlainRows(scorer, prompts)
    )
    # A token has at least one byte, so this many hold any stop text that has just been completed.
    tail = max((len(text.encode()) + 1 for text in sampling.stop), default=0)
    while True:
        live = rows.live
        tokens, logprobs = draw(rows.logits, [streams[i].random() for i in live], sampling)
        require(
            logprobs.isfinite().all(),
            f"Policy '{policy.name}' ({policy.settings.model}) gave logits that are not finite. "
            "Some models overflow in fp16: set trainer.precision to bf16-mixed or 32-true. "
            "Otherwise lower model.optimizer.lr.",
        )
        keep, counted = [], 0
        for row, (token, logprob) in enumerate(
            zip(tokens.tolist(), logprobs.tolist(), strict=True)
        ):
            reply, limit = completions[live[row]], jobs[live[row]].max_new_tokens
            reply.ids.append(token)
            reply.logprobs.append(logprob)
            text = policy.chat.decode(reply.ids[-tail:]) if tail else ""
            ended = token in policy.chat.end_ids or any(stop in text for stop in sampling.stop)
            reply.truncated = not ended and len(reply.ids) == limit
            counted += limit - len(reply.ids) + 1 if ended else 1
            if not (ended or reply.truncated):
                keep.append(row)
        advance(counted)
        if not keep:
            return completions
        rows.extend(keep, tokens)
