"""What `predict` writes for a question."""

from collections.abc import Iterator
from typing import Any

from lightning_cohort.data.held_out import BATCH_SIZE, HeldOutSet
from lightning_cohort.records import Episode
from lightning_cohort.rollout.collector import Collector
from lightning_cohort.tasks.base import Task, winning_turn


def team_episodes(collector: Collector, held: HeldOutSet, team: str) -> Iterator[Episode]:
    """One team's episodes for a whole set, sampled a batch at a time."""
    for first in range(0, len(held.problems), BATCH_SIZE):
        part = held.problems[first : first + BATCH_SIZE]
        label = f"{team}, questions {first + 1} to {first + len(part)} of {len(held.problems)}"
        yield from collector.evaluate(part, held, {team: collector.teams[team]}, label)


def prediction_row(episode: Episode, team: str, task: Task) -> dict[str, Any]:
    """The commonest answer, with a reply that gives it. A tie is broken, and `votes` shows it."""
    problem, turns = episode.problem, episode.finals[team]
    final = winning_turn(task, turns)
    row: dict[str, Any] = {"id": problem.id, "question": problem.question, "team": team}
    if problem.history:
        row["history"] = list(problem.history)
    if final.parent is not None:
        row["draft"] = final.parent.prefill + final.parent.text
    if task.tool_settings:
        row["tool_messages"] = list(final.tool_messages)
    row["reply"] = final.prefill + final.text
    row["answer"] = None if final.answer is None else str(final.answer)
    row["truncated"] = final.truncated
    if len(turns) > 1:
        votes = task.pool([turn.answer for turn in turns]).most_common()
        row["votes"] = {str(answer): count for answer, count in votes}
    if problem.answer is not None:
        row |= {"label": str(problem.answer), "correct": task.check(final, problem)}
    return row
