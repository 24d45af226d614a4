import functools
import os
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

from tests import tiny

torch.set_num_threads(1)  # Tiny models only lose by threads.

# Keep vLLM and gloo on loopback, with no telemetry.
os.environ.update(
    VLLM_HOST_IP="127.0.0.1", VLLM_NO_USAGE_STATS="1", DO_NOT_TRACK="1", GLOO_SOCKET_IFNAME="lo"
)
if not torch.cuda.is_available():
    os.environ.update(
        VLLM_CPU_OMP_THREADS_BIND="nobind", OMP_NUM_THREADS="1", TORCHDYNAMO_DISABLE="1"
    )


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    if item.get_closest_marker("vllm") and not find_spec("vllm"):
        pytest.skip("needs vLLM; see `make test-vllm`")


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The folder of a tiny model of some kind, made once."""
    return functools.cache(lambda kind: tiny.save_model(tmp_path_factory.mktemp(kind), kind))


@pytest.fixture(scope="session")
def llama(tiny_model):
    return tiny_model("llama")


@pytest.fixture(scope="session")
def roomy(tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp("roomy"), max_position_embeddings=8192)


@pytest.fixture(scope="session")
def adapter(llama, tmp_path_factory):
    return tiny.save_adapter(tmp_path_factory.mktemp("adapter"), llama)


@pytest.fixture
def pair(llama):
    return {"a": {"model": llama}, "b": {"model": llama}}


@pytest.fixture(scope="session")
def public_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("GSM8K and MATH-500 are not in ../shared/data; see CONTRIBUTING.md")
    return folder


@pytest.fixture(autouse=True)
def no_seed_from_other_tests(monkeypatch):
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")
