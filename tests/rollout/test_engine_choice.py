"""What needs no vLLM: the choice of engine, an absent server, and the supervisor."""

import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch

from lightning_cohort import CohortError
from lightning_cohort.core.hardware import Hardware
from lightning_cohort.rollout import engine_choice as selection
from lightning_cohort.rollout.engines.transformers.engine import TransformersEngine
from lightning_cohort.rollout.engines.vllm import process as vllm_process
from lightning_cohort.rollout.engines.vllm import supervisor as vllm_supervisor
from lightning_cohort.rollout.limits import MemoryLimits
from lightning_cohort.rollout.settings import RolloutSettings
from tests import tiny

GPU = torch.device("cuda")


def test_auto_says_which_engine_and_why(pair, tmp_path, capsys):
    tiny.fit(tmp_path, pair, steps=1)
    assert "Sampling with transformers: there is no CUDA GPU" in capsys.readouterr().err


def test_auto_falls_back_where_vllm_does_not_start(pair, monkeypatch, capsys):
    monkeypatch.setattr(selection, "find_spec", lambda _: True)
    settings = RolloutSettings(kv_cache_gb=0.1, vllm={"args": ["--no-such-flag"]})
    policies = tiny.load_cohort(pair, torch.bfloat16).policies
    engine = selection.start_engine(
        settings, policies, Hardware(GPU, torch.bfloat16), MemoryLimits()
    )
    assert isinstance(engine, TransformersEngine)
    assert "vLLM did not start. Its process has ended" in capsys.readouterr().err


def test_the_cause_of_a_failed_start_is_the_exception_and_no_warning():
    logged = "(APIServer pid=7) ERROR 01-01 10:00:00 [registry.py:1] "
    log = [
        "(APIServer pid=7) WARNING 01-01 [utils.py:2] Beware of `OSError: Too many open files`",
        f"{logged}Error in inspecting model architecture",
        f"{logged}    raise RuntimeError(",
        f"{logged}subprocess.CalledProcessError: Command failed",
        f"{logged}RuntimeError: Error raised in subprocess:",
        f"{logged}ModuleNotFoundError: No module named 'torchvision'",
        "pydantic_core.ValidationError: 1 validation error",
    ]
    names = [line.partition(":")[0] for line in vllm_process.causes("\n".join(log))]
    assert names == ["CalledProcessError", "RuntimeError", "ModuleNotFoundError", "ValidationError"]
    assert vllm_process.causes("Starting\nKilled") == ["Starting", "Killed"]


def test_fp32_on_a_gpu_cannot_use_vllm(pair, monkeypatch):
    monkeypatch.setattr(selection, "find_spec", lambda _: True)
    policies = tiny.load_cohort(pair).policies
    assert "32-true" in selection.why_not_vllm(
        RolloutSettings(), policies, Hardware(GPU, torch.float32)
    )
    assert selection.why_not_vllm(RolloutSettings(), policies, Hardware(GPU, torch.float16)) is None
    with pytest.raises(CohortError, match=r"cannot be vllm: .* bf16-mixed"):
        selection.check_engine(
            RolloutSettings(engine="vllm"), policies, Hardware(GPU, torch.float32)
        )


def test_a_missing_vllm_names_its_install_command(pair, tmp_path, monkeypatch):
    monkeypatch.setattr(selection, "find_spec", lambda _: None)
    with pytest.raises(CohortError, match="pip install 'vllm"):
        tiny.fit(tmp_path, pair, rollout={"engine": "vllm"})


def test_a_server_that_is_not_there_is_tried_a_bounded_number_of_times(pair, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        vllm = {"servers": {"a": f"http://127.0.0.1:{closed.getsockname()[1]}"}, "retries": 1}
        with pytest.raises(CohortError, match=r"server at http://127.* in 2 tries"):
            tiny.fit(tmp_path, pair, rollout={"vllm": vllm})
    assert not list(tmp_path.glob("[!.]*"))


def test_nothing_outlives_a_killed_trainer(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    engine = [sys.executable, vllm_supervisor.__file__, str(scratch), "sh", "-c", "sleep 99 & wait"]
    script = (
        f"import subprocess as s; s.Popen({engine}, stdin=s.PIPE, start_new_session=True).wait()"
    )
    trainer = subprocess.Popen([sys.executable, "-c", script])
    deadline = time.monotonic() + 60
    while len(started := psutil.Process(trainer.pid).children(recursive=True)) < 3:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    trainer.kill()
    trainer.wait()
    tiny.assert_ended(started)
    assert not Path(scratch).exists()
