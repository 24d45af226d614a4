"""What runs inside a sandbox, on the job in ./job.json.

A program and its tests are never in one process. The judge runs the tests, and calls the program
over a pipe. So a program cannot read what is expected, patch a comparison, return an object that
equals everything, or report its own success.

This file and those that it imports are loaded without the rest of the package, so they import each
other by relative names, and nothing else of ours.
"""

import builtins
import gc
import json
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NoReturn

from .digests import bounded, digest, value_digest
from .limits import confine, wall_seconds
from .remote import BROKEN_TESTS, FAILED, PASSED, TESTS_MODULE, Channel
from .values import decode, encode

TIMED_OUT = 128 + signal.SIGPROF
STARTED = b"\0"
STDIN, STDOUT = ".stdin", ".stdout"  # /dev/stdin and /dev/stdout lead to these files.


class _Worker:
    def __init__(self, job: dict[str, Any]) -> None:
        self.job = job
        # The pipes get new descriptors, so that nothing printed is taken for a message.
        self.inbox, self.outbox = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
        os.write(2, STARTED)  # From here on, a failure is not the machine's.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        _redirect(os.O_CREAT)

    def send(self, message: Any) -> None:
        self.outbox.write(json.dumps(message))
        self.outbox.flush()

    def load(self, name: str = "solution", runs: int = 1) -> dict[str, Any]:
        """Run the program as Python runs a file."""
        *before, source = self.job["sources"]
        path = os.path.abspath("solution.py")
        with open(path, "w", encoding="utf-8") as file:
            file.write(source)
        confine(self.job, runs)
        module = sys.modules[name] = type(sys)(name)
        vars(module).update(__file__=path, __builtins__=builtins)
        sys.argv = [path]
        for text in before:
            exec(text, vars(module))
        exec(compile(source, path, "exec"), vars(module))
        return vars(module)

    def set_up_tests(self) -> dict[str, Any]:
        confine(self.job)
        module = sys.modules[TESTS_MODULE] = type(sys)(TESTS_MODULE)
        for source in self.job["setup"]:
            exec(source, vars(module))
        return vars(module)

    def serve(self) -> None:
        """Run a program, and do what the judge asks of its objects."""
        names = self.load()
        channel = Channel(self.inbox, self.outbox, is_judge=False)
        channel.objects += [names[name] for name in self.job["names"]]
        channel.serve()

    def judge(self) -> None:
        channel = Channel(self.inbox, self.outbox, is_judge=True, limit=self.job["output_bytes"])
        status = FAILED
        try:
            names = channel.names = self.set_up_tests()
            # With an empty module in its place, what the tests define cannot be pickled by name.
            sys.modules[TESTS_MODULE] = type(sys)(TESTS_MODULE)
            names |= {name: channel.proxy(n) for n, name in enumerate(self.job["names"])}
            exec(self.job["tests"], names)
            status = PASSED
        finally:  # The program has no effect on the tests before their first call.
            os._exit(status if channel.calls else BROKEN_TESTS)

    def record(self) -> None:
        """Report the calls that a script makes, where their arguments are plain data."""
        calls = []

        def recorder(name: str) -> Callable[..., object]:
            def note(*args: Any, **kwargs: Any) -> object:
                with suppress(TypeError):
                    calls.append(encode((name, args, kwargs)))
                return object()

            return note

        with suppress(Exception):
            names = self.set_up_tests()
            exec(self.job["script"], names | {name: recorder(name) for name in self.job["names"]})
        self.send(calls)

    def call(self) -> None:
        """Report a digest of the result of each recorded call."""
        names, calls = self.load(), map(decode, self.job["inputs"])
        results = bounded(value_digest(names[name](*args, **kw)) for name, args, kw in calls)
        with suppress(ValueError, AttributeError):  # The program may have closed or replaced it.
            sys.stdout.flush()
        self.send(results)

    def apply(self) -> None:
        """Report a digest of what one function, or method of `Solution`, returns for each input."""
        names, results = self.load(runs=len(self.job["inputs"]) + 1), []
        [name] = self.job["names"]
        is_method = hasattr(names.get("Solution"), name)
        for text in self.job["inputs"]:
            args = decode(json.loads(text))
            signal.setitimer(signal.ITIMER_PROF, self.job["seconds"])
            self._start_wall_clock()
            function = getattr(names["Solution"](), name) if is_method else names[name]
            results.append(value_digest(function(*args), as_json=True))
        self.send(bounded(results))

    def show(self) -> None:
        """Report what a program prints, and whether it ended well. This is the `python` tool.

        As in a notebook, the value of a last expression is printed too.
        """
        import ast  # Other jobs start faster without these.
        import traceback

        confine(self.job)
        names, succeeded = {"__name__": "__main__"}, True
        sys.stderr = printed = sys.stdout
        try:
            body = ast.parse(self.job["source"], "<program>").body
            last = [body.pop()] if body and isinstance(body[-1], ast.Expr) else []
            exec(compile(ast.Module(body, []), "<program>", "exec"), names)
            exec(compile(ast.Interactive(last), "<program>", "single"), names)
        except BaseException as error:
            if not (succeeded := isinstance(error, SystemExit) and not error.code):
                print(*traceback.format_exception_only(error), sep="", file=printed)
        printed.flush()
        with open(os.path.join(os.environ["HOME"], STDOUT), errors="replace") as file:
            self.send([file.read(), succeeded])

    def feed(self) -> None:
        """Report a digest of what a program prints for each input, each in a new process."""
        for trusted in self.job["sources"][:-1]:  # These imports then cost each process nothing.
            exec(trusted, {})
        gc.freeze()  # Otherwise each process would copy every page, to collect garbage as it exits.
        self.send(bounded(map(digest, self._printed())))

    def _printed(self) -> Iterator[str]:
        limit = self.job["output_bytes"]
        for number, text in enumerate(self.job["inputs"]):
            for path in (STDIN, STDOUT):
                os.remove(path)
            with open(STDIN, "w", errors="replace") as given:
                given.write(text)
            os.mkfifo(STDOUT)  # Opening /dev/stdout would erase what a file already held.
            if (child := os.fork()) == 0:
                self._run_script(f"test-{number}")
            self._start_wall_clock()
            with open(STDOUT, "rb") as pipe:
                # The child holds the pipe open until it ends, even if the program closes stdout.
                printed = pipe.read(limit + 1)
            if len(printed) > limit:
                os._exit(FAILED)
            if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
                os._exit(TIMED_OUT if status == -signal.SIGPROF else FAILED)
            signal.setitimer(signal.ITIMER_REAL, 0)
            yield printed.decode(errors="replace")

    def _start_wall_clock(self) -> None:
        signal.signal(signal.SIGALRM, lambda *_: os._exit(TIMED_OUT))
        signal.setitimer(signal.ITIMER_REAL, wall_seconds(self.job["seconds"]))

    def _run_script(self, folder: str) -> NoReturn:
        """Run a script and exit normally, which joins threads, runs `atexit` and flushes."""
        self.outbox.close()
        del self.job["inputs"]
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        _redirect()
        os.mkdir(folder)
        os.chdir(folder)
        threading.excepthook = lambda crash: crash.exc_type is SystemExit or os._exit(FAILED)
        self.load("__main__")
        sys.exit()


def _redirect(flags: int = 0) -> None:
    os.dup2(os.open(STDIN, os.O_RDONLY | flags, 0o600), 0)
    os.dup2(os.open(STDOUT, os.O_WRONLY | flags, 0o600), 1)
    # The old streams remember whether the old files could seek.
    for name, number, mode in (("stdin", 0, "r"), ("stdout", 1, "w")):
        stream = os.fdopen(number, mode, errors="surrogateescape", newline="\n", closefd=False)
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)


def main() -> None:
    with open("job.json", encoding="utf-8") as file:
        job = json.load(file)
    os.remove("job.json")
    worker = os.getpid()
    try:
        getattr(_Worker(job), job["mode"])()
    except BaseException as error:
        if isinstance(error, SystemExit) and os.getpid() != worker:  # A script is ending.
            raise
        os._exit(FAILED)
    os._exit(0)
