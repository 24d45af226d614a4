"""Tell from a policy's training replies alone, with no labels, whether it has collapsed.

Each sign is measured against the policy's own earlier replies, so a policy that always gave one
answer, or was always cut off, has not collapsed.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from lightning_cohort.core.hashing import fingerprint
from lightning_cohort.evaluation.intervals import proportion_interval
from lightning_cohort.records import Episode

Seen = dict[str, Any]
"""A policy's replies to one problem. See `seen_in`."""

_WINDOW = 32  # Problems
_LONG_WINDOW = 256  # Where few answers are possible, a right policy may repeat one for a while.
_MANY_ANSWERS = 7
_ONE_ANSWER = 0.9
_FEWEST = 8  # Problems that can set a level
_LOWEST_LEVEL, _COLLAPSED = 1 / 3, 0.2
_SHARES = {"finished": "ended before the token limit", "answered": "had a readable answer"}


def seen_in(episodes: Iterable[Episode], policy: str) -> list[Seen]:
    """For each problem: the shares of `_SHARES`, the commonest answer's hash, and its `votes`."""
    found = []
    for episode in episodes:
        if turns := [turn for turn in episode.by(policy) if not turn.demonstration]:
            answers = Counter(t.answer.strip().lower() for t in turns if t.answer is not None)
            [(answer, votes)] = answers.most_common(1) or [("", 0)]
            asked = [turn.answer is not None for turn in turns if turn.expects_answer]
            found.append(
                {
                    "finished": fmean(not turn.truncated for turn in turns),
                    "answered": fmean(asked or [1.0]),
                    "answer": fingerprint(answer)[:8],
                    "votes": votes,
                }
            )
    return found


@dataclass
class CollapseWatch:
    """`first` and `recent` are problems.

    `levels` has the most that each share has surely been, and `first_levels` that within `first`.
    """

    first: list[Seen] = field(default_factory=list)
    recent: list[Seen] = field(default_factory=list)
    levels: dict[str, float] = field(default_factory=dict)
    first_levels: dict[str, float] = field(default_factory=dict)

    def restart(self) -> None:
        """After a rollback, the policy is not held to what it had learned since."""
        self.recent, self.levels = [], dict(self.first_levels)

    def add(self, seen: Sequence[Seen]) -> None:
        is_first = len(self.first) < _WINDOW
        self.first = [*self.first, *seen][:_WINDOW]
        self.recent = [*self.recent, *seen][-_LONG_WINDOW:]
        if len(self.recent) < _FEWEST:
            return
        for key in _SHARES:
            shares = [problem[key] for problem in self.recent]
            at_least = proportion_interval(shares, len(shares)).low
            self.levels[key] = max(self.levels.get(key, 0.0), at_least)
        if is_first:
            self.first_levels = dict(self.levels)

    def collapse(self) -> str | None:
        """What has gone wrong, as a clause, or None."""
        if len(window := self.recent[-_WINDOW:]) < _WINDOW:
            return None
        for key, phrase in _SHARES.items():
            level, share = self.levels[key], fmean(problem[key] for problem in window)
            if level >= _LOWEST_LEVEL and share <= _COLLAPSED * level:
                fall = f"fell from over {level:.0%} to {share:.0%}"
                return f"the share of its replies that {phrase} {fall}"
        # Stray replies do not count as possible answers, so an answer needs two votes.
        if len(set(_answers(self.first, votes=2))) >= _MANY_ANSWERS:
            needed = _ONE_ANSWER * _WINDOW
        else:
            window, needed = self.recent, _LONG_WINDOW
        if len(set(_answers(self.first))) > 1 and (count := _commonest(window)) >= needed:
            return f"it gave one and the same answer to {count} of its last {len(window)} problems"
        return None


def _answers(seen: Sequence[Seen], votes: int = 1) -> list[str]:
    return [problem["answer"] for problem in seen if problem["votes"] >= votes]


def _commonest(seen: Sequence[Seen]) -> int:
    return max(Counter(_answers(seen)).values(), default=0)
