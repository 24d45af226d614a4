"""The helpers that the built-in methods and tasks use, and that yours may use too."""

import re
from collections.abc import Callable
from typing import TypeVar

from lightning_cohort.core.callables import CallableSpec
from lightning_cohort.core.chats import extended as extend_prompt
from lightning_cohort.core.console import warn
from lightning_cohort.core.errors import CohortError, require, suggest
from lightning_cohort.core.hashing import derive_seed, fingerprint, split_of
from lightning_cohort.core.literals import parsed_cell
from lightning_cohort.core.validation import validated
from lightning_cohort.objective.advantages import group_advantages

__all__ = [
    "CallableSpec",
    "CohortError",
    "derive_seed",
    "extend_prompt",
    "fingerprint",
    "group_advantages",
    "on_first_rank",
    "parsed_cell",
    "require",
    "split_of",
    "standing_alone",
    "suggest",
    "validated",
    "warn",
]

T = TypeVar("T")


def on_first_rank(work: Callable[[], T]) -> T:
    """Call `work` on rank 0 only, and return its result on every rank. All ranks must call this."""
    from lightning_cohort.core import ranks  # Imports torch, which grading does not need.

    return ranks.on_first(work)


def standing_alone(pattern: str) -> re.Pattern[str]:
    """The pattern outside any longer word or number. Only a single letter keeps its case."""
    flags = re.IGNORECASE if len(pattern) > 1 else re.NOFLAG
    # In ASCII's terms, since Chinese and Japanese put no space around a number.
    return re.compile(rf"(?a:(?<![\w.]))(?:{pattern})(?a:(?!\w|[.,]\d))", flags)
