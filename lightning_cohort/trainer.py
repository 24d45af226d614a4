"""Lightning's Trainer, with a run folder."""

import logging
import math
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.loggers import Logger, TensorBoardLogger
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from transformers.utils import logging as transformers_logging

from lightning_cohort import identity
from lightning_cohort.console import say
from lightning_cohort.errors import CohortError, require
from lightning_cohort.preflight import check_run
from lightning_cohort.reporting.metrics_file import MetricsFile
from lightning_cohort.reporting.summary import StepLines, score_table
from lightning_cohort.reporting.transcripts import Transcripts
from lightning_cohort.run.checkpoints import AtomicCheckpointIO, LastCheckpoint, read_checkpoint
from lightning_cohort.run.folder import RunFolder, fresh_folder
from lightning_cohort.run.keeper import AdapterKeeper, best_score


class CohortTrainer(Trainer):
    """The length of the run, its hardware and its folder."""

    callbacks: list[Callback]

    def __init__(
        self,
        *,
        max_steps: int = -1,
        default_root_dir: str | Path | None = None,
        val_check_interval: int | None = None,
        checkpoint_every_minutes: float = 10.0,
        checkpoint_every_steps: int | None = None,
        devices: int | list[int] | str = 1,
        precision: str | int | None = None,
        logger: Logger | list[Logger] | bool | None = None,
        num_sanity_val_steps: int = -1,
        log_every_n_steps: int = 1,
        enable_checkpointing: bool = True,
        enable_progress_bar: bool = True,
        enable_model_summary: bool = False,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            max_steps: The length of the run. A step is one batch of problems.
            default_root_dir: The run folder. Null makes a new one under runs/.
            val_check_interval: Steps between validations. Null is a tenth of the run, at least 10.
            checkpoint_every_minutes: The longest time between checkpoints, where steps allow.
            checkpoint_every_steps: Also save a checkpoint every so many steps.
            devices: 1, or a list with the index of the GPU to use.
            precision: 32-true or bf16-mixed. Null is bf16-mixed on a GPU that has it.
            logger: Lightning loggers to use beside metrics.csv and TensorBoard.
            num_sanity_val_steps: 0 skips the validation before the first step.
            log_every_n_steps: For what your own callbacks log. Ours are logged at every step.
            enable_checkpointing: False writes no checkpoint, so the run cannot be resumed.
            enable_progress_bar: Print a line for each step.
            enable_model_summary: Print Lightning's table of parameters.
        """
        for key, steps in (
            ("val_check_interval", val_check_interval),
            ("checkpoint_every_steps", checkpoint_every_steps),
        ):
            require(
                steps is None or (isinstance(steps, int) and steps >= 1),
                f"trainer.{key} must be a number of steps, 1 or more.",
            )
        require(checkpoint_every_minutes > 0, "trainer.checkpoint_every_minutes must be above 0.")
        self._root = Path(default_root_dir).expanduser() if default_root_dir else None
        self._cadence = (checkpoint_every_minutes, checkpoint_every_steps)
        self._saves_checkpoints = enable_checkpointing
        self._prints_steps = enable_progress_bar
        self._validates_first = num_sanity_val_steps != 0
        self.recipe: Callable[[], str] | None = None  # The command line's, for config.yaml.
        chosen: Any = precision or _default_precision(kwargs.get("accelerator", "auto"))
        try:
            with _quiet():
                super().__init__(
                    max_steps=max_steps,
                    default_root_dir=self._root,
                    val_check_interval=val_check_interval or max(10, max_steps // 10),
                    check_val_every_n_epoch=None,
                    devices=devices,
                    precision=chosen,
                    logger=False if logger is True else logger or False,
                    log_every_n_steps=log_every_n_steps,
                    enable_checkpointing=_has(kwargs.get("callbacks"), Checkpoint),
                    enable_progress_bar=_has(kwargs.get("callbacks"), ProgressBar),
                    enable_model_summary=enable_model_summary,
                    enable_autolog_hparams=False,
                    **kwargs,
                )
        except (MisconfigurationException, ValueError) as error:
            raise CohortError(f"trainer: {error}") from None
        self.strategy.checkpoint_io = AtomicCheckpointIO()

    def fit(self, model: Any, datamodule: Any, ckpt_path: str | None = None) -> None:  # type: ignore[override]
        """Train the cohort.

        Args:
            ckpt_path: `last` resumes the run folder's checkpoint, or starts at step 0 if it has
                none. A path starts from that checkpoint.
        """
        require(self.global_step == 0, "This trainer has been used. Make a new one for each fit.")
        check_run(model, datamodule, self, training=True)
        folder = RunFolder(self._root or fresh_folder(Path("runs")))
        self._root = folder.root
        self._default_root_dir = str(folder.root)
        with folder.locked():
            start = folder.starting_point(ckpt_path)
            step = self._verified_step(start, model, datamodule, training=True)
            say(f"Run folder: {folder.root}")
            if ckpt_path:
                say(f"Resuming after step {step}" if start else "No checkpoint yet: from step 0")
            labeled = any(model.task.label(p) is not None for p in datamodule.val_problems)
            if not labeled:
                say(
                    "With no labeled data.val, accuracy is unknown and no best adapter can be "
                    f"picked. A snapshot is kept every {self.val_check_interval} steps."
                )
            if not datamodule.val_problems:
                self.limit_val_batches = 0
            # Lightning's sanity check, over all the problems, is the validation before step 1.
            self.num_sanity_val_steps = math.inf if self._validates_first and not start else 0
            keepers: list[Callback] = [AdapterKeeper(folder, labeled)]
            if self._prints_steps:
                keepers.append(StepLines())
            if self._saves_checkpoints:
                keepers.append(LastCheckpoint(folder.checkpoint, *self._cadence))
            with _quiet():
                self._load(model)
                folder.rewind(step)
                if self.recipe is not None:
                    folder.save_recipe(self.recipe(), step)
                with self._reporting(folder, step, keepers) as metrics:
                    super().fit(model, datamodule=datamodule, ckpt_path=start, weights_only=True)
        self._print_outcome(model, folder, metrics)

    def validate(self, model: Any, datamodule: Any, ckpt_path: str | None = None) -> Any:  # type: ignore[override]
        """Score each policy on the held-out problems.

        Args:
            ckpt_path: A checkpoint, or `last` for the run folder's. Without one, the policies
                are scored as the recipe starts them.
        """
        check_run(model, datamodule, self, training=False)
        start = None
        if ckpt_path == "last":
            require(self._root, "--ckpt_path last needs the run's --trainer.default_root_dir.")
            start = RunFolder(self._root or Path()).checkpoint
        elif ckpt_path:
            start = Path(ckpt_path).expanduser()
        step = self._verified_step(start, model, datamodule, training=False)
        with _quiet():
            self._load(model)
            folder = RunFolder(fresh_folder((self._root or Path("runs")) / "validations"))
            with self._reporting(folder, 0, []):
                results = super().validate(
                    model, datamodule=datamodule, ckpt_path=start, verbose=False, weights_only=True
                )
        scores = {f"step {step}" if start else "": model.held_out.compute()}
        print(score_table(scores, list(model.cohort.policies), model.validation.samples))
        say(f"Scores and transcripts: {folder.root}")
        return results

    def _load(self, model: Any) -> None:
        """Load the weights before anything is written, so that a failure leaves the folder free."""
        model.trainer = self
        model.configure_model()

    def _verified_step(self, path: Path | None, model: Any, data: Any, training: bool) -> int:
        if path is None:
            return 0
        checkpoint = read_checkpoint(path)
        identity.verify(checkpoint, model, data, self, training)
        return checkpoint["global_step"]

    @contextmanager
    def _reporting(
        self, folder: RunFolder, step: int, keepers: list[Callback]
    ) -> Iterator[MetricsFile]:
        metrics = MetricsFile(folder.metrics, step)
        board = TensorBoardLogger(
            folder.tensorboard, name="", version="", default_hp_metric=False, purge_step=step + 1
        )
        loggers, callbacks = self.loggers, self.callbacks
        self.loggers = [*loggers, metrics, board]
        self.callbacks = [*callbacks, Transcripts(folder.transcripts), *keepers]
        try:
            yield metrics
        finally:
            self.loggers, self.callbacks = loggers, callbacks

    def _print_outcome(self, model: Any, folder: RunFolder, metrics: MetricsFile) -> None:
        names = list(model.cohort.policies)
        steps = [n for n, row in sorted(metrics.rows.items()) if f"val/{names[0]}/answered" in row]
        shown = {f"step {n}": metrics.rows[n] for n in steps[:1] + steps[-1:]}
        if shown:
            print(score_table(shown, names, model.validation.samples))
        print(f"Final adapters: {folder.adapters}")
        for name in names:
            if best := best_score(folder, name):
                print(
                    f"Best of {name}: pass@1 {best['accuracy']:.3f} at step {best['step']}, "
                    f"in {folder.best / name}"
                )
        if not folder.best.exists():
            print("Accuracy is unknown: data.val has no labels. A rising reward is no proof of it.")


def _has(callbacks: Any, kind: type) -> bool:
    """Lightning adds its own callback of a kind unless told not to, and then refuses the user's."""
    return any(
        isinstance(c, kind) for c in (callbacks if isinstance(callbacks, list) else [callbacks])
    )


def _default_precision(accelerator: str) -> str:
    # Older cards report bf16 but emulate it, so go by compute capability.
    on_gpu = accelerator in ("auto", "gpu", "cuda") and torch.cuda.is_available()
    return "bf16-mixed" if on_gpu and torch.cuda.get_device_capability()[0] >= 8 else "32-true"


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide the libraries' notices and tips. Their warnings about the user's own choices stay."""
    loggers = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    levels = [logger.level for logger in loggers]
    verbosity = transformers_logging.get_verbosity()
    for logger in loggers:
        logger.setLevel(logging.WARNING)
    transformers_logging.set_verbosity_error()
    bars = transformers_logging.is_progress_bar_enabled() and not sys.stderr.isatty()
    if bars:  # In a log, a bar is a screenful of lines.
        transformers_logging.disable_progress_bar()
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", category=FutureWarning, module="lightning")
            yield
    finally:
        transformers_logging.set_verbosity(verbosity)
        if bars:
            transformers_logging.enable_progress_bar()
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
