"""Compile the decoder's layers with torch.compile. All layers of a kind share the compiled code.

Attention stays as it is: in training a layer is compiled in pieces around it, and in decoding it is
one operator. Shapes are dynamic, so one compilation serves every batch. torch keeps the result on
disk for later runs.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
import torch.fx.experimental._config as shapes

from lightning_cohort.policies.fast.shared_attention import Opaque

# Without this, fused kernels would round 16 bits less often than the passes that are not compiled.
_INDUCTOR: Any = {"emulate_precision_casts": True}
# A function has a version for each base and LoRA rank, in sampling and in training. DDP's own
# reduction is not used, so graphs need no splitting for it.
_DYNAMO = {"recompile_limit": 64, "optimize_ddp": False}


class CompiledLayers:
    """The layers run compiled within `running()`, and as usual outside it."""

    def __init__(self, modules: Sequence[torch.nn.Module]) -> None:
        self._is_running = self._raises = False
        self._compiled: dict[torch.nn.Module, Callable[..., Any]] = {}
        for module in modules:
            module.forward = partial(self._forward, module, module.forward)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Backward passes belong inside too, since checkpointing runs the layers again."""
        before, self._is_running = self._is_running, True
        try:
            yield
        finally:
            self._is_running = before

    @contextmanager
    def raising_errors(self) -> Iterator[None]:
        """For a trial. Later in a run, a piece that fails to compile runs as usual."""
        self._raises = True
        try:
            yield
        finally:
            self._raises = False

    def _forward(
        self, module: torch.nn.Module, plain: Callable[..., Any], *args: Any, **kwargs: Any
    ) -> Any:
        if not self._is_running:
            return plain(*args, **kwargs)
        if module not in self._compiled:
            self._compiled[module] = torch.compile(plain, dynamic=True, options=_INDUCTOR)
        if "cohort_attention" in kwargs:
            kwargs["cohort_attention"] = Opaque.of(kwargs["cohort_attention"])
        # These settings belong to a thread, and checkpointing calls this on autograd's.
        dynamo = torch._dynamo.config.patch(_DYNAMO | {"suppress_errors": not self._raises})
        # Sizes that happen to be equal in the first batch need not be in the next.
        with dynamo, shapes.patch(use_duck_shape=False):  # type: ignore[attr-defined]
            return self._compiled[module](*args, **kwargs)


def allows_static_step(is_sharded: bool, quantization: str | None) -> bool:
    """Whether layers can be compiled or replayed. FSDP gathers weights, and int8 reads values."""
    return not is_sharded and quantization != "int8"


def compilable_parts(layers: Sequence[torch.nn.Module], whole: bool) -> list[torch.nn.Module]:
    """The layers, or else only their norms and dense MLPs, which take nothing but hidden states.

    A layer with a recurrent state would be compiled once for each layer's number.
    """
    if whole:
        return list(layers)
    return [
        part
        for layer in layers
        for part in layer.children()
        if len(inspect.signature(part.forward).parameters) == 1
        and not isinstance(part, torch.nn.Linear)
        and all(parameter.ndim < 3 for parameter in part.parameters())
    ]
