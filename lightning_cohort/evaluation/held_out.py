"""Held-out scores, with confidence intervals."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from statistics import fmean

import torch
from torchmetrics import Metric

from lightning_cohort.data.held_out import HeldOutSet
from lightning_cohort.evaluation.completion_loss import loss_score
from lightning_cohort.evaluation.decoding import (
    POOLED,
    SAMPLED_PREFIX,
    SAMPLED_SUFFIX,
    DecodedAs,
    decoding_of,
)
from lightning_cohort.evaluation.differences import mean_score
from lightning_cohort.evaluation.intervals import Estimate, sum_interval
from lightning_cohort.evaluation.rollouts import reply_scores
from lightning_cohort.evaluation.scales import APPLIED, scale_of
from lightning_cohort.records import Episode, Problem, Turn

Estimates = dict[tuple[str, str], Estimate]
"""Means with their intervals, by team and score."""


class HeldOutScores(Metric):
    """One validation's scores on one set. A reply on which the grader failed counts as wrong.

    The state `rows` has a CPU tensor for each episode, with a row (column, problem, value) for
    each score of each reply. A column is one score of one team. Every rank holds the whole batch,
    so the state is never synced.

    Args:
        top_p: The top_p of sampling, which `decodings` records with how each team answered.
        weights: The reward functions' weights, by name.
    """

    rows: list[torch.Tensor]

    def __init__(
        self, held: HeldOutSet, top_p: float = 1.0, weights: Mapping[str, float] | None = None
    ) -> None:
        super().__init__(sync_on_compute=False)
        self.held, self._top_p, self._weights = held, top_p, weights or {}
        self.add_state("rows", default=[], dist_reduce_fx="cat")
        self.reset()

    def reset(self) -> None:
        super().reset()
        self.decodings: dict[str, DecodedAs] = {}
        self._columns: dict[tuple[str, str], int] = {}
        self._problems: dict[object, int] = {}
        self._clusters: dict[int, str] = {}
        self._plays = Counter[tuple[str, int]]()

    def update(self, episode: Episode) -> None:
        # The plays of one game share a problem. Any other episode is a problem of its own.
        problem_id = episode.problem.id if episode.scores else self.update_count
        problem = self._problems.setdefault(problem_id, len(self._problems))
        self._clusters[problem] = self.held.task.cluster_of(episode.problem) or f"#{problem_id}"
        rows = []
        for name, finals in episode.finals.items():
            team = name.removesuffix(SAMPLED_SUFFIX)
            is_deployed = self.held.as_deployed and name == team
            self._plays[name, problem] += 1
            replies = self._plays[name, problem] if episode.scores else len(finals)
            self._note_decoding(name, finals, replies, is_deployed)
            turns = self.held.scored_turns(finals) if is_deployed else finals
            for key, values in self._scores(episode, turns).items():
                if key in POOLED and is_deployed:
                    continue
                metric = key if name == team or key in POOLED else SAMPLED_PREFIX + key
                column = self._columns.setdefault((team, metric), len(self._columns))
                rows += [(column, problem, float(value)) for value in values]
        self.rows.append(torch.tensor(rows, dtype=torch.float64, device="cpu").reshape(-1, 3))

    def compute(self) -> dict[str, float]:
        """The metrics to log: each score's mean, with `_low` and `_high` for its interval."""
        return flat(self.held.prefix, self.estimates())

    @property
    def problem_count(self) -> int:
        """The problems scored. Lightning's `limit_val_batches` may leave some of the set out."""
        return len(self._problems)

    def estimates(self) -> Estimates:
        estimates = {}
        for (team, key), means in self._means().items():
            if key.endswith(APPLIED) and min(means.values()) == 1:
                continue
            by_problem = {(self._clusters[problem], problem): x for problem, x in means.items()}
            scale = scale_of(key, means.values(), self._weights)
            repeats = decoding_of(self.decodings, team, key).repeats
            estimates[team, key] = mean_score({0: by_problem}, scale, repeats)
        return estimates

    def by_problem(self) -> tuple[list[str], dict[str, list[float | None]]]:
        """Each problem's cluster, and under "team/score" its mean, or None where it has none."""
        return list(self._clusters.values()), {
            f"{team}/{key}": [means.get(problem) for problem in self._clusters]
            for (team, key), means in self._means().items()
        }

    def _means(self) -> dict[tuple[str, str], dict[int, float]]:
        """By team and score, each problem's mean over its replies."""
        values: list[dict[int, list[float]]] = [defaultdict(list) for _ in self._columns]
        for episode in self.rows:
            for column, problem, value in episode.tolist():
                values[int(column)][int(problem)].append(value)
        return {
            name: {problem: fmean(found) for problem, found in values[column].items()}
            for name, column in self._columns.items()
        }

    def _note_decoding(self, name: str, turns: list[Turn], replies: int, is_vote: bool) -> None:
        """Record a team's highest temperature and largest number of replies so far."""
        known = self.decodings.get(name, DecodedAs())
        temperature = float(max([known.temperature, *(turn.temperature for turn in turns)]))
        replies = max(known.replies, replies)
        top_p = self._top_p if temperature else 1.0
        self.decodings[name] = DecodedAs(
            temperature, top_p, replies, "vote" if is_vote and replies > 1 else "mean"
        )

    def _scores(self, episode: Episode, turns: list[Turn]) -> dict[str, list[float]]:
        played = {key: [value] for key, value in episode.scores.items()}
        scores = played or self._graded(turns, episode.problem)
        for turn in turns:
            own = reply_scores(turn, episode.problem, self.held.task) | loss_score(turn)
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
    scores = [scored for scored in scores if scored.update_called]
    metrics = {key: value for scored in scores for key, value in scored.compute().items()}
    sums = transfer_sums((x.held, x.estimates()) for x in scores if x.held.task.is_transfer)
    return metrics | flat("transfer", sums)


def transfer_sums(scores: Iterable[tuple[HeldOutSet, Estimates]]) -> Estimates:
    """Each team's accuracies in percent, added over the transfer tasks that were run.

    Several sets of one task, as BenchForm's files are, count once, by their mean.
    """
    found: dict[str, dict[type, list[Estimate]]] = {}
    for held, estimates in scores:
        for (team, key), estimate in estimates.items():
            if key == "accuracy" and held.task.is_transfer:
                found.setdefault(team, {}).setdefault(type(held.task), []).append(estimate)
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
    """The estimates under their logged names, as in val/a/accuracy_low."""
    return {
        f"{prefix}/{team}/{key}{end}": value
        for (team, key), estimate in estimates.items()
        for end, value in zip(("", "_low", "_high"), estimate, strict=True)
    }
