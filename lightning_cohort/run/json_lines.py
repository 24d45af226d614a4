"""Write a JSONL file row by row, so that it can be read meanwhile."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lightning_cohort.core import ranks
from lightning_cohort.core.errors import CohortError, require


def require_new(name: str | None) -> None:
    """Refuse an --output that would overwrite something."""
    if not name or name == "-":
        return
    path = Path(name).expanduser()
    require(not path.is_dir(), f"--output {path} is a folder. Name a file.")
    taken = path.is_file() and path.stat().st_size
    require(not taken, f"{path} exists. Remove it, or name another file with --output.")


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

    ranks.on_first(lambda: append(""))
    return lambda row: ranks.on_first(
        lambda: append(json.dumps(row, ensure_ascii=False, default=str) + "\n")
    )
