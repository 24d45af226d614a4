import functools
import gc
import os
import random
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import tests.startup.sitecustomize  # noqa: F401

# isort: split
import pytest
import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads this when it is imported.

from lightning_cohort.core import masking
from lightning_cohort.tasks.math import task as math_task
from lightning_cohort.tasks.math.verifier import Verifier
from lightning_cohort.training.callbacks.checkpoint import LastCheckpoint
from tests import programs, tiny

torch.set_num_threads(1)  # Tiny models only lose by threads.

# Keep vLLM and gloo on loopback, with no telemetry.
os.environ.update(
    VLLM_HOST_IP="127.0.0.1", VLLM_NO_USAGE_STATS="1", DO_NOT_TRACK="1", GLOO_SOCKET_IFNAME="lo"
)
if not torch.cuda.is_available():
    os.environ.update(
        VLLM_CPU_OMP_THREADS_BIND="nobind", OMP_NUM_THREADS="1", TORCHDYNAMO_DISABLE="1"
    )

_paths = (os.environ.get("PYTHONPATH"), str(Path(__file__).with_name("startup")))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, _paths))


def pytest_addoption(parser):
    about = "fail, and do not skip, the tests whose system programs are missing"
    parser.addoption("--require-programs", action="store_true", help=about)
    about = "run each file's tests, and list each folder, in an order that this seed decides"
    parser.addoption("--shuffle", type=int, metavar="SEED", help=about)


def pytest_configure(config):
    if config.getoption("dist", None) == "loadfile":
        config.option.loadscopereorder = False  # xdist would begin with the files of most tests.


@pytest.hookimpl(tryfirst=True)  # pytest then groups the tests by their fixtures' parameters.
def pytest_collection_modifyitems(config, items):
    if (seed := config.getoption("--shuffle")) is not None:
        random.Random(seed).shuffle(items)
        items.sort(key=lambda item: random.Random(f"{seed} {item.path}").random())
    else:  # The slow files come first, so that the workers end together.
        tests = Counter(item.path for item in items)
        slow = Counter(item.path for item in items if item.get_closest_marker("slow"))
        items.sort(key=lambda item: -slow[item.path] / tests[item.path])


@pytest.fixture(scope="session", autouse=True)
def shuffled_folders(request):
    with pytest.MonkeyPatch.context() as patch:
        if (seed := request.config.getoption("--shuffle")) is not None:
            rng = random.Random(seed)
            for name in ("glob", "rglob", "iterdir"):
                patch.setattr(Path, name, _shuffled(getattr(Path, name), rng))
        yield


def _shuffled(listing, rng):
    return lambda *args, **kwargs: iter(
        sorted(listing(*args, **kwargs), key=lambda _: rng.random())
    )


def pytest_ignore_collect(collection_path, config):
    """`-m gpu` imports no other tests, whose packages a GPU host may lack."""
    if config.option.markexpr == "gpu" and collection_path.match("test_*.py"):
        return "mark.gpu" not in collection_path.read_text(encoding="utf-8") or None
    return None


def pytest_terminal_summary(terminalreporter):
    reasons = Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", ()))
    for reason, count in sorted(reasons.items()):
        terminalreporter.write_line(f"{count} skipped: {reason.removeprefix('Skipped: ')}")


def pytest_runtest_setup(item):
    if any(map(item.get_closest_marker, programs.remedies())):
        is_required = item.config.getoption("--require-programs")
        (pytest.fail if is_required else pytest.skip)(programs.skip_reason())
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("they need a CUDA GPU.")
    if item.get_closest_marker("vllm") and not find_spec("vllm"):
        pytest.skip("they need vLLM. `make test-vllm` runs them.")


@pytest.fixture(scope="module", autouse=True)
def earlier_objects_frozen():
    """Or each collection would walk all that the imports and the earlier files left."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="module", autouse=True)
def no_waiting_for_the_disk():
    """Only a power cut would show that a file was not synced."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: None)
        yield


@pytest.fixture(scope="session", autouse=True)
def shared_verifiers():
    """Math tasks with the same time limit share a worker, which takes a second to start."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(math_task, "Verifier", functools.cache(Verifier))
        yield


@pytest.fixture
def own_verifiers(monkeypatch):
    """For a test of the worker itself: each new math task starts its own, as it does in a run."""
    monkeypatch.setattr(math_task, "Verifier", Verifier)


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


@pytest.fixture
def crashes_are_kills(monkeypatch):
    """An exception saves nothing, as if the process had been killed."""
    monkeypatch.setattr(LastCheckpoint, "on_exception", lambda *_: None)


@pytest.fixture(scope="session")
def public_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("they need the public data sets that CONTRIBUTING.md lists.")
    return folder


@pytest.fixture(autouse=True)
def no_seed_from_other_tests(monkeypatch):
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")


@pytest.fixture(autouse=True)
def no_variables_from_other_tests():
    """Reading a recipe registers its environment variables for the whole process."""
    for name in ("_typed", "_variables", "_settings"):
        getattr(masking, name).clear()
