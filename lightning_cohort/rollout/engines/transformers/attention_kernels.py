"""Paged attention for one new token a row, in Triton. Scores stay in registers.

`attend_to_chunks` computes a partial softmax over each chunk of a prompt or of a long reply.
`finish_rows` stores each row's new token, attends to the tokens after the row's last chunk, and
merges in the partial results. Only live tokens are loaded, and a prompt's once for its whole group.

A partial softmax is `top`, the highest score; `total`, the sum of exp(score - top); and `output`,
the values weighted by those terms. See `ChunkTable` in fused_attention.py for the tables.

No library's kernel covers Colab. torch's `varlen_attn` and flashinfer need a newer card than a T4,
and FlexAttention in torch 2.11 cannot decode Qwen2.5's six query heads to a key head.
"""

from dataclasses import dataclass

import triton
import triton.language as tl


@dataclass(frozen=True)
class Shape:
    """What a kernel is compiled for. A block's size is a power of two.

    Attributes:
        group: The query heads of each key head.
        token_block: Tokens that are loaded at a time. It divides the page size.
        window: 0 for no sliding window, as `softcap` is for no cap.
    """

    key_heads: int
    group: int
    key_size: int
    value_size: int
    query_block: int
    token_block: int
    key_block: int
    value_block: int
    scale: float
    window: int
    softcap: float


@triton.jit
def attend_to_chunks(
    query: tl.tensor,
    query_strides: tl.tuple,
    keys: tl.tensor,
    values: tl.tensor,
    pages: tl.tensor,
    lasts: tl.tensor,
    chunks: tl.tensor,
    outputs: tl.tensor,
    softmaxes: tl.tensor,
    page_size: int,
    columns: int,
    readers: int,
    slots: int,
    shape: tl.constexpr,
) -> None:
    """A program takes one chunk, one key head, and a block of the queries that read them."""
    chunk, key_head = chunks + tl.program_id(0) * (3 + readers), tl.program_id(1)
    start, end, slot, owner = tl.load(chunk), tl.load(chunk + 1), tl.load(chunk + 2), chunk + 3
    number = tl.program_id(2) * shape.query_block + tl.arange(0, shape.query_block)
    reader, head = number // shape.group, key_head * shape.group + number % shape.group
    row = tl.load(owner + reader, reader < readers, other=-1)
    is_real = row >= 0
    if tl.max(row, 0) >= 0:
        asking = _load_heads(
            query, query_strides, row, head, is_real, shape.key_size, shape.key_block
        )
        top, total, output = _attend(
            asking.to(keys.dtype.element_ty),
            keys,
            values,
            pages + tl.load(owner) * columns,
            key_head,
            start,
            end,
            tl.load(lasts + row, is_real, other=2**30),
            page_size,
            shape,
        )
        at = (row * slots + slot) * shape.key_heads * shape.group + head
        tl.store(softmaxes + 2 * at, top, is_real)
        tl.store(softmaxes + 2 * at + 1, total, is_real)
        size = tl.arange(0, shape.value_block)[None, :]
        is_kept = is_real[:, None] & (size < shape.value_size)
        tl.store(outputs + at[:, None] * shape.value_size + size, output, is_kept)


@triton.jit
def finish_rows(
    query: tl.tensor,
    query_strides: tl.tuple,
    key: tl.tensor,
    key_strides: tl.tuple,
    value: tl.tensor,
    value_strides: tl.tuple,
    sinks: tl.tensor,  # Or None
    keys: tl.tensor,
    values: tl.tensor,
    pages: tl.tensor,
    lasts: tl.tensor,
    tails: tl.tensor,
    outputs: tl.tensor,
    softmaxes: tl.tensor,
    result: tl.tensor,
    page_size: int,
    columns: int,
    slots: int,
    shape: tl.constexpr,
) -> None:
    """A program takes one row and one key head."""
    row, key_head = tl.program_id(0).to(tl.int64), tl.program_id(1)
    line, last = pages + row * columns, tl.load(lasts + row)
    dtype: tl.constexpr = keys.dtype.element_ty
    number, one = tl.arange(0, shape.query_block), tl.full([1], 0, tl.int32)
    head, is_real = key_head * shape.group + number, number < shape.group
    rows = row + 0 * number
    asking = _load_heads(query, query_strides, rows, head, is_real, shape.key_size, shape.key_block)
    asking = asking.to(dtype)
    start = tl.load(tails + 2 * row)
    top, total, output = _attend(
        asking, keys, values, line, key_head, start, last, last + 0 * number, page_size, shape
    )

    own = row + one, key_head + one, one == 0
    new_key = _load_heads(key, key_strides, *own, shape.key_size, shape.key_block).to(dtype)
    new_value = _load_heads(value, value_strides, *own, shape.value_size, shape.value_block)
    new_value = new_value.to(dtype)
    token = _in_pool(line, key_head, last, page_size, shape)
    key_at, size = tl.arange(0, shape.key_block)[None, :], tl.arange(0, shape.value_block)[None, :]
    tl.store(keys + token * shape.key_size + key_at, new_key, key_at < shape.key_size)
    tl.store(values + token * shape.value_size + size, new_value, size < shape.value_size)
    score = _scores(tl.sum(asking.to(tl.float32) * new_key.to(tl.float32), 1), shape)
    top, total, output = _merge(top, total, output, score, 1.0, new_value.to(tl.float32))

    is_kept = is_real[:, None] & (size < shape.value_size)
    for slot in range(tl.load(tails + 2 * row + 1)):
        at = (row * slots + slot) * shape.key_heads * shape.group + head
        top, total, output = _merge(
            top,
            total,
            output,
            tl.load(softmaxes + 2 * at, is_real, other=0.0),
            tl.load(softmaxes + 2 * at + 1, is_real, other=0.0),
            tl.load(outputs + at[:, None] * shape.value_size + size, is_kept, other=0.0),
        )
    if sinks is not None:
        sink = tl.load(sinks + head, is_real, other=0.0).to(tl.float32)
        top, total, output = _merge(top, total, output, sink, 1.0, 0.0)
    into = result + (row * shape.key_heads * shape.group + head)[:, None] * shape.value_size + size
    tl.store(into, (output / total[:, None]).to(result.dtype.element_ty), is_kept)


@triton.jit
def _attend(
    asking: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    line: tl.tensor,
    key_head: tl.tensor,
    start: tl.tensor,
    end: tl.tensor,
    lasts: tl.tensor,
    page_size: int,
    shape: tl.constexpr,
) -> tl.tuple:
    """The partial softmax over a line's places from `start` up to `end`, for queries at `lasts`."""
    top = tl.full([shape.query_block], -1e30, tl.float32)  # Finite, so that no term is NaN
    total = tl.full([shape.query_block], 0, tl.float32)
    output = tl.full([shape.query_block, shape.value_block], 0, tl.float32)
    if shape.window > 0:
        start = tl.maximum(start, tl.min(lasts, 0) - shape.window + 1)
    offset = tl.arange(0, shape.token_block)
    key_at, value_at = tl.arange(0, shape.key_block), tl.arange(0, shape.value_block)
    for block in range((start - start % shape.token_block).to(tl.int32), end, shape.token_block):
        place = block + offset
        is_live = (place >= start) & (place < end)
        token = _in_pool(line, key_head, block, page_size, shape)
        found_keys = tl.load(
            keys + token * shape.key_size + (offset[:, None] * shape.key_size + key_at[None, :]),
            is_live[:, None] & (key_at < shape.key_size)[None, :],
            other=0.0,
        )
        found_values = tl.load(
            values
            + token * shape.value_size
            + (offset[:, None] * shape.value_size + value_at[None, :]),
            is_live[:, None] & (value_at < shape.value_size)[None, :],
            other=0.0,
        )
        scores = _scores(tl.dot(asking, tl.trans(found_keys), input_precision="ieee"), shape)
        is_seen = is_live[None, :]
        if shape.window > 0:
            is_seen = is_seen & (place[None, :] > lasts[:, None] - shape.window)
        scores = tl.where(is_seen, scores, float("-inf"))
        higher = tl.maximum(top, tl.max(scores, 1))
        weights, kept = tl.exp(scores - higher[:, None]), tl.exp(top - higher)
        top, total = higher, total * kept + tl.sum(weights, 1)
        weights = weights.to(found_values.dtype)
        output = tl.dot(weights, found_values, output * kept[:, None], input_precision="ieee")
    return top, total, output


@triton.jit
def _merge(
    top: tl.tensor,
    total: tl.tensor,
    output: tl.tensor,
    other_top: tl.tensor,
    other_total: tl.tensor,
    other_output: tl.tensor,
) -> tl.tuple:
    higher = tl.maximum(top, other_top)
    own, other = tl.exp(top - higher), tl.exp(other_top - higher)
    merged = output * own[:, None] + other_output * other[:, None]
    return higher, total * own + other_total * other, merged


@triton.jit
def _scores(products: tl.tensor, shape: tl.constexpr) -> tl.tensor:
    scores = products * shape.scale
    if shape.softcap > 0:  # Triton has no tanh of its own.
        scores = shape.softcap * (2 * tl.sigmoid(2 * scores / shape.softcap) - 1)
    return scores


@triton.jit
def _in_pool(
    line: tl.tensor, key_head: tl.tensor, place: tl.tensor, page_size: int, shape: tl.constexpr
) -> tl.tensor:
    """A token's index in a pool of shape [pages x key heads x page size, head size]."""
    page = tl.load(line + place // page_size)
    return (page * shape.key_heads + key_head) * page_size + place % page_size


@triton.jit
def _load_heads(
    states: tl.tensor,
    strides: tl.tuple,
    rows: tl.tensor,
    heads: tl.tensor,
    is_real: tl.tensor,
    size: tl.constexpr,
    block: tl.constexpr,
) -> tl.tensor:
    """Vectors from a tensor of shape [rows, heads, 1, size], padded with zeros to `block`."""
    at = tl.arange(0, block)[None, :]
    starts = (rows * strides[0] + heads * strides[1])[:, None]
    return tl.load(states + starts + at * strides[3], is_real[:, None] & (at < size), other=0.0)
