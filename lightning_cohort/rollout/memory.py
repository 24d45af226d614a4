"""How much memory sampling takes, and how much of a GPU is left for its KV cache.

The models' part comes from their configs, so `plan` can use it with no weights loaded.
"""

import shutil
import tempfile
from collections.abc import Mapping

import psutil
import torch

from lightning_cohort.core import ranks
from lightning_cohort.core.hardware import Hardware
from lightning_cohort.policies.memory import base_size
from lightning_cohort.policies.policy import Policy, by_base, sampled_models
from lightning_cohort.rollout.engines.transformers.prefill import PREFILL_TOKENS
from lightning_cohort.rollout.limits import MAX_ROWS
from lightning_cohort.rollout.settings import RolloutSettings

GB = 2**30
LIBRARIES = 0.65 * GB  # Python and torch on a CPU, or the CUDA context on a GPU
USABLE = 0.8  # The fraction of a GPU. The rest covers fragmentation and estimation errors.
VLLM_OVERHEAD = 1.5 * GB  # An engine's context, graphs and activations
_BYTES_PER_SCORE = 14  # An attention score and its weight, on their way through the softmax
_DEFAULT_CACHE, _LEAST_CACHE = 2 * GB, GB // 2


class SamplingMemory:
    def __init__(
        self, rollout: RolloutSettings, policies: Mapping[str, Policy], hardware: Hardware
    ) -> None:
        self._rollout, self._hardware = rollout, hardware
        self._loaded = [base_size(group, hardware.dtype) for group in by_base(policies)]
        self._groups = by_base(sampled_models(policies))
        self._sizes = [base_size(group, hardware.dtype) for group in self._groups]

    def decoding_bytes(self, rows: int = MAX_ROWS) -> float:
        """What the transformers engine needs beside its cache: logits, scores and a prefill."""
        per_logit, reply = 16 if self._rollout.top_p == 1 else 48, self._rollout.max_new_tokens
        heads = [
            getattr(group[0].source.layer_configs[0], "num_attention_heads", 0)
            for group in self._groups
        ]
        return max(
            rows * (per_logit * size.vocabulary + _BYTES_PER_SCORE * count * reply)
            + max(PREFILL_TOKENS, reply) * size.layer
            for size, count in zip(self._sizes, heads, strict=True)
        )

    def vllm_bytes(self, dequantized: bool) -> float:
        """What the engines need beside their caches. Each has its own copy of a base."""
        return sum(self._served_weights(dequantized)) + len(self._sizes) * VLLM_OVERHEAD

    def cache_bytes(self, beside: float) -> int:
        """The KV cache's budget: `kv_cache_gb`, or the GPU's free memory minus `beside` bytes."""
        if self._rollout.kv_cache_gb is not None:
            return int(self._rollout.kv_cache_gb * GB)
        room = self.room()
        return _DEFAULT_CACHE if room is None else max(_LEAST_CACHE, int(room - beside))

    @property
    def dequantizes(self) -> bool:
        """Whether vLLM is given the nf4 bases in 16 bits, for which it has far faster kernels.

        That takes room on the card, on disk, and in host memory while the engines sleep.
        """
        if all(group[0].quantization != "nf4" for group in self._groups):
            return False
        cache, room = (self._rollout.kv_cache_gb or 0) * GB or _DEFAULT_CACHE, self.room()
        copies = ranks.size() * sum(self._served_weights(dequantized=True))
        return (
            (room is None or self.vllm_bytes(dequantized=True) + cache <= room)
            and 2 * copies <= psutil.virtual_memory().total
            and 2 * copies <= shutil.disk_usage(tempfile.gettempdir()).free
        )

    def _served_weights(self, dequantized: bool) -> list[float]:
        return [
            size.weights if group[0].quantization == "nf4" and not dequantized else 2 * size.count
            for group, size in zip(self._groups, self._sizes, strict=True)
        ]

    def room(self) -> float | None:
        """The GPU memory left after the weights, gradients and AdamW's state. None on a CPU."""
        card, device = self._hardware.card_bytes, self._hardware.device
        if card is None:
            return None
        if self._hardware.planned_bytes is None and torch.cuda.is_initialized():
            ours = torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
            # Gaps between tensors in torch's blocks are too small for the cache, and stay reserved.
            ours -= torch.cuda.memory_stats(device).get("inactive_split_bytes.all.current", 0)
            card = min(card, int(ours + LIBRARIES))  # Other programs may hold a part.
        shards = ranks.size() if self._hardware.is_sharded else 1
        held = sum(s.weights / shards + s.adapters + 3 * s.trained for s in self._loaded)
        return USABLE * card - LIBRARIES - held
