"""Lightning's Trainer, with a run folder."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import SLURMEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from lightning_cohort import identity, ranks
from lightning_cohort.console import say, warn
from lightning_cohort.data.datamodule import with_benchmarks
from lightning_cohort.data.sources import read_source
from lightning_cohort.errors import CohortError, require
from lightning_cohort.evaluation.health import DeclineWarnings
from lightning_cohort.evaluation.predictions import pick_team, predictions
from lightning_cohort.hardware import Hardware, trainer_options
from lightning_cohort.preflight import check_questions, check_run
from lightning_cohort.quiet import quiet
from lightning_cohort.reporting.json_lines import json_lines, require_new
from lightning_cohort.reporting.summary import StepLines, print_outcome, print_validation
from lightning_cohort.reporting.writers import writing_to
from lightning_cohort.rollout.duration import warn_if_it_takes_days
from lightning_cohort.run.checkpoints import (
    AtomicCheckpointIO,
    LastCheckpoint,
    read_checkpoint,
    read_start,
)
from lightning_cohort.run.folder import RunFolder, claim_folder, fresh_folder
from lightning_cohort.run.interruption import StopOnSignal
from lightning_cohort.run.keeper import AdapterKeeper
from lightning_cohort.serving import join_ranks, loaded, serving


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
        strategy: str = "auto",
        devices: int | list[int] | str | None = None,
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
            strategy: ddp copies the bases to each device, and fsdp shards them.
            devices: A count or a list of indices. Null is 1, or every GPU with ddp or fsdp.
            precision: 32-true, bf16-mixed or 16-mixed. Null goes by the hardware.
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
        self.is_precision_given = precision is not None
        self._cadence = (checkpoint_every_minutes, checkpoint_every_steps)
        self._saves_checkpoints = enable_checkpointing
        self._prints_steps = enable_progress_bar
        self._validates_first = num_sanity_val_steps != 0
        self.recipe: Callable[[], str] | None = None  # The command line's, for config.yaml.
        hardware = trainer_options(strategy, devices, precision, kwargs)
        if plugins := hardware.pop("plugins", None):
            require(
                not kwargs.get("plugins"), "trainer.plugins cannot be set with 16-mixed on a CPU."
            )
            kwargs["plugins"] = plugins
        try:
            with quiet():
                super().__init__(
                    max_steps=max_steps,
                    default_root_dir=self._root,
                    val_check_interval=val_check_interval or max(10, max_steps // 10),
                    check_val_every_n_epoch=None,
                    strategy=hardware["strategy"],
                    devices=hardware["devices"],
                    precision=hardware["precision"],
                    use_distributed_sampler=False,
                    inference_mode=False,  # FSDP would keep tensors that training cannot use.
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
        if isinstance(cluster := self._accelerator_connector.cluster_environment, SLURMEnvironment):
            cluster.auto_requeue = False  # It would save in the middle of a step.

    def fit(self, model: Any, datamodule: Any, ckpt_path: str | None = None) -> None:  # type: ignore[override]
        """Train the cohort.

        Args:
            ckpt_path: `last` resumes the run folder's checkpoint, or starts at step 0 if it has
                none. A path starts from that checkpoint.
        """
        require(self.global_step == 0, "This trainer has been used. Make a new one for each fit.")
        check_run(model, datamodule, self, training=True)
        hardware = Hardware.of(self)
        if not (plans_vllm := model.rollout.plans_vllm(model, hardware)):
            warn_if_it_takes_days(model, datamodule, self, hardware)
        with quiet(), ExitStack() as stack:
            join_ranks(self, model)
            folder, start = ranks.on_first(lambda: claim_folder(self._root, ckpt_path, stack))
            self._root, self._default_root_dir = folder.root, str(folder.root)
            step, owes_validation = read_start(start, model, datamodule, self, training=True)
            say(f"Run folder: {folder.root}")
            if ckpt_path:
                say(f"Resuming after step {step}" if start else "No checkpoint yet: from step 0")
            held_out = datamodule.val_problems if self.limit_val_batches else []
            labeled = any(model.task.label(problem) is not None for problem in held_out)
            if not labeled:
                say(
                    "With no labeled data.val, accuracy is unknown and no best adapter can be "
                    f"picked. A snapshot is kept every {self.val_check_interval} steps."
                )
            if not held_out:
                self.limit_val_batches = 0
            # Lightning's sanity check, over all the problems, is the validation before step 1.
            self.num_sanity_val_steps = math.inf if self._validates_first and not start else 0
            stack.enter_context(loaded(model))
            if plans_vllm and not model.rollout.is_running_vllm:
                warn_if_it_takes_days(model, datamodule, self, hardware)
            ranks.on_first(lambda: folder.begin(step, self.recipe and self.recipe()))
            writers: list[Callback] = [AdapterKeeper(folder, labeled)]
            if self._prints_steps:
                writers.append(StepLines())
            metrics = stack.enter_context(writing_to(self, folder, step, writers))
            if metrics is not None:
                self.callbacks.append(DeclineWarnings(metrics.rows))
            options = {"datamodule": datamodule, "ckpt_path": start, "weights_only": True}
            self.callbacks.append(StopOnSignal())
            if owes_validation and held_out:
                super().validate(model, verbose=False, **options)
            if self._saves_checkpoints:
                self.callbacks.append(LastCheckpoint(folder.checkpoint, *self._cadence))
            super().fit(model, **options)
        if metrics is not None:
            print_outcome(model, folder, metrics.rows)

    def validate(  # type: ignore[override]
        self, model: Any, datamodule: Any, ckpt_path: str | None = None, compare: bool = False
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
        with quiet(), ExitStack() as stack:
            stack.enter_context(with_benchmarks(datamodule))
            check_run(model, datamodule, self, training=False)
            start = self._find_checkpoint(ckpt_path)
            step, _ = read_start(start, model, datamodule, self, training=False)
            join_ranks(self, model)
            stack.enter_context(loaded(model))
            parent = (self._root or Path("runs")) / "validations"
            folder = RunFolder(ranks.on_first(lambda: fresh_folder(parent)))
            stack.enter_context(writing_to(self, folder, 0, []))
            self.callbacks.append(StopOnSignal())
            starts: dict[str, Path | None] = {"start": None} if compare else {}
            starts[f"step {step}" if start else "no checkpoint"] = start
            scores = {}
            for label, path in starts.items():
                results = super().validate(
                    model, datamodule=datamodule, ckpt_path=path, verbose=False, weights_only=True
                )
                scores[label] = model.scores
            if self.is_global_zero:
                print_validation(model, scores)
        say(f"Scores and transcripts: {folder.root}")
        return results

    def predict(  # type: ignore[override]
        self,
        model: Any,
        questions: Any,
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
            team: A policy, or a team that `validate` lists. Null is the method's best on data.val.
            samples: Replies to vote over. Null is 1, or a group from each member of an ensemble.
        """
        require(samples is None or samples >= 1, "--samples must be at least 1.")
        require_new(output)
        problems = read_source(questions, "--questions")
        check_questions(model, problems, self)
        start, scores = self._find_checkpoint(ckpt_path), {}
        checkpoint = start and read_checkpoint(start)
        if start and checkpoint:
            identity.verify(checkpoint, model, None, self, training=False)
            scores = RunFolder(start.parent.parent).scores_at(checkpoint["global_step"])
        else:
            warn("No --ckpt_path is given, so the policies answer as the recipe starts them.")
        team = pick_team(model, team, scores)
        rows = []
        with serving(self, model, checkpoint and checkpoint["state_dict"]):
            write = json_lines(output)
            for row in predictions(model, problems, team, samples):
                write(row)
                rows.append(row)
        return rows

    def _find_checkpoint(self, ckpt_path: str | None) -> Path | None:
        if ckpt_path == "last":
            require(self._root, "--ckpt_path last needs the run's --trainer.default_root_dir.")
            return RunFolder(self._root or Path()).checkpoint
        return Path(ckpt_path).expanduser() if ckpt_path else None


def _has(callbacks: Any, kind: type) -> bool:
    """Lightning adds its own callback of a kind unless told not to, and then refuses the user's."""
    return any(
        isinstance(c, kind) for c in (callbacks if isinstance(callbacks, list) else [callbacks])
    )
