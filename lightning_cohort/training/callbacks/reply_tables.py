"""Give TensorBoard, W&B and MLflow a table of some replies of each step and validation."""

import html
import re
from collections.abc import Callable
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.loggers import Logger, MLFlowLogger, TensorBoardLogger, WandbLogger

from lightning_cohort.run.folder import RunFolder
from lightning_cohort.training.loggers import Guard
from lightning_cohort.training.module import CohortModule
from lightning_cohort.training.reply_sample import Row, sample_replies

_Writer = Callable[[Any, str, int, list[Row]], None]


class ReplyTables(Callback):
    """Reads the transcripts, so it must come after the callback that writes them."""

    def __init__(self, folder: RunFolder, guards: list[tuple[Logger, Guard]]) -> None:
        self._folder = folder
        self._targets = [
            (logger, guard, write)
            for logger, guard in guards
            for kind, write in _WRITERS.items()
            if isinstance(logger, kind)
        ]

    def on_train_batch_end(self, trainer: Trainer, pl_module: CohortModule, *_: Any) -> None:
        self._log("train", trainer.global_step)

    def on_validation_end(self, trainer: Trainer, pl_module: CohortModule) -> None:
        for scores in pl_module.scores.values():
            self._log(scores.held.prefix, pl_module.completed_steps)

    def _log(self, stage: str, step: int) -> None:
        if rows := sample_replies(self._folder, stage, step):
            for logger, guard, write in self._targets:
                guard(write, logger, f"replies/{stage}", step, rows)


def _to_tensorboard(logger: TensorBoardLogger, key: str, step: int, rows: list[Row]) -> None:
    """TensorBoard reads text as Markdown, but leaves alone what is inside an HTML block."""
    logger.experiment.add_text(key, _html_table(rows), step)


def _to_wandb(logger: WandbLogger, key: str, step: int, rows: list[Row]) -> None:
    """`log_table` would call the guarded `log_metrics`, where a failure pauses the metrics too."""
    import wandb

    table = wandb.Table(["step", *rows[0]], [[step, *row.values()] for row in rows])
    type(logger).log_metrics(logger, {key: table}, step)  # type: ignore[dict-item]


def _to_mlflow(logger: MLFlowLogger, key: str, step: int, rows: list[Row]) -> None:
    """MLflow's `log_table` uploads all the earlier rows again, or else lists each file in one tag.

    A database store holds 8,000 characters of that tag, or about 130 files.
    """
    page = f"{_PAGE_HEAD}{_html_table(rows)}"
    logger.experiment.log_text(logger.run_id, page, f"{key}/step-{step:06d}.html")


_WRITERS: dict[type, _Writer] = {
    TensorBoardLogger: _to_tensorboard,
    WandbLogger: _to_wandb,
    MLFlowLogger: _to_mlflow,
}
_PAGE_HEAD = (
    '<!doctype html><meta charset="utf-8"><style>table{border-collapse:collapse;font:14px '
    "sans-serif}td,th{border:1px solid #ccc;padding:6px;text-align:left}th{background:#eee}</style>"
)


def _html_table(rows: list[Row]) -> str:
    """One column. Beside long texts, TensorBoard would squeeze the others to a letter's width."""
    cells = []
    for row in rows:
        shown = {k: f"{v:.3g}" if isinstance(v, float) else v for k, v in row.items()}
        del shown["question"]
        prompt, reply = shown.pop("prompt"), shown.pop("reply")
        facts = " · ".join(f"{k}: {v}" for k, v in shown.items() if v not in (None, ""))
        cells += [f"<th>{_html(facts)}</th>", f"<td>{_html(prompt)}</td>"]
        cells += [f"<td><strong>reply: </strong>{_html(reply)}</td>"]
    return f"<table>{''.join(f'<tr>{cell}</tr>' for cell in cells)}</table>"


def _html(text: str) -> str:
    escaped = html.escape(text.rstrip().expandtabs(4))
    indented = re.sub("^ +", lambda spaces: "&nbsp;" * len(spaces[0]), escaped, flags=re.M)
    return indented.replace("\n", "<br>")
