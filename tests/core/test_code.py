"""A fingerprint changes with what a user's code does, and with nothing else."""

import linecache
import sys
from importlib import util
from itertools import count

import pytest

from lightning_cohort.core.code import fingerprint_code
from lightning_cohort.methods import CoRL
from lightning_cohort.tasks import MathTask, MixtureTask

SOURCE = """
import functools, re
from lightning_cohort.tasks import Task

LIMIT, WEIGHTS, PATTERN, API_KEY = 3, {"a": 1}, re.compile("x+"), "sk-one"
CALLS, CACHE, COUNT = [], {}, 0

@functools.cache
def helper(text):
    return len(text) < LIMIT

def reward(completions, bonus=2, **_):
    global COUNT
    COUNT += 1
    CALLS.append(completions)
    CACHE[len(CALLS)] = API_KEY
    return [helper(c) * WEIGHTS["a"] + bonus * bool(PATTERN.match(c)) for c in completions]

def made(target):
    return lambda completions, **_: [target in c for c in completions]

class Counter:
    def __init__(self, scale):
        self.scale, self.calls = scale, 0

    def __call__(self, completions, **_):
        self.calls += 1
        return [self.scale * self.size(c) for c in completions]

    def rescale(self, scale):
        self.scale = scale

    @staticmethod
    def size(text):
        return len(text) + 7

class Last(Task):
    def extract(self, text, problem):
        return text[-1]

closure, counter, part = made("A"), Counter(5), functools.partial(reward, bonus=4)
task = Last()
"""
_NUMBERS = count()


@pytest.fixture(params=["file", "no source"])
def load(request, tmp_path, monkeypatch):
    def load(source):
        path = tmp_path / f"version_{next(_NUMBERS)}.py"
        module = util.module_from_spec(util.spec_from_file_location("users_code", path))
        monkeypatch.setitem(sys.modules, "users_code", module)
        if request.param == "file":
            path.write_text(source)
        exec(compile(source, str(path), "exec"), vars(module))
        linecache.clearcache()
        return module

    return load


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("reward", "+ bonus", "- bonus"),
        ("reward", "bonus=2", "bonus=3"),
        ("reward", "< LIMIT", "> LIMIT"),
        ("reward", "= 3,", "= 4,"),
        ("reward", '"x+"', '"y+"'),
        ("closure", 'made("A")', 'made("B")'),
        ("closure", "target in c", "target not in c"),
        ("counter", "Counter(5)", "Counter(6)"),
        ("counter", "+ 7", "+ 8"),
        ("part", "bonus=4", "bonus=5"),
        ("task", "text[-1]", "text[0]"),
    ],
)
def test_an_edit_changes_it(load, name, old, new):
    before = fingerprint_code(getattr(load(SOURCE), name))
    assert before == fingerprint_code(getattr(load(SOURCE), name))
    assert before != fingerprint_code(getattr(load(SOURCE.replace(old, new)), name))


@pytest.mark.parametrize("load", ["file"], indirect=True)
def test_a_table_of_constants_counts_beside_a_cache(load):
    before = fingerprint_code(load(SOURCE).reward)
    assert before != fingerprint_code(load(SOURCE.replace('{"a": 1}', '{"a": 2}')).reward)


def test_comments_secrets_state_and_unrelated_code_do_not(load):
    first = load(SOURCE)
    before = [fingerprint_code(each) for each in (first.reward, first.counter)]
    edited = SOURCE.replace("sk-one", "sk-two").replace("text[-1]", "text[0]")
    second = load("# A note\n\n" + edited.replace("COUNT += 1", "COUNT  +=  1  # Count"))
    second.reward(["x"]), second.counter(["x"])
    assert [fingerprint_code(each) for each in (second.reward, second.counter)] == before


def test_built_in_classes_have_none_unless_they_hold_a_users(load):
    assert (
        fingerprint_code(CoRL()) is fingerprint_code(MixtureTask(tasks={"a": MathTask()})) is None
    )
    sources = SOURCE, SOURCE.replace("text[-1]", "text[0]")
    assert len({fingerprint_code(MixtureTask(tasks={"a": load(x).task})) for x in sources}) == 2


@pytest.mark.parametrize(
    ("use", "first", "second"),
    [
        ("X.target", "Namespace(target='A')", "Namespace(target='B')"),
        ("vars(X)", "SimpleNamespace(target='A')", "SimpleNamespace(target='B')"),
        ("X['a'] + X[text]", "dict(a=1, b=2)", "dict(a=1, b=3)"),
        ("X.sum()", "numpy.arange(3)", "numpy.arange(4)"),
        ("X", "numpy.int64(1)", "numpy.int64(2)"),
        ("X.read_text()", "Path('a')", "Path('b')"),
        ("X.match(text)", "re.compile('a')", "re.compile('a', re.I)"),
        ("X(text)", "min", "max"),
        ("X(text)", "numpy.sin", "numpy.cos"),
        ("X", "[min, max, min]", "[min, max, max]"),
        ("X", "{min}", "{max}"),
        ("text in X", "{(1, 2)}", "{(1, 3)}"),
        ("X", "[[1, 2], [3]]", "[[1], [2, 3]]"),
    ],
)
def test_any_value_that_it_reads_counts(load, use, first, second):
    assert len({of_reading(load, use, value) for value in (first, first, second)}) == 2


@pytest.mark.parametrize(
    ("use", "value"),
    [
        ("X.target", "Namespace(target='A', seed={})"),
        ("X['target'] + X.get('other', '')", "dict(target='A', seed={})"),
        ("X.reward.target", "OmegaConf.create(dict(reward=dict(target='A'), seed={}, x='???'))"),
    ],
)
def test_a_setting_that_it_does_not_read_does_not(load, use, value):
    assert of_reading(load, use, value.format(0)) == of_reading(load, use, value.format(1))


def test_reading_runs_no_property_and_adds_no_key(load):
    module = load(
        "import collections, functools\n"
        "class Judge:\n"
        "    @functools.cached_property\n"
        "    def model(self): return 1\n"
        "JUDGE, SEEN = Judge(), collections.defaultdict(int)\n"
        "def reward(): return JUDGE.model + SEEN['a']\n"
    )
    assert fingerprint_code(module.reward)
    assert not vars(module.JUDGE) and not module.SEEN


def test_an_object_that_cannot_be_read_stops_nothing(load):
    assert of_reading(load, "len(X)", "OmegaConf.create(dict(x='???'))")


def of_reading(load, use, value):
    imports = "import re, numpy; from argparse import Namespace; from omegaconf import OmegaConf"
    more = "from pathlib import Path; from types import SimpleNamespace"
    source = f"{imports}\n{more}\nX = {value}\ndef reward(text):\n    return {use}\n"
    return fingerprint_code(load(source).reward)


def test_a_helper_that_is_imported_inside_the_function_counts(load, tmp_path, monkeypatch):
    def of_helper(grade):
        (folder := tmp_path / str(next(_NUMBERS))).mkdir()
        (folder / "users_helper.py").write_text(
            f"UNUSED = {folder.name}\ndef grade():\n    return {grade}\n"
        )
        monkeypatch.syspath_prepend(folder)
        source = "def reward():\n    from users_helper import grade\n    return grade()\n"
        found = fingerprint_code(load(source).reward)
        del sys.modules["users_helper"]
        return found

    assert of_helper(0) == of_helper(0) != of_helper(1)
