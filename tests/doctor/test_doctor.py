"""`doctor` on a healthy machine, and with planted faults."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import torch

from lightning_cohort.cli import main
from lightning_cohort.doctor import packages, report
from lightning_cohort.doctor.checks import CHECKS
from lightning_cohort.policies.fast import lora
from lightning_cohort.rollout.engines.transformers.engine import TransformersEngine
from tests import programs

ROOT = Path(__file__).parents[2]


def lines(printed):
    found = re.findall(r"^(\S.{17}) (pass|skip|FAIL)  (.*(?:\n .*)*)", printed, re.MULTILINE)
    return {name.strip(): (status, text) for name, status, text in found}


@pytest.fixture
def failure(monkeypatch, capsys):
    """The text of one check's line, which must fail."""

    def run(name):
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")  # So that the command's own setting is undone
        monkeypatch.setattr(report, "CHECKS", {name: CHECKS[name]})
        with pytest.raises(SystemExit, match="1"):
            main(["doctor"])
        status, text = lines(capsys.readouterr().out)[name]
        assert status == "FAIL"
        assert text.endswith(CHECKS[name].remedy)
        return text

    return run


HEALTHY = """
import socket, sys
socket.getaddrinfo = lambda *address, **_: print("looked up", address, file=sys.stderr)
from lightning_cohort.doctor import packages, report
if sys.argv[1] == "allow":  # This machine forbids user namespaces.
    del report.CHECKS["sandbox"]
faults = packages.faults

def with_small_models():
    from lightning_cohort.doctor.random_models import SHAPES
    SHAPES.update(dict.fromkeys(SHAPES, SHAPES["tiny"]))
    return faults()

packages.faults = with_small_models
report.run_checks(speed=True)
"""


@pytest.mark.slow
def test_a_healthy_machine_passes_with_no_network(tmp_path):
    command = [sys.executable, "-c", HEALTHY, programs.remedies().get("bubblewrap", "")]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr, list(tmp_path.iterdir())) == (0, "", []), done.stdout
    found = lines(done.stdout)
    skipped = {name for name, (status, _) in found.items() if status != "pass"}
    assert "sampled with continuous batching" in done.stdout
    optional = {"device", "sandbox", "hybrid kernels", "plain speed"}
    assert {name for name in skipped if not name.startswith("vLLM")} <= optional
    assert found["hybrid kernels"][0] == "pass" or "`hybrid` extra" in found["hybrid kernels"][1]
    assert found.keys() >= CHECKS.keys() - {"sandbox"}
    assert len(re.findall(r"[1-9][\d,]* reply tokens/s, peak memory", found["speed"][1])) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "error", "remedy"),
    [
        ("peft", "ModuleNotFoundError(\"No module named 'peft'\")", "pip install 'peft>=0.22,<1'"),
        ("torchvision", "RuntimeError('operator nms does not exist')", "pip uninstall torchvision"),
    ],
)
def test_a_missing_or_broken_package_gets_the_only_failing_line(tmp_path, module, error, remedy):
    (tmp_path / f"{module}.py").write_text(f"raise {error}")
    (tmp_path / f"{module}-0.26.dist-info").mkdir()
    (tmp_path / f"{module}-0.26.dist-info/METADATA").write_text(f"Name: {module}\nVersion: 0.26")
    command = [sys.executable, "-m", "lightning_cohort", "doctor"]
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT / 'tests/startup'}"}
    done = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)
    found = lines(done.stdout)
    assert {name for name, (status, _) in found.items() if status == "FAIL"} - {"sandbox"} == {
        module
    }
    assert re.sub(r"[<>=,.\d]", "", remedy) in re.sub(r"[<>=,.\d]", "", found[module][1])
    assert found["32-true"][0] == "skip"
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)


def test_a_version_out_of_range_hides_no_other_fault(failure, monkeypatch):
    version = packages.version
    monkeypatch.setattr(packages, "version", lambda n: "0.1" if n == "bitsandbytes" else version(n))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: 1 / 0)
    assert list(packages.faults()) == ["bitsandbytes"]
    assert "ZeroDivisionError" in failure("device")


def test_a_version_out_of_range_is_named(monkeypatch):
    version = packages.version
    monkeypatch.setattr(packages, "version", lambda n: "0.20.0" if n == "peft" else version(n))
    [(name, fault)] = packages.faults().items()
    assert name == "peft"
    assert "0.20.0 is not supported" in fault
    assert ">=0.22" in fault


def test_it_knows_every_dependency():
    wanted = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    names = {re.match(r"[\w-]+", line)[0] for line in wanted}
    assert packages.REQUIRED.keys() == names - {"plotly"}  # `make wheels` leaves it out.


@pytest.mark.parametrize(
    ("script", "fault"),
    [
        ("echo 'No permissions to create a new namespace' >&2; exit 1", "No permissions"),
        ('while [ "$1" != ALL ]; do shift; done; shift; exec "$@"', "can see files outside"),
    ],
    ids=["refuses", "does not isolate"],
)
def test_a_broken_sandbox(failure, monkeypatch, tmp_path, script, fault):
    (tmp_path / "bwrap").write_text(f"#!{shutil.which('sh')}\n{script}\n")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert fault in failure("sandbox")


def test_a_stale_adapter(failure, monkeypatch):
    sample, first = TransformersEngine.sample, {}

    def with_the_first_weights(engine, *args):
        [policy] = engine._policies.values()
        for name, parameter in policy.parameters.items():
            parameter.data.copy_(first.setdefault(name, parameter.data.clone()))
        return sample(engine, *args)

    monkeypatch.setattr(TransformersEngine, "sample", with_the_first_weights)
    assert "does not serve the adapter that it was sent" in failure("adapter sync")


def test_a_kernel_with_a_wrong_backward_pass(failure, monkeypatch):
    forward = lora.FastLora.forward

    def cut_off(self, x):
        return forward(self, x.detach())

    monkeypatch.setattr(lora.FastLora, "forward", cut_off)
    assert "cosine with plain PEFT's" in failure("bf16-mixed")


def test_a_resume_that_loses_the_optimizers_state(failure, monkeypatch):
    monkeypatch.setattr(torch.optim.AdamW, "load_state_dict", lambda *_: None)
    assert "differ from an unbroken one's" in failure("resuming")
