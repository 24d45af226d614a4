"""What the sides of speed.py have in common. Each is run as `FILE SETTINGS RESULT`."""

import json
import os
import re
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil
import torch

RANK = 16
ON_GPU = torch.cuda.is_available()
_children_bytes = [0]


def now():
    if ON_GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


def lengths_at(settings, step):
    """The lengths of a group's replies. A warm-up step may have its own."""
    return settings.get("warm_up" if step == 0 else "lengths", settings["lengths"])


def timings(steps):
    """The medians over the steps after the first, which warms up."""
    found = {key: median(step[key] for step in steps[1:]) for key in ("seconds", "sampling")}
    return found | {"first_seconds": steps[0]["seconds"]}


def note_children():
    """Call this after each step, so that the memory of child processes counts."""
    children = psutil.Process().children(recursive=True)
    _children_bytes.append(sum(child.memory_full_info().pss for child in children))


def peak_gb():
    if ON_GPU:
        return torch.cuda.max_memory_allocated() / 2**30
    # getrusage's peak would start at that of the process that launched this one.
    [kb] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return (1024 * int(kb) + max(_children_bytes)) / 2**30


def run(side):
    settings, result = json.loads(Path(sys.argv[1]).read_text()), Path(sys.argv[2])
    os.environ["TMPDIR"] = tempfile.tempdir = tempfile.mkdtemp(dir=result.parent)
    found = side(settings, str(result.parent / "run")) | {"peak_gb": peak_gb()}
    found |= {"children_gb": max(_children_bytes) / 2**30, "threads": torch.get_num_threads()}
    result.write_text(
        json.dumps({k: round(v, 3) if isinstance(v, float) else v for k, v in found.items()})
    )
