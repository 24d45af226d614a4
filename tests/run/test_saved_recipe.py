"""A run folder that was moved or copied is the one that its config.yaml means."""

import shutil
from pathlib import Path

import pytest
import yaml

import lightning_cohort
from lightning_cohort.cli import main
from lightning_cohort.recipe.layering import layer
from tests import tiny
from tests.run.test_folder import snapshot

pytestmark = pytest.mark.slow

LONGER = ["--ckpt_path=last", "--trainer.max_steps=2", "--model.allow_changes=[max_steps]"]


@pytest.fixture(autouse=True)
def run(llama, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.fit("a", {"p": llama}, steps=1, data={"val": tiny.problems(2)})


@pytest.mark.parametrize("transfer", [shutil.move, shutil.copytree])
@pytest.mark.parametrize(("cwd", "folder"), [(".", "b"), ("b", "."), ("other", "../b")])
def test_every_command_uses_the_new_folder(tmp_path, monkeypatch, capsys, transfer, cwd, folder):
    transfer("a", "b")
    before = snapshot(tmp_path / "a")
    Path(cwd).mkdir(exist_ok=True)
    monkeypatch.chdir(cwd)
    recipe = f"--config={folder}/config.yaml"
    main(["fit", recipe, *LONGER])
    assert "Resuming after step 1" in capsys.readouterr().err
    main(["validate", recipe, "--ckpt_path=last"])
    assert list(tmp_path.glob("b/validations/*/transcripts/val-000002.jsonl"))
    Path("new.txt").write_text("Why?\n")
    (tmp_path / "b/checkpoints/last.ckpt").write_text("damaged")
    with pytest.raises(SystemExit):
        main(["predict", recipe, "--ckpt_path=last", "--questions=new.txt"])
    assert f"{Path(folder, 'checkpoints/last.ckpt')} is damaged" in capsys.readouterr().err
    assert snapshot(tmp_path / "a") == before
    assert list(tmp_path.rglob("a")) == [tmp_path / "a"] * bool(before)


def test_a_move_alone_is_no_change_of_the_recipe():
    main(["fit", "-c", "a/config.yaml", *LONGER])
    shutil.move("a", "b")
    main(["fit", "-c", "b/config.yaml", "--ckpt_path=last"])
    assert not Path("b/config-until-step-2.yaml").exists()
    assert layer(["b/config-until-step-1.yaml"], {})["trainer"]["default_root_dir"] == "b"


def test_another_folder_wins_and_gets_its_own_copy_of_the_problems():
    shutil.move("a", "b")
    main(["fit", "-c", "b/config.yaml", "--trainer.default_root_dir=c"])
    shutil.rmtree("b")
    shutil.move("c", "d")
    main(["fit", "-c", "d/config.yaml", *LONGER])
    assert tiny.checkpoint("d")["global_step"] == 2
    assert lightning_cohort.predict("d", ["Why?"])


def test_a_users_file_in_the_folder_moves_with_it():
    Path("a/mine.txt").write_text("Why?\n")
    recipe = yaml.safe_load(Path("a/config.yaml").read_text())
    recipe["data"] |= {"train": {"path": "a/mine.txt"}, "val": "outside.txt"}
    Path("a/config.yaml").write_text(yaml.safe_dump(recipe))
    shutil.move("a", "b")
    data = layer(["b/config.yaml"], {})["data"]
    assert (data["train"], data["val"]) == ({"path": "b/mine.txt"}, "outside.txt")


def test_a_plain_recipe_keeps_its_meaning():
    written = yaml.safe_load(Path("a/config.yaml").read_text())
    shutil.copytree("a/data", "recipes/data")
    shutil.copytree("a", "b")
    for copy in ("recipes/config.yaml", "config.yaml", "b/mine.yaml"):
        shutil.copyfile("a/config.yaml", copy)
        assert layer([copy], {}) == written
    Path("b/config.yaml").write_text("trainer: {default_root_dir: elsewhere}")
    assert layer(["b/config.yaml"], {})["trainer"] == {"default_root_dir": "elsewhere"}
