"""What a GPU needs of the decode step: no reads of values, and no Python between its kernels."""

import gc
import weakref

import pytest
import torch
from torch.overrides import TorchFunctionMode
from transformers.models.llama.modeling_llama import LlamaMLP

from lightning_cohort.policies.fast.mixing import AdapterMix
from lightning_cohort.rollout.engines.base import Job
from lightning_cohort.rollout.engines.transformers import step
from lightning_cohort.rollout.engines.transformers.experts import StaticExperts
from lightning_cohort.rollout.engines.transformers.step import Shortcut
from tests import families, tiny
from tests.decoding import RecordedGraph, emulate_cuda_graphs, engine_of, fed_shapes, sample

JOBS = [
    Job(policy, tuple(range(10, 10 + prompt)), length, prompt + length)
    for policy, prompt in (("a", 3), ("a", 40), ("b", 3))
    for length in (2, 11, 50)
]


def cohort_of(family, folder, dtype=torch.float32):
    model = families.save(folder, *families.FAMILIES[family])
    return tiny.load_cohort({"a": model, "b": model}, dtype)


class Reads(TorchFunctionMode):
    NAMES = frozenset(
        {"item", "tolist", "numpy", "cpu", "__bool__", "__int__", "__float__", "__index__"}
    )
    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.count += getattr(function, "__name__", "") in self.NAMES
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("top_p", [1, 0.9])
def test_python_reads_a_tensor_once_in_several_steps(tmp_path, top_p):
    cohort = cohort_of("qwen3", tmp_path)
    engine = engine_of(cohort, ends=False)
    with fed_shapes(cohort) as shapes, Reads() as reads:
        sample(engine, JOBS, top_p=top_p)
    assert (len(shapes), reads.count) == (2 + 49, 1 + 7)


@pytest.mark.slow
@pytest.mark.parametrize(
    "family", ["qwen3", "qwen3.5", "gemma4", "granite4", "gpt-oss", "qwen3-moe"]
)
def test_a_replayed_graph_gives_the_eager_replies(tmp_path, monkeypatch, family):
    cohort = cohort_of(family, tmp_path)
    expected = sample(engine_of(cohort, rows=7, ends=False), JOBS, top_p=0.8)
    emulate_cuda_graphs(monkeypatch)
    engine = engine_of(cohort, rows=7)
    assert engine.decoders[0].shortcuts >= {Shortcut.GRAPHS}
    RecordedGraph.captures = RecordedGraph.replays = 0
    for reply, eager in zip(sample(engine, JOBS, top_p=0.8), expected, strict=True):
        assert reply.ids == eager.ids
        assert reply.logprobs == pytest.approx(eager.logprobs, abs=1e-4)
    assert RecordedGraph.captures <= 6
    assert RecordedGraph.replays >= 50


SYNCS = {
    "a condition": lambda x: bool(x.any()),
    "a list": lambda x: x.tolist(),
    "a mask as an index": lambda x: x[x > 0],
    "a new tensor": lambda x: x + torch.tensor([1.0]),
    "unique values": lambda x: x.unique(),
}


@pytest.mark.parametrize("sync", SYNCS)
def test_a_model_that_syncs_is_not_captured(llama, monkeypatch, capsys, sync):
    emulate_cuda_graphs(monkeypatch)
    forward = LlamaMLP.forward
    monkeypatch.setattr(LlamaMLP, "forward", lambda self, x: (SYNCS[sync](x), forward(self, x))[1])
    assert engine_of(tiny.load_cohort({"a": llama})).decoders[0].shortcuts == {Shortcut.PAGED}
    assert "without CUDA graphs: called a synchronizing" in capsys.readouterr().err


def test_torchs_grouped_product_would_not_be_captured(tmp_path, monkeypatch, capsys):
    emulate_cuda_graphs(monkeypatch)
    monkeypatch.setattr(step, "groups_on_device", lambda *_: True)
    assert engine_of(cohort_of("qwen3-moe", tmp_path)).decoders[0].shortcuts == {Shortcut.PAGED}
    assert "grouped_mm" in capsys.readouterr().err


@pytest.mark.parametrize("experts", [3, 64])  # Padded groups, and a weight for each input
def test_static_experts_give_each_input_its_experts_product(experts):
    generator, rows = torch.Generator().manual_seed(0), 5
    chosen = torch.rand(rows, experts, generator=generator).topk(2).indices.flatten().sort().values
    inputs = torch.randn(2 * rows, 8, generator=generator)
    weights = torch.randn(experts, 8, 4, generator=generator)
    ends = chosen.bincount(minlength=experts).cumsum(0).int()
    with StaticExperts(rows), RecordedGraph():
        found = torch.nn.functional.grouped_mm(inputs, weights, offs=ends)
    expected = [row @ weights[expert] for row, expert in zip(inputs, chosen, strict=True)]
    torch.testing.assert_close(found, torch.stack(expected))


def test_a_graph_that_gives_other_logprobs_is_not_used(tmp_path, monkeypatch, capsys):
    emulate_cuda_graphs(monkeypatch)
    monkeypatch.setattr(RecordedGraph, "replay", lambda _: None)
    assert engine_of(cohort_of("llama", tmp_path)).decoders[0].shortcuts == {Shortcut.PAGED}
    assert "without CUDA graphs: its log-probs differed" in capsys.readouterr().err


def test_a_model_that_the_pages_get_wrong_keeps_its_own_cache(tmp_path, monkeypatch, capsys):
    cohort, forward = cohort_of("llama", tmp_path), LlamaMLP.forward
    monkeypatch.setattr(LlamaMLP, "forward", lambda self, x: forward(self, x).cumsum(1))
    assert engine_of(cohort).decoders[0].shortcuts == set()
    assert "without continuous batching: its log-probs differed" in capsys.readouterr().err


def test_the_trial_tells_new_adapters_apart_and_leaves_them_as_they_were(tmp_path, monkeypatch):
    cohort, assign = cohort_of("llama", tmp_path), AdapterMix.assign
    for name, tensor in cohort.stored_tensors().items():
        tensor.mul_("lora_B" not in name)
    before = {name: tensor.clone() for name, tensor in cohort.stored_tensors().items()}
    monkeypatch.setattr(AdapterMix, "assign", lambda mix, adapters: assign(mix, 0 * adapters))
    assert engine_of(cohort).decoders[0].shortcuts == set()
    tiny.assert_identical(cohort.stored_tensors(), before)


@pytest.mark.parametrize("captured", [False, True])
def test_the_cache_is_freed_with_no_garbage_collection(tmp_path, monkeypatch, captured):
    if captured:
        emulate_cuda_graphs(monkeypatch)
    engine, held, run = engine_of(cohort_of("qwen3.5", tmp_path)), [], step.DecodeStep.run

    def watched(self, steps):
        held.extend(map(weakref.ref, (self, self._cache.layers[0].keys, *self._cache.states)))
        return run(self, steps)

    monkeypatch.setattr(step.DecodeStep, "run", watched)
    gc.disable()
    try:
        sample(engine, JOBS[1::3])
        assert held
        assert all(reference() is None for reference in held)
    finally:
        gc.enable()
