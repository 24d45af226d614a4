"""What a command does before its slow imports, and which of those it never makes."""

import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from lightning_cohort.cli import main
from lightning_cohort.cli.parsing import COMMANDS

SLOW = ("torch", "lightning", "transformers", "numpy", "scipy", "pandas", "matplotlib", "datasets")
STOPPED = 77
RECIPE = "--config=recipes/co-rl.yaml"
FIRST_LINES = {
    f"fit {RECIPE}": "Preparing to train the recipe recipes/co-rl.yaml: importing PyTorch",
    f"fit -c quickstart {RECIPE} --print_config": "the recipe quickstart + recipes/co-rl.yaml",
    "fit --help-all": "Looking up the recipe's keys",
    "validate --model.method=TTRL": "Preparing to validate the recipe in the flags",
    f"predict {RECIPE} --questions=problems.jsonl": "answer the questions with the recipe",
    f"plan {RECIPE}": "Preparing to check the recipe recipes/co-rl.yaml",
    f"probe {RECIPE} --problems=${{data.batch_size}}": "on up to 4 problems",
    "rephrase --model=models/llama --questions=problems.jsonl --output=new": "with models/llama",
    f"sweep {RECIPE}": "Preparing a sweep of the recipe recipes/co-rl.yaml",
    "compare runs/sweep": "Comparing the scores in runs/sweep.",
    "report runs/co-rl runs/agon runs/cosir runs/rewards": "runs/co-rl and 3 more folders.",
    f"failures {RECIPE} --judge=reader": "with the assistant 'reader'",
    "serve runs/co-rl": "Preparing to serve runs/co-rl",
    "export runs/co-rl --output=new": "Preparing to export runs/co-rl to new",
}
RESULTS_AT_ONCE = {"doctor": "lightning-cohort ", "recipes": "agon-"}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(Path(__file__).parents[1] / "release/ed11979.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def python(stored):
    def run(*arguments, first_path="", **variables):
        paths = [str(first_path), str(Path(__file__).parents[2])]
        variables |= {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "PYTHONUNBUFFERED": ""}
        command, environment = [sys.executable, *arguments], os.environ | variables
        return subprocess.run(command, cwd=stored, env=environment, capture_output=True, text=True)

    return run


@pytest.fixture(scope="module")
def until_a_slow_import(python, tmp_path_factory):
    """Run a command, which ends at its first slow import and flushes nothing."""
    folder = tmp_path_factory.mktemp("libraries")
    for name in SLOW:
        (folder / f"{name}.py").write_text(f"import os\nos._exit({STOPPED})")

    def run(command, **variables):
        return python("-m", "lightning_cohort", *command.split(), first_path=folder, **variables)

    return run


def test_every_command_is_covered():
    assert {command.split()[0] for command in FIRST_LINES | RESULTS_AT_ONCE} == set(COMMANDS)


@pytest.mark.parametrize("command", FIRST_LINES)
def test_a_command_says_what_it_does_before_any_slow_import(until_a_slow_import, command):
    done = until_a_slow_import(command)
    assert (done.returncode, done.stdout) == (STOPPED, ""), done.stderr
    [line] = done.stderr.splitlines()
    assert FIRST_LINES[command] in line


@pytest.mark.parametrize("command", RESULTS_AT_ONCE)
def test_the_other_commands_begin_with_their_result(until_a_slow_import, command):
    done = until_a_slow_import(command)
    assert done.stdout.startswith(RESULTS_AT_ONCE[command])
    assert done.stderr == ""


def test_a_relaunched_rank_is_silent(until_a_slow_import):
    done = until_a_slow_import(f"fit {RECIPE}", LOCAL_RANK="1")
    assert (done.returncode, done.stdout, done.stderr) == (STOPPED, "", "")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit --config=quickstar", "Did you mean 'quickstart'?"),
        (f"fit {RECIPE} --resume", "--resume"),
        (f"predict {RECIPE}", "questions"),
        (f"plan {RECIPE} --memory_gb=0", "--memory_gb must be above 0."),
        (f"probe {RECIPE} --problems=1", "--problems must be at least 2."),
        (f"sweep {RECIPE} --seeds=0", "--seeds must be at least 1."),
        (f"failures {RECIPE} --max_new_tokens=0", "--max_new_tokens must be at least 1."),
        ("compare runs/sweep --output=a.pdf", "Its name must end in .txt, .md"),
        ("compare runs/sweep runs/absent", "runs/absent does not exist."),
        ("report runs/sweep --output=a.pdf", "Name an .html file."),
        ("report runs/absent", "runs/absent does not exist."),
        ("serve runs/absent --host=0.0.0.0", "runs/absent does not exist."),
        ("export runs/absent --output=new", "runs/absent does not exist."),
    ],
)
def test_a_mistake_in_the_flags_is_the_only_line(stored, monkeypatch, capsys, command, message):
    monkeypatch.chdir(stored)
    with pytest.raises(SystemExit, match="1"):
        main(command.split())
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith("error: ") and message in line


def test_report_and_compare_import_only_what_they_use(python):
    script = """
import json, sys
from lightning_cohort.cli import main
main(["compare", "runs/sweep"])
main(["report", "runs/sweep"])
print(json.dumps([*sys.modules]))
"""
    done = python("-c", script)
    assert done.returncode == 0, done.stderr
    unused = {*SLOW, "scipy.stats", "plotly.graph_objs", "peft", "omegaconf", "pydantic"}
    imported = unused.intersection(json.loads(done.stdout.splitlines()[-1]))
    assert imported == {"numpy", "scipy"}


def test_only_the_first_import_of_torch_is_kept_from_the_garbage_collector(python):
    script = """
import gc, sys
from lightning_cohort.cli.starting import importing_torch
usual = gc.get_threshold()
with importing_torch("First"):
    assert gc.get_threshold() > usual
    library = sys.modules["torch"] = []
assert gc.get_threshold() == usual
callers = []
with importing_torch("Again"):
    pass
watched = {id(each) for each in gc.get_objects()}
assert id(callers) in watched and id(library) not in watched
"""
    done = python("-c", script)
    assert done.returncode == 0, done.stderr
