"""The command line. A command is the `run` function of a module, whose arguments are its flags.

Each command checks its flags and prints its first line before it imports torch. A command that
takes a recipe does both in its `opening`, since torch is needed to make the recipe for `run`.
"""

import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module
from typing import Any

from lightning_cohort.core.console import is_rank_zero, printable
from lightning_cohort.core.errors import CohortError
from lightning_cohort.core.working_directory import importable_by_user_code

_format_warning = warnings.formatwarning


def main(args: Sequence[str] | None = None) -> None:
    args = list(sys.argv[1:] if args is None else args)
    os.environ.setdefault("HF_DATASETS_DISABLE_PROGRESS_BARS", "1")
    warnings.formatwarning = _masked_warning
    try:
        if args == ["doctor"]:  # It must run even if the parser's own packages are missing.
            import_module(f"{__name__}.doctor").run()
        else:
            reads_data = args[:1] in (["report"], ["compare"], ["export"])
            with nullcontext() if reads_data else importable_by_user_code():
                import_module(f"{__name__}.parsing").run_command(args)
    except CohortError as error:
        if is_rank_zero() or not error.on_every_rank:
            print(printable(f"error: {error}"), file=sys.stderr)
        sys.exit(error.exit_code)
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception:
        sys.excepthook = _exit_with_masked_traceback  # Set now, as W&B's hook prints it unmasked.
        raise


def _exit_with_masked_traceback(*failure: Any) -> None:
    sys.stderr.write(printable("".join(traceback.format_exception(*failure))))
    sys.exit(1)  # W&B reads the exit code from this call.


def _masked_warning(*args: Any, **kwargs: Any) -> str:
    return printable(_format_warning(*args, **kwargs))
