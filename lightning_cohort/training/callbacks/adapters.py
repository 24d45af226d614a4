"""Save the final adapters, and the best ones, or snapshots if there are no labels."""

import json
import shutil
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer

from lightning_cohort.core.files import replacing
from lightning_cohort.evaluation.caveats import picked_caveat
from lightning_cohort.evaluation.conditions import conditions_at, difference
from lightning_cohort.policies.policy import Policy
from lightning_cohort.run.folder import RunFolder
from lightning_cohort.run.migrate.folders import best_conditions
from lightning_cohort.training.module import CohortModule


class SaveAdapters(Callback):
    """Picks the best adapter by a held-out score, since training rewards can rise in a collapse."""

    def __init__(self, folder: RunFolder, picks_best: bool) -> None:
        self._folder = folder
        self._picks_best = picks_best

    def on_validation_end(self, trainer: Trainer, pl_module: CohortModule) -> None:
        validated, step = pl_module.scores[""], pl_module.completed_steps
        scores = validated.compute()
        now = conditions_at(self._folder.conditions(), step)
        settings = pl_module.validation.temperature, bool(pl_module.validation.average_samples)
        key, sign = pl_module.best_metric
        for policy in pl_module.cohort.trainable:
            if (score := scores.get(f"val/{policy.name}/{key}")) is None:
                continue
            current, scored = self._folder.best / policy.name, self._folder.best_scores(policy.name)
            alike = {
                path: sign * best[key]
                for path, best in scored.items()
                if best["metric"] == key
                if not difference(best_conditions(best, now, *settings), now)
            }
            if current in scored and current not in alike:
                _copy(current, self._folder.root / f"best-until-step-{step}" / policy.name)
            # A run may return to earlier conditions, whose best adapter was set aside.
            holder = max(alike, key=alike.__getitem__, default=None)
            is_tie = holder is not None and sign * score == alike[holder]
            wins_tie = is_tie and _wins_ties(pl_module, policy)
            if holder is None or sign * score > alike[holder] or wins_tie:
                record = {
                    "step": step,
                    "metric": key,
                    key: score,
                    "decoding": str(validated.decodings[policy.name]),
                    "problems": validated.problem_count,
                    "caveats": [picked_caveat("This adapter"), *validated.held.caveats],
                    "conditions": now,
                }
                _save(policy, self._folder.best, record)
            elif holder != current:
                _copy(holder, current)

    def on_train_batch_end(self, trainer: Trainer, pl_module: CohortModule, *_: Any) -> None:
        # best/ stays empty if the reward function that picks it never gives a score.
        has_best = self._picks_best and self._folder.best.exists()
        interval = trainer.val_check_interval
        if not has_best and interval and trainer.global_step % interval == 0:
            for policy in pl_module.cohort.trainable:
                _save(policy, self._folder.snapshots / f"step-{trainer.global_step:06d}")

    def on_fit_end(self, trainer: Trainer, pl_module: CohortModule) -> None:
        for policy in pl_module.cohort.local_policies.values():
            _save(policy, self._folder.adapters)


def _wins_ties(module: CohortModule, policy: Policy) -> bool:
    """A warm start is wanted even where accuracy stays at 0, so its later adapter is the better.

    A policy that has just gone back, or is frozen, has an earlier step's weights.
    """
    now = module.completed_steps
    went_back = any(x["policy"] == policy.name and x["step"] == now for x in module.rollback.events)
    return module.method.requirements.supervised and policy.is_learning and not went_back


def _copy(adapter: Path, target: Path) -> None:
    with replacing(target) as draft:
        shutil.copytree(adapter, draft, dirs_exist_ok=True)


def _save(policy: Policy, parent: Path, score: dict[str, Any] | None = None) -> None:
    with replacing(parent / policy.name) as draft:
        policy.save_adapter(draft)
        if score is not None:
            (draft / "score.json").write_text(json.dumps(score) + "\n")
