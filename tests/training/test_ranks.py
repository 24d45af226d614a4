"""Two gloo processes against one. FSDP is started by Lightning, and DDP by torchrun."""

from itertools import product
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import yaml

import lightning_cohort
from lightning_cohort.run.metrics_file import read_metrics
from lightning_cohort.run.scores import read_scores
from tests import own, tiny
from tests.training import rank_worker
from tests.training.forked import run_modules, start_server

pytestmark = pytest.mark.slow
REPOSITORY = Path(__file__).parents[2]
ONLY_DDP = pytest.mark.parametrize("two", ["ddp"], indirect=True)


@pytest.fixture(scope="module")
def one(tmp_path_factory):
    start_server()
    root = tmp_path_factory.mktemp("ranks")
    tiny.save_adapter(root / "adapter", tiny.save_model(root / "llama"))
    tiny.save_model(root / "gpt2", "gpt2")
    tiny.save_model(root / "roomy", max_position_embeddings=2048)
    own.save_caller(root / "caller")
    policies, options = rank_worker.run_all(root, "auto")
    return SimpleNamespace(
        root=root, runs=torch.load(root / "auto0.pt"), policies=policies, options=options
    )


def torchrun(port, script, *options):
    address = ["--master-addr=127.0.0.1", f"--master-port={port}"]
    return [
        "torch.distributed.run",
        *address,
        *options,
        "--start-method=fork",
        "--run-path",
        script,
    ]


@pytest.fixture(scope="module", params=["ddp", "fsdp"])
def two(one, request):
    strategy = request.param
    launcher = ["tests.training.rank_worker"]
    if strategy == "ddp":
        launcher = torchrun(tiny.free_port(), rank_worker.__file__, "--nproc-per-node=2")
    [code], [printed] = run_modules([[*launcher, str(one.root), strategy]], REPOSITORY)
    assert code == 0, printed[-6000:]
    runs = [torch.load(one.root / f"{strategy}{rank}.pt") for rank in range(2)]
    return SimpleNamespace(strategy=strategy, folder=one.root / strategy, runs=runs)


@pytest.mark.parametrize("stage", ["raw", "clipped"])
@pytest.mark.parametrize("name", ["token", "sequence", "constant", "kl"])
def test_gradients_are_one_processs(one, two, name, stage):
    expected = one.runs[name][stage]
    assert (expected[1]["b"] is None) == (name != "kl")
    assert one.runs[name]["raw"][0]["a"].norm() > 1.5 * one.runs[name]["clipped"][0]["a"].norm()
    for runs in two.runs:
        for ours, theirs in zip(runs[name][stage], expected, strict=True):
            for policy, gradient in theirs.items():
                if gradient is None:
                    assert ours[policy] is None
                elif gradient.norm() > 1e-6:
                    tiny.assert_near(ours[policy], gradient, 1e-5)


def test_a_signal_for_one_policy_leaves_the_other_untouched(two):
    stored = tiny.checkpoint(two.folder / "only_a")
    for key, tensor in stored["state_dict"].items():
        if "/adapter/" in key:
            start = stored["state_dict"][key.replace("/adapter/", "/reference/")]
            assert torch.equal(tensor, start) == key.startswith("b/")
    [optimizer] = stored["optimizer_states"]
    assert set(optimizer["state"]) == set(optimizer["param_groups"][0]["params"])


@pytest.mark.parametrize(
    "name",
    [
        *("sampled", "one_problem", "agon", "average", "cosir", "distill", "minibatches"),
        *("own_task", "made"),
    ],
)
def test_ranks_sample_what_one_process_does_and_stay_equal(one, two, name):
    first, second = (runs[name] for runs in two.runs)
    assert first["samples"] == second["samples"] == one.runs[name]["samples"]
    tiny.assert_identical(first["weights"], second["weights"])
    tiny.assert_identical(first["weights"], tiny.checkpoint(two.folder / name)["state_dict"])
    update = -1 if name == "minibatches" else 0
    tiny.assert_near(first["raw"][update]["b"], one.runs[name]["raw"][update]["b"], 1e-3)


def test_ranks_choose_one_rate_roll_back_together_and_resume_exactly(one, two):
    ours, theirs = (read_metrics(f / "safe/metrics.csv") for f in (two.folder, one.root / "auto"))
    for name in "ab":
        assert ours[2][f"train/{name}/rolled_back"] == 1
        for step, key in product(range(1, 5), ("lr", "step_kl")):
            expected = theirs[step][f"train/{name}/{key}"]
            assert ours[step][f"train/{name}/{key}"] == pytest.approx(expected, rel=0.05)
    for runs, name in product(two.runs, ("safe", "safe_again")):
        tiny.assert_identical(runs[name]["weights"], two.runs[0]["safe"]["weights"])


def test_seven_problems_score_and_log_as_on_one_process(one, two):
    ours, theirs = (
        read_metrics(f / "sampled/metrics.csv") for f in (two.folder, one.root / "auto")
    )
    assert ours.keys() == theirs.keys()
    assert 0 < theirs[0]["val/a/accuracy"] < 1
    for step, row in theirs.items():
        expected = {
            key: value for key, value in row.items() if not key.startswith(("time", "memory"))
        }
        assert {key: ours[step][key] for key in expected} == pytest.approx(expected, abs=1e-3)
    ours, theirs = (
        read_scores(f / "sampled/scores/val-000000.json") for f in (two.folder, one.root / "auto")
    )
    assert ours == theirs and len(ours.clusters) == 7


def test_one_idle_rank_in_fp16_and_one_out_of_memory(two):
    if two.strategy == "fsdp":
        pytest.skip("fsdp has no fp16, and cannot outlive a rank that fails within a pass")
    tiny.assert_identical(*(runs["fp16"]["weights"] for runs in two.runs))
    for message, step in (runs["exhausted"] for runs in two.runs):
        assert ("micro_batch_tokens" in message, step) == (True, 1)


@ONLY_DDP
def test_lightnings_own_trainer_and_ddp_give_one_processs_update_and_scores(one, two):
    expected, accuracy = one.runs["plain"]
    for gradients, ours in (runs["plain"] for runs in two.runs):
        assert 0 < ours == accuracy
        for step in range(2):
            for name in "ab":
                tiny.assert_near(gradients[step][name], expected[step][name], 1e-3)


@ONLY_DDP
def test_a_write_that_fails_on_the_first_rank_stops_every_rank(two):
    for name in ("checkpoints", "transcripts"):
        assert all("Cannot write" in runs[f"no_{name}"] for runs in two.runs)


@pytest.mark.parametrize(("place", "rank"), rank_worker.FAILURES)
def test_an_exception_on_one_rank_stops_both_and_saves_the_last_step(two, place, rank):
    failed, other = (two.runs[n][f"{place}{rank}"] for n in (rank, 1 - rank))
    step = 2 if place == "hook" else 1
    assert failed == ("TimeoutError", "no verdict", step)
    assert (other[0], other[2]) == ("CohortError", step)
    assert other[1].startswith(f"Rank {rank} failed.\nTraceback")
    assert other[1].endswith("TimeoutError: no verdict")


def test_a_failed_rank_exits_if_the_others_never_answer(tmp_path):
    script = """
import time
from lightning_cohort.training import failure
failure._GRACE_SECONDS = 0.1
failure.ranks.size, failure.ranks.gather = lambda: 2, lambda _: time.sleep(600)
failure.ranks.index = lambda: 1
with failure.stopping_together(TimeoutError("no verdict"), 0):
    pass
"""
    (tmp_path / "stuck.py").write_text(script)
    [code], [printed] = run_modules([["stuck"]], tmp_path, timeout=120)
    assert (code, "TimeoutError: no verdict" in printed) == (1, True)


def test_fsdp_holds_half_of_the_layers_on_each_rank(one, two):
    share = two.runs[1]["sampled"]["held"] / one.runs["sampled"]["held"]
    assert share == (0.5 if two.strategy == "fsdp" else 1)


def test_a_signal_to_one_rank_saves_and_any_number_of_ranks_resumes(one, two):
    """Under FSDP, the run from one process's checkpoint is given `ModelParallelStrategy()`."""
    assert [runs["stopped"] for runs in two.runs] == [143, 143]
    last_step = one.runs["sampled"]["samples"][2:]
    resumed, whole = two.runs[0]["from_one"], two.runs[0]["sampled"]
    assert (resumed["samples"], resumed["held"]) == (last_step, whole["held"])
    torch.testing.assert_close(resumed["weights"], whole["weights"], rtol=0, atol=2e-5)
    module, run = tiny.fit(two.folder / "stopped", one.policies, ckpt_path="last", **one.options)
    assert run.samples() == last_step
    torch.testing.assert_close(module.state_dict(), whole["weights"], rtol=0, atol=2e-5)


def as_slurm_task(number, port):
    """The variables that srun sets for one of two nodes."""
    job = {"JOB_NAME": "job", "NTASKS": 2, "NNODES": 2, "NTASKS_PER_NODE": 1}
    task = {"PROCID": number, "NODEID": number, "LOCALID": 0}
    slurm = {f"SLURM_{key}": str(value) for key, value in (job | task).items()}
    return slurm | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}


SHARDED = {"class_path": "ModelParallelStrategy", "init_args": {"timeout": "1:00:00"}}


@pytest.mark.parametrize(("strategy", "slurm"), [("ddp", False), (SHARDED, True)])
def test_the_command_runs_across_two_nodes_and_only_one_speaks(llama, tmp_path, strategy, slurm):
    recipe = {
        "trainer": {"max_steps": 2, "strategy": strategy, "accelerator": "cpu", "num_nodes": 2},
        "model": {
            "policies": {"a": {"model": llama}},
            "method": {"class_path": "RENT"},
            "rollout": {"max_new_tokens": 4},
        },
        "data": {"train": {"generator": "arithmetic", "split": "train"}, "batch_size": 3},
    }
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    port, command = tiny.free_port(), ["fit", "-c", "recipe.yaml"]
    if slurm:
        tasks = [as_slurm_task(n, port) for n in range(2)]
        codes, printed = run_modules([["lightning_cohort", *command]] * 2, tmp_path, tasks)
    else:
        script = str(Path(lightning_cohort.__file__).with_name("__main__.py"))
        nodes = [torchrun(port, script, "--nnodes=2", f"--node-rank={n}") for n in range(2)]
        codes, printed = run_modules([node + command for node in nodes], tmp_path)
    assert codes == [0, 0], printed
    assert ["step 2/2" in text for text in printed] == [True, False]
    assert "sync_dist" not in printed[0]
    [folder] = tmp_path.glob("runs/*")
    assert tiny.checkpoint(folder)["global_step"] == 2
