"""Compile the decoder's layers with torch.compile. All layers of a kind share the compiled code.

Attention stays as it is: in training a layer is compiled in pieces around it, and in decoding it is
one operator. Shapes are dynamic, so one compilation serves every batch. torch keeps the result on
disk for later runs.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

# Without this, fused kernels would round 16 bits less often than the passes that are not compiled.
_INDUCTOR: Any = {"emulate_precision_casts": True}
_VERSIONS = 64  # Of one function: for each base, for sampling and training, and for each rank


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
        import torch.fx.experimental._config as shapes

        with ExitStack() as undo:
            options = {"recompile_limit": _VERSIONS, "suppress_errors": not self._raises}
            undo.enter_context(torch._dynamo.config.patch(options))
            # Sizes that happen to be equal in the first batch need not be in the next.
            undo.enter_context(shapes.patch(use_duck_shape=False))  # type: ignore[attr-defined]
            undo.callback(setattr, self, "_is_running", False)
            self._is_running = True
            yield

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
        return self._compiled[module](*args, **kwargs)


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
