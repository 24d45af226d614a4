"""Helpers for start-up trials. A trial returns why its fast path cannot be used, or None."""

from collections.abc import Callable

from torch import Tensor

from lightning_cohort.core import ranks
from lightning_cohort.core.errors import first_line, is_out_of_memory

OUT_OF_MEMORY = "its trial ran out of memory."


def fault_of(trial: Callable[[], str | None]) -> str | None:
    """What `trial` returns, or the error that it raises."""
    try:
        return trial()
    except Exception as error:  # Models, Triton and the compiler have errors of many classes.
        cause = getattr(error, "inner_exception", error)
        return OUT_OF_MEMORY if is_out_of_memory(error) else first_line(cause)


def fault_on_any_rank(trial: Callable[[], str | None]) -> str | None:
    """The first rank's fault, so that all ranks take or refuse the path together."""
    return next(filter(None, ranks.gather(fault_of(trial))), None)


def gradient_fault(found: Tensor, plain: Tensor, is_exact: bool) -> str | None:
    """`is_exact` is False in 16 bits or with quantized weights."""
    share = float((found - plain).norm() / plain.norm())
    if share < (0.01 if is_exact else 0.15):
        return None
    return f"its gradient differed from the plain pass's by {share:.0%}."
