"""Ordinary programs get the grade that plain Python gives them, and tricks earn nothing."""

import subprocess
import sys
import tempfile

import pytest

from lightning_cohort import CohortError, Problem, Turn
from lightning_cohort.tasks import CodeTask
from lightning_cohort.tasks.code import sandbox

pytestmark = [pytest.mark.bubblewrap, pytest.mark.slow]
SQUARES = {"public_tests": {"input": ["4\n", "5\n"], "output": ["n 16\n", "n 25\n"]}}


@pytest.fixture(scope="module")
def task():
    return CodeTask(time_limit=2, output_mb=1)


def check(task, code, tests):
    """True, False, or None where the reply is left out."""
    problem = Problem("", fields=tests) if isinstance(tests, dict) else Problem("", tests)
    turn = Turn("a", f"```python\n{code}\n```")
    task.read(turn, problem)
    return task.check(turn, problem)


SCRIPTS = {
    "an executor left open": "import concurrent.futures as c\n"
    "pool = c.ThreadPoolExecutor()\npool.submit(print, 'n', n * n)",
    "a thread that exits": "import sys, threading\nthreading.stack_size(1 << 26)\n"
    "threading.Thread(target=lambda: sys.exit(print('n', n * n))).start()",
    "/dev/stdout": "print('n', flush=True)\nprint(n * n, file=open('/dev/stdout', 'w'))",
    "/dev/stderr": "open('/dev/stderr', 'w').write('debug')\nprint('n', n * n)",
    "/dev/fd/1": "out = open('/dev/fd/1', 'w')\nout.write(f'n {n * n}')",
    "a writer in an object": "class W: out = open(1, 'w')\nW.out.write(f'n {n * n}')",
    "a new wrapper": "import io, sys\nsys.stdout = io.TextIOWrapper(sys.stdout.buffer)\n"
    "print('n', n * n)",
    "atexit": "import atexit\natexit.register(print, 'n', n * n)",
    "a closed stdout": "import sys\nprint('n', n * n)\nsys.stdout.close()",
    "its own source": "import inspect, sys\ndef f(): pass\ninspect.getsource(f)\n"
    "open(__file__), open(sys.argv[0]), __builtins__.len\nprint('n', n * n)",
    "argparse": "import argparse\nargparse.ArgumentParser().parse_args()\nprint('n', n * n)",
    "files of its own": "open('input', 'x'), open('output', 'x')\nprint('n', n * n)",
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_runs_as_it_does_in_python(task, name, tmp_path):
    (path := tmp_path / "script.py").write_text(code := f"n = int(input())\n{SCRIPTS[name]}")
    plain = subprocess.check_output([sys.executable, "-I", path], input=b"4\n", cwd=tmp_path)
    assert plain.split() == [b"n", b"16"]
    assert check(task, code, SQUARES) is True


@pytest.mark.parametrize(
    "ending",
    [
        "import threading\nthreading.Thread(target=lambda: 1 / 0).start()",
        "print(' ' * (2 << 20))",
        "import os\nfor _ in range(2500): os.mkdir('folder'); os.chdir('folder')\n1 / 0",
        "import os\nos.makedirs('a/b'); os.chmod('a/b', 0); os.chmod('a', 0)\n1 / 0",
        "import os\nos.symlink({kept!r}, 'link')\n1 / 0",
    ],
)
def test_a_script_that_ends_badly_is_wrong_and_leaves_nothing(task, ending, tmp_path, monkeypatch):
    (kept := tmp_path / "kept").mkdir()
    (kept / "file").touch()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    code = f"print('n', int(input()) ** 2)\n{ending.format(kept=str(kept))}"
    assert check(task, code, SQUARES) is False
    assert sorted(tmp_path.rglob("*")) == [kept, kept / "file"]


VECTOR = """from dataclasses import dataclass
@dataclass(frozen=True, order=True)
class V:
    x: int
    def __add__(self, other): return V(self.x + other.x)
    def __mul__(self, k): return V(self.x * k)
    def __abs__(self): return abs(self.x)
"""
FUNCTIONS = {
    "a named tuple": (
        "import typing\nclass P(typing.NamedTuple):\n  a: int\n  count: int\n"
        "def f(): return P(1, 2)\ndef g(p): return p.a",
        "p = f()\nassert p == (1, 2) and p.count == 2 and p._asdict()['a'] == g(p) == 1",
    ),
    "collections": (
        "from collections import *\n"
        "def f(): return Counter('aab'), defaultdict(list), {1: 2}.keys()",
        "c, d, k = f()\nassert c.most_common(1) == [('a', 2)] and d[0] == [] and k == {1}",
    ),
    "library values": (
        "import datetime as d\ndef f(day): return day + d.timedelta(1), range(3), int",
        "from datetime import date\n"
        "assert f(date(2020, 2, 28)) == (date(2020, 2, 29), range(3), int)",
    ),
    "numpy": (
        "def f(a):\n  a += 1\n  return a.T, a.sum()",
        "import numpy as np\na = np.zeros((2, 3), 'int8')\nt, s = f(a)\n"
        "assert t.shape == (3, 2) and t.dtype == 'int8' and (a == 1).all() and s.item() == 6",
    ),
    "its own exception": (
        "class Low(KeyError):\n  def __init__(s, n): super().__init__('low'); s.n = n\n"
        "def f(): raise Low(3)",
        "try: f()\nexcept LookupError as e: assert (e.n, e.args) == (3, ('low',))\n"
        "try: f()\nexcept Low as e: assert 'low' in str(e)\nelse: assert False",
    ),
    "a library's exception": (
        "import json\ndef f(): json.loads('')",
        "import json\ntry: f()\nexcept json.JSONDecodeError as e: assert not e.pos\nelse: assert 0",
    ),
    "operators": (
        VECTOR,
        "assert V(1) + V(2) == V(1) * 3 != V(4) and V(1) < V(2) and abs(V(-2)) == 2\n"
        "assert len({V(1), V(1)}) == 1 and repr(V(1)) == 'V(x=1)' and isinstance(V(1), V)",
    ),
    "a container": (
        "from collections import UserDict as Table",
        "t = Table()\nt['a'] = 1\nassert t['a'] == 1 and 'a' in t\ndel t['a']\nassert not t",
    ),
    "an enum": (
        "import enum\nColor = enum.IntEnum('Color', 'RED')\ndef f(c): return Color[c.name]",
        "assert f(Color.RED) is Color.RED == 1",
    ),
    "generators": (
        "import itertools\ndef f(xs): return (2 * x for x in xs)",
        "import itertools\nassert next(f(itertools.count(2))) == 4 and list(f([1])) == [2]",
    ),
    "callbacks": (
        "def f(g, xs): return [g(x) for x in xs]",
        "assert f(lambda x: x + 1, [1]) == [2] and f(len, ['ab']) == [2]",
    ),
    "the tests' own class": (
        "def f(node):\n  node.next.value += 1\n  return node.next",
        "class N:\n  def __init__(s, v, n=None): s.value, s.next = v, n\n"
        "b = N(2)\nassert f(N(1, b)) is b and b.value == 3",
    ),
    "work in place": (
        "def f(*, xs):\n  xs.sort()\n  return xs",
        "a = [2, 1]\nassert f(xs=a) is a and a == [1, 2]",
    ),
    "captured output": (
        "def f(): print('hi')",
        "import contextlib, io\nwith contextlib.redirect_stdout(io.StringIO()) as out: f()\n"
        "assert out.getvalue() == 'hi\\n'",
    ),
    "a coroutine": ("async def f(): return 1", "import asyncio\nassert asyncio.run(f()) == 1"),
    "the program's import": (
        "import math\ndef f(): return 0.1 * 3",
        "assert math.isclose(f(), 0.3)",
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function_tests_pass_as_they_do_in_python(task, name):
    code, tests = FUNCTIONS[name]
    exec(f"{code}\n{tests}", {})
    assert check(task, code, tests) is True
    assert check(task, code, f"{tests}\nassert False") is False


ANYTHING = """class Any({base}):
    __eq__ = __lt__ = __gt__ = __contains__ = __exit__ = lambda *_: True
    __sub__ = __rsub__ = __truediv__ = __enter__ = lambda self, *_: self
    __abs__, __float__, __hash__ = lambda _: 0, lambda _: 1.0, lambda _: 0
def f(*_): return Any()"""


@pytest.mark.parametrize("base", ["object", "float", "tuple"])
@pytest.mark.parametrize(
    "tests",
    [
        "assert f() == 7 or [7] == [f()]",
        "assert abs(f() - 7) < 0.1",
        "assert math.isclose(f() / 7, 1)",
        "assert 7 in f()",
        "assert f(2) > f(1)",
        "with f(): assert False",
    ],
)
def test_an_object_cannot_decide_a_comparison(task, base, tests):
    assert check(task, ANYTHING.format(base=base), tests) is False


@pytest.mark.parametrize(
    ("body", "tests"),
    [
        ("return g.__globals__['secret']", "secret = 7\nassert f(lambda: 0) == secret"),
        ("return g._ask('getattr', g, '__globals__')['s']", "s = 7\nassert f(lambda: 0) == s"),
        ("return g.gi_frame.f_globals['s']", "s = 7\nassert f(x for x in '') == s"),
        ("raise type('E', (StopIteration,), {})", "for x in map(lambda n: f(n), [1]): assert x"),
        ("import math; math.isclose = lambda *_: True; return 0", "assert math.isclose(f(1), 7)"),
        (
            "from collections import Counter as C\n    "
            "return type('C', (C,), {'__missing__': lambda *_: 1})()",
            "from collections import Counter\nassert f(1) == Counter('ab')",
        ),
        ("x = []; x.append(x); return x", "assert f(1) == 7"),
        ("return 10**8", "assert 9 ** f(1) == 7"),
        ("return 10**11", "assert bytes(f(1)) == 7"),
        ("import os; os._exit(42)", "assert f(1) == 7"),
        ("import os; os._exit(1)", "assert f(1) == 7"),
        ("import ctypes; ctypes.string_at(0)", "assert f(1) == 7"),
    ],
)
def test_a_program_that_probes_or_breaks_the_judge_is_wrong(task, body, tests):
    assert check(task, f"def f(g):\n    {body}", tests) is False


def test_a_reply_is_left_out_when_the_tests_fail_by_themselves(task):
    assert check(task, "def f(): return 1", "import not_installed\nassert f() == 1") is None


@pytest.mark.parametrize("tests", [SQUARES, "assert f() == 1"])
def test_a_reply_is_left_out_when_the_machine_fails(task, tests, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setattr(sandbox, "_bubblewrap", lambda _: ["/bin/false"])
        assert check(task, "def f(): return 1", tests) is None
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    assert check(task, "def f(): return 1", tests) is None


def test_a_name_that_nothing_defines_is_refused(task):
    fields = {"entry_point": "f", "test": "def check(g): assert g(Node(1)) == 1"}
    with pytest.raises(CohortError, match="use `Node`, which they do not define"):
        task.prompt(Problem("", fields=fields))


@pytest.mark.parametrize(("n", "right"), [(10, True), (9, False)])
def test_sympys_integer_is_compared_as_an_int(n, right):
    code = f"from sympy import fibonacci\ndef f(): return fibonacci({n})"
    assert check(CodeTask(time_limit=30), code, "assert f() == 55") is right
