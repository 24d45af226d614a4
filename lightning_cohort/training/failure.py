"""Tell the other ranks of an exception, so that all of them stop at the same place."""

import os
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from lightning_cohort.core import ranks
from lightning_cohort.core.errors import CohortError

_GRACE_SECONDS = 60.0


@contextmanager
def stopping_together(exception: BaseException, step_seconds: float) -> Iterator[None]:
    """The other ranks raise the error in their next `ranks.gather`, and then enter this block too.

    A rank that waits in another collective, such as FSDP's, never arrives. So if the block
    outlasts two steps and a minute, this process exits, which makes the launcher end the others.
    """
    if ranks.size() == 1:
        yield
        return
    # The traceback is sent along, since a launcher may kill this rank before it prints its own.
    trace = "".join(traceback.format_exception(exception)).rstrip()
    is_ours = isinstance(exception, CohortError)
    message = str(exception) if is_ours else f"Rank {ranks.index()} failed.\n{trace}"

    def give_up() -> None:
        print(f"error: {message}\nThe other ranks did not stop.", file=sys.stderr, flush=True)
        os._exit(1)

    timer = threading.Timer(_GRACE_SECONDS + 2 * step_seconds, give_up)
    timer.start()
    try:
        if not getattr(exception, "on_every_rank", False):
            with suppress(CohortError):
                ranks.gather(CohortError(message))
        yield
    finally:
        timer.cancel()
