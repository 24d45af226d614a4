"""A sweep's runs: checking them all beforehand, and the commands that each consists of."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import yaml
from torch import Tensor

from lightning_cohort.analysis.comparison.arms import plain_key
from lightning_cohort.analysis.comparison.best_team import BEST, comparable_part
from lightning_cohort.core.alike import differences, settings_of
from lightning_cohort.core.errors import error_context, require, suggest
from lightning_cohort.core.files import replacing
from lightning_cohort.data.datamodule import problems_fingerprint
from lightning_cohort.evaluation.conditions import difference
from lightning_cohort.planning.prepare import PreparedRun
from lightning_cohort.recipe.parsed import Recipe
from lightning_cohort.run.folder import RunFolder, read_mapping, read_recipe
from lightning_cohort.run.migrate.folders import arm_inputs
from lightning_cohort.sweep.arms import SweepArm


@dataclass(eq=False)
class Job:
    """One seed of one arm. `stages` are its commands, and `data` its inputs' fingerprints."""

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
        return RunFolder(self.folder).planned_recipe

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


def as_begun(base: Recipe, root: Path) -> Recipe:
    """The recipe with `average_samples` settled. If it is open, the sweep's earlier runs decide.

    If they averaged samples, they also keep their learning rate and their lack of rollback.
    """
    if any(map(_has_trained, root.glob("*/seed-*"))):
        plain = _plain_prompts(base, RunFolder(root).sweep_recipe)
        base = Recipe([*base.args, *plain]) if plain else base
    given = base.config.model.validation
    if given.average_samples is not None:
        return base
    model = read_recipe(RunFolder(root).sweep_recipe).get("model", {})
    stored = model.get("validation", {})
    averages = stored.get("average_samples", False)
    flags = [f"--model.validation.average_samples={json.dumps(averages)}"]
    if averages and given.samples is None and "samples" in stored:
        flags.append(f"--model.validation.samples={stored['samples']}")
    if averages and not stored["rollback"]:
        flags.append("--model.validation.rollback=false")
    if averages and base.config.model.optimizer.lr == "auto":
        flags.append(f"--model.optimizer.lr={model['optimizer']['lr']}")
    return Recipe([*base.args, *flags])


def _plain_prompts(recipe: Recipe, stored: Path) -> list[str]:
    """Flags by which the models that began with `prompt_format: plain` keep it."""
    changed = differences(settings_of(read_recipe(stored)), settings_of(recipe.resolved()))
    return [
        f"--{key}=plain"
        for key, then, now in changed
        if key.endswith(".prompt_format") and (then, now) == ("plain", "dialogue")
    ]


def prepare_jobs(base: Recipe, arms: Sequence[SweepArm], seeds: int, root: Path) -> list[Job]:
    """Seed by seed, so that a sweep that is cut short has every arm."""
    first, checked = base.config.seed_everything, dict[SweepArm, _CheckedArm]()
    jobs, module = [], base.module()
    # Every arm is scored at the base recipe's temperature, whatever it trains at.
    temperature = float(module.validation.temperature or module.rollout.temperature)
    for seed in range(first, first + seeds):
        for index, arm in enumerate(arms):
            folder = root / arm.folder_name / f"seed-{seed}"
            overrides = {"seed_everything": seed, "trainer.default_root_dir": folder}
            with error_context(f"arm '{arm.name}'"):
                recipe = Recipe([*base.args, *arm.flags], overrides)
                begun = next(filter(_has_trained, folder.parent.glob("seed-*")), None)
                if begun and (plain := _plain_prompts(recipe, RunFolder(begun).planned_recipe)):
                    recipe = Recipe([*recipe.args, *plain], overrides)  # The arm adds a model.
                if arm not in checked:
                    checked[arm] = _CheckedArm(arm, recipe, temperature)
                    _require_alike(checked[arms[0]], checked[arm])
            own = checked[arm]
            jobs.append(Job(arm, index, folder, recipe.for_child_process(), own.stages, own.data))
    for one, other in combinations(jobs[: len(arms)], 2):
        require(
            differences(settings_of(one.recipe), settings_of(other.recipe))
            or one.arm.team != other.arm.team,
            f"The arms '{one.arm.name}' and '{other.arm.name}' resolve to the same training "
            "settings. One setting may override another, or change only the speed. Remove one "
            "of them.",
        )
    return jobs


def check_and_write_recipes(root: Path, base: Recipe, jobs: Sequence[Job]) -> None:
    """Refuse what would mix two experiments, and then write each run's recipe.

    More seeds and more arms may be added. A run that has not begun may still change.
    """
    recipe = base.for_child_process()
    if any(map(_has_trained, root.glob("*/seed-*"))):
        _require_unchanged("The recipe", _changed_keys(RunFolder(root).sweep_recipe, recipe))
    trained = [job for job in jobs if _has_trained(job.folder)]
    for job in trained:
        stored = read_mapping(RunFolder(job.folder).arm)
        changed = _changed_keys(job.recipe_file, job.recipe)
        inputs = arm_inputs(stored.get("data", {}), job.data)
        changed = changed or _differing(inputs, job.data)
        changed += RunFolder(job.folder).changed_variables(settings_of(job.recipe))
        if stored.get("team") != job.arm.team:
            changed.append("team")
        _require_unchanged(f"The arm '{job.arm.name}'", changed)
    _write(RunFolder(root).sweep_recipe, yaml.safe_dump(recipe, sort_keys=False))
    for job in jobs:
        arm = {"name": job.arm.name, "index": job.index, "team": job.arm.team, "data": job.data}
        _write(RunFolder(job.folder).arm, json.dumps(arm | {"stages": [*job.stages]}, indent=1))
        _write(job.recipe_file, yaml.safe_dump(job.recipe, sort_keys=False))


def _has_trained(folder: Path) -> bool:
    run = RunFolder(folder)
    return run.checkpoint.exists() or run.adapters.exists() or any(folder.glob("*.done"))


class _CheckedArm:
    """An arm's prepared run, reduced to its data, its measurements and its commands."""

    def __init__(self, arm: SweepArm, recipe: Recipe, temperature: float) -> None:
        self.name, module, data = arm.name, recipe.module(), recipe.data
        require(
            data.held_out_names(with_benchmarks=True),
            "a sweep needs data.val or data.benchmarks to compare on.",
        )
        run = recipe.trainer(devices=1, num_nodes=1).plan(module, data)
        sets = run.held_out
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
        # The run that made a warm start may train on, and replace its best/.
        self.data |= {
            f"{model.recipe_key}.adapter": _weights_fingerprint(model.start.weights)
            for model in module.cohort.local_models.values()
            if model.start
        }
        reported = {name: held for name, held in sets.items() if name} or sets
        self.measurements = {}
        for name, held in reported.items():
            found = run.measurement(name, len(held.problems))
            found["trainer.limit_val_batches"] = recipe.config.trainer.limit_val_batches
            if module.validation.average_samples:
                found["temperature"] = temperature
            self.measurements[name or "val"] = comparable_part(found, module.best_metric.key)
        self.stages = {"fit": ["fit"]} | dict(_scoring_stages(recipe, run, temperature))


def _weights_fingerprint(weights: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(weights[name].float().numpy().tobytes())
    return digest.hexdigest()[:16]


def _scoring_stages(
    recipe: Recipe, run: PreparedRun, temperature: float
) -> Iterator[tuple[str, list[str]]]:
    """The `validate` commands that score whatever `fit` leaves out, before and after training.

    Under `average_samples` a run's own scores are sampled, so it gets greedy ones as well.
    """
    own = run.validation.temperature
    own = run.collector.sampler.settings.temperature if own is None else own
    # A benchmark's overlap with data.val is a caveat to store.
    needs_val = any(held.caveats and run.data.overlaps(k)[1] for k, held in run.held_out.items())
    stages: dict[str, float | None] = {"validate": None}
    if run.validation.average_samples:
        stages = {"greedy": 0.0, "sampled": temperature}
    for stage, value in stages.items():
        has_val_scores = recipe.config.trainer.num_sanity_val_steps != 0 and value in (None, own)
        if recipe.data.benchmarks or not has_val_scores:
            flags = [] if value is None else [f"--model.validation.temperature={value}"]
            if has_val_scores and not needs_val:
                flags.append("--data.val=null")
            yield stage, ["validate", "--compare=true", *flags]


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
    if not _differing(settings_of(read_recipe(path)), now):
        return []
    # Parsing it again adds the defaults of any keys that are newer than the file.
    return _differing(settings_of(Recipe(file=path).resolved()), now)


def _differing(then: dict[str, Any], now: dict[str, Any]) -> list[str]:
    return [plain_key(each.key) for each in differences(then, now)]


def _require_unchanged(subject: str, changed: list[str]) -> None:
    require(
        not changed,
        f"{subject} has changed since the sweep began, in {', '.join(changed[:8])}. Undo that, or "
        "start another sweep with --trainer.default_root_dir.",
    )


def _write(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")
