"""A mixture of experts' grouped product, in a form that a CUDA graph can replay.

torch's `grouped_mm` reads the groups' sizes on the host, except in bf16 on sm90 and sm100.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_GROUPED = ("_grouped_mm", "grouped_mm_fallback")  # torch's, and transformers' for older GPUs


def groups_on_device(device: torch.device, dtype: torch.dtype) -> bool:
    is_recent = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] in (9, 10)
    return is_recent and dtype == torch.bfloat16


class StaticExperts(TorchFunctionMode):
    """Replaces the grouped products in a decode step of so many rows."""

    def __init__(self, rows: int) -> None:
        super().__init__()
        self._rows = rows

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if kwargs and getattr(function, "__name__", "") in _GROUPED:
            return _grouped_product(args[0], args[1], kwargs["offs"], self._rows)
        return function(*args, **(kwargs or {}))


def _grouped_product(inputs: Tensor, weights: Tensor, ends: Tensor, rows: int) -> Tensor:
    """`inputs` are sorted by expert, and each expert's run of them ends at its entry of `ends`."""
    numbers = torch.arange(len(inputs), device=inputs.device)
    experts = (numbers[:, None] >= ends).sum(-1)
    if 3 * len(inputs) < len(weights):  # Copying a weight for each input moves it three times.
        return torch.bmm(inputs[:, None], weights[experts])[:, 0]
    # Each expert's weights are read once, with its inputs padded to the most that it can have.
    starts = torch.nn.functional.pad(ends[:-1], (1, 0))
    padded = inputs[(starts[:, None] + numbers[:rows]).clamp(max=len(inputs) - 1)]
    return torch.bmm(padded, weights)[experts, numbers - starts[experts]]
