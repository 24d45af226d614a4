"""A script that runs a command for as long as the trainer lives, and imports nothing of ours.

Arguments: a scratch folder, then the command. The trainer holds this process's standard input,
which closes however the trainer ends. The process group is then killed, and the folder removed.
"""

import os
import shutil
import signal
import subprocess
import sys
import threading


def supervise(scratch: str, command: list[str]) -> None:
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL)

    def end_group_after_child() -> None:
        child.wait()
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=end_group_after_child, daemon=True).start()
    sys.stdin.buffer.read()
    shutil.rmtree(scratch, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    supervise(sys.argv[1], sys.argv[2:])
