"""ToM and TalkHier, on each task that has speaking turns."""

from itertools import count

import pytest

from lightning_cohort import Problem
from lightning_cohort.data import read_problems
from lightning_cohort.tasks import (
    BenchFormTask,
    CollaborationTask,
    EinsteinTask,
    HiddenBenchTask,
    MathChatTask,
    RatingTableTask,
    ShardsTask,
)
from tests.tasks.playing import episodes_of, text_of

FACTS = {"shared_information": ["s"], "hidden_information": ["h", "i"]}
HIDDEN = Problem("Where?", "Up", fields=FACTS | {"possible_answers": ["Up", "Down"]})
OPTIONS = {"multiple_choice_targets": ["x", "y"], "multiple_choice_scores": [0, 1]}


def numbered(task, problems, repeats=1):
    """Each reply is its own number, so that a prompt shows which replies it has."""
    numbers = count()
    episodes, requests = episodes_of(task, problems, lambda _: f"<{next(numbers)}>", repeats)
    return (
        episodes,
        requests,
        [[n for n in range(len(requests)) if f"<{n}>" in text_of(r)] for r in requests],
    )


def test_notes_stay_with_their_agent_and_their_game():
    task = HiddenBenchTask(rounds=2, controls=False, workflow="tom", messages={"temperature": 0.7})
    [episode], requests, seen = numbered(task, [HIDDEN])
    assert seen[:6] == [[], [0], [1], [1, 2], [0, 1, 3], [1, 3, 4]]
    assert seen[8:] == [[1, 3, 4, 5, 7], [1, 3, 5, 6, 7]]
    assert [(r.max_new_tokens, r.temperature) for r in requests[:2]] == [(400, 0.7), (None, 0.7)]
    assert [turn.notes.get("beliefs") for turn in episode.turns[:2]] == ["<0>", "<2>"]
    _, requests, seen = numbered(HiddenBenchTask(rounds=1, workflow="tom"), [HIDDEN], repeats=2)
    assert seen[6:8] == [[4], [5]] and seen[-4:] == [[]] * 4


def test_only_the_revision_is_heard():
    task = HiddenBenchTask(rounds=1, controls=False, workflow="talkhier")
    [episode], _, seen = numbered(task, [HIDDEN])
    assert seen == [[], [0], [0, 1], [2], [2, 3], [2, 3, 4], [2, 5], [2, 5]]
    assert episode.turns[0].notes == {"draft": "<0>", "review": "<1>"}


@pytest.mark.parametrize(("workflow", "further"), [("tom", 1), ("talkhier", 2)])
@pytest.mark.parametrize(
    ("task", "options", "source", "private"),
    [
        (ShardsTask, {}, {"generator": "shards", "size": 1}, 3),
        (EinsteinTask, {"max_turns": 3}, {"generator": "einstein", "size": 1}, 0),
        (CollaborationTask, {"rounds": 2}, {"generator": "collaboration", "size": 1}, 0),
        (MathChatTask, {"rounds": 2, "sandbox": "none"}, [Problem("?", "1")], 0),
        (BenchFormTask, {}, [Problem(f"{n}?", fields=OPTIONS) for n in range(6)], 0),
        (RatingTableTask, {}, {"generator": "rating_table", "split": "val", "size": 1}, None),
    ],
)
def test_public_turns_stay_as_many(task, options, source, private, workflow, further):
    problems = read_problems(source)
    plain, before, _ = numbered(task(**options), problems)
    episodes, after, _ = numbered(task(**options, workflow=workflow), problems)
    assert [t.group for e in episodes for t in e.turns] == [t.group for e in plain for t in e.turns]
    private = sum(r.role == "answer" for r in before) if private is None else private
    assert len(after) == len(before) + further * (len(before) - private) > len(before)
