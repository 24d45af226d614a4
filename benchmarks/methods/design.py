"""What an experiment fixes before its arms run: the scores, the conditions and the claims."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from lightning_cohort.evaluation.intervals import Estimate

UNTRAINED = "untrained"
Arms = dict[str, dict[str, Any]]


class Score(NamedTuple):
    """With the set "train", it is a training metric's mean over the steps."""

    metric: str = "accuracy"
    decoding: str = "greedy"
    set: str = "test"


GREEDY, SAMPLED = Score(), Score(decoding="sampled")
ACCURACIES = {"greedy": GREEDY, "sampled": SAMPLED, "answered": Score("answered", "sampled")}


@dataclass(frozen=True)
class Measure:
    """A score, or a paired difference. Each side is the mean of some "arm/team"s."""

    of: tuple[str, ...]
    minus: tuple[str, ...] = ()
    score: Score = GREEDY
    minus_score: Score | None = None


def gain(of: str, score: Score = GREEDY) -> Measure:
    return Measure((of,), (f"{UNTRAINED}/{of.partition('/')[2]}",), score)


@dataclass(frozen=True)
class Condition:
    """A bar for a measure. An experiment tests its claims only if all its conditions hold.

    Attributes:
        row: Its wording in the table of claims, if it has a row there.
    """

    text: str
    measure: Measure
    holds: Callable[[Estimate], bool]
    row: str = ""


@dataclass(frozen=True)
class Claim:
    """A statement about a measure. It is supported if the measure is clearly above 0."""

    text: str
    measure: Measure


def tuned(
    arms: Arms, other_rates: dict[str, float], found: dict[str, tuple[list[float], list[float]]]
) -> Arms:
    """Each arm with the recipe's learning rates, or with the other ones if those did better.

    Args:
        found: Each arm's validation scores on seed 0, at the recipe's rates and at the others.
    """
    return {
        name: (other_rates if sum(found[name][1]) > sum(found[name][0]) else {}) | arm
        for name, arm in arms.items()
    }


class WarmStart(NamedTuple):
    """A bundled SFT recipe, its run folder and its policy. Every arm and seed starts from it."""

    recipe: str
    folder: str
    policy: str

    @property
    def weights(self) -> Path:
        return Path(self.folder, "best", self.policy, "adapter_model.safetensors")


@dataclass(frozen=True)
class Experiment:
    """
    Attributes:
        name: Also of its recipe and its table of scores.
        arms: As a file for `sweep --arms` has them. With none, only the conditions are measured.
        teams: The policies and teams that are reported. "best" is picked on data.val.
        columns: The scores that are reported. Each row's gain is given for the first.
        targets: Results that were asked of it. Unlike its conditions, they decide no claim.
        observations: Differences that were singled out after the test, and so get no verdict.
        warm_start: With one, the arm "untrained" is the warm start.
        models: The small models that it needs.
        smoke: The overrides that spare a smoke run its downloads and most of its data.
    """

    name: str
    arms: Arms
    seeds: int
    teams: tuple[str, ...]
    columns: dict[str, Score]
    conditions: tuple[Condition, ...]
    claims: tuple[Claim, ...]
    targets: tuple[Condition, ...] = ()
    observations: tuple[Claim, ...] = ()
    warm_start: WarmStart | None = None
    models: tuple[str, ...] = ()
    smoke: tuple[str, ...] = ()

    @property
    def recipe(self) -> Path:
        return Path(__file__).resolve().parent / "recipes" / f"{self.name}.yaml"

    def scores(self, arm: str) -> list[Score]:
        """All that an arm is scored on."""
        measured = [score for name, score in self._measured if name.startswith(f"{arm}/")]
        return list(dict.fromkeys([*self.columns.values(), *measured]))

    @property
    def compared(self) -> set[Score]:
        """The scores whose intervals allow for the choice of problems."""
        return {next(iter(self.columns.values())), *(score for _, score in self._measured)}

    @property
    def _measured(self) -> list[tuple[str, Score]]:
        stated = (*self.conditions, *self.targets, *self.claims, *self.observations)
        measures = [each.measure for each in stated]
        return [(name, m.score) for m in measures for name in m.of] + [
            (name, m.minus_score or m.score) for m in measures for name in m.minus
        ]
