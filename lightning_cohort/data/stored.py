"""Problems that were given as a Python list, kept in the run folder so that a recipe can name them.

Unlike a user's file, this one is read back with no change, so a checkpoint's fingerprint holds.
"""

import base64
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from lightning_cohort.core.describe import NOT_STORED, describe
from lightning_cohort.core.errors import CohortError, first_line, require
from lightning_cohort.core.files import replacing
from lightning_cohort.records import Problem


def write_problems(problems: Sequence[Problem], path: Path) -> None:
    with replacing(path) as draft, draft.open("w", encoding="utf-8") as file:
        for problem in problems:
            images = [
                x if isinstance(x, str) else [base64.b64encode(x).decode()] for x in problem.images
            ]
            print(json.dumps(describe(vars(problem) | {"images": images})), file=file)


def stored_problems(stored: str) -> Iterator[Problem]:
    try:
        with Path(stored).open(encoding="utf-8") as file:
            for row in map(json.loads, file):
                require(
                    NOT_STORED not in str(row["fields"]),
                    f"{stored} lacks a field of {row['id']} that JSON cannot hold. Name the file "
                    "that those problems came from, or go on from Python.",
                )
                images = [x if isinstance(x, str) else base64.b64decode(*x) for x in row["images"]]
                yield Problem(**row | {"images": tuple(images)})
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise CohortError(
            f"Cannot read the problems that a run stored in {stored} ({first_line(error)}). If the "
            "run folder has moved, correct that path in its config.yaml."
        ) from None
