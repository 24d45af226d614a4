"""A run from Python stores its recipe, and every command opens it."""

import shutil
from enum import StrEnum

import pytest
import yaml

import lightning_cohort
from lightning_cohort import CohortDataModule, CohortError, CohortModule, Problem
from lightning_cohort.cli import main
from lightning_cohort.data import read_problems
from lightning_cohort.methods import CoRL, CoSIR
from lightning_cohort.recipe.parsed import Recipe
from tests import tiny

Mode = StrEnum("Mode", ["HIGH"])


class Scaled(tiny.HighFirst):
    """It neither annotates its argument nor keeps it under its own name."""

    def __init__(self, percent=100, hook=None, api_key=None):
        super().__init__(3)
        self.factor = percent / 100

    def score(self, episodes):
        super().score(episodes)
        episodes[0].turns[0].reward *= self.factor


@pytest.mark.slow
def test_the_command_line_resumes_it_to_the_same_weights(pair, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    odd = Problem(" So?\r\n", "#### 1", fields={"My Level": 2.0}, system="${x}$")
    data = {"train": [odd, *tiny.problems(3)], "val": tiny.problems(2), "shuffle": False}
    options = {"seed": 3, "task": tiny.FirstByte(), "data": data, "loss": {"kl_coef": 0.1}}
    whole, _ = tiny.fit("whole", pair, method=Scaled(250), **options)
    trainer = {"checkpoint_every_steps": 1, "callbacks": [tiny.Crash(after=1)]}
    with pytest.raises(tiny.Crash.Error):
        tiny.fit("run", pair, method=Scaled(250), trainer=trainer, **options)
    config = yaml.safe_load((tmp_path / "run/config.yaml").read_text())
    assert read_problems(config["data"]["train"])[0].system == odd.system

    recipe = "--config=run/config.yaml"
    main(["fit", recipe, "--ckpt_path=last"])
    tiny.assert_identical(tiny.checkpoint("run")["state_dict"], whole.state_dict())
    main(["validate", recipe, "--ckpt_path=last"])
    [scored] = tmp_path.glob("run/validations/*/transcripts/val-000002.jsonl")
    assert scored.read_bytes() == (tmp_path / "whole/transcripts" / scored.name).read_bytes()
    main(["plan", recipe])
    main(["probe", recipe, "--problems=2", "--samples=1", "--output=probe"])
    main(["report", "run"])
    main(["export", "run", "--policy=a", "--output=adapter"])
    assert "percent: 250" in (tmp_path / "adapter/README.md").read_text()
    shutil.move("run", "moved")
    assert len(lightning_cohort.predict("moved", ["Why?", "How?"])) == 2
    with pytest.raises(CohortError, match="correct that path"):
        read_problems(config["data"]["train"])


def test_a_list_of_games_can_be_played_again(roomy, tmp_path):
    games = read_problems(tiny.GAMES)
    tiny.fit(tmp_path, {"a": roomy}, method=CoSIR(2), data={"train": games}, steps=1)
    longer = ["--trainer.max_steps=2", "--model.allow_changes=[max_steps]", "--ckpt_path=last"]
    main(["fit", f"--config={tmp_path / 'config.yaml'}", *longer])
    assert tiny.checkpoint(tmp_path)["global_step"] == 2


@pytest.mark.slow
@pytest.mark.parametrize("hook", [object(), lambda: 0, Mode.HIGH, {(1, 2): 3}, {None: 1}])
def test_an_argument_that_would_not_come_back_must_be_given_again(pair, tmp_path, hook):
    tiny.fit(tmp_path, pair, method=Scaled(hook=hook), steps=1)
    with pytest.raises(CohortError, match="not stored"):
        lightning_cohort.predict(tmp_path, ["Why?"])
    given = {"model.method.init_args.hook": None}
    assert lightning_cohort.predict(tmp_path, ["Why?"], overrides=given)


def test_later_changes_subclasses_and_odd_fields_are_not_lost_silently(pair, tmp_path):
    method = CoRL(4)
    method.group_size = 2
    assert "not stored" in CohortModule(pair, method).recipe()["method"]["init_args"]["group_size"]
    assert "not stored: Mine" in str(type("Mine", (CohortModule,), {})(pair, CoRL()).recipe())
    recipe = CohortDataModule([Problem("?", fields={"digits": {1, 2}})]).recipe(tmp_path)
    with pytest.raises(CohortError, match=r"lacks a field of data\.train, row 1"):
        read_problems(recipe["train"])


def test_a_key_reaches_no_file(pair, tmp_path):
    tiny.fit(tmp_path, pair, method=Scaled(api_key="sk-123"), steps=1)
    assert not [p for p in tmp_path.rglob("*") if p.is_file() and b"sk-123" in p.read_bytes()]


class Capped(tiny.HighFirst):
    def __init__(self, cap: int | None = 3):
        super().__init__(2)


def test_a_null_that_turns_off_a_default_is_stored(llama, tmp_path):
    nulls = ["model.loss.importance_cap", "model.optimizer.max_grad_norm", "model.method.cap"]
    flags = [f"--model.policies.a={llama}", f"--model.method={__name__}.Capped"]
    flags += ["--data.train=unread.csv", *(f"--{key}=null" for key in nulls)]
    (tmp_path / "r.yaml").write_text(yaml.safe_dump(Recipe(flags).trainer().recipe))
    stored = Recipe([f"--config={tmp_path / 'r.yaml'}"]).module().recipe()
    assert stored["loss"]["importance_cap"] is None
    assert stored["optimizer"]["max_grad_norm"] is None
    assert stored["method"]["init_args"] == {"cap": None}
