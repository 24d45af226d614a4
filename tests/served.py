"""Start `serve` as a process, and check that it ends cleanly."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil


@contextmanager
def serving(arguments, port, log, **variables):
    paths = [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
    environment = os.environ | variables | {"PYTHONPATH": os.pathsep.join(paths)}
    with log.open("w") as file:
        command = [sys.executable, "-m", "lightning_cohort", *arguments]
        server = subprocess.Popen(command, stdout=file, stderr=file, env=environment)
    try:
        deadline = time.monotonic() + 120
        while f"at http://127.0.0.1:{port}/v1" not in log.read_text():
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield
        process = psutil.Process(server.pid)
        listening = [x for x in process.net_connections("tcp") if x.status == psutil.CONN_LISTEN]
        assert {each.laddr.ip for each in listening} == {"127.0.0.1"}
        children = process.children(recursive=True)
    finally:
        server.terminate()
        server.wait(60)
    assert server.returncode == 0
    while any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in children):
        assert time.monotonic() < deadline + 600
        time.sleep(0.1)
    assert "Traceback" not in log.read_text()
