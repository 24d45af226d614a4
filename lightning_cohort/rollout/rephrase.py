"""Have a model reword questions, for a policy's `question_column`."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from lightning_cohort.core.images import data_url
from lightning_cohort.records import Problem, Request, StructuredLabel, Turn
from lightning_cohort.rollout.sampler import Sampler, SamplingContext
from lightning_cohort.tasks.replies import answer_text

_INSTRUCTION = (
    "Rewrite the problem below in other words. Keep every number, formula and condition, so that "
    "its answer stays the same. Do not solve it. Reply with the rewritten problem alone.\n\n"
)
_BATCH_SIZE, _TRIES = 32, 4


def rewordings(sampler: Sampler, policy: str, problems: Sequence[Problem]) -> Iterator[str | None]:
    """Each question in other words, or None if no try kept its numbers."""
    for first in range(0, len(problems), _BATCH_SIZE):
        part = [Problem(p.question, id=p.id) for p in problems[first : first + _BATCH_SIZE]]
        context = SamplingContext("rephrase", f"from question {first + 1}, sampling")
        written: list[str | None] = [None] * len(part)
        for _ in range(_TRIES):
            left = {n: problem for n, problem in enumerate(part) if not written[n]}
            asked = [Request(policy, p, prompt=_INSTRUCTION + p.question) for p in left.values()]
            for number, [turn] in zip(left, sampler.generate(asked, context), strict=True):
                written[number] = _rewording(turn, part[number].question) or None
        yield from written


def _rewording(turn: Turn, question: str) -> str | None:
    """Accept a rewording only if it has the same numbers. An added one may be the answer."""
    text = answer_text(turn.text, turn.prefill).strip()
    before, after = ({*re.findall(r"\d+(?:\.\d+)?", t.replace(",", ""))} for t in (question, text))
    return text if before == after and text != question and not turn.truncated else None


def as_row(problem: Problem) -> dict[str, Any]:
    """A row of JSON that is read as the same problem."""
    row: dict[str, Any] = {"question": problem.question, "answer": problem.answer}
    row |= {f"other_{k}" if k in row else k: value for k, value in problem.fields.items()}
    if len(problem.dialogue) > 1:
        row["question"] = problem.dialogue
    if isinstance(problem.answer, StructuredLabel):
        row["answer"] = json.loads(problem.answer)
    if problem.images:
        row = {name: value for name, value in row.items() if "image" not in name}
        row["images"] = [x if isinstance(x, str) else data_url(x) for x in problem.images]
    return row
