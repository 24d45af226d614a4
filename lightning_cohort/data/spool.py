"""A large set of problems, kept in a temporary file."""

import pickle
import tempfile
import weakref
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

from lightning_cohort.core.errors import CohortError
from lightning_cohort.records import Problem

IN_MEMORY_BYTES = 64 << 20


def list_or_spool(problems: Iterable[Problem]) -> Sequence[Problem]:
    """A list, or a `Spool` if the list would take too much memory."""
    kept, size, rest = [], 0, iter(problems)
    for problem in rest:
        kept.append(problem)
        size += len(_packed(problem)) + 500  # About what Python's objects add
        if size > IN_MEMORY_BYTES:
            return Spool(chain(kept, rest))
    return kept


class Spool(Sequence[Problem]):
    """Problems pickled to a temporary file, with 8 bytes of memory for each one's offset."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self._starts = array("Q", [0])  # Each problem's offset, and then the end of the file
        try:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            for problem in problems:
                self._starts.append(self._starts[-1] + self._file.write(_packed(problem)))
            self._file.flush()
        except OSError as error:
            raise CohortError(
                f"Cannot keep the data in {tempfile.gettempdir()}: {error.strerror}. Set TMPDIR to "
                "a folder with more room, or set a `limit`."
            ) from None

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[number] for number in range(len(self))[index]]
        return self._read(range(len(self))[index])

    def __iter__(self) -> Iterator[Problem]:
        return map(self._read, range(len(self)))

    def _read(self, number: int) -> Problem:
        start = self._starts[number]
        self._file.seek(start)
        return Problem(**pickle.loads(self._file.read(self._starts[number + 1] - start)))


def _packed(problem: Problem) -> bytes:
    """A problem's fields alone, since pickle would look up the class anew for each problem."""
    return pickle.dumps(vars(problem))
