"""Held-out scores, with confidence intervals."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from statistics import fmean

from lightning_cohort.data.held_out import HeldOutSet
from lightning_cohort.evaluation.decoding import (
    POOLED,
    SAMPLED_PREFIX,
    SAMPLED_SUFFIX,
    Decoding,
    decoding_of,
)
from lightning_cohort.evaluation.differences import mean_score
from lightning_cohort.evaluation.intervals import Estimate, sum_interval
from lightning_cohort.evaluation.rollouts import reply_scores
from lightning_cohort.evaluation.scales import APPLIED, scale_of
from lightning_cohort.records import Episode, Problem, Turn

Estimates = dict[tuple[str, str], Estimate]
"""By team and score."""


class HeldOutScores:
    """One validation's scores on one set. A reply on which the grader failed counts as wrong.

    `decodings` says how each team answered, going by its replies. `top_p` is the one in force,
    and `weights` are the reward functions'.
    """

    def __init__(
        self, held: HeldOutSet, top_p: float = 1.0, weights: Mapping[str, float] | None = None
    ) -> None:
        self.held, self._top_p, self._weights = held, top_p, weights or {}
        self.decodings: dict[str, Decoding] = {}
        self._values: dict[tuple[str, str], dict[object, list[float]]] = {}
        self._clusters: dict[object, str] = {}
        self._plays = Counter[tuple[str, object]]()
        self._seen = 0
        self._estimates: Estimates = {}

    def update(self, episode: Episode) -> None:
        self._estimates, self._seen = {}, self._seen + 1
        place = episode.problem.id if episode.scores else self._seen  # A game may be played again.
        self._clusters[place] = self.held.task.cluster_of(episode.problem) or f"#{place}"
        for name, finals in episode.finals.items():
            team = name.removesuffix(SAMPLED_SUFFIX)
            is_deployed = self.held.as_deployed and name == team
            self._plays[name, place] += 1
            replies = self._plays[name, place] if episode.scores else len(finals)
            self._note_decoding(name, finals, replies, is_deployed)
            turns = self.held.scored_turns(finals) if is_deployed else finals
            for key, values in self._scores(episode, turns).items():
                if key in POOLED and is_deployed:
                    continue
                metric = key if name == team or key in POOLED else SAMPLED_PREFIX + key
                self._values.setdefault((team, metric), {}).setdefault(place, []).extend(values)

    @property
    def problem_count(self) -> int:
        """Fewer than the set has, if Lightning's `limit_val_batches` cut the validation short."""
        return len(self._clusters)

    def estimates(self) -> Estimates:
        if self._estimates:
            return self._estimates
        for (team, key), found in self._values.items():
            means = {(self._clusters[p], n): fmean(found[p]) for n, p in enumerate(found)}
            if not (key.endswith(APPLIED) and min(means.values()) == 1):
                scale = scale_of(key, means.values(), self._weights)
                repeats = decoding_of(self.decodings, team, key).repeats
                self._estimates[team, key] = mean_score({0: means}, scale, repeats)
        return self._estimates

    def by_problem(self) -> tuple[list[str], dict[str, list[float | None]]]:
        """Each problem's cluster, and under "team/score" its mean, or None where it has none."""
        return list(self._clusters.values()), {
            f"{team}/{key}": [fmean(found[p]) if p in found else None for p in self._clusters]
            for (team, key), found in self._values.items()
        }

    def compute(self) -> dict[str, float]:
        return flat(self.held.prefix, self.estimates())

    def _note_decoding(self, name: str, turns: list[Turn], replies: int, is_vote: bool) -> None:
        """Where problems or turns differ, the highest temperature and the most replies stand."""
        known = self.decodings.get(name, Decoding())
        temperature = float(max([known.temperature, *(turn.temperature for turn in turns)]))
        replies = max(known.replies, replies)
        top_p = self._top_p if temperature else 1.0
        self.decodings[name] = Decoding(
            temperature, top_p, replies, "vote" if is_vote and replies > 1 else "mean"
        )

    def _scores(self, episode: Episode, turns: list[Turn]) -> dict[str, list[float]]:
        played = {key: [value] for key, value in episode.scores.items()}
        scores = played or self._graded(turns, episode.problem)
        for turn in turns:
            own = reply_scores(turn, episode.problem, self.held.task)
            if names := self.held.reward_names:
                # None counts as 0, so that the mean cannot rise by leaving replies out.
                own["reward"] = turn.reward or 0.0
                own |= {f"rewards/{k}{APPLIED}": float(k in turn.rewards) for k in names}
            for key, value in own.items():
                scores.setdefault(key, []).append(value)
        return scores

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
