"""One policy's part of a training step: from scored turns to gradients."""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_cohort.core import ranks
from lightning_cohort.core.console import progress
from lightning_cohort.core.errors import on_out_of_memory
from lightning_cohort.objective.loss import LossSettings, grpo_loss, turn_weights
from lightning_cohort.objective.packing import Sample, by_prompt, micro_batches, token_cost
from lightning_cohort.policies.policy import Policy
from lightning_cohort.records import Turn
from lightning_cohort.rollout.engines.base import Sampling

_MEMORY_ADVICE = (
    "Lower model.micro_batch_tokens, set model.gradient_checkpointing to true, or lower "
    "model.rollout.max_new_tokens."
)


class _Example(NamedTuple):
    turn: Turn
    advantages: list[float]
    weight: float


class PolicyUpdate:
    """Call `backward` once for each optimizer update on this step's turns."""

    def __init__(
        self,
        policy: Policy,
        turns: Sequence[Turn],
        advantages: Mapping[Turn, list[float]],
        settings: LossSettings,
        *,
        sampling: Sampling,
        max_length: int,
        budget: int,
        imitated: Sequence[Turn] = (),
    ) -> None:
        self.policy = policy
        self._settings = settings
        self._sampling = sampling
        self._budget = budget
        self._sampled = [turn for turn in turns if turn.logprobs]
        counted = [] if policy.settings.frozen else [turn for turn in turns if turn in advantages]
        lengths = [len(turn.token_ids) for turn in counted]
        weights = turn_weights(lengths, settings.normalization, max_length)
        self._examples: dict[Sample, list[_Example]] = {}
        for turn, weight in zip(counted, weights, strict=True):
            if settings.kl_coef or any(advantages[turn]):
                example = _Example(turn, advantages[turn], weight)
                self._examples.setdefault(Sample.of(turn), []).append(example)
        self._imitated = set(imitated)
        for turn in imitated if settings.imitation_coef else ():  # With a normalizer of their own
            weight = 1 / sum(len(turn.token_ids) for turn in imitated)
            example = _Example(turn, [settings.imitation_coef] * len(turn.token_ids), weight)
            self._examples.setdefault(Sample.of(turn), []).append(example)
        self.metrics: dict[str, float] = {}
        if self._sampled and not policy.settings.frozen:
            self.metrics["signal"] = sum(any(advantages[t]) for t in counted) / len(turns)
        # The weights hold the whole step's normalizer, so the ranks' gradients simply add up.
        self._mine = list(chain(*ranks.share(by_prompt(self._examples), token_cost)))
        self._old: dict[Sample, Tensor] = {}
        self._log_kept: dict[Sample, Tensor] = {}
        self._reference: dict[Sample, dict[str, Tensor]] | None = None

    def backward(self, backward: Callable[[Tensor], None]) -> None:
        """Set the gradient, summed over the ranks. With nothing to learn from, it stays None."""
        if not self._examples:
            return
        totals = torch.stack(ranks.on_each(lambda: self._local_passes(backward))).sum(0)
        ranks.sum_gradients(list(self.policy.parameters.values()))
        value, kl, clipped, tokens = totals.tolist()
        self.metrics |= {"loss": value, "clipped": clipped / tokens}
        if self._settings.kl_coef:
            self.metrics["kl"] = kl / tokens

    @on_out_of_memory("training", _MEMORY_ADVICE)
    def _local_passes(self, backward: Callable[[Tensor], None]) -> Tensor:
        """Returns this rank's sums of the loss, the KL, the clipped tokens and the tokens."""
        policy, sampling = self.policy, self._sampling
        if self._settings.kl_coef and self._reference is None:
            self._reference = policy.measure(
                self._mine, sampling.temperature, self._budget, reference=True
            )
        scorer, totals = policy.base.scorer, torch.zeros(4)
        size = sum(len(sample.reply) for sample in self._mine)
        with policy.scoring(), progress(f"training {policy.name}", size) as advance:
            for batch in micro_batches(self._mine, self._budget, scorer.shares_prompts):
                logprobs, found = scorer.score(batch, sampling.temperature, top_p=sampling.top_p)
                lengths = [len(sample.reply) for sample in batch]
                if "log_kept" in found:
                    kept = dict(zip(batch, found["log_kept"].split(lengths), strict=True))
                    self._log_kept = kept | self._log_kept
                inputs = self._loss_inputs(dict(zip(batch, logprobs.split(lengths), strict=True)))
                loss = grpo_loss(self._settings, **inputs)
                backward(loss.value)
                sums = [loss.value.item(), loss.kl.sum(), loss.clipped.sum(), len(loss.kl)]
                totals += torch.tensor([float(value) for value in sums])
                advance(len(logprobs))
        return totals

    def sampler_gap(self) -> float | None:
        """The mean absolute difference of sampler and trainer log-probs per sampled token.

        Call it after the first `backward` and before the update. If that scored no sampled turn,
        the longest is scored now, so that no step goes unchecked.
        """
        if not self._sampled:
            return None
        turns = [turn for turn in self._sampled if Sample.of(turn) in self._examples]
        if not turns:
            turns = [max(self._sampled, key=lambda turn: len(turn.token_ids))]
            sample, sampling = Sample.of(turns[0]), self._sampling
            found = self.policy.measure(
                [sample], sampling.temperature, self._budget, top_p=sampling.top_p
            )
            self._old[sample] = found[sample]["logprobs"]
            if "log_kept" in found[sample]:
                self._log_kept[sample] = found[sample]["log_kept"]
        gaps = [
            (self._old[Sample.of(turn)] - self._sampler_logprobs(turn)).abs()
            for turn in turns
            if Sample.of(turn) in self._old
        ]
        mine = (torch.cat(gaps).sum().item() if gaps else 0.0, sum(map(len, gaps)))
        totals, counts = zip(*ranks.gather(mine), strict=True)
        return sum(totals) / sum(counts)

    def _sampler_logprobs(self, turn: Turn) -> Tensor:
        """As they were before the top-p cut renormalized them, like the trainer's."""
        sample = Sample.of(turn)
        return self._old[sample].new_tensor(turn.logprobs) + self._log_kept.get(sample, 0)

    def _loss_inputs(self, scored: dict[Sample, Tensor]) -> dict[str, Tensor]:
        """The loss's tensors: a sample's tokens once for each turn that wrote them."""
        rows = []
        for sample, logprobs in scored.items():
            before = self._old.setdefault(sample, logprobs.detach())
            for turn, advantages, weight in self._examples[sample]:
                # No policy sampled a demonstration: its ratio and its importance weight are 1.
                old = logprobs.detach() if turn.demonstration else before
                row = {
                    "logprobs": logprobs,
                    "old": old,
                    "sampler": old if turn.demonstration else self._sampler_logprobs(turn),
                    "advantages": old.new_tensor(advantages),
                    "weights": torch.full_like(old, weight),
                }
                if self._reference:
                    start = self._reference[sample]["logprobs"]
                    row["reference"] = old if turn in self._imitated else start
                rows.append(row)
        return {key: torch.cat([row[key] for row in rows]) for key in rows[0]}
