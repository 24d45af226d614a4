import math
from itertools import permutations, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_cohort.methods.cosir import posterior
from lightning_cohort.tasks.rating import evidence
from lightning_cohort.tasks.rating.evidence import Evidence
from lightning_cohort.tasks.rating.game import LAYOUTS, Game, rating_table
from lightning_cohort.tasks.rating.speech import Message, Statement


def enumerated(table):
    wins = [0] * len(table)
    rows = [product(*([-1, 0, 1] if c is None else [c] for c in row)) for row in table]
    for filled in product(*rows):
        sums = [sum(row) for row in filled]
        if sums.count(max(sums)) == 1:
            wins[sums.index(max(sums))] += 1
    return [n / sum(wins) if any(wins) else 1 / len(wins) for n in wins]


@st.composite
def tables(draw):
    rows, columns = draw(st.sampled_from([(2, 1), (2, 4), (3, 2), (3, 3), (4, 2)]))
    cells = st.sampled_from([None, -1, 0, 1])
    return [[draw(cells) for _ in range(columns)] for _ in range(rows)]


@settings(deadline=None)
@given(tables())
def test_the_posterior_is_enumerations(table):
    assert posterior(table) == pytest.approx(enumerated(table), abs=1e-12)


def test_worked_values():
    _ = None
    assert posterior([[1, _], [_, _]]) == [17 / 21, 4 / 21]
    assert posterior([[1, _, _], [0, _, _], [_, _, -1]]) == [17 / 23, 5 / 23, 1 / 23]
    assert posterior([[1, 1, _], [0, _, _], [_, _, -1]]) == [67 / 70, 3 / 70, 0]
    assert posterior([[1], [1]]) == [0.5, 0.5]
    table = ((1, 1, 0, 0, 0), *[(0,) * 5] * 3)
    start = Evidence(Game(tuple("abcd"), tuple("vwxyz"), table, (((0, 0),), ()), 2))
    [credit] = start.credits([Statement((0, 0), 1)])
    assert credit.bits == pytest.approx(0.751165, abs=1e-6)


def honest(state):
    return [Statement(c, state.game.ratings[c]) for c in state.game.briefings[state.speaker]]


def phi(game, told):
    """From `posterior` alone."""
    total = 0
    for hand in game.briefings:
        rows = [
            [value if (o, a) in (*hand, *told) else None for a, value in enumerate(row)]
            for o, row in enumerate(game.table)
        ]
        total -= math.log2(max(posterior(rows)[game.best], 1e-4))
    return total


@pytest.mark.parametrize("agents", [2, 3])
def test_worths_along_an_honest_game_add_up(agents):
    for game in map(Game.of, rating_table("train", 10, agents=agents)):
        state, paid = Evidence(game), 0
        for _ in game.agents:
            paid += sum(credit.bits for credit in state.credits(honest(state)))
            state = state.after(Message(honest(state)))
        assert paid == pytest.approx(phi(game, ()) - phi(game, game.ratings))
        assert state.surprisal() == 0


def test_short_messages_get_exact_shapley_values():
    game = Game.of(rating_table("train", 1, options=3, attributes=4, layouts=["scattered"])[0])
    hand = game.briefings[0]
    orders = list(permutations(hand))
    expected = [
        sum(phi(game, o[: o.index(c)]) - phi(game, o[: o.index(c) + 1]) for o in orders)
        / len(orders)
        for c in hand
    ]
    state = Evidence(game)
    assert [credit.bits for credit in state.credits(honest(state))] == pytest.approx(expected)


def test_twenty_cells_take_few_evaluations_and_still_add_up():
    game, calls = Game.of(rating_table("train", 1)[0]), []
    game = Game(game.options, game.attributes, game.table, (tuple(game.ratings), ()), 2)

    def value(cells):
        return calls.append(cells) or -phi(game, cells)

    shares = evidence.shapley(sorted(game.ratings), value)
    assert len(calls) < 700
    assert sum(shares.values()) == pytest.approx(2)
    state = Evidence(game)
    backwards = state.credits(honest(state)[::-1])[::-1]
    assert [credit.bits for credit in backwards] == pytest.approx(list(shares.values()))


def test_layouts():
    games = [Game.of(problem) for problem in rating_table("train", 100, options=3, attributes=3)]
    assert {game.layout for game in games} == set(LAYOUTS)
    for game in games:
        dealt = [cell for hand in game.briefings for cell in hand]
        assert set(dealt) == game.ratings.keys()
        assert sorted(map(sum, game.table))[-2] < sum(game.table[game.best])
        if game.layout in ("by_option", "by_attribute", "scattered"):
            assert len(dealt) == 9
        if (axis := {"by_option": 0, "by_attribute": 1}.get(game.layout)) is not None:
            assert all(len({cell[axis] for cell in hand}) == 1 for hand in game.briefings)
        if game.layout == "hidden_profile":
            chances = game.posterior({c: game.ratings[c] for c in dealt if dealt.count(c) == 3})
            assert chances[game.best] < max(chances)


def test_splits_share_no_table_and_no_name():
    options = {"size": 200, "options": 2, "attributes": 2, "agents": 2}
    assert rating_table("val", **options) == rating_table("val", **options)
    seen = []
    for seed, split in enumerate(("train", "val", "test")):
        games = [Game.of(problem) for problem in rating_table(split, seed=seed, **options)]
        seen += {item for game in games for item in (game.table, *game.options, *game.attributes)}
    assert len(seen) == len(set(seen))
