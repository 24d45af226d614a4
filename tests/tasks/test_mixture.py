"""Rows that name their task."""

import pickle

import pytest

from lightning_cohort import CohortError, Episode, Problem, Turn
from lightning_cohort.evaluation.rollouts import rollout_metrics
from lightning_cohort.methods import GRPO, Agon, CoRL
from lightning_cohort.tasks import CodeTask, MathTask, MixtureTask
from tests import tiny

pytestmark = pytest.mark.bubblewrap
TESTS = "def test_it():\n    assert f(2) == 4\n    assert f(3) == 6\n\ntest_it()"
PROBLEMS = {"math": Problem("Half?", "1/2"), "coding": Problem("Double.", TESTS)}
REPLIES = {
    "math": ["\\boxed{0.5}", "\\boxed{\\frac12}", "\\boxed{3}", "Hm"],
    "coding": [f"```python\ndef f(n): return {body}\n```" for body in ("2*n", "n+n", "4", "1/0")],
}


def scored(method, task, name):
    """As the Collector does it, with answers that have been sent between ranks."""
    method.bind(["a", "b"], task)
    problem = Problem(PROBLEMS[name].question, PROBLEMS[name].answer, fields={"task": name})
    problem.answer = task.label(problem)
    shown = task.hide(problem) if method.labels == "hidden" else problem
    turns = [Turn(policy, text) for policy in "ab" for text in REPLIES[name]]
    for turn in turns:
        task.read(turn, shown)
    task.prepare([Episode(problem, turns)])
    episode = Episode(shown, pickle.loads(pickle.dumps(turns)))
    method.score([episode])
    episode.problem = problem
    metrics = method.metrics([episode]) | rollout_metrics([episode], task)
    return (
        [turn.reward for turn in episode.turns],
        task.prompt(shown),
        task.withhold(turns[0], shown),
        metrics,
    )


@pytest.mark.parametrize("method", [CoRL, GRPO, Agon])
@pytest.mark.parametrize("name", PROBLEMS)
def test_a_row_is_treated_as_its_own_task_would_treat_it(method, name):
    tasks = {"math": MathTask(), "coding": CodeTask()}
    *ours, metrics = scored(method(), MixtureTask(tasks=tasks), name)
    assert [metrics.pop(f"train/{policy}/accuracy_{name}") for policy in "ab"] == [0.5, 0.5]
    assert (*ours, metrics) == scored(method(), tasks[name], name)
    assert ours[0][0] == ours[0][1] > ours[0][2]


def test_the_column_of_tasks_is_not_reported_as_left_out(roomy, tmp_path, capsys):
    rows = [Problem("Half?", "1/2", fields={"task": "math", "note": "unused text"})] * 2
    task = MixtureTask(tasks={"math": MathTask()})
    tiny.fit(tmp_path, {"a": roomy}, method=GRPO(2), task=task, data={"train": rows}, steps=1)
    assert "leave out the text under note." in "".join(capsys.readouterr())


def test_a_row_with_another_task_is_refused():
    with pytest.raises(CohortError, match=r"its task is 'maths'.* Did you mean 'math'"):
        MixtureTask(tasks={"math": MathTask()}).prompt(Problem("?", fields={"task": "maths"}))
