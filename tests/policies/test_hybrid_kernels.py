"""The `hybrid` extra, with a stand-in for its kernel, and the CPU in the place of a GPU."""

import functools
import inspect
import subprocess
import sys
import types

import pytest
from transformers.models.qwen3_5 import modeling_qwen3_5
from transformers.models.qwen3_next import modeling_qwen3_next

from lightning_cohort.core.errors import CohortError
from lightning_cohort.doctor.hybrids import check_kernels
from lightning_cohort.objective.packing import Sample
from lightning_cohort.policies import hybrid_kernels
from tests import families, tiny

NAMES = ("torch_chunk_gated_delta_rule", "torch_recurrent_gated_delta_rule")
SAMPLES = [Sample((3, 4, 5), (6, 7))]


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    return families.save(tmp_path_factory.mktemp("qwen"), *families.FAMILIES["qwen3.5"])


@pytest.fixture
def as_a_gpu(monkeypatch):
    monkeypatch.setattr(hybrid_kernels, "KERNEL_DEVICE", "cpu")


@pytest.fixture
def install(monkeypatch):
    """Put in a kernel that changes the plain function's output. Returns a list of its calls."""

    def run(change):
        for name in NAMES:  # So that the switches are removed afterwards
            monkeypatch.setattr(modeling_qwen3_5, name, getattr(modeling_qwen3_5, name))
        plain, calls = getattr(modeling_qwen3_5, NAMES[0]), []

        def kernel(*args, **kwargs):
            calls.append(1)
            output, state = plain(*args, **kwargs)
            return change(output), state

        kernel.__wrapped__ = functools.partial(plain)
        setattr(modeling_qwen3_5, NAMES[0], kernel)
        monkeypatch.setitem(sys.modules, "fla.ops", types.ModuleType("fla.ops"))
        return calls

    return run


def fail_in_backward(output):
    if output.requires_grad:
        output.register_hook(lambda _: 1 / 0)
    return output


def test_the_switch_finds_transformers_own_function():
    """In a family that no test loads, so that its function has no switch yet."""
    plain = hybrid_kernels.KernelSwitch(modeling_qwen3_next.torch_chunk_gated_delta_rule)._plain
    assert inspect.getsourcefile(plain) == modeling_qwen3_next.__file__


def test_a_cpu_never_calls_the_kernels(qwen, install, capsys):
    calls = install(lambda output: output)
    tiny.load_cohort({"a": qwen}).policies["a"].measure(SAMPLES, 1.0, 100)
    assert not calls
    assert "fla-core" not in capsys.readouterr().err


def test_a_kernel_that_agrees_is_used(qwen, install, as_a_gpu, capsys):
    calls = install(lambda output: output)
    policy = tiny.load_cohort({"a": qwen}).policies["a"]
    calls.clear()
    policy.measure(SAMPLES, 1.0, 100)
    assert calls
    assert "fla-core" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (fail_in_backward, "division by zero"),
        (lambda output: output.flip(1), "its log-probs differed"),
        (lambda output: output.detach(), "its gradient differed"),
    ],
)
def test_a_faulty_kernel_is_turned_off(qwen, install, as_a_gpu, capsys, change, reason):
    calls = install(change)
    policy = tiny.load_cohort({"a": qwen}).policies["a"]
    assert f"without the kernels of fla-core: {reason}" in capsys.readouterr().err
    assert policy.base.scorer.shares_prompts
    calls.clear()
    policy.measure(SAMPLES, 1.0, 100)
    assert not calls


def test_a_gpu_without_the_kernels_is_told_once(qwen, llama, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "fla", None)
    monkeypatch.delitem(sys.modules, "fla.ops", raising=False)
    other = families.save(tmp_path, "qwen3_5_text", families.QWEN3_5_TEXT)
    tiny.load_cohort({"a": qwen})
    monkeypatch.setattr(hybrid_kernels, "KERNEL_DEVICE", "cpu")
    tiny.load_cohort({"a": llama})
    assert "fla-core" not in capsys.readouterr().err
    tiny.load_cohort({"a": qwen, "b": other})
    assert capsys.readouterr().err.count("`hybrid` extra. Run: pip install 'fla-core") == 1


@pytest.mark.slow
def test_the_kernels_are_imported_before_the_models_code(qwen, tmp_path):
    (tmp_path / "fla").mkdir()
    (tmp_path / "fla/__init__.py").touch()
    report = f"import sys; print('too late:', {modeling_qwen3_5.__name__!r} in sys.modules)"
    (tmp_path / "fla/ops.py").write_text(report)
    script = f"from lightning_cohort.policies.source import ModelSource; ModelSource({qwen!r})"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.stdout.strip() == b"too late: False", done.stderr


@pytest.mark.slow
def test_doctor_tells_a_faulty_kernel(tmp_path, install, as_a_gpu):
    install(lambda output: output)
    assert "give plain PyTorch's" in check_kernels(tmp_path)
    install(fail_in_backward)
    with pytest.raises(CohortError, match="fla-core failed its trial: division by zero"):
        check_kernels(tmp_path)
