"""Run `python -m MODULE` in a fork of one process that has imported torch, which takes seconds."""

import gc
import multiprocessing.forkserver
import os
import runpy
import sys
from contextlib import ExitStack
from tempfile import NamedTemporaryFile

_SERVER = multiprocessing.get_context("forkserver")
_SERVER.set_forkserver_preload(["tests.training.rank_worker", "lightning_cohort.recipe.schema"])


def start_server():
    """Begin the imports now, in the background."""
    multiprocessing.forkserver.ensure_running()


def run_modules(commands, cwd, environments=None, timeout=400):
    """Run the commands at once. Returns their exit codes, and what each printed."""
    with ExitStack() as stack:
        started = []
        for command, extra in zip(commands, environments or [{}] * len(commands), strict=True):
            log = stack.enter_context(NamedTemporaryFile("w+"))
            process = _SERVER.Process(
                target=_run, args=(command, cwd, os.environ | extra, log.name)
            )
            process.start()
            stack.callback(process.terminate)
            started.append((process, log))
        for process, _ in started:
            process.join(timeout)
        return [process.exitcode for process, _ in started], [log.read() for _, log in started]


def _run(command, cwd, environment, log):
    gc.freeze()  # Or each collection would walk, and so copy, all that the imports made.
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    output = os.open(log, os.O_WRONLY | os.O_APPEND)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(output, stream.fileno())
    sys.path.insert(0, str(cwd))
    sys.argv = command
    runpy.run_module(command[0], run_name="__main__", alter_sys=True)
