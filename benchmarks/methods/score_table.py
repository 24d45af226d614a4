"""An experiment's scores as one CSV file, which outlasts the run folders.

It has a row for each run, team and score. Where a score is compared, `by_problem` has its value
on each problem, with "-" for none. A set's row with the metric "cluster" numbers its clusters,
and a row with the metric "weights" has a digest of the small models that the runs started from.
"""

import csv
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from benchmarks.methods.commands import is_tested
from benchmarks.methods.design import UNTRAINED, Experiment, Measure, Score
from lightning_cohort.analysis.comparison.best_team import BEST
from lightning_cohort.core.errors import require
from lightning_cohort.core.files import replacing
from lightning_cohort.evaluation.differences import BySeed, Gain, gain, mean_score
from lightning_cohort.evaluation.intervals import Estimate
from lightning_cohort.evaluation.scales import Scale, scale_of
from lightning_cohort.run.folder import RunFolder
from lightning_cohort.run.metrics_file import read_metrics
from lightning_cohort.run.scores import Scores, read_scores


class Row(NamedTuple):
    arm: str
    seed: str
    team: str
    metric: str
    decoding: str
    set: str
    mean: str
    by_problem: str = ""

    @property
    def score(self) -> Score:
        return Score(self.metric, self.decoding, self.set)


class ScoreTable:
    def __init__(self, experiment: Experiment, folder: Path) -> None:
        self.experiment, self.path = experiment, folder / f"{experiment.name}.csv"
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        self.rows = [Row(**row) for row in csv.DictReader(lines)]

    def record(self, root: Path) -> None:
        """Add the runs under `root` that have been tested, in place of their earlier rows."""
        arms = [UNTRAINED, *self.experiment.arms]
        runs = [run for arm in arms for run in sorted(root.glob(f"{arm}/seed-*"))]
        runs = [run for run in runs if is_tested(self.experiment, run)]
        starts = [Path("models", name, "model.safetensors") for name in self.experiment.models]
        starts += [warm.weights] if (warm := self.experiment.warm_start) else []
        if runs and starts:
            self._drop_runs_of_other_models([root.parent / start for start in starts])
        for run in runs:
            key = run.parent.name, run.name.removeprefix("seed-")
            self.rows = [row for row in self.rows if row[:2] != key]
            self.rows += list(self._read(RunFolder(run), *key))
        if self.rows:
            order = {arm: place for place, arm in enumerate(["", *arms])}
            self.rows.sort(key=lambda row: (order[row.arm], int(row.seed or 0)))
            with replacing(self.path) as draft, draft.open("w", newline="") as file:
                csv.writer(file, lineterminator="\n").writerows([Row._fields, *self.rows])

    def of(self, name: str, score: Score) -> list[Row]:
        """The rows of "arm/team", one for each seed."""
        return [row for row in self.rows if (f"{row.arm}/{row.team}", row.score) == (name, score)]

    def estimate(self, measure: Measure) -> Estimate | None:
        """As `compare` would give it. None if a run is missing."""
        if measure.score.set == "train":
            means = [float(row.mean) for name in measure.of for row in self.of(name, measure.score)]
            return Estimate(fmean(means), min(means), max(means)) if means else None
        if measure.minus:
            return found.estimate if (found := self.gain(measure)) else None
        values = self._mean_of(measure.of, measure.score)
        return mean_score(values, _scale(measure.score, values)) if values else None

    def gain(self, measure: Measure) -> Gain | None:
        first = self._mean_of(measure.of, measure.score)
        second = self._mean_of(measure.minus, measure.minus_score or measure.score)
        if not (first and second):
            return None
        ours, theirs = ({x.partition("/")[0] for x in side} for side in (measure.of, measure.minus))
        scale = _scale(measure.score, first, second)
        return gain(first, second, scale, is_between_arms=theirs not in (ours, {UNTRAINED}))

    def _mean_of(self, names: Sequence[str], score: Score) -> BySeed:
        found = [{int(row.seed): self._values(row) for row in self.of(n, score)} for n in names]
        return {
            seed: {
                problem: fmean(each[seed][problem] for each in found)
                for problem in values
                if all(problem in each[seed] for each in found)
            }
            for seed, values in found[0].items()
            if all(seed in each for each in found)
        }

    def _values(self, row: Row) -> dict[tuple[str, int], float]:
        [clusters] = self.of("/", Score("cluster", "", row.set))
        pairs = enumerate(zip(clusters.by_problem.split(), row.by_problem.split(), strict=True))
        return {(cluster, n): float(value) for n, (cluster, value) in pairs if value != "-"}

    def _read(self, run: RunFolder, arm: str, seed: str) -> Iterator[Row]:
        paths = [
            *sorted(run.scores.glob("*.json")),
            *sorted(run.validations.glob("*/scores/*.json")),
        ]
        found = sorted(map(read_scores, paths), key=lambda scores: scores.step)
        last = {(scores.set.removeprefix("bench/"), scores.mode): scores for scores in found}
        compared, steps = self.experiment.compared, read_metrics(run.metrics).values()
        own = self.experiment.arms.get(arm, {}).get("team", BEST)
        teams = self.experiment.teams if own == BEST else [own]
        for score in self.experiment.scores(arm):
            if score.set == "train":
                key = f"train/{score.metric}"
                if values := [step[key] for step in steps if key in step]:
                    yield Row(arm, seed, "", *score, f"{fmean(values):.4g}")
                continue
            scores = last[score.set, score.decoding]
            self._keep_clusters(score.set, scores)
            for team in teams:
                scored = _best(last["val", "greedy"]) if team == BEST else team
                if values := scores.by_problem(scored, score.metric):
                    each = scores.values[f"{scored}/{score.metric}"] * (score in compared)
                    text = " ".join("-" if value is None else f"{value:.3g}" for value in each)
                    yield Row(arm, seed, team, *score, f"{fmean(values.values()):.4g}", text)

    def _drop_runs_of_other_models(self, files: Sequence[Path]) -> None:
        """Another CPU trains other small models, and their difference would pass for a gain."""
        digest = hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:16]
        if (row := Row("", "", "", "weights", "", "", "", digest)) not in self.rows:
            if self.rows:
                print(f"Replacing all of {self.path}, whose runs started from other small models.")
            self.rows = [row]

    def _keep_clusters(self, name: str, scores: Scores) -> None:
        numbers = {cluster: n for n, cluster in enumerate(dict.fromkeys(scores.clusters))}
        text = " ".join(str(numbers[cluster]) for cluster in scores.clusters)
        row = Row("", "", "", "cluster", "", name, "", text)
        kept = self.of("/", row.score)
        require(
            kept in ([], [row]),
            f"{self.path} has scores on other problems than this '{name}' set's. Remove that file.",
        )
        self.rows += [] if kept else [row]


def _scale(score: Score, *sides: BySeed) -> Scale:
    values = [value for side in sides for run in side.values() for value in run.values()]
    return scale_of(score.metric, values, {})


def _best(validation: Scores) -> str:
    """The best of the method's cascades, or "" if it has none."""

    def accuracy(team: str) -> float:
        return fmean(validation.by_problem(team, "accuracy").values())

    return max((team for team in validation.teams if "+" in team), key=accuracy, default="")
