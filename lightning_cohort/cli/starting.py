"""A command's first line, and the slow imports that follow it."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lightning_cohort.core.console import say
from lightning_cohort.core.errors import require

_OBJECTS_BETWEEN_COLLECTIONS = 100_000


@contextmanager
def importing_torch(doing: str) -> Iterator[None]:
    """Print what the command is about to do. The block imports what that needs.

    Those imports make a million lasting objects, which the garbage collector would walk again and
    again. So it seldom runs in the block, and ignores those objects afterwards. Keep users' code
    out of the block: a file that it left open would not be flushed at exit.
    """
    if "torch" in sys.modules:  # The caller's own garbage must not be frozen.
        say(f"{doing}.")
        yield
        return
    say(f"{doing}: importing PyTorch and the training libraries.")
    thresholds = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(*thresholds)


def require_paths(*paths: str) -> None:
    for path in paths:
        require(Path(path).expanduser().exists(), f"{path} does not exist. Check the path.")


def listed(paths: list[str]) -> str:
    """Name up to three paths, since a shell's wildcard may give hundreds."""
    if len(paths) > 3:
        return f"{paths[0]} and {len(paths) - 1} more folders"
    return ", ".join(map(str, paths))
