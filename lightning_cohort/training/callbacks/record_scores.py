"""Store each validation's conditions, scores by problem and rollbacks in the run folder."""

from math import prod
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.callbacks import LambdaCallback

from lightning_cohort.core.alike import differences, flatten
from lightning_cohort.core.describe import describe
from lightning_cohort.core.errors import CohortError
from lightning_cohort.core.masking import masked
from lightning_cohort.evaluation.conditions import conditions_at
from lightning_cohort.policies.settings import PolicySettings
from lightning_cohort.run.folder import RunFolder, read_recipe
from lightning_cohort.run.saved_recipe import relocated
from lightning_cohort.run.scores import Scores
from lightning_cohort.training.module import CohortModule
from lightning_cohort.training.rollback import Rollback


class RecordConditions(Callback):
    """Writes before the scores are logged, so that no score stands without its conditions."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: CohortModule) -> None:
        history, step = self._folder.conditions(), pl_module.completed_steps
        now = pl_module.prepared.conditions(pl_module.scores[""].problem_count)
        if conditions_at(history, step) != now:
            self._folder.save_conditions({**history, step: now})


class RecordScores(Callback):
    """`recorded` has each set's scores, from the last two validations."""

    def __init__(self, folder: RunFolder, is_own: bool = True) -> None:
        self._folder, self._is_own = folder, is_own
        self.recorded: list[dict[str, Scores]] = []

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: CohortModule) -> None:
        self.recorded = [*self.recorded[-1:], {}]
        for name, scored in pl_module.scores.items():
            clusters, values = scored.by_problem()
            scores = self.recorded[-1][name] = Scores(
                scored.held.prefix,
                pl_module.completed_steps,
                self._is_own,
                pl_module.prepared.measurement(name, scored.problem_count),
                pl_module.prepared.answering_facts(),
                clusters,
                values,
                list(pl_module.method.teams()),
                scored.decodings,
                list(scored.held.caveats),
                pl_module.best_metric.key,
                bool(pl_module.validation.average_samples),
                {} if name else _picked_among(pl_module),
            )
            scores.write(self._folder.scores)


def _picked_among(module: CohortModule) -> dict[str, int]:
    picked = module.rollback.picked_among
    counts = {team: prod(picked.get(x, 1) for x in set(own)) for team, own in module.teams.items()}
    return {team: count for team, count in counts.items() if count > 1}


def record_rollbacks(folder: RunFolder, rollback: Rollback) -> Callback:
    """A callback that keeps rollbacks.jsonl in step with the checkpoint."""

    def write(*_: Any) -> None:
        folder.save_rollbacks(rollback.events)

    return LambdaCallback(
        on_train_start=write, on_validation_end=write, on_save_checkpoint=write, on_fit_end=write
    )


def is_runs_own(module: CohortModule, run: RunFolder, checkpoint: Path | None) -> bool:
    """Whether `validate` is scoring the run's start or last checkpoint, with nothing changed."""
    if checkpoint and checkpoint.resolve() != run.checkpoint.resolve():
        return False
    if not run.config.exists():
        return True
    now, defaults = module.recipe(), describe(PolicySettings(model=""))
    try:
        then = masked(relocated(read_recipe(run.config), run.root))["model"]
        policies = {
            name: defaults | own | ({"frozen": True} if own.get("api") else {})
            for name, own in then["policies"].items()
        }
        for name, policy in module.cohort.local_policies.items():
            if policy.chat.template.text:  # The setting has no effect on such a model.
                policies[name]["prompt_format"] = policy.settings.prompt_format
        return not (
            run.changed_variables([then["policies"], then["method"]])
            or differences(flatten(policies), flatten(now["policies"]))
            or differences(flatten(then["method"]), flatten(now["method"]), shared_only=True)
        )
    except (CohortError, KeyError, TypeError, AttributeError):  # The recipe was edited by hand.
        return False
