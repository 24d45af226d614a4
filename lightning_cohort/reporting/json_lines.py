"""A JSONL file that can be read while it grows."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lightning_cohort import ranks
from lightning_cohort.errors import CohortError, require


def json_lines(name: str | None) -> Callable[[Any], None]:
    """Return a function that adds a row. With no name it does nothing, and "-" is stdout."""
    path = Path(name or "").expanduser()

    def append(text: str) -> None:
        if name == "-":
            print(text, end="", flush=True)
        elif name:
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("a", encoding="utf-8") as file:
                    file.write(text)
            except OSError as error:
                raise CohortError(f"Cannot write {path}: {error.strerror}.") from None

    def begin() -> None:
        taken = name and name != "-" and path.is_file() and path.stat().st_size
        require(not taken, f"{path} exists. Remove it, or name another file with --output.")
        append("")

    ranks.on_first(begin)
    return lambda row: ranks.on_first(lambda: append(json.dumps(row, ensure_ascii=False) + "\n"))
