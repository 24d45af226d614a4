"""Split turns into micro-batches, and pack a micro-batch into one row of tokens."""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from lightning_cohort.records import Sampled

_CHUNK_TOKENS = 64  # A recurrent layer pads each row to a chunk, and keeps a state for it.


class Sample(NamedTuple):
    """The tokens of a turn. Turns with equal samples are computed once."""

    prompt: tuple[int, ...]
    reply: tuple[int, ...]

    @classmethod
    def of(cls, turn: Sampled) -> "Sample":
        return cls(turn.prompt_ids, turn.token_ids)


class Segment(NamedTuple):
    """A run of packed tokens, and the packed tokens that come before it in its sequence."""

    context: range
    tokens: range


@dataclass
class Packed:
    """Samples in one row, each distinct prompt once.

    `predictors` holds, for each reply token of each sample, the index of the token before it.
    The first `cached` tokens belong to a prompt that an earlier pass computed, and are not fed.
    """

    ids: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    segments: list[Segment] = field(default_factory=list)
    predictors: list[int] = field(default_factory=list)
    prompts: dict[tuple[int, ...], range] = field(default_factory=dict)
    cached: int = 0

    @property
    def fed_segments(self) -> list[Segment]:
        first, *others = self.segments
        return [Segment(first.tokens[: self.cached], first.tokens[self.cached :]), *others]

    def append(self, ids: Sequence[int], context: range) -> range:
        tokens = range(len(self.ids), len(self.ids) + len(ids))
        self.ids += ids
        self.positions += range(len(context), len(context) + len(ids))
        if ids:
            self.segments.append(Segment(context, tokens))
        return tokens


def pack(samples: Sequence[Sample], cached: int = 0) -> Packed:
    packed = Packed(cached=cached)
    prompts = packed.prompts
    for sample in samples:
        if sample.prompt not in prompts:
            prompts[sample.prompt] = packed.append(sample.prompt, range(0))
        prompt = prompts[sample.prompt]
        # The reply's last token predicts nothing, so it is not fed.
        packed.predictors += [prompt[-1], *packed.append(sample.reply[:-1], prompt)]
    return packed


def pack_rows(rows: int, width: int, cached: int) -> Packed:
    """The layout of a padded batch's rows end to end, after a cached prompt. Its ids are blank."""
    packed = Packed(cached=cached)
    prompt = packed.append([0] * cached, range(0))
    for _ in range(rows):
        packed.append([0] * width, prompt)
    return packed


def by_prompt(samples: Iterable[Sample]) -> list[list[Sample]]:
    """The distinct samples, grouped."""
    groups: dict[tuple[int, ...], list[Sample]] = {}
    for sample in dict.fromkeys(samples):
        groups.setdefault(sample.prompt, []).append(sample)
    return list(groups.values())


def micro_batches(samples: Iterable[Sample], budget: int, shared: bool) -> list[list[Sample]]:
    """Split the distinct samples so that no forward pass takes more than `budget` tokens.

    `shared` counts each prompt once; otherwise rows are padded to the longest. A sample over the
    budget goes alone, and a prompt's samples are separated only if they cannot fit together.
    """
    batches: list[list[Sample]] = []
    for group in by_prompt(samples):
        whole = shared and token_cost(group, shared) <= budget
        parts = [group] if whole else [[sample] for sample in group]
        for part in parts:
            if batches and token_cost(batches[-1] + part, shared) <= budget:
                batches[-1] += part
            else:
                batches.append(part)
    return batches


def reply_batches(group: list[Sample], budget: int) -> list[list[Sample]] | None:
    """A group's micro-batches if caching its prompt across them saves work, and otherwise None.

    The cached prompt's activations count in the budget, but a quarter is always left for replies.
    """
    prompt = len(group[0].prompt)
    repeated = prompt * (len(micro_batches(group, budget, shared=True)) - 1)
    if prompt == 1 or 2 * repeated < budget:
        return None
    return micro_batches(group, max(budget, prompt + budget // 4), shared=True)


def row_batches(group: list[Sample], budget: int) -> list[list[Sample]] | None:
    """`reply_batches` for a hybrid, whose replies each take a padded row after the cached prompt.

    One more pass is taken to cost a sixteenth of the budget. So the prompt is cached only if that
    saves more, and a batch ends before its padding would waste more.
    """
    prompt, pass_cost = len(group[0].prompt), budget // 16
    if (prompt - 1) * (len(group) - 1) <= pass_cost:
        return None
    room = max(budget - prompt, budget // 4)
    longest, *others = sorted(group, key=lambda sample: -len(sample.reply))
    batches = [[longest]]
    for sample in others:
        rows = [*batches[-1], sample]
        width = len(rows[0].reply)
        padding = sum(width - len(row.reply) for row in rows)
        if len(rows) * max(width, _CHUNK_TOKENS) <= room and padding <= pass_cost:
            batches[-1] = rows
        else:
            batches.append([sample])
    return batches


def token_cost(samples: list[Sample], shared: bool = True) -> int:
    if not shared:
        return len(samples) * max(len(s.prompt) + len(s.reply) for s in samples)
    return sum(map(len, {s.prompt for s in samples})) + sum(len(s.reply) for s in samples)


def with_shared_openings(samples: Iterable[Sample]) -> dict[Sample, Sample]:
    """Each sample, and one with the same tokens whose prompt may end sooner, for a forward pass.

    Prompts that agree for more than half their length are cut where they part, and so become one.
    A prompt with several replies is shared already, and stays whole, as does one with images.
    """
    found = {sample: sample for sample in samples}
    alone = (group[0] for group in by_prompt(found) if len(group) == 1)
    runs: list[list[Sample]] = []
    for sample in sorted(each for each in alone if type(each.prompt) is tuple):
        run = runs[-1] if runs else [Sample((), ())]
        longest = max(len(each.prompt) for each in (*run, sample))
        if 2 * _common_length(run[0].prompt, sample.prompt) > longest:
            run.append(sample)
        else:
            runs.append([sample])
    for run in runs:
        size = _common_length(run[0].prompt, run[-1].prompt)
        found |= {s: Sample(s.prompt[:size], s.prompt[size:] + s.reply) for s in run}
    return found


def _common_length(first: Sequence[int], second: Sequence[int]) -> int:
    return sum(1 for _ in takewhile(bool, map(operator.eq, first, second)))
