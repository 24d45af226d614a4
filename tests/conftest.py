import functools
from pathlib import Path

import pytest
import torch

from tests import tiny

torch.set_num_threads(1)  # Tiny models only lose by threads.


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The folder of a tiny model of some kind, made once."""
    return functools.cache(lambda kind: tiny.save_model(tmp_path_factory.mktemp(kind), kind))


@pytest.fixture(scope="session")
def llama(tiny_model):
    return tiny_model("llama")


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
