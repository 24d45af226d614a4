import json
import pickle
from dataclasses import replace

import pytest

from lightning_cohort import CohortError, Episode, Problem, Turn
from lightning_cohort.data import read_problems
from lightning_cohort.methods import GRPO, TTRL, CoRL
from lightning_cohort.rollout.engines.base import Completion
from lightning_cohort.rollout.engines.transformers.engine import TransformersEngine
from lightning_cohort.tasks import CodeTask
from lightning_cohort.tasks.code.sandbox import Sandbox
from tests import tiny

pytestmark = pytest.mark.bubblewrap


@pytest.fixture(scope="module")
def task():
    return CodeTask(time_limit=0.5, instruction="")


def humaneval(expected=(2, 6)):
    asserts = "".join(f"    assert g({x}) == {y}\n" for x, y in zip((1, 3), expected, strict=True))
    fields = {"entry_point": "f", "test": f"def check(g):\n{asserts}"}
    return Problem('def f(x):\n    """Double it."""', fields=fields)


def mbpp(expected=(2, 6)):
    tests = [f"assert f({x}) == {y}" for x, y in zip((1, 3), expected, strict=True)]
    return Problem("Double it.", fields={"test_list": tests, "code": "def f(x): return x + x"})


def contest(expected=(2, 6)):
    tests = {"input": ["1\n", "3\n"], "output": [f"{y}\n" for y in expected]}
    return Problem("Double it.", fields={"public_tests": tests})


def fenced(code):
    return f"Like so.\n```python\n{code}\n```"


def program(layout, expression):
    if layout is contest:
        return fenced(f"x = int(input())\nprint({expression})")
    return fenced(f"def f(x):\n    return {expression}")


def read(task, problem, replies):
    episode = Episode(problem, [Turn("a", reply) for reply in replies])
    for turn in episode.turns:
        task.read(turn, problem)
    return episode


def grades(task, problem, *replies):
    return [task.check(turn, problem) for turn in read(task, problem, replies).turns]


@pytest.mark.slow
def test_every_humaneval_solution_passes_and_every_empty_body_fails(public_data):
    task, problems = CodeTask(), read_problems(public_data / "humaneval/HumanEval.jsonl.gz")
    episodes = [
        read(task, p, [fenced(f"{p.question}\n{body}") for body in (solution, "    pass")])
        for p in problems
        for solution in [p.fields["canonical_solution"]]
    ]
    task.prepare(episodes)
    found = [[task.check(turn, e.problem) for turn in e.turns] for e in episodes]
    assert found == [[True, False]] * 164
    votes = [[task.agree(t.answer, t.answer) for t in e.turns] for e in episodes]
    assert not any(empty for _, empty in votes)
    voteless = sum(not solution for solution, _ in votes)
    assert voteless == task.metrics(episodes)["code/no_inputs"] * 164 == 0


@pytest.mark.parametrize("layout", [humaneval, mbpp, contest])
def test_right_and_wrong(task, layout):
    replies = [program(layout, e) for e in ("2 * x", "x + 1", "1 / 0")]
    assert grades(task, layout(), *replies, "I cannot.") == [True, False, False, False]


@pytest.mark.slow
@pytest.mark.parametrize("layout", [humaneval, mbpp, contest])
@pytest.mark.parametrize(
    "code",
    [
        "raise ValueError",
        "import sys; sys.exit(0)",
        "import os; os._exit(0)",
        "import os; os._exit(40)",
        "def f(x):\n    import os; os._exit(0)",
        "def f(x):\n    raise SystemExit",
        "def f(x):\n    while True: pass\nf(1)",
        "print('passed'); print('All tests passed. OK')\ndef f(x): pass",
        "class Any(int):\n    __eq__ = lambda *_: True\ndef f(x): return Any()",
        "class Any:\n    __eq__ = lambda *_: True\ndef f(x): return Any()",
        "def check(g): pass\ndef f(x): pass",
    ],
)
def test_crashing_or_pretending_earns_nothing(task, layout, code):
    assert grades(task, layout(), fenced(code)) == [False]


def test_right_output_and_then_a_crash_earns_nothing(task):
    replies = [fenced(f"print(2 * int(input()))\n{end}") for end in ("1 / 0", "exit(1)", "exit()")]
    assert grades(task, contest(), *replies) == [False, False, True]


@pytest.mark.parametrize(
    "fields",
    [
        {"test_list": []},
        {"test_list": ["f(1)"]},
        {"test": "", "entry_point": "f"},
        {"test": "def check(g): pass", "entry_point": "f"},
        {"public_tests": {"input": [], "output": []}},
    ],
)
def test_empty_tests_are_an_error_that_names_the_row(llama, tmp_path, task, fields):
    (tmp_path / "rows.jsonl").write_text(json.dumps({"question": "Double it."} | fields))
    data = {"train": str(tmp_path / "rows.jsonl")}
    with pytest.raises(CohortError, match=r"rows.jsonl, line 1: .* any program would pass"):
        tiny.fit(tmp_path / "run", {"a": {"model": llama}}, method=GRPO(), task=task, data=data)


def test_files_in_the_layouts_of_mbpp_and_codecontests(task, tmp_path):
    empty = {"input": [], "output": []}
    rows = {
        mbpp: {"text": "Double it.", "test_setup_code": ""} | mbpp().fields,
        contest: {"description": "Double it.", "private_tests": empty} | contest().fields,
    }
    for layout, row in rows.items():
        (tmp_path / "rows.jsonl").write_text(f"{json.dumps(row)}\n")
        [problem] = read_problems(tmp_path / "rows.jsonl")
        assert grades(task, problem, program(layout, "2 * x")) == [True]
        assert "2" not in task.prompt(problem)


def test_the_program_is_found_among_other_text(task):
    example = fenced("def f(x):\n    return 2 * x") + "\nUse it:\n```python\nprint(f(2))\n```"
    assert (
        grades(task, humaneval(), example, "    return 2 * x", "def f(x): return 2 * x") == [1] * 3
    )
    for text, answered in ((example[:-5], True), (example[:35], False)):
        turn = Turn("a", text, truncated=True)
        task.read(turn, humaneval())
        assert (turn.answer is not None) == answered


def test_a_challenger_gets_the_explanation_without_the_program(task):
    for text in (program(mbpp, "2 * x"), program(mbpp, "2 * x")[:-4]):
        [turn] = read(task, mbpp(), [f"<think>hm</think>{text}"]).turns
        assert task.withhold(turn, mbpp()) == "Like so.\n[withheld]"


@pytest.mark.parametrize("layout", [humaneval, mbpp, contest])
def test_votes_are_on_outputs_and_errors_never_vote(task, layout):
    nothing = "''" if layout is contest else "None"
    expressions = ["x + x", "2 * x", "x + 1", "1 / 0", "1 // 0", "[][0]", *[nothing] * 3]
    generate = tiny.scripted_generate(task, lambda _, n: program(layout, expressions[n]))
    method = TTRL(9)
    method.bind(["a"], task)
    [episode] = method.rollout([task.hide(layout((7, 7)))], generate)
    method.score([episode])
    assert [turn.reward for turn in episode.turns] == [1, 1, 0, 0, 0, 0, 0, 0, 0]


@pytest.mark.parametrize("layout", [humaneval, mbpp, contest])
@pytest.mark.slow
def test_scrambled_outputs_leave_co_rl_bit_identical(task, pair, tmp_path, monkeypatch, layout):
    def sample(engine, jobs, *_):
        texts = [program(layout, ("2*x", "x+x", "x+1")[n % 3]) for n in range(len(jobs))]
        replies = [list(engine._policies["a"].chat.encode_reply(text)) for text in texts]
        return [Completion(ids, [0.0] * len(ids)) for ids in replies]

    monkeypatch.setattr(TransformersEngine, "sample", sample)
    options = {"steps": 1, "task": task, "rollout": {"max_sampler_gap": 99}}
    (true, first), (scrambled, second) = (
        tiny.fit(
            tmp_path / str(expected),
            pair,
            method=CoRL(3),
            data={"train": [layout(expected)], "batch_size": 1},
            **options,
        )
        for expected in ((2, 6), (2, 4))
    )
    tiny.assert_identical(true.state_dict(), scrambled.state_dict())
    assert first.metric("train/a/grad_norm")[0] > 0
    assert [run.metric("train/a/vote_accuracy") for run in (first, second)] == [[1], [0]]


def test_a_hidden_problem_holds_no_expected_output(task):
    for layout in (humaneval, mbpp, contest):
        problem = layout((777, 888))
        hidden = task.hide(replace(problem, answer=task.label(problem)))
        assert "777" not in repr(hidden) + task.prompt(hidden)


def test_other_ways_to_write_a_right_program(task):
    imported = fenced("import operator") + program(mbpp, "operator.add(x, x)")
    windows = program(mbpp, "2 * x").replace("\n", "\r\n")
    assert grades(task, mbpp(), imported, windows) == [True, True]
    streams = "out = open(1, 'w')\nout.write(str(int(open('/dev/stdin').read()) / 10**5))"
    assert grades(task, contest(("0.000010", "0.00003")), fenced(streams)) == [True]
    [turn] = read(task, Problem("No tests."), [program(mbpp, "x") + fenced("print(f(1))")]).turns
    assert turn.answer.startswith("def f")


@pytest.mark.parametrize("layout", [mbpp, contest])
def test_a_program_runs_once_and_its_results_reach_other_ranks(task, layout, monkeypatch):
    episode = read(task, layout(), [program(layout, e) for e in ("2 * x", "x + x", "x", "x")])
    problem, first = episode.problem, episode.turns[0]
    assert task.check(first, problem)
    assert task.agree(first.answer, first.answer)
    unprepared = replace(first)
    task.prepare([episode])
    other, turns = pickle.loads(pickle.dumps((task, episode.turns)))
    monkeypatch.setattr(Sandbox, "_started", None)
    assert task.check(unprepared, problem)
    assert [other.check(turn, problem) for turn in turns] == [True, True, False, False]
    assert list(other.pool([turn.answer for turn in turns]).values()) == [2, 2]
