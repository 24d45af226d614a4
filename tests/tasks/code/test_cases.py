"""Rows in the layouts of APPS and LiveCodeBench."""

import base64
import json
import pickle
import zlib

import pytest

from lightning_cohort import CohortError, Turn
from lightning_cohort.data import read_problems
from lightning_cohort.methods import GRPO
from lightning_cohort.tasks import CodeTask
from lightning_cohort.tasks.code import cases
from tests import tiny

pytestmark = pytest.mark.bubblewrap
STARTER = "class Solution:\n    def pair(self, xs: List[int], k: int) -> List[int]:\n        "


@pytest.fixture(scope="module")
def task():
    return CodeTask(time_limit=1)


@pytest.fixture
def load(tmp_path):
    def load(row):
        (tmp_path / "rows.jsonl").write_text(f"{json.dumps(row)}\n")
        return read_problems(tmp_path / "rows.jsonl")[0]

    return load


def apps(inputs, outputs, starter="", **more):
    tests = json.dumps({"inputs": inputs, "outputs": outputs} | more)
    solutions = json.dumps(["print(777)"])
    return {"question": "Q", "input_output": tests, "solutions": solutions, "starter_code": starter}


def packed(value):
    return base64.b64encode(zlib.compress(pickle.dumps(value))).decode()


def livecodebench(public, private, kind="stdin", **more):
    first, second = (
        json.dumps([{"input": given, "output": output, "testtype": kind}])
        for given, output in (public, private)
    )
    row = {"question_title": "T", "question_content": "Q", "starter_code": "", "metadata": "{}"}
    return row | {"public_test_cases": first, "private_test_cases": packed(second)} | more


def functional():
    more = {"starter_code": STARTER, "metadata": '{"func_name": "pair"}'}
    return livecodebench(("[1, 5]\n2", "[5, 2]"), ("[9]\n3", "[9, 777]"), "functional", **more)


def turns(task, problem, *programs):
    found = [Turn("a", f"```python\n{code}\n```") for code in programs]
    for turn in found:
        task.read(turn, problem)
    return found


def grades(task, problem, *programs):
    return [task.check(turn, problem) for turn in turns(task, problem, *programs)]


@pytest.mark.parametrize(
    "row",
    [
        apps(["2\n3\n", "4\n5\n"], ["6\n", "20\n"]),
        apps([["2", "3"], ["4", "5"]], [["6"], 20]),
        livecodebench(("2\n3", "6"), ("4\n5", "20")),
    ],
)
def test_stdin_rows(task, load, row):
    right = "print(prod([int(input()), int(input())]))"
    assert grades(task, load(row), right, "input(); print(6)") == [True, False]


def test_functional_rows_show_the_starter_code_and_run_the_private_tests(task, load):
    problem = load(functional())
    assert STARTER.strip() in task.prompt(problem)
    bodies = ["return max(xs), {2: 2, 3: 777}[k]", "return [max(xs), k]", "while True: pass"]
    assert grades(task, problem, *(STARTER + body for body in bodies)) == [True, False, False]


@pytest.mark.parametrize(
    ("inputs", "outputs", "right", "wrong"),
    [
        ([[1], [2]], [[2], [4]], "2 * x", "2 if x == 1 else [4]"),
        ([[1], [2]], [2, 4], "2 * x", "[2 * x]"),
        ([[{"1": 2}]], [[{"2": 1}]], "{x[1]: 1}", "{}"),
        ([[1], [2]], [[None], ["a b"]], "[None, 'a b'][x - 1]", "[None, 'a  b'][x - 1]"),
    ],
)
def test_apps_rows_with_a_function(task, load, inputs, outputs, right, wrong):
    problem = load(apps(inputs, outputs, fn_name="f"))
    assert "`f`" in task.prompt(problem)
    assert grades(task, problem, *(f"def f(x): return {e}" for e in (right, wrong))) == [
        True,
        False,
    ]


def test_a_number_of_5000_digits(task, load):
    row = apps([[5000]], [["N"]], fn_name="f")
    row["input_output"] = row["input_output"].replace('"N"', "9" * 5000)
    assert grades(task, load(row), "def f(n): return 10**n - 1") == [True]


@pytest.mark.parametrize("row", [apps([], []) | {"input_output": ""}, apps([], [], fn_name="f")])
def test_an_apps_row_without_tests_is_unlabeled(task, load, row):
    assert grades(task, load(row), "def f(): pass") == [None]


@pytest.mark.parametrize(
    "row", [apps(["1"], ["777"]), livecodebench(("1", "777"), ("2", "777")), functional()]
)
def test_a_hidden_problem_holds_no_expected_output(task, load, row):
    hidden = task.hide(problem := load(row))
    assert not hidden.fields.keys() & {"private_test_cases", "public_test_cases", "input_output"}
    assert "777" not in repr(hidden) and task.label(hidden) is None
    assert task.prompt(hidden) == task.prompt(problem)


def test_programs_vote_on_hidden_functional_tests(task, load):
    bodies = ("return xs[0], k", "return [min(xs), k]", "return [k]", "1 / 0")
    found = turns(task, task.hide(load(functional())), *(STARTER + body for body in bodies))
    assert sorted(task.pool([turn.answer for turn in found]).values()) == [1, 2]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (livecodebench(("1", "1"), ("1", "1"), "interactive"), "testtype interactive"),
        (functional() | {"metadata": "{}"}, "func_name"),
        (functional() | {"private_test_cases": packed(print)}, "no other pickle"),
        (functional() | {"private_test_cases": "not base64"}, "private_test_cases is neither"),
        (functional() | {"private_test_cases": packed(" " * (2 << 20))}, "over 1 MB"),
        (apps([[[1]]], [1], "def f(root: TreeNode):", fn_name="f"), "TreeNode"),
        (apps(["1"], ["1"], fn_name="f"), "list of arguments"),
        (apps(["1", "2"], ["1"]), "2 inputs and 1 outputs"),
        (apps([], []) | {"input_output": "{'inputs'"}, "input_output is not valid JSON"),
    ],
)
def test_tests_that_cannot_run_are_refused_by_name(task, load, row, message, monkeypatch):
    monkeypatch.setattr(cases, "_MAX_UNPACKED_MB", 1)
    with pytest.raises(CohortError, match=message):
        task.prompt(load(row))


def test_a_later_row_is_refused_at_start_up(task, llama, tmp_path):
    rows = [functional(), functional() | {"metadata": "{}"}]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    data = {"train": str(tmp_path / "rows.jsonl")}
    with pytest.raises(CohortError, match=r"rows.jsonl, line 2: .*func_name"):
        tiny.fit(tmp_path / "run", {"a": {"model": llama}}, method=GRPO(), task=task, data=data)


def test_long_integers_can_be_read_and_printed(task, load):
    row = apps(["7" * 4400], ["7" * 4399 + "8"])
    assert grades(task, load(row), "print(int(input()) + 1)", "print(input())") == [True, False]


def test_close_decimals_pass_and_vote_together(task, load):
    problem = load(apps(["1"], ["0.3000050001"]))
    programs = [f"print({x})" for x in (0.3000049999, 0.3000050002, 0.30002)]
    found = turns(task, problem, *programs)
    assert [task.check(turn, problem) for turn in found] == [True, True, False]
    assert sorted(task.pool([turn.answer for turn in found]).values()) == [1, 2]


@pytest.mark.parametrize("store", [json.dumps, lambda tests: tests])
@pytest.mark.parametrize(
    ("tests", "program"),
    [
        ({"inputs": ["7\n"], "outputs": ["777\n"], "fn_name": None}, "print(int(input()) * N)"),
        ({"inputs": [[7]], "outputs": [777], "fn_name": "f"}, "def f(x): return x * N"),
        ({"inputs": ["[7]\n0"], "outputs": ["777"], "fn_name": "f"}, "f = lambda x, i: x[i] * N"),
    ],
)
def test_verls_tests_are_read_from_the_label(task, load, tests, program, store):
    problem = load({"prompt": "Q", "reward_model": {"ground_truth": store(tests)}})
    problem.fields["solution"] = "print(777)"
    assert grades(task, problem, *(program.replace("N", n) for n in ("111", "2"))) == [True, False]
    assert "777" not in repr(task.hide(problem).fields) + task.prompt(problem)


def test_a_label_with_inputs_and_no_outputs_is_refused(task, load):
    with pytest.raises(CohortError, match="its label must be like"):
        task.label(load({"prompt": "Q", "answer": '{"inputs": ["1"]}'}))


def test_a_reply_that_is_all_code_may_have_a_fence_in_a_string(task, load):
    turn, problem = Turn("a", 'print("""\n```\nx\n```""")'), load(apps(["1"], ["``` x ```"]))
    task.read(turn, problem)
    assert task.check(turn, problem)


def test_function_tests_stored_as_a_mapping_keep_their_numbers(task, load):
    row = {"question": "Q", "input_output": {"inputs": [[2]], "outputs": [4], "fn_name": "f"}}
    assert grades(task, load(row), "def f(x): return x * x") == [True]
