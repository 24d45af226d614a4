"""A model with no chat template stops before the next turn that it writes, wherever it answers."""

import json
import shutil

import pytest
import torch
import yaml

from lightning_cohort import CohortError, Problem, Request, predict
from lightning_cohort.cli import main
from lightning_cohort.core.hardware import Hardware
from lightning_cohort.methods import GRPO
from lightning_cohort.planning.completion_checks import check_completions
from lightning_cohort.policies.cohort import Cohort
from lightning_cohort.policies.prompt_format import DIALOGUE
from lightning_cohort.recipe.parsed import Recipe
from lightning_cohort.rollout.sampler import Sampler
from lightning_cohort.rollout.settings import RolloutSettings
from lightning_cohort.serving.loading import loaded
from lightning_cohort.sweep.arms import SweepArm
from lightning_cohort.sweep.jobs import as_begun, check_and_write_recipes, prepare_jobs
from lightning_cohort.tasks import TextTask
from tests import answering, tiny
from tests.export.test_card import export, run_snippet

PROBLEMS = [Problem("3 + 4?", "7"), Problem("2 + 5?", "7")]
WHOLE = "7\n\nUser:9"
NOTE = "'a' has no chat template"
STOPS = r'before any of "\n\nUser:", "\n\nAssistant:", "\n\nQuestion:"'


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
    policies["plain"] = {"model": base, "prompt_format": "plain"}
    turns = replies(Cohort(policies, assistants={"helper": base}, with_averages=True))
    assert {name for name, turn in turns.items() if turn.text == "7"} == {"a", "a.ema", "helper"}
    assert {turn.text for turn in turns.values()} == {"7", WHOLE}
    # The stop's tokens are trained on, as an end token is.
    assert turns["a"].token_ids == turns["chat"].token_ids[:3] and not turns["a"].truncated
    assert turns["a"].offsets == (1, 1, 1)
    a, plain, _ = [x for x in capsys.readouterr().err.splitlines() if "no chat template" in x]
    assert NOTE in a and STOPS in a and "model.policies.a.prompt_format" in a
    assert "plain text" in plain and STOPS not in plain


@pytest.mark.parametrize(("stop", "text"), [([], "7"), (["9"], "7"), (["\n"], "7\n")])
def test_the_recipes_stops_are_added(base, stop, text):
    assert replies(Cohort({"a": base}), stop=stop)["a"].text == text


@pytest.mark.parametrize(("prefix", "end"), [("", ""), ("Answer:", " Answer:"), ("\n1.", "\n1.")])
def test_every_turn_is_labelled(base, prefix, end):
    policy = {"model": base, "system_prompt": "Add.", "answer_prefix": prefix}
    history = [{"role": "user", "content": "{{ 1 }}?"}, {"role": "assistant", "content": "1"}]
    prompt = Cohort({"a": policy}).policies["a"].chat.render("2?", Problem("2?", history=history))
    assert (
        prompt.text == f"Add.\n\nUser: {{{{ 1 }}}}?\n\nAssistant: 1\n\nUser: 2?\n\nAssistant:{end}"
    )
    assert prompt.prefill == prefix


def test_a_given_reply_has_a_space_after_the_label_and_the_offsets_of_its_own_text(base):
    sampler = Sampler(cohort := Cohort({"a": base}), RolloutSettings(max_new_tokens=9))
    with sampler.running(Hardware.choose("cpu")):
        [[turn]] = sampler.generate([Request("a", PROBLEMS[0], demonstration="17", offsets=True)])
    assert cohort.policies["a"].chat.decode(turn.token_ids) == " 17"
    assert (turn.text, turn.offsets) == ("17", (0, 1, 2, 2))


def test_the_stops_leave_a_solution_whole():
    solution = (
        "\nQuestion: wet?\n\nLet\nP: it rains\nUser: it is wet\n\n\nProblem: P is unknown.\n\n"
        '```python\ndef ask():\n    """Ask.\n\n    User: why?\n    """\n```\n\nAnswer: yes'
    )
    assert not any(stop in solution for stop in DIALOGUE.stops)


@pytest.mark.parametrize(("prompt_format", "right"), [("dialogue", 1), ("plain", 0)])
def test_training_and_validation_grade_the_first_answer(base, tmp_path, prompt_format, right):
    module, run = fit(tmp_path, {"a": {"model": base, "prompt_format": prompt_format}})
    assert run.metric("train/a/reward") == [right]
    assert module.scores[""].compute()["val/a/accuracy"] == right
    assert predict(tmp_path, PROBLEMS)[0]["correct"] == right


def test_a_checkpoint_refuses_another_format(base, run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    with pytest.raises(CohortError, match=r"a\.prompt was") as refusal:
        fit(copy, {"a": {"model": base, "prompt_format": "plain"}}, ckpt_path="last")
    assert "earlier release" not in str(refusal.value)


def test_the_snippet_returns_an_answer_prefix_as_predict_does(base, tmp_path, monkeypatch):
    fit(run := tmp_path / "run", {"a": {"model": base, "answer_prefix": "So "}})
    card = export(run, out := tmp_path / "out")
    assert run_snippet(card, out, monkeypatch)("3 + 4?") == "So 7"
    assert predict(run, PROBLEMS)[0]["reply"] == "So 7"


@pytest.mark.parametrize(("prompt_format", "warns"), [("dialogue", True), ("plain", False)])
def test_a_completion_that_holds_a_stop_is_warned_of(base, capsys, prompt_format, warns):
    policy = Cohort({"a": {"model": base, "prompt_format": prompt_format}}).policies["a"]
    quiz = Problem("A quiz?", id="row 1", fields={"completion": "Here.\n\nQuestion: why?"})
    check_completions(policy, TextTask(), [quiz], "data.train", 99)
    assert (r"'\n\nQuestion:' at row 1" in capsys.readouterr().err) == warns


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
    assert json.loads((out / "generation_config.json").read_text())["stop"] == [*DIALOGUE.stops]
    assert "Cut the reply before" in card and "one of the run's stop texts" not in card
    if more:  # The merged model has a template, which only repeats the dialogue prompt.
        assert replies(Cohort({"a": str(out)}))["a"].text == "7"


def forget_the_format(folder):
    """Make the runs under a folder look as an earlier release wrote them."""
    for path in folder.rglob("last.ckpt"):
        stored = torch.load(path)
        for facts in stored["lightning_cohort"]["export"].values():
            del facts["prompt_format"]
        del stored["lightning_cohort"]["identity"]["a.prompt_format"]
        torch.save(stored, path)
    for path in [*folder.rglob("config.yaml"), *folder.rglob("*recipe.yaml")]:
        recipe = yaml.safe_load(path.read_text())
        for policy in recipe["model"]["policies"].values():
            del policy["prompt_format"]
        path.write_text(yaml.safe_dump(recipe, sort_keys=False))


@pytest.mark.slow
def test_a_run_of_an_earlier_release_keeps_its_plain_prompt(base, tmp_path, monkeypatch, capsys):
    fit(old := tmp_path / "old", {"a": {"model": base, "prompt_format": "plain"}})
    forget_the_format(old)
    with pytest.raises(CohortError, match="Give it `prompt_format: plain`"):
        fit(old, {"a": base}, ckpt_path="last")
    config, key = f"--config={old}/config.yaml", "--model.policies.a.prompt_format"
    for steps in (2, 3):  # The second checkpoint is this release's.
        assert predict(old, PROBLEMS)[0]["reply"] == WHOLE
        with pytest.raises(SystemExit):  # The user's own recipe names no format.
            main(["validate", config, "--ckpt_path=last", f"{key}=dialogue"])
        assert "a.prompt_format was plain, and is now dialogue" in capsys.readouterr().err
        card = export(old, out := tmp_path / f"out{steps}")
        assert run_snippet(card, out, monkeypatch)("3 + 4?") == WHOLE
        main(["plan", config])
        longer = [f"--trainer.max_steps={steps}", "--model.allow_changes=[max_steps]"]
        main(["fit", config, "--ckpt_path=last", *longer])
    said = "".join(capsys.readouterr())
    assert "plain text and a line break" in said and STOPS not in said


def test_a_sweep_of_an_earlier_release_keeps_it_in_new_seeds(base, run, tmp_path):
    recipe = Recipe([f"--config={run}/config.yaml"])
    arms = [SweepArm("one", ()), SweepArm("two", (f"--model.policies.b={base}",))]
    jobs = prepare_jobs(recipe, arms, 1, tmp_path)
    check_and_write_recipes(tmp_path, recipe, jobs)
    forget_the_format(tmp_path)
    for job in jobs:
        job.done_mark("fit").touch()
    for seeds in (2, 3):  # The second time, the stored recipes are this release's.
        jobs = prepare_jobs(begun := as_begun(recipe, tmp_path), arms, seeds, tmp_path)
        check_and_write_recipes(tmp_path, begun, jobs)
        policies = [x for job in jobs for x in job.recipe["model"]["policies"].values()]
        assert [x["prompt_format"] for x in policies] == ["plain"] * 3 * seeds
