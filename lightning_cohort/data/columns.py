"""Which columns of a table are the question, the label and the images."""

import random
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lightning_cohort.core.errors import CohortError, require, suggest
from lightning_cohort.core.escapes import lost_command
from lightning_cohort.core.hashing import derive_seed
from lightning_cohort.data.cells import (
    CommaNumber,
    DateCell,
    as_images,
    as_label,
    as_text,
    from_chat,
    require_shallow,
)
from lightning_cohort.data.settings import Table
from lightning_cohort.data.typed_values import with_values
from lightning_cohort.records import VERL_LABEL, Problem, StructuredLabel, plain_name

_IMAGES = ("decoded_image", "images", "image", "image_path")
_MAX_QUESTION = 5_000_000  # Characters, or over a million tokens
_PASSAGES = ("context", "passage", "article", "body")
_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}]+)\}")
QUESTIONS = ("question", "problem", "prompt", "query", "instruction", "input")
ANSWERS = (
    *("answer", "final_answer", "ground_truth", "expected_answer", "correct_answer", "answerkey"),
    *("gold", "label", "target", "solution"),
)
# These names are the question only in a data set that also has one of the columns listed.
LAYOUTS = {
    "text": ("test_list",),
    "description": ("public_tests", "private_tests", "hidden_information"),
    "parsed_inputs": ("multiple_choice_scores",),
    "question_content": ("public_test_cases", "private_test_cases"),
}
_OPTION = re.compile(r"[a-j]|(?:choice|option)_?\w")
_GSM8K_ENDING = re.compile(r"(?:^|\s)####[ \t]*([^\n]+)\Z")


class Columns:
    def __init__(self, table: Table, names: list[str], is_in_memory: bool = False) -> None:
        self._table, self.names = table, names
        self._path = path = table.path
        self._title = "/".join(part for part in (Path(path).name, table.split) if part)
        local = Path(path).expanduser().resolve()
        self._folder = local if local.is_dir() else local.parent
        layouts = [name for name, marks in LAYOUTS.items() if {*marks} & {*names}]
        self._template = _template(table)
        self._in_template = [*map(self._known, _names_in(self._template))]
        self._question = (
            "" if self._in_template else self._one("question", (*QUESTIONS, *layouts, "messages"))
        )
        no_header = (
            f" If that is a row of data, name the columns with {{path: {path}, header: [question, "
            "A, B, C, D, answer]}, or as many as it has."
        )
        remedy = f"Name it with {{path: {path}, columns: {{question: ...}}}}."
        require(
            self._question or self._in_template,
            f"{path} has no question column: it has {', '.join(names)[:300]}. "
            + ("Rename it to `prompt`." if is_in_memory else remedy)
            + (no_header if table.is_spreadsheet else ""),
        )
        # Without options, a column called "correct" is likelier to hold a verdict than a label.
        self._labels = (*ANSWERS, "correct") if {"options", "choices"} & {*names} else ANSWERS
        self.answer = self._one("answer", (*self._labels, VERL_LABEL))
        numbered = [name for name in names if re.fullmatch(r"image_?\d+", name)]
        self._images = self._all("images", [n for n in _IMAGES if n in names][:1] or numbered)
        self._choices = self._all("choices", [])
        self._wrong = self._all("wrong_answers", [])
        for column in table.filter:
            self._known(column)
        options = [*self._choices, *self._wrong, *filter(_OPTION.fullmatch, names)]
        self._used = [*filter(None, (self._question, self.answer)), *self._in_template, *options]

    def problem(self, given: dict[str, Any], place: str) -> Problem:
        where, row = f"{self._path}, {place}", with_plain_names(given)
        require_shallow(row, where)
        for name in self._used:
            if isinstance(row.get(name), DateCell):
                raise CohortError(
                    f"{where} has the date or time {row[name]} under '{name}'. Excel turns entries "
                    "such as 1/2 and 3:4 into those. Format the column as text, and type it again."
                )
        chat = row.pop(self._question, None) if self._question else None
        question, system, history = from_chat(chat, where, self._question)
        text = self._question_text(question, row, where)
        label = self._label(row, where)
        if self._table.is_json and (command := lost_command(f"{text} {label}")):
            raise CohortError(
                f"{where} has {command} with a single backslash, which JSON reads as a control "
                f"character. Double each backslash of LaTeX, as in \\{command}."
            )
        if self._choices:
            cells = [row.pop(name, None) for name in self._choices]
            row["choices"] = (
                cells[0] if len(cells) == 1 else [x for x in cells if x not in (None, "")]
            )
        if self._wrong:
            options = [label, *(as_text(row.pop(name, None), where, name) for name in self._wrong)]
            require(all(options), f"{where} lacks its answer, or one of its wrong_answers.")
            row["choices"] = random.Random(derive_seed(text)).sample(options, len(options))
        images = [x for name in self._images for x in as_images(row.get(name), self._folder)]
        if not images and "images" not in self._table.columns and isinstance(chat, list):
            parts = [m["content"] for m in chat if isinstance(m.get("content"), list)]
            images = list(as_images(parts, self._folder))
        return Problem(
            text,
            label,
            id=f"{self._title}, {place}",
            fields=row,
            images=tuple(images),
            system=system,
            history=tuple(history),
            row={str(name): with_values(value) for name, value in given.items()},
            label_column=self.answer,
            prompt_columns=self._in_template or (self._question,),
        )

    def _question_text(self, question: Any, row: dict[str, Any], where: str) -> str:
        if isinstance(question, dict) and "stem" in question:  # As in ARC's own files
            row["choices"] = question.get("choices")
            question = question["stem"]
        cells = {name: as_text(row.get(name), where, name) or "" for name in self._in_template}
        if any(cells.values()):
            question = _PLACEHOLDER.sub(
                lambda match: cells[plain_name(match[1])] if match[1] else match[0][0],
                self._template,
            )
        text = as_text(question, where, self._question)
        if text is None:
            names = self._question or "' or '".join(cells)
            raise CohortError(f"{where} has nothing under '{names}'. Fill in or remove the row.")
        if "question" not in self._table.columns:
            if self._question == "instruction":  # Alpaca's
                text = f"{text}\n\n{as_text(row.pop('input', None), where, 'input') or ''}".strip()
            passages = (as_text(row[k], where, k) for k in _PASSAGES if isinstance(row.get(k), str))
            text = "\n\n".join([*(x for x in passages if x and x not in text), text])
        require(
            len(text) <= _MAX_QUESTION,
            f"{where} has a question of over {_MAX_QUESTION:,} characters. Shorten or remove it, "
            "or check for a quote that is never closed.",
        )
        return text

    def _label(self, row: dict[str, Any], where: str) -> str | None:
        # verl's column stays a field, which `Task.hide` removes.
        value = verl_label(row) if self.answer == VERL_LABEL else row.pop(self.answer, None)
        if not self.answer:  # Labels that the recipe drops must not remain among the fields.
            for name in self._labels:
                row.pop(name, None)
        if isinstance(value, list | dict):
            value = as_label(value, where, self.answer)
        if isinstance(value, StructuredLabel):
            return value
        if self._table.decimal == "," and re.fullmatch(r"-?[\d.\s]+(,\d+)?", str(value).strip()):
            value = re.sub(r"[.\s](?=\d{3}(?!\d))", "", str(value)).replace(",", ".")
        elif isinstance(value, CommaNumber) and self._table.decimal is None:
            raise CohortError(
                f"{where} has the label {value}, whose comma may be a decimal comma or separate a "
                f"list. Say which with {{path: {self._path}, decimal: ','}}, or `decimal: '.'`."
            )
        label = as_text(value, where, self.answer)
        ending = label and _GSM8K_ENDING.search(label)
        return ending[1] if ending else label

    def _one(self, role: str, usual: Sequence[str]) -> str:
        """The column that plays a role; "" if there is none, or the recipe says null."""
        found = self._all(role, [name for name in usual if name in self.names][:1])
        require(len(found) <= 1, f"columns.{role} names one column.")
        return "".join(found)

    def _all(self, role: str, usual: list[str]) -> list[str]:
        named = self._table.columns.get(role, usual)
        return [*map(self._known, named if isinstance(named, list) else filter(None, [named]))]

    def _known(self, column: object) -> str:
        name = plain_name(column).removesuffix(".ground_truth")
        name = name if name == VERL_LABEL else plain_name(column)
        require(
            name in self.names,
            f"{self._path} has no column '{column}'. {suggest(name, self.names)}",
        )
        return name


def with_plain_names(row: Mapping[Any, Any]) -> dict[str, Any]:
    return {plain_name(name): value for name, value in row.items()}


def _template(table: Table) -> str:
    """`columns.question`, if it is a text with names in braces and not a column's name."""
    question = table.columns.get("question")
    require(
        not isinstance(question, Mapping),
        "Put a template under columns.question in quotes, as in '{body} {question}'.",
    )
    return question if isinstance(question, str) and _names_in(question) else ""


def _names_in(template: str) -> list[str]:
    return [name for name in _PLACEHOLDER.findall(template) if name]


def header_score(table: Table, cells: list[str]) -> int:
    """How like a header a row is: 1 if it names a question column, 2 if an answer column too."""
    names = {*map(plain_name, cells)}
    layouts = [name for name, marks in LAYOUTS.items() if names & {*marks}]
    question, answer = (table.columns.get(role) for role in ("question", "answer"))
    named = _names_in(_template(table)) or [str(question)]
    if not names & ({*map(plain_name, named)} if question else {*QUESTIONS, *layouts}):
        return 0
    return 1 + bool(names & ({plain_name(answer)} if answer else {*ANSWERS}))


def verl_label(row: Mapping[str, Any]) -> Any:
    holder = row.get(VERL_LABEL)
    return holder.get("ground_truth") if isinstance(holder, dict) else None
