"""The credit for ending a message."""

import pytest

from lightning_cohort import Episode
from lightning_cohort.methods import CoSIR
from lightning_cohort.methods.cosir.rewards import reward_messages
from lightning_cohort.objective.advantages import token_advantages
from tests.methods.games import ASKING, PROBLEM, TRUE, after, turn_of

LENGTH = len(turn_of(TRUE).token_ids) - 1
CHATTER = " ".join(["well"] * 20)


def added(*messages):
    """For each message, what the default adds to each token's advantage under the paper's rules."""
    found = []
    for weight in (CoSIR().ending_weight, 0):
        turns = [turn_of(text, truncated=is_cut) for text, is_cut in messages]
        reward_messages({turn: after().move(turn) for turn in turns}, weight)
        advantages = token_advantages([Episode(PROBLEM, turns)])
        found.append([advantages.get(turn, [0] * len(turn.token_ids)) for turn in turns])
    return [
        pytest.approx([a - b for a, b in zip(*pair, strict=True)])
        for pair in zip(*found, strict=True)
    ]


def test_a_group_in_which_all_end_without_repeats_has_the_papers_advantages():
    assert added((TRUE, False), ("Hello.", False)) == [[0] * (LENGTH + 1), [0] * 3]


def test_what_follows_the_useful_part_is_penalized_and_a_useful_messages_end_is_paid():
    ended, cut, silent = added((TRUE, False), (f"{TRUE} {CHATTER}", True), ("Hello.", False))
    assert ended == [0] * LENGTH + [1]
    assert cut == [0] * LENGTH + [-0.5] * 8 + [0] * 12
    assert silent == [0] * 3, "Ending must not pay a message that says nothing."


def test_a_repeat_is_penalized_before_it_reaches_the_limit():
    once, twice = added((TRUE, False), (f"{TRUE} {TRUE}", False))
    assert once == [0] * LENGTH + [1] and twice == [0] * LENGTH + [-0.5] * LENGTH + [0]


def test_a_group_that_babbles_alike_still_has_a_signal():
    expected = [0] * LENGTH + [-0.5] * 8 + [0] * 12
    assert added(*[(f"{TRUE} {CHATTER}", True)] * 2) == [expected] * 2


def test_a_message_with_nothing_useful_is_not_pushed_toward_silence():
    assert added((CHATTER, True), ("Hello.", False)) == [[0] * 20, [0] * 3]


def test_a_statement_that_the_limit_cut_off_is_not_penalized():
    cut, _ = added((f"{TRUE} Birch is rated", True), ("Hello.", False))
    assert cut == [0] * (LENGTH + 3)


def test_babble_inside_the_useful_sentence_is_penalized():
    [cut, _] = added((f"{TRUE[:-1]} {CHATTER}", True), ("Hello.", False))
    assert cut == [0] * (LENGTH - 1) + [-0.5] * 8 + [0] * 12


def test_a_repeat_is_penalized_though_a_request_follows_it():
    [turn, _] = added((f"{TRUE} {TRUE} {ASKING}", False), ("Hello.", False))
    asked = len(turn_of(ASKING).token_ids)
    assert turn == [0] * LENGTH + [-0.5] * (LENGTH - 1) + [0] * (asked + 1)


def test_an_end_long_after_the_useful_part_is_not_paid():
    late, _ = added((f"{TRUE} {CHATTER}", False), (CHATTER, True))
    assert late == [0] * (LENGTH + 21)
