"""Deal a table as one of the paper's five families does, with the checks of its Appendix A.

Where the paper is silent, we chose: A and B have exactly their numbers of private cells, and three
shared cells that mislead. C's tables have two rivals within 2 of the best, and its cells are
swapped between agents until the checks pass. In C, and in the checked games of D and E, the best
option leads alone when all briefings are pooled.
"""

import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain, pairwise

from lightning_cohort.tasks.rating.game import FAMILIES, Cell, Game

Portions = Sequence[Sequence[Cell]]

_CHECKED_SHARE = 0.7  # Of the games of D and E
_DEALS_PER_TABLE = 20
_SWAPS = 150
# The shared cells put a wrong option 3 ahead. It takes all four private cells to overtake it.
_DECOYS_LEAD = 3


def family_game(name: str, tables: Iterator[Game], rng: random.Random) -> Game:
    family = FAMILIES[name]
    sizes, shared_size = rng.choice(family.portions), rng.choice(family.shared)
    is_checked = name not in "DE" or rng.random() < _CHECKED_SHARE
    draw = _draw_for_a_decoy if name in "AB" else _draw_at_random
    check = _needs_every_cell if name in "AB" else _needs_every_portion
    if name == "C":
        tables = filter(_is_close, tables)
    for game in tables:
        for _ in range(1 if name == "C" else _DEALS_PER_TABLE):
            shared, private = draw(game, shared_size, sum(sizes), rng)
            portions = [private[start:end] for start, end in pairwise([0, *accumulate(sizes)])]
            portions = _swap_cells(game, portions, rng) if name == "C" else portions
            if private and (not is_checked or check(game, shared, portions)):
                hands = [tuple(sorted([*shared, *portion])) for portion in portions]
                briefings = tuple(rng.sample(hands, len(hands)))
                turns = rng.choice(family.rounds) * len(hands)
                return replace(game, briefings=briefings, turns=turns, family=name)
    raise AssertionError(f"no table suits family {name}")


def _is_close(game: Game) -> bool:
    """Whether two rivals are within 2 of the best. Almost no other table passes C's checks."""
    first, _, third, *_ = sorted(map(sum, game.table), reverse=True)
    return first - third <= 2


def _draw_at_random(
    game: Game, shared: int, private: int, rng: random.Random
) -> tuple[list[Cell], list[Cell]]:
    cells = rng.sample(list(game.ratings), shared + private)
    return cells[:shared], cells[shared:]


def _draw_for_a_decoy(
    game: Game, shared: int, private: int, rng: random.Random
) -> tuple[list[Cell], list[Cell]]:
    """Shared cells that favour a wrong option, and private ones that each speak for the best."""
    decoy = rng.choice([option for option in range(len(game.options)) if option != game.best])
    side = {game.best: 1, decoy: -1}
    support = {cell: value * side.get(cell[0], 0) for cell, value in game.ratings.items()}
    against, neutral, helping = ([c for c in support if support[c] == n] for n in (-1, 0, 1))
    if len(against) < _DECOYS_LEAD or len(helping) < private:
        return [], []
    misleading = rng.sample(against, _DECOYS_LEAD) + rng.sample(neutral, shared - _DECOYS_LEAD)
    return misleading, rng.sample(helping, private)


def _needs_every_cell(game: Game, shared: Sequence[Cell], portions: Portions) -> bool:
    """Equation 8, which ranks options by the totals of known cells."""
    leaders = partial(_leaders, game, game.totals)
    private, best = {*chain(*portions)}, {game.best}
    return (
        leaders([*shared, *private]) == best
        and len(leaders(shared)) == 1
        and leaders(shared) != best
        and all(leaders([*shared, *portion]) != best for portion in portions)
        and all(leaders([*shared, *private - {cell}]) != best for cell in private)
    )


def _needs_every_portion(game: Game, shared: Sequence[Cell], portions: Portions) -> bool:
    return not _failed_checks(game, shared, portions)


def _failed_checks(game: Game, shared: Sequence[Cell], portions: Portions) -> int:
    """Count failed checks on the posterior. With no shared cells, no portion may suffice."""
    leaders = partial(_leaders, game, game.posterior)
    pooled, best = {*chain(shared, *portions)}, {game.best}
    return (
        (leaders(pooled) != best)
        + sum(leaders(pooled - {*portion}) == best for portion in portions)
        + sum(game.best in leaders(portion) for portion in portions if not shared)
    )


def _swap_cells(game: Game, portions: list[list[Cell]], rng: random.Random) -> list[list[Cell]]:
    """Keep each swap that fails no more checks. Dealing afresh would take 0.5 s for a game of C."""
    failed = _failed_checks(game, [], portions)
    for _ in range(_SWAPS):
        if not failed:
            break
        swapped = [rng.sample(portion, len(portion)) for portion in portions]
        first, second = rng.sample(swapped, 2)
        first[0], second[0] = second[0], first[0]
        if (count := _failed_checks(game, [], swapped)) <= failed:
            portions, failed = swapped, count
    return portions


def _leaders(
    game: Game, score: Callable[[Mapping[Cell, int]], Sequence[float]], cells: Iterable[Cell]
) -> set[int]:
    scores = score({cell: game.ratings[cell] for cell in cells})
    return {option for option, value in enumerate(scores) if value == max(scores)}
