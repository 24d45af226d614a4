"""A source of problems, as a recipe describes it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from lightning_cohort.core.errors import CohortError, require, suggest
from lightning_cohort.core.validation import validated

_ROLES = ("question", "answer", "system", "history", "images", "choices", "wrong_answers")


@validated
@dataclass
class SourceSettings:
    path: str
    split: str | None = None
    config: str | None = None
    columns: dict[str, Any] = field(default_factory=dict)
    filter: dict[str, Any] = field(default_factory=dict)
    skip: int = 0
    limit: int | None = None
    header: list[str] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        for key in ("columns", "filter"):
            require(isinstance(getattr(self, key), Mapping), f"{key} must be a mapping.")
        for key in self.columns:
            require(key in _ROLES, f"unknown key columns.{key}. {suggest(key, _ROLES)}")
        require(self.limit is None or self.limit >= 1, "limit must be at least 1.")
        require(self.skip >= 0, "skip must not be negative.")
        self.path = os.fspath(self.path)
        try:
            "text".encode("utf-8" if self.encoding is None else self.encoding)
        except (LookupError, ValueError, TypeError):
            raise CohortError(
                f"encoding is {self.encoding!r}, which is unknown. Name one of Python's text "
                "encodings, such as utf-8 or cp1252."
            ) from None

    @property
    def suffix(self) -> str:
        """Such as ".csv", also for a file that is compressed."""
        return Path(Path(self.path).name.lower().removesuffix(".gz")).suffix

    @property
    def is_json(self) -> bool:
        return self.suffix in (".json", ".jsonl", ".ndjson")

    @property
    def is_spreadsheet(self) -> bool:
        return self.suffix in (".csv", ".tsv", ".xlsx")
