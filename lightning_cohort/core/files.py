"""Write files and folders so that a reader never finds half of one."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lightning_cohort.core.errors import CohortError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a place to write a file or folder, which becomes `path` if the block succeeds."""
    temporary, old = (path.with_name(f".{path.name}.{end}") for end in ("partial", "old"))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        remove(temporary)
        yield temporary
        for written in temporary.iterdir() if temporary.is_dir() else [temporary]:
            with written.open("rb+") as file:
                os.fsync(file.fileno())
        if path.is_dir():  # A folder cannot be renamed over another.
            remove(old)
            path.rename(old)
        temporary.replace(path)
        remove(old)
    except OSError as error:
        raise CohortError(
            f"Cannot write {path}: {error.strerror}. An earlier copy is unchanged."
        ) from None
    finally:
        remove(temporary)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    elif path.exists():
        path.unlink()
