"""CoMAS's ways of answering, and its test sets."""

import gzip
import json
from dataclasses import replace
from itertools import count

import pytest

from lightning_cohort import Problem, Turn
from lightning_cohort.data import read_problems
from lightning_cohort.tasks import ChoiceTask, CodeTask, MathTask
from lightning_cohort.tasks.protocols import answer_by
from tests import tiny
from tests.tasks.playing import text_of


def answer(protocol, reply=lambda n: f"<{n}>", task=None, problem=None):
    """The graded reply, and for each reply those that its prompt had."""
    task, numbers, prompts = task or MathTask(), count(), []
    generate = tiny.scripted_generate(task, lambda r, _: prompts.append(r) or reply(next(numbers)))
    teams = {"a": ["a"], "ensemble": ["a", "b"]}
    [episode] = answer_by(protocol, task, [problem or Problem("Why?")], generate, teams, 1)
    texts = [text_of(r) if r.prompt else "Why?" for r in prompts]
    assert list(episode.finals) == ["a"] and all("Why?" in text for text in texts)
    assert len(episode.turns) == len(prompts)
    return episode.finals["a"][0].text, [[n for n in range(9) if f"<{n}>" in t] for t in texts]


def test_who_reads_what():
    assert answer("consistency") == ("<5>", [[]] * 5 + [[0, 1, 2, 3, 4]])
    assert answer("debate") == ("<6>", [[]] * 3 + [[0, 1, 2]] * 3 + [[3, 4, 5]])
    assert answer("autogen") == ("<4>", [[*range(n)] for n in range(5)])


@pytest.mark.parametrize(("last", "graded"), [(0, 0), (1, 0), (2, 2), (3, 2)])
def test_either_side_ends_autogen_and_the_assistant_is_graded(last, graded):
    text, seen = answer("autogen", lambda n: f"<{n}>" + " TERMINATE" * (n == last))
    assert text.startswith(f"<{graded}>") and len(seen) == last + 1


def test_the_vote_pools_equal_values_and_never_picks_no_answer():
    replies = ["Hm", "Hm", "\\boxed{3}", "\\boxed{0.5}", "\\boxed{1/2}"]
    assert answer("vote", replies.__getitem__)[0] in replies[3:]
    assert answer("vote", [*replies[:3], "Hm", "\\boxed{4}"].__getitem__)[0] == replies[2]


@pytest.mark.bubblewrap
def test_programs_are_pooled_by_what_they_do():
    task, bodies = CodeTask(), ["n + 2", "1 / 0", "n * 2", "1 / 0", "n + n"]
    problem = task.hide(Problem("Why?", "assert f(2) == 0\nassert f(3) == 0"))
    text, _ = answer("vote", lambda n: f"```\ndef f(n): return {bodies[n]}\n```", task, problem)
    assert "n * 2" in text or "n + n" in text


def accuracy(task, problems, reply):
    right = []
    for given in problems:
        problem, turn = replace(given, answer=task.label(given)), Turn("a", reply(given))
        task.read(turn, task.hide(problem))
        right.append(task.check(turn, problem))
    return sum(right) / len(right)


@pytest.mark.slow
def test_mmlu_and_scibench_as_comas_has_them(public_data):
    mmlu, science = (
        read_problems(
            {"path": str(public_data / f"comas/{name}.json"), "columns": {"answer": "gt"}}
        )
        for name in ("MMLU", "SciBench")
    )
    assert accuracy(ChoiceTask(), mmlu, lambda p: f"\\boxed{{{p.answer.lower()}}}") == 1
    assert (
        accuracy(ChoiceTask(), mmlu, lambda _: "\\boxed{A}")
        == [p.answer for p in mmlu].count("A") / 100
    )
    values = {
        p.id: float(p.answer.replace("\N{MINUS SIGN}", "-").replace(",", "")) for p in science
    }
    zeros, task = [*values.values()].count(0) / 100, MathTask(relative_tolerance=0.05)
    for factor, expected in ((1, 1), (0.951, 1), (1.049, 1), (1.051, zeros), (-1, zeros)):
        assert (
            accuracy(task, science, lambda p, f=factor: f"\\boxed{{{values[p.id] * f:.9f}}}")
            == expected
        )


@pytest.mark.parametrize(
    "reply", ["1.3 \\times 10^{-3}", "1.3e-3", "\\frac{1}{800}", "x \\approx 0.0013 \\text{ m}"]
)
def test_the_tolerance_reads_any_spelling_of_a_number(reply):
    assert MathTask(relative_tolerance=0.05).grade(f"\\boxed{{{reply}}}", "+0.00127")
    assert not MathTask(relative_tolerance=0.01).grade(f"\\boxed{{{reply}}}", "+0.00127")


@pytest.mark.bubblewrap
def test_tests_may_be_the_label(public_data, tmp_path):
    """Three of these have tests that call a helper in the question."""
    with gzip.open(public_data / "humaneval/HumanEval.jsonl.gz") as file:
        originals = [row for n, row in enumerate(map(json.loads, file)) if n in (0, 32, 38, 50)]
    rows = [
        {"query": f"Implement this.\n\n{row['prompt']}\n\nAs in:\n```\ndef f(): pass\n```"}
        | {"answer": {key: row[key] for key in ("test", "entry_point")}}
        | {"program": row["prompt"] + row["canonical_solution"]}
        for row in originals
    ]
    rows += [
        {
            "query": "Double.",
            "answer": ["assert f(1) == 2", "assert f(2) == 4"],
            "program": "def f(n): return 2 * n",
        }
    ]
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    problems, task = read_problems(tmp_path / "rows.json"), CodeTask(instruction="")
    assert task.prompt(problems[1]) == task.prompt(task.hide(problems[1])) == rows[1]["query"]
    assert accuracy(task, problems, lambda p: f"```python\n{p.fields['program']}\n```") == 1
    assert accuracy(task, problems, lambda _: "```python\ndef f(n): return 2\n```") == 0


@pytest.mark.bubblewrap
def test_test_functions_run_without_a_call_of_their_own():
    problem = Problem("Double.", "def test_a():\n    assert f(2) == 4")
    for body, score in (("2 * x", 1), ("x", 0)):
        reply = f"```python\ndef f(x):\n    return {body}\n```"
        assert accuracy(CodeTask(), [problem], lambda _, reply=reply: reply) == score


@pytest.mark.parametrize(
    ("answer", "label", "is_right"),
    [
        ("99.84\\%", "0.9984", True),
        ("51\\%", "50", True),
        ("\\sqrt{2}", "1.41", True),
        ("\\frac{-51}{100}", "-0.5", True),
        ("89^\\circ", "90", True),
        ("2 5", "25", False),
        ("x", "1", False),
        ("0.001", "0", False),
    ],
)
def test_the_tolerance_goes_by_value(answer, label, is_right):
    assert MathTask(relative_tolerance=0.05).grade(f"\\boxed{{{answer}}}", label) == is_right
