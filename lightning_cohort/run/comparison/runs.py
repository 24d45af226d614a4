"""What a comparison reads from a run folder."""

import json
import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from lightning_cohort.core.errors import CohortError, require
from lightning_cohort.run.folder import RunFolder
from lightning_cohort.run.metrics_file import read_metrics
from lightning_cohort.run.scores import Scores, read_scores

SWEEP_FILE = "sweep-recipe.yaml"
_SCORE_FILES = f"*-{'[0-9]' * 6}.json"
# These say where and how fast a run goes, and not what it learns.
_OPERATIONAL = (
    *("seed_everything", "trainer.default_root_dir", "trainer.checkpoint_every_"),
    *("trainer.enable_", "trainer.log", "trainer.devices", "trainer.num_nodes", "trainer.strategy"),
    *("model.micro_batch_tokens", "model.gradient_checkpointing"),
)


class Run:
    """For a run of a sweep, `arm` has its arm's `name`, `index`, `team` and `stages`."""

    def __init__(self, path: Path) -> None:
        self.path, self.folder = path, RunFolder(path)
        require(path.exists(), f"{path} does not exist. Check the path.")
        self.metrics = read_metrics(self.folder.metrics)
        require(self.metrics, f"{path} has no metrics.csv. Name a run folder, or a sweep's.")
        recipe = read_mapping(self.folder.config)
        self.seed: int = recipe.get("seed_everything", 0)
        self.settings = settings_of(recipe)
        self.arm = read_mapping(self.folder.arm)
        self.status = read_mapping(self.folder.status)

    @property
    def is_finished(self) -> bool:
        """A folder that `validate` wrote has no recipe, and nothing to finish."""
        is_scored = all(self.folder.done_mark(x).exists() for x in self.arm.get("stages", ()))
        has_adapters = self.folder.adapters.exists()
        return is_scored and self.status.get("finished", has_adapters or not self.settings)

    @property
    def was_changed(self) -> bool:
        """Whether a resume had another recipe, which config.yaml then does not show."""
        earlier = (
            settings_of(read_mapping(path)) for path in self.path.glob("config-until-step-*.yaml")
        )
        same = {"trainer.max_steps": 0}
        return any(settings | same != self.settings | same for settings in earlier)

    def total(self, metric: str) -> float:
        values = [row[metric] for row in self.metrics.values() if metric in row]
        return sum(values) if values else math.nan

    @cached_property
    def step(self) -> int:
        """The last that was scored."""
        return max((scores.step for scores in self._scores), default=0)

    @property
    def final_scores(self) -> list[Scores]:
        """Newest first."""
        return [scores for scores in self._scores if scores.step == self.step]

    def start_of(self, final: Scores) -> Scores | None:
        """The untrained policies' scores, under the same conditions."""
        alike = (
            scores
            for scores in self._scores
            if (scores.measurement, scores.policies) == (final.measurement, final.policies)
        )
        return next((s for s in alike if s.step == 0 < final.step and s.set == final.set), None)

    @cached_property
    def _scores(self) -> list[Scores]:
        """Those of `fit`, and those of a `validate` that scored this run's policies unchanged."""
        later = sorted(self.folder.validations.glob(f"*/scores/{_SCORE_FILES}"), reverse=True)
        found = [scores for scores in map(read_scores, later) if scores.is_own]
        by_step: dict[int, list[Path]] = {}
        for path in self.folder.scores.glob(_SCORE_FILES):
            by_step.setdefault(int(path.stem.rpartition("-")[2]), []).append(path)
        steps = sorted({min(by_step), max(by_step)}) if by_step else []
        return found + [read_scores(path) for step in steps for path in sorted(by_step[step])]


def run_folders(paths: Iterable[str | Path]) -> list[Path]:
    """A sweep's folder stands for those of its runs that have begun, in the order of its arms."""

    def expand(path: Path) -> Iterator[Path]:
        is_sweep = (path / SWEEP_FILE).exists()
        if RunFolder(path).metrics.exists() or not is_sweep:
            yield path
        if not is_sweep:
            return
        begun = [found.parent for found in sorted(path.glob("*/seed-*/metrics.csv"))]
        require(begun, f"No run of the sweep in {path} has begun.")
        yield from sorted(begun, key=lambda run: read_mapping(RunFolder(run).arm).get("index", 0))

    return [*dict.fromkeys(run for p in paths for run in expand(Path(p).expanduser().resolve()))]


def settings_of(recipe: dict[str, Any]) -> dict[str, Any]:
    """By dotted key, those that can change what a run learns."""
    found = {k: v for k, v in flatten(recipe).items() if not k.startswith(_OPERATIONAL)}
    # Each run has its own copy of stored problems, whose name holds their hash.
    return {k: Path(v).name if k.endswith(".stored") else v for k, v in found.items()}


def flatten(value: Any, key: str = "") -> dict[str, Any]:
    if not (isinstance(value, dict) and (value or not key)):
        return {key: value}
    nested = (flatten(item, f"{key}.{name}" if key else str(name)) for name, item in value.items())
    return {name: item for found in nested for name, item in found.items()}


def read_mapping(path: Path) -> dict[str, Any]:
    load = json.loads if path.suffix == ".json" else yaml.safe_load
    try:
        return dict(load(path.read_bytes())) if path.exists() else {}
    except (OSError, ValueError, TypeError, yaml.YAMLError):
        raise CohortError(f"{path} is damaged. Restore it, or leave that run out.") from None
