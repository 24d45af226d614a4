"""One policy's part of a training step: from scored turns to gradients."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from lightning_cohort.core import ranks
from lightning_cohort.core.console import working_on
from lightning_cohort.core.errors import on_out_of_memory
from lightning_cohort.objective.loss import LossSettings, grpo_loss, turn_weights
from lightning_cohort.objective.minibatches import minibatches
from lightning_cohort.objective.packing import Sample, by_prompt, token_cost
from lightning_cohort.policies.policy import Policy
from lightning_cohort.records import Turn
from lightning_cohort.rollout.engines.base import Sampling
from lightning_cohort.rollout.limits import MemoryLimits

T = TypeVar("T")
_MEMORY_ADVICE = (
    "Lower model.micro_batch_tokens, set model.gradient_checkpointing to true, or lower "
    "model.rollout.max_new_tokens."
)


class _Example(NamedTuple):
    turn: Turn
    advantages: list[float]
    weight: float
    entropy_weight: float = 0.0


_Minibatch = dict[Sample, list[_Example]]


class PolicyUpdate:
    """Call `backward` once for each optimizer update on this step's turns.

    Attributes:
        turns: The policy's turns that have tokens, and `trained` those of the loss.
        old: The log-probs before the step, of the samples that this rank trains on.
    """

    def __init__(
        self,
        policy: Policy,
        turns: Sequence[Turn],
        advantages: Mapping[Turn, list[float]],
        settings: LossSettings,
        *,
        sampling: Sampling,
        max_length: int,
        limits: MemoryLimits,
        imitated: Sequence[Turn] = (),
        minibatch_size: int | None = None,
        seed: int = 0,
        step: int = 1,
    ) -> None:
        self.policy = policy
        self.turns = [turn for turn in turns if turn.token_ids]
        self.seed = seed
        self._label = f"step {step}, training {policy.name}"
        self._settings = settings
        self.sampling = sampling
        self.limits = limits
        self._max_length = settings.constant_length or max_length
        self._sampled = [turn for turn in turns if turn.logprobs and not turn.demonstration]
        self._sampled_prompts = {turn.prompt_ids for turn in self._sampled}
        imitated = imitated if settings.imitation_coef and policy.is_learning else ()
        self._imitated = set(imitated)
        counted = [turn for turn in turns if turn in advantages and policy.is_learning]
        parts = minibatches(counted, minibatch_size, seed)
        self.minibatches = [
            self._minibatch(part, advantages, imitated[number :: len(parts)])
            for number, part in enumerate(parts)
        ]
        examples = [each for part in self.minibatches for each in chain(*part.values())]
        self.trained = [each.turn for each in examples]
        self.has_signal = any(any(each.advantages) or each.entropy_weight for each in examples)
        self.metrics: dict[str, float] = {}
        if self._sampled and policy.is_learning:
            taught = [turn for turn in counted if self._trained_tokens(turn)]
            self.metrics["signal"] = sum(any(advantages[t]) for t in taught) / len(turns)
        # The weights hold a whole update's normalizer, so the ranks' gradients simply add up.
        self._mine = [
            list(chain(*ranks.share(by_prompt(part), token_cost))) for part in self.minibatches
        ]
        self.old: dict[Sample, Tensor] = {}
        self._log_kept: dict[Sample, Tensor] = {}
        self._reference: dict[Sample, dict[str, Tensor]] = {}

    def _minibatch(
        self,
        turns: Sequence[Turn],
        advantages: Mapping[Turn, list[float]],
        imitated: Sequence[Turn],
    ) -> _Minibatch:
        settings, examples = self._settings, _Minibatch()
        lengths = [self._trained_tokens(turn) for turn in turns]
        weights = turn_weights(lengths, settings.normalization, self._max_length)
        sampled = sum(n for turn, n in zip(turns, lengths, strict=True) if not turn.demonstration)
        for turn, length, weight in zip(turns, lengths, weights, strict=True):
            has_bonus = settings.entropy_coef and not turn.demonstration
            if length and (settings.kl_coef or has_bonus or any(advantages[turn])):
                example = _Example(turn, advantages[turn], weight, 1 / sampled if has_bonus else 0)
                examples.setdefault(Sample.of(turn), []).append(example)
        for turn in imitated:  # The imitation loss has its own normalizer.
            weight = 1 / sum(len(turn.token_ids) for turn in imitated)
            example = _Example(turn, [settings.imitation_coef] * len(turn.token_ids), weight)
            examples.setdefault(Sample.of(turn), []).append(example)
        return examples

    def _trained_tokens(self, turn: Turn) -> int:
        is_masked = turn.truncated and self._settings.mask_truncated_completions
        return 0 if is_masked else len(turn.where_sampled(turn.token_ids))

    def measure_start(self, with_old: bool) -> None:
        """Compute the reference log-probs, and with `with_old` the old ones, before any update.

        Without `with_old`, the first training pass records the old log-probs.
        """
        mine, temperature = list(dict.fromkeys(chain(*self._mine))), self.sampling.temperature

        def measure() -> None:
            if self._settings.kl_coef and any(self.minibatches):
                self._reference = self.policy.measure(
                    mine, temperature, self._budget, reference=True
                )
            if with_old and any(self.minibatches):
                self._measure_old(mine)

        self._on_each_rank(measure)

    def backward(self, backward: Callable[[Tensor], None], number: int = 0) -> None:
        """Set a minibatch's gradient, summed over the ranks. An empty minibatch leaves it None."""
        if not self.minibatches[number]:
            return
        by_rank = self._on_each_rank(partial(self._local_passes, backward, number))
        ranks.sum_gradients(list(self.policy.parameters.values()))
        value, kl, clipped, tokens = torch.stack(by_rank).sum(0).tolist()
        self.metrics |= {"loss": value, "clipped": clipped / tokens}
        if self._settings.kl_coef:
            self.metrics["kl"] = kl / tokens

    @property
    def _budget(self) -> int:
        return self.limits.micro_batch_tokens

    def _on_each_rank(self, passes: Callable[[], T]) -> list[T]:
        """If any rank runs out of memory, all begin again with smaller micro-batches."""
        old, log_kept = self.old, self._log_kept

        @on_out_of_memory("training", _MEMORY_ADVICE)
        def attempt() -> T:
            self.old, self._log_kept = dict(old), dict(log_kept)
            self.policy.zero_grad()
            return passes()

        samples, is_sharded = [*chain(*self.minibatches)], self.policy.base.sharded
        return self.limits.retry_passes(partial(ranks.on_each, attempt), samples, is_sharded)

    def _local_passes(self, backward: Callable[[Tensor], None], number: int) -> Tensor:
        """Returns this rank's sums of the loss, the KL, the clipped tokens and the tokens."""
        policy, sampling, mine = self.policy, self.sampling, self._mine[number]
        scorer, totals = policy.base.scorer, torch.zeros(4)
        size = sum(len(sample.reply) for sample in mine)
        statistics = ("entropy",) if self._settings.entropy_coef else ()
        with policy.scoring(), working_on(self._label, size) as progress:
            for batch, cache in policy.base.passes(mine, self._budget):
                logprobs, found = scorer.score(
                    batch, sampling.temperature, statistics, sampling.top_p, cache
                )
                lengths = [len(sample.reply) for sample in batch]
                if "log_kept" in found:
                    kept = dict(zip(batch, found["log_kept"].split(lengths), strict=True))
                    self._log_kept = kept | self._log_kept
                scored = dict(zip(batch, logprobs.split(lengths), strict=True))
                entropies = {}
                if statistics:
                    entropies = dict(zip(batch, found["entropy"].split(lengths), strict=True))
                inputs = self._loss_inputs(scored, entropies, self.minibatches[number])
                loss = grpo_loss(self._settings, **inputs)
                backward(loss.value)
                value = loss.value
                if not self._sampled:  # Every ratio is 1, so log the loss that has this gradient.
                    value = -(inputs["weights"] * inputs["advantages"] * inputs["logprobs"]).sum()
                sums = [value.item(), loss.kl.sum(), loss.clipped.sum(), len(loss.kl)]
                totals += torch.tensor([float(value) for value in sums])
                progress.done += len(logprobs)
        return totals

    def sampler_gap(self) -> float | None:
        """The mean absolute difference of sampler and trainer log-probs per sampled token.

        Call this once the old log-probs are known, before any update. If no sampled turn is trained
        on, the longest one is scored now, so that every step is checked.
        """
        if not self._sampled:
            return None
        scored = {*chain(*self.minibatches)}
        turns = [turn for turn in self._sampled if Sample.of(turn) in scored]
        if not turns:
            turns = [max(self._sampled, key=lambda turn: len(turn.token_ids))]
            self._measure_old([Sample.of(turns[0])])
        gaps = [
            _where_sampled(turn, self.old[Sample.of(turn)] - self._sampler_logprobs(turn)).abs()
            for turn in turns
            if Sample.of(turn) in self.old
        ]
        mine = (torch.cat(gaps).sum().item() if gaps else 0.0, sum(map(len, gaps)))
        totals, counts = zip(*ranks.gather(mine), strict=True)
        return sum(totals) / sum(counts)

    def _measure_old(self, samples: Sequence[Sample]) -> None:
        temperature, top_p = self.sampling.temperature, self.sampling.top_p
        for sample, found in self.policy.measure(
            samples, temperature, self._budget, top_p=top_p
        ).items():
            self.old[sample] = found["logprobs"]
            if "log_kept" in found:
                self._log_kept[sample] = found["log_kept"]

    def _sampler_logprobs(self, turn: Turn) -> Tensor:
        """The sampler's log-probs, with the top-p renormalization undone to match the trainer's."""
        sample = Sample.of(turn)
        return self.old[sample].new_tensor(turn.logprobs) + self._log_kept.get(sample, 0)

    def _loss_inputs(
        self, scored: dict[Sample, Tensor], entropies: dict[Sample, Tensor], examples: _Minibatch
    ) -> dict[str, Tensor]:
        """The loss's tensors: a sample's tokens once for each turn that wrote them."""
        rows: list[dict[str, Tensor]] = []
        for sample, logprobs in scored.items():
            before = self.old.setdefault(sample, logprobs.detach())
            for turn, advantages, weight, entropy_weight in examples[sample]:
                # No policy sampled a demonstration, so its importance weight is 1. Beside sampled
                # replies it is clipped as they are. Alone it is imitated, with a ratio of 1.
                is_alone = turn.prompt_ids not in self._sampled_prompts
                old = logprobs.detach() if is_alone or turn in self._imitated else before
                row = {
                    "logprobs": logprobs,
                    "old": old,
                    "sampler": old if turn.demonstration else self._sampler_logprobs(turn),
                    "advantages": old.new_tensor(advantages),
                    "weights": torch.full_like(old, weight),
                    "turns": torch.full_like(old, len(rows), dtype=torch.long),
                }
                if entropies:
                    row["entropy"] = entropy_weight * entropies[sample]
                if self._reference:
                    is_free = turn in self._imitated or (
                        turn.demonstration and self._settings.kl_tokens != "all"
                    )
                    start = self._reference[sample]["logprobs"]
                    row["reference"] = logprobs.detach() if is_free else start
                rows.append({key: _where_sampled(turn, values) for key, values in row.items()})
        return {key: torch.cat([row[key] for row in rows]) for key in rows[0]}


def _where_sampled(turn: Turn, values: Tensor) -> Tensor:
    """Leave out the tools' output."""
    return values[turn.where_sampled(range(len(values)))] if turn.tool_mask else values
