"""Multiple choice: the answer is an option's letter."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from string import ascii_lowercase, ascii_uppercase
from typing import Any, Literal

from lightning_cohort.records import Problem, Turn
from lightning_cohort.tasks.base import Task
from lightning_cohort.tasks.letters import Options, marked_letter, opening_letter
from lightning_cohort.tasks.prompt_templates import with_options
from lightning_cohort.tasks.replies import answer_text
from lightning_cohort.tasks.tool_settings import ToolSettings
from lightning_cohort.tasks.withholding import withhold
from lightning_cohort.toolkit import CohortError, require, validated

_LABEL = re.compile(r"[(\[]?([A-Za-z])[)\]]?\.?")
_OPTION_MARK = re.compile(r"(?:^|[;\n])\s*\(?([A-Z])[.:)]\s*")
_OPTION_COLUMN = re.compile(r"(?:choice|option)_?(?:\d+|[a-j])")


@validated
@dataclass(kw_only=True)
class ChoiceTask(ToolSettings, Task):
    """A question with lettered options, in its own text or in a `choices` or `options` column.

    Args:
        instruction: Added after the options. Empty for none.
        label_format: How the data gives the right option: its letter, its text, or its position
            counted from 0 or from 1.
    """

    instruction: str = "Reason step by step, and put the letter of your answer in \\boxed{}."
    label_format: Literal["letter", "text", "index0", "index1"] = "letter"

    def prompt(self, problem: Problem) -> str:
        lines = [f"{letter}. {text}" for letter, text in lettered_options(problem).items()]
        question = _without_layout(problem.question)
        is_listed = all(_without_layout(line) in question for line in lines)
        options = "" if is_listed else "\n".join(lines)
        return "\n\n".join(part for part in (problem.question, options, self.instruction) if part)

    def prompt_template(self, examples: Sequence[Problem]) -> str:
        return with_options(self.instruction, any(map(lettered_options, examples)))

    def template_arguments(self, problem: Problem) -> Mapping[str, Any]:
        return {"choices": _given_options(problem)}

    def data_warnings(self, problems: Sequence[Problem]) -> Iterator[str]:
        first = problems[0]
        with suppress(CohortError):  # The prompt check reports this error, with its row.
            if not (lettered_options(first) or re.search(r"\bB\b|\bb ?\)", first.question)):
                yield "shows no options in its first problem. Name them under columns.choices."

    def extract(self, text: str, problem: Problem) -> str | None:
        options = _options(problem)
        letter = marked_letter(text, options, finished=True)
        return opening_letter(text, options) if letter is None else letter or None

    def extract_unfinished(self, text: str, problem: Problem) -> str | None:
        return marked_letter(text, _options(problem), finished=False) or None

    def label(self, problem: Problem) -> str | None:
        if problem.answer is None:
            return None
        label, options = problem.answer.strip(), lettered_options(problem)
        if self.label_format == "text":
            return next((letter for letter, text in options.items() if text == label), None)
        letters = list(options or ascii_uppercase)
        if self.label_format == "letter" and label in (keys := _digit_keys(problem)):
            return letters[keys.index(label)]
        if self.label_format == "letter":
            match = _LABEL.fullmatch(label)
            letter = match[1].upper() if match else None
        else:
            first = 0 if self.label_format == "index0" else 1
            letter = {str(n): each for n, each in enumerate(letters, first)}.get(label)
        # One label out of range suggests that all the others are misread too.
        require(
            letter in letters,
            f"the label {label!r} names no option under `label_format: {self.label_format}`. "
            "Correct it, or set the ChoiceTask's `label_format` to letter, text, index0 or index1.",
        )
        return letter

    def withhold(self, turn: Turn, problem: Problem) -> str:
        option = lettered_options(problem).get(turn.answer or "")
        spellings = [re.compile(rf"(?i)(?<!\w){re.escape(option)}(?!\w)")] if option else []
        return withhold(answer_text(turn.text, turn.prefill), turn.answer, spellings)

    def has_marked_answer(self, text: str, problem: Problem) -> bool:
        return bool(marked_letter(text, _options(problem), finished=True))


def lettered_options(problem: Problem) -> dict[str, str]:
    """The options by letter. Letters that the data gives are kept."""
    options = _given_options(problem)
    if _digit_keys(problem):
        options = list(options.values())
    if isinstance(options, list) and len(options) <= len(ascii_uppercase):
        options = dict(zip(ascii_uppercase, options, strict=False))
    if not isinstance(options, dict) or not all(re.fullmatch("[A-Za-z]", k) for k in options):
        raise CohortError(
            'the choices must be like ["red", "blue"] or {"A": "red", "B": "blue"}. Convert the '
            "column, or name others under columns.choices."
        )
    texts = dict(sorted((key.upper(), str(text).strip()) for key, text in options.items()))
    # AQuA's options begin with their own letters, as in "A)12".
    marks = {k: re.match(rf"\(?{k} ?\)\s*|{k}[.:]\s+", text) for k, text in texts.items()}
    if len(texts) > 1 and all(marks.values()):
        return {k: mark.string[mark.end() :] for k, mark in marks.items() if mark}
    return texts


def options_in_text(text: str) -> dict[str, str]:
    """The options in "A. 3;B. 4", or on lines that begin with their letters."""
    _, *parts = _OPTION_MARK.split(text)
    while parts and parts[::2] != list(ascii_uppercase[: len(parts) // 2]):
        del parts[:2]
    options = {
        k: v.strip().partition("\n")[0].strip("; ")
        for k, v in zip(parts[::2], parts[1::2], strict=True)
    }
    return options if len(options) > 1 else {}


def _without_layout(text: str) -> str:
    """Normalize the text, so that "A. red", "(A) red" and "**A:** red" are equal."""
    return re.sub(r"[.:)\]]+", ".", re.sub(r"[\s*]", "", text))


def _digit_keys(problem: Problem) -> list[str]:
    """The options' own names, where these are numbers, as in some rows of ARC."""
    options = _given_options(problem)
    keys = [*map(str, options)] if isinstance(options, dict) else []
    return keys if all(map(str.isdigit, keys)) else []


def _given_options(problem: Problem) -> Any:
    fields = problem.fields
    columns = takewhile(fields.__contains__, ascii_lowercase)
    lettered = {letter: fields[letter] for letter in columns if fields[letter] not in (None, "")}
    named = (name for name in fields if _OPTION_COLUMN.fullmatch(str(name)))
    ordered = sorted(named, key=lambda name: (len(name), name))
    spread = lettered if len(lettered) > 1 else [fields[k] for k in ordered]
    while isinstance(spread, list) and spread and spread[-1] in (None, ""):
        spread.pop()
    options = fields.get("choices", fields.get("options", spread if len(spread) > 1 else []))
    if isinstance(options, str):
        with suppress(ValueError):
            options = json.loads(options)
    if isinstance(options, dict) and options.keys() >= {"label", "text"}:
        return dict(zip(options["label"], options["text"], strict=False))
    is_list = isinstance(options, list) and options
    if is_list and all(isinstance(x, dict) and x.keys() >= {"label", "text"} for x in options):
        return {option["label"]: option["text"] for option in options}
    return options


def _options(problem: Problem) -> Options:
    """The options. Those parsed from the question may be incomplete, so any letter is allowed."""
    listed = lettered_options(problem)
    return Options(listed or options_in_text(problem.question), "".join(listed) or ascii_uppercase)
