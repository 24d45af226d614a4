"""Each problem's held-out scores: a JSON file for each set and validation.

`compare` and the report pair two validations on these.
"""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from lightning_cohort.core.errors import CohortError
from lightning_cohort.core.files import replacing
from lightning_cohort.evaluation.differences import ByProblem


@dataclass(frozen=True)
class Scores:
    """
    Attributes:
        set: `val`, or `bench/` and a benchmark's name.
        step: Of the weights. 0 is the untrained start.
        is_own: False if `validate` was given another run's checkpoint, or changed policies.
        measurement: The conditions that two runs must share to be compared.
        policies: The further conditions that two steps of one run must share.
        clusters: One for each problem. Problems that share one are not independent.
        values: Under "team/score", one for each problem, or None where it has none.
        teams: The method's own teams, as against its single policies.
    """

    set: str
    step: int
    is_own: bool
    measurement: dict[str, Any]
    policies: dict[str, Any]
    clusters: list[str]
    values: dict[str, list[float | None]]
    teams: list[str]

    @property
    def decoding(self) -> str:
        return "sampled" if self.measurement["temperature"] else "greedy"

    @property
    def names(self) -> list[str]:
        """The policies and teams that were scored."""
        return list(dict.fromkeys(key.partition("/")[0] for key in self.values))

    def by_problem(self, team: str, score: str) -> ByProblem:
        found = enumerate(self.values.get(f"{team}/{score}", ()))
        return {(self.clusters[n], n): value for n, value in found if value is not None}

    def write(self, folder: Path) -> None:
        with replacing(folder / f"{self.set.replace('/', '-')}-{self.step:06d}.json") as draft:
            draft.write_text(json.dumps(asdict(self)))


def read_scores(path: Path) -> Scores:
    try:
        return Scores(**json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        raise CohortError(f"{path} is damaged. Remove it, and run `validate` again.") from None
