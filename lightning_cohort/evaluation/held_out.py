"""Held-out scores, with confidence intervals."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import chain
from statistics import fmean

from lightning_cohort.core.errors import require
from lightning_cohort.data.held_out import HeldOutSet
from lightning_cohort.evaluation.intervals import (
    Estimate,
    mean_interval,
    proportion_interval,
    sum_interval,
)
from lightning_cohort.evaluation.rollouts import reply_scores
from lightning_cohort.records import Episode, Problem, Turn

_APPLIED = "_applied"

Estimates = dict[tuple[str, str], Estimate]
"""By team and score."""


@dataclass(kw_only=True)
class ValidationSettings:
    """How held-out problems are sampled.

    Args:
        samples: Replies per problem and policy: the k of pass@k and maj@k.
        temperature: Null is the rollout's, and 0 is greedy.
        metric_for_best_model: The held-out score that picks the best adapter: `accuracy`, `f1`,
            `reward`, or a reward function's name. Null is `reward` where reward functions give
            the whole reward, and otherwise `accuracy`.
        top_p: Null is the rollout's.
    """

    samples: int = 4
    temperature: float | None = None
    metric_for_best_model: str | None = None
    top_p: float | None = None

    def __post_init__(self) -> None:
        require(self.samples >= 1, "samples must be at least 1.")
        require((self.temperature or 0) >= 0, "temperature must not be negative.")
        require(self.top_p is None or 0 < self.top_p <= 1, "top_p must be above 0 and at most 1.")
        if self.temperature == 0:
            self.samples = 1  # Greedy replies are all the same.


class HeldOutScores:
    """One validation's scores on one set. A reply on which the grader failed counts as wrong."""

    def __init__(self, held: HeldOutSet) -> None:
        self.held = held
        self._values: dict[tuple[str, str], dict[object, list[float]]] = {}
        self._clusters: dict[object, str] = {}
        self._seen = 0
        self._estimates: Estimates = {}

    def update(self, episode: Episode) -> None:
        self._estimates, self._seen = {}, self._seen + 1
        place = episode.problem.id if episode.scores else self._seen  # A game may be played again.
        self._clusters[place] = self.held.task._cluster_of(episode.problem) or f"#{place}"
        for team, turns in episode.finals.items():
            played = {key: [value] for key, value in episode.scores.items()}
            scores = played or self._graded(turns, episode.problem)
            for turn in turns:
                own = reply_scores(turn, episode.problem, self.held.task)
                if names := self.held.reward_names:
                    # None counts as 0, so that the mean cannot rise by leaving replies out.
                    own["reward"] = turn.reward or 0.0
                    own |= {f"rewards/{k}{_APPLIED}": float(k in turn.rewards) for k in names}
                for key, value in own.items():
                    scores.setdefault(key, []).append(value)
            for key, values in scores.items():
                by_problem = self._values.setdefault((team, key), {})
                by_problem.setdefault(place, []).extend(values)

    @property
    def problem_count(self) -> int:
        """Fewer than the set has, if Lightning's `limit_val_batches` cut the validation short."""
        return len({place for by_problem in self._values.values() for place in by_problem})

    def estimates(self) -> Estimates:
        for (team, key), by_problem in self._values.items() if not self._estimates else ():
            if key.endswith(_APPLIED) and all(chain(*by_problem.values())):
                continue
            means, samples = [*map(fmean, by_problem.values())], sum(map(len, by_problem.values()))
            is_proportion = self.held.task.is_proportion(key)
            if key.partition("/")[0] in ("reward", "rewards", "tool_calls"):  # Of no known range
                is_proportion = {*chain(*by_problem.values())} <= {0, 1}
            self._estimates[team, key] = (
                proportion_interval(means, samples) if is_proportion else mean_interval(means)
            )
        return self._estimates

    def by_problem(self) -> tuple[list[str], dict[str, list[float | None]]]:
        """Each problem's cluster, and under "team/score" its mean, or None where it has none."""
        return list(self._clusters.values()), {
            f"{team}/{key}": [fmean(found[p]) if p in found else None for p in self._clusters]
            for (team, key), found in self._values.items()
        }

    def gains_over(self, earlier: "HeldOutScores") -> Estimates:
        """Paired by problem, which takes the problems' own difficulty out of the interval."""
        gains = {}
        for key, now in self._values.items():
            then = earlier._values.get(key, {})
            if differences := [fmean(now[p]) - fmean(then[p]) for p in now if p in then]:
                gains[key] = mean_interval(differences)
        return gains

    def compute(self) -> dict[str, float]:
        return flat(self.held.prefix, self.estimates())

    def _graded(self, turns: list[Turn], problem: Problem) -> dict[str, list[float]]:
        task = self.held.task
        scores = {"answered": [float(turn.answer is not None) for turn in turns]}
        if problem.answer is not None:
            right = [float(bool(task.check(turn, problem))) for turn in turns]
            scores |= {"accuracy": right, "pass_at_k": [max(right)]}
            answers = [turn.answer for turn in turns]
            pools = task.pool(answers)
            most = max(pools.values(), default=0)
            leaders = [answer for answer, count in pools.items() if count == most]
            scores["maj_at_k"] = [self._credit(task.tally(answers).answer, problem)]
            # Counting a tie as wrong would favour a team in which fewer members answer.
            credits = [self._credit(answer, problem) for answer in leaders]
            scores["maj_at_k_ties_split"] = [fmean(credits or [0.0])]
        return scores

    def _credit(self, answer: str | None, problem: Problem) -> float:
        return float(bool(self.held.task.check(Turn("", answer=answer), problem)))


def all_metrics(scores: Collection[HeldOutScores]) -> dict[str, float]:
    sums = transfer_sums((scored.held, scored.estimates()) for scored in scores)
    return {k: v for scored in scores for k, v in scored.compute().items()} | flat("transfer", sums)


def transfer_sums(scores: Iterable[tuple[HeldOutSet, Estimates]]) -> Estimates:
    """Each team's accuracies in percent, added over the transfer tasks that were run.

    Several sets of one task, as BenchForm's files are, count once, by their mean.
    """
    found: dict[str, dict[type, list[Estimate]]] = {}
    for held, estimates in scores:
        task = held.task
        for (team, key), estimate in estimates.items():
            if key == "accuracy" and task.is_transfer:
                found.setdefault(team, {}).setdefault(type(task), []).append(estimate)
    return {
        (team, "sum"): sum_interval(
            [
                Estimate(*(100 * value / len(parts) for value in part))
                for parts in by_task.values()
                for part in parts
            ]
        )
        for team, by_task in found.items()
    }


def flat(prefix: str, estimates: Estimates) -> dict[str, float]:
    return {
        f"{prefix}/{team}/{key}{end}": value
        for (team, key), estimate in estimates.items()
        for end, value in zip(("", "_low", "_high"), estimate, strict=True)
    }
