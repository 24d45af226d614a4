"""One policy's share of a training step: from scored turns to gradients."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_cohort.console import progress
from lightning_cohort.objective.loss import LossSettings, grpo_loss, turn_weights
from lightning_cohort.objective.packing import Sample, micro_batches
from lightning_cohort.policies.policy import Policy
from lightning_cohort.records import Turn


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
        temperature: float,
        max_length: int,
        budget: int,
    ) -> None:
        self.policy = policy
        self._settings = settings
        self._temperature = temperature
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
        self.metrics: dict[str, float] = {}
        if self._sampled and not policy.settings.frozen:
            self.metrics["signal"] = sum(any(advantages[t]) for t in counted) / len(turns)
        self._old: dict[Sample, Tensor] = {}
        self._reference: dict[Sample, dict[str, Tensor]] = {}
        if settings.kl_coef and self._examples:
            self._reference = policy.measure(self._examples, temperature, budget, reference=True)

    def backward(self, backward: Callable[[Tensor], None]) -> None:
        """Accumulate the gradient. A policy with nothing to learn from keeps None."""
        if not self._examples:
            return
        scorer = self.policy.base.scorer
        totals = torch.zeros(4)
        size = sum(len(sample.reply) for sample in self._examples)
        with self.policy.scoring(), progress(f"training {self.policy.name}", size) as advance:
            for batch in micro_batches(self._examples, self._budget, scorer.shares_prompts):
                logprobs, _ = scorer.score(batch, self._temperature)
                loss = grpo_loss(self._settings, **self._loss_inputs(batch, logprobs))
                backward(loss.value)
                sums = [loss.value.item(), loss.kl.sum(), loss.clipped.sum(), len(loss.kl)]
                totals += torch.tensor([float(value) for value in sums])
                advance(len(logprobs))
        value, kl, clipped, tokens = totals.tolist()
        self.metrics |= {"loss": value, "clipped": clipped / tokens}
        if self._reference:
            self.metrics["kl"] = kl / tokens

    def sampler_gap(self) -> float | None:
        """The mean absolute difference of sampler and trainer log-probs per sampled token.

        Ask after the first `backward` and before the update. If that scored no sampled turn, the
        longest is scored now, so that no step goes unchecked.
        """
        if not self._sampled:
            return None
        turns = [turn for turn in self._sampled if Sample.of(turn) in self._old]
        if not turns:
            turns = [max(self._sampled, key=lambda turn: len(turn.token_ids))]
            sample = Sample.of(turns[0])
            found = self.policy.measure([sample], self._temperature, self._budget)
            self._old[sample] = found[sample]["logprobs"]
        trainer = torch.cat([self._old[Sample.of(turn)] for turn in turns])
        sampler = trainer.new_tensor([logprob for turn in turns for logprob in turn.logprobs])
        return (trainer - sampler).abs().mean().item()

    def _loss_inputs(self, batch: list[Sample], flat: Tensor) -> dict[str, Tensor]:
        """The loss's tensors: a sample's tokens once for each turn that wrote them."""
        rows = []
        parts = flat.split([len(sample.reply) for sample in batch])
        for sample, logprobs in zip(batch, parts, strict=True):
            before = self._old.setdefault(sample, logprobs.detach())
            for turn, advantages, weight in self._examples[sample]:
                # No policy sampled a demonstration: its ratio and its importance weight are 1.
                old = logprobs.detach() if turn.demonstration else before
                row = {
                    "logprobs": logprobs,
                    "old": old,
                    "sampler": old if turn.demonstration else flat.new_tensor(turn.logprobs),
                    "advantages": flat.new_tensor(advantages),
                    "weights": torch.full_like(old, weight),
                }
                if self._reference:
                    row["reference"] = self._reference[sample]["logprobs"]
                rows.append(row)
        return {key: torch.cat([row[key] for row in rows]) for key in rows[0]}
