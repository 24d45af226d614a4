"""What a comparison reads from a run folder."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from lightning_cohort.core.alike import differences, settings_of
from lightning_cohort.core.describe import NOT_STORED
from lightning_cohort.core.errors import require
from lightning_cohort.core.files import require_no_link_out
from lightning_cohort.core.masking import variables_in
from lightning_cohort.evaluation.conditions import Conditions, conditions_at, difference
from lightning_cohort.run.folder import RunFolder, read_mapping, read_recipe
from lightning_cohort.run.metrics_file import read_metrics
from lightning_cohort.run.migrate.folders import score_conditions
from lightning_cohort.run.scores import SCORE_FILES, Scores, read_scores


class Run:
    """One run folder's metrics, settings and scores.

    For a run of a sweep, `arm` has its arm's `name`, `index`, `team` and `stages`.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.folder = path, RunFolder(path)
        self.folder.require_no_links_out()
        self.metrics = read_metrics(self.folder.metrics)
        self.arm = read_mapping(self.folder.arm)
        require(
            self.metrics or self.arm or self.folder.config.exists(),
            f"{path} has no metrics.csv. Name a run folder, or a sweep's.",
        )
        recipe = read_recipe(self.folder.config) or read_recipe(self.folder.planned_recipe)
        self.seed: int = recipe.get("seed_everything", 0)
        self._recipe_settings = settings_of(recipe)
        self.status = self.folder.read_status()

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The recipe's settings, and under `$NAME` a hash of each environment variable in them.

        A recipe cannot name a script's reward functions, so their names come from the scores.
        """
        found, hashes = self._recipe_settings, self.status["environment"] or {}
        named = variables_in(found)
        found = found | {f"${name}": f"#{hashes[name]}" for name in hashes if name in named}
        if NOT_STORED in str(found.get("model.method.init_args.reward_funcs")):
            names = conditions_at(self.folder.conditions(), self.last_step).get("reward_funcs")
            return found | ({"model.method.init_args.reward_funcs": [*names]} if names else {})
        return found

    @property
    def last_step(self) -> int:
        return max(self.metrics, default=0)

    @property
    def is_finished(self) -> bool:
        is_scored = all(self.folder.done_mark(x).exists() for x in self.arm.get("stages", ()))
        return bool(self.metrics) and is_scored and self.status["finished"]

    @property
    def was_changed(self) -> bool:
        """Whether a resume had another recipe, which config.yaml then does not show."""
        earlier = (
            settings_of(read_recipe(path)) for path in self.path.glob("config-until-step-*.yaml")
        )
        found = (differences(settings, self._recipe_settings) for settings in earlier)
        return any(each.key != "trainer.max_steps" for changed in found for each in changed)

    def total(self, metric: str) -> float:
        values = [row[metric] for row in self.metrics.values() if metric in row]
        return sum(values) if values else math.nan

    @cached_property
    def step(self) -> int:
        """The last step that was scored."""
        return max((scores.step for scores in self._scores), default=0)

    @property
    def final_scores(self) -> list[Scores]:
        """The scores at the last step that was scored, the newest first."""
        return [scores for scores in self._scores if scores.step == self.step]

    def start_of(self, final: Scores) -> Scores | None:
        """The policies' scores at step 0, under the same conditions."""
        starts = (s for s in self._scores if s.step == 0 < final.step and s.set == final.set)
        wanted = self._conditions(final)
        return next((s for s in starts if not difference(self._conditions(s), wanted)), None)

    def _conditions(self, scores: Scores) -> Conditions:
        of_run = conditions_at(self.folder.conditions(), scores.step) if scores.set == "val" else {}
        return score_conditions(scores.measurement | scores.policies, of_run)

    def transcript_of(self, scores: Scores) -> Path:
        """The file with the replies behind one of this run's scores. It may be missing."""
        path = next(path for path, found in self._score_files.items() if found is scores)
        return RunFolder(path.parents[1]).transcripts / f"{path.stem}.jsonl"

    @property
    def _scores(self) -> Iterable[Scores]:
        return self._score_files.values()

    @cached_property
    def _score_files(self) -> dict[Path, Scores]:
        """The scores of each `validate` of the unchanged policies, then `fit`'s first and last."""
        found = self.folder.later_scores()
        steps = sorted({path.stem[-6:] for path in self.folder.scores.glob(SCORE_FILES)})
        for step in sorted({*steps[:1], *steps[-1:]}):
            found |= {x: read_scores(x) for x in sorted(self.folder.scores.glob(f"*-{step}.json"))}
        return found


def run_folders(paths: Iterable[str | Path]) -> list[Path]:
    """The run folders, with each sweep's folder expanded to its runs in the order of its arms."""

    def expand(path: Path) -> Iterator[Path]:
        is_sweep = RunFolder(path).sweep_recipe.exists()
        if RunFolder(path).has_metrics or not is_sweep:
            yield path
        if not is_sweep:
            return
        runs = [RunFolder(run) for run in sorted(path.glob("*/seed-*"))]
        for run in runs:
            require_no_link_out(run.root, path)
            require_no_link_out(run.arm, run.root)
        runs = [run for run in runs if run.arm.exists() or run.has_metrics]
        require(any(run.has_metrics for run in runs), f"No run of the sweep in {path} has begun.")
        runs.sort(key=lambda run: read_mapping(run.arm).get("index", 0))
        yield from (run.root for run in runs)

    return [*dict.fromkeys(run for p in paths for run in expand(Path(p).expanduser().resolve()))]
