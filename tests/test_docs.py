"""The docs and the examples, against the code."""

import inspect
import re
import subprocess
import sys
from pathlib import Path
from statistics import fmean
from string import ascii_letters

import pytest

from examples import rewards
from examples.brevity import RightAndShort
from examples.calculator import calculator
from examples.peer_vote import PeerVote
from examples.tutoring import Tutoring
from lightning_cohort import (
    Method,
    Problem,
    methods,
    records,
    tasks,
    toolkit,
)
from lightning_cohort.recipe.classes import built_in_names
from lightning_cohort.records import ToolCall
from lightning_cohort.rollout.tools.toolbox import Toolbox
from lightning_cohort.tasks import Task, TextTask
from tests import tiny
from tools import reference

ROOT = Path(__file__).parents[1]


def test_the_reference_is_up_to_date():
    is_current = reference.PAGE.read_text(encoding="utf-8") == reference.render()
    assert is_current, (
        "docs/reference.md is stale. Run `make docs`, or `python -m tools.reference`."
    )


@pytest.mark.slow
def test_links(tmp_path):
    """The site's strict build refuses a broken link or anchor, and a page that the nav lacks."""
    pytest.importorskip("mkdocs")
    command = [sys.executable, "-m", "mkdocs", "build", "--site-dir", tmp_path]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr


def test_the_manual_stays_short():
    words = {page.stem: len(page.read_text().split()) for page in ROOT.glob("docs/*.md")}
    assert sum(words.values()) <= 32_000 and words["results"] <= 2_500


def test_the_readmes_method_has_20_lines_and_trains_as_co_rl_does(pair, tmp_path):
    source = inspect.getsource(inspect.getmodule(PeerVote))
    assert source in (ROOT / "README.md").read_text() and len(source.splitlines()) == 20
    for method in (PeerVote(), methods.CoRL()):
        folder = tmp_path / type(method).__name__
        _, run = tiny.fit(folder, pair, method=method, task=tiny.FirstByte())
        assert min(max(run.metric(f"train/{policy}/grad_norm")) for policy in "ab") > 0
    tiny.assert_identical(*(tiny.checkpoint(x)["state_dict"] for x in tmp_path.iterdir()))


def test_the_python_in_the_docs_runs(llama, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    python_in("python", llama)
    names = python_in("extending")
    assert tiny.checkpoint("runs/python")["global_step"] == 2
    assert names["YesOrNo"]().vote(["I say Yes.", "yes", "no", "maybe"]) == "yes"
    options = {"method": names["Relay"](), "data": {"val": tiny.problems(2)}, "steps": 1}
    module, _ = tiny.fit("relay", {"a": llama, "b": llama}, **options)
    assert "val/relay/accuracy" in module.scores[""].compute()


def test_the_methods_of_the_extending_page_train(pair, tmp_path):
    names, options = python_in("extending"), {"steps": 1, "task": tiny.FirstByte()}
    for name in ("SoftAgreement", "FollowFirst"):
        _, run = tiny.fit(tmp_path / name, pair, method=names[name](5), **options)
        assert min(run.metric(f"train/{policy}/grad_norm")[0] for policy in "ab") > 0
    words = [Problem(" ".join(ascii_letters))]
    options = {"method": names["Outcome"](), "task": names["PassItOn"](), "steps": 1}
    _, run = tiny.fit(tmp_path / "game", pair, data={"train": words, "val": words}, **options)
    assert 0 < run.metric("train/game/accuracy")[0] < 1
    assert min(run.metric(f"train/{policy}/grad_norm")[0] for policy in "ab") > 0


def test_the_extending_pages_method_with_no_data_trains(pair, tmp_path):
    options = {"method": python_in("extending")["GrowingSums"](), "data": {"train": None}}
    _, run = tiny.fit(tmp_path, pair, steps=1, **options)
    for episode in run.batches[0].episodes:
        terms = re.findall(r"\d+", episode.problem.question)
        assert len(terms) == 2 and episode.problem.answer == str(sum(map(int, terms)))
    assert run.metric("train/labeled") == [1]


def test_the_extending_page_has_every_public_name():
    text = (ROOT / "docs/extending.md").read_text()
    choices = {*built_in_names(Method), *built_in_names(Task)}
    names = {name for module in (methods, records, tasks, toolkit) for name in module.__all__}
    assert {name for name in names - choices if not re.search(rf"`{name}\b", text)} == set()


def python_in(page, model=""):
    names = {}
    for code in re.findall("```python\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.S):
        exec(re.sub(r"HuggingFaceTB/[\w-]+", model, code), names)
    return names


def test_trls_script_and_ours_call_one_reward_function_alike(llama, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    calls, function = [], rewards.has_the_length

    def has_the_length(**given):
        calls.append(given)
        return function(**given)

    monkeypatch.setattr(rewards, "has_the_length", has_the_length)
    python_in("trl", llama)
    trls, ours = calls[:2], calls[2:]
    assert [call.keys() - {"prompt"} for call in ours] == [call.keys() for call in trls]

    def rows(side):
        keys = ("prompts", "words", "completions", "completion_ids")
        found = (row for call in side for row in zip(*map(call.get, keys), strict=True))
        return sorted(
            str(([sorted(m.items()) for m in p], n, [*map(list, c)], type(ids)))
            for p, n, c, ids in found
        )

    assert rows(ours) == rows(trls)
    assert [call["trainer_state"].max_steps for call in calls] == [2] * 4
    assert tiny.checkpoint("runs/ours")["global_step"] == 2


def test_the_tools_in_the_docs_can_be_called():
    names = python_in("tools")
    task = TextTask(tools=[names["capital"], calculator], environment_factory=names["Guessing"])
    toolbox = Toolbox(task)
    environment, _ = toolbox.new_environment(Problem("Guess.", row={"secret": 3}))
    asked = {"capital": {"country": "Peru"}, "calculator": {"expression": "6*7"}}
    calls = [ToolCall(*item) for item in (asked | {"guess": {"number": 3}}).items()]
    assert [text for text, _ in toolbox.run([(environment, calls)])[0]] == ["Lima", "42", "right"]


def test_the_examples_train(pair, tmp_path):
    options = {"task": tiny.FirstByte(), "data": {"train": tiny.problems(2)}, "steps": 1}
    for method, limit in ((RightAndShort(), 15), (Tutoring(), 60)):
        assert len(inspect.getsource(inspect.getmodule(method)).splitlines()) < limit
        _, run = tiny.fit(tmp_path / str(limit), pair, method=method, **options)
        assert min(run.metric(f"train/{name}/grad_norm")[0] for name in "ab") > 0
    hints, *tries = run.batches[0].episodes[0].groups()
    assert [hint.reward for hint in hints] == [fmean(t.answer == "0" for t in g) for g in tries]
