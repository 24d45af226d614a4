"""Collapses and stalls, as the training replies show them."""

import random

import pytest

from lightning_cohort import Episode, Problem, Turn
from lightning_cohort.evaluation.collapse import CollapseWatch, seen_in
from lightning_cohort.evaluation.stalls import StallWatch


def step(reply, rng, problems=8):
    """`reply(rng)` gives the turns' settings for one problem."""
    episodes = [Episode(Problem("?")) for _ in range(problems)]
    for episode in episodes:
        settings = reply(rng)
        episode.turns = [Turn("a", **settings) for _ in range(4)]
    return seen_in(episodes, "a")


def first_collapse(*phases):
    """The first step that is called a collapse, and why. Each phase is a reply and its steps."""
    watch, rng = CollapseWatch(), random.Random(0)
    for number, reply in enumerate((reply for reply, steps in phases for _ in range(steps)), 1):
        watch.add(step(reply, rng))
        if found := watch.collapse():
            return number, found
    return None


def varied(rng):
    return {"answer": str(rng.randrange(1000))}


def choosing(options, weights=None):
    return lambda rng: {"answer": rng.choices(options, weights)[0]}


@pytest.mark.parametrize(
    ("collapsed", "phrase"),
    [
        ({"answer": "7"}, "the same answer"),
        ({}, "had a readable answer"),
        ({"truncated": True}, "before the token limit"),
    ],
)
@pytest.mark.parametrize("healthy_steps", [1, 30])
def test_a_collapse_is_found_within_a_window(collapsed, phrase, healthy_steps):
    number, found = first_collapse((varied, healthy_steps), (lambda _: collapsed, 9))
    assert phrase in found
    assert healthy_steps + 3 <= number <= healthy_steps + 4


@pytest.mark.parametrize("options", ["AB", "ABCD"])
def test_few_possible_answers_are_no_collapse_however_skewed(options):
    skewed = choosing(options, [95, *[5 / len(options[1:])] * len(options[1:])])
    assert first_collapse((choosing(options), 10), (skewed, 500)) is None


def test_stray_first_replies_do_not_make_two_answers_many():
    watch, rng = CollapseWatch(), random.Random(0)
    stray = [[Turn("a", answer=f"well {n} {k}") for k in range(4)] for n in range(32)]
    watch.add(seen_in([Episode(Problem("?"), turns) for turns in stray], "a"))
    for _ in range(100):
        watch.add(step(choosing("AB", [9, 1]), rng))
        assert watch.collapse() is None


def test_one_choice_for_hundreds_of_problems_is_a_collapse():
    assert first_collapse((choosing("ABCD"), 10), (choosing("A"), 40))[0] in (41, 42)


@pytest.mark.parametrize("always", [{"answer": "7"}, {}, {"truncated": True}])
def test_a_policy_that_began_so_has_not_collapsed(always):
    assert first_collapse((lambda _: always, 60)) is None


@pytest.mark.parametrize("share", [0.15, 0.25, 0.4])
@pytest.mark.parametrize("problems", [1, 8])
def test_a_policy_that_is_often_cut_off_has_not_collapsed(share, problems):
    def reply(rng):
        return varied(rng) if rng.random() < share else {"truncated": True}

    watch, rng = CollapseWatch(), random.Random(0)
    for _ in range(300):
        watch.add(step(reply, rng, problems))
        assert watch.collapse() is None


def test_a_policy_that_went_back_is_held_only_to_its_start():
    def answering(share):
        return lambda rng: varied(rng) if rng.random() < share else {}

    for start, is_collapse in ((0.1, False), (1.0, True)):
        watch, rng = CollapseWatch(), random.Random(0)
        for share in [start] * 4 + [1.0] * 40:
            watch.add(step(answering(share), rng))
        watch.restart()
        for _ in range(4):
            watch.add(step(answering(0.1), rng))
        assert bool(watch.collapse()) == is_collapse


LEARNING = {"signal": 0.5, "answered": 0.9, "truncated": 0.0, "reward": 0.5}


def first_stall(*phases, groups=8, needs_answers=True):
    watch = StallWatch()
    for number, change in enumerate((change for change, steps in phases for _ in range(steps)), 1):
        watch.add(LEARNING | change, groups)
        if cause := watch.cause(needs_answers):
            return number, cause
    return None


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"signal": 0, "reward": 1.0}, "every reply earned the same, 1 on average"),
        ({"signal": 0, "answered": 0, "truncated": 1.0}, "max_new_tokens"),
        ({"answered": 0.01, "truncated": 0.99}, "max_new_tokens"),
        ({"answered": 0.01}, "no readable answer"),
    ],
)
@pytest.mark.parametrize(("groups", "steps"), [(2, 20), (8, 16), (128, 3)])
def test_a_stall_is_named_once_there_is_enough_evidence(change, phrase, groups, steps):
    number, cause = first_stall((change, 99), groups=groups)
    assert number == steps
    assert phrase in cause


def test_a_policy_that_can_learn_has_not_stalled():
    assert first_stall(*[({"signal": 0}, 15), ({}, 1)] * 20) is None
    assert first_stall(({"answered": 0.01}, 14), ({"answered": 0.12}, 50)) is None
    assert first_stall(({"truncated": 1.0}, 99)) is None
    assert first_stall(({"answered": 0}, 99), needs_answers=False) is None


def test_a_policy_that_has_learned_gets_longer():
    assert first_stall(({}, 20), ({"signal": 0}, 99))[0] == 20 + 64
