"""Write files and folders atomically, and refuse symbolic links that lead out of a folder."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from safetensors import SafetensorError

from lightning_cohort.core.errors import CohortError, first_line, require


@contextmanager
def writing(path: Path, reassurance: str = "") -> Iterator[None]:
    """Turn a failed write in the block into an error that names `path` and the fix."""
    try:
        yield
    except Exception as error:
        # tokenizers reports a failed write as a bare Exception.
        if not (isinstance(error, OSError | SafetensorError) or type(error) is Exception):
            raise
        cause = getattr(error, "strerror", None) or first_line(error)
        raise CohortError(
            f"Cannot write {path}: {cause}. {reassurance}Free some space or make that path "
            "writable, and try again; `fit` continues with --ckpt_path last."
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
            _flush(temporary)
            if path.is_dir():  # A folder cannot be renamed over another.
                remove(old)
                path.rename(old)
            temporary.replace(path)
            remove(old)
        finally:
            remove(temporary)


@contextmanager
def creating(path: Path) -> Iterator[Path]:
    """Yield a new folder, which becomes `path` unless another process has created that first."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(".partial", f".{path.name}.", path.parent) as holder:
            draft = Path(holder, path.name)
            draft.mkdir()
            yield draft
            _flush(draft)
            try:
                draft.rename(path)
            except OSError:
                require(not path.exists(), f"{path} was written meanwhile. Name a new folder.")
                raise


def _flush(path: Path) -> None:
    contents = list(path.iterdir()) if path.is_dir() else [path]
    for written in contents:
        if written.is_file():
            with written.open("rb+") as file:
                os.fsync(file.fileno())


def remove(path: Path) -> None:
    """Remove a file, a folder or a link, if it exists. A link's target stays."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink()


def require_no_link_out(path: Path, folder: Path, recursive: bool = False) -> None:
    """Refuse a path that enters `folder` and leaves it again through a symbolic link.

    Args:
        recursive: Check all that lies under the path too.
    """
    root = Path(os.path.realpath(folder))
    for step in (*reversed(path.absolute().parents), path):
        if step.is_symlink() and Path(os.path.realpath(step.parent)).is_relative_to(root):
            require(
                Path(os.path.realpath(step)).is_relative_to(root),
                f"{step} is a link that leads out of {folder}, and is not followed. If you trust "
                "it, replace it with a copy of what it points to, or name that path itself.",
            )
    if recursive and path.is_dir():
        inside = Path(os.path.realpath(path))
        for link in (each for each in inside.rglob("*") if each.is_symlink()):
            require_no_link_out(link, folder)
            require(not link.is_dir(), f"{link} is a link to a folder. Replace it with a copy.")
