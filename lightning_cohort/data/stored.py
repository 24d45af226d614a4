"""Store problems that were passed as a Python object, so that the run's recipe can name them.

The file is read back with no conversion, so that a checkpoint's data fingerprint still matches.
"""

import base64
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from lightning_cohort.core.describe import NOT_STORED, describe, map_text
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
            del row["position"]
            if isinstance(problem.answer, StructuredLabel):
                row["answer"] = [problem.answer]
            print(json.dumps(describe(map_text(row, _bytes_as_text, bytes))), file=file)


def stored_problems(stored: str) -> Iterator[Problem]:
    try:
        with Path(stored).open(encoding="utf-8") as file:
            for row in (json.loads(line, object_hook=_bytes_from_text) for line in file):
                require(
                    NOT_STORED not in str(row["fields"]),
                    f"{stored} lacks a field of {row['id']} that JSON cannot hold. Name the file "
                    "that those problems came from, or resume from Python.",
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


def _bytes_as_text(value: bytes) -> dict[str, str]:
    return {_BYTES: base64.b64encode(value).decode()}


def _bytes_from_text(value: dict[str, Any]) -> Any:
    return base64.b64decode(value[_BYTES]) if value.keys() == {_BYTES} else value
