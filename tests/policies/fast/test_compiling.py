"""Compiled layers against plain PEFT. One test runs Inductor, and the others only trace."""

from functools import partial

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

from lightning_cohort.objective.packing import Sample
from lightning_cohort.policies.compile_trial import try_compiled_training
from lightning_cohort.policies.fast import onednn
from lightning_cohort.rollout.engines.base import Job
from lightning_cohort.rollout.engines.transformers.step import Shortcut
from tests import families, tiny
from tests.decoding import assert_logprobs_are_plain, engine_of, sample

pytestmark = pytest.mark.slow
PROMPT = tuple(range(10, 21))
SAMPLES = [Sample(PROMPT, tuple(range(n, 3 * n))) for n in (3, 8, 11)]


@pytest.fixture(autouse=True)
def compiler(monkeypatch):
    monkeypatch.delenv("TORCHDYNAMO_DISABLE", raising=False)
    yield
    torch.compiler.reset()


def use_backend(monkeypatch, backend):
    compile_with = partial(torch.compile, backend=backend)
    monkeypatch.setattr(torch, "compile", lambda f, options, **given: compile_with(f, **given))
    return backend


def compiled_cohort(model, names="a", **options):
    cohort = tiny.load_cohort(dict.fromkeys(names, model), **options)
    cohort.compiles = True
    cohort.load(cohort.hardware)
    try_compiled_training(cohort.trainable)
    return cohort


def assert_is_plain_peft(cohort, model, folder):
    plain, jobs = {}, []
    for name, policy in cohort.policies.items():
        policy.save_adapter(folder / name)
        plain[name] = families.plain_peft(families.as_published(model), folder / name)
        jobs += [Job(name, PROMPT, length, length) for length in (3, 12, 20)]
        with policy.scoring():  # The replies take several passes, with a cached prompt.
            for batch, cache in policy.base.passes(SAMPLES, 24):
                policy.base.scorer.score(batch, 1.0, cache=cache)[0].sum().backward()
        sum(tiny.plain_logprobs(plain[name], *each).sum() for each in SAMPLES).backward()
        expected = {k.replace(".default", ""): p.grad for k, p in plain[name].named_parameters()}
        for key, parameter in policy.parameters.items():
            torch.testing.assert_close(parameter.grad, expected[key], atol=1e-4, rtol=1e-3)
    engine = engine_of(cohort, ends=False)
    assert_logprobs_are_plain(plain, jobs, sample(engine, jobs))
    return engine.decoders[0].shortcuts


def test_inductors_layers_are_plain_pefts(tmp_path, monkeypatch):
    monkeypatch.setattr(onednn, "_prefers_onednn", torch.backends.mkldnn.is_available)
    monkeypatch.setattr(onednn, "_ONEDNN_FROM", 0)
    model = tiny.save_model(tmp_path / "model", num_hidden_layers=1)
    cohort = compiled_cohort(model, "ab", gradient_checkpointing=True)
    assert cohort.bases[0].trains_compiled
    assert Shortcut.COMPILED in assert_is_plain_peft(cohort, model, tmp_path)


def test_all_layers_adapters_and_batches_share_their_graphs(tmp_path, monkeypatch):
    counter = use_backend(monkeypatch, CompileCounterWithBackend("eager"))
    model = tiny.save_model(tmp_path / "model", num_hidden_layers=5)
    cohort = compiled_cohort(model, "ab", gradient_checkpointing=True)
    pieces = counter.frame_count
    assert 0 < pieces <= 9  # Four around attention, and again for the first layer's input
    assert Shortcut.COMPILED in assert_is_plain_peft(cohort, model, tmp_path)
    assert counter.frame_count == pieces + 1  # In decoding, a layer is one graph.


def test_a_hybrid_compiles_its_norms_and_mlps(tmp_path, monkeypatch):
    counter = use_backend(monkeypatch, CompileCounterWithBackend("eager"))
    model = families.save(tmp_path / "model", *families.FAMILIES["qwen3.5"])
    cohort = compiled_cohort(model)
    assert cohort.bases[0].trains_compiled
    assert Shortcut.COMPILED in assert_is_plain_peft(cohort, model, tmp_path)
    assert counter.frame_count


def no_compiler(graph, _):
    raise OSError("no working C++ compiler")


def wrong_compiler(graph, _):
    return lambda *inputs: [1.5 * x if torch.is_tensor(x) else x for x in graph(*inputs)]


@pytest.mark.parametrize(
    ("backend", "said"), [(no_compiler, "no working C++ compiler"), (wrong_compiler, "differed")]
)
def test_a_faulty_compiler_is_not_used(llama, tmp_path, monkeypatch, capsys, backend, said):
    use_backend(monkeypatch, backend)
    cohort = compiled_cohort(llama)
    assert assert_is_plain_peft(cohort, llama, tmp_path) == {Shortcut.PAGED}
    lines = [x for x in capsys.readouterr().err.splitlines() if "without compiled layers" in x]
    assert [said in line for line in lines] == [True, True]


def test_a_compiled_run_is_the_plain_run(tmp_path, monkeypatch):
    counter, runs = use_backend(monkeypatch, CompileCounterWithBackend("eager")), []
    model = tiny.save_model(tmp_path / "model", num_hidden_layers=1)
    for choice in (None, True):
        assert not counter.frame_count  # A CPU never compiles by default.
        runs.append(tiny.fit(tmp_path / str(choice), {"a": model}, torch_compile=choice)[1])
    traced = [node.target for graph in counter.graphs for node in graph.graph.nodes]
    assert torch.ops.lightning_cohort.attention in traced  # Sampling was compiled,
    assert counter.frame_count > 3  # and so was training.
    plain, compiled = (run.metric("train/a/grad_norm") for run in runs)
    assert compiled == pytest.approx(plain, rel=1e-3)
    assert min(plain) > 0
