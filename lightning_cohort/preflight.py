"""Refuse a run that cannot work, before any weights load."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from lightning.pytorch.strategies import SingleDeviceStrategy

from lightning_cohort.console import warn
from lightning_cohort.data.datamodule import CohortDataModule
from lightning_cohort.errors import require
from lightning_cohort.evaluation.held_out import HeldOutSet
from lightning_cohort.hardware import DTYPES, Hardware, Replicated, Sharded
from lightning_cohort.policies.support import check_policies
from lightning_cohort.problem_checks import check_problems, overlap
from lightning_cohort.records import Problem
from lightning_cohort.tasks.teams.base import TeamTask

if TYPE_CHECKING:
    from lightning_cohort.module import CohortModule


def check_run(module: "CohortModule", data: Any, trainer: Any, training: bool) -> None:
    require(isinstance(data, CohortDataModule), "Pass a CohortDataModule as `datamodule`.")
    _check_hardware(module, trainer)
    if training:
        require(data.train_problems, "data.train is missing. Name the problems to train on.")
        require(module.cohort.trainable, "Every policy is frozen, so there is nothing to train.")
        _check_schedule(trainer, data)
        require(
            module.method._plays_games or not isinstance(module.task, TeamTask),
            f"{type(module.method).__name__} cannot train on {type(module.task).__name__}, in "
            "which several agents play. Score it under data.benchmarks.",
        )
        labeled = check_problems(
            module, HeldOutSet(data.train_problems, module.task, 1), "data.train"
        )
        data.imitation_problems  # noqa: B018  Read now, so that a fault in it shows now.
        if module.method.labels == "required":
            name = type(module.method).__name__
            require(
                labeled,
                f"{name} needs labels, and data.train has none that the task can read. Name "
                "their column under data.train.columns.answer, or use a label-free method "
                "such as CoRL or TTRL.",
            )
            unanswered = (problem for problem in data.train_problems if problem.answer is None)
            if missing := sum(module.task.label(problem) is None for problem in unanswered):
                warn(f"{missing} problems of data.train have no label, and {name} skips them.")
    else:
        require(data.held_out, "data.val is missing. Name the problems to validate on.")
    for name, held in module.held_out_sets(data).items():
        key = f"data.benchmarks.{name}" if name else "data.val"
        check_problems(module, held, key)
        if not isinstance(held.task, TeamTask) and (seen := overlap(held.problems, data)):
            warn(f"{seen} questions of {key} are in data.train too, which flatters their scores.")
    _check_models(module, trainer)


def check_questions(
    module: "CohortModule", problems: Sequence[Problem], trainer: Any, key: str = "--questions"
) -> None:
    _check_hardware(module, trainer)
    require(
        not isinstance(module.task, TeamTask),
        f"predict answers single questions, and {type(module.task).__name__} is played by a team. "
        "Use `validate` to play it, or `export` to use a policy elsewhere.",
    )
    check_problems(module, HeldOutSet(problems, module.task, 1), key)
    _check_models(module, trainer)


def _check_models(module: "CohortModule", trainer: Any) -> None:
    """This follows the checks of the data, which find out whether there are images."""
    hardware = Hardware.of(trainer)
    check_policies(module.cohort.policies, is_sharded=hardware.is_sharded, **module.base_options)
    module.rollout.check(module, hardware)


def _check_hardware(module: "CohortModule", trainer: Any) -> None:
    require(
        trainer.precision in DTYPES,
        f"trainer.precision {trainer.precision} is not supported. Use {', '.join(DTYPES)}.",
    )
    require(
        isinstance(trainer.strategy, SingleDeviceStrategy | Replicated | Sharded),
        "Several processes need CohortTrainer, with the strategy ddp or fsdp.",
    )
    quantized = [p.name for p in module.cohort.policies.values() if p.quantization]
    require(
        not (quantized and isinstance(trainer.strategy, Sharded)),
        f"trainer.strategy fsdp cannot shard the quantized base of {', '.join(quantized)}. Use "
        "ddp, or an unquantized model with no `quantization`.",
    )
    require(
        not (quantized or module.optimizer_settings.name == "adamw_8bit")
        or find_spec("bitsandbytes"),
        "A quantized base and adamw_8bit need bitsandbytes, of the `qlora` extra. Run: "
        "pip install 'bitsandbytes>=0.50'",
    )


def _check_schedule(trainer: Any, data: CohortDataModule) -> None:
    one_pass = -(-len(data.train_problems) // data.batch_size)
    require(
        trainer.max_steps > 0 and trainer.max_epochs in (None, -1),
        "Give the run's length as trainer.max_steps, with no max_epochs or fast_dev_run. One pass "
        f"over data.train is {one_pass} steps.",
    )
    require(
        trainer.gradient_clip_val is None and trainer.accumulate_grad_batches == 1,
        "In place of trainer.gradient_clip_val and accumulate_grad_batches, set "
        "model.optimizer.max_grad_norm and data.batch_size.",
    )
    require(
        isinstance(trainer.limit_val_batches, int) or trainer.limit_val_batches in (0, 1),
        "In place of a share in trainer.limit_val_batches, set data.val.limit.",
    )
    limit = trainer.limit_train_batches
    require(
        isinstance(limit, float) and limit == 1 and not trainer.overfit_batches,
        "In place of trainer.limit_train_batches or overfit_batches, set data.train.limit.",
    )
