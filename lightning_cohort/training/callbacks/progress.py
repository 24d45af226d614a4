"""Show how a run is going: in a live view, or in plain lines."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from lightning import Callback, Trainer

from lightning_cohort.core.console import current_work, printable, say, say_if_quiet, showing
from lightning_cohort.core.progress import Progress
from lightning_cohort.core.screens import Screen
from lightning_cohort.evaluation.decoding import DecodedAs
from lightning_cohort.planning.duration import val_replies
from lightning_cohort.records import Batch, Metrics
from lightning_cohort.run.folder import RunFolder
from lightning_cohort.training.live_view import LiveView
from lightning_cohort.training.module import CohortModule
from lightning_cohort.training.reply_sample import sample_replies
from lightning_cohort.training.rollback import planned_validations
from lightning_cohort.training.time_left import TimeLeft, time_left

_FORMATS = {"reward": ".2f", "loss": ".3f", "entropy": ".2f", "lr": ".2g", "step_kl": ".2g"}


class ShowProgress(Callback):
    """Prints a line for each validation. The steps go to `screen`, or with none get a line each.

    `rows` include the metrics from before a resume. The hooks prepare what a thread then shows.
    """

    def __init__(self, folder: RunFolder, rows: Metrics, screen: Screen | None) -> None:
        self._folder, self._rows, self._screen = folder, rows, screen
        self._work = Progress("starting")
        self._left: TimeLeft | None = None

    @contextmanager
    def watching(self, trainer: Trainer, module: CohortModule) -> Iterator[None]:
        """Show progress during the block. However it ends, the last view stays on the screen."""
        run = module.prepared
        self._start, self._view = run.step, LiveView(run.step, trainer.max_steps)
        self._interim = sum(val_replies(run, with_votes=False)) / sum(val_replies(run)) or 1.0
        self._update(trainer, module, run.step)
        self._pick_reply("train", run.step)
        with self._screen or nullcontext():
            try:
                if self._screen:  # A notebook's output must begin in the cell's own thread.
                    self._show()
                with showing(self._show):
                    yield
            finally:
                if self._screen:
                    self._screen.draw(self._view, keep=True)

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        self._work = Progress(f"step {trainer.global_step + 1}")

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: CohortModule, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        step = trainer.global_step
        self._update(trainer, pl_module, step)
        self._pick_reply("train", step)
        self._work = Progress(f"after step {step}")
        if self._screen:
            return
        left = [self._left.describe()] if self._left and self._left.total else []
        costs = ", ".join([f"{batch.metrics['time/step']:.0f} s", *self._view.figures, *left])
        is_supervised = pl_module.method.requirements.supervised
        keys = ["loss"] if is_supervised else ["reward", "answered", "tool_use", "length"]
        parts = _parts("train", pl_module, batch.metrics, keys, {})
        say(" | ".join([f"step {step}/{trainer.max_steps} ({costs})", *parts]))

    def on_validation_start(self, trainer: Trainer, pl_module: CohortModule) -> None:
        self._update(trainer, pl_module, pl_module.completed_steps, is_validating=True)
        self._work = Progress(f"validation at step {pl_module.completed_steps}")

    def on_validation_end(self, trainer: Trainer, pl_module: CohortModule) -> None:
        step, scores = pl_module.completed_steps, pl_module.scores[""]
        self._update(trainer, pl_module, step)
        self._work = Progress(f"after step {step}")
        if self._view.reply is None:
            self._pick_reply("val", step)
        if trainer.state.fn == "fit":
            head = f"validation at step {step}, {scores.problem_count} problems"
            keys = ["accuracy", "reward", "loss", "answered", "tool_use", "disclosure", "surprisal"]
            parts = _parts("val", pl_module, scores.compute(), keys, scores.decodings)
            say(" | ".join([head, *parts, *scores.held.caveats]))

    def _show(self) -> None:
        work, left, view = current_work() or self._work, self._left, self._view
        if self._screen is None:
            say_if_quiet(work)
            return
        spent = time.monotonic() - self._work.started
        time_text = left.describe(spent) if left else "time left: known after a step"
        figures = (time_text, *view.figures)
        self._screen.draw(replace(view, figures=figures, work=printable(str(work))))

    def _update(
        self, trainer: Trainer, module: CohortModule, step: int, is_validating: bool = False
    ) -> None:
        row, end = self._rows.get(step, {}), trainer.max_steps
        planned = planned_validations(trainer, module) if trainer.limit_val_batches else []
        is_due = is_validating or (step in planned and "time/validation" not in row)
        coming = [step] * is_due + [each for each in planned if each > step]
        self._left = time_left(self._rows, self._start, step, end, coming, self._interim)
        figures = []
        if "memory/peak_gb" in row:
            figures.append(f"{row['time/tokens_per_second']:,.0f} tokens/s")
            peak = "torch peak" if trainer.strategy.root_device.type == "cuda" else "peak"
            figures.append(f"{peak} {row['memory/peak_gb']:.1f} GB")
        teams = {name: self._cells(module, name, row) for name in module.teams if self._screen}
        teams = {name: cells for name, cells in teams.items() if cells}
        self._view = replace(self._view, step=step, figures=tuple(figures), teams=teams)

    def _cells(self, module: CohortModule, team: str, row: Mapping[str, float]) -> dict[str, str]:
        hidden = "reward" if module.method.requirements.supervised else "loss"
        cells = {
            key: format(row[f"train/{team}/{key}"], form)
            for key, form in _FORMATS.items()
            if key != hidden and f"train/{team}/{key}" in row
        }
        score = module.best_metric.key
        key = f"val/{team}/{score}"
        if scored := [step for step, each in self._rows.items() if key in each]:
            cells[f"held-out {score}"] = f"{self._rows[max(scored)][key]:.3f} (step {max(scored)})"
        return cells

    def _pick_reply(self, stage: str, step: int) -> None:
        """The policies take turns."""
        if self._screen and (rows := sample_replies(self._folder, stage, step)):
            names = list(dict.fromkeys(row["policy"] for row in rows))
            reply = next(row for row in rows if row["policy"] == names[step % len(names)])
            source = f"step {step}" if stage == "train" else "held out"
            self._view = replace(self._view, reply=reply, reply_of=source)


def _parts(
    stage: str,
    module: CohortModule,
    metrics: Mapping[str, float],
    keys: Sequence[str],
    decodings: Mapping[str, DecodedAs],
) -> Iterator[str]:
    for name in module.teams:
        values = {key: metrics.get(f"{stage}/{name}/{key}") for key in keys}
        shown = [
            f"{key} {value:.{3 if key == 'loss' else 2}f}"
            for key, value in values.items()
            if value is not None
        ]
        if shown:
            decoding = f" ({decodings[name]})" if name in decodings else ""
            yield f"{name}: {', '.join(shown)}{decoding}"
