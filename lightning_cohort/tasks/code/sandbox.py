"""Start the worker under limits, and under bubblewrap."""

import json
import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import Any

from lightning_cohort.tasks.base import GradingError
from lightning_cohort.tasks.code import worker
from lightning_cohort.tasks.code.limits import wall_seconds
from lightning_cohort.tasks.code.remote import BROKEN_TESTS, PASSED
from lightning_cohort.tasks.code.scratch import scratch_folder
from lightning_cohort.toolkit import require

_SYSTEM = ("/usr", "/bin", "/lib", "/lib32", "/lib64", "/etc/ld.so.cache", "/etc/alternatives")
_FOLDER = str(Path(worker.__file__).parent)
# This folder becomes a package of its own, so that the worker starts without importing ours.
_START = (
    "import sys; package = sys.modules['_sandbox'] = type(sys)('_sandbox'); "
    "package.__path__ = sys.argv[1:]; from _sandbox.worker import main; main()"
)


@dataclass(frozen=True)
class Sandbox:
    isolated: bool
    seconds: float
    memory_bytes: int
    output_bytes: int

    def check(self, user: str, key: str) -> None:
        """Run an empty program. Errors name the task `user`, and `key`, its sandbox setting."""
        unsandboxed = (
            "To run the models' programs with your own access to files and the network, set "
            f"`{key}: none` under the task's init_args."
        )
        require(
            not self.isolated or shutil.which("bwrap"),
            f"{user} runs programs under bubblewrap, which is not installed. Install it, as with "
            f"`apt install bubblewrap`. {unsandboxed}",
        )
        try:
            works = self.run({"mode": "call", "sources": [""], "inputs": []}) == []
            complaint = "it failed under the limits"
        except GradingError as error:
            works, complaint = False, str(error)
        advice = f"bubblewrap needs user namespaces. {unsandboxed}" if self.isolated else ""
        require(works, f"{user} cannot run an empty program ({complaint}). {advice}")

    def run(
        self, job: dict[str, Any], runs: int = 1, abandoned: Future[None] | None = None
    ) -> list[Any] | str:
        """The list that the worker reports, or else "timed_out" or "failed".

        Raises `GradingError` if the machine could not start the worker. The worker is killed if
        another thread completes `abandoned`.
        """
        with _machine_errors(), tempfile.TemporaryFile() as report:
            with self._started(job, stdin=DEVNULL, stdout=report) as process:
                if abandoned is not None:
                    abandoned.add_done_callback(lambda _: process.kill())
                status = _wait(process, runs * wall_seconds(self.seconds))
            report.seek(0)
            with suppress(ValueError, RecursionError):
                if status == 0 and isinstance(found := json.load(report), list):
                    return found
        return "timed_out" if status == worker.TIMED_OUT else "failed"

    def judge(self, program: dict[str, Any], tests: dict[str, Any]) -> bool:
        """Whether a program passes function tests, which run in a process of their own."""
        with _machine_errors(), self._started(program | {"mode": "serve"}, PIPE, PIPE) as served:
            assert served.stdin and served.stdout
            with self._started(tests | {"mode": "judge"}, served.stdout, served.stdin) as judge:
                served.stdin.close()
                served.stdout.close()
                status = _wait(judge, wall_seconds(self.seconds))
        if status == BROKEN_TESTS:
            raise GradingError("the tests ended before they called the program")
        # What a program returns can crash the judge, so every other ending counts against it.
        return status == PASSED

    @contextmanager
    def _started(self, job: dict[str, Any], stdin: Any, stdout: Any) -> Iterator[Popen[bytes]]:
        with scratch_folder() as folder:
            (folder / "job.json").write_text(json.dumps(job | asdict(self)), encoding="utf-8")
            scratch = str(folder)
            environment = {
                "HOME": scratch,
                "TMPDIR": scratch,
                "PYTHONHASHSEED": "0",
                "PYTHONUTF8": "1",
                "PYTHONINTMAXSTRDIGITS": "0",  # By default, Python prints at most 4,300 digits.
                "OMP_NUM_THREADS": "1",
                "MALLOC_ARENA_MAX": "1",  # Each further arena would count against the memory limit.
            }
            command = [sys.executable, "-s", "-P", "-B", "-c", _START, _FOLDER]
            with Popen(
                [*_bubblewrap(scratch), *command] if self.isolated else command,
                cwd=scratch,
                env=environment,
                start_new_session=True,
                stdin=stdin,
                stdout=stdout,
                stderr=PIPE,
            ) as process:
                try:
                    yield process
                    _require_started(process)
                finally:
                    with suppress(ProcessLookupError, PermissionError):
                        os.killpg(process.pid, signal.SIGKILL)


def _bubblewrap(scratch: str) -> list[str]:
    """Only the system's programs and this Python are visible, so no data file or token is."""
    command = [shutil.which("bwrap") or "bwrap", "--unshare-all", "--die-with-parent"]
    visible = (*_SYSTEM, *dict.fromkeys((sys.base_prefix, sys.prefix)), _FOLDER)
    for path in visible:
        command += ["--ro-bind-try", path, path]
    link = Path(sys.executable)
    while link.is_symlink():  # A venv's Python may lead through a link such as ~/.local/bin's.
        following = Path(os.path.normpath(link.parent / link.readlink()))
        if not any(map(link.is_relative_to, visible)):
            command += ["--symlink", str(following), str(link)]
        link = following
    command += ["--dev", "/dev", "--bind", scratch, scratch, "--chdir", scratch]
    # /dev/stdin, /dev/stdout and /dev/stderr lead to these links.
    streams = (f"{scratch}/{worker.STDIN}", f"{scratch}/{worker.STDOUT}", os.devnull)
    for number, target in enumerate(streams):
        command += ["--symlink", target, f"/proc/self/fd/{number}"]
    return [*command, "--remount-ro", "/dev", "--remount-ro", "/", "--cap-drop", "ALL"]


@contextmanager
def _machine_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise GradingError(str(error)) from error


def _require_started(process: Popen[bytes]) -> None:
    """The worker marks its stderr before it runs any program, which cannot undo that."""
    assert process.stderr
    os.set_blocking(process.stderr.fileno(), False)
    written = process.stderr.read() or b""
    if worker.STARTED not in written:
        raise GradingError(written.decode(errors="replace").strip()[-300:] or "it did not start")


def _wait(process: Popen[bytes], seconds: float) -> int:
    """The exit status, with a signal given as a shell gives it."""
    # Given a timeout, `Popen.wait` polls, and would oversleep by as long as most programs take.
    waiter = threading.Thread(target=process.wait)
    waiter.start()
    waiter.join(min(seconds, threading.TIMEOUT_MAX))
    if (status := process.returncode) is None:
        return worker.TIMED_OUT
    return 128 - status if status < 0 else status
