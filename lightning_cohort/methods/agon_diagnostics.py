"""Agon's metrics, and its warning that the bonus does too little."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from lightning_cohort.records import Episode, Metrics, Turn
from lightning_cohort.tasks import Task, agree_or_false
from lightning_cohort.toolkit import group_advantages, standing_alone

_SAME_ADVANTAGE = 0.01  # Smaller changes can come from the normalization's epsilon alone.
_BONUS_FIRST_STEP, _BONUS_WINDOW, _BONUS_LEAST_SHARE = 10, 50, 0.1


def duel_metrics(
    task: Task, episodes: Sequence[Episode], reads_drafts: bool, has_bonus: bool, scales: bool
) -> dict[str, float]:
    """A duel is a draft and its challenge. `scales` is the loss's `scale_advantages`."""
    values: dict[str, list[float]] = defaultdict(list)
    for episode in episodes:
        problem = episode.problem
        right = {turn: task.check(turn, problem) for turn in episode.turns}
        for turn, correct in right.items():
            if turn.token_ids:
                values[f"{turn.role}_length"].append(len(turn.where_sampled(turn.token_ids)))
            values[f"{turn.role}_well_formed"].append(turn.notes["well_formed"])
            if correct is not None:
                values[f"{turn.role}_accuracy"].append(correct)
        duels = [(turn.parent, turn) for turn in episode.turns if turn.parent]
        if graded := {right[a] for a, _ in duels} - {None}:
            values["mixed_groups"].append(len(graded) == 2)
        after_right, after_wrong = (
            [c for a, b in duels if right[a] == draft and (c := right[b]) is not None]
            for draft in (True, False)
        )
        values["regressions"] += [not correct for correct in after_right]
        values["conversions"] += after_wrong
        if after_right and after_wrong:  # Within one problem, its difficulty cancels.
            values["draft_effect"].append(fmean(after_right) - fmean(after_wrong))
        if not (duels and reads_drafts):
            continue
        if has_bonus:
            values["bonus_changed_groups"].append(_bonus_matters(right, scales))
        for a, b in duels:
            values["shortened"].append(b.shortened > 0)
            values["empty_summaries"].append(not a.notes["summary"])
            if a.answer is None:
                continue
            summary = Turn(a.policy, a.notes["summary"])
            task.read(summary, problem)
            values["leakage"].append(_same(task, summary.answer, a.answer))
            anywhere = standing_alone(re.escape(a.answer))
            values["answer_in_working"].append(bool(anywhere.search(summary.text)))
            if right[a] is False:
                values["repeats_wrong"].append(_same(task, b.answer, a.answer))
    return {f"agon/{key}": fmean(found) for key, found in values.items() if found}


def idle_bonus_warnings(history: Metrics, max_steps: int) -> Iterator[str]:
    """Warn if the bonus does so little that the run is its own cooperative control."""
    step, key = max(history), "train/agon/bonus_changed_groups"
    if step % _BONUS_WINDOW != min(_BONUS_FIRST_STEP, max_steps):
        return
    recent = (history.get(number, {}) for number in range(step - _BONUS_WINDOW + 1, step + 1))
    shares = [row[key] for row in recent if key in row]
    if shares and fmean(shares) < _BONUS_LEAST_SHARE:
        yield (
            f"Agon's bonus changed the advantages in {fmean(shares):.0%} of the "
            f"challenger's groups over the last {len(shares)} steps, so this run is close to "
            "its cooperative control. The bonus needs a group with a right challenge to a "
            "right draft and another to a wrong one. Choose problems that both rivals solve "
            "about half the time, or raise group_size."
        )


def _bonus_matters(right: Mapping[Turn, bool | None], scales: bool) -> bool:
    """Whether the challenges' advantages differ from those that they would have with no bonus.

    Format and length are left aside. A bonus that only outweighs them is no rivalry.
    """
    graded = [turn for turn in right if "bonus" in turn.notes]
    without = [2.0 * bool(right[turn]) for turn in graded]
    rewards = [x + turn.notes["bonus"] for x, turn in zip(without, graded, strict=True)]
    both = (group_advantages(each, scales) for each in (rewards, without))
    return any(abs(ours - plain) > _SAME_ADVANTAGE for ours, plain in zip(*both, strict=True))


def _same(task: Task, answer: str | None, other: str) -> bool:
    return answer == other or agree_or_false(task, answer, other)
