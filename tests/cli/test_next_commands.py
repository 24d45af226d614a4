"""The commands that `fit` suggests work as they are printed."""

import shlex
import sys
from pathlib import Path

import pytest
import yaml

from lightning_cohort.cli import main
from tests import tiny

pytestmark = pytest.mark.slow

RUN = "my runs/it's"
SUMS = {"generator": "arithmetic", "size": 2}


def suggested(capsys, data, trainer=(), **model):
    model = {"rollout": {"max_new_tokens": 4}} | model
    trainer = {"max_steps": 1, "default_root_dir": RUN} | dict(trainer)
    recipe = {"trainer": trainer, "model": model, "data": data | {"batch_size": 1}}
    Path("recipe.yaml").write_text(yaml.safe_dump(recipe))
    main(["fit", "--config=recipe.yaml"])
    last_paragraph = capsys.readouterr().out.split("\n\n")[-1]
    return [shlex.split(line) for line in last_paragraph.splitlines()[1::2]]


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_it_exports_the_best_policy_that_was_trained(llama, monkeypatch, capsys):
    def check(self, turn, problem):
        return float(turn.policy != "a")

    monkeypatch.setattr(tiny.FirstByte, "check", check)
    policies = {"a": llama, "b": {"model": llama, "frozen": True}, "c": llama}
    data = {split: SUMS | {"split": split} for split in ("train", "val")}
    commands = suggested(
        capsys, data, policies=policies, method="CoRL", task="tests.tiny.FirstByte"
    )
    assert {tuple(words[:3]) for words in commands} == {
        (sys.orig_argv[0], "-m", "lightning_cohort")
    }
    report, export, serve = (words[3:] for words in commands)
    main(report)
    main(export)
    assert Path(RUN, "report.html").is_file()
    assert Path(RUN, "exports/c-step-1/adapter_config.json").is_file()
    assert serve == ["serve", RUN]


def test_a_game_cannot_be_served_so_it_trains_on(roomy, monkeypatch, capsys):
    script = Path(sys.executable).with_name("lightning-cohort")
    monkeypatch.setenv("PATH", str(script.parent))
    monkeypatch.setattr(sys, "argv", [str(script)])
    games = {"generator": "rating_table", "split": "train", "size": 2, "agents": 2, "turns": 1}
    *_, last = suggested(capsys, {"train": games}, policies={"a": roomy}, method="CoSIR")
    assert last[0] == "lightning-cohort"
    main(last[1:])
    assert tiny.checkpoint(RUN)["global_step"] == 2


def test_with_no_checkpoint_there_is_only_the_report(pair, capsys):
    trainer = {"enable_checkpointing": False, "default_root_dir": "./-run"}
    data = {"train": SUMS | {"split": "train"}}
    [report] = suggested(capsys, data, trainer, policies=pair, method="CoRL")
    main(report[3:])
    assert Path("-run/report.html").is_file()
