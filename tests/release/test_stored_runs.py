"""Run folders that a release wrote open whole. These tests use public names only."""

import csv
import json
import shutil
import sys
import tarfile
from pathlib import Path

import peft
import pytest
import torch
import transformers
from lightning import Callback

import lightning_cohort
from tests.in_process import sweeps_in_process
from tests.release.record import LONGER, SWEEP
from tests.release.surface import command

HERE = Path(__file__).parent
ARCHIVES = sorted(HERE.glob("*.tar.gz"))
RUNS = ("co-rl", "agon", "cosir", "qwen3.5")


def only(release):
    return pytest.mark.parametrize(
        "unpacked", [HERE / f"{release}.tar.gz"], indirect=True, ids=[release]
    )


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name.partition(".")[0], autouse=True)
def unpacked(request, tmp_path, monkeypatch):
    """The archive holds the runs, their models and data, and the release's examples."""
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for name in [name for name in sys.modules if name.startswith(("parity", "released_"))]:
        del sys.modules[name]  # Another release's archive has its own.


@pytest.fixture(params=[RUNS[0], *(pytest.param(x, marks=pytest.mark.slow) for x in RUNS[1:])])
def run(request):
    return Path("runs", request.param)


class StartsFromTheCheckpoint(Callback):
    def on_train_start(self, trainer, pl_module):
        stored = torch.load(Path(trainer.default_root_dir, "checkpoints/last.ckpt"))
        tensors = [list(each.values()) for each in (pl_module.state_dict(), stored["state_dict"])]
        torch.testing.assert_close(*tensors, rtol=0, atol=0)
        moments = trainer.optimizers[0].state_dict()["state"]
        assert moments
        torch.testing.assert_close(moments, stored["optimizer_states"][0]["state"], rtol=0, atol=0)
        Path("checked").touch()


def metrics(folder):
    with (folder / "metrics.csv").open(newline="") as file:
        return [{k: v for k, v in row.items() if v} for row in csv.DictReader(file)]


def names(rows):
    return {name for row in rows for name in row}


def replies(folder):
    lines = (folder / "transcripts/val-000002.jsonl").read_bytes().splitlines()
    return {(turn["policy"], turn["prompt"]): turn["text"] for turn in map(json.loads, lines)}


def as_published(folder):
    [name] = json.loads(Path(folder, "config.json").read_text())["architectures"]
    return getattr(transformers, name).from_pretrained(folder)


@torch.no_grad()
def logprobs(model):
    return model.eval()(input_ids=torch.arange(10, 40)[None]).logits.log_softmax(-1)


def base_of(run):
    return "models/qwen3.5" if run.name == "qwen3.5" else "models/llama"


def allowed(run, *changes):
    """Older transformers make another vocabulary of the tiny Qwen3.5's files, which `fit` sees."""
    if (
        run.name == "qwen3.5"
        and len(transformers.AutoTokenizer.from_pretrained(base_of(run))) < 263
    ):
        changes += ("a.tokenizer", "b.tokenizer")
    return f"--model.allow_changes=[{', '.join(changes)}]"


def stored_policy(run, adapter):
    """In plain PEFT, as the release's users load it."""
    is_format_1 = (
        torch.load(run / "checkpoints/last.ckpt")["lightning_cohort"]["format_version"] == 1
    )
    load = transformers.AutoModelForCausalLM.from_pretrained if is_format_1 else as_published
    base = load(base_of(run))
    return logprobs(peft.PeftModel.from_pretrained(base, adapter))


def test_it_resumes_and_logs_the_released_metrics(run):
    before = metrics(run)
    longer = ["--trainer.max_steps=6", allowed(run, "max_steps"), "--ckpt_path=last"]
    check = "--trainer.callbacks+=tests.release.test_stored_runs.StartsFromTheCheckpoint"
    command("fit", "--config", run / "config.yaml", *longer, check)
    after = metrics(run)
    assert Path("checked").exists()
    assert after[:3] == before
    assert list(lightning_cohort.RunReport(run).metrics) == list(range(7))
    assert (run / "metrics.jsonl").exists()
    assert [row["step"] for row in after[3:]] == ["3", "4", "5", "6"]
    assert names(before[2:]) <= names(after[3:])
    assert max(float(row["train/a/sampler_gap"]) for row in after[3:]) < 1e-4


def test_it_validates_with_the_same_greedy_replies(run):
    [then] = run.glob("validations/*")
    greedy = ["--ckpt_path=last", "--compare=true", "--model.validation.temperature=0"]
    command("validate", "--config", run / "config.yaml", *greedy, allowed(run))
    [now] = set(run.glob("validations/*")) - {then}
    assert names(metrics(then)) <= names(metrics(now))
    old, new = replies(then), replies(now)
    asked_alike = old.keys() & new.keys()
    assert asked_alike
    assert {key: new[key] for key in asked_alike} == {key: old[key] for key in asked_alike}


@pytest.mark.parametrize("best", [False, True], ids=["last", "best"])
def test_it_exports_the_same_policy(run, best):
    for adapter in sorted(run.glob("best/*" if best else "adapters/*")):
        expected = stored_policy(run, adapter)
        assert best or not torch.allclose(expected, logprobs(as_published(base_of(run))), atol=0.1)
        options = ["export", run, f"--policy={adapter.name}", *["--best"] * best]
        command(*options, "--output=adapter")
        command(*options, "--output=merged", "--merge")
        published = peft.PeftModel.from_pretrained(as_published(base_of(run)), "adapter")
        torch.testing.assert_close(logprobs(published), expected, rtol=0, atol=1e-4)
        torch.testing.assert_close(logprobs(as_published("merged")), expected, rtol=0, atol=1e-3)
        for folder in ("adapter", "merged"):
            shutil.rmtree(folder)


def test_a_stored_adapter_starts_a_new_run(run):
    start = f"--model.policies.a.adapter={run}/adapters/a"
    fresh = ["--trainer.default_root_dir=new", "--model.policies.a.lora.rank=16", start]
    still = ["--trainer.max_steps=1", "--model.optimizer.lr=1e-12", "--data.val=null"]
    command("fit", "--config", run / "config.yaml", *fresh, *still)
    command("export", "new", "--policy=a", "--output=merged", "--merge")
    expected = stored_policy(run, run / "adapters/a")
    torch.testing.assert_close(logprobs(as_published("merged")), expected, rtol=0, atol=1e-3)


def test_they_are_reported():
    command("report", *(f"runs/{name}" for name in RUNS), "--output=report.html")
    page = Path("report.html").read_text(encoding="utf-8")
    assert all(f'"name": "{name}"' in page for name in RUNS)
    assert page.count('"train-000002"') == len(RUNS)
    accuracy = float(metrics(Path("runs/co-rl"))[-1]["val/a/accuracy"])
    assert f'"{accuracy:.3f}' in page.partition('"answer": ')[2].partition('"plots"')[0]


def test_predict_gives_the_released_columns():
    [row] = lightning_cohort.predict("runs/agon", [lightning_cohort.Problem("2 + 2?", "4")])
    columns = {"id", "question", "team", "reply", "answer", "truncated", "draft", "label"}
    assert columns | {"correct"} <= row.keys()


@pytest.mark.parametrize("method", ["brevity.RightAndShort", "tutoring.Tutoring"])
def test_the_released_examples_train(method):
    own = [f"--model.method=released_examples.{method}", "--trainer.default_root_dir=new"]
    short = ["--trainer.max_steps=1", "--data.val=null"]
    command("fit", "--config=runs/co-rl/config.yaml", *own, *short)
    assert float(metrics(Path("new"))[-1]["train/b/grad_norm"]) > 0


@pytest.mark.slow
@only("d8f4833")
def test_a_cosir_run_says_once_that_its_rewards_have_changed(capfd):
    for steps, times in ((3, 1), (4, 0)):
        longer = [f"--trainer.max_steps={steps}", "--model.allow_changes=[max_steps]"]
        command("fit", "--config", "runs/cosir/config.yaml", "--ckpt_path=last", *longer)
        assert capfd.readouterr().err.count("rewards have changed") == times


@pytest.mark.slow
@only("ed11979")
def test_a_cosir_run_resumes_with_no_credit_for_endings_and_is_compared_as_one_run():
    command("fit", "--config=runs/cosir/config.yaml", *LONGER)
    assert "ending_weight: 0.0" in Path("runs/cosir/config.yaml").read_text()
    assert "another recipe" not in command("compare", "runs/cosir")


@only("d8f4833")
def test_a_best_adapter_with_no_conditions_is_kept_until_it_is_beaten():
    path = Path("runs/co-rl/best/a/score.json")
    path.write_text(unbeaten := json.dumps(json.loads(path.read_text()) | {"accuracy": 1.0}))
    command("fit", "--config=runs/co-rl/config.yaml", *LONGER)
    assert path.read_text() == unbeaten
    assert not list(Path("runs/co-rl").glob("best-until-step-*"))


def scores_in(path):
    with Path(path).open(newline="") as file:
        rows = list(csv.DictReader(file))
    return {
        (row["step"], key): float(value)
        for row in rows
        for key, value in row.items()
        if value and key.startswith(("val/", "train/a/reward"))
    }


@pytest.mark.slow
@only("ed11979")
@pytest.mark.parametrize("name", ["co-rl", "agon", "rewards"])
@pytest.mark.parametrize("recipe", ["runs/{}/config.yaml", "recipes/{}.yaml"])
def test_it_answers_and_resumes_as_the_release_would_have(name, recipe, capfd):
    config, run = f"--config={recipe.format(name)}", Path("runs", name)
    asked = ["--questions=problems.jsonl", "--team=a", "--output=rows.jsonl"]
    command("predict", config, "--ckpt_path=last", *asked)
    assert Path("rows.jsonl").read_text() == Path(f"sequels/{name}.jsonl").read_text()
    printed = command("fit", config, *LONGER)
    then, now = scores_in(f"sequels/{name}.csv"), scores_in(run / "metrics.csv")
    means = [key for key in then if not key[1].endswith(("_low", "_high"))]
    assert then.keys() == now.keys()
    assert [now[key] for key in means] == pytest.approx([then[key] for key in means], abs=1e-5)
    assert "step 0" in printed and "mean of 4 at temperature 1" in printed
    assert "cannot be compared" not in capfd.readouterr().err
    assert not list(run.glob("best-until-step-*"))
    # The user's own recipe now has rollback on.
    assert ("another recipe" in command("compare", run)) == recipe.startswith("recipes")
    command("fit", config, *LONGER, "--trainer.max_steps=5")
    assert ("5", "val/a/pass_at_k") in scores_in(run / "metrics.csv")


@pytest.mark.slow
def test_it_can_be_scored_as_deployed_and_its_sampled_scores_are_then_no_start():
    today = ["--config=runs/co-rl/config.yaml", "--model.validation.average_samples=false"]
    printed = " ".join(command("fit", *today, *LONGER).split())
    assert "a accuracy greedy" in printed and "vote of 10 at temperature 1" in printed
    assert "gain" not in printed
    assert Path("runs/co-rl/best-until-step-4/a").exists()


@pytest.mark.slow
@only("ed11979")
def test_predict_ranks_a_stored_run_by_the_scores_of_the_answers_that_it_gives(capfd):
    def said(**overrides):
        lightning_cohort.predict("runs/co-rl", ["Why?"], overrides=overrides)
        return capfd.readouterr().err

    today = {"model.validation.average_samples": False}
    assert "Answering with ensemble" in said() and "No validation ranks" in said(**today)
    flag = "--model.validation.average_samples=false"
    command("validate", "--config=runs/co-rl/config.yaml", "--ckpt_path=last", flag)
    assert "The gap to" in said(**today) and "The gap to" not in said()


@pytest.mark.slow
@only("ed11979")
def test_a_sweep_is_compared_as_before_and_takes_another_seed():
    def table():
        with Path("runs/sweep/comparison.csv").open(newline="") as file:
            keys = ("set", "decoding", "arm", "team", "metric")
            return {tuple(map(row.get, keys)): row for row in csv.DictReader(file)}

    then = table()
    with sweeps_in_process() as started:
        command(*SWEEP, "--seeds=2")
        now = table()
        assert not started and now.keys() == then.keys()
        for key, row in then.items():
            for column in ("score", "start", "gain", "difference", "seeds"):
                assert now[key][column] == row[column]
        command(*SWEEP, "--seeds=3")
    assert {key: row["seeds"] for key, row in table().items()} == dict.fromkeys(then, "3")
