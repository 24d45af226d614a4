"""The experiments of benchmarks/methods: their budgets, and the methods that only they use."""

import json
from dataclasses import replace
from itertools import islice
from types import SimpleNamespace

import pytest
import transformers
import yaml

from benchmarks.methods import games, materials, remedies, small_models
from benchmarks.methods.design import UNTRAINED
from benchmarks.methods.experiments import EXPERIMENTS
from examples.label_free_agon import LabelFreeAgon
from lightning_cohort import Episode, Problem, Turn
from lightning_cohort.core.hashing import run_seed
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


def vote_on(method, **answers):
    """A scored episode, in which each policy's replies give the digits of its text as answers."""
    method.bind(list(answers), MathTask())
    episode = Episode(Problem(""), [Turn(k, answer=x) for k, v in answers.items() for x in v])
    method.score([episode])
    return episode


@pytest.mark.parametrize(
    ("remedy", "targets"),
    [
        (remedies.SurerPeer, [None, "1"]),
        (remedies.SurerPeerOrSelf, ["1", "1"]),
        (remedies.WeightedPool, ["1", "1"]),  # 4 x 4 to 4 + 3 x 3, where a plain pool ties
    ],
)
def test_a_remedys_targets(remedy, targets):
    episode = vote_on(remedy(5), sure="11112", unsure="22234")
    assert list(episode.notes["targets"].values()) == targets


@pytest.mark.parametrize(
    ("remedy", "sure"), [(remedies.SurerPeer, [0] * 4), (remedies.SurerPeerOrSelf, [1, 1, 1, 0])]
)
def test_only_a_surer_peer_teaches(remedy, sure):
    episode = vote_on(remedy(4), sure="1112", unsure="2213")
    assert [turn.reward for turn in episode.turns] == [*sure, 0, 0, 1, 0]


def test_a_student_whose_vote_is_tied_does_not_follow_a_less_sure_peer():
    episode = vote_on(remedies.SurerPeer(6), tied="111222", unsure="223456")
    assert episode.notes["targets"] == {"tied": None, "unsure": None}


@pytest.mark.parametrize(
    ("remedy", "targets"),
    [
        (remedies.TrustFromLabels, {"biased": "1", "right": None}),
        (remedies.TrustFromVoters, {"biased": "1", "right": None}),
        (remedies.LeaderFromLabels, {"biased": "1", "right": "1"}),
    ],
)
def test_estimated_trust_overrules_a_surer_peer(remedy, targets, tmp_path):
    trust = {"biased": 0.5, "right": 0.9}
    models = {name: {"vote_accuracy": {"value": x}} for name, x in trust.items()}
    pairs = [{"models": [name, "third"], "agreement": {"value": x}} for name, x in trust.items()]
    pairs.append({"models": ["biased", "right"], "agreement": {"value": 1.0}})
    for name in ("labels", "voters"):
        (probe := tmp_path / "probes" / f"{name}-{run_seed()}").mkdir(parents=True)
        (probe / "probe.json").write_text(json.dumps({"models": models, "pairs": pairs}))
    (method := remedy(4)).bind(list(trust), MathTask())
    method.on_fit_start(SimpleNamespace(default_root_dir=tmp_path / "arm" / "seed-0"), None)
    assert vote_on(method, biased="2222", right="1113").notes["targets"] == targets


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
