import csv
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import yaml

from lightning_cohort.cli import main
from lightning_cohort.core.alike import settings_of
from lightning_cohort.methods import TTRL, Control, CoRL
from lightning_cohort.recipe.parsed import Recipe
from lightning_cohort.sweep.arms import sweep_arms
from lightning_cohort.sweep.jobs import prepare_jobs
from lightning_cohort.sweep.launchers import Local
from tests.in_process import sweeps_in_process

ROOT = Path(__file__).parents[2]


@pytest.fixture
def recipe(pair, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("train", "val", "test"):
        Path(f"{name}.csv").write_text(
            "question,answer\n" + "".join(f"{name} {n},1\n" for n in range(4))
        )
    model = {"policies": pair, "task": "tests.tiny.FirstByte", "rollout": {"max_new_tokens": 3}}
    model |= {"method": {"class_path": "CoRL", "init_args": {"group_size": 2}}}
    data = {"train": "train.csv", "val": "val.csv", "benchmarks": {"test": {"source": "test.csv"}}}
    trainer = {"max_steps": 2, "accelerator": "cpu", "default_root_dir": "out"}
    whole = {"trainer": trainer, "model": model, "data": data | {"batch_size": 2}}
    Path("r.yaml").write_text(yaml.safe_dump(whole))
    return "--config=r.yaml"


def error_of(arguments, capsys):
    with pytest.raises(SystemExit):
        main(arguments)
    return capsys.readouterr().err.splitlines()[-1]


@pytest.mark.slow
def test_it_trains_scores_compares_and_does_nothing_twice(recipe, capsys):
    command = ["sweep", recipe, "--vary", "model.method=TTRL,CoRL"]
    with sweeps_in_process() as started:
        main([*command, "--seeds=1"])
        main([*command, "--seeds=2"])
        assert len(started) == 4 * 2
        assert "model.optimizer" in error_of([*command, "--model.optimizer.lr=0.5"], capsys)
        assert "model.rollout.stop" in error_of([*command, "--model.rollout.stop=[x]"], capsys)
        for folder in Path("out").glob("*/*/checkpoints"):
            shutil.rmtree(folder)
        assert "model.optimizer" in error_of([*command, "--model.optimizer.lr=0.5"], capsys)
        Path("test.csv").write_text("question,answer\nother,1\n")
        assert "has changed since the sweep began, in data.benchmarks.test" in error_of(
            command, capsys
        )
        assert len(started) == 4 * 2
    rows = list(csv.DictReader(Path("out/comparison.csv").read_text().splitlines()))
    assert [(r["decoding"], r["arm"], r["team"]) for r in rows] == [
        ("sampled" if team == "ensemble" else "greedy", arm, team)
        for arm in ("TTRL", "CoRL")
        for team in ("a", "b", "ensemble")
    ]
    assert all(row["gain"] and row["seeds"] == "2" and row["set"] == "test" for row in rows)
    assert Path("out/report.html").exists()
    Path("out/CoRL/seed-1/validate.done").unlink()
    shutil.rmtree("out/CoRL/seed-1/validations")
    capsys.readouterr()
    main(["compare", "out"])
    shown = capsys.readouterr().out
    assert shown.startswith("test, 4 problems") and "1 (+1 failed or unfinished)" in shown
    main(["fit", recipe, "--seed_everything=1", "--trainer.default_root_dir=alone"])
    assert "a run of its own" in error_of([*command, "--trainer.default_root_dir=alone"], capsys)
    folders = Path("alone"), Path("out/CoRL/seed-1")
    assert len({(x / "adapters/a/adapter_model.safetensors").read_bytes() for x in folders}) == 1


def test_one_failed_arm_does_not_stop_the_rest(recipe, capsys):
    arms = {"broken": {"model.rollout.max_sampler_gap": 1e-30}, "fine": {"team": "b"}}
    Path("arms.yaml").write_text(yaml.safe_dump(arms))
    with sweeps_in_process():
        error = error_of(["sweep", recipe, "--arms=arms.yaml", "--seeds=1"], capsys)
    assert "1 of 2 runs failed. See out/broken/seed-0/log.txt" in error
    rows = csv.DictReader(Path("out/comparison.csv").read_text().splitlines())
    assert [(row["arm"], row["team"], row["seeds"], row["unfinished"]) for row in rows] == [
        *(("fine", "b", "1", "0"), ("broken", "", "0", "1"))
    ]
    Path("arms.yaml").write_text(yaml.safe_dump({"fine": {"team": "a"}}))
    assert "began, in team" in error_of(["sweep", recipe, "--arms=arms.yaml", "--seeds=1"], capsys)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--vary=model.rollout.max_new_tokens=3,9"], "max_new_tokens was 3, and is 9"),
        (["--vary=model.method=CoRL,TRTL"], "arm 'TRTL': model.method"),
        (["--vary=data.train=train.csv,none.csv"], "none.csv does not exist"),
        (["--vary=trainer.limit_val_batches=1,2"], "limit_val_batches was 1"),
        (["--vary=model.micro_batch_tokens=64,128"], "resolve to the same training settings"),
        (["--vary=model.policies.a.system_prompt=a]: [b"], "must be KEY=A,B"),
        (["--vary=model.policies.bb=null"], "removes the policy 'bb', which the recipe lacks"),
        (["--vary=model.policies.bb=~"], "removes the policy 'bb', which the recipe lacks"),
        (["--ckpt_path=other.ckpt"], "Remove ckpt_path"),
        (["--vary=seed_everything=1,2"], "with --seeds"),
        (["--vary=model.optimizer.lr"], "must be KEY=A,B"),
        (["--vary=model.optimizer.lr=1,1"], "share the folder"),
        (["--data.val=null", "--data.benchmarks.test=null"], "needs data.val or data.benchmarks"),
        (["--arms=controls", "--skip=lables"], "Did you mean 'labels'"),
    ],
)
def test_every_arm_is_checked_before_the_first_starts(recipe, capsys, flags, message):
    assert message in error_of(["sweep", recipe, *flags], capsys)
    assert not Path("out").exists()


def test_several_keys_give_a_grid_whose_values_may_hold_commas(recipe):
    vary = ["model.rollout.stop=[a, b],null", "model.policies.a.system_prompt='Hi, ../you',Go"]
    arms = sweep_arms(Recipe([recipe]), vary, None, [])
    assert [{*arm.flags} for arm in arms] == [
        {f"--model.rollout.stop={stop}", f"--model.policies.a.system_prompt={text}"}
        for stop in ("[a, b]", "null")
        for text in ("Hi, ../you", "Go")
    ]
    assert not any("/" in arm.folder_name for arm in arms)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "count"),
    [([], 7), (["--model.method=Agon", "--model.method.challenge_prompt='{summary}{problem}'"], 7)],
)
def test_the_bundled_controls_pass_the_checks(recipe, flags, count):
    base = Recipe([recipe, "--model.policies.b.system_prompt=Hi", *flags])
    jobs = prepare_jobs(base, sweep_arms(base, [], "controls", []), 1, Path("out"))
    assert len({str(settings_of(job.recipe)) for job in jobs}) == count


def resolved(base, vary=(), source=None):
    arms = sweep_arms(Recipe(base), list(vary), source, [])
    return {arm.name: Recipe([*base, *arm.flags]).resolved() for arm in arms}


def test_no_order_of_keys_loses_a_setting(recipe):
    arm = {"data.train": {"limit": 2, "path": "val.csv"}, "model.policies.b": None}
    Path("arms.yaml").write_text(yaml.safe_dump({"x": arm}))
    [found] = resolved(
        [recipe], ["data.train.skip=1", "model.policies.b.lr=0.1"], "arms.yaml"
    ).values()
    assert found["data"]["train"] == {"path": "val.csv", "limit": 2, "skip": 1}
    assert list(found["model"]["policies"]) == ["a"]


def test_a_policy_that_one_arm_adds_may_be_null_in_another(recipe, llama):
    arms = resolved([recipe], [f"model.policies.c={llama},null"])
    assert [list(arm["model"]["policies"]) for arm in arms.values()] == [[*"abc"], [*"ab"]]


def test_the_controls_follow_the_varied_values(recipe):
    base = [
        recipe,
        "--model.policies.b.lora.alpha=128",
        "--model.method.reward_funcs=tests.own.high_first",
    ]
    arms = resolved(base, ["model.policies.a.lora.rank=4"], "controls")
    twins = arms["twin, rank=4"]["model"]["policies"]
    assert twins["a"] == twins["b"] and twins["b"]["lora"] == {"rank": 4}
    assert "labels, rank=4" not in arms
    arms = resolved([recipe, "--model.method=Agon"], ["model.method.group_size=3"], "controls")
    assert arms["grpo, group_size=3"]["model"]["method"]["init_args"]["group_size"] == 6


class Subclassed(CoRL):
    pass


class WithOwnControls(CoRL):
    def controls(self):
        alone = Control(method=TTRL, policies={"a": "b"}, team="a")
        return {"ours": Control(), "strict": Control(init_args={"vote_threshold": 0.5}), "b": alone}


def test_a_subclass_of_a_method_has_its_controls(recipe):
    arms = resolved([recipe, f"--model.method={__name__}.Subclassed"], source="controls")
    assert list(arms) == list(resolved([recipe], source="controls"))
    classes = {name: arm["model"]["method"]["class_path"] for name, arm in arms.items()}
    assert classes["twin"].endswith(".Subclassed") and classes["ttrl"].endswith(".TTRL")


def test_a_method_brings_controls_of_its_own(recipe):
    base = [recipe, f"--model.method={__name__}.WithOwnControls", "--model.policies.b.lr=0.5"]
    ours, strict, alone = (arm["model"] for arm in resolved(base, source="controls").values())
    assert ours == Recipe([*base, "--model.validation.rollback=false"]).resolved()["model"]
    assert not strict["validation"]["rollback"] and not alone["validation"]["rollback"]
    assert strict["method"]["init_args"] == ours["method"]["init_args"] | {"vote_threshold": 0.5}
    assert alone["method"]["class_path"] == "lightning_cohort.methods.TTRL"
    assert alone["method"]["init_args"]["group_size"] == 2
    assert alone["policies"] == {"a": ours["policies"]["b"]}
    assert [arm.team for arm in sweep_arms(Recipe(base), [], "controls", [])] == [None, None, "a"]


@pytest.mark.parametrize(("count", "expected"), [(2, [2, 0]), (0, [0])])
def test_outcome_rl_always_runs_once_with_no_demonstrations(recipe, count, expected):
    base = [recipe, "--model.method=CoSIR", "--model.task=RatingTableTask"]
    arms = resolved([*base, f"--model.method.demonstrations={count}"], source="controls")
    _, *controls = (arm["model"]["method"]["init_args"] for arm in arms.values())
    assert [(x["reward"], x["demonstrations"]) for x in controls] == [
        ("outcome", n) for n in expected
    ]


def test_each_gpu_gets_one_run(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,3")
    seen = []
    monkeypatch.setattr("lightning_cohort.sweep.worker.start", lambda _, __, env: seen.append(env))

    class Job(SimpleNamespace):
        __hash__ = object.__hash__

    recipe = {"trainer": {"strategy": "auto"}}
    jobs = [Job(recipe=recipe, waiting_stages=[n], arguments=str, log=None) for n in range(2)]
    launcher = Local(None, jobs)
    for job in jobs:
        launcher.start(job)
    assert (launcher.slots, [env["CUDA_VISIBLE_DEVICES"] for env in seen]) == (2, ["5", "3"])


@pytest.mark.slow
def test_a_killed_sweep_leaves_no_process_and_goes_on_through_submitit(recipe, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{ROOT}{os.pathsep}{os.environ.get('PYTHONPATH', '')}")
    command = [
        "sweep",
        recipe,
        "--seeds=1",
        "--trainer.max_steps=40",
        "--data.benchmarks.test=null",
    ]
    command += ["--model.validation.temperature=0"]
    sweep = subprocess.Popen([sys.executable, "-m", "lightning_cohort", *command])
    log, deadline = Path("out/recipe/seed-0/log.txt"), time.monotonic() + 120
    while not (log.exists() and "step 2/40" in log.read_text()):
        assert sweep.poll() is None and time.monotonic() < deadline
        time.sleep(0.02)
    children = psutil.Process(sweep.pid).children()
    sweep.send_signal(signal.SIGKILL)
    sweep.wait()
    while any(x.is_running() and x.status() != psutil.STATUS_ZOMBIE for x in children):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    main([*command, "--slurm={cluster: local, gpus_per_node: 0, timeout_min: 5}"])
    assert 2 <= int(log.read_text().partition("Resuming after step ")[2].split()[0]) < 40
    assert Path("out/comparison.csv").exists()


def test_a_test_set_that_overlaps_val_keeps_its_caveat(recipe):
    Path("test.csv").write_text("question,answer\nval 0,1\nother,1\n")
    with sweeps_in_process():
        main(["sweep", recipe, "--seeds=1"])
    assert (
        "1 of the 2 questions of data.benchmarks.test are in data.val too"
        in Path("out/comparison.csv").read_text()
    )
