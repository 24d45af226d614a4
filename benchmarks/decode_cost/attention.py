"""The bytes that the fused attention's kernels move, from the arguments of their real launches."""

import inspect
import math
from types import SimpleNamespace
from unittest.mock import patch

import torch

from lightning_cohort.policies.fast.shared_attention import AttentionOptions
from lightning_cohort.rollout.engines.transformers import attention_kernels as kernels
from lightning_cohort.rollout.engines.transformers.fused_attention import ChunkSizes
from lightning_cohort.rollout.engines.transformers.paged_attention import LayerPages

_HALF, _FLOAT, _INDEX = 2, 4, 8


def layer_bytes(config, page_size, table):
    """For one layer with no window. Each program's loads count, though L2 may serve a repeat."""
    rows, size = len(table[0]), config.head_dim
    query = torch.empty(rows, config.num_attention_heads, 1, size, dtype=torch.float16)
    key = query[:, : config.num_key_value_heads]
    pools = LayerPages(*query.new_empty(2, 1, config.num_key_value_heads, page_size, size))
    launches = [_Launches(kernels.attend_to_chunks, _chunks), _Launches(kernels.finish_rows, _rows)]
    with patch.multiple(kernels, attend_to_chunks=launches[0], finish_rows=launches[1]):
        attend = ChunkSizes.attention([pools], *table)
        attend(query, key, key, AttentionOptions(None, 1.0, None, None, None))
    return sum(each.bytes for each in launches)


class _Launches:
    """Stands in for a kernel, and adds up what `traffic` says of each launch."""

    def __init__(self, kernel, traffic):
        self._names, self._traffic = inspect.getfullargspec(kernel.fn).args, traffic
        self.bytes = 0

    def __getitem__(self, grid):
        def launch(*args, **_):
            named = SimpleNamespace(**dict(zip(self._names, args, strict=True)))
            self.bytes += named.shape.key_heads * self._traffic(named, grid)

        return launch


def _chunks(launch, grid):
    """For one key head, as in `_rows`."""
    shape, chunks = launch.shape, launch.chunks.numpy()
    queries = (chunks[:, 3:] >= 0).sum(1) * shape.group
    programs = -(-queries // shape.query_block)
    cache = _cache(shape, programs * (chunks[:, 1] - chunks[:, 0]), programs)
    entries = len(chunks) * grid[2] * (3 + math.ceil(shape.query_block / shape.group)) * _INDEX
    own = queries.sum() * (shape.key_size * _HALF + _partial(shape) + _INDEX)
    return int(cache + entries + own)


def _rows(launch, grid):
    """Rows of padding count too."""
    shape, (starts, slots) = launch.shape, launch.tails.numpy().T
    cache = _cache(shape, launch.lasts.numpy() - starts, starts >= 0)
    vectors = (shape.key_size + shape.value_size) * _HALF
    # A row reads its queries and writes its results, and reads and stores its key and value.
    own = grid[0] * ((shape.group + 2) * vectors + 4 * _INDEX)
    return int(cache + own + slots.sum() * shape.group * _partial(shape))


def _cache(shape, tokens, programs):
    """Keys and values, and a page's number for each block of them."""
    blocks = tokens.sum() / shape.token_block + programs.sum()
    return tokens.sum() * (shape.key_size + shape.value_size) * _HALF + blocks * _INDEX


def _partial(shape):
    return (shape.value_size + 2) * _FLOAT
