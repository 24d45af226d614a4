"""Run a fast path's start-up trial, so that all ranks take or refuse the path together."""

from collections.abc import Callable

from lightning_cohort.core import ranks
from lightning_cohort.core.errors import first_line, is_out_of_memory


def fault_on_any_rank(trial: Callable[[], str | None]) -> str | None:
    """What `trial` returns, which is why the path cannot be used, or the error that it raises."""
    try:
        fault = trial()
    except Exception as error:  # Models, Triton and the compiler have errors of many classes.
        if is_out_of_memory(error):
            raise
        fault = first_line(getattr(error, "inner_exception", error))
    return next(filter(None, ranks.gather(fault)), None)
