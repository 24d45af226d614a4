from collections import Counter
from statistics import fmean

import pytest

from lightning_cohort import CohortDataModule, CohortError
from lightning_cohort.data import read_problems
from lightning_cohort.methods.cosir import posterior
from lightning_cohort.tasks.rating.game import Game
from lightning_cohort.tasks.rating.generator import LAYOUTS, rating_table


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


def test_without_families_the_games_are_those_of_the_first_release():
    data = CohortDataModule({"generator": "rating_table", "split": "train", "size": 50})
    assert data.identity["data.train"] == "b25f077d5986d9b5"


@pytest.fixture(scope="module")
def games():
    return [Game.of(p) for p in rating_table("train", 400, families=list("ABCDE"))]


def parts(game):
    shared = set.intersection(*map(set, game.briefings))
    return shared, [set(hand) - shared for hand in game.briefings]


def leaders(game, cells, by_posterior):
    rows = [
        [value if (o, a) in cells else None for a, value in enumerate(row)]
        for o, row in enumerate(game.table)
    ]
    scores = posterior(rows) if by_posterior else [sum(filter(None, row)) for row in rows]
    return [option for option, score in enumerate(scores) if score == max(scores)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "share", "portions", "shared", "rounds"),
    [
        ("A", 0.30, {(1, 1, 1, 1)}, {3, 4, 5}, {3, 4, 5, 6}),
        ("B", 0.15, {(2, 2)}, {3, 4, 5}, {3, 4, 5}),
        ("C", 0.20, {(4, 4, 4, 8)}, {0}, {3, 4, 5, 6}),
        ("D", 0.15, {(6, 6), (5, 7), (4, 8)}, {4}, {4, 5, 6, 7, 8}),
        ("E", 0.20, {(5, 5, 5), (3, 5, 7), (2, 6, 6)}, {4}, {4, 5, 6, 7, 8}),
    ],
)
def test_families_have_the_papers_sizes(games, family, share, portions, shared, rounds):
    own = [game for game in games if game.family == family]
    assert len(own) / len(games) == pytest.approx(share, abs=0.05)
    assert {tuple(sorted(map(len, parts(game)[1]))) for game in own} == portions
    assert {len(parts(game)[0]) for game in own} == shared
    assert {game.turns / len(game.agents) for game in own} == rounds


@pytest.mark.slow
def test_families_pass_the_papers_checks(games):
    needs_all = []
    for game in games:
        (shared, portions), best = parts(game), [game.best]
        pooled, by_posterior = shared.union(*portions), game.family in "CDE"
        pieces = portions if by_posterior else [{cell} for cell in pooled - shared]
        is_needed = leaders(game, pooled, by_posterior) == best and all(
            leaders(game, pooled - piece, by_posterior) != best for piece in pieces
        )
        if game.family in "DE":
            needs_all.append(is_needed)
            continue
        assert is_needed
        assert all(leaders(game, hand, by_posterior) != best for hand in game.briefings)
        if game.family != "C":
            [decoy] = leaders(game, shared, False)
            assert decoy != game.best
    assert 0.62 < fmean(needs_all) < 0.82


@pytest.mark.slow
def test_listeners_miss_three_messages_in_ten_but_only_in_a_family(games):
    missed = Counter(g.misses(t, a) for g in games for t in range(g.turns) for a in g.agents)
    assert missed[True] / missed.total() == pytest.approx(0.3, abs=0.01)
    plain = Game.of(rating_table("train", 1)[0])
    assert not any(plain.misses(turn, 1) for turn in range(50))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"families": "A"}, "families is 'A', but must be a list"),
        ({"families": []}, "families is a list"),
        ({"families": ["F"]}, "families has 'F'"),
        ({"families": ["A"], "agents": 2}, "a family sets its own"),
    ],
)
def test_wrong_families_are_refused(options, message):
    with pytest.raises(CohortError, match=message):
        read_problems({"generator": "rating_table", "split": "train"} | options)
