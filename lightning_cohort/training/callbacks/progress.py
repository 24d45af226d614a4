"""A line per step, and the tables of held-out scores."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from lightning import Callback

from lightning_cohort.core.console import say, warn
from lightning_cohort.evaluation.conditions import changes, conditions_at, first_and_last
from lightning_cohort.evaluation.health import lack_of_signal
from lightning_cohort.evaluation.held_out import HeldOutScores, all_metrics, flat, transfer_sums
from lightning_cohort.evaluation.tables import score_table, transfer_table
from lightning_cohort.records import Batch, Metrics
from lightning_cohort.run.folder import RunFolder


class StepLines(Callback):
    def on_train_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        head = (
            f"step {trainer.global_step}/{trainer.max_steps} ({batch.metrics['time/step']:.0f} s)"
        )
        say(
            _line(
                head,
                "train",
                pl_module,
                batch.metrics,
                ("reward", "answered", "tool_use", "length"),
            )
        )

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if trainer.state.fn == "fit":
            head = f"validation at step {trainer.global_step}"
            keys = ("accuracy", "reward", "answered", "tool_use", "disclosure", "surprisal")
            say(_line(head, "val", pl_module, pl_module.scores[""].compute(), keys))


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


def print_outcome(module: Any, folder: RunFolder, rows: Metrics) -> None:
    """The last held-out scores, the first that compare with them, and where the adapters are."""
    names = list(module.teams)
    steps = [n for n, row in sorted(rows.items()) if f"val/{names[0]}/answered" in row]
    history = folder.conditions()
    shown = {f"step {n}": rows[n] for n in first_and_last(steps, history)}
    if shown and module.trainer.datamodule.val_problems:
        held = module.held_out_sets(module.trainer.datamodule)[""]
        samples = conditions_at(history, steps[-1]).get("samples", held.samples)
        print(score_table(replace(held, samples=samples), shown, names))
    print(f"Final adapters: {folder.adapters}")
    for name in names:
        if best := folder.best_score(name):
            shown_as = "pass@1" if (key := best["metric"]) == "accuracy" else key
            print(
                f"Best of {name}: {shown_as} {best[key]:.3f} at step {best['step']}, "
                f"in {folder.best / name}"
            )
    has_accuracy = any(f"val/{names[0]}/accuracy" in row for row in rows.values())
    if not folder.best.exists() or (module.method._has_own_reward and not has_accuracy):
        print("Accuracy is unknown: no labeled validation ran. A rising reward is no proof of it.")
    for message in (*changes(steps, history), *lack_of_signal(rows, module.cohort.policies)):
        warn(message)


def print_validation(module: Any, scores: Mapping[str, Mapping[str, HeldOutScores]]) -> None:
    """A table for each set. Of two validations, the paired gain is shown and logged too."""
    shown = {label: all_metrics(sets.values()) for label, sets in scores.items()}
    *earlier, last = scores.values()
    if earlier:
        gains = {name: scored.gains_over(earlier[0][name]) for name, scored in last.items()}
        shown["gain"] = flat("transfer", transfer_sums((last[k].held, gains[k]) for k in last))
        for name, scored in last.items():
            shown["gain"] |= flat(scored.held.prefix, gains[name])
        for logger in module.loggers:
            metrics = {f"gain/{key}": value for key, value in shown["gain"].items()}
            logger.log_metrics(metrics, step=module.completed_steps)
    sets, teams = [scored.held for scored in last.values()], list(module.teams)
    tables = [
        *(score_table(held, shown, teams) for held in sets),
        transfer_table(sets, shown, teams),
    ]
    print("\n\n".join(filter(None, tables)))
