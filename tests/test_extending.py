"""The worked examples of docs/extending.md: its files, its tests and its commands."""

import re
import shlex
import sys
from pathlib import Path

import pytest

from lightning_cohort import Problem
from lightning_cohort.cli import main
from lightning_cohort.run.metrics_file import read_metrics
from lightning_cohort.tasks import MathTask
from tests import tiny
from tests.in_process import sweeps_in_process
from tests.test_docs import python_in

PAGE = (Path(__file__).parents[1] / "docs/extending.md").read_text(encoding="utf-8")
HUB_MODEL = r"HuggingFaceTB/[\w-]+"


def blocks(language, text=PAGE):
    return re.findall(f"```{language}\n(.*?)```", text, re.S)


def examples(*commands):
    """Each command of the page, with the metrics that the text after it says to look at."""
    for section in re.split(r"^##+ ", PAGE, flags=re.MULTILINE):
        for line in blocks("bash", section):
            program, command, *flags = shlex.split(line.replace("\\\n", ""))
            if program == "lightning-cohort" and command in commands:
                named = set(re.findall(r"`((?:train|val)/[\w/]+)`", section))
                yield pytest.param([command, *flags], named, id=section.partition("\n")[0])


@pytest.fixture
def run(llama, tmp_path, monkeypatch):
    """Save the page's files as it says, and run a command there with a tiny model."""
    first, _, facts = blocks("yaml")
    files = {"try.yaml": first, "facts.yaml": facts, "facts.csv": blocks("csv")[0]}
    for name, text in (files | {"mine.py": "\n\n".join(blocks("python"))}).items():
        (tmp_path / name).write_text(re.sub(HUB_MODEL, llama, text))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield lambda words: main([re.sub(HUB_MODEL, llama, word) for word in words])
    sys.modules.pop("mine", None)


def test_the_pages_own_tests_pass():
    tests = [value for name, value in python_in("extending").items() if name.startswith("test_")]
    assert len(tests) == 2
    for test in tests:
        test()


def play(name, policies, script):
    """One scored episode of a method, in which each policy gives its two scripted replies."""
    task, method = MathTask(), python_in("extending")[name](2)
    method.bind(policies, task)
    generate = tiny.scripted_generate(task, lambda request, n: script[request.policy][n])
    [episode] = method.rollout([Problem("2 + 2?", "4")], generate)
    method.score([episode])
    return method, episode, generate.requests


def test_the_checker_reads_the_first_draft():
    method, episode, asked = play("SecondLook", "ab", {"a": ["5", "4"], "b": ["4", "5"]})
    assert asked[-1].prompt.endswith("Check this attempt: 5")
    assert [turn.reward for turn in episode.turns] == [0, 1, 1, 0]
    assert method.metrics([episode]) == {"copied": 0.5}


def test_only_the_answers_tokens_earn():
    _, episode, _ = play("AnswerOnly", "a", {"a": ["It is 4.", "So 15, then."]})
    spans = [(turn.text[s.start : s.end], s.reward) for turn in episode.turns for s in turn.spans]
    assert spans == [("4", 1), ("15", 0)]


@pytest.mark.slow
@pytest.mark.parametrize(("words", "named"), [*examples("fit", "validate")])
def test_a_command_logs_the_metrics_that_the_page_names(run, words, named):
    run(words)
    [path] = Path("runs").rglob("metrics.csv")
    logged = {name for row in read_metrics(path).values() for name in row}
    assert logged and named <= logged


def test_a_setting_is_a_key_and_a_flag_with_bounds(run, capsys):
    [(words, _)] = (example.values for example in examples("plan"))
    run(words)
    Path("decay.yaml").write_text(blocks("yaml")[1])
    run(["plan", "--config=try.yaml", "--config=decay.yaml"])
    assert capsys.readouterr().out.count("SoftAgreement on MathTask") == 2
    with pytest.raises(SystemExit) as refusal:
        run([*words[:-1], "1.5"])
    assert "decay" in f"{refusal.value}{capsys.readouterr().err}"


@pytest.mark.slow
def test_the_sweep_compares_the_method_with_its_control(run):
    [(words, _)] = (example.values for example in examples("sweep"))
    with sweeps_in_process():
        run([*words[:-1], "2"])
    [table] = Path("runs").rglob("comparison.csv")
    assert {"follow-first", "own-vote"} <= set(re.split("[,\n]", table.read_text()))
