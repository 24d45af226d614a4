"""What `predict` writes for a question, and which team answers."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from lightning_cohort.core.console import say
from lightning_cohort.core.errors import require, suggest
from lightning_cohort.data.held_out import HeldOutSet
from lightning_cohort.evaluation.best import BestMetric
from lightning_cohort.records import Episode
from lightning_cohort.rollout.collector import Collector
from lightning_cohort.tasks import Task

_BATCH_SIZE = 32


def pick_team(
    collector: Collector, asked: str | None, scores: Mapping[str, float], metric: BestMetric
) -> str:
    """The method's team that did best on data.val, whatever the new questions are."""
    teams = collector.teams
    if asked is not None:
        require(asked in teams, f"--team is '{asked}'. {suggest(asked, teams)}")
        return asked
    (key, sign), names = metric, list(collector.method.teams() or teams)
    best = max(names, key=lambda name: sign * scores.get(f"val/{name}/{key}", -sign * math.inf))
    if (score := scores.get(f"val/{best}/{key}")) is not None:
        say(f"Answering with {best}, which scored {score:.3f} on data.val.")
    elif len(names) > 1:
        say(f"Answering with {best}. No validation ranks {', '.join(names)}; choose with --team.")
    return best


def team_episodes(collector: Collector, held: HeldOutSet, team: str) -> Iterator[Episode]:
    """One team's episodes for a whole set, sampled a batch at a time."""
    for first in range(0, len(held.problems), _BATCH_SIZE):
        part = held.problems[first : first + _BATCH_SIZE]
        label = f"{team}, questions {first + 1} to {first + len(part)} of {len(held.problems)}"
        yield from collector.evaluate(part, held, {team: collector.teams[team]}, label)


def prediction_row(episode: Episode, team: str, task: Task) -> dict[str, Any]:
    """The commonest answer, with a reply that gives it. A tie is broken, and `votes` shows it."""
    problem, turns = episode.problem, episode.finals[team]
    votes = task.pool([turn.answer for turn in turns]).most_common()
    answered = [turn for turn in turns if turn.answer is not None]
    final = next((t for t in answered if not votes or t.answer == votes[0][0]), turns[0])
    row: dict[str, Any] = {"id": problem.id, "question": problem.question, "team": team}
    if problem.history:
        row["history"] = list(problem.history)
    if final.parent is not None:
        row["draft"] = final.parent.prefill + final.parent.text
    if task._tool_use:
        row["tool_messages"] = list(final.tool_messages)
    row["reply"] = final.prefill + final.text
    row["answer"] = None if final.answer is None else str(final.answer)
    row["truncated"] = final.truncated
    if len(turns) > 1:
        row["votes"] = {str(answer): count for answer, count in votes}
    if problem.answer is not None:
        row |= {"label": str(problem.answer), "correct": task.check(final, problem)}
    return row
