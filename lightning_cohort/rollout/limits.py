"""The sizes that bound a run's memory. They are halved when it runs out, and the work is redone.

They change the rounding, so a checkpoint keeps them, and resuming stays exact.
"""

import gc
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TypeVar

import torch

from lightning_cohort.core.console import say
from lightning_cohort.core.errors import OutOfMemory
from lightning_cohort.objective.packing import Sample

T = TypeVar("T")
MAX_ROWS = 256  # Bounds the rows x vocabulary logits of one decode step.


@dataclass
class MemoryLimits:
    """`cache_bytes` is for the transformers engine, and is 0 until that starts."""

    cache_bytes: int = 0
    decode_rows: int = MAX_ROWS
    micro_batch_tokens: int = 1024

    def halve_decoding(self, replies: int) -> str | None:
        """What was changed, or None if nothing can be."""
        rows = min(self.decode_rows, replies)
        if rows <= 1 or not self.cache_bytes:
            return None
        self.decode_rows, self.cache_bytes = rows // 2, self.cache_bytes // 2
        return f"{self.decode_rows} rows and {self.cache_bytes / 2**30:.2g} GB of KV cache"

    def halve_micro_batches(self, samples: Collection[Sample]) -> str | None:
        """A pass was no larger than all the samples, and cannot be smaller than the longest."""
        lengths = [len(sample.prompt) + len(sample.reply) for sample in samples]
        tokens = min(self.micro_batch_tokens, sum(lengths))
        if tokens <= max(lengths, default=0):
            return None
        self.micro_batch_tokens = tokens // 2
        return f"micro_batch_tokens {self.micro_batch_tokens}"


def retry_smaller(work: Callable[[], T], halve: Callable[[], str | None], is_sharded: bool) -> T:
    """`work` must raise its errors on every rank, and `halve` must do the same on each."""
    while True:
        try:
            return work()
        except OutOfMemory as error:
            # FSDP's ranks cannot go on once one has left a forward pass.
            if is_sharded or (smaller := halve()) is None:
                raise
            say(f"Ran out of memory while {error.doing}. Trying again with {smaller}.")
        gc.collect()  # The error's frames hold the failed attempt's tensors.
        torch.cuda.empty_cache()
