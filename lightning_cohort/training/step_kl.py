"""How far a step moved a policy: the KL per token from the old policy to the new one."""

import random
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import chain, zip_longest

import torch
from torch import Tensor

from lightning_cohort.core import ranks
from lightning_cohort.core.errors import on_out_of_memory
from lightning_cohort.objective.packing import Sample, by_prompt, token_cost
from lightning_cohort.records import Turn
from lightning_cohort.training.update import PolicyUpdate

_QUICK_SHARE = 0.06  # Of the step's tokens. A step makes at least three passes over them.
_THOROUGH_TOKENS, _THOROUGH_REPLIES = 4096, 8
_LARGEST_PER_TOKEN = 10.0  # The k3 estimator has a heavy tail.


def quick_kl(update: PolicyUpdate) -> float:
    """One forward pass over a few of the replies that were trained on, after the step."""
    if not update.trained:
        return 0.0
    budget = _QUICK_SHARE * token_cost([*dict.fromkeys(map(Sample.of, update.turns))])
    turns = _take(chain(*_shuffled_groups(update.trained, update.seed)), budget, at_least=1)
    # A rank has the old log-probs of the samples that it trained on.
    mine = [sample for sample in map(Sample.of, turns) if sample in update.old]
    return _mean_kl(turns, update.old, _logprobs(update, turns, mine))


class Displacement:
    """A step's change to an adapter, which can be scaled and measured. Make it before the step."""

    def __init__(self, update: PolicyUpdate) -> None:
        self._update = update
        self._parameters = list(update.policy.parameters.values())
        self._start = self._weights()
        self._end: list[Tensor] = []
        self._turns: list[Turn] = []
        self._old: dict[Sample, Tensor] = {}

    @property
    def is_zero(self) -> bool:
        pairs = zip(self._start, self._parameters, strict=True)
        return all(torch.equal(start, parameter.cpu()) for start, parameter in pairs)

    def kl(self, scale: float) -> float:
        """Scale the change, and measure it on replies to many prompts, trained on or not."""
        update = self._update
        if not self._turns:
            rounds = zip_longest(*_shuffled_groups(update.turns or update.trained, update.seed))
            self._turns = _take(filter(None, chain(*rounds)), _THOROUGH_TOKENS, _THOROUGH_REPLIES)
            self.scale(0.0)
            self._old = self._measure()
        self.scale(scale)
        return _mean_kl(self._turns, self._old, self._measure())

    @torch.no_grad()
    def scale(self, scale: float) -> None:
        """AdamW's update is linear in its rate, so this is the update at `scale` times the rate."""
        self._end = self._end or self._weights()
        for parameter, start, end in zip(self._parameters, self._start, self._end, strict=True):
            parameter.copy_(start.lerp(end, scale))

    def _weights(self) -> list[Tensor]:
        return [parameter.detach().to("cpu", copy=True) for parameter in self._parameters]

    def _measure(self) -> dict[Sample, Tensor]:
        mine = chain(*ranks.share(by_prompt(map(Sample.of, self._turns)), token_cost))
        return _logprobs(self._update, self._turns, list(mine))


def _shuffled_groups(turns: Sequence[Turn], seed: int) -> list[list[Turn]]:
    """The turns by prompt. Demonstrations count only if the policy sampled none of them."""
    sampled = [turn for turn in turns if turn.logprobs and not turn.demonstration] or turns
    groups: dict[tuple[int, ...], list[Turn]] = {}
    for turn in random.Random(seed).sample(sampled, len(sampled)):
        groups.setdefault(turn.prompt_ids, []).append(turn)
    return list(groups.values())


def _take(turns: Iterable[Turn], tokens: float, at_least: int) -> list[Turn]:
    taken: list[Turn] = []
    for turn in turns:
        cost = token_cost([*dict.fromkeys(map(Sample.of, [*taken, turn]))])
        if cost > tokens and len(taken) >= at_least:
            break
        taken.append(turn)
    return taken


def _logprobs(
    update: PolicyUpdate, turns: Sequence[Turn], mine: list[Sample]
) -> dict[Sample, Tensor]:
    """This rank's log-probs under the present weights."""
    policy, limits, found = update.policy, update.limits, {}

    @on_out_of_memory("measuring the step", "Lower model.micro_batch_tokens.")
    def measure() -> None:
        found.update(policy.measure(mine, update.sampling.temperature, limits.micro_batch_tokens))

    samples = list(map(Sample.of, turns))
    limits.retry_passes(partial(ranks.on_each, measure), samples, policy.base.sharded)
    return {sample: values["logprobs"] for sample, values in found.items()}


def _mean_kl(
    turns: Sequence[Turn], old: Mapping[Sample, Tensor], new: Mapping[Sample, Tensor]
) -> float:
    """The k3 estimate over all ranks' tokens. Tools' output is left out."""
    values: list[float] = []
    for turn in turns:
        if (sample := Sample.of(turn)) in new:
            change = new[sample] - old[sample]
            k3 = (change.expm1() - change).nan_to_num(_LARGEST_PER_TOKEN)
            values += turn.where_sampled(k3.clamp(0, _LARGEST_PER_TOKEN).tolist())
    totals, counts = zip(*ranks.gather((sum(values), len(values))), strict=True)
    return sum(totals) / sum(counts)
