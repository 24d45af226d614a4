"""Run one arm of an experiment through the command line: tune it, train each seed, and test it."""

import json
import sys
from collections.abc import Sequence
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from statistics import fmean

from benchmarks.methods.protocol import UNTRAINED, Experiment
from benchmarks.methods.scores import read_scores
from lightning_cohort import CohortError, cli
from lightning_cohort.cli.layering import layer
from lightning_cohort.core.errors import require
from lightning_cohort.core.files import replacing
from lightning_cohort.core.hashing import fingerprint
from lightning_cohort.run.metrics_file import read_metrics


def run_arm(experiment: Experiment, arm: str, folder: Path) -> None:
    """Whatever has been done is kept, and a run that was interrupted resumes."""
    rate, seeds, tuning = experiment.rates[0], experiment.seeds[:1], {}
    if arm != UNTRAINED:
        seeds = experiment.seeds
        if len(experiment.rates) > 1:
            for candidate in experiment.rates:
                tuning[candidate] = _Run(experiment, arm, candidate, seeds[0], folder).merit()
            rate = max(tuning, key=tuning.__getitem__)
    runs = [_Run(experiment, arm, rate, seed, folder) for seed in seeds]
    tested = [run.tested() for run in runs]
    _write(arm_file(experiment, arm, folder), {"lr": rate, "tuning": tuning, "runs": tested})


def probe(experiment: Experiment, folder: Path) -> None:
    output = folder / experiment.name / "probe"
    if not (output / "probe.json").exists():
        flags = [f"--problems={experiment.probed}", f"--output={output}", *experiment.overrides]
        command(["probe", f"--config={experiment.recipe}", *flags], folder, output / "log.txt")


def arm_file(experiment: Experiment, arm: str, folder: Path) -> Path:
    return folder / experiment.name / arm / "arm.json"


def command(arguments: Sequence[str], folder: Path, log: Path) -> None:
    """In this process, since starting Python takes as long as a small run's test."""
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("a", buffering=1, encoding="utf-8") as file:
        try:
            with chdir(folder), redirect_stdout(file), redirect_stderr(file):
                print("lightning-cohort", *arguments)
                cli.main(arguments)
        except SystemExit:
            raise CohortError(f"{arguments[0]} stopped. See {log}, and run this again.") from None


class _Run:
    def __init__(
        self, experiment: Experiment, arm: str, rate: float, seed: int, folder: Path
    ) -> None:
        self._experiment, self._arm, self._folder = experiment, arm, folder
        self._root = folder / experiment.name / arm / f"lr{rate:g}-seed{seed}"
        self._settings = [*experiment.arms[arm], *experiment.overrides]
        self._settings += [f"--seed_everything={seed}", f"--model.optimizer.lr={rate}"]
        stamp = self._root / "settings.json"
        digest = fingerprint(layer([str(experiment.recipe)], {}), self._settings)
        require(
            not stamp.exists() or json.loads(stamp.read_text()) == digest,
            f"{self._root} was run with other settings. Remove it, or name another --folder.",
        )
        _write(stamp, digest)

    def merit(self) -> float:
        """The last validation's accuracy, over the teams that the arm is tuned for."""
        self._train()
        last = list(self._validations().values())[-1]
        return fmean(last[team] for team in self._experiment.tuned_for if team in last)

    def tested(self) -> dict:
        path = self._root / "test.json"
        if not path.exists():
            self._train()
            scores = self._test("greedy", 0) | self._test("sampled", "null")
            _write(path, {"scores": scores, "validations": self._validations()})
        return json.loads(path.read_text())

    def _train(self) -> None:
        done = self._root / "trained.json"
        if self._arm != UNTRAINED and not done.exists():
            print(f"training {self._root.relative_to(self._folder)}", file=sys.stderr, flush=True)
            self._command("fit", "--ckpt_path=last")
            _write(done, True)

    def _test(self, mode: str, temperature: object) -> dict[str, dict[str, float]]:
        start = [] if self._arm == UNTRAINED else ["--ckpt_path=last"]
        flags = ["--data.val=null", f"--model.validation.temperature={temperature}"]
        self._command("validate", *start, *flags)
        newest = max((self._root / "validations").iterdir(), key=lambda p: p.stat().st_mtime)
        return {f"{mode}/{key}": value for key, value in read_scores(newest).items()}

    def _validations(self) -> dict[int, dict[str, float]]:
        """Each team's accuracy on data.val, by step."""
        found: dict[int, dict[str, float]] = {}
        for step, row in sorted(read_metrics(self._root / "metrics.csv").items()):
            for key, value in row.items():
                if key.startswith("val/") and key.endswith("/accuracy"):
                    found.setdefault(step, {})[key.split("/")[1]] = value
        return found

    def _command(self, name: str, *flags: str) -> None:
        where = [f"--config={self._experiment.recipe}", f"--trainer.default_root_dir={self._root}"]
        command([name, *where, *self._settings, *flags], self._folder, self._root / "log.txt")


def _write(path: Path, value: object) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(value))
