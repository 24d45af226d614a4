"""A small game, and turns whose tokens are words, for the tests of CoSIR."""

import re

from lightning_cohort import Problem, Turn
from lightning_cohort.tasks import RatingTableTask
from lightning_cohort.tasks.rating.game import Game
from lightning_cohort.tasks.rating.state import State
from lightning_cohort.tasks.teams.base import Seating

TASK = RatingTableTask()
# Alder is best. All know Birch's price, and only the third agent knows Alder's comfort.
GAME = Game(
    ("Alder", "Birch"),
    ("price", "comfort", "size"),
    ((1, 1, 0), (1, -1, 0)),
    (((0, 0), (1, 0)), ((1, 0), (1, 1)), ((0, 1), (0, 2), (1, 0), (1, 2))),
    6,
)
TRUE = "Alder is rated +1 on price."
ASKING = "Agent 3, how is Alder on comfort?"


def problem_of(game):
    return Problem(
        "Pick one.", game.options[game.best], id="game", fields={"game": game.as_field()}
    )


PROBLEM = problem_of(GAME)


def turn_of(text, **options):
    """Each word or mark is a token, with the space before it. The end token follows."""
    offsets = [match.end() for match in re.finditer(r"\s*(?:[-+]?\w+|\S)", text)]
    offsets += [] if options.get("truncated") else [len(text)]
    return Turn("a", text, token_ids=(0,) * len(offsets), offsets=tuple(offsets), **options)


def after(*texts, problem=PROBLEM):
    state = State.opening(Seating(problem, "a"), TASK.parser)
    for text in texts:
        state = state.after(turn_of(text))
    return state
