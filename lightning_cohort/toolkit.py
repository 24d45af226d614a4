"""The helpers that the built-in methods and tasks use, and that yours may use too."""

from lightning_cohort.core.callables import CallableSpec
from lightning_cohort.core.console import warn
from lightning_cohort.core.errors import CohortError, require, suggest
from lightning_cohort.core.hashing import derive_seed, fingerprint
from lightning_cohort.core.ranks import on_first as on_first_rank
from lightning_cohort.core.validation import validated
from lightning_cohort.objective.advantages import group_advantages

__all__ = [
    "CallableSpec",
    "CohortError",
    "derive_seed",
    "fingerprint",
    "group_advantages",
    "on_first_rank",
    "require",
    "suggest",
    "validated",
    "warn",
]
