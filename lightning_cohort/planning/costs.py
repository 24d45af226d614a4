"""The seconds that one base takes to sample and to train, from its kernels, bytes and products.

The kernels and bytes were counted with benchmarks/decode_cost. No GPU has timed them.
"""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

import torch

from lightning_cohort.planning.cards import Card
from lightning_cohort.planning.pass_size import pass_tokens
from lightning_cohort.planning.prepare import PreparedRun
from lightning_cohort.policies.fast.compiling import allows_static_step
from lightning_cohort.policies.hybrid_kernels import lacks_kernels
from lightning_cohort.policies.memory import base_size
from lightning_cohort.policies.policy import Policy, by_base, sampled_models
from lightning_cohort.policies.source import ModelSource
from lightning_cohort.rollout.limits import MAX_ROWS
from lightning_cohort.rollout.memory import SamplingMemory

# A decode step's kernels over its layers. vLLM's are assumed, and not counted.
DECODE_KERNELS = {"compiled": 30, "eager": 66, "vllm": 25}
DRAW_BYTES, TOP_P_BYTES = 26, 270  # For each logit of a decode step
# Training is counted with gradient checkpointing, and without compiled layers.
TRAINING_KERNELS = 340  # Of one layer
TRAINING_TRAFFIC = 32  # The bytes that a layer moves, over the bytes of its activations
_PLAIN_STATE_PASSES = 15  # Over a recurrent state in a decode step, without the `hybrid` extra
_LOSS_BYTES = 40  # For each logit in training
_LAUNCH_SECONDS = 10e-6  # For Python to launch a kernel outside a CUDA graph
_FP32_SLOWDOWN = 8  # On a GPU, products in fp32 use no tensor cores.


class Paths(NamedTuple):
    """Whether vLLM samples, and whether the trainer's layers are compiled."""

    vllm: bool
    is_compiled: bool


class BaseCost:
    def __init__(
        self, policies: Sequence[Policy], run: PreparedRun, card: Card, paths: Paths
    ) -> None:
        cohort, sampler, hardware = run.collector.cohort, run.collector.sampler, run.hardware
        self._source, self._dtype = policies[0].source, hardware.dtype
        self._size = size = base_size(policies, hardware.dtype)
        self._micro_batch = pass_tokens(run)
        self._recomputes = cohort.options["gradient_checkpointing"]
        self._logit_bytes = DRAW_BYTES + (TOP_P_BYTES if sampler.settings.top_p < 1 else 0)
        is_slow = hardware.on_gpu and hardware.dtype == torch.float32
        self._card = card._replace(flops=card.flops / _FP32_SLOWDOWN) if is_slow else card

        read, self._multiplied = _weights_in_use(self._source)
        self._weight_bytes = size.weights * read / size.count
        memory = SamplingMemory(sampler.settings, cohort.local_models, hardware)
        if paths.vllm:
            budget = memory.cache_bytes(beside=memory.vllm_bytes(memory.dequantizes))
            self._cache_bytes = budget // len(by_base(sampled_models(cohort.local_models)))
            self._weight_bytes = 2 * read if memory.dequantizes else self._weight_bytes
        else:
            self._cache_bytes = memory.cache_bytes(beside=memory.decoding_bytes())
        is_plain = not paths.vllm and lacks_kernels(self._source.architecture.model)
        self._state_passes = _PLAIN_STATE_PASSES if is_plain else 2  # One read and one write
        is_static = allows_static_step(hardware.is_sharded, policies[0].quantization)
        path = "vllm" if paths.vllm else "compiled" if paths.is_compiled and is_static else "eager"
        launch = card.kernel_seconds if paths.vllm or is_static else _LAUNCH_SECONDS
        self._layer_seconds = DECODE_KERNELS[path] * launch

    def rows(self, tokens: int) -> int:
        """How many sequences of so many tokens fit in the KV cache."""
        each = self._source.paged_cache_bytes(self._dtype, tokens, rows=1)
        return min(MAX_ROWS, max(1, self._cache_bytes // max(1, each)))

    def sampling_seconds(self, groups: int, replies: int, prompt: int, reply: int) -> float:
        """For `replies` in all, each group of which shares its prompt."""
        card, size = self._card, self._size
        prefill = 2 * self._multiplied * groups * prompt / card.flops
        steps = reply * max(1, replies / self.rows(prompt + reply))
        products = 2 * self._multiplied * replies * reply / card.flops
        weights = max(steps * self._weight_bytes / card.bandwidth, products)
        token_bytes = self._source.paged_cache_bytes(self._dtype, self._seen(prompt, reply), rows=0)
        token_bytes += self._state_passes * self._source.paged_cache_bytes(self._dtype, 0, rows=1)
        token_bytes += self._logit_bytes * size.vocabulary
        traffic = replies * reply * token_bytes
        kernels = steps * size.layers * self._layer_seconds
        return prefill + weights + traffic / card.bandwidth + kernels

    def training_seconds(self, groups: int, replies: int, prompt: int, reply: int) -> float:
        """For `replies` in all, each group of which shares its prompt."""
        card, size = self._card, self._size
        tokens = groups * prompt + replies * reply
        forwards = 2 if self._recomputes else 1
        config = self._source.layer_configs[0]
        heads = getattr(config, "num_attention_heads", 1)
        group = heads // (getattr(config, "num_key_value_heads", None) or heads)
        attended = self._source.paged_cache_bytes(self._dtype, self._seen(prompt, reply), rows=0)
        # A frozen weight's backward pass is one product. Attention's is two and a half forwards.
        flops = 2 * self._multiplied * (forwards + 1)
        flops += 2 * group * attended / self._dtype.itemsize * (forwards + 2.5)
        traffic = TRAINING_TRAFFIC * size.layers * size.layer + _LOSS_BYTES * size.vocabulary
        work = tokens * (flops / card.flops + traffic / card.bandwidth)
        passes = min(replies, ceil(tokens / self._micro_batch))
        return max(work, passes * size.layers * TRAINING_KERNELS * _LAUNCH_SECONDS)

    def scoring_seconds(self, groups: int, replies: int, prompt: int, reply: int) -> float:
        """For the forward pass alone, which costs about as much as each other pass of training."""
        passes = 3 if self._recomputes else 2
        return self.training_seconds(groups, replies, prompt, reply) / passes

    def _seen(self, prompt: int, reply: int) -> int:
        """The tokens that a reply's token attends to, as a mean over the reply and the layers."""
        config, tokens = self._source.text_config, prompt + reply // 2
        kinds = getattr(config, "layer_types", None) or ()
        windowed = kinds.count("sliding_attention")
        if not windowed:
            return tokens
        share = windowed / (windowed + kinds.count("full_attention"))
        return round(share * min(tokens, config.sliding_window) + (1 - share) * tokens)


def _weights_in_use(source: ModelSource) -> tuple[float, float]:
    """How many weights a batch reads, and how many a token meets, which leaves out idle experts."""
    model, config = source.architecture.model, source.text_config
    decoder = model.get_decoder()
    tables = {m.weight for m in decoder.modules() if isinstance(m, torch.nn.Embedding)}
    chosen = getattr(config, "num_experts_per_tok", None) or getattr(config, "top_k_experts", 0)
    read = multiplied = config.vocab_size * config.hidden_size  # The output layer
    for name, weight in decoder.named_parameters():
        if weight not in tables:
            is_experts = chosen and "expert" in name and weight.ndim == 3
            read += weight.numel()
            multiplied += weight.numel() * (chosen / len(weight) if is_experts else 1)
    return read, multiplied
