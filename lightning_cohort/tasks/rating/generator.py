"""The generator of rating-table games, and the layouts in which a whole table is dealt."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Literal

from annotated_types import Ge, Le
from pydantic import PositiveInt

from lightning_cohort.records import Problem
from lightning_cohort.tasks.rating.families import family_game
from lightning_cohort.tasks.rating.game import FAMILIES, Briefings, Cell, Game
from lightning_cohort.tasks.rating.scenarios import SCENARIOS
from lightning_cohort.toolkit import CohortError, derive_seed, require, split_of, suggest

LAYOUTS = ("by_option", "by_attribute", "scattered", "overlapping", "hidden_profile")


def rating_table(
    split: Literal["train", "val", "test"],
    size: PositiveInt = 1000,
    options: Annotated[int, Ge(2), Le(6)] = 4,
    attributes: Annotated[int, Ge(2), Le(6)] = 5,
    agents: Annotated[int, Ge(2)] = 3,
    turns: PositiveInt | None = None,
    layouts: tuple[str, ...] = LAYOUTS,
    seed: int = 0,
    families: list[str] | None = None,
) -> list[Problem]:
    """Games for RatingTableTask.

    Args:
        split: No table appears in two splits, though a reordering of it may.
        size: The number of games.
        options: The table's rows.
        attributes: The table's columns.
        agents: The number of agents.
        turns: The messages in a game. Null is two for each agent.
        layouts: How the cells are dealt to agents. In `hidden_profile`, the cells that everyone
            knows favour a wrong option.
        seed: The random seed.
        families: The paper's kinds of game to use, from A to E. They set their own table, agents,
            turns and layouts.
    """
    require(agents <= options * attributes, "agents must be at most options times attributes.")
    _check_names("layouts", layouts, LAYOUTS)
    if families is not None:
        _check_names("families", families, list(FAMILIES))
        require(
            (options, attributes, agents, turns, tuple(layouts)) == (4, 5, 3, None, LAYOUTS),
            "a family sets its own table, agents and rounds. Remove either `families`, or "
            "options, attributes, agents, turns and layouts.",
        )
    problems = []
    for number in range(size):
        rng = random.Random(derive_seed("rating_table", split, seed, number))
        scenario = rng.choice(SCENARIOS[split])
        names = tuple(rng.sample(scenario.options.split(), options))
        columns = tuple(rng.sample(scenario.attributes.split(), attributes))
        tables = _tables(names, columns, split, rng)
        if families:
            [family] = rng.choices(families, [FAMILIES[name].weight for name in families])
            game = family_game(family, tables, rng)
        else:
            layout = layouts[number % len(layouts)]
            game = replace(_layout_game(layout, tables, agents, rng), turns=turns or 2 * agents)
        question = (
            f"{scenario.opening} The options are {_listed(names)}. Each is rated -1, 0 or +1 on "
            f"{_listed(columns)}. The best option has the highest total."
        )
        place = f"rating_table:{split}:{seed}:{number + 1}"
        fields = {"game": replace(game, style=rng.getrandbits(32)).as_field()}
        problems.append(Problem(question, names[game.best], id=place, fields=fields))
    return problems


def _check_names(key: str, given: Sequence[str], known: Sequence[str]) -> None:
    require(given, f"{key} is a list from {', '.join(known)}.")
    for name in given:
        require(name in known, f"{key} has '{name}'. {suggest(str(name), known)}")


def _tables(
    options: tuple[str, ...], attributes: tuple[str, ...], split: str, rng: random.Random
) -> Iterator[Game]:
    """Random tables of the split that have one best option, with no cells dealt yet."""
    for _ in range(20_000):
        table = tuple(tuple(rng.choices((-1, 0, 1), k=len(attributes))) for _ in options)
        first, second = sorted(map(sum, table), reverse=True)[:2]
        if first > second and split_of(table) == split:
            yield Game(options, attributes, table, (), 0)


def _layout_game(layout: str, tables: Iterator[Game], agents: int, rng: random.Random) -> Game:
    for game in tables:
        if briefings := _deal(game, layout, agents, rng):
            return replace(game, briefings=briefings, layout=layout)
    raise CohortError(f"so small a table has no {layout} game. Raise attributes.")


def _deal(game: Game, layout: str, agents: int, rng: random.Random) -> Briefings:
    """Every cell goes to someone. Empty if this table cannot have that layout."""
    cells = list(game.ratings)
    rng.shuffle(cells)
    shared = _misleading(game, rng) if layout == "hidden_profile" else []
    if layout == "hidden_profile" and not shared:
        return ()
    hands = [set(shared) for _ in range(agents)]
    for number, cell in enumerate(cell for cell in cells if cell not in shared):
        owner = {"by_option": cell[0], "by_attribute": cell[1]}.get(layout, number) % agents
        hands[owner].add(cell)
        if layout == "overlapping" and rng.random() < 1 / 3:
            hands[(owner + rng.randrange(1, agents)) % agents].add(cell)
    return tuple(tuple(sorted(hand)) for hand in rng.sample(hands, agents))


def _misleading(game: Game, rng: random.Random) -> list[Cell]:
    """The good ratings of a wrong option and the bad ones of the best, if they favour the first."""
    decoy = rng.choice([option for option in range(len(game.options)) if option != game.best])
    wanted = {decoy: 1, game.best: -1}
    shared = {cell: value for cell, value in game.ratings.items() if wanted.get(cell[0]) == value}
    chances = game.posterior(shared)
    leads = all(chance < chances[decoy] for n, chance in enumerate(chances) if n != decoy)
    return list(shared) if leads else []


def _listed(names: Sequence[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}"
