"""The generator over all the kinds, and the two ways of playing: in a pair, and alone."""

import json
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType

from pydantic import PositiveInt

from lightning_cohort.records import Episode, Generate, Problem, Turn
from lightning_cohort.tasks.replies import said
from lightning_cohort.tasks.teams.base import Seating
from lightning_cohort.tasks.teams.dialogue import Dialogue
from lightning_cohort.tasks.transfer.base import TransferTask
from lightning_cohort.tasks.transfer.collaboration import (
    logic,
    maze,
    order,
    relaquery,
    schedule,
    treesum,
)
from lightning_cohort.toolkit import derive_seed, require, suggest, validated

_KINDS = {
    kind.__name__.rpartition(".")[2]: kind
    for kind in (maze, relaquery, schedule, treesum, order, logic)
}
_MARK = "ACTI!"
_PROMISE = re.compile(r"[\"'` ]*(?:once|when|after|before|until|if|as soon|followed|and then)\b")
"""As in "I will write ACTI! once you send your 4 values"."""
_PAIR = (
    "You and another agent must solve a puzzle. Each of you has only a part of the information. "
    "Your messages are passed on unchanged, and theirs come marked [other agent].\n\n"
    "{question}\n\nYour part:\n{view}\n\n"
    f"Once you know the answer, write {_MARK} and then the answer. That ends the talk for both."
)
_SOLO = f"{{question}}\n\n{{views}}\n\nWork it out. Then write {_MARK} and the answer."
_REVIEW = f"Check your answer. Then write {_MARK} and the answer again, corrected if need be."


def collaboration(
    size: PositiveInt = 300, kinds: str | tuple[str, ...] = tuple(_KINDS), seed: int = 0
) -> list[Problem]:
    """Puzzles for CollaborationTask.

    Args:
        size: The number of puzzles.
        kinds: The kinds of puzzle, which are used in turn.
        seed: The random seed.
    """
    kinds = (kinds,) if isinstance(kinds, str) else kinds
    for kind in kinds or [""]:
        require(kind in _KINDS, f"kinds has '{kind}'. {suggest(str(kind), _KINDS)}")
    problems = []
    for place in range(size):
        number, kind = place // len(kinds) + 1, kinds[place % len(kinds)]
        name = f"collaboration:{seed}:{kind}:{number}"
        question, views, truth = _KINDS[kind].generate(random.Random(derive_seed(name)))
        fields = {"kind": kind, "views": [*map("\n".join, views)], "truth": json.dumps(truth)}
        problems.append(Problem(question, id=name, fields=fields))
    return problems


@validated
@dataclass(kw_only=True)
class CollaborationTask(TransferTask):
    """Two agents each have one view of a puzzle, and talk until one of them submits an answer.

    Args:
        rounds: The most messages of each agent.
        solo: Also give one agent both views, which measures what the split costs.
    """

    rounds: PositiveInt = 50
    solo: bool = True

    def prompt(self, problem: Problem) -> str:
        self._kind(problem)
        return _PAIR.format(question=problem.question, view=self.list_column(problem, "views")[0])

    def label(self, problem: Problem) -> str | None:
        return None

    def extract(self, text: str, problem: Problem) -> str | None:
        """What follows the last mark: its paragraph, its line or all, whichever is an answer."""
        _, mark, rest = text.rpartition(_MARK)
        rest = rest.lstrip("*: \n")
        if not mark or _PROMISE.match(rest):
            return None
        parts = *(re.split(end, rest)[0] for end in (r"\n\s*\n", r"\n")), rest
        return next(filter(self._kind(problem).read, parts), None)

    def play_games(self, seatings: Sequence[Seating], generate: Generate) -> list[Episode]:
        episodes = []
        for seating, turns in zip(seatings, self._talk(seatings, generate), strict=True):
            score = self._score(turns, seating.problem)
            scores = {"accuracy": score, f"accuracy_{seating.problem.fields['kind']}": score}
            scores |= {"solved": float(score == 1), "answered": float(turns[-1].answer is not None)}
            scores["messages"] = len(turns)
            episodes.append(Episode(seating.problem, turns, scores=scores))
        # A pair of two policies has no solo score, since each policy has its own.
        alone = [n for n, each in enumerate(seatings) if self.solo and len({*each.policies}) == 1]
        solos = self._solve_alone([seatings[n] for n in alone], generate)
        for n, turns in zip(alone, solos, strict=True):
            episode, score = episodes[n], self._score(turns, seatings[n].problem)
            episode.scores |= {"solo": score, "tax": score - episode.scores["accuracy"]}
            for turn in turns:
                turn.trainable = False  # A control has no part in the game's outcome.
            episode.turns += turns
        return episodes

    def _talk(self, seatings: Sequence[Seating], generate: Generate) -> list[list[Turn]]:
        talks, pairs = [list[Turn]() for _ in seatings], []
        for seating in seatings:
            pairs.append(pair := (Dialogue(seating, 0), Dialogue(seating, 1)))
            views = seating.random().sample(self.list_column(seating.problem, "views"), 2)
            for dialogue, view in zip(pair, views, strict=True):
                dialogue.hear(_PAIR.format(question=seating.problem.question, view=view))
            pair[0].hear("You speak first.", quote="")
        going = list(range(len(seatings)))
        for speaker in (0, 1) * self.rounds:
            replies = generate([pairs[n][speaker].request() for n in going])
            for n, [turn] in zip(going, replies, strict=True):
                talks[n].append(turn)
                pairs[n][speaker].say(turn)
                pairs[n][1 - speaker].hear(f"[other agent]: {said(turn)}")
            going = [n for n in going if talks[n][-1].answer is None]
        return talks

    def _solve_alone(self, seatings: Sequence[Seating], generate: Generate) -> list[list[Turn]]:
        dialogues = [Dialogue(seating, 0) for seating in seatings]
        for dialogue in dialogues:
            problem = dialogue.seating.problem
            parts = (f"Part {n}:\n{view}" for n, view in enumerate(problem.fields["views"], 1))
            dialogue.hear(_SOLO.format(question=problem.question, views="\n\n".join(parts)))
        for _ in range(2):
            replies = generate([each.request("solo", is_public=False) for each in dialogues])
            for dialogue, [turn] in zip(dialogues, replies, strict=True):
                dialogue.say(turn)
                dialogue.hear(_REVIEW)
        return [dialogue.turns for dialogue in dialogues]

    def _score(self, turns: Sequence[Turn], problem: Problem) -> float:
        """The score of the last answer that was submitted, or 0 if none was."""
        answers = [turn.answer for turn in turns if turn.answer]
        if not answers:
            return 0.0
        kind = self._kind(problem)
        return kind.score(kind.read(answers[-1]), json.loads(problem.fields["truth"]))

    def _kind(self, problem: Problem) -> ModuleType:
        require(
            str(problem.fields.get("kind")) in _KINDS and "truth" in problem.fields,
            "CollaborationTask plays the problems of `{generator: collaboration}`.",
        )
        return _KINDS[problem.fields["kind"]]
