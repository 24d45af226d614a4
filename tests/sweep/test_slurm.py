"""The SLURM launcher, with shell scripts in place of SLURM's commands."""

import os
import subprocess
from pathlib import Path

import pytest
from submitit.core.utils import DelayedSubmission

from lightning_cohort import CohortError
from lightning_cohort.sweep import launchers, slurm
from lightning_cohort.sweep.arms import SweepArm
from lightning_cohort.sweep.jobs import Job
from lightning_cohort.sweep.launchers import Slurm

FORGOTTEN = "echo 'slurm_load_jobs error: Invalid job id specified' >&2; exit 1"
DOWN = "echo 'Socket timed out' >&2; exit 1"


def install(**scripts):
    for name, script in scripts.items():
        Path("bin", name).write_text(f"#!/bin/sh\n{script}\n")
        Path("bin", name).chmod(0o755)


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(launchers, "_LONGEST_POLL_SECONDS", 0)
    Path("bin").mkdir()
    sbatch = 'cat "$1" >> submitted; echo Submitted batch job 8'
    install(srun="", sbatch=sbatch, squeue="", sacct="")
    return Job(SweepArm("a"), 0, tmp_path, {"seed_everything": 0}, {"fit": ["fit"]}, {})


@pytest.mark.parametrize(
    ("squeue", "sacct", "is_alive"),
    [
        (FORGOTTEN, "echo 'JobID|State'", False),
        (FORGOTTEN, "echo 'accounting storage is disabled' >&2; exit 1", False),
        (FORGOTTEN, "echo '7|CANCELLED by 100'; echo '7.batch|RUNNING'", False),
        ("", "echo '7|PREEMPTED'", False),
        ("echo '7|SUSPENDED'", "echo '7|SUSPENDED'", True),
        ("echo '7|CONFIGURING'", "", True),
        ("echo '7|PENDING'", "echo '7|NODE_FAIL'", True),
        (DOWN, "", True),
    ],
)
def test_a_stored_job_is_submitted_again_only_if_it_has_ended(job, squeue, sacct, is_alive):
    install(squeue=squeue, sacct=sacct)
    Path(".slurm-job").write_text("7")
    Slurm({}, None, Path.cwd()).start(job)
    assert Path(".slurm-job").read_text() == ("7" if is_alive else "8")


def test_a_job_is_followed_through_a_suspension_to_its_end(job, capsys):
    launcher, running = Slurm({}, None, Path.cwd()), []
    launcher.start(job)
    for state in ("PENDING", "SUSPENDED", "RUNNING", "OUT_OF_MEMORY"):
        install(squeue=f"echo '8|{state}'")
        running.append(launcher.is_running(job))
    assert running == [True, True, True, False]
    assert "ended as OUT_OF_MEMORY. Raise mem_gb" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "cpus-per-task=8 gpus-per-node=1 mem=64GB signal=USR2@300 time=240"),
        (
            {"slurm_mem_per_cpu": "4G", "slurm_gres": "gpu:1", "timeout_min": 4},
            "cpus-per-task=8 gres=gpu:1 mem-per-cpu=4G signal=USR2@60 time=4",
        ),
        (
            {"slurm_gres": "disk:9", "slurm_additional_parameters": {"cpus-per-gpu": 2}},
            "cpus-per-gpu=2 gpus-per-node=1 gres=disk:9 mem=64GB signal=USR2@300 time=240",
        ),
    ],
)
def test_a_job_asks_for_resources_unless_the_user_does(job, settings, expected):
    Slurm(settings, None, Path.cwd()).start(job)
    flags = [line.removeprefix("#SBATCH --") for line in Path("submitted").read_text().splitlines()]
    asked = [x for x in flags if x.startswith(("cpus", "gpus", "gres", "mem", "signal", "time"))]
    assert asked == expected.split()


def test_a_run_may_save_before_its_job_is_requeued(tmp_path, monkeypatch):
    script = "trap 'sleep 0.1; touch saved; exit 1' TERM; echo; while :; do sleep 0.02; done"
    with subprocess.Popen(["sh", "-c", script], cwd=tmp_path, stdout=subprocess.PIPE) as command:
        command.stdout.readline()
        only = slurm.psutil.Process(command.pid)
        monkeypatch.setattr(slurm.psutil.Process, "children", lambda _: [only])
        task = slurm.Resumable([], tmp_path / "log.txt", 30)
        assert task.checkpoint().function is task
        assert (tmp_path / "saved").exists()


@pytest.mark.parametrize("source", ["clusters", "cluster", "SBATCH_CLUSTERS"])
def test_a_job_on_another_cluster_is_looked_for_there(job, source, monkeypatch, capsys):
    settings = {} if source.isupper() else {"slurm_additional_parameters": {source: "far"}}
    monkeypatch.setenv(source, "far")
    there = 'case "$*" in *--clusters=far*) echo "CLUSTER: far"; echo "7|{}";; esac'
    install(squeue=there.format("RUNNING"))
    Path(".slurm-job").write_text("7")
    launcher = Slurm(settings, None, Path.cwd())
    launcher.start(job)
    assert launcher.is_running(job)
    assert not Path("submitted").exists()
    install(squeue=FORGOTTEN, sacct=there.format("TIMEOUT"))
    assert not launcher.is_running(job)
    assert "ended as TIMEOUT" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("settings", "minutes", "delay"),
    [
        ({"slurm_time": "03:30:00"}, 210, 300),
        ({"slurm_time": 90}, 90, 300),
        ({"slurm_time": "7:01"}, 8, 120),
        ({"slurm_time": "2-1"}, 2940, 300),
        ({"slurm_time": "UNLIMITED"}, 0, 300),
        ({"slurm_additional_parameters": {"time": "1-00:05"}, "timeout_min": 9}, 1445, 300),
    ],
)
def test_sbatch_and_the_requeue_get_the_same_time_limit(job, settings, minutes, delay):
    Slurm(settings, None, Path.cwd()).start(job)
    assert f"--signal=USR2@{delay}\n#SBATCH --time={minutes}\n" in Path("submitted").read_text()
    [pickle] = Path("slurm").glob("*_submitted.pkl")
    assert DelayedSubmission.load(pickle)._timeout_min == minutes


def test_a_time_limit_in_another_form_is_refused(job):
    with pytest.raises(CohortError, match="'4h' must be minutes"):
        Slurm({"slurm_time": "4h"}, None, Path.cwd())


@pytest.mark.parametrize("limit", ["12:00:00", "'12:00:00'", "0-12:00", "720", "720:00"])
def test_a_time_limit_needs_no_quotes(limit):
    settings = slurm.read_settings(f"{{slurm_time: {limit}, slurm_gres: 'gpu:1'}}")
    assert slurm.with_defaults(settings)["timeout_min"] == 720
