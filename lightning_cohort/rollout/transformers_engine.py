"""Sampling with the trainer's own models.

The decoding loop is ours, so that no `generation_config` can change the distribution. It uses the
model's ordinary attention and cache, which makes `sampler_gap` a standing check on the scorer.
"""

import inspect
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import Cache

from lightning_cohort.errors import CohortError, require
from lightning_cohort.policies.base import Base
from lightning_cohort.policies.policy import Policy
from lightning_cohort.rollout.engine import Completion, Job, Sampling

_MAX_ROWS = 256  # Bounds the rows x vocabulary logits of one decoding step.
_PREFILL_TOKENS = 4096  # Bounds the activations of one pass over prompts.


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
            tokens = int(self._cache_bytes / base.cache_bytes_per_token)
            with base.using(policy.adapter), base.lockstep(), base.scorer.autocast():
                try:
                    for wave in waves(own, tokens, pad=base.scorer.attention_only):
                        done |= zip(wave, _decode(policy, wave, sampling, advance), strict=True)
                except CohortError as error:  # Held back, to keep pace with the other ranks.
                    failure = error
        if failure:
            raise failure
        return [done[job] for job in jobs]

    def rest(self) -> None:
        """Each wave frees its cache as it ends."""

    def close(self) -> None:
        """It holds nothing of its own."""


def waves(jobs: Sequence[Job], tokens: int, pad: bool) -> Iterator[list[Job]]:
    """Batches whose cache stays within `tokens`, but for a job that is over it alone.

    A recurrent layer would read padding, so without `pad` a wave's prompts have one length.
    """
    groups: dict[tuple[int, ...], list[Job]] = {}
    for job in jobs:
        groups.setdefault(job.prompt, []).append(job)

    def fits(wave: list[Job]) -> bool:
        length = len(wave[-1].prompt) + max(job.max_new_tokens for job in wave)
        unpadded = len(wave[0].prompt) == len(wave[-1].prompt)
        return (pad or unpadded) and len(wave) <= min(_MAX_ROWS, tokens // length)

    wave: list[Job] = []
    for prompt in sorted(groups, key=len):
        group = groups[prompt]
        for part in [group] if fits(group) else [[job] for job in group]:
            if wave and not fits(wave + part):
                yield wave
                wave = []
            wave += part
    if wave:
        yield wave


def draw(logits: Tensor, uniforms: Sequence[float], sampling: Sampling) -> tuple[Tensor, Tensor]:
    """One token per row, found from that row's own random number, and its log-prob."""
    logp = (logits.float() / (sampling.temperature or 1.0)).log_softmax(-1)
    if sampling.temperature == 0:
        tokens = logp.argmax(-1, keepdim=True)
    else:
        probs = logp.exp()
        if sampling.top_p < 1:
            ranked, order = probs.sort(descending=True, stable=True)
            outside = ranked.cumsum(-1) - ranked >= sampling.top_p
            probs = probs.scatter(-1, order, ranked.masked_fill(outside, 0))
            logp = logp - probs.sum(-1, keepdim=True).log()
        # Whole numbers add up exactly, so a token with no probability can never be drawn.
        cumulative = (probs.nan_to_num() * 2**40).long().cumsum(-1)
        totals = cumulative[:, -1].tolist()
        points = cumulative.new_tensor(
            [[int(u * n)] for u, n in zip(uniforms, totals, strict=True)]
        )
        tokens = torch.searchsorted(cumulative, points, right=True).clamp(max=logp.shape[-1] - 1)
    return tokens[:, 0], logp.gather(-1, tokens)[:, 0]


def _decode(
    policy: Policy, jobs: list[Job], sampling: Sampling, advance: Callable[[int], None]
) -> list[Completion]:
    completions = [Completion() for _ in jobs]
    streams = [random.Random(job.seed) for job in jobs]
    rows = _Rows(policy.base, [job.prompt for job in jobs])
    live = list(range(len(jobs)))
    # A token has at least one byte, so this many hold any stop text that has just been completed.
    tail = max((len(text.encode()) + 1 for text in sampling.stop), default=0)
    while True:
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
        live = [live[row] for row in keep]
        rows.extend(keep, tokens)


class _Rows:
    """The unfinished rows of a wave, with their cache and their next token's logits."""

    logits: Tensor

    def __init__(self, base: Base, prompts: list[tuple[int, ...]]) -> None:
        self._model = base.scorer.model
        self._padded = base.scorer.attention_only
        self._accepts = inspect.signature(self._model.forward).parameters
        self._cache: Any = None
        distinct = list(dict.fromkeys(prompts)) if base.scorer.shares_prompts else prompts
        width = max(map(len, distinct))
        tensor = lambda rows: torch.tensor(rows, device=self._model.device)  # noqa: E731
        ids = tensor([p[:1] * (width - len(p)) + p for p in distinct])
        mask = tensor([[0] * (width - len(p)) + [1] * len(p) for p in distinct])
        stride = max(1, _PREFILL_TOKENS // len(distinct)) if self._padded else width
        for start in range(0, width, stride):
            self._ids, self._mask = ids[:, : start + stride], mask[:, : start + stride]
            self._forward(start)
        if len(distinct) < len(prompts):
            self._select([distinct.index(prompt) for prompt in prompts])

    def extend(self, keep: list[int], tokens: Tensor) -> None:
        """Drop the rows not in `keep`, and feed the others their tokens."""
        self._ids = torch.cat([self._ids, tokens[:, None]], dim=1)
        self._mask = torch.nn.functional.pad(self._mask, (0, 1), value=1)
        if len(keep) < len(tokens):
            self._select(keep)
        self._forward(self._ids.shape[1] - 1)

    def _select(self, rows: list[int]) -> None:
        index = torch.tensor(rows, device=self._ids.device)
        self._ids, self._mask, self.logits = self._ids[index], self._mask[index], self.logits[index]
        if self._cache is not None:
            self._cache.reorder_cache(index)

    def _forward(self, start: int) -> None:
        """Feed the tokens from `start` on; all of them, to a model that keeps no cache."""
        inputs: dict[str, Any] = {"use_cache": True}
        if self._cache is None:
            start = 0
        else:
            names = ("cache", "past_key_values", "cache_params")
            inputs[next(name for name in names if name in self._accepts)] = self._cache
        if self._padded:
            positions = (self._mask.cumsum(-1) - 1).clamp(min=0)
            inputs |= {"attention_mask": self._mask, "position_ids": positions[:, start:]}
        if "logits_to_keep" in self._accepts:
            inputs["logits_to_keep"] = 1
        output = self._model(input_ids=self._ids[:, start:], **inputs)
        self._cache = next((value for value in output.values() if isinstance(value, Cache)), None)
        self.logits = output.logits[:, -1]
