"""Each problem's held-out scores: a JSON file for each set and validation.

Every table of scores, and every gain, is computed from these files.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from lightning_cohort.core.files import replacing
from lightning_cohort.evaluation.decoding import VOTE, DecodedAs, decoding_of
from lightning_cohort.evaluation.differences import ByProblem, mean_score
from lightning_cohort.evaluation.intervals import Estimate
from lightning_cohort.evaluation.scales import LOSS, Scale, direction_of, scale_of
from lightning_cohort.run import migrate
from lightning_cohort.run.files import reading

SCORE_FILES = f"*-{'[0-9]' * 6}.json"


@dataclass(frozen=True)
class Scores:
    """One validation's scores on one held-out set.

    Attributes:
        set: `val`, or `bench/` and a benchmark's name.
        step: The training step of the weights. 0 is the run's start.
        is_own: False if `validate` was given another run's checkpoint, or changed policies.
        measurement: The conditions that two runs must share to be compared.
        policies: The further conditions that two steps of one run must share.
        clusters: Each problem's cluster. Problems in one cluster are not independent.
        values: Under "team/score", each problem's value, or None where it has none.
        teams: The names of the method's teams. Single policies are not listed.
        decodings: How each policy and team answered.
        caveats: Warnings to print wherever these scores are shown.
        best_metric: The score by which the run picks its best adapter and team.
        averages_samples: The run's `model.validation.average_samples`.
        picked_among: For a policy that went back to its best adapter, and for its teams, the
            number of validations on these problems from which that was picked.
    """

    set: str
    step: int
    is_own: bool
    measurement: dict[str, Any]
    policies: dict[str, Any]
    clusters: list[str]
    values: dict[str, list[float | None]]
    teams: list[str]
    decodings: dict[str, DecodedAs] = field(default_factory=dict)
    caveats: list[str] = field(default_factory=list)
    best_metric: str | None = None
    averages_samples: bool = False
    picked_among: dict[str, int] = field(default_factory=dict)

    @property
    def mode(self) -> str:
        """How single policies answered. A run may have been scored in both ways."""
        return "sampled" if self.measurement["temperature"] else "greedy"

    @property
    def names(self) -> list[str]:
        """The policies and teams that were scored."""
        return list(dict.fromkeys(key.partition("/")[0] for key in self.values))

    @property
    def unscored_teams(self) -> list[str]:
        """The teams with no score. A validation in the middle of a run skips voting teams."""
        return [team for team in self.teams if team not in self.names]

    def metrics(self, team: str) -> list[str]:
        return [key.partition("/")[2] for key in self.values if key.startswith(f"{team}/")]

    def main_metric(self, team: str) -> str:
        """The score of the team's answer: its accuracy, or with no labels its reward or loss."""
        own = self.metrics(team)
        if self.averages_samples and team == "ensemble" and team in self.teams and VOTE in own:
            return VOTE  # The ensemble's `accuracy` is then only its members' mean.
        return next((key for key in ("accuracy", "reward", LOSS) if key in own), "reward")

    def decoding(self, team: str, metric: str) -> DecodedAs:
        return decoding_of(self.decodings, team, metric)

    def by_problem(self, team: str, metric: str) -> ByProblem:
        found = enumerate(self.values.get(f"{team}/{metric}", ()))
        return {(self.clusters[n], n): value for n, value in found if value is not None}

    def sign(self, metric: str | None) -> int:
        """For ranking: -1 if lower is better, and otherwise 1."""
        return direction_of(metric or "accuracy", self.measurement.get("reward_funcs", {})) or 1

    def scale(self, metric: str, sides: Sequence[ByProblem]) -> Scale:
        """The metric's range and direction, given its values on all `sides` of a comparison."""
        values = [value for side in sides for value in side.values()]
        return scale_of(metric, values, self.measurement.get("reward_funcs", {}))

    def estimate(self, team: str, metric: str) -> Estimate:
        values, repeats = self.by_problem(team, metric), self.decoding(team, metric).repeats
        return mean_score({0: values}, self.scale(metric, [values]), repeats)

    def write(self, folder: Path) -> None:
        with replacing(folder / f"{self.set.replace('/', '-')}-{self.step:06d}.json") as draft:
            draft.write_text(json.dumps(asdict(self)))


def read_scores(path: Path) -> Scores:
    with reading(path, "Remove it, and run `validate` again."):
        stored = migrate.scores(json.loads(path.read_bytes()))
        stored["decodings"] = {team: DecodedAs(*each) for team, each in stored["decodings"].items()}
        return Scores(**stored)
