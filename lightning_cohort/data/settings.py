"""A source of problems, as a recipe describes it."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, NonNegativeInt, PositiveInt

from lightning_cohort.core.errors import CohortError, require, suggest
from lightning_cohort.core.validation import validated

_ONE_COLUMN = ("answer", "completion", "system", "history")
_ROLES = ("question", *_ONE_COLUMN, "images", "choices", "wrong_answers")
_ColumnName = Annotated[str, BeforeValidator(str)]  # YAML reads a name such as 2024 as a number.


@validated
@dataclass
class SourceSettings:
    """A file, a folder or a data set on the hub.

    Args:
        path: A file, a `datasets` folder or a hub id.
        split: The data set's split, or a workbook's sheet. Needed if there are several.
        config: The data set's configuration.
        columns: The column for each role, such as `question` or `answer`.
        filter: A condition for each column, which a row must meet.
        skip: Leave out this many rows, after the filter.
        limit: Keep at most this many rows, after `skip`.
        header: The column names, for a table that has none.
        decimal: The decimal mark of the labels.
        encoding: A text file's encoding. Null detects it.
    """

    path: str
    split: str | None = None
    config: str | None = None
    columns: dict[str, Any] = field(default_factory=dict)
    filter: dict[_ColumnName, Any] = field(default_factory=dict)
    skip: NonNegativeInt = 0
    limit: PositiveInt | None = None
    header: list[_ColumnName] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        for key, name in self.columns.items():
            require(key in _ROLES, f"unknown key columns.{key}. {suggest(key, _ROLES)}")
            require(
                key not in _ONE_COLUMN or not isinstance(name, list | dict),
                f"columns.{key} must be the name of one column.",
            )
        try:
            "text".encode("utf-8" if self.encoding is None else self.encoding)
        except (LookupError, ValueError):
            raise CohortError(
                f"encoding is {self.encoding!r}, which is unknown. Name one of Python's text "
                "encodings, such as utf-8 or cp1252."
            ) from None

    @cached_property
    def local_path(self) -> Path:
        return Path(self.path).expanduser()

    @cached_property
    def suffix(self) -> str:
        """The file's ending without any .gz, such as ".csv"."""
        return Path(Path(self.path).name.lower().removesuffix(".gz")).suffix

    @cached_property
    def is_json(self) -> bool:
        return self.suffix in (".json", ".jsonl", ".ndjson")

    @cached_property
    def is_spreadsheet(self) -> bool:
        return self.suffix in (".csv", ".tsv", ".xlsx")
