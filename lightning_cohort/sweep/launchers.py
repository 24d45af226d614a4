"""Where a sweep's runs go: this machine's devices, or a SLURM cluster.

A launcher's `is_running` polls a job. Once that is false, the job has failed if it has stages left.
"""

import os
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from lightning_cohort.core.console import say
from lightning_cohort.core.errors import CohortError, first_line, require
from lightning_cohort.sweep import slurm, worker
from lightning_cohort.sweep.jobs import Job

_SHORTEST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 2.0, 60.0


class Local:
    """A run gets one GPU, unless its recipe asks for several. Then the runs take turns."""

    def __init__(self, workers: int | None, jobs: Sequence[Job]) -> None:
        trainers = [job.recipe["trainer"] for job in jobs]
        on_gpu = all(keys.get("accelerator") != "cpu" for keys in trainers)
        count = torch.cuda.device_count() if on_gpu else 0
        listed = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(count)))
        is_multi_device = any(k["strategy"] != "auto" or k.get("devices", 1) != 1 for k in trainers)
        require(
            not (is_multi_device and (workers or 1) > 1),
            "The recipe sets trainer.strategy or devices, so runs take turns. Remove --workers.",
        )
        require(
            not count or (workers or 1) <= count,
            f"--workers is {workers}, and a run needs one of the {count} GPUs to itself.",
        )
        self.slots = 1 if is_multi_device else workers or count or 1
        self._free: list[dict[str, str]] = [{} for _ in range(self.slots)]
        for slot, variables in enumerate(self._free):
            if count and not is_multi_device:
                variables["CUDA_VISIBLE_DEVICES"] = listed.split(",")[slot]
            if self.slots > 1:
                variables["OMP_NUM_THREADS"] = str(max(1, torch.get_num_threads() // self.slots))
        self._running: dict[Job, tuple[subprocess.Popen, dict[str, str]]] = {}

    def start(self, job: Job) -> None:
        self._start_stage(job, self._free.pop(0))

    def is_running(self, job: Job) -> bool:
        process, variables = self._running[job]
        if process.poll() is None:
            return True
        if process.returncode == 0:
            job.done_mark(job.waiting_stages[0]).touch()
            if job.waiting_stages:
                self._start_stage(job, variables)
                return True
        self._free.append(self._running.pop(job)[1])
        return False

    def close(self) -> None:
        if self._running:
            say("Stopping. Each run saves its last step, and the same command goes on from there.")
        for process, _ in self._running.values():
            process.terminate()
        for process, _ in self._running.values():
            process.wait()

    def _start_stage(self, job: Job, variables: dict[str, str]) -> None:
        arguments = job.arguments(job.waiting_stages[0])
        self._running[job] = worker.start(arguments, job.log, os.environ | variables), variables


class Slurm:
    """A job outlives the command that submitted it, which finds it again by its stored id."""

    def __init__(self, settings: dict[str, Any], workers: int | None, root: Path) -> None:
        try:
            import submitit
        except ImportError:
            raise CohortError("--slurm needs: pip install 'lightning-cohort[slurm]'") from None
        self.slots, options = workers or 1000, slurm.with_defaults(settings)
        try:
            cluster = str(options.pop("cluster", "slurm"))
            self._executor = submitit.AutoExecutor(
                root / "slurm", cluster=cluster, slurm_max_num_timeout=slurm.MOST_REQUEUES
            )
            self._executor.update_parameters(**options)
        except (RuntimeError, NameError, ValueError, AssertionError, KeyError) as error:
            raise CohortError(f"--slurm: {' '.join(str(error).split())[:300]}") from None
        self._is_slurm, self._jobs = cluster == "slurm", dict[Job, Any]()
        self._seconds_to_save = options[slurm.SIGNAL_DELAY] * 0.8
        self._flags = slurm.cluster_flags(options)
        self._ended: dict[str, str] = {}
        self._last_start = self._last_poll = time.monotonic()

    def start(self, job: Job) -> None:
        import submitit

        stored, self._last_start = job.folder / ".slurm-job", time.monotonic()
        earlier = stored.read_text().strip() if self._is_slurm and stored.exists() else ""
        if earlier.isdigit() and not slurm.ended_jobs([earlier], self._flags):
            self._jobs[job] = submitit.SlurmJob(self._executor.folder, earlier)
            if not self._jobs[job].paths.result_pickle.exists():
                return
        stages = [(job.arguments(stage), job.done_mark(stage)) for stage in job.stages]
        try:
            self._jobs[job] = self._executor.submit(
                slurm.Resumable(stages, job.log, self._seconds_to_save)
            )
        except submitit.core.utils.FailedJobError as error:
            raise CohortError(
                f"SLURM refused the job: {first_line(error).rstrip('.')}. Change what it asks for "
                "with --slurm, as in '{slurm_partition: NAME, mem_gb: 32, timeout_min: 60}'."
            ) from None
        stored.write_text(self._jobs[job].job_id)

    def is_running(self, job: Job) -> bool:
        submitted = self._jobs[job]
        if not self._is_slurm:
            has_ended = submitted.done()
        elif not (has_ended := submitted.paths.result_pickle.exists()):
            state = self._poll().get(submitted.job_id)
            if (has_ended := state is not None) and job.waiting_stages:
                advice = " Raise mem_gb in --slurm." if state == "OUT_OF_MEMORY" else ""
                say(f"SLURM's job {submitted.job_id}, for {job.name}, ended as {state}.{advice}")
        if has_ended:
            del self._jobs[job]
        return not has_ended

    def _poll(self) -> dict[str, str]:
        """The states of the jobs that have ended. SLURM is asked less often as they age."""
        now = time.monotonic()
        pause = max((now - self._last_start) / 2, _SHORTEST_POLL_SECONDS)
        if now - self._last_poll >= min(pause, _LONGEST_POLL_SECONDS):
            ids = [each.job_id for each in self._jobs.values()]
            self._ended = slurm.ended_jobs(ids, self._flags)
            self._last_poll = time.monotonic()
        return self._ended

    def close(self) -> None:
        if ids := " ".join(each.job_id for each in self._jobs.values()):
            cancel = " ".join(["scancel", *self._flags])
            say(f"These jobs go on: {ids}. Run this again to wait for them, or `{cancel}` them.")
