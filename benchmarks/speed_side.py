"""What the two sides of speed.py have in common. Each is run as `FILE SETTINGS RESULT`."""

import json
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

import torch

RANK = 16
ON_GPU = torch.cuda.is_available()


def now():
    if ON_GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


def peak_gb():
    peak = torch.cuda.max_memory_allocated() if ON_GPU else 1024 * resource.getrusage(0).ru_maxrss
    return peak / 2**30


def run(side):
    settings, result = json.loads(Path(sys.argv[1]).read_text()), Path(sys.argv[2])
    os.environ["TMPDIR"] = tempfile.tempdir = tempfile.mkdtemp(dir=result.parent)
    found = side(settings, str(result.parent / "run")) | {"peak_gb": peak_gb()}
    result.write_text(
        json.dumps({k: round(v, 3) if isinstance(v, float) else v for k, v in found.items()})
    )
