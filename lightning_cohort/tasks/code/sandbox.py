"""Start the worker under limits, and under bubblewrap."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning_cohort.core.errors import CohortError, require
from lightning_cohort.tasks.base import GradingError
from lightning_cohort.tasks.code import worker

_SYSTEM = ("/usr", "/bin", "/lib", "/lib32", "/lib64", "/etc/ld.so.cache", "/etc/alternatives")
_UNSANDBOXED_ADVICE = (
    "To run the models' programs with your own access to files and the network, set "
    "`sandbox: none` under the CodeTask's init_args."
)


@dataclass(frozen=True)
class Sandbox:
    isolated: bool
    seconds: float
    memory_bytes: int
    output_bytes: int

    def check(self) -> None:
        require(
            not self.isolated or shutil.which("bwrap"),
            "CodeTask runs programs under bubblewrap, which is not installed. Install it, as with "
            f"`apt install bubblewrap`. {_UNSANDBOXED_ADVICE}",
        )
        job = {"mode": "call", "sources": [], "inputs": []}
        with self._started(job, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
            complaint = process.communicate()[1].decode(errors="replace").strip()[-300:]
        if process.returncode:
            advice = (
                f"bubblewrap needs user namespaces. {_UNSANDBOXED_ADVICE}" if self.isolated else ""
            )
            raise CohortError(f"CodeTask cannot run an empty program ({complaint}). {advice}")

    def run(self, job: dict[str, Any], runs: int = 1) -> list[Any] | str:
        """The list that the worker reports, or else "timed_out" or "failed"."""
        with tempfile.TemporaryFile() as report:
            with self._started(job, stdout=report) as process:
                status = _wait(process, runs * worker.wall_seconds(self.seconds))
            report.seek(0)
            with suppress(ValueError, RecursionError):
                if status == 0 and isinstance(found := json.load(report), list):
                    return found
        return "timed_out" if status == worker.TIMED_OUT else "failed"

    def judge(self, program: dict[str, Any], tests: dict[str, Any]) -> str:
        """Run function tests against a program: "passed", "failed" or "timed_out"."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with ExitStack() as stack:
            served = stack.enter_context(self._started(program | {"mode": "serve"}, **pipes))
            assert served.stdin and served.stdout
            judge = stack.enter_context(
                self._started(tests | {"mode": "judge"}, stdin=served.stdout, stdout=served.stdin)
            )
            served.stdin.close()
            served.stdout.close()
            status = _wait(judge, worker.wall_seconds(self.seconds))
            if status == worker.FAILED and _wait(served, 0.05, late=0) == worker.TIMED_OUT:
                status = worker.TIMED_OUT
        verdicts = {worker.PASSED: "passed", worker.FAILED: "failed", worker.TIMED_OUT: "timed_out"}
        if status not in verdicts:
            raise GradingError("the tests could not run, or pass what is not plain data")
        return verdicts[status]

    @contextmanager
    def _started(self, job: dict[str, Any], **streams: Any) -> Iterator["subprocess.Popen[bytes]"]:
        limits = {key: getattr(self, key) for key in ("seconds", "memory_bytes", "output_bytes")}
        with tempfile.TemporaryDirectory(prefix="cohort-code-") as scratch:
            Path(scratch, "job.json").write_text(json.dumps(job | limits), encoding="utf-8")
            environment = {
                "HOME": scratch,
                "TMPDIR": scratch,
                "PYTHONHASHSEED": "0",
                "PYTHONUTF8": "1",
                "OMP_NUM_THREADS": "1",
                "MALLOC_ARENA_MAX": "1",  # Each further arena would count against the memory limit.
            }
            command = [sys.executable, "-s", "-P", "-B", worker.__file__]
            streams = {"stdin": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | streams
            process = subprocess.Popen(
                [*_bubblewrap(scratch), *command] if self.isolated else command,
                cwd=scratch,
                env=environment,
                start_new_session=True,
                **streams,
            )
            with process:
                try:
                    yield process
                finally:
                    with suppress(ProcessLookupError, PermissionError):
                        os.killpg(process.pid, signal.SIGKILL)


def _bubblewrap(scratch: str) -> list[str]:
    """Only the system's programs and this Python are visible, so no data file or token is."""
    command = [shutil.which("bwrap") or "bwrap", "--unshare-all", "--die-with-parent"]
    for path in (*_SYSTEM, *dict.fromkeys((sys.base_prefix, sys.prefix)), worker.__file__):
        command += ["--ro-bind-try", path, path]
    command += ["--dev", "/dev", "--bind", scratch, scratch, "--chdir", scratch]
    command += ["--symlink", f"{scratch}/input", "/proc/self/fd/0"]  # Where /dev/stdin leads
    return [*command, "--remount-ro", "/dev", "--remount-ro", "/", "--cap-drop", "ALL"]


def _wait(process: "subprocess.Popen[bytes]", seconds: float, late: int = worker.TIMED_OUT) -> int:
    """The exit status, with a signal given as a shell gives it."""
    try:
        status = process.wait(seconds)
    except subprocess.TimeoutExpired:
        return late
    return 128 - status if status < 0 else status
