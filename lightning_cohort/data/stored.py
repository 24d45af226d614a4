"""Problems that were given as an object, kept in the run folder so that a recipe can name them.

Unlike a user's file, this one is read back with no change, so a checkpoint's fingerprint holds.
"""

import base64
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from lightning_cohort.core.describe import NOT_STORED, describe
from lightning_cohort.core.errors import CohortError, first_line, require
from lightning_cohort.core.files import replacing
from lightning_cohort.records import Problem, StructuredLabel

_BYTES = "<base64>"


def write_problems(problems: Sequence[Problem], path: Path) -> None:
    with replacing(path) as draft, draft.open("w", encoding="utf-8") as file:
        for problem in problems:
            images = [
                x if isinstance(x, str) else [base64.b64encode(x).decode()] for x in problem.images
            ]
            row = vars(problem) | {"images": images}
            if isinstance(problem.answer, StructuredLabel):
                row["answer"] = [problem.answer]
            print(json.dumps(describe(_bytes_as_text(row))), file=file)


def stored_problems(stored: str) -> Iterator[Problem]:
    try:
        with Path(stored).open(encoding="utf-8") as file:
            for row in (json.loads(line, object_hook=_bytes_from_text) for line in file):
                require(
                    NOT_STORED not in str(row["fields"]),
                    f"{stored} lacks a field of {row['id']} that JSON cannot hold. Name the file "
                    "that those problems came from, or go on from Python.",
                )
                images = [x if isinstance(x, str) else base64.b64decode(*x) for x in row["images"]]
                if isinstance(row["answer"], list):
                    row["answer"] = StructuredLabel(*row["answer"])
                history = tuple(row.get("history", ()))
                yield Problem(**row | {"images": tuple(images), "history": history})
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise CohortError(
            f"Cannot read the problems that a run stored in {stored} ({first_line(error)}). If the "
            "run folder has moved, correct that path in its config.yaml."
        ) from None


def _bytes_as_text(value: Any) -> Any:
    """A column may hold an image."""
    if isinstance(value, dict):
        return {key: _bytes_as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(_bytes_as_text, value)]
    return {_BYTES: base64.b64encode(value).decode()} if isinstance(value, bytes) else value


def _bytes_from_text(value: dict[str, Any]) -> Any:
    return base64.b64decode(value[_BYTES]) if value.keys() == {_BYTES} else value
