"""A model with no chat template stops before the question that it invents, wherever it answers."""

import json
import shutil

import pytest
import torch

from lightning_cohort import Problem, Request, predict
from lightning_cohort.cli import main
from lightning_cohort.core.hardware import Hardware
from lightning_cohort.methods import GRPO
from lightning_cohort.policies.cohort import Cohort
from lightning_cohort.rollout.base_models import BASE_MODEL_STOPS
from lightning_cohort.rollout.sampler import Sampler
from lightning_cohort.rollout.settings import RolloutSettings
from lightning_cohort.serving.loading import loaded
from tests import answering, tiny
from tests.export.test_card import export, run_snippet

PROBLEMS = [Problem("3 + 4?", "7"), Problem("2 + 5?", "7")]
WHOLE = "7\n\nQ:9"
NOTE = "'a' has no chat template"
STOPS = r'before "\n\nQuestion:" or "\n\nQ:"'


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return tiny.save_runs_on(tmp_path_factory.mktemp("base"))


def fit(folder, policies, **options):
    data = {"train": PROBLEMS, "val": [Problem("1 + 6?", "7")]}
    options = {"steps": 1, "method": GRPO(2), "rollout": {"max_new_tokens": 9}} | options
    return tiny.fit(folder, policies, data=data, **options)


@pytest.fixture(scope="module")
def run(base, tmp_path_factory):
    fit(folder := tmp_path_factory.mktemp("run"), {"a": base})
    return folder


def replies(cohort, **rollout):
    sampler = Sampler(cohort, RolloutSettings(max_new_tokens=9, **rollout))
    with sampler.running(Hardware.choose("cpu")):
        asked = [Request(name, PROBLEMS[0], offsets=True) for name in cohort.handles]
        return {turn.policy: turn for [turn] in sampler.generate(asked)}


def test_only_a_policy_with_no_template_gets_the_stops(base, tmp_path, capsys):
    own = {"model": base, "chat_template_kwargs": {"chat_template": tiny.TEMPLATE}}
    policies = {"a": base, "chat": tiny.save_runs_on(tmp_path, tiny.TEMPLATE), "own": own}
    turns = replies(Cohort(policies, assistants={"helper": base}, with_averages=True))
    assert {name for name, turn in turns.items() if turn.text == "7"} == {"a", "a.ema"}
    assert {turn.text for turn in turns.values()} == {"7", WHOLE}
    # The stop's tokens are trained on, as an end token is.
    assert turns["a"].token_ids == turns["chat"].token_ids[:4] and not turns["a"].truncated
    assert turns["a"].offsets == (1, 1, 1, 1)
    [line] = [x for x in capsys.readouterr().err.splitlines() if "no chat template" in x]
    assert NOTE in line and STOPS in line
    assert "model.policies.a.chat_template_kwargs.chat_template or model.rollout.stop" in line


@pytest.mark.parametrize(("stop", "text"), [([], WHOLE), (["9"], WHOLE), (["Q"], "7\n\nQ")])
def test_the_recipes_own_stop_wins(base, stop, text, capsys):
    assert replies(Cohort({"a": base}), stop=stop)["a"].text == text
    said = capsys.readouterr().err
    assert NOTE in said and STOPS not in said and ("a text of model.rollout" in said) == bool(stop)


def test_the_stops_leave_a_solution_whole():
    solution = (
        "\nQuestion: is it wet?\n\nLet\nP: it rains\nQ: it is wet\n\n\nProblem: P is unknown.\n\n"
        '```python\nQ = []\n\n\ndef ask():\n    """Ask.\n\n    Q: why?\n    """\n```\n\nAnswer: yes'
    )
    assert not any(stop in solution for stop in BASE_MODEL_STOPS)


@pytest.mark.parametrize(("stop", "right"), [(None, 1), ([], 0)])
def test_training_and_validation_grade_the_first_answer(base, tmp_path, stop, right):
    module, run = fit(tmp_path, {"a": base}, rollout={"max_new_tokens": 9, "stop": stop})
    assert run.metric("train/a/reward") == [right]
    assert module.scores[""].compute()["val/a/accuracy"] == right
    assert module.prepared.conditions(1).get("a.stop") == ([*BASE_MODEL_STOPS] if right else None)
    assert predict(tmp_path, PROBLEMS)[0]["correct"] == right


@pytest.mark.slow
def test_compare_takes_no_stop_for_a_gain_but_compares_other_models(base, run, tmp_path, capsys):
    fit(tmp_path / "none", {"a": base}, rollout={"max_new_tokens": 9, "stop": []})
    with pytest.raises(SystemExit) as refusal:
        main(["compare", str(tmp_path / "none"), str(run)])
    assert "a.stop was [], and is" in f"{refusal.value}{capsys.readouterr().err}"
    fit(tmp_path / "chat", {"a": tiny.save_runs_on(tmp_path / "model", tiny.TEMPLATE)})
    main(["compare", str(tmp_path / "chat"), str(run)])
    assert "a.stop" not in "".join(capsys.readouterr())


def test_plan_says_how_it_is_prompted(run, capsys):
    main(["plan", f"--config={run}/config.yaml"])
    printed = capsys.readouterr().out
    assert printed.count(NOTE) == 1 and STOPS in printed


def test_serve_streams_no_part_of_a_stop(run):
    with loaded(str(run), {}) as answerer:
        reply, heard = answering.answer(answerer, "a")
    assert (reply.text, reply.truncated, set(heard)) == ("7", False, {"7"})


@pytest.mark.parametrize("more", [[], ["--merge"]], ids=["adapter", "merged"])
def test_an_export_stops_there_too(run, tmp_path, monkeypatch, more):
    card = export(run, out := tmp_path / "out", *more)
    assert run_snippet(card, out, monkeypatch)("3 + 4?") == "7"
    assert json.loads((out / "generation_config.json").read_text())["stop"] == [*BASE_MODEL_STOPS]
    assert "Cut the reply before" in card and "one of the run's stop texts" not in card
    if more:  # The merged model has a template, which only repeats the plain prompt.
        assert replies(Cohort({"a": str(out)}))["a"].text == "7"


@pytest.mark.slow
def test_a_run_of_an_earlier_release_goes_on_with_no_stops(
    base, run, tmp_path, monkeypatch, capsys
):
    old = shutil.copytree(run, tmp_path / "old")
    stored = tiny.checkpoint(old)
    for key in ("base_model_stops", "export"):
        del stored["lightning_cohort"][key]
    torch.save(stored, old / "checkpoints/last.ckpt")
    for steps in (2, 3):  # The second checkpoint is this release's.
        assert predict(old, PROBLEMS)[0]["reply"] == WHOLE
        card = export(old, out := tmp_path / f"out{steps}")
        assert run_snippet(card, out, monkeypatch)("3 + 4?") == WHOLE
        longer = {"steps": steps, "ckpt_path": "last", "allow_changes": ["max_steps"]}
        module, resumed = fit(old, {"a": base}, **longer)
        assert resumed.metric("train/a/reward") == [0]
        assert "a.stop" not in module.prepared.conditions(1)
    said = capsys.readouterr().err
    assert "as when its checkpoint was trained" in said and STOPS not in said
