"""Keep a launcher's slots full, and say how far the sweep has come."""

import signal
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from lightning_cohort.core.console import format_duration, say
from lightning_cohort.core.errors import CohortError
from lightning_cohort.run.folder import RunFolder
from lightning_cohort.run.metrics_file import read_metrics
from lightning_cohort.sweep.jobs import Job
from lightning_cohort.sweep.launchers import Local, Slurm

_POLL_SECONDS, _REPORT_SECONDS = 0.2, 60.0
_TRAINING_SHARE = 0.8  # Of a run's time, for the estimate of what is left


def run_all(jobs: Sequence[Job], launcher: Local | Slurm) -> list[Job]:
    """Run each job that has stages left, and return those that failed."""
    waiting = [job for job in jobs if job.waiting_stages]
    running, failed = list[Job](), list[Job]()
    say(f"Runs done: {len(jobs) - len(waiting)} of {len(jobs)}.")
    began = shown = time.monotonic()
    at_start = {job: _progress(job)[0] for job in waiting}
    with ExitStack() as cleanup:
        # Treat SIGTERM as Ctrl-C, on which the launcher waits for its runs to save their steps.
        previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
        cleanup.callback(signal.signal, signal.SIGTERM, previous)
        cleanup.callback(launcher.close)
        while waiting or running:
            while waiting and len(running) < launcher.slots:
                launcher.start(job := waiting.pop(0))
                running.append(job)
                say(f"Started {job.name}. Its log is {job.log}")
            time.sleep(_POLL_SECONDS)
            for job in [job for job in running if not launcher.is_running(job)]:
                running.remove(job)
                if job.waiting_stages:
                    failed.append(job)
                    say(f"Failed: {job.name}: {_reason(job)}")
                else:
                    say(f"Done: {job.name}")
            if running and time.monotonic() - shown >= _REPORT_SECONDS:
                shown = time.monotonic()
                now = {job: _progress(job) for job in at_start if job not in failed}
                made = sum(share - at_start[job] for job, (share, _) in now.items())
                left = sum(1 - share for share, _ in now.values())
                parts = [
                    f"{len(jobs) - len(waiting) - len(running)} of {len(jobs)} runs have ended"
                ]
                parts += [f"{job.name}: {now[job][1]}" for job in running[:8]]
                if made > 0:
                    parts.append(f"about {format_duration((shown - began) * left / made)} left")
                say(" | ".join(parts))
    return failed


def _progress(job: Job) -> tuple[float, str]:
    """The fraction of a job's work that is done, and a few words on where it is."""
    stages, step, steps = job.waiting_stages, 0, job.recipe["trainer"]["max_steps"]
    if "fit" not in stages:
        scored = 1 - len(stages) / max(1, len(job.stages) - 1)
        return _TRAINING_SHARE + (1 - _TRAINING_SHARE) * scored, "scoring"
    with suppress(CohortError):  # The run may be writing the file.
        step = max(read_metrics(RunFolder(job.folder).metrics), default=0)
    return _TRAINING_SHARE * step / steps, f"step {step}/{steps}"


def _reason(job: Job) -> str:
    lines = job.log.read_text(errors="replace").splitlines() if job.log.exists() else []
    return lines[-1][:300] if lines else "it never started"
