"""A reply while it is being sampled: its random numbers, its tokens, and when it ends."""

import math
import random
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_cohort.core.errors import CohortError
from lightning_cohort.core.progress import Progress
from lightning_cohort.objective.packing import Sample
from lightning_cohort.policies.policy import Policy
from lightning_cohort.rollout.engines.base import Completion, Job, Sampling
from lightning_cohort.rollout.engines.transformers.kept import KeptCache


class Reply:
    """With `kept`, the reply starts from the keys and values there, and adds its own as it ends."""

    def __init__(
        self,
        job: Job,
        policy: Policy,
        sampling: Sampling,
        progress: Progress,
        kept: KeptCache | None = None,
    ) -> None:
        self.job = job
        self.policy = policy
        self.kept = kept
        self.completion = Completion()
        self.is_done = False
        self.end_ids = policy.chat.end_ids
        self._random = random.Random(job.seed)
        self.sampling, self.progress = sampling, progress
        # A token has at least one byte, so this many hold any stop text that was just completed.
        self._tail = max((len(text.encode()) + 1 for text in sampling.stop), default=0)

    @property
    def remaining(self) -> int:
        return self.job.max_new_tokens - len(self.completion.ids)

    @property
    def so_far(self) -> Sample:
        return Sample(self.job.prompt, tuple(self.completion.ids))

    def uniforms(self, count: int) -> list[float]:
        """Draw a uniform random number for each of the next `count` tokens."""
        return [self._random.random() for _ in range(count)]

    def rewind(self) -> None:
        """Take back the random numbers that a failed pass drew, so that a retry gets the same."""
        self._random.seed(self.job.seed)
        self.uniforms(len(self.completion.ids))

    def add(self, token: int, logprob: float) -> None:
        """Append a token, unless the reply has already ended."""
        if self.is_done:
            return
        if not math.isfinite(logprob):
            raise CohortError(
                f"Policy '{self.policy.name}' ({self.policy.settings.model}) gave logits that are "
                "not finite. Some models overflow in fp16: set trainer.precision to bf16-mixed or "
                "32-true. Otherwise leave model.optimizer.lr at auto."
            )
        completion, chat = self.completion, self.policy.chat
        completion.ids.append(token)
        completion.logprobs.append(logprob)
        text = chat.decode(completion.ids[-self._tail :]) if self._tail else ""
        ended = token in self.end_ids or any(stop in text for stop in self.sampling.stop)
        completion.truncated = not ended and not self.remaining
        self.is_done = ended or completion.truncated
        self.progress.done += 1
        if ended:
            self.progress.total -= self.remaining


class Pass(NamedTuple):
    """The replies that the model was run for, and whether that was over their prompts."""

    replies: list[Reply]
    is_prefill: bool


def add_tokens(replies: Sequence[Reply], steps: Sequence[tuple[Tensor, Tensor]]) -> None:
    """Give the replies several steps' tokens and log-probs. This is the only GPU sync."""
    # fp32 holds any token id exactly.
    drawn = torch.stack([part.float() for step in steps for part in step]).T.tolist()
    for reply, row in zip(replies, drawn, strict=False):  # There may be rows of padding.
        for token, logprob in zip(row[::2], row[1::2], strict=True):
            reply.add(int(token), logprob)
