"""The one way in which a policy or team answers, for validation, `predict` and `serve`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lightning_cohort.data.held_out import HeldOutSet
from lightning_cohort.evaluation.completion_loss import may_have_loss, score_completions
from lightning_cohort.evaluation.decoding import SAMPLED_SUFFIX
from lightning_cohort.records import Episode, Problem, Teams
from lightning_cohort.rollout.collector import Collector, held_out_context


def as_answered_by(
    collector: Collector, held: HeldOutSet, team: str, samples: int | None = None
) -> HeldOutSet:
    """The set, with the temperature and the number of replies of that team's answer."""
    members = collector.teams[team]
    votes = samples or collector.method.default_samples(members)
    temperature = held.vote_temperature if votes > 1 else held.temperature
    if temperature == 0 and not samples:
        votes = min(votes, len(members))  # A member's greedy replies are all the same.
    return replace(held, samples=votes, temperature=temperature, as_deployed=True)


def play_held_out(
    collector: Collector, problems: Sequence[Problem], held: HeldOutSet, label: str
) -> list[Episode]:
    """Validate every policy and team on some of a set's problems.

    Each plays alone, as in `predict`, since another's requests would shift its random numbers.
    A reply that two plays ask for alike, such as a cascade's draft, is still sampled only once.
    """
    completions: dict[Any, Any] = {}
    plays = []
    for own, teams in _plays(collector, held):
        context = held_out_context(own, f"{label}, {' and '.join(teams)}")
        context.completions = completions
        plays.append(collector.evaluate(problems, own, teams, label, context))
        suffix = SAMPLED_SUFFIX if held.as_deployed and not own.as_deployed else ""
        for episode in plays[-1]:
            episode.finals = {k + suffix: v for k, v in episode.finals.items() if k in teams}
    if held.task.is_multi_agent:
        return [episode for play in plays for episode in play]
    merged = [_merged(episodes) for episodes in zip(*plays, strict=True)]
    if may_have_loss(collector, held):
        score_completions(collector, merged, held, label)
    return merged


def replies_per_problem(collector: Collector, held: HeldOutSet) -> list[int]:
    """For estimates: about how many replies each play of a validation samples."""
    return [own.samples * len(teams) for own, teams in _plays(collector, held)]


def _plays(collector: Collector, held: HeldOutSet) -> list[tuple[HeldOutSet, Teams]]:
    teams = collector.teams
    if not held.as_deployed:
        return [(held, teams)]
    plays: list[tuple[HeldOutSet, Teams]]
    if held.task.is_multi_agent:
        plays = [(replace(held, samples=1), teams)]
    else:
        ways = {name: as_answered_by(collector, held, name) for name in teams}
        teams = {k: v for k, v in teams.items() if held.with_votes or ways[k].samples <= len(v)}
        plays = [(ways[name], {name: members}) for name, members in teams.items()]
    if held.samples > 1:
        plays.append((replace(held, temperature=held.vote_temperature, as_deployed=False), teams))
    return plays


def _merged(episodes: Sequence[Episode]) -> Episode:
    """One problem's episodes from several plays."""
    return Episode(
        episodes[0].problem,
        [turn for episode in episodes for turn in episode.turns],
        notes={key: note for episode in episodes for key, note in episode.notes.items()},
        finals={team: turns for episode in episodes for team, turns in episode.finals.items()},
    )
