"""What an agent is told, and how ratings, requests and answers are put in words."""

import random
from collections.abc import Container, Iterable
from itertools import groupby

from lightning_cohort.tasks.rating.evidence import Evidence
from lightning_cohort.tasks.rating.game import Cell, Game
from lightning_cohort.tasks.teams.meeting import agent_name, bullets

ANSWER = (
    "In private, add up the ratings that you know of each option, and choose. Reply as "
    '"Totals: <option> <total>, ... Choice: <option>".'
)
FINAL_ANSWER = f"The discussion is over. {ANSWER}"
QUESTIONS = (
    "{agent}, how is {option} rated on {attribute}?",
    "{agent}, what is the {attribute} of {option}?",
    "{agent}, please tell me the {attribute} rating of {option}.",
)
_FACTS = ("{o} is rated {v} on {a}.", "The {a} of {o} is {v}.", "On {a}, {o} gets {v}.")


def facts(game: Game, agent: int, omit: Container[Cell] = ()) -> list[str]:
    """The lines of an agent's briefing, in its own order and wording."""
    rng, cells = random.Random(game.style + agent), game.briefings[agent]
    if wording := rng.choice([*_FACTS, None]):
        return [_fact(game, c, wording) for c in rng.sample(cells, len(cells)) if c not in omit]
    return [
        f"{game.options[option]}: {', '.join(_fact(game, cell, '{a} {v}') for cell in row)}."
        for option, row in groupby((c for c in cells if c not in omit), lambda cell: cell[0])
    ]


def briefing(question: str, game: Game, agent: int) -> str:
    lines = facts(game, agent)
    known = f"You know only these:\n{bullets(lines)}" if lines else "You know no rating."
    for other in game.agents:
        cells = [cell for cell in game.briefings[other] if cell not in game.briefings[agent]]
        if cells and game.shows_holders:
            known += f"\n\n{agent_name(other)} knows {_named(game, cells)}."
    return f"{question}\n\nYou are {agent_name(agent)} of {len(game.agents)}. {known}"


def speak(evidence: Evidence) -> str:
    game, turn = evidence.game, evidence.turn
    opening = f"Write message {turn + 1} of {game.turns} to your team."
    if game.family:  # A routed request may name another agent, so its holder has to be told.
        asked = dict.fromkeys(r.cell for r in evidence.pending if r.holder == evidence.speaker)
        opening = (
            f"It is your turn, in round {turn // len(game.agents) + 1}. "
            + (f"You have been asked for {_named(game, asked)}. " if asked else "")
            + "Write a message to your team, which some of them may miss."
        )
    return (
        f"{opening} State ratings that you know and they may not. You may ask one agent for one "
        "rating."
    )


def _named(game: Game, cells: Iterable[Cell]) -> str:
    return ", ".join(f"the {game.attributes[a]} of {game.options[o]}" for o, a in cells)


def _fact(game: Game, cell: Cell, wording: str) -> str:
    option, attribute = cell
    value = signed(game.ratings[cell])
    return wording.format(o=game.options[option], a=game.attributes[attribute], v=value)


def question(game: Game, agent: int, cell: Cell, wording: str = QUESTIONS[0]) -> str:
    option, attribute = game.options[cell[0]], game.attributes[cell[1]]
    return wording.format(agent=agent_name(agent), option=option, attribute=attribute)


def verdict(game: Game, totals: list[int], choice: int) -> str:
    listed = ", ".join(f"{name} {signed(n)}" for name, n in zip(game.options, totals, strict=True))
    return f"Totals: {listed}. Choice: {game.options[choice]}"


def signed(value: int) -> str:
    return f"{value:+d}" if value else "0"
