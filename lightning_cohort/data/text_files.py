"""Open a text file, and read the rows of JSON or plain text from it as a stream.

This uses the standard library: `datasets` would infer a type for each column, turning the answer
`025` into 25 and `NA` into nothing, and its errors name no row. The streaming JSON libraries
turn 1e3 into a number, or refuse the NaN that pandas writes.
"""

import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import IO, Any

import chardet

from lightning_cohort.core.console import warn
from lightning_cohort.core.errors import CohortError, first_line, require
from lightning_cohort.data.typed_values import AsTyped

Rows = Iterator[tuple[str, Any]]

MAX_ROW = 256 << 20  # Characters. CodeContests' largest rows hold some tens of millions.
_CHUNK = 1 << 20
_SAMPLE = 16 << 20  # Bytes from which a file's encoding is detected
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256"),
    *("cp874", "cp932", "cp949", "gb18030", "big5hkscs"),
)
# Numbers stay as they were typed. NaN is how pandas writes a missing value.
_DECODER = json.JSONDecoder(parse_float=AsTyped, parse_int=AsTyped, parse_constant=lambda _: None)
_SPACE = re.compile(r"[\s\ufeff]*")  # Files that were joined keep their byte-order marks.
_WRAPPER = re.compile(
    r'\{\s*(?:"[^"]*"\s*:\s*(?:"[^"\\]*"|[\w.+-]+)\s*,\s*)*"[^"]*"\s*:\s*\[(?=\s*\{)'
)


def detect_encoding(start: bytes) -> str:
    """A file that starts as ASCII may go on as UTF-8, which includes it."""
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


def plain_rows(path: Path, file: IO[str]) -> Rows:
    for number, line in enumerate(text_lines(path, file), 1):
        if line.strip():
            yield f"line {number}", {"question": line}


def json_rows(path: Path, file: IO[str], header_score: Callable[[list[str]], int]) -> Rows:
    """One object per line, one array of them, or such an array under a key."""
    text = _JsonText(path, file)
    if text.peek() == "[":
        text.skip(1)
        yield from text.items()
    elif (
        len(text.ahead) > _CHUNK // 2
        and (key := _WRAPPER.match(text.ahead))
        and _is_wrapped_list(text.ahead, key, header_score)
    ):
        text.skip(key.end())
        yield from text.items()
        rest = '{"":0' + text.ahead + file.read(_CHUNK)
        require(not re.search(r"\[\s*\{", rest), f"{path} has several lists of rows. Keep one.")
        return
    elif text.peek():
        place, value = f"line {text.line}", text.value()
        rows = None if text.peek() else _row_list(path, value, header_score)
        yield from [(place, value)] if rows is None else numbered(iter(rows))
        while text.peek():
            yield f"line {text.line}", text.value()
    require(not text.peek(), f"{path}, line {text.line} comes after the end of its list of rows.")


def _is_wrapped_list(
    start: str, key: re.Match[str], header_score: Callable[[list[str]], int]
) -> bool:
    """Whether a large file opens with a list of rows under a key, and not with a row of its own."""
    try:
        _DECODER.raw_decode(start)
    except json.JSONDecodeError:
        return not header_score(re.findall(r'"([^"]*)"\s*:', key.group()))
    return False


def _row_list(path: Path, value: Any, header_score: Callable[[list[str]], int]) -> list[Any] | None:
    if not isinstance(value, dict):
        return None
    lists = {
        key: rows
        for key, rows in value.items()
        if isinstance(rows, list) and rows and isinstance(rows[0], dict) and "role" not in rows[0]
    }
    if len(lists) > 1 or header_score(list(value)):
        lists = {k: v for k, v in lists.items() if header_score([*v[0]]) and "tests" not in k}
    require(
        len(lists) <= 1, f"{path} has rows under {' and '.join(lists)}. Keep one list to a file."
    )
    return next(iter(lists.values()), None)


class _JsonText:
    """A buffer over a JSON file, which is extended only until it holds the next whole value."""

    def __init__(self, path: Path, file: IO[str]) -> None:
        self._path, self._file, self._text, self._at = path, file, "", 0
        self.line = 1

    @property
    def ahead(self) -> str:
        return self._text[self._at :]

    def skip(self, length: int) -> None:
        self.line += self._text.count("\n", self._at, self._at + length)
        self._at += length

    def peek(self) -> str:
        """The next character that is not white space, or "" at the end."""
        while True:
            space = _SPACE.match(self._text, self._at)
            self.skip(len(space.group()) if space else 0)
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def value(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                is_cut = error.pos > len(self._text) - 16 or error.msg.startswith("Unterminated")
                line = self.line + self._text.count("\n", self._at, error.pos)
                if is_cut and self._read_more():
                    continue
                # A row that is never closed fails only where the next one begins.
                line = self.line if self.peek() == "{" and error.colno == 1 else line
                raise CohortError(
                    f"{self._path}, line {line} is not valid JSON: {error.msg}."
                ) from None
            except RecursionError:
                raise CohortError(f"{self._path}, line {self.line} is nested too deeply.") from None
            self.skip(end - self._at)
            return value

    def items(self) -> Rows:
        for number in count(1):
            if self.peek() == "]":
                self.skip(1)
                return
            yield f"row {number}", self.value()
            after = self.peek()
            if after not in (",", "]"):
                raise CohortError(
                    f"{self._path}, line {self.line} is not valid JSON: it lacks , or ]."
                )
            self.skip(after == ",")

    def _read_more(self) -> bool:
        rest = self.ahead
        _require_fits(len(rest), self._path, self.line)
        if more := self._file.read(max(_CHUNK, len(rest))):
            self._text, self._at = rest + more, 0
        return bool(more)


def numbered(rows: Iterator[Any]) -> Rows:
    return ((f"row {number}", row) for number, row in enumerate(rows, 1))


def text_lines(path: Path, file: IO[str]) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_ROW), ""), 1):
        _require_fits(len(line), path, number)
        yield line.removeprefix("\ufeff")


def _require_fits(size: int, path: Path, line: int) -> None:
    if size >= MAX_ROW:
        raise CohortError(
            f"{path}, line {line} begins a row of over {MAX_ROW >> 20} MB. Check for a quote or a "
            "bracket that is never closed, or write one row to a line."
        )
