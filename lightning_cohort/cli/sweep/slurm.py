"""What a sweep asks of SLURM, what runs in a job, and how to tell that a job has ended."""

import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from lightning_cohort.cli.sweep import worker
from lightning_cohort.core.console import warn

MOST_REQUEUES = 40
SIGNAL_DELAY = "slurm_signal_delay_s"
# Each default yields to any setting for the same resource, since sbatch refuses some pairs.
_DEFAULTS = {
    "gpus_per_node": (1, r"gpus|gres=.*gpu"),
    "cpus_per_task": (8, r"cpus"),
    "mem_gb": (64, r"mem"),
    "timeout_min": (240, r"time(out_min)?="),
}
_ENDED = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"),
    *("OUT_OF_MEMORY", "PREEMPTED", "REVOKED", "TIMEOUT", "UNKNOWN"),
}


def with_defaults(settings: dict[str, Any]) -> dict[str, Any]:
    extra = settings.get("slurm_additional_parameters")
    given = settings | extra if isinstance(extra, dict) else settings
    flags = [f"{str(key).removeprefix('slurm_')}={value}" for key, value in given.items()]
    options = {
        key: value
        for key, (value, pattern) in _DEFAULTS.items()
        if not any(re.match(pattern, flag) for flag in flags)
    } | settings
    # The signal before the time limit must leave time to finish a step, and not come at the start.
    minutes = options.get("timeout_min")
    delay = min(300, 15 * minutes) if isinstance(minutes, int) else 90
    return options | {SIGNAL_DELAY: options.get(SIGNAL_DELAY) or delay}


@dataclass
class Resumable:
    """A run's commands as a task for submitit, which requeues a task that has `checkpoint`."""

    stages: list[tuple[list[str], Path]]
    log: Path
    seconds_to_save: float

    def __call__(self) -> None:
        worker.run_stages(self.stages, self.log)

    def checkpoint(self) -> Any:
        """Let the run save its step. submitit calls this at a preemption or near the time limit."""
        from submitit.helpers import DelayedSubmission

        commands = psutil.Process().children()
        for command in commands:
            command.terminate()
        psutil.wait_procs(commands, self.seconds_to_save)
        return DelayedSubmission(self)


def ended_jobs(ids: Sequence[str]) -> dict[str, str]:
    """The last state of each of these jobs that will not run again. UNKNOWN is a forgotten job.

    squeue knows every live job, and forgets one minutes after its end. sacct lags and may be
    turned off, but says how a job ended. submitit's own check takes a suspended job to have ended,
    and waits forever for one that sacct does not know.
    """
    jobs = ",".join(ids)
    queue = _run("squeue", "--noheader", "--states=all", "--format=%i|%T", "-j", jobs)
    if queue.returncode and "invalid job id" not in queue.stderr.lower():
        warn(f"squeue failed, so the sweep waits to ask again: {queue.stderr.strip()[:200]}")
        return {}
    history = _run("sacct", "-o", "JobID,State", "--parsable2", "-j", jobs)
    states = dict(re.findall(r"^ *(\d+)\|(\w+)", f"{history.stdout}\n{queue.stdout}", re.MULTILINE))
    return {job: state for job in ids if (state := states.get(job, "UNKNOWN")) in _ENDED}


def _run(*command: str) -> subprocess.CompletedProcess[str]:
    """A command that is not installed knows no job."""
    try:
        return subprocess.run(command, capture_output=True, text=True, check=False)
    except FileNotFoundError:
        return subprocess.CompletedProcess(command, 0, "", "")
