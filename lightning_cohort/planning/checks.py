"""Refuse data, models or an engine that cannot work, before any weights load."""

import math
from collections.abc import Collection

from lightning_cohort.core.code import is_built_in
from lightning_cohort.core.console import warn
from lightning_cohort.core.errors import require
from lightning_cohort.core.hardware import Hardware
from lightning_cohort.data.datamodule import CohortDataModule
from lightning_cohort.data.held_out import HeldOutSet
from lightning_cohort.evaluation.settings import ValidationSettings
from lightning_cohort.objective.optimizer_settings import OptimizerSettings
from lightning_cohort.planning.problem_checks import check_problems
from lightning_cohort.planning.prompt_checks import check_prompts
from lightning_cohort.planning.reward_checks import require_assistant
from lightning_cohort.policies.checks import check_policies
from lightning_cohort.rewards import Judge
from lightning_cohort.rollout.collector import Collector
from lightning_cohort.rollout.engine_choice import check_engine
from lightning_cohort.rollout.measuring import SERVED_CANNOT_SCORE, require_same_tokenizer
from lightning_cohort.rollout.sampler import Sampler
from lightning_cohort.rollout.visible_columns import VisibleColumns
from lightning_cohort.tasks import Task


def check_training_data(
    collector: Collector, columns: VisibleColumns, data: CohortDataModule
) -> bool:
    """Returns whether the problems have images."""
    method, task, problems = collector.method, collector.training_task, data.train_problems
    name = type(method).__name__
    require(collector.cohort.trainable, "Every policy is frozen, so there is nothing to train.")
    require(
        method.requirements.multi_agent or not task.is_multi_agent,
        f"{name} cannot train on {type(task).__name__}, in which several agents play. Score it "
        "under data.benchmarks, or train on its outcome with the method GRPO.",
    )
    for served in collector.cohort.policies.keys() - collector.cohort.local_policies.keys():
        require(
            not (method.token_stats or method.requirements.token_ids or method.requirements.ema),
            f"model.policies.{served}: {name} reads each policy's tokens or weights, which a model "
            "behind `api` does not give. Load that model, or remove it.",
        )
    held = HeldOutSet(problems, task, 1, reward_names=list(collector.scoring.rewards.functions))
    found = check_problems(collector, columns, held, "data.train")
    method.check_problems(problems)
    _check_scoring_contexts(collector, held, found.has_images)
    data.imitation_problems  # noqa: B018  Read now, so that a fault in it shows now.
    if method.requirements.makes_problems:
        return False
    # A team task scores its own games, with labels or without.
    if method.labels == "required" and not (
        collector.scoring.replaces_score or task.is_multi_agent
    ):
        require(
            found.has_labels,
            f"{name} needs labels, and data.train has none that the task can read. Name their "
            "column under data.train.columns.answer, or use a label-free method such as CoRL or "
            "TTRL, or GRPO with reward_funcs.",
        )
        if missing := sum(task.label(p) is None for p in problems if p.answer is None):
            warn(f"{missing} problems of data.train have no label, and {name} skips them.")
    return found.has_images


def check_target_kl(collector: Collector, settings: OptimizerSettings) -> None:
    rates = [policy.settings.lr or settings.lr for policy in collector.cohort.trainable]
    if settings.target_kl and "auto" not in rates:
        warn("model.optimizer.target_kl has no effect, since no policy has `lr: auto`.")


def check_policy_names(collector: Collector) -> None:
    for name, members in collector.method.teams().items():
        require(
            name not in collector.cohort.policies or list(members) == [name],
            f"model.policies.{name}: {type(collector.method).__name__} has a team called '{name}', "
            "whose scores this policy's would hide. Give the policy another name.",
        )


def check_team_protocols(collector: Collector, validation: ValidationSettings) -> None:
    """A team that trains by a protocol of its own must not be scored on one-shot replies."""
    method = collector.method
    teams = [name for name in method.teams() if name not in collector.cohort.policies]
    is_own = not (is_built_in(method.teams) or is_built_in(method.rollout))
    if not (teams and is_own and is_built_in(method.answer)) or collector.task.is_multi_agent:
        return
    message = (
        f"{type(method).__name__} has its own `rollout` and the team '{teams[0]}', but no "
        "`answer`, so that team's score would not be of its protocol. Write `answer(problems, "
        "generate, teams, samples)` to play it, or remove `teams`. If the members do answer "
        "separately and vote, let `answer` return "
        "`super().answer(problems, generate, teams, samples)`."
    )
    require(validation.average_samples, message)  # Such scores are marked as sampled.
    warn(message)


def check_held_out(collector: Collector, columns: VisibleColumns, held: HeldOutSet) -> bool:
    """Returns whether the problems have images."""
    require(
        not (held.protocol and held.task.is_multi_agent),
        f"{held.key}: {type(held.task).__name__} has a protocol of its own. Remove `protocol`.",
    )
    found = check_problems(collector, columns, held, held.key)
    for caveat in held.caveats:
        warn(caveat)
    is_scored_otherwise = held.reward_names or collector.method.requirements.supervised
    takes_labels = held.task.label_kind != "none" and not held.task.is_multi_agent
    if takes_labels and not (found.has_labels or is_scored_otherwise):
        others = ", ".join(held.problems[0].fields)
        found_columns = f" Its other columns are {others}." if others else ""
        warn(
            f"{held.key} has no labels, so its accuracy cannot be measured. If a column has the "
            f"answers, name it with `columns: {{answer: NAME}}`.{found_columns}"
        )
    return found.has_images


def check_judges(collector: Collector) -> None:
    for judge in collector.scoring.rewards.functions.values():
        if isinstance(judge, Judge):
            require_assistant(collector, judge.assistant, "Judge")


def check_scoring_models(collector: Collector) -> None:
    cohort, method = collector.cohort, type(collector.method).__name__
    for use in collector.method.scoring_models():
        require(
            use.name in cohort.handles,
            f"{method} asks the model '{use.name}' for log-probs, and no policy or assistant has "
            f"that name. Correct it, or add `{use.name}: {{model: ...}}` under model.assistants.",
        )
        key = cohort.handles[use.name].recipe_key
        require(use.name in cohort.local_models, f"{key}: {SERVED_CANNOT_SCORE}")
        model = cohort.local_models[use.name]
        require(
            model.settings.frozen or not use.frozen,
            f"{key}: {method} needs this model to stay as it is. Set `frozen: true` on it, or move "
            "it to model.assistants.",
        )
        if not use.reads_tokens:
            continue
        for name in cohort.policies:
            require(
                name in cohort.local_policies,
                f"model.policies.{name}: {method} reads each policy's tokens, which a model behind "
                "`api` does not give. Load that model, or remove it.",
            )
            require_same_tokenizer(model, cohort.local_policies[name])


def _check_scoring_contexts(collector: Collector, held: HeldOutSet, has_images: bool) -> None:
    """A model that reads the policies' tokens, or their game, may have a shorter context."""
    cohort, is_game = collector.cohort, held.task.is_multi_agent
    names = [use.name for use in collector.method.scoring_models() if use.reads_tokens or is_game]
    for reader in filter(None, map(cohort.local_models.get, names)):
        room = reader.source.context_length or math.inf
        for policy in cohort.local_policies.values():
            if room < (policy.source.context_length or math.inf):
                check_prompts(collector, policy, held, "data.train", has_images, reader)


def require_single_questions(task: Task, command: str) -> None:
    require(
        not task.is_multi_agent,
        f"{command} answers single questions, and {type(task).__name__} is played by a team. Use "
        "`validate` to play it, or `export` to use a policy elsewhere.",
    )


def check_models(sampler: Sampler, hardware: Hardware, shown_images: Collection[str] = ()) -> None:
    """`shown_images` names the models that will be given images."""
    check_policies(sampler.cohort, hardware.is_sharded, shown_images)
    check_engine(sampler.settings, sampler.cohort.local_models, hardware, shown_images)
