"""A rollout's traffic and estimated time: the real scheduler and tables, on simulated lengths."""

import random
from collections import Counter
from typing import NamedTuple
from unittest.mock import patch

import torch
import transformers

from benchmarks.decode_cost.attention import layer_bytes
from benchmarks.decode_cost.bases import real_base
from benchmarks.decode_cost.models import MODELS, SETUPS
from benchmarks.decode_cost.replies import EAGER, SetReply, decode
from benchmarks.decode_cost.steps import GROUP, ROWS
from lightning_cohort.planning.cards import H100, L4, RTX_4090, T4
from lightning_cohort.rollout.engines.base import Sampling
from lightning_cohort.rollout.engines.transformers import scheduler
from lightning_cohort.rollout.engines.transformers.step import DecodeStep

IDEAL_KERNELS = 25  # Of a layer
_CAPTURE_SECONDS = 0.3


class Case(NamedTuple):
    """64 replies to 8 prompts.

    Attributes:
        lengths: The mean and deviation of the logarithm of a group's typical length.
        weights: The bytes of the weights.
        draw: The bytes that the ideal engine moves to draw a row's token.
    """

    setup: str
    cards: list
    cache_gb: float
    prompts: tuple[int, int]
    lengths: tuple[float, float]
    weights: float
    draw: float


_GSM8K, _DEEPMATH = ((100, 160), (5.55, 0.3)), ((80, 200), (8.7, 0.45))
CASES = [
    Case("qwen-t4", [T4], 7, *_GSM8K, 1.15e9, 1e6),
    Case("smol-t4", [T4], 7, *_GSM8K, 1.03e9, 0.25e6),
    Case("agon", [RTX_4090, L4], 14, *_DEEPMATH, 1.2e9, 9.75e6),
    Case("agon", [H100], 58, *_DEEPMATH, 1.2e9, 9.75e6),
]


def simulate(case):
    """Sums over the rollout's steps. `live` counts a prompt once, and `unshared` for each row."""
    setup, totals = SETUPS[case.setup], Counter()
    config = MODELS[setup.model].config()
    token_bytes = config.num_hidden_layers * config.num_key_value_heads * config.head_dim * 4
    graph = _Tables()

    class Step(DecodeStep):
        def run(self, steps):
            graph.tables.clear()
            drawn, rows = super().run(steps), self._cache.rows
            table = graph.tables[steps // 2]  # The middle step stands for them all.
            own = sum(row.length + min(steps // 2, row.reply.remaining - 1) + 1 for row in rows)
            prompts = [row.prompt for row in rows]
            found = {
                "steps": 1,
                "rows": len(rows),
                "padded": len(table[0]),
                "live": token_bytes * (own + sum(each.length for each in set(prompts))),
                "unshared": token_bytes * (own + sum(each.length for each in prompts)),
                "attention": config.num_hidden_layers
                * layer_bytes(config, self._cache.page_size, table),
            }
            totals.update({name: steps * value for name, value in found.items()})
            return drawn

    # A model whose token takes 16 bytes of cache stands in, with as many tokens in its budget.
    sizes = {"hidden_size": 2, "intermediate_size": 2, "num_attention_heads": 1, "vocab_size": 32}
    narrow = transformers.LlamaConfig(num_hidden_layers=1, max_position_embeddings=2**15, **sizes)
    budget = int(case.cache_gb * 2**30 * 16 / token_bytes)
    options = {"shortcuts": EAGER, "sampling": Sampling(), "cache_bytes": budget}
    with patch.object(scheduler, "DecodeStep", Step):
        replies = [_replies(case, setup.reply)]
        decode(*real_base(narrow, torch.float32), replies, graph=graph, **options)
    return totals + Counter(captures=graph.captures)


def over_ideal(case, totals, count, card):
    """The rollout's estimated time over the ideal engine's, without and with the layers' bytes.

    Both engines read the weights once a step. The first figure charges the layers' other work only
    by its kernels. The second adds its bytes to ours, and still none to the ideal engine's.
    """
    layers = MODELS[SETUPS[case.setup].model].config().num_hidden_layers
    steps = totals["steps"]
    ideal = totals["unshared"] + steps * case.weights + totals["rows"] * case.draw
    ideal = ideal / card.bandwidth + steps * layers * IDEAL_KERNELS * card.kernel_seconds
    batches = totals["padded"] / ROWS
    ours = totals["attention"] + steps * case.weights + batches * count.bytes["draw"]
    ours = ours / card.bandwidth + steps * count.kernels.total() * card.kernel_seconds
    ours += totals["captures"] * _CAPTURE_SECONDS
    # This is an upper bound: every step is charged the activations of all 64 rows.
    beside_weights = count.bytes["layers"] + count.bytes["rest"] - case.weights
    rest = steps * beside_weights / card.bandwidth
    return ours / ideal, (ours + rest) / ideal


def _replies(case, limit):
    numbers, replies = random.Random(0), []
    for group in range(ROWS // GROUP):
        prompt = (group,) * numbers.randint(*case.prompts)
        typical = numbers.lognormvariate(*case.lengths)
        for _ in range(GROUP):
            length = int(typical * numbers.lognormvariate(0, 0.3))
            replies.append(SetReply(prompt, min(max(length, 20), limit), limit))
    return replies


class _Tables:
    """Stands in for the graph. It keeps each step's table, and runs nothing."""

    def __init__(self):
        self.tables, self.captures, self._shapes = [], 0, None

    def __call__(self, forward, tokens, uniforms, adapters, shift, *table):
        shapes = [each.shape for each in table]
        self.captures += shapes != self._shapes
        self._shapes = shapes
        self.tables.append(table)
        return tokens, uniforms
