"""Run the checks, and print a line for each. The output suits a bug report."""

import io
import logging
import os
import platform
import textwrap
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

from lightning_cohort.core.errors import CohortError, first_line, require
from lightning_cohort.doctor import packages
from lightning_cohort.doctor.checks import CHECKS, SPEED_CHECKS, Check, Machine, Skipped

_NAME_WIDTH = 19


def run_checks(speed: bool) -> None:
    os.environ["HF_HUB_OFFLINE"] = "1"  # Or bitsandbytes would look for a kernel to download.
    print(
        f"lightning-cohort {packages.version('lightning-cohort') or '(not installed)'}, Python "
        f"{platform.python_version()}, {platform.platform()}, {os.cpu_count()} CPU cores"
    )
    print(packages.versions(), end="\n\n", flush=True)
    counts = Counter[str]()
    with ExitStack() as cleanup:
        machine = Machine(cleanup)

        def finish_line(status: str, text: str) -> None:
            counts[status] += 1
            text = text.replace(str(machine.scratch), "<temporary>")
            text = text.replace(f"{Path.home()}{os.sep}", f"~{os.sep}")
            print(status, textwrap.indent(text, " " * (_NAME_WIDTH + 6)).lstrip(), sep="  ")

        with _silenced():
            broken = packages.faults()
        for name, fault in broken.items():
            _begin_line(name)
            finish_line("FAIL", fault)
        if not broken:
            _begin_line("packages")
            finish_line("pass", "all import, in supported versions")
        checks = CHECKS | SPEED_CHECKS if speed else CHECKS
        for name, check in checks.items():
            _begin_line(name)
            finish_line(*_outcome(check, machine, broken))
    print(f"\n{counts['pass']} passed, {counts['FAIL']} failed, {counts['skip']} skipped")
    require(not counts["FAIL"], "Some checks failed. Each of their lines ends with the remedy.")


def _begin_line(name: str) -> None:
    """If a kernel crashes the process, the output still names the check."""
    print(name.ljust(_NAME_WIDTH), end="", flush=True)


def _outcome(check: Check, machine: Machine, broken: dict[str, str]) -> tuple[str, str]:
    try:
        with _silenced():
            return "pass", check.run(machine)
    except Skipped as reason:
        return "skip", str(reason)
    except Exception as error:
        if isinstance(error, CohortError) and error.exit_code > 128:  # Ctrl-C, within a run
            raise KeyboardInterrupt from None
        text = f"{type(error).__name__}: {first_line(error).rstrip('.')}."
        if packages.is_already_reported(broken, error):
            return "skip", "It needs a package that failed above."
        return "FAIL", f"{error if isinstance(error, CohortError) else text} {check.remedy}"


@contextmanager
def _silenced() -> Iterator[None]:
    """The checks' runs and the libraries would bury the report in their own output."""
    logging.disable(logging.ERROR)
    try:
        with (
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
            warnings.catch_warnings(action="ignore"),
        ):
            yield
    finally:
        logging.disable(logging.NOTSET)
