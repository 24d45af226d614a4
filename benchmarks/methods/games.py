"""CoSIR's data: plain games, the lessons of a small player, and games with no secrets."""

import random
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
from lightning_cohort.tasks.rating.prompts import facts
from lightning_cohort.tasks.rating.state import State
from lightning_cohort.tasks.teams.base import Seating

_SHAPE = {"options": 3, "attributes": 2, "agents": 2, "turns": 2}
_LAYOUTS = ["by_option", "scattered", "overlapping"]
_NAMES = {"options": ("Alder", "Birch", "Cedar"), "attributes": ("price", "comfort")}
_QUESTION = (
    "Your team must book a hotel. The options are Alder, Birch and Cedar. Each is rated -1, 0 or "
    "+1 on price and comfort. The best option has the highest total."
)
# The player's tokenizer has a token for each of these, so a rating is two: its cell and its value.
PHRASES = (
    r"Your team .*\s+You are",
    r"of 2\. You know only these:",
    r"\s*The discussion so far:",
    r"\s*The discussion is over\..*",
    r"\s*Write message.*",
    r"\s*Agent \d(?::|, how is)?",
    r"\.?\n-",
    r"On \w+, \w+ gets",
    "rated on|I have nothing to add",
)


def files() -> dict[str, list[dict[str, Any]]]:
    """The rows of each file that the recipes name."""
    test = [*map(_plain, _games("test", 300))]
    sets = {
        "games-train": map(_plain, _games("train", 2400)),
        "games-val": map(_plain, _games("val", 200)),
        "games-test": test,
        "games-all-facts": map(_with_all_facts, test),
        "stories-all-facts": map(_with_all_facts, _games("val", 100)),
    }
    return {
        name: [{"question": x.question, "answer": x.answer, **x.fields} for x in problems]
        for name, problems in sets.items()
    }


def lessons(split: str, seed: int) -> Iterator[tuple[str, str]]:
    """A player says the expert's first sentence and a quarter of the rest, and answers like it.

    One game in ten gives both agents the whole table, so that such a briefing is not new to it.
    """
    rng = random.Random(derive_seed("games", split, seed))
    for number in count(1):
        for problem in map(_plain, _games(split, 300, seed=derive_seed(seed, number))):
            dealt = _with_all_facts(problem) if rng.random() < 0.1 else problem
            state = State.opening(Seating(dealt, ["player"]), RatingTableTask.parser)
            while not state.is_over:
                first, *others = expert_message(state.evidence).replace(". ", ".\n").split("\n")
                message = " ".join([first, *(s for s in others if rng.random() < 0.25)])
                yield state.message_request().prompt, message
                state = state.after(Turn("player", message))
            for agent in state.game.agents:
                yield state.answer_request(agent).prompt, expert_answer(state.evidence, agent)


def _games(split: str, size: int, seed: int = 0) -> list[Problem]:
    return rating_table(split, size, layouts=_LAYOUTS, seed=seed, **_SHAPE)


def _plain(problem: Problem) -> Problem:
    """The same table and hands, in one story and one wording. A small model learns no more."""
    game = replace(Game.of(problem), **_NAMES)
    while not all(facts(game, agent)[0].startswith("On ") for agent in game.agents):
        game = replace(game, style=game.style + 1)
    return Problem(_QUESTION, game.options[game.best], fields={"game": game.as_field()})


def _with_all_facts(problem: Problem) -> Problem:
    game = Game.of(problem)
    game = replace(game, briefings=(tuple(game.ratings),) * len(game.agents))
    return replace(problem, fields={"game": game.as_field()})
