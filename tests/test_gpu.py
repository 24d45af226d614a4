"""What only a GPU can show. The models are random, so nothing is downloaded."""

import json
from contextlib import ExitStack

import pytest
import torch

from lightning_cohort import CohortTrainer
from lightning_cohort.core.hardware import Hardware
from lightning_cohort.doctor.checks import CHECKS, Machine, Skipped
from lightning_cohort.objective.packing import Sample
from lightning_cohort.policies.adapters import add_noise
from lightning_cohort.policies.cohort import Cohort
from lightning_cohort.policies.compile_trial import try_compiled_training
from lightning_cohort.policies.fast.causal_attention import has_lower_right_kernels
from lightning_cohort.policies.settings import PolicySettings
from lightning_cohort.rollout.engines.base import Job
from lightning_cohort.rollout.engines.transformers.step import Shortcut
from tests import families, tiny, tiny_vision
from tests.decoding import engine_of, sample

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def machine():
    with ExitStack() as cleanup:
        yield Machine(cleanup)


@pytest.mark.parametrize("name", CHECKS)
def test_doctors_check_passes(machine, name):
    try:
        assert CHECKS[name].run(machine)
    except Skipped as reason:
        pytest.skip(str(reason))


@pytest.mark.parametrize("family", families.FAMILIES)
def test_each_family_trains_within_the_sampler_guard(tmp_path, family):
    model = families.save(tmp_path / "model", *families.FAMILIES[family])
    options = {"rollout": {"engine": "transformers"}, "trainer": {"accelerator": "gpu"}}
    _, run = tiny.fit(tmp_path / "run", {"a": model}, gradient_checkpointing=True, **options)
    assert min(run.metric("train/a/grad_norm")) > 0


@pytest.mark.parametrize("quantization", [None, "nf4", "int8"])
@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "16-mixed"])
def test_training_learns_within_the_sampler_guard(tmp_path, precision, quantization):
    model = tiny.save_model(tmp_path / "model", **tiny.WIDE)
    _, run = tiny.fit(
        tmp_path / "run",
        {"a": {"model": model, "quantization": quantization}},
        steps=40,
        method=tiny.HighFirst(16),
        optimizer={"lr": 3e-3, "name": "adamw_8bit" if quantization else "adamw"},
        rollout={"engine": "transformers", "max_new_tokens": 2},
        trainer={"accelerator": "gpu", "precision": precision},
        gradient_checkpointing=True,
    )
    rewards = run.metric("train/a/reward")
    assert sum(rewards[-5:]) / 5 > sum(rewards[:5]) / 5 + 0.1


def test_nf4_takes_a_third_of_the_memory(tmp_path):
    model = tiny.save_model(tmp_path, hidden_size=1024, intermediate_size=4096, num_hidden_layers=4)
    used = []
    for quantization in (None, "nf4"):
        cohort = Cohort({"a": PolicySettings(model=model, quantization=quantization)})
        cohort.load(Hardware.choose("gpu", "16-mixed"))
        base = [p for name, p in cohort.named_parameters() if "lora_" not in name]
        assert all(p.is_cuda for p in base)
        used.append(sum(p.nbytes for p in base))
    assert used[1] < used[0] / 3


def test_deterministic_runs_repeat_bit_for_bit(tmp_path):
    policies = {"a": {"model": tiny.save_model(tmp_path / "model", **tiny.WIDE)}}
    options = {
        "rollout": {"engine": "transformers", "top_p": 0.9},
        "trainer": {"accelerator": "gpu", "deterministic": True},
    }
    try:
        modules = [tiny.fit(tmp_path / name, policies, **options)[0] for name in "xy"]
    finally:
        torch.use_deterministic_algorithms(False)
    tiny.assert_identical(*(module.state_dict() for module in modules))


@pytest.mark.parametrize("kind", tiny_vision.KINDS)
def test_images_stay_within_the_sampler_guard(tmp_path, kind):
    _, run = tiny.fit(
        tmp_path / "run",
        {"a": {"model": tiny_vision.save_model(tmp_path / "model", kind), "quantization": "nf4"}},
        rollout={"engine": "transformers"},
        data={"train": tiny_vision.problems(), "batch_size": 5},
        trainer={"accelerator": "gpu"},
    )
    assert min(run.metric("train/a/grad_norm")) > 0


def test_a_quantized_module_predicts_after_fit_has_moved_it_to_the_cpu(tmp_path):
    model = {"model": tiny.save_model(tmp_path / "model", **tiny.WIDE), "quantization": "nf4"}
    options = {"rollout": {"engine": "transformers"}, "data": {"val": tiny.problems(2)}}
    options |= {"validation": {"temperature": 0}, "trainer": {"accelerator": "gpu"}}
    module, _ = tiny.fit(tmp_path / "run", {"a": model}, **options)
    rows = CohortTrainer(accelerator="gpu").predict(module, tiny.problems(2))
    validated = (tmp_path / "run/transcripts/val-000002.jsonl").read_bytes().splitlines()
    assert [row["reply"] for row in rows] == [json.loads(line)["text"] for line in validated]


@pytest.mark.parametrize("quantization", [None, "nf4"])
@pytest.mark.parametrize("family", ["qwen3", "qwen3.5", "gemma4"])
def test_a_cuda_graph_gives_the_eager_steps_replies(tmp_path, family, quantization):
    model = families.save(tmp_path, *families.FAMILIES[family])
    cohort = Cohort({name: {"model": model, "quantization": quantization} for name in "ab"})
    cohort.load(Hardware.choose("gpu", "32-true"))
    for seed, policy in enumerate(cohort.policies.values()):
        add_noise(policy.parameters, 0.05, seed)
    engine = engine_of(cohort, rows=7, ends=False)
    jobs = [Job(p, (5,) * n, length, n) for p in "ab" for n in (3, 40) for length in (2, 11, 90)]
    assert engine.decoders[0].shortcuts == set(Shortcut) - {Shortcut.COMPILED}
    replayed = sample(engine, jobs, top_p=0.9)
    engine.decoders[0].shortcuts = {Shortcut.PAGED}
    for reply, eager in zip(replayed, sample(engine, jobs, top_p=0.9), strict=True):
        assert reply.logprobs[:8] == pytest.approx(eager.logprobs[:8], abs=1e-3)


@pytest.mark.parametrize("quantization", [None, "nf4"])
def test_every_fast_path_passes_its_trial(tmp_path, quantization):
    model = tiny.save_model(tmp_path, **tiny.WIDE)
    cohort = Cohort({name: {"model": model, "quantization": quantization} for name in "ab"})
    cohort.compiles = True
    cohort.load(Hardware.choose("gpu"))
    try_compiled_training(cohort.trainable)
    assert cohort.bases[0].trains_compiled
    assert engine_of(cohort).decoders[0].faults == []


def test_a_long_reply_takes_a_fused_kernel_and_linear_memory(tmp_path):
    model = tiny.save_model(tmp_path, max_position_embeddings=16384, **tiny.WIDE)
    cohort, peaks = Cohort({"a": model}), []
    cohort.load(Hardware.choose("gpu"))
    for length in (2048, 2048, 16000):  # The first pass also allocates cuBLAS's workspace.
        held = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        with (policy := cohort.policies["a"]).scoring():
            logprobs, _ = policy.base.scorer.score([Sample((5,) * 200, (6,) * length)], 1.0)
            logprobs.sum().backward()
        peaks.append(torch.cuda.max_memory_allocated() - held)
    assert has_lower_right_kernels(cohort.hardware.device, cohort.hardware.dtype)
    assert peaks[2] < 9 * peaks[1]
