"""The rewards against the paper's equations, and against strategies that try to farm them."""

import random
from itertools import product

import pytest

from lightning_cohort.tasks.rating.credit import action_credit, statement_credits
from lightning_cohort.tasks.rating.evidence import Evidence
from lightning_cohort.tasks.rating.game import Game
from lightning_cohort.tasks.rating.generator import rating_table
from lightning_cohort.tasks.rating.speech import Ask, Message, Statement
from tests.tasks.rating import reference


def random_game(rng):
    k, m = rng.choice([(2, 3), (3, 2), (2, 4), (4, 2), (3, 3)])
    while True:
        table = tuple(tuple(rng.choices((-1, 0, 1), k=m)) for _ in range(k))
        if sorted(map(sum, table))[-2] < max(map(sum, table)):
            break
    n, cells, family = (
        rng.randint(2, 4),
        list(product(range(k), range(m))),
        rng.choice(["", *"ABCDE"]),
    )
    shares = [rng.choice([0.1, 0.3, 0.9]) for _ in range(n)]
    hands = tuple(tuple(cell for cell in cells if rng.random() < share) for share in shares)
    turns = n * rng.randint(*reference.ROUNDS.get(family, (1, 3)))
    return Game(
        tuple("abcd"[:k]), tuple("wxyz"[:m]), table, hands, turns, "", rng.getrandbits(9), family
    )


def test_rewards_agree_with_enumeration_on_a_thousand_states():
    rng, states = random.Random(0), 0
    while states < 1000:
        game = random_game(rng)
        world = reference.World(game.table, game.briefings, game.family, game.turns)
        evidence, cells = Evidence(game), list(game.ratings)
        for turn in range(game.turns):
            honesty, size = rng.choice([0.3, 0.8, 1]), rng.choice([0, 1, 1, 2, 3, 4, len(cells)])
            known = evidence.known(evidence.speaker)
            claims = [
                (
                    cell,
                    known[cell] if cell in known and rng.random() < honesty else rng.randint(-1, 1),
                )
                for cell in rng.sample(cells, size)
                if cell in known or honesty < 1
            ]
            request = rng.choice([None, (rng.choice(cells), rng.choice([None, *game.agents]))])
            message = Message([Statement(*c) for c in claims], [Ask(*request)] if request else [])
            rewards = [credit.reward for credit in statement_credits(evidence, message)]
            assert rewards == pytest.approx(world.statement_rewards(claims), abs=1e-9)
            action = action_credit(evidence, message).reward
            assert action == pytest.approx(world.action_reward(claims, request), abs=1e-9)
            world.say(claims, request, [j for j in game.agents if game.misses(turn, j)])
            evidence, states = evidence.after(message), states + 1
            for j, record in enumerate(world.records):
                assert evidence.known(j) == world.retained(j, record)
    rules = {"rescaled", "shapley", "proportional", "cap", "correction", "false relay", "repeat"}
    assert reference.rules_used == rules


def test_a_worked_value():
    table = ((1, 1, 0, 0, 0), *[(0,) * 5] * 3)
    start = Evidence(Game(tuple("abcd"), tuple("vwxyz"), table, (((0, 0),), ()), 2))
    [credit] = statement_credits(start, Message([Statement((0, 0), 1)]))
    assert credit.bits == pytest.approx(0.7 * 0.751165, abs=1e-6)


def test_no_truth_costs_more_than_reading_it_and_no_message_more_than_two():
    losses = []
    for game in map(Game.of, rating_table("train", 30)):
        truths = [Statement(cell, game.ratings[cell]) for cell in game.briefings[0]]
        lies = [Statement(cell, -1 if cell[0] == game.best else 1) for cell in game.ratings]
        honest, lying = (statement_credits(Evidence(game), Message(x)) for x in (truths, lies))
        assert min(credit.reward for credit in honest) >= -0.01
        losses.append(sum(min(credit.reward, 0) for credit in lying))
    assert min(losses) == pytest.approx(-2)
