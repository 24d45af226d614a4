"""Runs with no data.train, whose method makes its own problems."""

from pathlib import Path
from statistics import fmean

import pytest
import yaml

from lightning_cohort import CohortError
from lightning_cohort.cli import main
from lightning_cohort.run.metrics_file import read_metrics
from lightning_cohort.run.transcripts import read_turns
from tests import tiny
from tests.in_process import sweeps_in_process
from tests.training.echoes import Echoes


def fit(folder, policies, data=None, **options):
    options = {"method": Echoes(), "task": tiny.FirstByte()} | options
    return tiny.fit(folder, policies, data={"train": None} | (data or {}), **options)[1]


def questions(run):
    return [episode.problem.question for batch in run.batches for episode in batch.episodes]


def test_each_episode_is_sampled_anew_and_recorded_with_the_problem_that_was_made(pair, tmp_path):
    run = fit(tmp_path / "run", pair, {"batch_size": 3})
    assert [len(batch.episodes) for batch in run.batches] == [3, 3]
    assert len(set(questions(run))) == 6
    assert not set(questions(run)) & set(questions(fit(tmp_path / "other", pair, seed=1, steps=1)))
    turns = list(read_turns(tmp_path / "run/transcripts/train-000002.jsonl"))
    assert {turn["problem"] for turn in turns} == {"made-4", "made-5", "made-6"}
    assert all(t["question"].startswith("Say") and t["question"] in t["prompt"] for t in turns)
    right = fmean(turn["answer"] == "1" for turn in turns if turn["policy"] == "a")
    assert 0 < right == run.metric("train/a/accuracy")[1]
    assert min(run.metric("train/b/grad_norm")) > 0


@pytest.mark.slow
def test_a_resumed_run_equals_an_unbroken_one(pair, tmp_path):
    data = {"val": tiny.problems(2)}
    fit(tmp_path / "whole", pair, data)
    with pytest.raises(tiny.Crash.Error):
        fit(tmp_path / "broken", pair, data, trainer={"callbacks": [tiny.Crash(1)]})
    assert len(fit(tmp_path / "broken", pair, data, ckpt_path="last").batches) == 1
    assert tiny.folder_contents(tmp_path / "broken") == tiny.folder_contents(tmp_path / "whole")


def test_dynamic_sampling_draws_further_blanks(pair, tmp_path):
    run = fit(tmp_path, pair, method=Echoes(only="neither"), rollout={"max_resample_times": 1})
    ids = [episode.problem.id for batch in run.batches for episode in batch.episodes]
    assert ids == [f"made-{number}" for number in range(1, 9)]
    assert len(set(questions(run))) == 8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": -1}, r"as trainer\.max_steps, with no max_epochs or fast_dev_run\.$"),
        ({"method": tiny.HighFirst()}, "data.train is missing, and HighFirst does not make"),
        ({"data": {"train": tiny.problems()}}, "Echoes makes its own problems.*--data.train=null"),
    ],
)
def test_a_mistake_is_refused_before_any_folder_is_made(pair, tmp_path, options, message):
    with pytest.raises(CohortError, match=message):
        fit(tmp_path / "run", pair, **options)
    assert not (tmp_path / "run").exists()


@pytest.fixture
def recipe(pair, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("val.csv").write_text("question,answer\nWhy?,1\nHow?,0\n")
    model = {"policies": pair, "task": "tests.tiny.FirstByte", "rollout": {"max_new_tokens": 3}}
    model["method"] = "tests.training.echoes.Echoes"
    trainer = {"max_steps": 1, "accelerator": "cpu", "default_root_dir": "out"}
    Path("r.yaml").write_text(yaml.safe_dump({"trainer": trainer, "model": model}))
    return "--config=r.yaml"


def test_plan_asks_nothing_of_a_blank_problem_and_says_what_it_cannot_know(recipe, capsys):
    main(["plan", recipe, "--model.task=ChoiceTask", "--model.policies.a.answer_prefix='{sum} ='"])
    printed = capsys.readouterr().out
    assert "1 step of 8 problems, which the method makes" in printed and "may be low" in printed
    assert "Estimated time" in printed and "data.train" not in printed


@pytest.mark.slow
def test_a_sweep_is_compared_reported_and_exported(recipe, capsys):
    data = ["--data.val=val.csv", "--data.benchmarks.test.source=val.csv", "--data.batch_size=2"]
    with sweeps_in_process():
        main(["sweep", recipe, *data, "--vary", "model.method.group_size=2,3", "--seeds=1"])
    capsys.readouterr()
    main(["compare", "out"])
    printed = capsys.readouterr().out
    assert "group_size=2" in printed and "group_size=3" in printed
    run = min(Path("out").glob("*/seed-0"))
    assert "bench/test/a/accuracy" in read_metrics(next(run.glob("validations/*/metrics.csv")))[1]
    main(["report", "out", "--output=report.html"])
    assert "on problems that it made" in Path("report.html").read_text(encoding="utf-8")
    main(["export", str(run), "--policy=a", "--output=adapter"])
    assert "1 step of Echoes on FirstByte" in Path("adapter/README.md").read_text()
