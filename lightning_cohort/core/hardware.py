"""The device and the precision that the policies run in."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from lightning_cohort.core.errors import require, suggest

DTYPES = {"32-true": torch.float32, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}
_ALIASES = {"32": "32-true", "bf16": "bf16-mixed", "16": "16-mixed"}  # As Lightning reads them


class Hardware(NamedTuple):
    """One process's device.

    Attributes:
        is_sharded: FSDP divides the bases among the processes.
        planned_bytes: The GPU memory that `plan` assumes, in place of this machine's.
    """

    device: torch.device
    dtype: torch.dtype
    is_sharded: bool = False
    planned_bytes: int | None = None

    @classmethod
    def choose(
        cls, accelerator: Any = "auto", precision: str | int | None = None, is_sharded: bool = False
    ) -> "Hardware":
        """Resolve the trainer's `accelerator` and `precision`, whose default depends on the GPU."""
        names, device = ("auto", "cpu", "gpu", "cuda", "mps"), torch.device("cpu")
        require(
            accelerator in names or not isinstance(accelerator, str),
            f"trainer.accelerator is '{accelerator}'. {suggest(str(accelerator), names)}",
        )
        if accelerator in ("auto", "gpu", "cuda") and torch.cuda.is_available():
            device = torch.device("cuda", 0)
        elif accelerator in ("auto", "gpu", "mps") and torch.backends.mps.is_available():
            device = torch.device("mps")
        require(
            device.type != "cpu" or accelerator not in ("gpu", "cuda", "mps"),
            f"trainer.accelerator is {accelerator}, and torch finds none. Run `doctor`.",
        )
        if precision is None and device.type == "cuda":
            # Older cards report bf16 but emulate it, so go by compute capability.
            if torch.cuda.get_device_capability()[0] >= 8:
                precision = "bf16-mixed"
            elif not is_sharded:
                precision = "16-mixed"
        return cls(device, dtype_of(precision or "32-true"), is_sharded)

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def card_bytes(self) -> int | None:
        return self.planned_bytes or card_bytes(self.device)

    @property
    def precision(self) -> str:
        return next(name for name, dtype in DTYPES.items() if dtype == self.dtype)


def card_bytes(device: torch.device) -> int | None:
    """The whole memory of a CUDA GPU, and None for any other device."""
    is_card = device.type == "cuda" and torch.cuda.is_available()
    return torch.cuda.get_device_properties(device).total_memory if is_card else None


def keep_freed_memory() -> None:
    """Stop glibc from returning a pass's memory to the system, only to fault it in for the next."""
    is_chosen = {"MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"} & os.environ.keys()
    if platform.libc_ver()[0] == "glibc" and not is_chosen:
        mallopt, trim_threshold, mmap_threshold = ctypes.CDLL(None).mallopt, -1, -3
        mallopt(trim_threshold, 2**31 - 1)
        mallopt(mmap_threshold, 2**25)  # The largest that every version accepts


def release_freed_memory() -> None:
    """Return the gaps in glibc's heaps, such as those of the threads that loaded the weights."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def outside_deterministic_mode() -> Iterator[None]:
    """For work that repeats exactly anyway, and that torch's deterministic mode would slow down."""
    if not torch.are_deterministic_algorithms_enabled():
        yield
        return
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    torch.use_deterministic_algorithms(False)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(True, warn_only=warn_only)


def dtype_of(precision: str | int) -> torch.dtype:
    name = _ALIASES.get(str(precision), str(precision))
    require(name in DTYPES, f"trainer.precision {name} is not supported. Use {', '.join(DTYPES)}.")
    return DTYPES[name]
