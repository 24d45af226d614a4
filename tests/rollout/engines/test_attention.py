"""The plain and the fused paged attention, against a dense softmax over each row's own tokens.

With no GPU, the fused kernels run in Triton's interpreter, whose bf16 is wrong.
"""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from lightning_cohort.policies.fast.shared_attention import AttentionOptions
from lightning_cohort.rollout.engines.base import Job
from lightning_cohort.rollout.engines.transformers import (
    attention_trial,
    decoder,
    fused_attention,
    paged_attention,
)
from lightning_cohort.rollout.engines.transformers.attention_trial import layout_of
from lightning_cohort.rollout.engines.transformers.fused_attention import ChunkSizes
from lightning_cohort.rollout.engines.transformers.paged_attention import LayerPages, PageSizes
from lightning_cohort.rollout.engines.transformers.step import Shortcut
from tests import families, tiny
from tests.decoding import assert_logprobs_are_plain, emulate_cuda_graphs, engine_of, sample

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")
interpreted = pytest.mark.skipif(DEVICE.type != "cpu", reason="needs Triton's interpreter")
FUSED_MARKS = [needs_triton] if DEVICE.type == "cpu" else [needs_triton, pytest.mark.gpu]
# Prompts and replies that end within a page, at its end, and past one or two chunks of 64 tokens
GROUPS = [(70, [0, 131, 64]), (64, [63]), (3, 11 * [2])]
# Query heads, key heads, the sizes of a key and a value, window, cap, sinks
CASES = {
    "grouped": (6, 1, 16, 16, None, None, False),
    "ungrouped": (2, 2, 8, 8, None, None, False),
    "odd sizes": (3, 1, 24, 12, None, None, False),
    "short window": (2, 1, 8, 8, 5, None, False),
    "window into the prompt": (2, 1, 8, 8, 80, None, False),
    "cap and sinks": (4, 2, 8, 8, 100, 2.0, True),
}


@pytest.fixture
def short_chunks(monkeypatch):
    monkeypatch.setattr(fused_attention, "CHUNK_TOKENS", 64)


def dense(line, pools, query, key, value, options):
    pages, last = [*line.prompt, *line.reply], line.last[0]
    first = max(line.first, last + 1 - (options.window or last + 1))
    keys, values = (
        torch.cat([pool[pages].transpose(0, 1).flatten(1, 2)[:, first:last], new], 1)
        .repeat_interleave(len(query) // len(new), 0)
        .double()
        for pool, new in zip(pools, (key, value), strict=True)
    )
    scores = options.scale * query.double() @ keys.mT
    if options.softcap:
        scores = options.softcap * (scores / options.softcap).tanh()
    totals = scores.logsumexp(-1, keepdim=True)
    if options.sinks is not None:
        totals = totals.logaddexp(options.sinks.double()[:, None, None])
    return ((scores - totals).exp() @ values)[:, 0]


@pytest.mark.parametrize("kind", [PageSizes, pytest.param(ChunkSizes, marks=FUSED_MARKS)])
@pytest.mark.parametrize(
    ("case", "dtype"), [*((case, torch.float32) for case in CASES), ("grouped", torch.float16)]
)
def test_attention_is_a_dense_softmax(short_chunks, kind, case, dtype):
    heads, key_heads, key_size, value_size, window, cap, has_sinks = CASES[case]
    layout, generator = layout_of(GROUPS, DEVICE), torch.Generator().manual_seed(0)
    rows, size = len(layout.lines), layout.page_size

    def noise(*shape):
        return torch.randn(shape, generator=generator).to(DEVICE, dtype)

    pools = LayerPages(
        *(noise(layout.pool_pages, key_heads, size, n) for n in (key_size, value_size))
    )
    # As in a model, the new states are views with their own strides.
    query = noise(rows, 1, heads, 2 * key_size)[..., key_size:].transpose(1, 2)
    key, value = noise(rows, key_heads, 1, key_size), noise(rows, key_heads, 1, value_size)
    if dtype == torch.float16:  # Products near 60,000 that differ by a few units, as in Qwen2
        query[..., 0] = key[..., 0] = pools.keys[..., 0] = 245
    options = AttentionOptions(None, 0.7, window, cap, noise(heads) if has_sinks else None)
    expected = [
        dense(line, pools, *states, options)
        for line, *states in zip(layout.lines, query, key, value, strict=True)
    ]
    sizes, before = kind.of(layout).padded(layout, None), pools.keys.clone()
    found = sizes.attention([pools], *sizes.tables(layout)[0])(query, key, value, options)
    tolerance = 1e-5 if dtype == torch.float32 else 0.03
    torch.testing.assert_close(found[:, 0].double(), torch.stack(expected), atol=tolerance, rtol=0)
    for line, new_key, new_value in zip(layout.lines, key, value, strict=True):
        at = line.reply[-1], slice(None), line.last[0] % size
        assert torch.equal(pools.values[at], new_value[:, 0])
        before[at] = new_key[:, 0]
    assert torch.equal(pools.keys, before)


class Sizes(TorchDispatchMode):
    largest = 0

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        if kernel.overloadpacket is torch.ops.aten.index_put_:
            assert None not in args[1]  # Or CUDA's deterministic kernel would copy the pool.
        result = kernel(*args, **(kwargs or {}))
        if not (kernel.is_view or kernel._schema.is_mutable):
            self.largest = max(self.largest, result.numel())
        return result


def test_plain_attention_pads_nothing_to_the_longest_row_and_copies_no_pool():
    layout = layout_of([(1, [6400]), *(40 * [(1, [1])])], torch.device("cpu"))
    pools = LayerPages(*torch.zeros(2, layout.pool_pages, 1, 64, 8))
    sizes, states = PageSizes.of(layout), torch.ones(3, 41, 1, 1, 8)
    attend = sizes.attention([pools], *sizes.tables(layout)[0])
    with Sizes() as seen:
        attend(*states, AttentionOptions(None, 1.0, None, None, None))
    assert 6400 < seen.largest <= 64 * layout.pool_pages


def test_a_prompt_is_written_with_adjacent_indices():
    pools, states = LayerPages(*torch.zeros(2, 3, 2, 4, 8)), torch.randn(2, 2, 2, 8)
    pages, offsets = torch.tensor([2, 0]), torch.tensor([1, 3])
    with Sizes():
        pools.write(pages, offsets, *states)
    assert torch.equal(torch.stack([pool[pages, :, offsets] for pool in pools]), states)


@pytest.mark.parametrize(
    ("dtype", "major", "expected"),
    [(torch.bfloat16, 7, False), (torch.bfloat16, 8, True), (torch.float16, 7, True)],
)
def test_bf16_is_multiplied_into_fp32_only_from_sm80(monkeypatch, dtype, major, expected):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (major, 5))
    on_gpu = SimpleNamespace(is_cuda=True, dtype=dtype, device=None)
    assert paged_attention._multiplies_into_fp32(on_gpu) is expected


def test_a_graphs_plain_attention_reads_few_spare_pages():
    sizes, changes = None, 0
    for pages in [*range(40, 400), *range(400, 40, -1)]:
        layout = layout_of([(1, [64 * pages - 1])], torch.device("cpu"))._replace(pool_pages=999)
        padded = PageSizes(pages, 1, 1).padded(layout, sizes)
        sizes, changes = padded, changes + (padded != sizes)
        assert pages <= sizes.reply_pages <= 1.5 * pages
    assert changes < 30


@needs_triton
@interpreted
@pytest.mark.slow
@pytest.mark.parametrize("family", ["gemma4", "gpt-oss"])
def test_replayed_fused_steps_give_plain_pefts_logprobs(tmp_path, monkeypatch, family):
    model = families.save(tmp_path / "model", *families.FAMILIES[family])
    cohort = tiny.load_cohort({"a": model})
    cohort.policies["a"].save_adapter(tmp_path / "a")
    emulate_cuda_graphs(monkeypatch)
    monkeypatch.setattr(fused_attention, "CHUNK_TOKENS", 8)
    engine = engine_of(cohort, rows=2, ends=False)
    engine.decoders[0].shortcuts |= {Shortcut.FUSED}
    jobs = [
        Job("a", tuple(range(10, 10 + n)), length, n) for n, length in ((3, 12), (3, 2), (5, 3))
    ]
    plain = {"a": families.plain_peft(families.as_published(model), tmp_path / "a")}
    assert_logprobs_are_plain(plain, jobs, sample(engine, jobs))


@needs_triton
@interpreted
@pytest.mark.slow
@pytest.mark.parametrize("is_broken", [False, True])
def test_a_kernel_that_is_wrong_only_on_long_replies_is_not_used(
    llama, short_chunks, monkeypatch, capsys, is_broken
):
    tables = ChunkSizes.tables

    def with_no_first_token(self, layout):
        found = tables(self, layout)
        found[0].replies.view(-1, 4)[:, 0] += 1
        return found

    monkeypatch.setattr(decoder, "has_fused_attention", lambda _: True)
    if is_broken:
        monkeypatch.setattr(ChunkSizes, "tables", with_no_first_token)
    shortcuts = engine_of(tiny.load_cohort({"a": llama})).decoders[0].shortcuts
    assert shortcuts == ({Shortcut.PAGED} if is_broken else {Shortcut.PAGED, Shortcut.FUSED})
    assert ("fused attention kernel: its output differed" in capsys.readouterr().err) == is_broken


def test_the_fused_attention_can_be_turned_off(llama, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(decoder, "has_fused_attention", lambda _: True)
    monkeypatch.setattr(attention_trial, "find_spec", lambda _: None)
    tiny.fit(tmp_path, {"a": llama}, steps=1, rollout={"fused_attention": False})
    assert "fused attention" not in capsys.readouterr().err


def test_without_triton_the_plain_attention_is_used(llama, monkeypatch, capsys):
    monkeypatch.setattr(decoder, "has_fused_attention", lambda _: True)
    monkeypatch.setattr(attention_trial, "find_spec", lambda _: None)
    assert engine_of(tiny.load_cohort({"a": llama})).decoders[0].shortcuts == {Shortcut.PAGED}
    assert "fused attention kernel: Triton is not installed." in capsys.readouterr().err


@needs_triton
@pytest.mark.slow
def test_the_kernels_compile_for_each_gpu_and_fit_its_shared_memory():
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    command = [sys.executable, "-m", "tests.compile_kernels"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    compiled = [json.loads(line) for line in done.stdout.splitlines()]
    assert {kernel["sm"] for kernel in compiled} == {75, 89, 90}
    for kernel in compiled:
        assert kernel["shared"] <= {75: 64, 89: 99, 90: 227}[kernel["sm"]] * 1024, kernel
        assert kernel["wide_loads"], kernel  # 16 bytes a thread, which full bandwidth needs
