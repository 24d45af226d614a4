"""A rating table, who is told which cells, and the generator of such games."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import product
from typing import Any, Literal

from lightning_cohort.core.errors import CohortError, require, suggest
from lightning_cohort.core.hashing import derive_seed, split_of
from lightning_cohort.records import Problem
from lightning_cohort.tasks.rating.posterior import posterior_of_rows
from lightning_cohort.tasks.rating.scenarios import SCENARIOS

Cell = tuple[int, int]
"""An option and an attribute."""

LAYOUTS = ("by_option", "by_attribute", "scattered", "overlapping", "hidden_profile")


@dataclass(frozen=True)
class Game:
    """`briefings` are each agent's cells. `style` seeds the wording of the briefings."""

    options: tuple[str, ...]
    attributes: tuple[str, ...]
    table: tuple[tuple[int, ...], ...]
    briefings: tuple[tuple[Cell, ...], ...]
    turns: int
    layout: str = ""
    style: int = 0

    @staticmethod
    def of(problem: Problem) -> "Game":
        try:
            return Game(**{key: _tuples(value) for key, value in problem.fields["game"].items()})
        except (KeyError, TypeError, AttributeError):
            raise CohortError(
                "it is no rating-table game. Use {generator: rating_table, split: ...} as the "
                "source, or name another task for it."
            ) from None

    @cached_property
    def best(self) -> int:
        return max(range(len(self.table)), key=lambda option: sum(self.table[option]))

    @cached_property
    def ratings(self) -> dict[Cell, int]:
        return {(o, a): value for o, row in enumerate(self.table) for a, value in enumerate(row)}

    @property
    def agents(self) -> range:
        return range(len(self.briefings))

    def posterior(self, known: Mapping[Cell, int]) -> tuple[float, ...]:
        sums, unknown = [0] * len(self.options), [len(self.attributes)] * len(self.options)
        for (option, _), value in known.items():
            sums[option] += value
            unknown[option] -= 1
        return posterior_of_rows(tuple(zip(sums, unknown, strict=True)))

    def wait(self, turn: int, agent: int) -> int | None:
        """How many turns after `turn` the agent next speaks. None if it never does."""
        wait = (agent - turn - 1) % len(self.agents) + 1
        return wait if turn + wait < self.turns else None


def rating_table(
    split: Literal["train", "val", "test"],
    size: int = 1000,
    options: int = 4,
    attributes: int = 5,
    agents: int = 3,
    turns: int | None = None,
    layouts: Sequence[str] = LAYOUTS,
    seed: int = 0,
) -> list[Problem]:
    """Games in each layout in turn. A table belongs to one split, whatever the seed."""
    require(2 <= options <= 6 and 2 <= attributes <= 6, "options and attributes go from 2 to 6.")
    require(2 <= agents <= options * attributes, "agents goes from 2 to the number of cells.")
    require(size >= 1 and (turns is None or turns >= 1), "size and turns must be at least 1.")
    require(
        layouts and not isinstance(layouts, str), f"layouts is a list from {', '.join(LAYOUTS)}."
    )
    for layout in layouts:
        require(layout in LAYOUTS, f"layouts has '{layout}'. {suggest(layout, LAYOUTS)}")
    problems = []
    for number in range(size):
        rng = random.Random(derive_seed("rating_table", split, seed, number))
        scenario, layout = rng.choice(SCENARIOS[split]), layouts[number % len(layouts)]
        names = tuple(rng.sample(scenario.options, options))
        columns = tuple(rng.sample(scenario.attributes, attributes))
        for _ in range(20_000):
            table = tuple(tuple(rng.choices((-1, 0, 1), k=attributes)) for _ in names)
            first, second = sorted(map(sum, table), reverse=True)[:2]
            usable = first > second and split_of(table) == split
            if usable and (hands := _deal(Game(names, columns, table, (), 0), layout, agents, rng)):
                break
        else:
            raise CohortError(f"so small a table has no {layout} game. Raise attributes.")
        game = Game(names, columns, table, hands, turns or 2 * agents, layout, rng.getrandbits(32))
        question = (
            f"{scenario.opening} The options are {_listed(names)}. Each is rated -1, 0 or +1 on "
            f"{_listed(columns)}. The best option has the highest total."
        )
        place = f"rating_table:{split}:{seed}:{number + 1}"
        problems.append(
            Problem(question, names[game.best], id=place, fields={"game": asdict(game)})
        )
    return problems


def _deal(game: Game, layout: str, agents: int, rng: random.Random) -> tuple[tuple[Cell, ...], ...]:
    """Every cell goes to someone. Empty if this table cannot have that layout."""
    cells = list(product(range(len(game.options)), range(len(game.attributes))))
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


def _tuples(value: Any) -> Any:
    """JSON gives lists where a game has tuples."""
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _listed(names: Sequence[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}"
