"""The system programs that some tests need, by the names of their markers and Debian packages."""

import functools
import shutil
import subprocess

PROGRAMS = {"bubblewrap": "bwrap", "chromium": "chromium"}


@functools.cache
def remedies():
    """What to do about each program that cannot be used here."""
    found = {name: "install" for name, program in PROGRAMS.items() if not shutil.which(program)}
    trial = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "true"]
    if "bubblewrap" not in found and subprocess.run(trial, capture_output=True).returncode:
        found["bubblewrap"] = "allow"
    return found


def skip_reason():
    absent = [name for name, remedy in remedies().items() if remedy == "install"]
    steps = [f"run `sudo apt install {' '.join(absent)}`"] * bool(absent)
    steps += ["allow user namespaces"] * ("allow" in remedies().values())
    users = {"bubblewrap": "the code task", "chromium": "the report"}
    needs = " or ".join(f"{name} ({users[name]})" for name in remedies())
    return f"they need {needs}. To enable them, {' and '.join(steps)}."
