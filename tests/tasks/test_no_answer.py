"""A team that names no result has not answered, whatever its task."""

import pytest

from lightning_cohort import CohortError, Problem
from lightning_cohort.data import read_problems
from lightning_cohort.tasks import (
    BenchFormTask,
    CollaborationTask,
    HiddenBenchTask,
    MathChatTask,
    RatingTableTask,
    ShardsTask,
)
from tests.tasks.playing import play
from tests.tasks.test_workflows import HIDDEN, OPTIONS

SHARDS = {"shards": [[1, 2, 3], [4, 5, 6]]}


@pytest.mark.parametrize("reply", ["", "Let me think it over.", "\\boxed{}", "<think>Hm"])
@pytest.mark.parametrize(
    ("task", "source"),
    [
        (RatingTableTask(), {"generator": "rating_table", "split": "val"}),
        (ShardsTask(), {"generator": "shards", "kinds": "all"}),
        (ShardsTask(), [Problem("Which are above 9?", "[]", fields=SHARDS)]),
        (CollaborationTask(rounds=1), {"generator": "collaboration"}),
        (HiddenBenchTask(), [HIDDEN]),
        (BenchFormTask(), [Problem(f"{n}?", fields=OPTIONS) for n in range(6)]),
        (MathChatTask(), [Problem("What is 1 + 1?", "2")]),
    ],
)
def test_it_is_neither_answered_nor_right(task, source, reply):
    problems = source if isinstance(source, list) else read_problems(source | {"size": 10})
    scores, _ = play(task, problems, lambda _: reply)
    assert (scores["answered"], scores["accuracy"]) == (0, 0)


@pytest.mark.parametrize("empty", ["[]", "none"])
def test_an_empty_result_is_an_answer_when_it_is_stated(empty):
    problem = Problem("Which are above 9?", empty, fields=SHARDS)
    assert play(ShardsTask(), [problem], lambda _: "\\boxed{[]}")[0]["accuracy"] == 1


def test_a_label_with_no_result_is_refused():
    with pytest.raises(CohortError, match="'plum' cannot be read"):
        ShardsTask().label(Problem("Which?", "plum", fields=SHARDS))


def test_an_agent_who_marks_no_result_is_asked_again():
    def reply(request):
        return "\\boxed{6}" if request.role == "answer again" else "The largest one is 6."

    problem = Problem("The largest?", "6", fields=SHARDS)
    assert play(ShardsTask(ask_again=True), [problem], reply)[0]["accuracy"] == 1
