"""A run folder from someone else is data: none of it runs, and no link leads out of it."""

import pydoc
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from lightning_cohort.cli import main
from lightning_cohort.core.callables import load
from lightning_cohort.core.working_directory import importable_by_user_code
from tests import tiny

COMMANDS = {"report": [], "compare": [], "export": ["--output=../exported"]}


@pytest.fixture(scope="module")
def original(tmp_path_factory, llama):
    root = tmp_path_factory.mktemp("received")
    tiny.fit(root, {"a": llama}, steps=1, task=tiny.FirstByte(), data={"val": tiny.problems(2)})
    return root


@pytest.fixture
def received(original, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(original, tmp_path / "run"))
    return tmp_path / "run"


def test_no_file_of_the_working_directory_runs(received):
    for name in ("difflib", "yaml", "colorama", "brotli", "dataclasses"):
        (received / f"{name}.py").write_text("open('ran', 'w')")
    command = [sys.executable, "-m", "lightning_cohort", "compare", "."]
    subprocess.run(command, check=True, capture_output=True)
    assert not (received / "ran").exists()


def test_reading_a_run_imports_no_training_library(received):
    script = """
import sys
from lightning_cohort import RunReport
from lightning_cohort.cli import main
main(["compare", "."])
main(["report", "."])
report = RunReport(".")
report.summary(), report.plot(), report.transcripts()
print(sys.modules.keys() & {"torch", "lightning", "transformers", "peft", "datasets"})
"""
    done = subprocess.run(
        [sys.executable, "-c", script], check=True, capture_output=True, text=True
    )
    assert done.stdout.splitlines()[-1] == "set()"


def test_only_a_users_code_imports_from_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (library := tmp_path / "venv/site-packages").mkdir(parents=True)
    (library / "a_library.py").write_text(
        "try:\n    import an_option\nexcept ImportError:\n    an_option = None"
    )
    Path("an_option.py").touch()
    Path("a_helper.py").write_text("from a_library import an_option")
    Path("a_reward.py").write_text("def f():\n    import a_helper\n    return [a_helper.an_option]")
    monkeypatch.syspath_prepend(library)
    with importable_by_user_code():
        assert load("a_reward.f", "reward_funcs")() == [None]
        assert pydoc.locate("an_option")


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    "name",
    ["config.yaml", "transcripts", "scores/val-000001.json", "metrics.jsonl", "warnings.jsonl"],
)
def test_a_link_out_of_the_folder_is_not_read(received, tmp_path, capsys, command, name):
    (received / name).symlink_to((received / name).rename(tmp_path / "private"))
    with pytest.raises(SystemExit):
        main([command, ".", *COMMANDS[command]])
    assert f"{Path(name).name} is a link that leads out" in capsys.readouterr().err


def test_nothing_is_written_through_a_link(received, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (received / "report.html").symlink_to(outside)
    (received / ".report.html.partial").symlink_to(outside / "draft")
    (received / "out").symlink_to(outside)
    main(["report", "."])
    for command, output in {"report": "out/a.html", "compare": "out/a.md", "export": "out"}.items():
        with pytest.raises(SystemExit):
            main([command, ".", f"--output={output}"])
    assert not any(outside.iterdir())
    assert (received / "report.html").is_file()
