"""The run folder: who may write in it, and where things go."""

import json
import math
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from itertools import count
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from lightning_cohort.core.errors import CohortError, require
from lightning_cohort.core.files import remove, replacing, require_no_link_out
from lightning_cohort.core.masking import environment_fingerprints, masked, masked_texts
from lightning_cohort.evaluation.conditions import History, difference, first_and_last
from lightning_cohort.records import Metrics
from lightning_cohort.run import migrate
from lightning_cohort.run.files import append_to_log, read_log, reading, start_log
from lightning_cohort.run.metrics_file import read_metrics, record_of
from lightning_cohort.run.migrate.folders import full_status
from lightning_cohort.run.saved_recipe import (
    ARM_FILE,
    PLANNED_RECIPE,
    SWEEP_RECIPE,
    is_saved_recipe,
    relocated,
    with_own_data,
)
from lightning_cohort.run.scores import SCORE_FILES, Scores, read_scores


def fresh_folder(parent: Path) -> Path:
    """Make a new folder named after the time."""
    stamp = time.strftime("%Y%m%d-%H%M%S")
    path, numbers = parent / stamp, count(2)
    while True:
        try:
            path.mkdir(parents=True)
            return path
        except FileExistsError:
            path = parent / f"{stamp}-{next(numbers)}"
        except OSError as error:
            raise CohortError(f"Cannot make the folder {path}: {error.strerror}.") from None


def read_mapping(path: Path) -> dict[str, Any]:
    """The contents of a run's JSON or YAML file, or {} if there is no such file."""
    load = json.loads if path.suffix == ".json" else yaml.safe_load
    with reading(path, "Restore it, or remove it."):
        return dict(load(path.read_bytes())) if path.exists() else {}


def read_recipe(path: Path) -> dict[str, Any]:
    """Read a recipe that `fit` or `sweep` wrote."""
    return migrate.recipe(read_mapping(path))


def validated(metrics: Metrics) -> Metrics:
    """The rows that have scores on data.val."""
    return {n: row for n, row in metrics.items() if any(key.startswith("val/") for key in row)}


def _write_recipe(path: Path, recipe: dict[str, Any]) -> None:
    with replacing(path) as draft:
        text = yaml.safe_dump(recipe, sort_keys=False, allow_unicode=True)
        draft.write_text(text, encoding="utf-8")


class RunFolder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.config = root / "config.yaml"
        self.checkpoint = root / "checkpoints" / "last.ckpt"
        self.adapters = root / "adapters"
        self.best = root / "best"
        self.snapshots = root / "snapshots"
        self.data = root / "data"
        self.metrics = root / "metrics.csv"
        self._record = record_of(self.metrics)
        self._warnings = root / "warnings.jsonl"
        self._rollbacks = root / "rollbacks.jsonl"
        self._conditions = root / "conditions.json"
        self.tensorboard = root / "tensorboard"
        self.transcripts = root / "transcripts"
        self.scores = root / "scores"
        self.validations = root / "validations"
        self.status = root / "status.json"
        self.arm = root / ARM_FILE
        self.planned_recipe = root / PLANNED_RECIPE
        self.sweep_recipe = root / SWEEP_RECIPE

    def done_mark(self, stage: str) -> Path:
        """The file that a sweep creates once that command has finished."""
        return self.root / f"{stage}.done"

    @property
    def has_metrics(self) -> bool:
        return self._record.exists() or self.metrics.exists()

    def require_no_links_out(self, with_weights: bool = False) -> None:
        """A folder from someone else must not make a command read the reader's own files."""
        read = [self.metrics, self._record, self._warnings, self._conditions, self.status]
        read += [self.arm, self.best, self.scores, self._rollbacks]
        read += [self.transcripts, self.validations, self.planned_recipe, self.sweep_recipe]
        read += [*self.root.glob("config*.yaml"), *self.root.glob("best-until-step-*")]
        if with_weights:
            read += [self.checkpoint, self.adapters, self.snapshots]
        for path in read:
            require_no_link_out(path, self.root, recursive=True)

    def locked(self) -> AbstractContextManager[Any]:
        """Hold the folder. The system frees the lock if the process is killed."""
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            return FileLock(self.root / ".lock", timeout=0).acquire()
        except Timeout:
            raise CohortError(
                f"Another run is writing to {self.root} now. Wait for it to end, or pick another "
                "folder with --trainer.default_root_dir."
            ) from None
        except OSError as error:
            raise CohortError(
                f"Cannot write to {self.root}: {error.strerror}. Pick another folder with "
                "--trainer.default_root_dir."
            ) from None

    def starting_point(self, requested: str | Path | None) -> Path | None:
        """The checkpoint that a fit starts from. Refuses a start that would mix two runs."""
        asked_last = requested == "last"
        path = self.checkpoint if asked_last else requested and Path(requested).expanduser()
        if self.checkpoint.exists():
            require(
                path and path.resolve() == self.checkpoint.resolve(),
                f"{self.root} holds an earlier run. Resume it with --ckpt_path last, or pick "
                "another folder with --trainer.default_root_dir.",
            )
            return self.checkpoint
        # A run that stopped before its first checkpoint has trained nothing, and may start again.
        begun = [self.config, self.metrics, self.best, self.transcripts, self.tensorboard]
        trained = self.adapters.exists() or self.snapshots.exists() or self._has_steps()
        require(
            not trained,
            f"{self.root} holds an earlier run, but no checkpoints/last.ckpt to resume it from. "
            "Pick another folder with --trainer.default_root_dir.",
        )
        require(
            asked_last or not any(item.exists() for item in begun),
            f"{self.root} holds a run that saved no checkpoint. Start it again with --ckpt_path "
            "last, or pick another folder with --trainer.default_root_dir.",
        )
        return None if asked_last else path or None

    def check_files(self, policies: Iterable[str]) -> None:
        """Refuse a damaged file that the run would read later, before any weights load."""
        self.read_status()
        self.method_warnings()
        self.rollbacks()
        for step in first_and_last(self.validated_steps(), self.conditions()):
            self.scores_at(step)
        for policy in policies:
            self.best_scores(policy)

    def begin(self, step: int, recipe: dict[str, Any]) -> None:
        """Remove what was written after `step`, since those steps are about to be repeated."""
        self._save_recipe(recipe, step)
        for draft in self.checkpoint.parent.glob(".*.partial"):  # Left by a kill during a save
            remove(draft)
        kept = [(n, warning) for n, warning in read_log(self._warnings, str) if n <= step]
        start_log(self._warnings, kept)
        history = self.conditions()
        if any(n > step for n in history):
            self.save_conditions({n: found for n, found in history.items() if n <= step})
        by_step = [*self.transcripts.glob("*-*.jsonl"), *self.scores.glob("*-*.json")]
        for path in [*by_step, *self.snapshots.glob("step-*")]:
            number = path.stem.rpartition("-")[2]
            if number.isdigit() and int(number) > step:
                remove(path)

    def save_warning(self, step: int, message: str) -> None:
        append_to_log(self._warnings, step, {"message": masked_texts(message)})

    def method_warnings(self) -> list[str]:
        with reading(self._warnings, "Remove it."):
            return [f"step {n}: {each['message']}" for n, each in read_log(self._warnings, str)]

    def save_rollbacks(self, events: Sequence[Mapping[str, Any]]) -> None:
        if events or self._rollbacks.exists():
            start_log(self._rollbacks, [(event["step"], event) for event in events])

    def rollbacks(self, policy: str | None = None) -> list[str]:
        """A sentence for each rollback, of one policy or of all."""
        return [f"At step {n}, {message}" for n, _, message in self._rollbacks_of(policy)]

    def kept_steps(self, policy: str, step: int) -> int:
        """How many of the first `step` steps trained a policy, and were not undone by then."""
        if not (undone := [(to, n) for n, to, _ in self._rollbacks_of(policy) if n <= step]):
            return step
        rows = read_metrics(self.metrics)
        trained = (n for n, row in rows.items() if n <= step and f"train/{policy}/lr" in row)
        return sum(not any(first < n <= last for first, last in undone) for n in trained)

    def _rollbacks_of(self, policy: str | None) -> list[tuple[int, int, str]]:
        with reading(self._rollbacks, "Remove it."):
            found = read_log(self._rollbacks, str)
            own = [(n, each) for n, each in found if policy in (None, each["policy"])]
            return [(n, int(each["to_step"]), each["message"]) for n, each in own]

    def training_transcripts(self) -> dict[int, Path]:
        """Each step's file, in order."""
        paths = sorted(self.transcripts.glob("train-*.jsonl"))
        steps = {path.stem.removeprefix("train-"): path for path in paths}
        return {int(step): path for step, path in steps.items() if step.isdecimal()}

    def read_status(self) -> dict[str, Any]:
        """`finished`, and the fingerprints `data.train`, `code` and `environment`, or None."""
        return full_status(read_mapping(self.status), self.adapters.exists(), self.config.exists())

    def changed_variables(self, settings: Any) -> list[str]:
        """The environment variables in `settings` that had other values when the run trained."""
        then = self.read_status()["environment"] or {}
        now = environment_fingerprints(settings)
        return [f"${name}" for name in now if then.get(name, now[name]) != now[name]]

    def save_status(self, is_finished: bool, training_data: str, code: dict[str, str]) -> None:
        """Write status.json. `code` has the fingerprints of the user's code, by its name.

        The fingerprints from before an edit are kept, so each name has a list of them.
        """
        earlier, has_steps = self.read_status(), self._has_steps()
        versions = earlier["code"] if has_steps and earlier["code"] else {}
        for name, digest in code.items():
            if digest not in versions.setdefault(name, [])[-1:]:
                versions[name].append(digest)
        status = {"finished": is_finished, "data.train": training_data, "code": versions}
        is_new = not (self.status.exists() or has_steps)
        if is_new or earlier["environment"] is not None:  # None makes reports hide the texts.
            status["environment"] = environment_fingerprints(read_mapping(self.config))
        with replacing(self.status) as draft:
            draft.write_text(json.dumps(status))

    def validated_steps(self) -> Metrics:
        """The rows of metrics that have scores on data.val."""
        return validated(read_metrics(self.metrics))

    def scores_at(self, step: int) -> Scores | None:
        """Each problem's scores on data.val, if they were stored at that step."""
        path = self.scores / f"val-{step:06d}.json"
        return read_scores(path) if path.exists() else None

    def latest_scores(self, step: float = math.inf, averages: bool | None = None) -> Scores | None:
        """The scores on data.val by which to choose what to deploy at `step`.

        These are `fit`'s last scores. If those leave out a team, or have another
        `average_samples`, the scores of a later `validate` are used.

        Args:
            averages: The `average_samples` of the answers to be given. None is the run's own.
        """
        own = self.scores_at(max((n for n in self.validated_steps() if n <= step), default=0))
        if own is None:
            return None
        is_own_way = averages in (None, own.averages_samples)
        if is_own_way and not own.unscored_teams:
            return own
        for later in self.later_scores().values():
            is_wanted = (later.averages_samples == own.averages_samples) == is_own_way
            is_alike = not (is_own_way and difference(own.measurement, later.measurement))
            if later.set == "val" and own.step <= later.step <= step and is_wanted and is_alike:
                return later
        return own if is_own_way else None

    def later_scores(self) -> dict[Path, Scores]:
        """The scores of each `validate` of this run's unchanged policies, the newest first."""
        paths = sorted(self.validations.glob(f"*/scores/{SCORE_FILES}"), reverse=True)
        return {path: scores for path in paths if (scores := read_scores(path)).is_own}

    def conditions(self) -> History:
        """The conditions of the run's held-out scores, by the step from which they held."""
        if not self._conditions.exists():
            return {}
        fix = "Restore it, or remove it: the scores so far are then not compared with later ones."
        with reading(self._conditions, fix):
            stored = json.loads(self._conditions.read_bytes())
            return migrate.conditions({int(step): dict(found) for step, found in stored.items()})

    def save_conditions(self, history: History) -> None:
        with replacing(self._conditions) as draft:
            draft.write_text(json.dumps(history, indent=2) + "\n")

    def best_scores(self, policy: str) -> dict[Path, dict[str, Any]]:
        """Each best adapter's score by its folder: best/ first, then each best-until-step-N/."""
        parents = [self.best, *sorted(self.root.glob("best-until-step-*"))]
        scores = {parent / policy: self.best_score(policy, parent) for parent in parents}
        return {path: score for path, score in scores.items() if score}

    def best_score(self, policy: str, parent: Path | None = None) -> dict[str, Any] | None:
        path = (parent or self.best) / policy / "score.json"
        if not path.exists():
            return None
        # Without its score, the best adapter would be overwritten by the next one, however poor.
        fix = (
            f"Restore it, or move {path.parent} out of the run folder: that adapter stays usable, "
            "and the next validation picks a new best one."
        )
        with reading(path, fix):
            score = migrate.best_score(json.loads(path.read_bytes()))
            step, value = score["step"], score[score["metric"]]
        is_valid = isinstance(step, int) and isinstance(value, int | float)
        require(is_valid, f"{path} is damaged. {fix}")
        return score

    def _save_recipe(self, recipe: dict[str, Any], step: int) -> None:
        """Write config.yaml. An earlier, different one is kept, named for the step it ran to."""
        recipe = masked(with_own_data(recipe, self.data))
        earlier = self.root / f"config-until-step-{step}.yaml"
        if self.config.exists() and not earlier.exists() and not self._holds(recipe):
            with suppress(yaml.YAMLError):  # A damaged recipe cannot be searched for secrets.
                _write_recipe(earlier, masked(yaml.safe_load(self.config.read_bytes())))
        _write_recipe(self.config, recipe)

    def _holds(self, recipe: dict[str, Any]) -> bool:
        """Whether config.yaml is this recipe, wherever the folder was when it was written."""
        with suppress(OSError, yaml.YAMLError):
            saved = yaml.safe_load(self.config.read_bytes())
            if is_saved_recipe(self.config, saved):
                both = masked(migrate.recipe(saved)), recipe
                then, now = (relocated(each, self.root) for each in both)
                return yaml.safe_dump(then, sort_keys=False) == yaml.safe_dump(now, sort_keys=False)
        return False

    def _has_steps(self) -> bool:
        try:
            return any(step > 0 for step in read_metrics(self.metrics))
        except CohortError:
            return True  # The folder has another program's metrics.


def claim_folder(
    root: Path | None, ckpt_path: str | None, stack: ExitStack
) -> tuple[RunFolder, Path | None]:
    """A fit's folder, held until `stack` closes, and the checkpoint that it starts from."""
    if ckpt_path == "last" and root is None:
        earlier = sorted(Path("runs").glob("*/checkpoints/last.ckpt"))
        if earlier:
            raise CohortError(
                "--ckpt_path last needs the run's folder, as in --trainer.default_root_dir "
                f"{earlier[-1].parents[1]}"
            )
    folder = RunFolder(root or fresh_folder(Path("runs")))
    stack.enter_context(folder.locked())
    return folder, folder.starting_point(ckpt_path)


def find_checkpoint(root: str | Path | None, ckpt_path: str | None) -> Path | None:
    """The checkpoint that `validate` or `predict` was asked for."""
    if ckpt_path == "last":
        require(root, "--ckpt_path last needs the run's --trainer.default_root_dir.")
        return RunFolder(Path(root or "").expanduser()).checkpoint
    return Path(ckpt_path).expanduser() if ckpt_path else None
