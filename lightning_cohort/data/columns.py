"""Which columns of a table are the question, the label, the system message and so on."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from lightning_cohort.core.callables import listed
from lightning_cohort.core.errors import CohortError, require, suggest
from lightning_cohort.data.cells import is_filled, parsed_structure
from lightning_cohort.data.messages import split_reply
from lightning_cohort.data.raw_rows import RawRow
from lightning_cohort.data.rivals import Choice, Row, choose_label, choose_question, choose_system
from lightning_cohort.data.settings import SourceSettings
from lightning_cohort.records import PASSAGES, VERL_LABEL, plain_name

_IMAGES = ("decoded_image", "images", "image", "image_path")
_CHATS = ("prompt", "messages")
_SYSTEMS = ("system", "system_prompt", "system_message")
PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}]+)\}")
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
_OPTION_LISTS = ("choices", "options")
_RECOGNIZED = (
    *(*QUESTIONS, *LAYOUTS, "messages", *PASSAGES, *_SYSTEMS, "history"),
    *(*ANSWERS, "correct", VERL_LABEL, *_IMAGES, *_OPTION_LISTS),
)


class Columns:
    """The column of each role. `names` are all of a table's columns, and `head` its first rows."""

    def __init__(
        self,
        table: SourceSettings,
        names: list[str],
        head: Iterable[RawRow],
        is_in_memory: bool = False,
    ) -> None:
        self._table, self.names, self.is_in_memory = table, names, is_in_memory
        self._path = table.path
        in_template = _in_template(table)
        self.in_template = [*map(self._known, in_template)]
        roles = table.columns | {"question": in_template} if in_template else table.columns
        named = [str(name) for each in roles.values() for name in listed(each) if name is not None]
        self._named = {*map(plain_name, named)}
        options = [name for name in names if _OPTION.fullmatch(name)]
        self._as_spelled = {*named, *table.filter}
        self._read = {*_RECOGNIZED, *options, *map(plain_name, self._as_spelled)}
        self._structured = [VERL_LABEL]
        for role, usual_names in {"question": _CHATS, "history": ["history"]}.items():
            is_named = role in table.columns
            self._structured += [plain_name(str(table.columns[role]))] if is_named else usual_names
        self.completion = self._one("completion", [])
        """Only a column that the recipe names. One called `completion` is a field already."""
        self._structured = [*dict.fromkeys(filter(None, [*self._structured, self.completion]))]
        first = [self.cells(row.cells, row.place) for row in head]

        question = Choice("")
        is_whole_chat = any(split_reply(row.get(self.completion))[1] for row in first)
        if is_whole_chat and "question" not in table.columns:
            question = Choice(self.completion)
        elif not in_template:
            usual = (*_usual_questions(names), "messages")
            question = self._choose("question", usual, first, choose_question)
            require(question.column, self._no_question())
        # Without options, a column called "correct" is likelier to hold a verdict than a label.
        self.labels = (*ANSWERS, "correct") if {*_OPTION_LISTS} & {*names} else ANSWERS
        answer = self._choose("answer", (*self.labels, VERL_LABEL), first, choose_label)
        self.question, self.answer = question.column, answer.column
        systems = [name for name in _SYSTEMS if name not in self._named]
        system = self._choose("system", systems, first, choose_system)
        self.system = system.column
        self.history = self._one("history", [] if "history" in self._named else ["history"])
        chosen = {"question": question, "answer": answer, "system": system}
        self._contested = {role: choice for role, choice in chosen.items() if choice.rivals}

        numbered = [name for name in names if re.fullmatch(r"image_?\d+", name)]
        self.images = self._all("images", [n for n in _IMAGES if n in names][:1] or numbered)
        self.choices = self._all("choices", [])
        self.wrong = self._all("wrong_answers", [])
        for column in table.filter:
            self._known(column)
        in_prompt = [*self.in_template, self.system, self.history, *self.choices]
        in_prompt += [] if is_whole_chat else [self.question]
        require(
            not self.completion or self.completion not in in_prompt,
            f"{self._path}: '{self.completion}' is the completion, so it cannot also be a part of "
            "the prompt. Name another column under `columns`.",
        )
        named_options = [*self.choices, *self.wrong]
        self.used = [self.question, self.answer, *self.in_template, *named_options, *options]

    def cells(self, given: Row, place: str) -> dict[str, Any]:
        """A row with its column names normalized, and its chats parsed."""
        row = self._plain_row(given, place)
        for name in self._structured:
            if name in row:
                row[name] = parsed_structure(row[name])
        return row

    def require_agreement(self, row: Row, where: str) -> None:
        for role, choice in self._contested.items():
            if rival := choice.conflict(row):
                remedy = f"Name one with {{path: {self._path}, columns: {{{role}: ...}}}}."
                raise CohortError(
                    f"{where}: '{choice.column}' and '{rival}' differ, and either could be the "
                    f"{role}. {'Rename or remove one.' if self.is_in_memory else remedy}"
                )

    def _plain_row(self, given: Row, place: str) -> dict[str, Any]:
        """Normalize the column names, and resolve any that collide, as `Answer` and `answer` do."""
        row = {plain_name(name): cell for name, cell in given.items()}
        if len(row) == len(given):
            return row
        spellings: dict[str, list[Any]] = {}
        for name in given:
            spellings.setdefault(plain_name(name), []).append(name)
        for plain, names in spellings.items():
            names = [name for name in names if name in self._as_spelled] or names
            first, *others = [name for name in names if is_filled(given[name])] or names
            row[plain] = given[first]
            differing = [name for name in others if repr(given[name]) != repr(given[first])]
            for other in differing:
                require(
                    plain not in self._read,
                    f"{self._path}, {place}: '{first}' and '{other}' differ, and are both read as "
                    f"'{plain}'. Rename one, or name just one under `columns`, spelled as the data "
                    "has it.",
                )
                row[str(first)] = given[first]
                row[str(other)] = given[other]
        return row

    def _no_question(self) -> str:
        path = self._path
        message = f"{path} has no question column: it has {', '.join(self.names)[:300]}."
        if self.is_in_memory:
            return f"{message} Rename it to `prompt`."
        message += f" Name it with {{path: {path}, columns: {{question: ...}}}}."
        if self._table.is_spreadsheet:
            message += (
                f" If that is a row of data, name the columns with {{path: {path}, header: "
                "[question, A, B, C, D, answer]}, or as many as it has."
            )
        return message

    def _choose(
        self,
        role: str,
        usual: Sequence[str],
        first: Sequence[Row],
        choose: Callable[[Sequence[str], Sequence[Row]], Choice],
    ) -> Choice:
        """The column that the recipe names for a role, or else an unused one with a usual name."""
        free = [name for name in usual if name in self.names and name not in self._named]
        if role in self._table.columns or not free:
            return Choice(self._one(role, usual))
        return choose(free, first)

    def _one(self, role: str, usual: Sequence[str]) -> str:
        """The column that plays a role; "" if there is none, or the recipe says null."""
        found = self._all(role, [name for name in usual if name in self.names][:1])
        require(len(found) <= 1, f"columns.{role} names one column.")
        return "".join(found)

    def _all(self, role: str, usual: list[str]) -> list[str]:
        return [self._known(name) for name in listed(self._table.columns.get(role, usual) or [])]

    def _known(self, column: object) -> str:
        name = plain_name(column)
        if name == f"{VERL_LABEL}.ground_truth":
            name = VERL_LABEL
        require(
            name in self.names,
            f"{self._path} has no column '{column}'. {suggest(name, self.names)}",
        )
        return name


def _in_template(table: SourceSettings) -> list[str]:
    """The names in braces in `columns.question`. With any, it is a template and not a column."""
    question = table.columns.get("question")
    require(
        not isinstance(question, Mapping),
        "Put a template under columns.question in quotes, as in '{body} {question}'.",
    )
    return [*filter(None, PLACEHOLDER.findall(question))] if isinstance(question, str) else []


def _usual_questions(names: Iterable[str]) -> list[str]:
    """The names that a question may have in a table with these columns."""
    return [*QUESTIONS, *(name for name, marks in LAYOUTS.items() if {*marks} & {*names})]


def header_score(table: SourceSettings, cells: Iterable[str]) -> int:
    """Rate a row as a header: 1 if it names a question column, 2 if also an answer column."""
    names = {*map(plain_name, cells)}
    question, answer = (table.columns.get(role) for role in ("question", "answer"))
    questions = (_in_template(table) or [str(question)]) if question else _usual_questions(names)
    if names.isdisjoint(map(plain_name, questions)):
        return 0
    return 1 if names.isdisjoint([plain_name(answer)] if answer else ANSWERS) else 2
