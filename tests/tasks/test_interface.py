"""What all tasks share: `Answer`, the bounds of their settings, and what is imported."""

import copy
import json
import pickle
import subprocess
import sys
from dataclasses import dataclass

import pytest

from lightning_cohort import CohortError, Problem, tasks
from lightning_cohort.core.describe import describe
from lightning_cohort.data import read_problems
from lightning_cohort.records import Answer
from lightning_cohort.rewards import Judge

BENCHMARKS = ("BenchForm", "Collaboration", "Einstein", "HiddenBench", "MathChat", "Shards")
BENCHMARKS += ("SplitQA",)


@dataclass(frozen=True)
class Unit:
    name: str


def test_an_answer_is_its_text_and_keeps_its_contexts_when_copied():
    answer = Answer(Answer("12", Unit("cm")), 7)
    assert ({answer}, json.dumps(answer)) == ({"12"}, '"12"')
    for each in (pickle.loads(pickle.dumps(answer)), copy.copy(answer), copy.deepcopy(answer)):
        assert (each, each.context, Answer.context_of(each, Unit)) == ("12", 7, Unit("cm"))
    assert Answer.context_of("12", Unit) is Answer.context_of(answer, float) is None
    with pytest.raises(AttributeError, match="immutable"):
        answer.context = 8


def test_a_mixture_in_a_mixture_compares_answers_by_the_rows_own_task():
    inner = tasks.MixtureTask(tasks={"math": tasks.MathTask(), "qa": tasks.QATask()}, column="kind")
    task = tasks.MixtureTask(tasks={"any": inner})
    for kind, expected in (("math", True), ("qa", False)):
        problem = Problem("Half?", "0.5", fields={"task": "any", "kind": kind})
        assert task.matches(task.extract("\\boxed{1/2}", problem), "0.5") == expected
        assert task.matches("1/2", task.label(problem)) == expected


def test_importing_the_tasks_loads_no_benchmark_and_no_torch():
    code = "import sys, lightning_cohort.tasks; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert [name for name in loaded if "tasks.transfer" in name or name == "torch"] == []


def test_only_the_seven_benchmarks_join_the_transfer_sum():
    joining = [x for x in tasks.__all__ if getattr(getattr(tasks, x), "is_transfer", False)]
    assert joining == [f"{name}Task" for name in BENCHMARKS]
    stored = describe(tasks.HiddenBenchTask())["class_path"]
    assert stored == "lightning_cohort.tasks.HiddenBenchTask"


@pytest.mark.parametrize(
    ("make", "settings", "message"),
    [
        (tasks.MathTask, {"relative_tolerance": 5}, "relative_tolerance is 5, but must be below 1"),
        (tasks.CodeTask, {"memory_mb": 8}, "CodeTask.memory_mb is 8, but must be at least 64"),
        (tasks.TextTask, {"tool_timeout": 0}, "TextTask.tool_timeout is 0, but must be above 0"),
        (tasks.QATask, {"max_tool_output": 0}, "max_tool_output is 0"),
        (tasks.ChoiceTask, {"max_tool_calling_iterations": 0}, "max_tool_calling_iterations is 0"),
        (tasks.MixtureTask, {"tasks": {"a": "MathTask"}}, "must be an instance of Task"),
        (tasks.ShardsTask, {"rounds": 0}, "ShardsTask.rounds is 0"),
        (tasks.BenchFormTask, {"answers": {"top_p": 2}}, "answers.top_p is 2, but must be at most"),
        (tasks.RatingTableTask, {"workflow": "chat"}, "must be 'tom' or 'talkhier'"),
        (Judge, {"rubric": "Kind?", "max_score": 0}, "Judge.max_score is 0"),
    ],
)
def test_a_setting_out_of_bounds_is_refused_by_name(make, settings, message):
    with pytest.raises(CohortError, match=message):
        make(**settings)


def test_a_generator_takes_one_kind_or_any_collection_and_checks_its_bounds():
    for kinds in ("maze", ["maze"], {"maze"}):
        problems = read_problems({"generator": "collaboration", "size": 2, "kinds": kinds})
        assert [problem.fields["kind"] for problem in problems] == ["maze"] * 2
    with pytest.raises(CohortError, match="shard_size is 2, but must be at least 3"):
        read_problems({"generator": "shards", "shard_size": 2})
