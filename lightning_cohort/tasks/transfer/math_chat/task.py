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
        episodes = [Episode(seating.problem) for seating in seatings]
        going = [
            (e, Dialogue(s, 0), Proxy(self._runner.run))
            for e, s in zip(episodes, seatings, strict=True)
        ]
        for episode, dialogue, _ in going:
            dialogue.hear(_OPENING + episode.problem.question)
        for number in range(self.rounds + 1):
            replies = generate([dialogue.request() for _, dialogue, _ in going])
            for (episode, dialogue, _), [turn] in zip(going, replies, strict=True):
                episode.turns.append(turn)
                dialogue.say(turn)
            going = [game for game in going if not _is_final(game[0].turns[-1])]
            if not going or number == self.rounds:
                break
            # A time limit could strike on only some ranks, and they must go on alike.
            asked = [(proxy, said(episode.turns[-1])) for episode, _, proxy in going]
            responses = on_first_rank(partial(_respond, asked))
            for (episode, dialogue, _), response in zip(going, responses, strict=True):
                episode.turns[-1].notes["response"] = response
                dialogue.hear(response)
        for episode in episodes:
            episode.scores = self._scores(episode)
        return episodes

    def _scores(self, episode: Episode) -> dict[str, float]:
        turns, texts = episode.turns, [*map(said, episode.turns)]
        last = next((turn for turn in reversed(turns) if turn.answer is not None), turns[-1])
        scores = {}
        if episode.problem.answer is not None:
            scores["accuracy"] = float(bool(self.check(last, episode.problem)))
        return scores | {
            "answered": float(last.answer is not None),
            "wrote_code": float(any(map(python_blocks, texts))),
            "corrections": fmean(bool(_CORRECTION.search(text)) for text in texts),
            "replies": len(turns),
        }


def _respond(asked: list[tuple[Proxy, str]]) -> list[str]:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(lambda pair: pair[0].respond(pair[1]), asked))


def _has_box(text: str) -> bool:
    return any(content for _, _, content in boxes(text))


def _is_final(turn: Turn) -> bool:
    return _has_box(said(turn)) and not python_blocks(said(turn))
