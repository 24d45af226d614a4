"""Write files and folders so that a reader never finds half of one."""

import errno
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lightning_cohort.core.errors import CohortError


@contextmanager
def writing(path: Path, reassurance: str = "") -> Iterator[None]:
    """Turn a failed write in the block into an error that names `path` and the fix."""
    try:
        yield
    except Exception as error:
        # safetensors and tokenizers raise errors of their own, which quote the system's number.
        quoted = re.search(r"\(os error (\d+)\)|Os \{ code: (\d+)", str(error))
        if isinstance(error, OSError):
            number, cause = error.errno, error.strerror or str(error)
        elif quoted and not isinstance(error, CohortError):
            number = int(quoted[1] or quoted[2])
            cause = os.strerror(number)
        else:
            raise
        is_full = number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        fix = "Free some space" if is_full else "Make that path writable"
        raise CohortError(
            f"Cannot write {path}: {cause}. {reassurance}{fix} and try again; `fit` continues "
            "with --ckpt_path last."
        ) from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a place to write a file or folder, which becomes `path` if the block succeeds."""
    temporary, old = (path.with_name(f".{path.name}.{end}") for end in ("partial", "old"))
    with writing(path, "An earlier copy is unchanged. "):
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
        finally:
            remove(temporary)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    elif path.exists():
        path.unlink()
