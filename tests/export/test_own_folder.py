"""A card has the scores and the recipe of its own checkpoint, or none."""

import shutil

import pytest
import torch
from lightning import Callback

from lightning_cohort.run.checkpoints import VALIDATION_PENDING
from tests import tiny
from tests.export.test_card import export, prompt_of
from tests.training import test_rollback


def fit(folder, llama, steps=2, prompt="OLD", lr=0.05, **more):
    policies = {"a": {"model": llama, "system_prompt": prompt}}
    options = {"task": tiny.FirstByte(), "data": {"val": tiny.problems(2)}, "optimizer": {"lr": lr}}
    tiny.fit(folder, policies, steps=steps, **options | more)
    return folder


def assert_has_nothing(card):
    assert "scores are not available" in card and "recipe is not available" in card
    assert "accuracy |" not in card and "no held-out scores" not in card


@pytest.fixture(scope="module")
def run(llama, tmp_path_factory):
    return fit(tmp_path_factory.mktemp("run"), llama)


@pytest.mark.parametrize("name", ["other.ckpt", "last.ckpt"])
@pytest.mark.parametrize("change", [{"lr": 0.01}, {"seed": 1, "steps": 1}], ids=str)
def test_another_runs_checkpoint(run, llama, tmp_path, capsys, name, change):
    other, host = fit(tmp_path / "other", llama, **change), shutil.copytree(run, tmp_path / "host")
    copy = shutil.copy(other / "checkpoints/last.ckpt", host / "checkpoints" / name)
    assert_has_nothing(export(copy, tmp_path / "out"))
    assert "The card has no scores and no recipe" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        export(copy, tmp_path / "best", "--best")
    assert "--best needs the run's folder" in capsys.readouterr().err


def test_an_unrelated_config_and_an_edited_one(run, tmp_path):
    (tmp_path / "saved").mkdir()
    (tmp_path / "config.yaml").write_text("data: {train: acme-customers.csv}")
    copy = shutil.copy(run / "checkpoints/last.ckpt", tmp_path / "saved/b.ckpt")
    assert_has_nothing(export(copy, tmp_path / "out"))
    config = shutil.copytree(run, tmp_path / "run") / "config.yaml"
    config.write_text(config.read_text().replace("lr: 0.05", "lr: 0.07"))
    card = export(config.parent, tmp_path / "edited")
    assert "accuracy |" in card and "recipe is not available" in card


def test_a_checkpoint_from_before_a_resume(run, llama, tmp_path, capsys):
    run = shutil.copytree(run, tmp_path / "run")
    early = shutil.copy(run / "checkpoints/last.ckpt", run / "checkpoints/early.ckpt")
    fit(run, llama, 4, "NEW", 0.001, ckpt_path="last", allow_changes=["a.prompt", "max_steps"])
    card = export(early, tmp_path / "early")
    assert "OLD" in card and "lr: 0.05" in card and "NEW" not in card and "| step 2 |" in card
    card = export(run, tmp_path / "last")
    assert "NEW" in card and "lr: 0.001" in card
    with pytest.raises(SystemExit):
        export(early, tmp_path / "best", "--best")
    assert "is older" in capsys.readouterr().err


class Crash(Callback):
    def __init__(self, after):
        self.after = after

    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == self.after:
            raise RuntimeError("Crashed")


def resumed(run, llama, tmp_path, crash_after, **changes):
    run = shutil.copytree(run, tmp_path / "run")
    allowed = ["a.prompt", "max_steps", "data.train", "data.val"]
    changes |= {"trainer": {"callbacks": [Crash(crash_after)]}, "allow_changes": allowed}
    with pytest.raises(RuntimeError, match="Crashed"):
        fit(run, llama, 8, ckpt_path="last", **changes)
    return run


def test_a_resume_that_completes_no_step_changes_nothing(run, llama, tmp_path):
    data = {"train": tiny.problems(5), "val": tiny.problems(2)}
    crashed = resumed(run, llama, tmp_path, 2, prompt="NEW", lr=0.001, data=data)
    before, after = (each / "checkpoints/last.ckpt" for each in (run, crashed))
    assert before.read_bytes() == after.read_bytes()
    card = export(crashed, tmp_path / "out")
    assert "lr: 0.05" in card and "accuracy |" in card and "NEW" not in card
    assert "resume changed" not in card and "OLD" in prompt_of(tmp_path / "out", "Q")


def test_a_checkpoint_that_a_resume_rewrote_has_the_recipe_that_trained_it(run, llama, tmp_path):
    run = shutil.copytree(run, tmp_path / "run")
    checkpoint = torch.load(run / "checkpoints/last.ckpt")
    torch.save(checkpoint | {VALIDATION_PENDING: True}, run / "checkpoints/last.ckpt")
    assert "lr: 0.05" in export(fit(run, llama, lr=0.001, ckpt_path="last"), tmp_path / "out")


@pytest.mark.parametrize(
    "change", [{"prompt": "NEW"}, {"data": {"val": tiny.problems(3)}}, {"data": {}}], ids=str
)
def test_scores_from_before_a_change_are_kept_with_a_caveat(run, llama, tmp_path, capsys, change):
    run, is_prompt = resumed(run, llama, tmp_path, 3, **change), "prompt" in change
    for name, flags in {"last": [], "best": ["--best"]}.items():
        card = export(run, tmp_path / name, *flags)
        assert "accuracy |" in card and "not available" not in card
        assert ("changed or dropped `data.val`" in card) != is_prompt
        assert ("trained and scored with" in card) != is_prompt
        for text in (card, capsys.readouterr().err):
            assert ("measured with another prompt" in text) == is_prompt


def test_the_same_recipe_with_other_rewards_is_another_run(run, llama, tmp_path):
    host = shutil.copytree(run, tmp_path / "host")
    fit(host, llama, 3, ckpt_path="last", allow_changes=["max_steps"])
    own = shutil.copy(run / "checkpoints/last.ckpt", host / "checkpoints/own.ckpt")
    assert "accuracy |" in export(own, tmp_path / "own")
    with pytest.MonkeyPatch.context() as patch:
        score = tiny.HighFirst.score

        def raised(self, episodes):
            score(self, episodes)
            for turn in (turn for episode in episodes for turn in episode.turns):
                turn.reward += 1

        patch.setattr(tiny.HighFirst, "score", raised)
        twin = fit(tmp_path / "twin", llama)
    copy = shutil.copy(twin / "checkpoints/last.ckpt", host / "checkpoints/twin.ckpt")
    assert_has_nothing(export(copy, tmp_path / "out"))


def test_rollbacks_come_from_the_checkpoint(llama, tmp_path, monkeypatch):
    run = tmp_path / "run"
    test_rollback.fit(run, llama, test_rollback.Script(monkeypatch, a=[30, 5, 5]))
    alone = shutil.copy(run / "checkpoints/last.ckpt", tmp_path / "alone.ckpt")
    card = export(alone, tmp_path / "out")
    assert "No training was kept" in card and card.count("went back to its start") == 2
    card = export(run, tmp_path / "best", "--best")
    assert "No training was kept" in card and "went back" not in card
