"""A sweep's runs: checking them all beforehand, and the commands that each consists of."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import yaml

from lightning_cohort.cli.recipe import Recipe
from lightning_cohort.cli.sweep.arms import SweepArm
from lightning_cohort.core.console import warn
from lightning_cohort.core.errors import error_context, require, suggest
from lightning_cohort.core.files import replacing
from lightning_cohort.core.quiet import quiet
from lightning_cohort.data.datamodule import problems_fingerprint, with_benchmarks
from lightning_cohort.evaluation.conditions import difference
from lightning_cohort.run.comparison.arms import plain_key
from lightning_cohort.run.comparison.runs import SWEEP_FILE, read_mapping, settings_of
from lightning_cohort.run.comparison.selection import BEST, comparable_part
from lightning_cohort.run.folder import RunFolder
from lightning_cohort.run.preflight import check_policy_names
from lightning_cohort.training.callbacks.conditions import measurement


@dataclass(eq=False)
class Job:
    """One seed of one arm. `stages` are its commands, and `data` its sources' fingerprints."""

    arm: SweepArm
    index: int
    folder: Path
    recipe: dict[str, Any]
    stages: dict[str, list[str]]
    data: dict[str, Any]

    @property
    def name(self) -> str:
        return f"{self.arm.name}, seed {self.recipe['seed_everything']}"

    @property
    def recipe_file(self) -> Path:
        """The run reads this copy, so the user's file may be edited meanwhile."""
        return self.folder / "recipe.yaml"

    @property
    def log(self) -> Path:
        return self.folder / "log.txt"

    @property
    def waiting_stages(self) -> list[str]:
        return [stage for stage in self.stages if not self.done_mark(stage).exists()]

    def done_mark(self, stage: str) -> Path:
        return RunFolder(self.folder).done_mark(stage)

    def arguments(self, stage: str) -> list[str]:
        command, *flags = self.stages[stage]
        return [command, f"--config={self.recipe_file}", "--ckpt_path=last", *flags]


def prepare_jobs(base: Recipe, arms: Sequence[SweepArm], seeds: int, root: Path) -> list[Job]:
    """Seed by seed, so that a sweep that is cut short has every arm."""
    first, checked = base.config.seed_everything, dict[SweepArm, _CheckedArm]()
    jobs, temperature = [], _sampled_temperature(base)
    for seed in range(first, first + seeds):
        for index, arm in enumerate(arms):
            folder = root / arm.folder_name / f"seed-{seed}"
            flags = [f"--seed_everything={seed}", f"--trainer.default_root_dir={folder}"]
            with error_context(f"arm '{arm.name}'"):
                recipe = Recipe([*base.args, *arm.flags, *flags])
                if arm not in checked:
                    checked[arm] = _CheckedArm(arm, recipe, temperature)
                    _require_alike(checked[arms[0]], checked[arm])
            own = checked[arm]
            jobs.append(Job(arm, index, folder, recipe.resolved(), own.stages, own.data))
    for name, count in checked[arms[0]].overlaps.items():
        if count:
            warn(
                f"{count} problems of data.benchmarks.{name} are in data.val too. Whatever you "
                "choose on data.val will score too high there."
            )
    for one, other in combinations(jobs[: len(arms)], 2):
        require(
            (settings_of(one.recipe), one.arm.team) != (settings_of(other.recipe), other.arm.team),
            f"The arms '{one.arm.name}' and '{other.arm.name}' would train alike. One setting may "
            "override another, or change only the speed. Remove one of them.",
        )
    return jobs


def check_and_write_recipes(root: Path, base: Recipe, jobs: Sequence[Job]) -> None:
    """Refuse what would mix two experiments, and then write each run's recipe.

    More seeds and more arms may be added. A run that has not begun may still change.
    """
    if any(map(_has_trained, root.glob("*/seed-*"))):
        _require_unchanged("The recipe", _changed_keys(root / SWEEP_FILE, base.resolved()))
    for job in (job for job in jobs if _has_trained(job.folder)):
        stored = read_mapping(RunFolder(job.folder).arm)
        changed = _changed_keys(job.recipe_file, job.recipe)
        changed = changed or _differing(stored.get("data", {}), job.data)
        changed += ["team"] * (stored.get("team") != job.arm.team)
        _require_unchanged(f"The arm '{job.arm.name}'", changed)
    _write(root / SWEEP_FILE, yaml.safe_dump(base.resolved(), sort_keys=False))
    for job in jobs:
        arm = {"name": job.arm.name, "index": job.index, "team": job.arm.team, "data": job.data}
        _write(RunFolder(job.folder).arm, json.dumps(arm | {"stages": [*job.stages]}, indent=1))
        _write(job.recipe_file, yaml.safe_dump(job.recipe, sort_keys=False))


def _has_trained(folder: Path) -> bool:
    return (
        RunFolder(folder).checkpoint.exists()
        or RunFolder(folder).adapters.exists()
        or any(folder.glob("*.done"))
    )


class _CheckedArm:
    """What `plan` would check, and how the arm will be scored."""

    def __init__(self, arm: SweepArm, recipe: Recipe, temperature: float) -> None:
        self.name, module, data = arm.name, recipe.module(), recipe.data
        with quiet(), with_benchmarks(data):
            require(data.held_out, "a sweep needs data.val or data.benchmarks to compare on.")
            module.check(recipe.trainer(devices=1, num_nodes=1), data, training=True)
            check_policy_names(module.collector)
            sets = module.held_out_sets(data)
        require(
            arm.team in (None, BEST, *module.teams),
            f"its team is '{arm.team}'. {suggest(str(arm.team), [*module.teams, BEST])}",
        )
        require(
            arm.team != BEST or "" in sets or len(module.method.teams() or module.teams) == 1,
            "`team: best` is picked on data.val, which the recipe lacks.",
        )
        self.data = data.identity | {
            f"data.benchmarks.{name}": problems_fingerprint(problems)
            for name, problems in data.benchmark_problems.items()
        }
        validated = {problem.question for problem in data.val_problems}
        self.overlaps = {
            name: sum(problem.question in validated for problem in problems)
            for name, problems in data.benchmark_problems.items()
            if not sets[name].task.is_multi_agent  # Games share their questions.
        }
        reported = {name: held for name, held in sets.items() if name} or sets
        metric = module.best_metric.key
        self.measurements = {}
        for name, held in reported.items():
            found = measurement(module, held, len(held.problems)) | {"temperature": temperature}
            found["trainer.limit_val_batches"] = recipe.config.trainer.limit_val_batches
            self.measurements[name or "val"] = comparable_part(found, metric)
        # `fit` has scored data.val at its own temperature, before and after.
        own = module.validation.temperature
        own = module.rollout.temperature if own is None else own
        has_start = recipe.config.trainer.num_sanity_val_steps != 0
        self.stages = {"fit": ["fit"]}
        for stage, value in (("greedy", 0.0), ("sampled", temperature)):
            has_val_scores = has_start and value == own
            if data.benchmarks or not has_val_scores:
                flags = ["--compare=true", f"--model.validation.temperature={value}"]
                self.stages[stage] = ["validate", *flags, *["--data.val=null"] * has_val_scores]


def _sampled_temperature(base: Recipe) -> float:
    """The recipe's own, so that arms which train at other temperatures are still scored alike."""
    module = base.module()
    return float(module.validation.temperature or module.rollout.temperature)


def _require_alike(first: _CheckedArm, other: _CheckedArm) -> None:
    for name in first.measurements | other.measurements:
        then, now = (arm.measurements.get(name) for arm in (first, other))
        reason = difference(then, now) if then and now else "only one of them has that set"
        require(
            not reason,
            f"its scores on {name} could not be compared with those of '{first.name}': {reason}. "
            "Give every arm the same value. To vary the task, samples or max_new_tokens in "
            "training alone, give each set under data.benchmarks its own.",
        )


def _changed_keys(path: Path, recipe: dict[str, Any]) -> list[str]:
    require(path.exists(), f"{path} is missing. Restore it, or start another sweep elsewhere.")
    now = settings_of(recipe)
    if not _differing(settings_of(read_mapping(path)), now):
        return []
    # Parsing it again adds the defaults of any keys that are newer than the file.
    return _differing(settings_of(Recipe([f"--config={path}"]).resolved()), now)


def _differing(then: dict[str, Any], now: dict[str, Any]) -> list[str]:
    return [plain_key(key) for key in then | now if then.get(key, ...) != now.get(key, ...)]


def _require_unchanged(subject: str, changed: list[str]) -> None:
    require(
        not changed,
        f"{subject} has changed since the sweep began, in {', '.join(changed[:8])}. Undo that, or "
        "start another sweep with --trainer.default_root_dir.",
    )


def _write(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")
