"""The experiments of benchmarks/methods: their budgets and their small models."""

from dataclasses import replace
from itertools import islice

import pytest
import transformers
import yaml

from benchmarks.methods import games, materials, small_models
from benchmarks.methods.design import UNTRAINED
from benchmarks.methods.experiments import EXPERIMENTS
from examples.label_free_agon import LabelFreeAgon
from lightning_cohort import Problem
from lightning_cohort.data import read_problems
from lightning_cohort.recipe.parsed import Recipe
from lightning_cohort.sweep.arms import sweep_arms
from lightning_cohort.tasks import MathTask
from tests import tiny


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    materials.write_problems(folder := tmp_path_factory.mktemp("designs"))
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, each in EXPERIMENTS.items() if each.arms])
def test_every_arm_samples_as_many_replies_in_a_step(name, llama, folder, monkeypatch):
    experiment = EXPERIMENTS[name]
    monkeypatch.chdir(folder)
    (folder / "arms.yaml").write_text(yaml.safe_dump(experiment.arms))
    base, budgets = Recipe([f"--config={experiment.recipe}"]), set()
    problems = read_problems(base.resolved()["data"]["train"])
    stand_ins = [
        f"--model.{section}.{name}.{setting}"
        for section in ("policies", "assistants")
        for name in base.resolved()["model"].get(section) or ()
        for setting in (f"model={llama}", "adapter=null")
    ]
    for arm in sweep_arms(base, [], "arms.yaml", []):
        recipe = Recipe([*base.args, *stand_ins, *arm.flags])
        method = recipe.module().method
        generate = tiny.scripted_generate(method.task, lambda *_: "Answer: 1")
        method.rollout(problems[: recipe.config.data.batch_size], generate)
        asked = [r for r in generate.requests if not r.demonstration and r.continuation is None]
        replies = sum(request.n for request in asked if request.policy != "peer")
        replies *= 4 if arm.name == "distill" else 1
        budgets.add((recipe.config.trainer.max_steps, replies))
    assert len(budgets) == 1
    measures = [
        each.measure for each in (*experiment.claims, *experiment.conditions, *experiment.targets)
    ]
    named = {name.partition("/")[0] for m in measures for name in (*m.of, *m.minus)}
    assert named <= {UNTRAINED, *experiment.arms}


@pytest.mark.slow
def test_the_players_tokenizer_gives_back_what_it_was_given(tmp_path):
    small_models.train(replace(materials.MODELS["novice"], max_steps=20), tmp_path / "novice")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "novice")
    for _, reply in islice(games.lessons("train", 0), 100):
        assert tokenizer.decode(tokenizer.encode(reply)) == reply


def test_label_free_agon_rewards_each_policy_by_its_rivals_vote_alone():
    method, task = LabelFreeAgon(3), MathTask()
    method.bind(["a", "b"], task)
    replies = iter(["1", "1", "2", "2", "2", "1"])
    generate = tiny.scripted_generate(task, lambda *_: f"Answer: {next(replies)}")
    [episode] = method.rollout([Problem("?")], generate)
    method.score([episode])
    # The last challenge agrees with the drafts' vote where its own draft does not.
    assert [turn.reward for turn in episode.turns] == [0.5, 0.5, 2.5, 0.5, 0.5, 3.5]
    assert episode.problem.answer is None
    assert "agon/bonus_changed_groups" not in method.metrics([episode])
