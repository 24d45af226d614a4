"""The counts that benchmarks/decode_cost makes, and the constants that `plan` takes from them."""

from types import SimpleNamespace

import pytest
import torch
import transformers

from benchmarks.decode_cost import attention, rollouts
from benchmarks.decode_cost.bases import real_base
from benchmarks.decode_cost.counting import Count
from benchmarks.decode_cost.models import MODELS, SETUPS
from benchmarks.decode_cost.steps import ROWS, count_steps
from lightning_cohort.objective.packing import Sample
from lightning_cohort.planning import costs
from lightning_cohort.policies.memory import base_size
from lightning_cohort.policies.settings import PolicySettings
from lightning_cohort.rollout.engines.transformers.attention_trial import layout_of
from lightning_cohort.rollout.engines.transformers.fused_attention import ChunkSizes


@pytest.mark.slow
@pytest.mark.skipif(bool(torch.version.cuda), reason="a CUDA build compiles only with a driver")
def test_the_estimates_kernels_are_those_of_a_real_step(monkeypatch):
    monkeypatch.delenv("TORCHDYNAMO_DISABLE", raising=False)
    setup = SETUPS["agon"]
    config = MODELS[setup.model].config()
    for path, count in zip(("eager", "compiled"), count_steps(setup), strict=True):
        per_layer = count.kernels.total() / config.num_hidden_layers
        assert per_layer == pytest.approx(costs.DECODE_KERNELS[path], rel=0.2)
        per_logit = count.bytes["draw"] / ROWS / config.vocab_size
        assert per_logit == pytest.approx(costs.DRAW_BYTES + costs.TOP_P_BYTES, rel=0.1)
        # Each of the 0.6 billion weights is read, in 16 bits.
        assert 1.19e9 < count.bytes["layers"] + count.bytes["rest"] < 2.4e9


@pytest.mark.slow
def test_the_estimates_kernels_and_bytes_are_those_of_a_real_training_pass():
    shape = {"hidden_size": 128, "intermediate_size": 384, "vocab_size": 64, "head_dim": 64}
    shape |= {"num_attention_heads": 4, "num_key_value_heads": 2}
    one, two = Count(), Count()
    for layers, count in enumerate((one, two), 1):
        config = transformers.Qwen3Config(num_hidden_layers=layers, **shape)
        base, [adapter] = real_base(config, torch.bfloat16)
        with base.using(adapter), base.scorer.scoring(), count:
            base.scorer.score([Sample((1,) * 24, (2,) * 600)], 1.0)[0].sum().backward()
    settings = PolicySettings(model="unused")
    policy = SimpleNamespace(base_key=(base.source, None), settings=settings, rank=16, noise=0)
    activations = 624 * base_size([policy], torch.bfloat16).layer
    traffic = (two.bytes.total() - one.bytes.total()) / activations
    assert traffic == pytest.approx(costs.TRAINING_TRAFFIC, rel=0.2)
    kernels = two.kernels.total() - one.kernels.total()
    assert kernels == pytest.approx(costs.TRAINING_KERNELS, rel=0.2)


def test_attention_reads_a_prompt_once_and_counts_its_queries_and_partial_results():
    layout = layout_of([(100, 8 * [600])], torch.device("cpu"))
    table = ChunkSizes.of(layout).tables(layout)[0]
    found = attention.layer_bytes(MODELS["Qwen3-0.6B"].config(), layout.page_size, table)
    cached = 100 + sum(line.last[0] - len(line.prompt) * layout.page_size for line in layout.lines)
    cache, vector = cached * 8 * 128 * 2 * 2, 16 * 128 * 2
    # A row has two chunks. Each reads its queries, and its fp32 result is written and read.
    chunks = 8 * 2 * (vector + 2 * 2 * vector)
    assert found == pytest.approx(cache + chunks + 8 * 4 * vector, rel=0.002)


@pytest.mark.slow
def test_a_rollouts_attention_moves_little_more_than_the_live_cache():
    totals = rollouts.simulate(rollouts.CASES[0])
    assert totals["live"] < totals["attention"] < 1.2 * totals["live"] < totals["unshared"]
    assert totals["captures"] <= 4
