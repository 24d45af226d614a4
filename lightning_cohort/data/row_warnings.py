"""Warn of rows that can be read, but perhaps not as their author meant."""

import re
from collections import Counter
from itertools import pairwise

from lightning_cohort.core.console import warn
from lightning_cohort.data.cells import COMMA_NUMBER
from lightning_cohort.data.columns import ANSWERS, Columns
from lightning_cohort.data.settings import SourceSettings
from lightning_cohort.records import IMAGE_MARK, Problem

_PLACEHOLDER = re.compile(r"(?i)nan|n/?a|null|tbd|notfound|proof|[?-]|#n/a|#[a-z/0]+[!?]")
_THOUSANDS = re.compile(r"-?\$?[1-9]\d{0,2},\d{3}(\.\d+)?")
_SUMS = re.compile(r"(?i)(?:(?:sub|grand )?totals?|sum):?")


class RowWarnings:
    """Counts each kind of warning over a table, and names the first row that raised it."""

    def __init__(self, table: SourceSettings, columns: Columns) -> None:
        self._path, self._answer = table.path, columns.answer
        next_column = dict(pairwise(columns.names))
        is_labeled_csv = self._answer and table.suffix == ".csv"
        self._after_answer = next_column.get(self._answer) if is_labeled_csv else None
        self._is_spreadsheet = table.is_spreadsheet
        self._is_decimal_unknown = table.is_spreadsheet and table.decimal is None
        self._names_images = "images" in table.columns
        self._counts: Counter[str] = Counter()
        self._first: dict[str, str] = {}

    def update(self, problem: Problem, place: str) -> None:
        for warning in self._warnings_for(problem):
            self._counts[warning] += 1
            self._first.setdefault(warning, place)

    def is_row_of_sums(self, problem: Problem) -> bool:
        if not (self._is_spreadsheet and _SUMS.fullmatch(problem.question)):
            return False
        return not any(map(str.isalpha, problem.answer or ""))

    def report(self) -> None:
        for warning, count in self._counts.items():
            rows = f"{count} rows, the first at" if count > 1 else "1 row, at"
            warn(f"{self._path} ({rows} {self._first[warning]}): {warning}")

    def _warnings_for(self, problem: Problem) -> list[str]:
        label, fields, warnings = problem.answer or "", problem.fields, []
        if self.is_row_of_sums(problem):
            return ["a row of sums is left out. If it is a problem, reword its question."]
        if not (self._names_images or problem.images) and IMAGE_MARK.search(problem.question):
            warnings.append("it says <image>, and has none. Put any in a column called `images`.")
        if _PLACEHOLDER.fullmatch(label):
            warnings.append(
                "the label looks like a missing value, such as NaN or N/A, and is used as typed. "
                "For no label, leave it empty."
            )
        if self._is_decimal_unknown and COMMA_NUMBER.fullmatch(label):
            warnings.append(
                "the label is like 2,5, and is read as a list. If that is a decimal comma, set "
                "`decimal: ','` beside the path. `decimal: '.'` ends this warning."
            )
        if self._answer and not label and any(fields.get(name) for name in ANSWERS):
            warnings.append(
                f"nothing is under '{self._answer}', so there is no label, though another column "
                "is named like a label. Name it under columns.answer, or merge the two columns."
            )
        following = str(fields.get(self._after_answer)) if self._after_answer else ""
        if _THOUSANDS.fullmatch(f"{label},{following}"):
            warnings.append(
                f"the label and '{self._after_answer}' look like one number, split at its comma. "
                "If so, put quotes around it."
            )
        elif following.isdigit():  # That column holds numbers of its own.
            self._after_answer = None
        return warnings
