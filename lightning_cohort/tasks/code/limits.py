"""The limits that a process in the sandbox puts on itself before it runs a program."""

import ctypes
import os
import random
import resource
import signal
import struct
import sys
from contextlib import suppress
from typing import Any

# By machine: its audit number, the clone call, and the other calls that make a process.
_SYSCALLS = {"x86_64": (0xC000003E, 56, (57, 58)), "aarch64": (0xC00000B7, 220, ())}


def wall_seconds(cpu_seconds: float) -> float:
    """The wall-clock limit, for a program that sleeps. The main limit counts CPU time."""
    return 3 * cpu_seconds + 2


def confine(job: dict[str, Any], runs: int = 1) -> None:
    limits = {
        resource.RLIMIT_AS: job["memory_bytes"],
        resource.RLIMIT_FSIZE: job["output_bytes"],
        resource.RLIMIT_CPU: int(runs * job["seconds"]) + 2,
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
