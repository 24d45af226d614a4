"""What a sweep asks of SLURM, what runs in a job, and how to tell that a job has ended."""

import math
import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from lightning_cohort.core.console import warn
from lightning_cohort.core.errors import CohortError
from lightning_cohort.recipe.layering import parse_text
from lightning_cohort.sweep import worker

MOST_REQUEUES = 40
SIGNAL_DELAY = "slurm_signal_delay_s"
# Each default yields to any setting for the same resource, since sbatch refuses some pairs.
_DEFAULTS = {
    "gpus_per_node": (1, r"gpus|gres=.*gpu"),
    "cpus_per_task": (8, r"cpus"),
    "mem_gb": (64, r"mem"),
}
_EXTRA = "slurm_additional_parameters"
_DEFAULT_MINUTES = 240
_ENDED = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"),
    *("OUT_OF_MEMORY", "PREEMPTED", "REVOKED", "TIMEOUT", "UNKNOWN"),
}


def read_settings(text: str) -> dict[str, Any]:
    """Read --slurm. A time such as 12:00:00 gets quotes, or YAML would make it a base-60 number."""
    settings = parse_text(re.sub(r"(time: +)(\d+(?::\d+)+)", r"\1'\2'", text))
    if not isinstance(settings, dict):
        raise CohortError("--slurm must be a mapping, such as '{slurm_partition: gpu}'.")
    return settings


def with_defaults(settings: dict[str, Any]) -> dict[str, Any]:
    """The time limit, however it is given, becomes `timeout_min`. submitit requeues by that."""
    if not isinstance(extra := settings.get(_EXTRA) or {}, dict):
        raise CohortError(f"--slurm: {_EXTRA} must be a mapping, such as {{qos: long}}.")
    options, extra = dict(settings), dict(extra)
    flags = [f"{str(k).removeprefix('slurm_')}={value}" for k, value in (options | extra).items()]
    for key, (value, pattern) in _DEFAULTS.items():
        if not any(re.match(pattern, flag) for flag in flags):
            options[key] = value
    limits = [extra.pop("time", None)]
    limits += [options.pop(key, None) for key in ("slurm_time", "slurm_timeout_min", "timeout_min")]
    minutes = _minutes(next((limit for limit in limits if limit is not None), _DEFAULT_MINUTES))
    # The signal before the time limit must leave time to finish a step, and not come at the start.
    delay = options.get(SIGNAL_DELAY) or min(300, 15 * minutes) or 300
    return options | {"timeout_min": minutes, SIGNAL_DELAY: delay, _EXTRA: extra}


def cluster_flags(options: dict[str, Any]) -> list[str]:
    """The flags with which squeue and sacct find a job that was sent to another cluster."""
    extra = options[_EXTRA]
    names = extra.get("clusters") or extra.get("cluster") or os.environ.get("SBATCH_CLUSTERS")
    return [f"--clusters={names}"] if names else []


def _minutes(limit: object) -> int:
    """Read any of sbatch's forms, and round up as it does. 0 is no limit."""
    if str(limit).lower() in ("unlimited", "infinite"):
        return 0
    if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", str(limit))):
        raise CohortError(f"--slurm: the time limit {limit!r} must be minutes, or as '04:00:00'.")
    days, parts = match[1], [int(part) for part in match[2].split(":")]
    if days is None and len(parts) < 3:  # These forms start with the minutes.
        parts.insert(0, 0)
    hours, minutes, seconds = (*parts, 0, 0)[:3]
    return (int(days or 0) * 24 + hours) * 60 + minutes + math.ceil(seconds / 60)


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


def ended_jobs(ids: Sequence[str], flags: Sequence[str]) -> dict[str, str]:
    """The last state of each of these jobs that will not run again. UNKNOWN is a forgotten job.

    squeue knows every live job, and forgets one minutes after its end. sacct lags and may be
    turned off, but says how a job ended. submitit's own check takes a suspended job to have ended,
    and waits forever for one that sacct does not know.
    """
    jobs = [*flags, "-j", ",".join(ids)]
    queue = _run("squeue", "--noheader", "--states=all", "--format=%i|%T", *jobs)
    if queue.returncode and "invalid job id" not in queue.stderr.lower():
        warn(f"squeue failed, so the sweep waits to ask again: {queue.stderr.strip()[:200]}")
        return {}
    history = _run("sacct", "-o", "JobID,State", "--parsable2", *jobs)
    states = dict(re.findall(r"^ *(\d+)\|(\w+)", f"{history.stdout}\n{queue.stdout}", re.MULTILINE))
    return {job: state for job in ids if (state := states.get(job, "UNKNOWN")) in _ENDED}


def _run(*command: str) -> subprocess.CompletedProcess[str]:
    """Run one of SLURM's commands. One that is not installed gives an empty answer."""
    try:
        return subprocess.run(command, capture_output=True, text=True, check=False)
    except FileNotFoundError:
        return subprocess.CompletedProcess(command, 0, "", "")
