"""How long each command is silent, and what `report` and `compare` cost beside `import torch`.

    python benchmarks/startup.py runs/quickstart

Give a finished run's folder, from the directory in which it was trained. The folder is only read.
Each command is killed at its first line. To time another checkout, put it in PYTHONPATH.
"""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

COHORT = [sys.executable, "-m", "lightning_cohort"]
ROUNDS = 3


def commands(run, scratch):
    recipe = [f"--config={run}/config.yaml", f"--trainer.default_root_dir={scratch}/run"]
    questions = Path(scratch, "questions.txt")
    questions.write_text("What is 2 + 2?\n")
    asked, output = f"--questions={questions}", f"--output={scratch}/output"
    return {
        "fit": recipe,
        "validate": recipe,
        "predict": [*recipe, asked],
        "plan": recipe,
        "probe": [*recipe, output],
        "rephrase": [f"--model={scratch}", asked, output],
        "sweep": recipe,
        "compare": [run],
        "report": [run, f"{output}.html"],
        "failures": recipe,
        "serve": [run],
        "export": [run, output],
        "doctor": [],
        "recipes": [],
    }


def cpu_of_children():
    times = os.times()
    return times.children_user + times.children_system


def first_line(command):
    """The seconds and CPU seconds until the command prints a line, and that line."""
    began, used = time.perf_counter(), cpu_of_children()
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, start_new_session=True
    ) as process:
        line = process.stdout.readline()
        seconds = time.perf_counter() - began
        os.killpg(process.pid, signal.SIGKILL)
    return seconds, cpu_of_children() - used, line.strip()


def cpu_seconds(command):
    used = cpu_of_children()
    subprocess.run(command, check=True, capture_output=True)
    return cpu_of_children() - used


def main(run):
    with TemporaryDirectory() as scratch:
        flags = commands(run, scratch)
        print("command   seconds    CPU  first line")
        for name in flags:
            seconds, cpu, line = first_line([*COHORT, name, *flags[name]])
            print(f"{name:9} {seconds:7.2f} {cpu:6.2f}  {line[:72]}", flush=True)

        print(f"\nCPU seconds in all, the median of {ROUNDS} rounds")
        whole = {name: [*COHORT, name, *flags[name]] for name in ("report", "compare")}
        whole["import torch"] = [sys.executable, "-c", "import torch"]
        for name, command in whole.items():
            print(f"{name:13} {median(cpu_seconds(command) for _ in range(ROUNDS)):.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
