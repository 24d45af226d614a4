"""rephrase: write a copy of the data with a column of reworded questions."""

import re
from contextlib import suppress
from typing import Any

import yaml

from lightning_cohort.console import say
from lightning_cohort.data.sources import read_source
from lightning_cohort.errors import require
from lightning_cohort.images import data_url
from lightning_cohort.methods import TTRL
from lightning_cohort.module import CohortModule
from lightning_cohort.records import Problem, Request, Turn, plain_name
from lightning_cohort.reporting.json_lines import json_lines, require_new
from lightning_cohort.serving import serving
from lightning_cohort.tasks.replies import answer_text
from lightning_cohort.trainer import CohortTrainer

_INSTRUCTION = (
    "Rewrite the problem below in other words. Keep every number, formula and condition, so that "
    "its answer stays the same. Do not solve it. Reply with the rewritten problem alone.\n\n"
)
_AT_ONCE, _TRIES = 32, 4


def run(
    model: str,
    questions: str,
    output: str,
    column: str,
    quantization: str | None,
    max_new_tokens: int,
) -> None:
    require_new(output)
    source: Any = questions
    with suppress(yaml.YAMLError):
        source = yaml.safe_load(questions) if questions.startswith("{") else questions
    problems = read_source(source, "--questions")
    taken = {"question", "answer", "images", *problems[0].fields}
    require(plain_name(column) not in taken, f"There is a column '{column}'. Set another --column.")
    options: dict[str, Any] = {
        "policies": {"writer": {"model": model, "quantization": quantization}},
        "rollout": {"temperature": 0.7, "max_new_tokens": max_new_tokens},
    }
    module, kept = CohortModule(method=TTRL(), **options), 0
    with serving(CohortTrainer(), module):
        write = json_lines(output)
        for first in range(0, len(problems), _AT_ONCE):
            part = problems[first : first + _AT_ONCE]
            generate = module.rollout.generator(module, "rephrase", f"from question {first + 1}")
            written: dict[int, str] = {}
            for _ in range(_TRIES):
                left = [number for number in range(len(part)) if number not in written]
                replies = generate([_request(part[number]) for number in left])
                for number, [turn] in zip(left, replies, strict=True):
                    if text := _rewording(turn, part[number].question):
                        written[number] = text
            kept += len(part) - len(written)
            for number, problem in enumerate(part):
                write(_row(problem) | {column: written.get(number, problem.question)})
    say(
        f"Wrote {len(problems)} rows to {output}. {kept} keep their own wording, since no rewrite "
        "held the same numbers. Read some of the others: nothing else about them is checked."
    )


def _request(problem: Problem) -> Request:
    bare = Problem(problem.question, id=problem.id)
    return Request("writer", bare, prompt=_INSTRUCTION + problem.question, expects_answer=False)


def _rewording(turn: Turn, question: str) -> str | None:
    """A number that is lost changes the problem, and one that is added may be its answer."""
    text = answer_text(turn.text, turn.prefill).strip()
    before, after = ({*re.findall(r"\d+(?:\.\d+)?", t.replace(",", ""))} for t in (question, text))
    return text if before == after and text != question and not turn.truncated else None


def _row(problem: Problem) -> dict[str, Any]:
    row: dict[str, Any] = {"question": problem.question, "answer": problem.answer}
    row |= {f"other_{k}" if k in row else k: value for k, value in problem.fields.items()}
    if problem.system is not None:
        messages = {"system": problem.system, "user": problem.question}
        row["question"] = [{"role": role, "content": text} for role, text in messages.items()]
    if problem.images:
        row = {name: value for name, value in row.items() if "image" not in name}
        row["images"] = [x if isinstance(x, str) else data_url(x) for x in problem.images]
    return row
