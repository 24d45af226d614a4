"""A base whose decoder layers are spread over the ranks."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch.distributed.device_mesh import DeviceMesh

from lightning_cohort.core import ranks
from lightning_cohort.objective.packing import Sample
from lightning_cohort.policies.fast.scorer import Scorer


def shard(layers: list[Any], mesh: DeviceMesh) -> None:
    """Shard the layers' frozen weights. Adapters, embeddings and the output layer stay whole."""
    from torch.distributed.fsdp import fully_shard, share_comm_ctx

    for layer in layers:
        adapters = {p for name, p in layer.named_parameters() if "lora_" in name}
        fully_shard(layer, mesh=mesh, ignored_params=adapters, reshard_after_forward=True)
    share_comm_ctx(layers)  # Or each layer would have CUDA streams, and cached buffers, of its own.


@contextmanager
def lockstep(scorer: Scorer) -> Iterator[None]:
    """Match other ranks' passes with dummy ones, since each pass gathers every layer's weights.

    Where gradients are on, each forward pass in the block must be followed by one backward pass.
    """

    def announce(*_: Any) -> None:
        ranks.gather(True)

    with scorer.model.register_forward_pre_hook(announce):
        yield
    while any(ranks.gather(False)):
        logprobs, _ = scorer.score([Sample((1,), (1,))], 1.0)
        if logprobs.requires_grad:
            (0 * logprobs.sum()).backward()
