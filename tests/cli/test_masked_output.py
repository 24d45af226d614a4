"""What Python itself prints to a command's log."""

import subprocess
import sys

COMMAND = """
import os, sys, types, warnings
from lightning_cohort.cli import main
from lightning_cohort.core.masking import register_environment

def run_command(args):
    key = os.environ["KEY"] = "-".join(["made", "up", "key"])
    register_environment("${oc.env:KEY}", key, "model.key")
    sys.excepthook = lambda *failure: sys.__excepthook__(*failure)  # As W&B's does
    warnings.warn(f"retrying with {key}")
    raise ConnectionError(f"{key} at http://me:{'pass' * 2}@host/api")

sys.modules["lightning_cohort.cli.parsing"] = types.SimpleNamespace(run_command=run_command)
main(["fit"])
"""


def test_warnings_and_tracebacks_are_masked():
    ended = subprocess.run([sys.executable, "-c", COMMAND], capture_output=True, text=True)
    assert ended.returncode == 1 and "in run_command" in ended.stderr
    assert "UserWarning: retrying with ${oc.env:KEY}" in ended.stderr
    assert ended.stderr.endswith("ConnectionError: ${oc.env:KEY} at http://me:***@host/api\n")
    assert "made-up-key" not in ended.stderr
