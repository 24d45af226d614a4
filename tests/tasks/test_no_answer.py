"""A team that names no result has not answered, whatever its task."""

import pytest

from lightning_cohort import CohortError, Problem
from lightning_cohort.data import read_problems
from lightning_cohort.tasks import (
    BenchFormTask,
    CollaborationTask,
    EinsteinTask,
    HiddenBenchTask,
    MathChatTask,
    RatingTableTask,
    ShardsTask,
    SplitQATask,
)
from tests.tasks.playing import play
from tests.tasks.teams.test_workflows import HIDDEN, OPTIONS

SHARDS = {"shards": [[1, 2, 3], [4, 5, 6]]}
DOCUMENTS = {
    "context": [["Mill", ["It is on the Wend."]], ["Wend", ["It ends at Sorrel."]]],
    "supporting_facts": [["Mill", 0], ["Wend", 0]],
}


@pytest.mark.parametrize("reply", ["", "Let me think it over.", "\\boxed{}", "<think>Hm"])
@pytest.mark.parametrize(
    ("task", "source"),
    [
        (RatingTableTask(), {"generator": "rating_table", "split": "val"}),
        (ShardsTask(), {"generator": "shards", "kinds": "all"}),
        (ShardsTask(), [Problem("Which are above 9?", "[]", fields=SHARDS)]),
        (CollaborationTask(rounds=1), {"generator": "collaboration"}),
        (EinsteinTask(max_turns=2), {"generator": "einstein"}),
        (HiddenBenchTask(), [HIDDEN]),
        (BenchFormTask(), [Problem(f"{n}?", fields=OPTIONS) for n in range(6)]),
        (MathChatTask(), [Problem("What is 1 + 1?", "2")]),
    ],
)
def test_it_is_neither_answered_nor_right(task, source, reply):
    problems = source if isinstance(source, list) else read_problems(source | {"size": 10})
    scores, _ = play(task, problems, lambda _: reply)
    assert (scores["answered"], scores["accuracy"]) == (0, 0)


@pytest.mark.parametrize("reply", ["", "\\boxed{}", "<think>Hm"])
def test_where_any_words_may_be_the_answer_there_must_be_some(reply):
    scores, _ = play(
        SplitQATask(), [Problem("Where?", "Sorrel", fields=DOCUMENTS)], lambda _: reply
    )
    assert (scores["answered"], scores["accuracy"]) == (0, 0)


@pytest.mark.parametrize("empty", ["[]", "none"])
def test_an_empty_result_is_an_answer_when_it_is_stated(empty):
    problem = Problem("Which are above 9?", empty, fields=SHARDS)
    assert play(ShardsTask(), [problem], lambda _: "\\boxed{[]}")[0]["accuracy"] == 1


@pytest.mark.parametrize(
    ("kind", "advice", "mended"),
    [(None, "whole numbers", "3"), ("vote", "one of Ash", "Ash"), ("any", "yes or no", "yes")],
)
def test_a_label_with_no_result_is_refused_with_advice_that_works(kind, advice, mended):
    fields = SHARDS | {"kind": kind}
    with pytest.raises(CohortError, match=f"'plum' cannot be read. Write {advice}"):
        ShardsTask().label(Problem("Which?", "plum", fields=fields))
    assert ShardsTask().label(Problem("Which?", mended, fields=fields))


def test_an_agent_who_marks_no_result_is_asked_again():
    def reply(request):
        return "\\boxed{6}" if request.role == "answer again" else "The largest one is 6."

    problem = Problem("The largest?", "6", fields=SHARDS)
    assert play(ShardsTask(ask_again=True), [problem], reply)[0]["accuracy"] == 1
