"""Make a problem of each row of a table."""

import random
import re
from pathlib import Path
from typing import Any

from lightning_cohort.core.errors import CohortError, require
from lightning_cohort.core.escapes import lost_command
from lightning_cohort.core.hashing import derive_seed
from lightning_cohort.data.cells import (
    NESTED,
    as_images,
    as_label,
    as_template_text,
    as_text,
    final_answer,
    is_filled,
    label_cell,
    require_shallow,
)
from lightning_cohort.data.columns import PLACEHOLDER, Columns
from lightning_cohort.data.completions import COMPLETION, DateOrError
from lightning_cohort.data.messages import (
    as_history,
    from_chat,
    history_messages,
    split_reply,
    split_system,
)
from lightning_cohort.data.raw_rows import CellKind, RawRow
from lightning_cohort.data.rivals import Row
from lightning_cohort.data.settings import SourceSettings
from lightning_cohort.data.typed_values import with_values
from lightning_cohort.records import (
    IMAGE_MARK,
    PASSAGES,
    VERL_LABEL,
    Message,
    Problem,
    StructuredLabel,
    plain_name,
)

_MAX_QUESTION = 5_000_000  # Characters, or over a million tokens


class RowReader:
    def __init__(self, table: SourceSettings, columns: Columns) -> None:
        self._table, self._columns, self._path = table, columns, table.path
        self._title = "/".join(part for part in (Path(table.path).name, table.split) if part)
        local = table.local_path.resolve()
        self._folder = local if local.is_dir() else local.parent

    def problem(self, raw: RawRow) -> Problem:
        place, given = raw.place, raw.cells
        where = f"{self._path}, {place}"
        row = self._columns.cells(given, place)
        require_shallow(row, where)
        kinds = self._checked_kinds(raw, row, where) if raw.kinds else {}
        self._columns.require_agreement(row, where)
        chat = row.pop(self._columns.question, None) if self._columns.question else None
        chat = self._gather_completion(chat, row, kinds, where)
        question, system, history = from_chat(chat, where, self._columns.question)
        text, in_question = self._question_text(question, row, where)
        system, history, in_dialogue = self._dialogue(system, history, row, where)
        label = self._label(row, kinds, where)
        if self._table.is_json and (command := lost_command(f"{text} {label}")):
            raise CohortError(
                f"{where} has {command} with a single backslash, which JSON reads as a control "
                f"character. Double each backslash of LaTeX, as in \\{command}."
            )
        self._gather_choices(text, label, row, where)
        images = self._row_images(text, chat, row, where)
        return Problem(
            text,
            label,
            id=f"{self._title}, {place}",
            fields=row,
            images=tuple(images),
            system=system,
            history=tuple(history),
            row={str(name): with_values(value) for name, value in given.items()},
            label_column=self._columns.answer,
            prompt_columns=tuple(dict.fromkeys([*in_question, *in_dialogue])),
        )

    def _checked_kinds(self, raw: RawRow, row: Row, where: str) -> dict[str, CellKind]:
        """The kinds of a row's cells. A date or an error in a column that is used is refused."""
        kinds: dict[str, CellKind] = {
            plain_name(name): kind
            for name, kind in raw.kinds.items()
            if kind and raw.cells[name] == row[plain_name(name)]  # Columns may share a plain name.
        }
        for name in filter(None, self._columns.used):
            if kinds.get(name) == "date":
                raise CohortError(
                    f"{where} has the date or time {row[name]} under '{name}'. Excel turns entries "
                    "such as 1/2 and 3:4 into those. Format the column as text, and type it again."
                )
            if kinds.get(name) == "error":
                raise CohortError(
                    f"{where} has the error {row[name]} under '{name}'. Correct or clear that cell."
                )
        return kinds

    def _gather_completion(
        self, asked: Any, row: dict[str, Any], kinds: dict[str, CellKind], where: str
    ) -> Any:
        """Move the row's reply into the field `completion`, and return the question's cell.

        A reply is taken only from a column of whole chats. In a `prompt`, TRL reads a last
        assistant message as the start of the reply.
        """
        columns, reply = self._columns, list[Any]()
        source = columns.completion or COMPLETION
        if columns.question in ("messages", source):
            asked, reply = split_reply(asked)
        if COMPLETION in self._table.columns and not columns.completion:
            row.pop(COMPLETION, None)
        elif columns.completion and source != columns.question:
            row[COMPLETION] = row.get(source) if source == columns.answer else row.pop(source, None)
        elif reply:
            require(
                columns.completion or not is_filled(row.get(COMPLETION)),
                f"{where} has a 'completion', and also a reply at the end of 'messages'. Name one "
                "under columns.completion, or remove the other.",
            )
            row[COMPLETION] = reply
        if kinds.get(source) in ("date", "error") and COMPLETION in row:
            row[COMPLETION] = DateOrError(row[COMPLETION])
        return asked

    def _question_text(
        self, question: Any, row: dict[str, Any], where: str
    ) -> tuple[str, list[str]]:
        """The question, and the columns that it was made from."""
        if isinstance(question, dict) and "stem" in question:  # As in ARC's own files
            row["choices"] = question.get("choices")
            question = question["stem"]
        cells = {}
        for name in self._columns.in_template:
            cells[name] = as_template_text(row.get(name), where, name)
        if any(cells.values()):
            question = PLACEHOLDER.sub(
                lambda match: cells[plain_name(match[1])] if match[1] else match[0][0],
                self._table.columns["question"],
            )
        text = as_text(question, where, self._columns.question)
        columns = [*cells] or [self._columns.question]
        if text is None:
            names = "' or '".join(columns)
            raise CohortError(f"{where} has nothing under '{names}'. Fill in or remove the row.")
        if "question" not in self._table.columns:
            is_alpaca = self._columns.question == "instruction" and self._columns.answer != "input"
            if is_alpaca and (given := as_text(row.pop("input", None), where, "input")):
                text = f"{text}\n\n{given}"
                columns.append("input")
            if not row.keys().isdisjoint(PASSAGES):
                added = self._new_passages(text, row, where)
                text = "\n\n".join([*added.values(), text])
                columns.extend(added)
        if len(text) > _MAX_QUESTION:
            raise CohortError(
                f"{where} has a question of over {_MAX_QUESTION:,} characters. Shorten or remove "
                "it, or check for a quote that is never closed."
            )
        return text, columns

    def _new_passages(self, question: str, row: Row, where: str) -> dict[str, str]:
        """The row's passages that the question does not hold already, by column."""
        passages = {
            name: as_text(row[name], where, name) or ""
            for name in PASSAGES
            if isinstance(row.get(name), str)
            and name not in (self._columns.answer, self._columns.system)
        }
        return {name: passage for name, passage in passages.items() if passage not in question}

    def _dialogue(
        self, system: str | None, history: list[Message], row: Row, where: str
    ) -> tuple[str | None, list[Message], list[str]]:
        """Fill in a missing system message and history from their columns, and name those used."""
        columns = []
        if self._columns.history and not history and is_filled(row.get(self._columns.history)):
            messages = history_messages(row[self._columns.history])
            require(
                messages or "history" not in self._table.columns,
                f"{where} needs a list of messages, or of [question, reply] pairs, under "
                f"'{self._columns.history}'.",
            )
            if messages:
                opening, history = split_system(as_history(messages, where, self._columns.history))
                system = system or opening
                columns.append(self._columns.history)
        if self._columns.system and not system and is_filled(row.get(self._columns.system)):
            system = as_text(row[self._columns.system], where, self._columns.system)
            columns.append(self._columns.system)
        return system, history, columns

    def _label(self, row: dict[str, Any], kinds: dict[str, CellKind], where: str) -> str | None:
        column = self._columns.answer
        if not column:  # Labels that the recipe drops must not remain among the fields.
            for name in self._columns.labels:
                row.pop(name, None)
            return None
        # verl's column stays a field, which `Task.hide` removes.
        value = label_cell(row, column) if column == VERL_LABEL else row.pop(column, None)
        if isinstance(value, NESTED):
            value = as_label(value, where, column)
        if isinstance(value, StructuredLabel):
            return value
        if self._table.decimal == "," and re.fullmatch(r"-?[\d.\s]+(,\d+)?", str(value).strip()):
            value = re.sub(r"[.\s](?=\d{3}(?!\d))", "", str(value)).replace(",", ".")
        elif kinds.get(column) == "comma number" and self._table.decimal is None:
            raise CohortError(
                f"{where} has the label {value}, whose comma may be a decimal comma or separate a "
                f"list. Say which with {{path: {self._path}, decimal: ','}}, or `decimal: '.'`."
            )
        label = as_text(value, where, column)
        return label and final_answer(label)

    def _gather_choices(
        self, question: str, label: str | None, row: dict[str, Any], where: str
    ) -> None:
        """Move the options that the recipe names into the field `choices`."""
        if self._columns.choices:
            cells = [row.pop(name, None) for name in self._columns.choices]
            filled = [cell for cell in cells if cell not in (None, "")]
            row["choices"] = cells[0] if len(cells) == 1 else filled
        if self._columns.wrong:
            wrong = [as_text(row.pop(name, None), where, name) for name in self._columns.wrong]
            options = [label, *wrong]
            require(all(options), f"{where} lacks its answer, or one of its wrong_answers.")
            row["choices"] = random.Random(derive_seed(question)).sample(options, len(options))

    def _row_images(self, question: str, chat: Any, row: Row, where: str) -> list[str | bytes]:
        images: list[str | bytes] = []
        for name in self._columns.images:
            images += as_images(row.get(name), self._folder)
        if images or "images" in self._table.columns:
            return images
        if isinstance(chat, list):
            parts = [m["content"] for m in chat if isinstance(m.get("content"), list)]
            images = list(as_images(parts, self._folder))
        # Rows in memory only get a warning, since they cannot set `columns: {images: null}`.
        if not (images or self._columns.is_in_memory) and IMAGE_MARK.search(question):
            raise CohortError(
                f"{where} says <image>, and has none. Name their column under columns.images, or "
                "use the text alone with `columns: {images: null}`."
            )
        return images
