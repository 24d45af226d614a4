"""Lightning's Trainer, with a cohort's defaults and a run folder."""

import math
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from annotated_types import Ge
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.strategies import Strategy
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from pydantic import PositiveFloat, PositiveInt

from lightning_cohort.core import ranks
from lightning_cohort.core.console import say, showing, working_on
from lightning_cohort.core.errors import CohortError, require
from lightning_cohort.core.hashing import run_seed
from lightning_cohort.core.quiet import quiet
from lightning_cohort.core.screens import live_screen
from lightning_cohort.core.validation import check_plain_arguments
from lightning_cohort.data.datamodule import CohortDataModule
from lightning_cohort.data.sources import Source
from lightning_cohort.evaluation.falls import WITHOUT_SCORES
from lightning_cohort.planning.duration import announce_duration, chosen_paths
from lightning_cohort.planning.first_problem import show_first_problem
from lightning_cohort.planning.prepare import PreparedRun
from lightning_cohort.rollout.engines.transformers.engine import TransformersEngine
from lightning_cohort.run.checkpoints import VALIDATION_PENDING, AtomicCheckpointIO, read_checkpoint
from lightning_cohort.run.folder import RunFolder, claim_folder, find_checkpoint, fresh_folder
from lightning_cohort.training.callbacks.adapters import SaveAdapters
from lightning_cohort.training.callbacks.checkpoint import LastCheckpoint
from lightning_cohort.training.callbacks.early_stopping import ExplainEarlyStopping
from lightning_cohort.training.callbacks.progress import ShowProgress
from lightning_cohort.training.callbacks.record_scores import (
    RecordConditions,
    RecordScores,
    is_runs_own,
    record_rollbacks,
)
from lightning_cohort.training.defaults import hardware_arguments, has_instance
from lightning_cohort.training.loggers import opening
from lightning_cohort.training.logs import logging_to, warning_callbacks
from lightning_cohort.training.module import CohortModule
from lightning_cohort.training.outcome import print_outcome, print_validation
from lightning_cohort.training.predict import predict
from lightning_cohort.training.strategies import hardware_of


class CohortTrainer(Trainer):
    """The length of the run, its hardware and its folder.

    Lightning's other `Trainer` keys pass through, apart from those that count epochs, limit
    training batches, or accumulate or clip gradients.
    """

    callbacks: list[Callback]
    recipe: dict[str, Any] | None = None  # If None, config.yaml is built from the objects.

    def __init__(
        self,
        *,
        max_steps: Annotated[int, Ge(-1)] = -1,
        default_root_dir: str | Path | None = None,
        val_check_interval: PositiveInt | None = None,
        checkpoint_every_minutes: PositiveFloat = 10.0,
        checkpoint_every_steps: PositiveInt | None = None,
        strategy: str | Strategy = "auto",
        devices: int | list[int] | str | None = None,
        precision: str | int | None = None,
        logger: Logger | list[Logger] | bool | None = None,
        num_sanity_val_steps: int | None = -1,
        log_every_n_steps: int = 1,
        enable_checkpointing: bool = True,
        enable_progress_bar: bool = True,
        enable_model_summary: bool = False,
        log_replies: bool = True,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            max_steps: The length of the run, which `fit` requires. A step is one batch of problems.
            default_root_dir: The run folder. Null makes a new one under runs/.
            val_check_interval: Steps between validations. Null is a tenth of the run, at least 10,
                with a few earlier ones if rollback is on.
            checkpoint_every_minutes: The longest time between checkpoints, where steps allow.
            checkpoint_every_steps: Also save a checkpoint every so many steps.
            strategy: `ddp` copies the base models to each device, and `fsdp` shards them. `auto` is
                `ddp` on several devices.
            devices: A count or a list of indices. Null is 1, or every GPU with `ddp` or `fsdp`.
            precision: `32-true`, `bf16-mixed` or `16-mixed`. Null chooses by the hardware.
            logger: Lightning loggers to use beside metrics.csv and TensorBoard.
            num_sanity_val_steps: 0 skips the validation before the first step.
            log_every_n_steps: Applies only to what your own callbacks log.
            enable_checkpointing: False writes no checkpoint, so the run cannot be resumed.
            enable_progress_bar: Show a live view, or in a log a line for each step.
            enable_model_summary: Print Lightning's table of parameters.
            log_replies: Give TensorBoard, W&B and MLflow a table of some replies at each step.
        """
        given = (locals() | kwargs).items()  # A recipe cannot describe callbacks or loggers.
        plain = {k: v for k, v in given if isinstance(v, int | float | str | None)}
        self._arguments: dict[str, Any] = plain | {"devices": devices}
        check_plain_arguments(CohortTrainer.__init__, dict(given), "trainer")
        self._root = Path(default_root_dir).expanduser() if default_root_dir else None
        self._log_replies = log_replies
        self.validates_early = val_check_interval is None
        self._save_interval = (checkpoint_every_minutes, checkpoint_every_steps)
        kwargs |= hardware_arguments(strategy, devices, precision, kwargs)
        try:
            with quiet():
                super().__init__(
                    max_steps=max_steps,
                    val_check_interval=val_check_interval or max(10, max_steps // 10),
                    check_val_every_n_epoch=None,
                    inference_mode=False,  # FSDP would keep tensors that training cannot use.
                    logger=False if logger is True else logger or False,
                    log_every_n_steps=log_every_n_steps,
                    # If these are true, Lightning adds its own. If false, it refuses the user's.
                    enable_checkpointing=has_instance(kwargs.get("callbacks"), Checkpoint),
                    enable_progress_bar=has_instance(kwargs.get("callbacks"), ProgressBar),
                    enable_model_summary=enable_model_summary,
                    **kwargs,
                )
        except (MisconfigurationException, ValueError) as error:
            raise CohortError(f"trainer: {error}") from None
        is_default = type(self.strategy.checkpoint_io) is TorchCheckpointIO
        if is_default and not has_instance(kwargs.get("plugins"), TorchCheckpointIO):
            self.strategy.checkpoint_io = AtomicCheckpointIO()

    @property
    def default_root_dir(self) -> str:
        """The run folder. If none was given, `fit` makes one."""
        return str(self._root or Path.cwd())

    def fit(  # type: ignore[override]
        self, model: CohortModule, datamodule: CohortDataModule, ckpt_path: str | None = None
    ) -> None:
        """Train the cohort.

        Args:
            ckpt_path: `last` resumes the run folder's checkpoint, or starts at step 0 if it has
                none. A path starts from that checkpoint.
        """
        require(self.global_step == 0, "This trainer has been used. Make a new one for each fit.")
        with self._own_progress(), working_on("checking the recipe and the data"):
            run = model.prepare_run(self, datamodule, training=True)
        is_new = not ckpt_path or (ckpt_path == "last" and not self._has_checkpoint)
        if is_new:  # A refusal then comes before any folder is made.
            run = run.starting_from(None)
        if datamodule.train_problems:
            show_first_problem(model.collector, datamodule)
        with quiet(), self._own_progress(), ExitStack() as stack:
            self._launch(model)
            folder, start = ranks.on_first(lambda: claim_folder(self._root, ckpt_path, stack))
            self._root, validation_pending = folder.root, False
            if start:
                run, validation_pending = self._read_start(start, model, run)
            model.use(run, self)
            ranks.on_first(lambda: folder.check_files(model.cohort.local_policies))
            say(f"Run folder: {folder.root}")
            if ckpt_path:
                say(
                    f"Resuming after step {run.step}" if start else "No checkpoint yet: from step 0"
                )
            if model.validation.average_samples:
                say(
                    "`accuracy` is the mean over sampled replies in this run. To score the "
                    "answers that you would deploy, set model.validation.average_samples to false."
                )
            held_out = datamodule.val_problems if self.limit_val_batches else []
            labeled = model.task.is_multi_agent or any(
                model.task.label(problem) is not None for problem in held_out
            )
            picks_best = bool(held_out) and (labeled or not model.best_metric.needs_labels)
            if not picks_best:
                is_accuracy = model.best_metric.needs_labels
                lack = "labeled data.val, accuracy is unknown and" if is_accuracy else "data.val,"
                say(
                    f"With no {lack} no best adapter can be picked. A snapshot is kept every "
                    f"{self.val_check_interval} steps."
                )
                if model.validation.rollback and not model.method.requirements.supervised:
                    say(WITHOUT_SCORES.format("labeled" if is_accuracy else "held-out"))
            if not held_out:
                self.limit_val_batches = 0
            # Lightning's sanity check, over all the problems, is the validation before step 1.
            validates_first = self._arguments["num_sanity_val_steps"] and not start
            self.num_sanity_val_steps = math.inf if validates_first else 0
            paths = chosen_paths(run)._replace(is_compiled=model.cohort.compiles)
            announce_duration(run, paths)
            # The weights load before anything is written, so a failure leaves the folder free.
            with opening(self.loggers):
                sampler = stack.enter_context(model.sampler.running(run.hardware))
            if not run.why_not_vllm and isinstance(sampler.engine, TransformersEngine):
                announce_duration(run, paths._replace(vllm=False))
            ranks.on_first(lambda: folder.begin(run.step, self._config(model, datamodule, folder)))
            trained_by = {key: digest for key, digest in run.code.items() if key != "data.val"}
            save_status = partial(
                folder.save_status, training_data=datamodule.identity["data.train"], code=trained_by
            )
            ranks.on_first(lambda: save_status(False))
            metrics = stack.enter_context(logging_to(self, folder, run.step, self._log_replies))
            if self.early_stopping_callbacks:
                self.callbacks += [ExplainEarlyStopping()]
            if self.is_global_zero:
                saver = SaveAdapters(folder, picks_best)
                self.callbacks += [RecordConditions(folder), saver]
                self.callbacks += [RecordScores(folder), record_rollbacks(folder, model.rollback)]
                self.callbacks += warning_callbacks(folder, metrics)
                if self._arguments["enable_progress_bar"]:
                    screen = None if self.progress_bar_callback else live_screen()
                    progress = ShowProgress(folder, metrics.rows, screen)
                    self.callbacks += [progress]
                    stack.enter_context(progress.watching(self, model))
            options: dict[str, Any] = {
                "datamodule": datamodule,
                "ckpt_path": start,
                "weights_only": True,
            }
            if validation_pending and held_out:
                super().validate(model, verbose=False, **options)
            without_checkpoints = list(self.callbacks)
            if self._arguments["enable_checkpointing"]:
                last = LastCheckpoint(folder.checkpoint, *self._save_interval, validation_pending)
                self.callbacks += last.callbacks
            super().fit(model, **options)
            if model.rollback.owes_validation:
                self.callbacks = without_checkpoints
                super().validate(model, datamodule=datamodule, verbose=False)
            if self.is_global_zero:
                if reason := model.stall.reason:
                    folder.save_warning(self.global_step, reason)
                save_status(True)
        if self.is_global_zero:
            print_outcome(model, folder, metrics.rows)

    def validate(  # type: ignore[override]
        self,
        model: CohortModule,
        datamodule: CohortDataModule,
        ckpt_path: str | None = None,
        compare: bool = False,
    ) -> Any:
        """Score each policy and team on data.val and data.benchmarks.

        Args:
            ckpt_path: A checkpoint, or `last` for the run folder's. Without one, the policies
                are scored as the recipe starts them.
            compare: Score both the start and the checkpoint, and give the paired difference.
        """
        require(
            ckpt_path or not compare, "--compare needs a --ckpt_path to compare with the start."
        )
        require(
            not (compare and model.completed_steps),
            "compare needs a new module, whose policies are still as the recipe starts them.",
        )
        with quiet(), self._own_progress(), ExitStack() as stack:
            run = model.prepare_run(self, datamodule, training=False, with_benchmarks=True)
            start = find_checkpoint(self._root, ckpt_path)
            run = self._read_start(start, model, run)[0] if start else run.starting_from(None)
            model.use(run, self)
            self._launch(model)
            with opening(self.loggers):
                stack.enter_context(model.sampler.running(run.hardware))
            parent = RunFolder(self._root or Path("runs"))
            folder = RunFolder(ranks.on_first(lambda: fresh_folder(parent.validations)))
            stack.enter_context(logging_to(self, folder, 0, self._log_replies))
            recorder = RecordScores(folder, is_runs_own(model, parent, start))
            if self.is_global_zero:
                self.callbacks += [recorder]
            checkpoints = [None, start] if compare else [start]
            for path in checkpoints:
                results = super().validate(
                    model, datamodule=datamodule, ckpt_path=path, verbose=False, weights_only=True
                )
            if self.is_global_zero:
                print_validation(model, recorder.recorded)
        say(f"Scores and transcripts: {folder.root}")
        return results

    def predict(  # type: ignore[override]
        self,
        model: CohortModule,
        questions: Source,
        output: str | None = None,
        ckpt_path: str | None = None,
        team: str | None = None,
        samples: int | None = None,
    ) -> list[dict[str, Any]]:
        """Answer new questions, as the method deploys its policies.

        Args:
            questions: A file, or any other source that data.val takes.
            output: A new JSONL file, which is written as the answers come.
            ckpt_path: A checkpoint, or `last` for the run folder's. Without one, the policies
                answer as the recipe starts them.
            team: A policy, or a team that `validate` lists. Null is the best on data.val.
            samples: Replies to vote over. Null is 1, or a group from each member of an ensemble.
        """
        hardware, path = hardware_of(self), find_checkpoint(self._root, ckpt_path)
        self._launch(model)
        plugin = self.strategy.checkpoint_io
        with self._own_progress():
            return predict(model, hardware, questions, path, output, team, samples, plugin)

    @quiet()
    def plan(self, model: CohortModule, datamodule: CohortDataModule) -> PreparedRun:
        """The run that `fit` would make, with its benchmarks checked too. Nothing is written."""
        run = model.prepare_run(self, datamodule, training=True, with_benchmarks=True)
        return run if self._has_checkpoint else run.starting_from(None)

    @quiet()
    def _launch(self, model: CohortModule) -> None:
        """Start the other ranks earlier than Lightning would, so that they can share a folder."""
        self.strategy.connect(model)
        if self.strategy.launcher is not None:
            self.strategy.launcher.launch(lambda: None, trainer=self)
        self.strategy.setup_environment()

    def _own_progress(self) -> AbstractContextManager[None]:
        """Hide the progress of the block's work, unless it is wanted and nothing else shows any."""
        is_wanted = self._arguments["enable_progress_bar"] and not self.progress_bar_callback
        return nullcontext() if is_wanted and self.is_global_zero else showing(None)

    @property
    def _has_checkpoint(self) -> bool:
        return self._root is not None and RunFolder(self._root).checkpoint.exists()

    def _read_start(
        self, path: Path, model: CohortModule, run: PreparedRun
    ) -> tuple[PreparedRun, bool]:
        """The run as it starts from a checkpoint, and whether that is still to be validated."""
        checkpoint = read_checkpoint(path, self.strategy.checkpoint_io)
        is_pending = checkpoint.get(VALIDATION_PENDING, False)
        return run.starting_from(checkpoint, model.allow_changes), is_pending

    def _config(
        self, model: CohortModule, data: CohortDataModule, folder: RunFolder
    ) -> dict[str, Any]:
        """The contents of config.yaml."""
        recipe = self.recipe or {
            "seed_everything": run_seed(),
            "trainer": dict(self._arguments),
            "model": model.recipe(),
            "data": data.recipe(folder.data),
        }
        recipe["trainer"] |= {"default_root_dir": str(folder.root), "precision": self.precision}
        validation, given = model.validation, recipe["model"]["validation"]
        samples = {"samples": validation.samples} if validation.average_samples else {}
        averages = {"average_samples": bool(validation.average_samples)}
        recipe["model"]["validation"] = samples | given | samples | averages
        return recipe
