"""A program's scratch folder, which is removed whatever the program leaves in it."""

import itertools
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def scratch_folder() -> Iterator[Path]:
    outer = Path(tempfile.mkdtemp(prefix="cohort-code-"))
    try:
        (outer / "scratch").mkdir()
        yield outer / "scratch"
    finally:
        _empty(outer)
        with suppress(OSError):
            outer.rmdir()


def _empty(outer: Path) -> None:
    """Move each entry up into `outer` before looking at it.

    So no depth exceeds the recursion limit or the longest path, and a program that is still dying
    cannot swap a folder for a link to the user's files.
    """
    pending, numbers = list(outer.iterdir()), itertools.count()
    while pending:
        path = pending.pop()
        with suppress(OSError):
            if path.is_symlink() or not path.is_dir():
                path.unlink()
                continue
            path.chmod(0o700)
            for entry in list(path.iterdir()):
                moved = outer / str(next(numbers))
                try:
                    entry.rename(moved)
                except PermissionError:  # Only a folder that can be written can be moved.
                    entry.chmod(0o700)
                    entry.rename(moved)
                pending.append(moved)
            path.rmdir()
