"""Count the kernels that torch's operations launch on a GPU, and the bytes that they move."""

import math
from collections import Counter
from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_NO_KERNEL = {"_unsafe_view", "empty", "empty_like", "empty_strided", "new_empty", "lift_fresh"}
_GATHERS = {"embedding", "gather", "index", "index_select"}
_SCATTERS = {"index_copy_", "index_put_", "scatter_add_"}
_FILLS = {"full_like", "new_full", "new_ones", "new_zeros", "ones_like", "zeros_like"}


class Count(TorchDispatchMode):
    """Each operation is one kernel, which reads its inputs and writes its outputs once.

    `kernels` and `bytes` are keyed by the `part` in which the operation ran. Each operation
    is counted `times` times.
    """

    def __init__(self):
        super().__init__()
        self.kernels, self.bytes, self.names = Counter(), Counter(), Counter()
        self._part, self.times = "rest", 1

    @classmethod
    def ignore_compile_internals(cls):
        """Otherwise torch.compile would leave its functions uncompiled within this mode."""
        return True

    @contextmanager
    def part(self, name):
        """Count under this name. With None, nothing is counted."""
        outer, self._part = self._part, name
        try:
            yield
        finally:
            self._part = outer

    def add(self, name, size):
        if self._part is not None:
            self.kernels[self._part] += self.times
            self.bytes[self._part] += self.times * size
            self.names[name] += self.times

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        name = operation.overloadpacket.__name__
        if not (operation.is_view or operation.namespace == "prim" or name in _NO_KERNEL):
            self.add(name, _traffic(name, _sizes((args, kwargs)), _sizes(result)))
        return result


def _traffic(name, inputs, outputs):
    if name in _GATHERS:  # The indices, and only the part of the source that they pick
        return sum(inputs[1:]) + 2 * sum(outputs)
    if name in _SCATTERS:
        return sum(inputs[1:]) + inputs[-1]
    if name in _FILLS:
        return sum(outputs)
    if name == "copy_":
        return sum(inputs)
    return sum(inputs) + sum(outputs)


def _sizes(tree):
    """Each tensor's bytes. A dimension that is broadcast is read once."""
    return [
        leaf.element_size()
        * math.prod(size for size, step in zip(leaf.shape, leaf.stride(), strict=True) if step)
        for leaf in tree_leaves(tree)
        if isinstance(leaf, torch.Tensor)
    ]
