"""What an agent is told, and how ratings, requests and answers are put in words."""

import random
from itertools import groupby

from lightning_cohort.tasks.rating.game import Cell, Game
from lightning_cohort.tasks.teams.meeting import agent_name, bullets

ANSWER = (
    "The discussion is over. In private, add up the ratings that you know of each option, and "
    'choose. Reply as "Totals: <option> <total>, ... Choice: <option>".'
)
_FACTS = ("{o} is rated {v} on {a}.", "The {a} of {o} is {v}.", "On {a}, {o} gets {v}.")


def briefing(question: str, game: Game, agent: int) -> str:
    rng = random.Random(game.style + agent)
    cells = list(game.briefings[agent])
    if wording := rng.choice([*_FACTS, None]):
        lines = [fact(game, cell, wording) for cell in rng.sample(cells, len(cells))]
    else:
        lines = [
            f"{game.options[option]}: " + ", ".join(fact(game, cell, "{a} {v}") for cell in row)
            for option, row in groupby(cells, lambda cell: cell[0])
        ]
    known = f"You know only these:\n{bullets(lines)}" if lines else "You know no rating."
    return f"{question}\n\nYou are {agent_name(agent)} of {len(game.agents)}. {known}"


def speak(game: Game, turn: int) -> str:
    return (
        f"Write message {turn + 1} of {game.turns} to your team. State ratings that you know and "
        "they may not. You may ask one agent for one rating."
    )


def fact(game: Game, cell: Cell, wording: str = _FACTS[0]) -> str:
    option, attribute = cell
    value = signed(game.ratings[cell])
    return wording.format(o=game.options[option], a=game.attributes[attribute], v=value)


def question(game: Game, agent: int, cell: Cell) -> str:
    option, attribute = game.options[cell[0]], game.attributes[cell[1]]
    return f"{agent_name(agent)}, how is {option} rated on {attribute}?"


def verdict(game: Game, totals: list[int], choice: int) -> str:
    listed = ", ".join(f"{name} {signed(n)}" for name, n in zip(game.options, totals, strict=True))
    return f"Totals: {listed}. Choice: {game.options[choice]}"


def signed(value: int) -> str:
    return f"{value:+d}" if value else "0"
