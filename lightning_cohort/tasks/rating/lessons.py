"""Lessons in the rating game, for a warm start by SFT."""

import random
from typing import Annotated, Literal

from annotated_types import Ge, Le
from pydantic import PositiveInt

from lightning_cohort.records import Problem, Turn
from lightning_cohort.tasks.rating import prompts
from lightning_cohort.tasks.rating.generator import rating_table
from lightning_cohort.tasks.rating.parser import RuleParser
from lightning_cohort.tasks.rating.state import State
from lightning_cohort.tasks.teams.base import Seating
from lightning_cohort.toolkit import derive_seed

_MESSAGES = 0.25  # Their share of the lessons. Answering takes longer to learn.
_HEARD = 0.75  # The share of full messages in the lessons' prompts, where there is more to add up


def rating_lessons(
    split: Literal["train", "val", "test"],
    size: PositiveInt = 1000,
    options: Annotated[int, Ge(2), Le(6)] = 4,
    attributes: Annotated[int, Ge(2), Le(6)] = 5,
    agents: Annotated[int, Ge(2)] = 3,
    turns: PositiveInt | None = None,
    disclosure: Annotated[float, Ge(0), Le(1)] = 0.35,
    seed: int = 0,
) -> list[Problem]:
    """Rows for SFT, each one turn of a game from `rating_table`.

    Args:
        split: No table appears in two splits, though a reordering of it may.
        size: The number of rows.
        options: The table's rows.
        attributes: The table's columns.
        agents: The number of agents.
        turns: The messages in a game. Null is two for each agent.
        disclosure: The probability that a message states all its private ratings, and not none.
        seed: The random seed.
    """
    rng, parser = random.Random(derive_seed("rating_lessons", split, seed)), RuleParser()
    games = rating_table(split, size, options, attributes, agents, turns, seed=rng.getrandbits(32))
    lessons = []
    for problem in games:
        state = State.opening(Seating(problem, ["agent"]), parser)
        is_message = rng.random() < _MESSAGES
        for _ in range(rng.randrange(state.game.turns) if is_message else state.game.turns):
            state = state.after(Turn("agent", _message(state, _HEARD, rng)))
        agent = rng.choice(state.game.agents)
        request = state.message_request() if is_message else state.answer_request(agent)
        completion = _message(state, disclosure, rng) if is_message else _answer(state, agent)
        lessons.append(
            Problem(str(request.prompt), id=problem.id, fields={"completion": completion})
        )
    return lessons


def _message(state: State, disclosure: float, rng: random.Random) -> str:
    game, evidence = state.game, state.evidence
    sentences = prompts.facts(game, evidence.speaker, omit=evidence.disclosed)
    is_sharing = rng.random() < disclosure and sentences
    return " ".join(sentences) if is_sharing else "I have nothing to add."


def _answer(state: State, agent: int) -> str:
    """An answer in steps that a small model can learn, each of which only copies or adds.

    A name follows its total, so that the model can copy the name that follows the highest.
    """
    game, known = state.game, state.evidence.known(agent)
    totals, lines = game.totals(known), []
    for option, name in enumerate(game.options):
        ratings = [known.get((option, n), 0) for n in range(len(game.attributes))]
        terms = " ".join(f"{value:+d}" for value in sorted(ratings, reverse=True) if value)
        lines.append(f"{name} {terms or 0} = {prompts.signed(totals[option])} ({name})")
    highest, best = prompts.signed(max(totals)), game.options[totals.index(max(totals))]
    return f"Totals: {', '.join(lines)}. Highest = {highest} ({best}). Choice: {best}"
