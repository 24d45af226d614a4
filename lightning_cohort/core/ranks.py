"""Work shared among the processes of a run.

Every rank holds the whole batch, every adapter and the whole optimizer. Only model passes are
divided. So methods, metrics and checkpoints are the same on any number of ranks.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from lightning_cohort.core.errors import CohortError

T = TypeVar("T")


def size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def index() -> int:
    return dist.get_rank() if size() > 1 else 0


def share(items: Sequence[T], cost: Callable[[T], int]) -> list[T]:
    """This rank's part of `items`, in the given order. All parts have about the same total cost."""
    loads, mine = [0] * size(), set()
    for number in sorted(range(len(items)), key=lambda number: -cost(items[number])):
        rank = loads.index(min(loads))
        loads[rank] += cost(items[number])
        if rank == index():
            mine.add(number)
    return [item for number, item in enumerate(items) if number in mine]


def gather(value: T) -> list[T]:
    """Every rank's value. If any of them is a `CohortError`, every rank raises it."""
    values: list[Any] = [value] * size()
    if size() > 1:
        dist.all_gather_object(values, value)
    for found in values:
        if isinstance(found, CohortError):
            found.on_every_rank = True
            raise found
    return values


def on_each(work: Callable[[], T]) -> list[T]:
    """Every rank's result. If one raises a `CohortError`, all do, so that none is left waiting."""
    try:
        outcome: Any = work()
    except CohortError as error:
        if error.on_every_rank:
            raise
        outcome = error
    return gather(outcome)


def on_first(work: Callable[[], T]) -> T:
    """Do something on rank 0 alone, and give every rank its result or its error."""
    results: list[Any] = on_each(lambda: work() if index() == 0 else None)
    return results[0]


def merge(work: Callable[[], dict[Any, T]]) -> dict[Any, T]:
    """The union of the dicts that the ranks make."""
    return {key: value for part in on_each(work) for key, value in part.items()}


def sum_gradients(parameters: Sequence[torch.nn.Parameter]) -> None:
    """All-reduce the gradients by summing. A gradient that is None on every rank stays None."""
    if size() == 1:
        return
    grads = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
    present = grads[0].new_tensor([p.grad is not None for p in parameters])
    flat = torch.cat([present, *(grad.flatten() for grad in grads)])
    dist.all_reduce(flat)
    present, *sums = flat.split([len(parameters), *(p.numel() for p in parameters)])
    for parameter, count, total in zip(parameters, present.tolist(), sums, strict=True):
        parameter.grad = total.view_as(parameter) if count else None
