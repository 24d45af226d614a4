"""The script that runs inside a sandbox, on the job in ./job.json. It imports nothing of ours.

A program and its tests are never in one process. The judge runs the tests, and calls the program
over a pipe that carries plain data. So a program cannot read what is expected, patch a comparison,
return an object that equals everything, or report its own success.
"""

import builtins
import hashlib
import io
import json
import os
import random
import re
import resource
import signal
import struct
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NoReturn

PASSED, FAILED, UNSUPPORTED, TIMED_OUT = 40, 41, 42, 128 + signal.SIGPROF
_CONTAINERS: tuple[Any, ...] = (list, tuple, set, frozenset, deque)
# By machine: its audit number, the clone call, and the other calls that make a process.
_SYSCALLS = {"x86_64": (0xC000003E, 56, (57, 58)), "aarch64": (0xC00000B7, 220, ())}


def wall_seconds(cpu_seconds: float) -> float:
    """The wall-clock limit, for a program that sleeps. The main limit counts CPU time."""
    return 3 * cpu_seconds + 2


def digest(output: str) -> str:
    """Equal for outputs that differ only in white space, or in decimals past the fifth."""
    words = [
        f"{round(float(word), 5) + 0.0:.5f}".rstrip("0").rstrip(".")
        if re.fullmatch(r"-?\d{1,15}\.\d+|-?\d(?:\.\d+)?e-\d\d", word)
        else word
        for word in output.split()
    ]
    return hashlib.sha256(" ".join(words).encode()).hexdigest()[:16] if words else ""


def encode(value: Any, opaque: Callable[[Any], Any]) -> Any:
    """A value as JSON. A subclass loses its methods, and `opaque` takes what is not plain data."""
    if value is None or isinstance(value, bool | str | float):
        return value
    if isinstance(value, int):
        return ["int", hex(value)]
    if isinstance(value, bytes | bytearray):
        return ["bytes", value.hex()]
    if isinstance(value, complex):
        return ["complex", value.real, value.imag]
    if isinstance(value, dict):
        return ["dict", *([encode(k, opaque), encode(v, opaque)] for k, v in value.items())]
    for kind in _CONTAINERS:
        if isinstance(value, kind):
            return [kind.__name__, *(encode(item, opaque) for item in value)]
    if type(value).__name__ in ("Decimal", "Fraction"):
        return [type(value).__name__, str(value)]
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        return encode(value.tolist(), opaque)
    return ["object", opaque(value)]


def decode(data: Any, opaque: Callable[[Any], Any]) -> Any:
    if not isinstance(data, list):
        return data
    match data:
        case ["int", digits]:
            return int(digits, 16)
        case ["bytes", digits]:
            return bytes.fromhex(digits)
        case ["complex", real, imaginary]:
            return complex(real, imaginary)
        case ["dict", *pairs]:
            return {decode(k, opaque): decode(v, opaque) for k, v in pairs}
        case ["Decimal" | "Fraction" as name, text]:
            return getattr(__import__("decimal" if name == "Decimal" else "fractions"), name)(text)
        case ["object", handle]:
            return opaque(handle)
    kind = {kind.__name__: kind for kind in _CONTAINERS}[data[0]]
    return kind(decode(item, opaque) for item in data[1:])


def _refuse(value: Any) -> NoReturn:
    raise TypeError("not plain data")


def _canonical(value: Any) -> str:
    """Equal for values that Python calls equal, to nine digits."""
    if isinstance(value, dict):
        return f"dict{sorted((_canonical(k), _canonical(v)) for k, v in value.items())}"
    if isinstance(value, set | frozenset):
        return f"set{sorted(map(_canonical, value))}"
    if isinstance(value, _CONTAINERS):
        return f"{type(value).__name__}[{','.join(map(_canonical, value))}]"
    if isinstance(value, float):
        value = value if value.is_integer() else float(f"{value:.9g}")
        return hex(int(value)) if value.is_integer() else repr(value)
    return hex(value) if isinstance(value, int) else repr(value)


class _Worker:
    def __init__(self, job: dict[str, Any]) -> None:
        self.job = job
        # The pipes get new descriptors, so that nothing printed is taken for a message.
        self.inbox, self.outbox = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(os.open("printed", os.O_WRONLY | os.O_CREAT), 1)
        self.calls = 0

    def send(self, message: Any) -> None:
        print(json.dumps(message), file=self.outbox, flush=True)

    def load(self, sources: list[str], name: str = "solution") -> dict[str, Any]:
        _confine(self.job)
        module = sys.modules[name] = type(sys)(name)
        for source in sources:
            exec(source, module.__dict__)
        return module.__dict__

    def serve(self) -> None:
        """Run a program, and do what the judge asks of its objects."""
        names = self.load(self.job["sources"])
        objects = [names[name] for name in self.job["names"]]
        actions: dict[str, Callable[..., Any]] = {
            "call": lambda target, *args, **kwargs: target(*args, **kwargs),
            **{action.__name__: action for action in (getattr, setattr, bool, len, list)},
        }

        def keep(value: Any) -> int:
            objects.append(value)
            return len(objects) - 1

        for line in self.inbox:
            action, args, kwargs = decode(json.loads(line), objects.__getitem__)
            outcome: tuple[str | None, Any, Any]
            try:
                outcome = (None, actions[action](*args, **kwargs), args)
            except Exception as error:
                outcome = (type(error).__name__, None, args)
            sys.stdout.flush()
            self.send(encode(outcome, keep))

    def judge(self) -> None:
        names = self.load(self.job["setup"], "tests")
        names |= {name: _Remote(self, n) for n, name in enumerate(self.job["names"])}
        exec(self.job["tests"], names)
        os._exit(PASSED if self.calls else FAILED)

    def ask(self, action: str, *args: Any, **kwargs: Any) -> Any:
        def handle(value: Any) -> int:
            return value._handle if isinstance(value, _Remote) else os._exit(UNSUPPORTED)

        self.calls += 1
        try:
            self.send(encode((action, args, kwargs), handle))
            line = self.inbox.readline(self.job["output_bytes"])
            raised, value, after = decode(json.loads(line), lambda n: _Remote(self, n))
        except BaseException:
            os._exit(FAILED)  # The program has ended, and no test may catch that.
        for mine, theirs in zip(args, after, strict=True):  # It may have worked in place.
            if isinstance(mine, list | dict | set) and mine != theirs:
                mine.clear()
                mine.extend(theirs) if isinstance(mine, list) else mine.update(theirs)
        if raised is not None:
            kind = getattr(builtins, raised, None)
            usable = isinstance(kind, type) and issubclass(kind, Exception)
            # A StopIteration would end a test's loop early, as if it had passed.
            raise kind if kind and usable and kind is not StopIteration else RuntimeError
        return value

    def record(self) -> None:
        """Report the calls that a script makes, where their arguments are plain data."""
        calls = []

        def recorder(name: str) -> Callable[..., object]:
            def note(*args: Any, **kwargs: Any) -> object:
                with suppress(TypeError):
                    calls.append(encode((name, args, kwargs), _refuse))
                return object()

            return note

        with suppress(Exception):
            names = self.load(self.job["setup"], "tests")
            exec(self.job["script"], names | {name: recorder(name) for name in self.job["names"]})
        self.send(calls)

    def call(self) -> None:
        """Report a digest of each result, with "" for None."""
        names, results = self.load(self.job["sources"]), []
        for name, args, kwargs in (decode(call, _refuse) for call in self.job["inputs"]):
            value = names[name](*args, **kwargs)
            value = list(value) if isinstance(value, Iterator | range) else value
            text = _canonical(decode(encode(value, _refuse), _refuse))
            results.append("" if value is None else digest(text.encode().hex()))
        sys.stdout.flush()
        self.send(results)

    def feed(self) -> None:
        """Report a digest of what a program prints for each input, each in a new process."""
        results = []
        for text in self.job["inputs"]:
            with open("input", "w") as given, open("output", "w"):
                given.write(text)
            if (child := os.fork()) == 0:
                self._run_script()
            signal.signal(signal.SIGALRM, lambda *_: os._exit(TIMED_OUT))
            signal.setitimer(signal.ITIMER_REAL, wall_seconds(self.job["seconds"]))
            if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
                os._exit(TIMED_OUT if status == -signal.SIGPROF else FAILED)
            signal.setitimer(signal.ITIMER_REAL, 0)
            with open("output", errors="replace") as printed:
                results.append(digest(printed.read(self.job["output_bytes"])))
        self.send(results)

    def _run_script(self) -> NoReturn:
        status = FAILED
        try:
            self.outbox.close()
            os.dup2(os.open("input", os.O_RDONLY), 0)
            os.dup2(os.open("output", os.O_WRONLY), 1)
            crashed: list[Any] = []
            threading.excepthook = crashed.append
            try:
                self.load(self.job["sources"], "__main__")
            except SystemExit as stop:
                crashed += [stop] if stop.code else []
            for thread in threading.enumerate():
                if thread is not threading.current_thread() and not thread.daemon:
                    thread.join()
            __import__("atexit")._run_exitfuncs()
            for stream in (sys.stdout, *vars(sys.modules["__main__"]).values()):
                if isinstance(stream, io.IOBase) and not stream.closed:
                    stream.flush()
            status = FAILED if crashed else 0
        finally:
            os._exit(status)


class _Remote:
    """The judge's proxy for an object of the program's. It equals nothing but itself."""

    def __init__(self, worker: _Worker, handle: int) -> None:
        self.__dict__.update(_ask=worker.ask, _handle=handle)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._ask("call", self, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return self._ask("getattr", self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._ask("setattr", self, name, value)

    def __bool__(self) -> bool:
        return bool(self._ask("bool", self))

    def __len__(self) -> int:
        return self._ask("len", self)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._ask("list", self))


def _confine(job: dict[str, Any]) -> None:
    limits = {
        resource.RLIMIT_AS: job["memory_bytes"],
        resource.RLIMIT_FSIZE: job["output_bytes"],
        resource.RLIMIT_CPU: int(job["seconds"]) + 2,
        resource.RLIMIT_CORE: 0,
    }
    if not _forbid_processes():
        limits[resource.RLIMIT_NPROC] = 0
    for kind, limit in limits.items():
        with suppress(ValueError):  # It is lower already, or macOS has no such limit.
            resource.setrlimit(kind, (limit, limit))
    random.seed(0)
    signal.setitimer(signal.ITIMER_PROF, job["seconds"])


def _forbid_processes() -> bool:
    """A seccomp filter that allows threads. Root, as on Colab, is exempt from RLIMIT_NPROC."""
    if sys.platform != "linux" or os.uname().machine not in _SYSCALLS:
        return False
    import ctypes

    machine, clone, forks = _SYSCALLS[os.uname().machine]
    load, equals, at_least, has_bit, give = 0x20, 0x15, 0x35, 0x45, 0x06
    allow, refuse, unknown = (give, 0, 0, 0x7FFF0000), (give, 0, 0, 0x50001), (give, 0, 0, 0x50026)
    code = [(load, 0, 0, 4), (equals, 1, 0, machine), refuse, (load, 0, 0, 0)]
    code += [(at_least, 0, 1, 0x40000000), refuse]  # The x32 calls
    code += [(equals, 0, 1, 435), unknown]  # clone3 hides its flags. Without it, libc uses clone.
    for number in forks:
        code += [(equals, 0, 1, number), refuse]
    code += [(equals, 0, 3, clone), (load, 0, 0, 16), (has_bit, 1, 0, 0x10000), refuse, allow]
    rules = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in code))
    program = struct.pack("HP", len(code), ctypes.addressof(rules))
    prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
    no_new_privileges = prctl(38, word(1), word(0), word(0), word(0)) == 0
    return no_new_privileges and prctl(22, word(2), program, word(0), word(0)) == 0


if __name__ == "__main__":
    with open("job.json", encoding="utf-8") as file:
        given = json.load(file)
    os.remove("job.json")
    try:
        getattr(_Worker(given), given["mode"])()
    except BaseException:
        os._exit(FAILED)
    os._exit(0)
