"""The held-out problems whose score changed in training.

They are counted from the very values behind a row's gain, so the two cannot disagree. The
transcripts only supply the replies, in changed_replies.py.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lightning_cohort.analysis.comparison.rows import BeforeAndAfter, Row
from lightning_cohort.analysis.phrases import counted
from lightning_cohort.evaluation.decoding import VOTE
from lightning_cohort.evaluation.scales import LOSS

GAINED, LOST = "gained", "lost"
_RIGHT_OR_WRONG = {
    GAINED: "became right",
    LOST: "became wrong",
    "right": "stayed right",
    "wrong": "stayed wrong",
}
_ROUNDING = 1e-12


class Change(NamedTuple):
    """One problem's score in one run. `number` is its place in the set."""

    number: int
    before: float
    after: float


@dataclass
class RunChanges:
    """One run's problems, under the keys of `Changes.words`."""

    source: BeforeAndAfter
    kinds: dict[str, list[Change]]


@dataclass
class Changes:
    """A row's problems. `words` names each kind of change, GAINED and LOST first."""

    row: Row
    name: str
    words: dict[str, str]
    runs: list[RunChanges]

    @property
    def is_right_or_wrong(self) -> bool:
        return self.words == _RIGHT_OR_WRONG

    def count(self, kind: str) -> int:
        """Over all seeds."""
        return sum(len(run.kinds[kind]) for run in self.runs)

    def explanation(self) -> str:
        """The sum that leads from these problems to the row's gain."""
        size = sum(map(len, self.runs[0].kinds.values()))
        total = size * len(self.runs)
        moves = [
            [change.after - change.before for run in self.runs for change in run.kinds[kind]]
            for kind in (GAINED, LOST)
        ]
        net = sum(map(sum, moves))
        seeds = f" in each of {len(self.runs)} seeds" if len(self.runs) > 1 else ""
        parts = [
            f"{len(own)} {self.words[kind]}"
            + (
                f" ({round(sum(own), 4):+.10g} in all)"
                if own and not self.is_right_or_wrong
                else ""
            )
            for kind, own in zip((GAINED, LOST), moves, strict=True)
        ]
        text = (
            f"Of {counted(size, 'problem')}{seeds}, {' and '.join(parts)}. "
            f"The gain is {round(net, 4):+z.10g} ÷ {total} = {net / total:+z.3f}, "
            f"and its verdict is: {self.row.gain_verdict}."
        )
        if self.row.metric == LOSS:
            text += " A loss is that of the data's own completion, and not of the reply shown."
        elif self.row.decoding.temperature:
            text += " These replies were sampled, so some problems change by chance alone."
        return text


def changes_of(row: Row, name: str) -> Changes | None:
    """None if the row has no gain. As in the gain, a problem needs a score in every run."""
    if not row.gain:
        return None
    sides = [
        [scores.by_problem(each.team, row.metric) for scores in (each.before, each.after)]
        for each in row.gain_from
    ]
    every = [values for pair in sides for values in pair]
    shared = [problem for problem in every[0] if all(problem in values for values in every)]
    is_accuracy = row.metric in ("accuracy", VOTE)
    sign = row.gain.scale.sign or 1
    words = _RIGHT_OR_WRONG
    if not (is_accuracy and all(values[p] in (0, 1) for values in every for p in shared)):
        score = "accuracy" if is_accuracy else row.metric
        up, down = (f"{verb} in {score}" for verb in ("rose", "fell")[::sign])
        words = {GAINED: up, LOST: down, "same": "did not change"}
    runs = [
        RunChanges(source, _by_kind([Change(p[1], then[p], now[p]) for p in shared], words, sign))
        for source, (then, now) in zip(row.gain_from, sides, strict=True)
    ]
    return Changes(row, name, words, runs)


def _by_kind(found: Sequence[Change], words: dict[str, str], sign: int) -> dict[str, list[Change]]:
    kinds: dict[str, list[Change]] = {kind: [] for kind in words}
    for change in found:
        if abs(change.after - change.before) > _ROUNDING:
            kind = GAINED if sign * (change.after - change.before) > 0 else LOST
        elif "same" in words:
            kind = "same"
        else:
            kind = "right" if change.after else "wrong"
        kinds[kind].append(change)
    return kinds
