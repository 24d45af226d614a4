"""Resolve a run once: from its settings and data to a frozen description, or a refusal."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, Self

from lightning_cohort.core.console import warn
from lightning_cohort.core.errors import require
from lightning_cohort.core.hardware import Hardware
from lightning_cohort.data.datamodule import CohortDataModule
from lightning_cohort.data.held_out import HeldOutSet
from lightning_cohort.evaluation.caveats import overlap_caveats
from lightning_cohort.evaluation.settings import ValidationSettings
from lightning_cohort.methods import Method
from lightning_cohort.objective.optimizer_settings import OptimizerSettings
from lightning_cohort.planning import checks, facts
from lightning_cohort.planning.export_facts import record_export_facts
from lightning_cohort.planning.problem_checks import check_problems
from lightning_cohort.policies.checks import require_bitsandbytes
from lightning_cohort.records import Problem
from lightning_cohort.rollout.collector import Collector
from lightning_cohort.rollout.engine_choice import why_not_vllm
from lightning_cohort.rollout.visible_columns import ColumnDecisions
from lightning_cohort.run import identity


class Model(Protocol):
    """What is read of a CohortModule."""

    collector: Collector
    validation: ValidationSettings
    optimizer_settings: OptimizerSettings
    micro_batch_tokens: int | None
    torch_compile: bool | None


class Schedule(NamedTuple):
    max_steps: int
    val_check_interval: float
    world_size: int


@dataclass(frozen=True, kw_only=True)
class PreparedRun:
    """What a command will do. `CohortModule.use` puts these decisions into effect.

    Attributes:
        schedule: None unless the command trains.
        micro_batch_tokens: The recipe's, which `pass_size.py` chooses if it is None.
        torch_compile: The recipe's, which `duration.py` decides if it is None.
        held_out: The sets that a validation scores, and how each is played. data.val is "".
        shown_images: The models that are given the problems' images.
        columns: Which columns hold labels, and are withheld from a label-free method's rewards.
        code: The fingerprints of the user's code, which may be edited while the command runs.
        record: What a checkpoint stores about the run, and must match to be loaded.
        step: The steps that the checkpoint has completed, after `starting_from`.
    """

    collector: Collector
    data: CohortDataModule
    hardware: Hardware
    schedule: Schedule | None
    micro_batch_tokens: int | None
    torch_compile: bool | None
    validation: ValidationSettings
    held_out: Mapping[str, HeldOutSet]
    shown_images: frozenset[str]
    columns: ColumnDecisions
    code: Mapping[str, str]
    record: Mapping[str, Any]
    updates_per_step: int
    step: int = 0

    @property
    def why_not_vllm(self) -> str | None:
        """Why transformers will sample. None if vLLM will be tried."""
        sampler = self.collector.sampler
        models = sampler.cohort.local_models
        return why_not_vllm(sampler.settings, models, self.hardware, self.shown_images)

    def starting_from(
        self, checkpoint: Mapping[str, Any] | None, allowed: Sequence[str] = ()
    ) -> Self:
        """The run as it starts from a checkpoint, or afresh. A checkpoint of another is refused.

        If the recipe leaves `average_samples` open, the checkpoint decides it.
        """
        run = self
        if checkpoint is not None:
            stored = identity.stored_record(checkpoint)
            identity.verify(stored, self.record, allowed)
            for message in stored["warnings"]:
                warn(message)
            run = replace(run, step=checkpoint["global_step"])
            if self.validation.average_samples is None and stored["validation"]["average_samples"]:
                samples = self.validation.samples or stored["validation"]["samples"]
                validation = replace(self.validation, average_samples=True, samples=samples)
                sets = _held_out(self.collector, self.data, validation, self.held_out)
                run = replace(run, validation=validation, held_out=sets)
                if self.schedule:
                    answering = record_export_facts(
                        self.collector, self.data, validation, self.hardware
                    )
                    run = replace(run, record={**run.record, "export": answering})
        elif self.schedule:  # New runs only: a resumed run keeps its policies' names.
            checks.check_policy_names(self.collector)
        if self.schedule or self.held_out:
            checks.check_team_protocols(self.collector, run.validation)
        return run

    def measurement(self, name: str, problem_count: int) -> dict[str, Any]:
        """How a held-out set is scored, whichever policies answer it."""
        return facts.measurement(self.collector, self.held_out[name], problem_count, self.code)

    def conditions(self, problem_count: int) -> dict[str, Any]:
        """All that a score on data.val depends on, besides the weights."""
        return self.measurement("", problem_count) | self.answering_facts()

    def answering_facts(self) -> dict[str, Any]:
        return facts.answering_facts(self.collector, self.code, bool(self.shown_images))


def prepare(
    model: Model,
    hardware: Hardware,
    data: CohortDataModule | None = None,
    *,
    schedule: Schedule | None = None,
    with_benchmarks: bool = False,
    questions: Mapping[str, Sequence[Problem]] | None = None,
    with_images: bool = False,
) -> PreparedRun:
    """Check a run and describe it. No weights are loaded, and no argument is changed.

    Args:
        data: The problems to validate on, and with a `schedule`, to train on.
        with_benchmarks: Score data.benchmarks as well as data.val.
        questions: New questions to answer, under the key by which an error names them.
        with_images: Expect images in questions that are not known yet.
    """
    collector, cohort = model.collector, model.collector.cohort
    columns = copy.copy(collector.columns)
    source = CohortDataModule() if data is None else data
    names = source.held_out_names(with_benchmarks)
    has_images = with_images or any(x.is_shown_images for x in cohort.policies.values())
    checks.check_judges(collector)
    if schedule:
        _check_source_of_problems(collector.method, source)
        has_images |= checks.check_training_data(collector, columns, source)
        checks.check_scoring_models(collector)
        checks.check_target_kl(collector, model.optimizer_settings)
        if model.optimizer_settings.name == "adamw_8bit":
            require_bitsandbytes("adamw_8bit")
    elif data is not None:
        require(names, "data.val is missing. Name the problems to validate on.")
    sets = _held_out(collector, source, model.validation, names)
    for held in sets.values():
        has_images |= checks.check_held_out(collector, columns, held)
    for key, problems in (questions or {}).items():
        checks.require_single_questions(collector.task, "predict")
        asked = HeldOutSet(problems, collector.task, 1)
        has_images |= check_problems(collector, columns, asked, key).has_images
    shown_images = frozenset(cohort.policies | cohort.averages if has_images else ())
    checks.check_models(collector.sampler, hardware, shown_images)
    if schedule:
        optimizer = model.optimizer_settings.name
        record = facts.training_record(collector, source, optimizer, schedule.max_steps, has_images)
        record["export"] = record_export_facts(collector, source, model.validation, hardware)
    else:
        record = facts.models_record(collector)
    return PreparedRun(
        collector=collector,
        data=source,
        hardware=hardware,
        schedule=schedule,
        micro_batch_tokens=model.micro_batch_tokens,
        torch_compile=model.torch_compile,
        validation=model.validation,
        held_out=sets,
        shown_images=shown_images,
        columns=columns.decided,
        code=facts.code_fingerprints(collector, sets.values()),
        record=record,
        updates_per_step=model.optimizer_settings.updates_per_step,
    )


def _check_source_of_problems(method: Method, data: CohortDataModule) -> None:
    name = type(method).__name__
    if method.requirements.makes_problems:
        require(
            not data.train_problems,
            f"{name} makes its own problems, and would not use data.train. Remove it from the "
            "recipe, or pass --data.train=null.",
        )
    else:
        require(
            data.train_problems,
            f"data.train is missing, and {name} does not make its own problems. Name the problems "
            "to train on.",
        )


def _held_out(
    collector: Collector,
    data: CohortDataModule,
    validation: ValidationSettings,
    names: Iterable[str],
) -> dict[str, HeldOutSet]:
    sets = {}
    for name in names:
        own, problems = data.benchmarks.get(name), data.held_out_problems(name)
        rewards = [] if own else list(collector.scoring.rewards.functions)
        task = (own and own.task) or collector.task
        held = HeldOutSet(problems, task, 1, name=name, reward_names=rewards)
        if not task.is_multi_agent:  # Different games have the same question.
            caveats = overlap_caveats(held.key, len(problems), *data.overlaps(name))
            held = replace(held, caveats=caveats)
        sets[name] = validation.applied_to(held, own)
    return sets
