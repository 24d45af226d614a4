"""CoSIR's data: the games that its small model learns before RL, and games with no secrets."""

import random
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import Any

from lightning_cohort import Problem, Turn
from lightning_cohort.core.hashing import derive_seed
from lightning_cohort.methods.cosir.expert import expert_answer, expert_message
from lightning_cohort.tasks import RatingTableTask
from lightning_cohort.tasks.rating.game import Game
from lightning_cohort.tasks.rating.generator import rating_table
from lightning_cohort.tasks.rating.scenarios import SCENARIOS
from lightning_cohort.tasks.rating.state import State
from lightning_cohort.tasks.teams.base import Seating

SHAPE = {"options": 3, "attributes": 2, "agents": 2, "turns": 2}
TRAINED_LAYOUTS = ["by_option", "scattered", "overlapping"]
# The prompts' fixed wording. With a token for each of these, they are under half as long.
PHRASES = (
    r"Your [\w ]+\. The options are",
    r"\. Each is rated -1, 0 or \+1 on",
    r"\. The best option has the highest total\.\s+You are",
    r"of 2\. You know only these:",
    r"\s*The discussion so far:",
    r"\s*The discussion is over\..*",
    r"\s*Write message.*",
    r"\s*Agent \d(?::|, how is)?",
    r"\.?\n-",
    "is rated|rated on|I have nothing to add",
)
_SCENARIOS = [scenario for split in SCENARIOS.values() for scenario in split]


def lessons(split: str, seed: int) -> Iterator[tuple[str, str]]:
    """A player says each of the expert's sentences with a chance of a half, and answers as it does.

    The tables are the split's own. The scenarios are every split's, since a model with a
    vocabulary of whole words could not read a name that it had never seen.
    """
    rng = random.Random(derive_seed("games", split, seed))
    for number in count(1):
        options = {"layouts": TRAINED_LAYOUTS, "seed": derive_seed(seed, number), **SHAPE}
        for problem in rating_table(split, 300, **options):
            seating = Seating(_retold(problem, rng), ["player"])
            state = State.opening(seating, RatingTableTask.parser)
            while not state.is_over:
                sentences = expert_message(state.evidence).replace(". ", ".\n").split("\n")
                message = " ".join(s for s in sentences if rng.random() < 0.5)
                message = message or "I have nothing to add."
                yield state.message_request().prompt, message
                state = state.after(Turn("player", message))
            for agent in state.game.agents:
                yield state.answer_request(agent).prompt, expert_answer(state.evidence, agent)


def _retold(problem: Problem, rng: random.Random) -> Problem:
    game, scenario = Game.of(problem), rng.choice(_SCENARIOS)
    options = tuple(rng.sample(scenario.options, len(game.options)))
    attributes = tuple(rng.sample(scenario.attributes, len(game.attributes)))
    names = dict(zip(game.options + game.attributes, options + attributes, strict=True))
    rules = re.sub(r"\w+", lambda w: names.get(w[0], w[0]), problem.question.partition(". ")[2])
    game = replace(game, options=options, attributes=attributes)
    return Problem(f"{scenario.opening} {rules}", fields={"game": game.as_field()})


def with_all_facts(split: str, size: int) -> list[dict[str, Any]]:
    """The first games of a split, with the whole table in every agent's briefing."""
    rows = []
    for problem in rating_table(split, size, layouts=TRAINED_LAYOUTS, **SHAPE):
        game = Game.of(problem)
        game = replace(game, briefings=(tuple(game.ratings),) * len(game.agents))
        rows.append(
            {"question": problem.question, "answer": problem.answer, "game": game.as_field()}
        )
    return rows
