"""Which columns of a table are the question, the label and the images."""

import base64
import os
import random
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from PIL import Image

from lightning_cohort.core.errors import CohortError, require, suggest
from lightning_cohort.core.hashing import derive_seed
from lightning_cohort.core.images import as_png
from lightning_cohort.records import VERL_LABEL, Problem, plain_name

_IMAGES = ("decoded_image", "images", "image", "image_path")
_HOLDERS = ("bytes", "path", "image", "image_url", "url")
_MAX_DEPTH = 100
QUESTIONS = ("question", "problem", "prompt", "query", "instruction", "input")
_ANSWERS = (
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
_GSM8K_ENDING = re.compile(r"(?:^|\s)####[ \t]*([^\n]+)\Z")


@dataclass
class Table:
    path: str
    split: str | None = None
    config: str | None = None
    columns: dict[str, Any] = field(default_factory=dict)
    filter: dict[str, Any] = field(default_factory=dict)
    skip: int = 0
    limit: int | None = None

    def __post_init__(self) -> None:
        for key in ("columns", "filter"):
            require(isinstance(getattr(self, key), Mapping), f"{key} must be a mapping.")
        for key in self.columns:
            known = ("question", "answer", "images", "wrong_answers")
            require(key in known, f"unknown key columns.{key}. {suggest(key, known)}")
        require(self.limit is None or self.limit >= 1, "limit must be at least 1.")
        require(self.skip >= 0, "skip must not be negative.")


class Columns:
    def __init__(self, table: Table, names: list[str]) -> None:
        self._table, self._names = table, names
        self._path = path = os.fspath(table.path)
        self._title = "/".join(part for part in (Path(path).name, table.split) if part)
        local = Path(path).expanduser().resolve()
        self._folder = local if local.is_dir() else local.parent
        layouts = [name for name, marks in LAYOUTS.items() if {*marks} & {*names}]
        self._question = self._one("question", (*QUESTIONS, *layouts, "messages"))
        require(
            self._question,
            f"{path} has no question column: it has {', '.join(names)[:300]}. Name it with "
            f"{{path: {path}, columns: {{question: ...}}}}.",
        )
        self._answer = self._one("answer", (*_ANSWERS, VERL_LABEL))
        numbered = [name for name in names if re.fullmatch(r"image_?\d+", name)]
        self._images = self._all("images", [n for n in _IMAGES if n in names][:1] or numbered)
        self._wrong = self._all("wrong_answers", [])
        for column in table.filter:
            self._known(column)

    def problem(self, row: dict[str, Any], place: str) -> Problem:
        where = f"{self._path}, {place}"
        _require_shallow(row, where)
        chat = row.pop(self._question, None)
        question, system = _from_chat(chat, where, self._question)
        text = as_text(question, where, self._question)
        if text is None:
            raise CohortError(
                f"{where} has nothing under '{self._question}'. Fill in or remove the row."
            )
        if self._question == "instruction" and "question" not in self._table.columns:  # Alpaca's
            text = f"{text}\n\n{as_text(row.pop('input', None), where, 'input') or ''}".strip()
        label = self._label(row, where)
        if self._wrong:
            options = [label, *(as_text(row.pop(name, None), where, name) for name in self._wrong)]
            require(all(options), f"{where} lacks its answer, or one of its wrong_answers.")
            row["choices"] = random.Random(derive_seed(text)).sample(options, len(options))
        images = [x for name in self._images for x in as_images(row.get(name), self._folder)]
        if not images and "images" not in self._table.columns and isinstance(chat, list):
            parts = [message["content"] for message in chat if isinstance(message["content"], list)]
            images = list(as_images(parts, self._folder))
        place = f"{self._title}, {place}"
        return Problem(text, label, id=place, fields=row, images=tuple(images), system=system)

    def _label(self, row: dict[str, Any], where: str) -> str | None:
        # verl's column stays a field, which `Task.hide` removes.
        value = verl_label(row) if self._answer == VERL_LABEL else row.pop(self._answer, None)
        if not self._answer:  # Labels that the recipe drops must not remain among the fields.
            for name in _ANSWERS:
                row.pop(name, None)
        label = as_text(value, where, self._answer)
        ending = label and _GSM8K_ENDING.search(label)
        return ending[1] if ending else label

    def _one(self, role: str, usual: Sequence[str]) -> str:
        """The column that plays a role; "" if there is none, or the recipe says null."""
        found = self._all(role, [name for name in usual if name in self._names][:1])
        require(len(found) <= 1, f"columns.{role} names one column.")
        return "".join(found)

    def _all(self, role: str, usual: list[str]) -> list[str]:
        named = self._table.columns.get(role, usual)
        return [*map(self._known, named if isinstance(named, list) else filter(None, [named]))]

    def _known(self, column: object) -> str:
        name = plain_name(column).removesuffix(".ground_truth")
        name = name if name == VERL_LABEL else plain_name(column)
        require(
            name in self._names,
            f"{self._path} has no column '{column}'. {suggest(name, self._names)}",
        )
        return name


def header_score(table: Table, cells: list[str]) -> int:
    """How like a header a row is: 1 if it names a question column, 2 if an answer column too."""
    names = {*map(plain_name, cells)}
    layouts = [name for name, marks in LAYOUTS.items() if names & {*marks}]
    question, answer = (table.columns.get(role) for role in ("question", "answer"))
    if not names & ({plain_name(question)} if question else {*QUESTIONS, *layouts}):
        return 0
    return 1 + bool(names & ({plain_name(answer)} if answer else {*_ANSWERS}))


def verl_label(row: Mapping[str, Any]) -> Any:
    holder = row.get(VERL_LABEL)
    return holder.get("ground_truth") if isinstance(holder, dict) else None


def as_text(value: Any, where: str, column: str) -> str | None:
    if isinstance(value, list | dict | bytes):
        raise CohortError(
            f"{where} has a {type(value).__name__} under '{column}', where text is needed. Name "
            "another column under `columns`, or convert this one."
        )
    if value is None or value != value:  # Parquet's missing numbers are NaN.
        return None
    text = str(value).replace("\r\n", "\n").strip()
    if not text.isascii() and re.search("[\ud800-\udfff]", text):
        raise CohortError(
            f"{where} has half of a character under '{column}'. Correct its \\u escape."
        )
    return text or None


def as_images(value: Any, folder: Path) -> tuple[str | bytes, ...]:
    """Paths or bytes. Whether they open is checked later, if any policy can see."""
    if isinstance(value, list | tuple):
        return tuple(image for item in value for image in as_images(item, folder))
    if isinstance(value, dict):  # As `datasets`, verl and chat messages hold one
        return as_images(next(filter(None, map(value.get, _HOLDERS)), None), folder)
    if isinstance(value, Image.Image):
        return (as_png(value.convert("RGBA")),)
    if isinstance(value, str) and value.startswith("data:"):
        try:
            return (base64.b64decode(value.partition(",")[2]),)
        except ValueError:
            return (b"broken",)
    if isinstance(value, str | os.PathLike) and str(value).strip():
        return (str(folder / Path(str(value).strip()).expanduser()),)
    return (value,) if isinstance(value, bytes) else ()


def _from_chat(value: Any, where: str, column: str) -> tuple[Any, str | None]:
    """The question and the system message, from a list of messages as TRL and verl have it."""
    if not (isinstance(value, list) and value and all(isinstance(m, dict) for m in value)):
        return value, None
    roles = [message.get("role") for message in value]
    if roles not in (["user"], ["system", "user"]):
        raise CohortError(
            f"{where} has the roles {', '.join(map(str, roles))} under '{column}'. A problem is "
            "one user message, with or without a system message before it."
        )
    *system, question = (_content(message.get("content")) for message in value)
    return question, as_text(system[0], where, column) if system else None


def _content(content: Any) -> Any:
    if isinstance(content, list) and all(isinstance(part, dict) for part in content):
        return "".join(
            "<image>" if "image" in str(p.get("type")) else str(p.get("text") or "")
            for p in content
        )
    return content


def _require_shallow(row: dict[str, Any], where: str) -> None:
    level: list[Any] = [row]
    for _ in range(_MAX_DEPTH):
        inner = (x.values() if isinstance(x, dict) else x for x in level)
        if not (level := [x for part in inner for x in part if isinstance(x, list | dict)]):
            return
    raise CohortError(f"{where} is nested too deeply: over {_MAX_DEPTH} levels.")
