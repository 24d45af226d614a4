"""The sizes that bound a run's memory. They are halved when it runs out, and the work is redone.

The sizes affect floating-point rounding, so checkpoints store them to keep resuming exact.
"""

import gc
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass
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

    def retry_decoding(self, work: Callable[[], T], replies: int, is_sharded: bool) -> T:
        """On OOM, halve the rows and the KV cache and retry.

        This call must drop below its own number of `replies`. Later calls get the halved limit.
        """
        lasting_rows = self.decode_rows

        def halve() -> str | None:
            nonlocal lasting_rows
            rows = min(self.decode_rows, replies)
            if rows <= 1 or not self.cache_bytes:
                return None
            self.decode_rows, self.cache_bytes = rows // 2, self.cache_bytes // 2
            lasting_rows //= 2
            return f"{self.decode_rows} rows and {self.cache_bytes / 2**30:.2g} GB of KV cache"

        result = self._retry(work, halve, is_sharded)
        self.decode_rows = lasting_rows
        return result

    def retry_passes(
        self, work: Callable[[], T], samples: Collection[Sample], is_sharded: bool
    ) -> T:
        """On OOM, halve micro_batch_tokens and retry, down to the longest sample."""

        def halve() -> str | None:
            lengths = [len(sample.prompt) + len(sample.reply) for sample in samples]
            tokens = min(self.micro_batch_tokens, sum(lengths))
            if tokens <= max(lengths, default=0):
                return None
            self.micro_batch_tokens = tokens // 2
            return f"micro_batch_tokens {self.micro_batch_tokens}"

        return self._retry(work, halve, is_sharded)

    def restore(self, sizes: Mapping[str, int]) -> None:
        if sizes["decode_rows"] < MAX_ROWS or sizes["micro_batch_tokens"] < self.micro_batch_tokens:
            say(
                f"This run has been short of memory, and goes on with {sizes['decode_rows']} rows "
                f"in sampling and micro_batch_tokens {sizes['micro_batch_tokens']}."
            )
        vars(self).update({name: size for name, size in sizes.items() if size})

    def _retry(self, work: Callable[[], T], halve: Callable[[], str | None], is_sharded: bool) -> T:
        """`work` must raise its errors on every rank, and `halve` must do the same on each."""
        before = asdict(self)
        while True:
            try:
                return work()
            except OutOfMemory as error:
                # FSDP's ranks cannot go on once one has left a forward pass.
                if is_sharded or (smaller := halve()) is None:
                    vars(self).update(before)  # Smaller sizes did not help, so do not keep them.
                    raise
                say(f"Ran out of memory while {error.doing}. Trying again with {smaller}.")
            gc.collect()
            torch.cuda.empty_cache()
