"""The `hybrid` extra: fla's Triton kernels for the delta rule of Qwen3.5 and models like it.

transformers picks them once, as it imports a model's code, and has no setting that turns them off.
Version 5.15 also calls them on a CPU, where they fail. So a switch is put in front of each.
"""

import inspect
import re
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

KERNEL_DEVICE = "cuda"
INSTALL_COMMAND = "pip install 'fla-core>=0.6.2'"
_DELTA_RULE = re.compile(r"_delta_(rule|attention)$")  # The functions that transformers replaces


class KernelSwitch:
    """Calls fla's kernel on a GPU while `is_on`, and otherwise transformers' PyTorch function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.is_on = self.has_failed = False  # A trial turns it on.
        self._fast = function
        if isinstance(function, torch.nn.Module):  # The `kernels` package wraps it once more.
            function = inspect.getclosurevars(function.forward).nonlocals.get("func", function)
        self._plain = inspect.unwrap(function)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        first = next(value for value in (*args, *kwargs.values()) if isinstance(value, Tensor))
        is_fast = self.is_on and first.device.type == KERNEL_DEVICE
        return (self._fast if is_fast else self._plain)(*args, **kwargs)


def import_kernels(config: Any) -> None:
    """Call this before a model's code is imported, or transformers 5.15 overlooks fla-core."""
    if "linear_attention" not in (getattr(config, "layer_types", None) or ()):
        return
    # As in transformers, a package that fails to import counts as absent. It warns on a CPU.
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        import_module("fla.ops")


def lacks_kernels(model: Any) -> bool:
    return bool(_delta_rules(model)) and "fla.ops" not in sys.modules


def add_switches(model: Any) -> list[KernelSwitch]:
    """Returns the switches that failed no trial. The models of an architecture share them."""
    if lacks_kernels(model):
        return []
    for name, function in _delta_rules(model).items():
        if not isinstance(function, KernelSwitch):
            setattr(_code_of(model), name, KernelSwitch(function))
    return [switch for switch in _delta_rules(model).values() if not switch.has_failed]


def _delta_rules(model: Any) -> dict[str, Any]:
    names = vars(_code_of(model))
    return {name: function for name, function in names.items() if _DELTA_RULE.search(name)}


def _code_of(model: Any) -> Any:
    return sys.modules[type(model.get_decoder()).__module__]
