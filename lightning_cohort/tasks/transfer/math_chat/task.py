"""The chat between the model and the proxy, and its scores."""

import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Annotated, Literal

from annotated_types import Ge
from pydantic import PositiveInt

from lightning_cohort.records import Episode, Generate, Problem, Turn
from lightning_cohort.tasks.code.printing import ProgramRunner
from lightning_cohort.tasks.code.text import python_blocks
from lightning_cohort.tasks.math.task import MathTask
from lightning_cohort.tasks.replies import boxes, said
from lightning_cohort.tasks.teams.base import Seating
from lightning_cohort.tasks.teams.dialogue import Dialogue
from lightning_cohort.tasks.transfer.base import TransferTask
from lightning_cohort.tasks.transfer.math_chat.proxy import Proxy
from lightning_cohort.toolkit import on_first_rank, require, validated

_OPENING = """\
Solve the problem below with me. I will run any code that you put in a block like this, and tell \
you what it prints:

```python
print(2**10)
```

You can import sympy. Prefer exact forms, such as fractions and roots, to decimals.

Name the main idea first. Then write one program, or reason without code, or go in steps and wait \
for each result. When you are done, write no more code, and put the answer in \\boxed{}.

The problem: """
_CORRECTION = re.compile(
    r"(?i)\b(?:mistake|error|incorrect|wrong|oversight|apologi[sz]|corrected|correction"
    r"|(?:fix|correct) (?:th|it\b|my\b|our\b))"
)


@validated
@dataclass(kw_only=True)
class MathChatTask(TransferTask):
    """A model solves a math problem, in a chat with a scripted user who runs its code.

    Args:
        rounds: The most replies of the scripted user.
        sandbox: `none` runs programs with your own access to files and the network.
        time_limit: CPU seconds for one block of code.
    """

    rounds: PositiveInt = 15
    sandbox: Literal["bubblewrap", "none"] = "bubblewrap"
    time_limit: Annotated[float, Ge(0.1)] = 5.0

    def __post_init__(self) -> None:
        self._math = MathTask()
        is_isolated = self.sandbox != "none"
        self._runner = ProgramRunner(is_isolated, self.time_limit, "MathChatTask", "sandbox")

    def prompt(self, problem: Problem) -> str:
        require(problem.answer, "it has no answer.")
        return _OPENING + problem.question

    def label(self, problem: Problem) -> str | None:
        return self._math.label(problem)

    def extract(self, text: str, problem: Problem) -> str | None:
        return self._math.extract(text, problem) if _has_box(text) else None

    def extract_unfinished(self, text: str, problem: Problem) -> str | None:
        return self._math.extract_unfinished(text, problem) if _has_box(text) else None

    def matches(self, answer: str, label: str) -> bool:
        return self._math.matches(answer, label)

    def play_games(self, seatings: Sequence[Seating], generate: Generate) -> list[Episode]:
        chats = [Dialogue(seating, 0) for seating in seatings]
        for chat in chats:
            chat.hear(_OPENING + chat.seating.problem.question)
        going = [(chat, Proxy(self._runner.run)) for chat in chats]
        for number in range(self.rounds + 1):
            replies = generate([chat.request() for chat, _ in going])
            for (chat, _), [turn] in zip(going, replies, strict=True):
                chat.say(turn)
            going = [(chat, proxy) for chat, proxy in going if not _is_final(chat.turns[-1])]
            if not going or number == self.rounds:
                break
            # A time limit could strike on only some ranks, and they must go on alike.
            asked = [(proxy, said(chat.turns[-1])) for chat, proxy in going]
            responses = on_first_rank(partial(_respond, asked))
            for (chat, _), response in zip(going, responses, strict=True):
                chat.turns[-1].notes["response"] = response
                chat.hear(response)
        return [self._episode(chat.seating.problem, chat.turns) for chat in chats]

    def _episode(self, problem: Problem, turns: list[Turn]) -> Episode:
        texts = [*map(said, turns)]
        last = next((turn for turn in reversed(turns) if turn.answer is not None), turns[-1])
        scores = {}
        if problem.answer is not None:
            scores["accuracy"] = float(bool(self.check(last, problem)))
        scores |= {
            "answered": float(last.answer is not None),
            "wrote_code": float(any(map(python_blocks, texts))),
            "corrections": fmean(bool(_CORRECTION.search(text)) for text in texts),
            "replies": len(turns),
        }
        return Episode(problem, turns, scores=scores)


def _respond(asked: list[tuple[Proxy, str]]) -> list[str]:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(lambda pair: pair[0].respond(pair[1]), asked))


def _has_box(text: str) -> bool:
    return any(content for _, _, content in boxes(text))


def _is_final(turn: Turn) -> bool:
    return _has_box(said(turn)) and not python_blocks(said(turn))
