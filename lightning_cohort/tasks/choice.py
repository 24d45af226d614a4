"""Multiple choice: the answer is an option's letter."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Literal

from lightning_cohort.errors import CohortError, require
from lightning_cohort.records import Problem
from lightning_cohort.tasks.base import Task
from lightning_cohort.tasks.replies import enclosed, stated

_DECORATION = re.compile(r"\\(?:text|textbf|mathrm|mathbf)|[*${}]|(?i:\b(?:option|choice)\s)")
_ALONE = re.compile(r"[(\[]?([A-Za-z])[)\]]?\.?")
# "A" and "I" open sentences too, so they count only with punctuation after them.
_LEADING = re.compile(r"[(\[]?([A-Z](?=[)\].:,\n]| -| because)|[B-HJ-Z](?=\s))")
_HEDGE = re.compile(r"\(?[A-Z]\)?\s*(?:,|/|or|and)\s*\(?[A-Z]\b(?! [a-z])")


@dataclass(kw_only=True)
class ChoiceTask(Task):
    """A question with lettered options, in its own text or in a `choices` or `options` column.

    Args:
        instruction: Added after the options. Empty for none.
        labels: How the data gives the right option: its letter, its text, or its position
            counted from 0 or from 1.
    """

    instruction: str = "Reason step by step, and put the letter of your answer in \\boxed{}."
    labels: Literal["letter", "text", "index0", "index1"] = "letter"

    def prompt(self, problem: Problem) -> str:
        options = "\n".join(f"{letter}. {text}" for letter, text in _options(problem).items())
        return "\n\n".join(part for part in (problem.question, options, self.instruction) if part)

    def extract(self, text: str, problem: Problem) -> str | None:
        return _first_letter([*_marked(text, finished=True)] or [text], problem)

    def extract_unfinished(self, text: str, problem: Problem) -> str | None:
        return _first_letter(_marked(text, finished=False), problem)

    def label(self, problem: Problem) -> str | None:
        if problem.answer is None:
            return None
        label, options = problem.answer.strip(), _options(problem)
        if self.labels == "text":
            return next((letter for letter, text in options.items() if text == label), None)
        letters = list(options or ascii_uppercase)
        if self.labels == "letter":
            match = _ALONE.fullmatch(label)
            letter = match[1].upper() if match else None
        else:
            letter = {str(i): x for i, x in enumerate(letters, int(self.labels[-1]))}.get(label)
        # One label out of range suggests that all the others are misread too.
        require(
            letter in letters,
            f"the label {label!r} names no option under `labels: {self.labels}`. Correct it, or "
            "set the ChoiceTask's `labels` to letter, text, index0 or index1.",
        )
        return letter


def _options(problem: Problem) -> dict[str, str]:
    options = problem.fields.get("choices", problem.fields.get("options", []))
    if isinstance(options, str):
        with suppress(ValueError):
            options = json.loads(options)
    if isinstance(options, dict):
        options = options.get("text", list(options.values()))
    if not isinstance(options, list) or len(options) > len(ascii_uppercase):
        raise CohortError('the choices must be a list of up to 26, such as ["red", "blue"].')
    return {
        letter: str(text).strip() for letter, text in zip(ascii_uppercase, options, strict=False)
    }


def _marked(text: str, finished: bool) -> list[str]:
    content = enclosed(text)
    return list(stated(text, finished)) if content is None else [content]


def _first_letter(candidates: list[str], problem: Problem) -> str | None:
    options = _options(problem)
    for candidate in candidates:
        text = _DECORATION.sub("", candidate).strip()
        if _HEDGE.match(text):
            return None
        match = _ALONE.fullmatch(text) or _LEADING.match(text)
        if match and match[1].upper() in (options or ascii_uppercase):
            return match[1].upper()
        for letter, option in options.items():
            if option.lower().rstrip(".") == text.lower().rstrip("."):
                return letter
    return None
