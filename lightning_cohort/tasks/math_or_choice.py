"""Sets in which some rows have lettered options, and the others a mathematical answer."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from lightning_cohort.records import Problem
from lightning_cohort.tasks.choice import ChoiceTask, lettered_options, options_in_text
from lightning_cohort.tasks.math.extraction import marked_answer
from lightning_cohort.tasks.math.task import MathTask
from lightning_cohort.tasks.prompt_templates import with_options_and_images
from lightning_cohort.toolkit import validated

_LETTERS = ChoiceTask(instruction="")
_LETTER = re.compile(r"\(?([A-Z])\)?\.?")


@validated
@dataclass(kw_only=True)
class MathOrChoiceTask(MathTask):
    """MathVision, MathVerse and We-Math. An option may be given by its letter or by its value.

    Args:
        instruction: Added after the question and its options. Empty for none.
    """

    instruction: str = (
        "Reason step by step, and put your final answer in \\boxed{}. If there are options, "
        "give the letter."
    )

    def prompt(self, problem: Problem) -> str:
        question = _question(problem)
        shown = replace(problem, question=question, fields=dict(self.template_arguments(problem)))
        return f"{_LETTERS.prompt(shown)}\n\n{self.instruction}".strip()

    def prompt_template(self, examples: Sequence[Problem]) -> str:
        has_options = any(self.template_arguments(each)["choices"] for each in examples)
        return with_options_and_images(self.instruction, has_options)

    def template_arguments(self, problem: Problem) -> Mapping[str, Any]:
        is_listed = options_in_text(_question(problem))
        return {"choices": {} if is_listed else _listed_options(problem)}

    def data_warnings(self, problems: Sequence[Problem]) -> Iterator[str]:
        return self._label_warnings(problems)

    def extract(self, text: str, problem: Problem) -> str | None:
        return self._marked(text, problem, finished=True)

    def extract_unfinished(self, text: str, problem: Problem) -> str | None:
        return self._marked(text, problem, finished=False)

    def label(self, problem: Problem) -> str | None:
        if problem.answer is None or not _has_options(problem):
            return super().label(replace(problem, answer=_without_name(problem.answer)))
        letter, options = _LETTER.fullmatch(problem.answer.strip()), _options(problem)
        is_value = "answer_type" in problem.fields  # MathVista's labels are values, even "C".
        if letter and not is_value and (letter[1] in options or not options):
            return letter[1]
        return self._option_with_value(problem.answer, problem)

    def matches(self, answer: str, label: str) -> bool:
        """Two letters are compared as text, since the verifier reads E and I as constants."""
        if re.fullmatch("[A-Z]{2}", answer + label):
            return answer == label
        return super().matches(answer, label)

    def _marked(self, text: str, problem: Problem, finished: bool) -> str | None:
        """A reply that marks no answer has none, unless it is a letter alone."""
        value = marked_answer(text, finished)
        if not _has_options(problem):
            return self._if_worked(_without_name(value), problem)
        if finished and (alone := _LETTER.fullmatch(text.strip())):
            value = alone[1]
            text = f"\\boxed{{{value}}}"
        asked = Problem("", fields={"choices": _options(problem)})
        letter = _LETTERS.extract_unfinished(f"{text}\n" if finished else text, asked)
        return letter or (self._option_with_value(value, problem) if value else None)

    def _option_with_value(self, value: str, problem: Problem) -> str | None:
        """The letter of the one option that has this value. None if none or several do."""
        options, same = _options(problem), super().matches
        found = [k for k, text in options.items() if text.strip("$ ") == value]
        if not found and (given := self._if_worked(_bare(value), problem)):
            values = {k: self._if_readable(_bare(text)) for k, text in options.items()}
            found = [k for k, other in values.items() if other and same(given, other)]
        return found[0] if len(found) == 1 else None

    def cluster_of(self, problem: Problem) -> str | None:
        """MathVerse poses each problem in five versions."""
        return super().cluster_of(problem) or problem.fields.get("problem_index")


def _question(problem: Problem) -> str:
    if len(problem.images) == 1:  # MathVision has joined a row's pictures into one.
        return re.sub(r"\s*<image\d+>", "", problem.question).strip()
    return problem.question


def _has_options(problem: Problem) -> bool:
    """Whether the row is multiple choice. MathVerse may show the options only in the picture."""
    kind = str(problem.fields.get("question_type"))
    return kind.startswith("multi") or (not kind.startswith("free") and bool(_options(problem)))


def _options(problem: Problem) -> dict[str, str]:
    return _listed_options(problem) or options_in_text(problem.question)


def _listed_options(problem: Problem) -> dict[str, str]:
    """The options given in a column. We-Math's `option` has them in one text."""
    given = {name: cell for name, cell in problem.fields.items() if cell is not None}
    return lettered_options(Problem("", fields=given)) or options_in_text(
        str(given.get("option", ""))
    )


def _bare(value: str) -> str:
    return re.sub(r"\$|°|\^\{?\\circ\}?|\\?%", "", value).strip()


def _without_name(answer: str | None) -> str | None:
    """Strip the name from a label such as MathVerse's "Area $=254.47 \\mathrm{~cm}^{2}$"."""
    named = re.fullmatch(r"(?:\\text\{)?[A-Z][A-Za-z .]{3,}\}? ?\$?=([^=]+)", answer or "")
    return named[1].strip("$ ") if named else answer
