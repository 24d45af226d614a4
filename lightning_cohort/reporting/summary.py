"""A line per step, and the tables of held-out scores."""

from collections.abc import Mapping, Sequence
from typing import Any

from lightning import Callback

from lightning_cohort.console import say
from lightning_cohort.evaluation.held_out import SCORES
from lightning_cohort.records import Batch
from lightning_cohort.run.folder import RunFolder
from lightning_cohort.run.keeper import best_score


class StepLines(Callback):
    def on_train_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        head = (
            f"step {trainer.global_step}/{trainer.max_steps} ({batch.metrics['time/step']:.0f} s)"
        )
        say(_line(head, "train", pl_module, batch.metrics, ("reward", "answered", "length")))

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if trainer.state.fn == "fit":
            head = f"validation at step {trainer.global_step}"
            say(
                _line(
                    head, "val", pl_module, pl_module.held_out.compute(), ("accuracy", "answered")
                )
            )


def _line(
    head: str, stage: str, module: Any, metrics: Mapping[str, float], keys: Sequence[str]
) -> str:
    parts = [head]
    for name in module.teams:
        values = {key: metrics.get(f"{stage}/{name}/{key}") for key in keys}
        shown = [f"{key} {value:.2f}" for key, value in values.items() if value is not None]
        if shown:
            parts.append(f"{name}: {', '.join(shown)}")
    return " | ".join(parts)


def print_outcome(module: Any, folder: RunFolder, rows: Mapping[int, Mapping[str, float]]) -> None:
    """The first and last held-out scores, and where the adapters are."""
    names = list(module.teams)
    steps = [n for n, row in sorted(rows.items()) if f"val/{names[0]}/answered" in row]
    if shown := {f"step {n}": rows[n] for n in steps[:1] + steps[-1:]}:
        print(score_table(shown, names, module.validation.samples))
    print(f"Final adapters: {folder.adapters}")
    for name in names:
        if best := best_score(folder, name):
            print(
                f"Best of {name}: pass@1 {best['accuracy']:.3f} at step {best['step']}, "
                f"in {folder.best / name}"
            )
    if not folder.best.exists():
        print("Accuracy is unknown: no labeled validation ran. A rising reward is no proof of it.")


def score_table(
    validations: Mapping[str, Mapping[str, float]], policies: Sequence[str], samples: int
) -> str:
    """A row for each policy and each named validation."""
    rows = [["policy", "", "pass@1", f"pass@{samples}", f"maj@{samples}", "answered"]]
    for name in policies:
        for label, metrics in validations.items():
            rows.append([name, label, *(_cell(metrics, f"val/{name}/{key}") for key in SCORES)])
    if samples == 1:
        rows = [row[:3] + row[5:] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join(["Held-out scores, with 95% intervals", *lines])


def _cell(metrics: Mapping[str, float], key: str) -> str:
    if key not in metrics:
        return "unknown"
    return f"{metrics[key]:.3f} [{metrics[key + '_low']:.2f}, {metrics[key + '_high']:.2f}]"
