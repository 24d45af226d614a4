"""Refuse the settings that act only on sampled replies, in a run that trains on none."""

from lightning_cohort.core.errors import require
from lightning_cohort.methods import Method
from lightning_cohort.objective.loss import LossSettings
from lightning_cohort.objective.optimizer_settings import OptimizerSettings
from lightning_cohort.rollout.settings import RolloutSettings


def check_supervised_settings(
    method: Method, rollout: RolloutSettings, loss: LossSettings, optimizer: OptimizerSettings
) -> None:
    settings = {
        "model.loss.kl_coef": loss.kl_coef,
        "model.loss.entropy_coef": loss.entropy_coef,
        "model.loss.soft_punish_cache": loss.soft_punish_cache,
        "model.rollout.max_resample_times": rollout.max_resample_times,
        "model.optimizer.target_kl": optimizer.target_kl,
    }
    given = ", ".join(key for key, value in settings.items() if value)
    require(
        not (given and method.requirements.supervised),
        f"{type(method).__name__} trains on no sampled replies, so it cannot use {given}. Remove "
        "that from the recipe.",
    )
