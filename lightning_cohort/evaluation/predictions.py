"""What `predict` writes for a question, and which team answers."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from lightning_cohort.console import say
from lightning_cohort.errors import require, suggest
from lightning_cohort.evaluation.held_out import HeldOutSet
from lightning_cohort.records import Episode, Problem
from lightning_cohort.tasks import Task

if TYPE_CHECKING:
    from lightning_cohort.module import CohortModule

_AT_ONCE = 32


def pick_team(module: "CohortModule", asked: str | None, scores: Mapping[str, float]) -> str:
    """The method's team that did best on data.val. The questions at hand have no say."""
    if asked is not None:
        require(asked in module.teams, f"--team is '{asked}'. {suggest(asked, module.teams)}")
        return asked
    names = list(module.method.teams() or module.teams)
    best = max(names, key=lambda name: scores.get(f"val/{name}/accuracy", -1))
    if (score := scores.get(f"val/{best}/accuracy")) is not None:
        say(f"Answering with {best}, which scored {score:.3f} on data.val.")
    elif len(names) > 1:
        say(f"Answering with {best}. No validation ranks {', '.join(names)}; choose with --team.")
    return best


def predictions(
    module: "CohortModule", problems: Sequence[Problem], team: str, samples: int | None
) -> Iterator[dict[str, Any]]:
    members = module.teams[team]
    held = HeldOutSet(problems, module.task, samples or module.method.default_samples(members))
    for first in range(0, len(problems), _AT_ONCE):
        part = problems[first : first + _AT_ONCE]
        label = f"questions {first + 1} to {first + len(part)} of {len(problems)}"
        for episode in module.rollout.answer(module, part, held, {team: members}, label):
            yield _row(episode, team, module.task)


def _row(episode: Episode, team: str, task: Task) -> dict[str, Any]:
    """The commonest answer, with a reply that gives it. A tie is broken, and `votes` shows it."""
    problem, turns = episode.problem, episode.finals[team]
    votes = task.pool([turn.answer for turn in turns]).most_common()
    answered = [turn for turn in turns if turn.answer is not None]
    final = next((t for t in answered if not votes or t.answer == votes[0][0]), turns[0])
    row: dict[str, Any] = {"id": problem.id, "question": problem.question, "team": team}
    if final.parent is not None:
        row["draft"] = final.parent.prefill + final.parent.text
    row["reply"] = final.prefill + final.text
    row["answer"] = None if final.answer is None else str(final.answer)
    row["truncated"] = final.truncated
    if len(turns) > 1:
        row["votes"] = {str(answer): count for answer, count in votes}
    if problem.answer is not None:
        row |= {"label": str(problem.answer), "correct": task.check(final, problem)}
    return row
