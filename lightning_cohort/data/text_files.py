"""Open a text file, which may be compressed, and read its lines."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

import chardet

from lightning_cohort.core.console import warn
from lightning_cohort.core.errors import CohortError, first_line

BOM = "\ufeff"
MAX_ROW = 256 << 20  # Characters. CodeContests' largest rows hold some tens of millions.
_SAMPLE = 16 << 20  # Bytes from which a file's encoding is detected
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256"),
    *("cp874", "cp932", "cp949", "gb18030", "big5hkscs"),
)


def detect_encoding(start: bytes) -> str:
    """chardet's verdict on a file's start. ASCII counts as UTF-8, which may show only later."""
    found = chardet.detect(
        start, max_bytes=_SAMPLE, include_encodings=_ENCODINGS, compat_names=False
    )["encoding"]
    return found if found and found != "ascii" else "utf-8"


@contextmanager
def opened(path: Path, encoding: str | None) -> Iterator[IO[str]]:
    try:
        if encoding is None:
            with _binary(path) as raw:
                encoding = detect_encoding(raw.read(_SAMPLE + 1))
            if not encoding.startswith("utf"):
                warn(f"{path} is read as {encoding}. If that is wrong, set its `encoding`.")
        with io.TextIOWrapper(_binary(path), encoding, newline="") as file:
            yield file
    except UnicodeError:
        raise CohortError(
            f"{path}, line {_first_undecodable_line(path, encoding)} is not {encoding} text. Save "
            f"the file as UTF-8, or name its encoding with {{path: {path}, encoding: ...}}."
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        raise CohortError(f"{path} cannot be read: {first_line(error)}") from None


def _binary(path: Path) -> Any:
    with path.open("rb") as file:
        return (gzip.open if file.read(2) == b"\x1f\x8b" else open)(path, "rb")


def _first_undecodable_line(path: Path, encoding: str | None) -> int:
    with suppress(UnicodeError), io.TextIOWrapper(_binary(path), encoding, "replace") as file:
        for number, line in enumerate(text_lines(path, file), 1):
            if "\N{REPLACEMENT CHARACTER}" in line:
                return number
    return 1


def text_lines(path: Path, file: IO[str]) -> Iterator[str]:
    """Yield each line without a byte-order mark, which concatenated files have on several."""
    for number, line in enumerate(iter(partial(file.readline, MAX_ROW), ""), 1):
        if len(line) >= MAX_ROW:
            raise CohortError(
                f"{path}, line {number} begins a row of over {MAX_ROW >> 20} MB. Write one row to "
                "a line."
            )
        yield line.removeprefix(BOM)
