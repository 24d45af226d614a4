"""Real signals to real processes. They are forked, which saves importing torch for each."""

import multiprocessing
import os
import random
import signal
import sys
import time

import pytest
from lightning import Callback

from lightning_cohort import CohortError
from lightning_cohort.run.metrics_file import read_metrics
from lightning_cohort.training.callbacks.interruption import Interrupted, StopOnSignal
from tests import tiny

pytestmark = pytest.mark.slow

FORK = multiprocessing.get_context("fork")


@pytest.fixture(scope="module")
def no_waiting_for_the_disk():
    """Here a write takes its real time, so that a kill can land within it."""


def fit(folder, model, *callbacks, every=1):
    try:
        tiny.fit(
            folder,
            {"a": {"model": model}, "b": {"model": model}},
            steps=8,
            ckpt_path="last",
            data={"train": tiny.problems(7), "val": tiny.problems(2)},
            trainer={
                "val_check_interval": 3,
                "checkpoint_every_steps": every,
                "callbacks": callbacks,
            },
            task=tiny.FirstByte(),
        )
    except CohortError as error:
        sys.exit(error.exit_code)


def start(*args, **options):
    process = FORK.Process(target=fit, args=args, kwargs=options)
    process.start()
    return process


@pytest.fixture(scope="module")
def whole(llama, tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    started = time.monotonic()
    process = start(folder, llama)
    process.join()
    assert process.exitcode == 0
    return tiny.folder_contents(folder), time.monotonic() - started


@pytest.mark.parametrize("seed", range(int(os.environ.get("KILLS", "6"))))
def test_a_run_killed_at_any_moment_resumes_to_the_same_end(llama, tmp_path, whole, seed):
    expected, seconds = whole
    process = start(tmp_path, llama)
    time.sleep(random.Random(seed).uniform(0, 0.8 * seconds))
    if seed % 2:  # Wait for a checkpoint's write to begin.
        draft = tmp_path / "checkpoints/.last.ckpt.partial"
        while process.is_alive() and not draft.exists():
            time.sleep(0.0005)
    process.kill()
    process.join()
    print(f"exit {process.exitcode}, mid-write: {any(tmp_path.glob('checkpoints/.*partial'))}")
    fit(tmp_path, llama)
    assert tiny.folder_contents(tmp_path) == expected
    assert not list(tmp_path.rglob("*.partial"))


def test_resuming_a_finished_run_removes_a_killed_writes_draft(llama, tmp_path):
    tiny.fit(tmp_path, {"a": llama}, steps=1)
    (tmp_path / "checkpoints/.last.ckpt.partial").touch()
    tiny.fit(tmp_path, {"a": llama}, steps=1, ckpt_path="last")
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["last.ckpt"]


class Signal(Callback):
    def __init__(self, number, step):
        self.number, self.step = number, step

    def on_after_backward(self, trainer, pl_module):
        if trainer.global_step + 1 == self.step and self.number:
            number, self.number = self.number, None
            os.kill(os.getpid(), number)


@pytest.mark.parametrize(
    ("number", "step"), [(signal.SIGTERM, 2), (signal.SIGINT, 3), (signal.SIGTERM, 8)]
)
def test_a_signal_saves_at_the_end_of_its_step(llama, tmp_path, whole, number, step):
    """Steps 3 and 8 are due a validation, which is put off until the resume."""
    process = start(tmp_path, llama, Signal(number, step), every=None)
    process.join()
    assert process.exitcode == 128 + number
    assert tiny.checkpoint(tmp_path)["global_step"] == step
    assert "val/a/accuracy" not in read_metrics(tmp_path / "metrics.csv")[step]
    fit(tmp_path, llama)
    assert tiny.folder_contents(tmp_path) == whole[0]


def test_a_signal_during_a_put_off_validation_stops_the_run_too(llama, tmp_path):
    class SignalInValidation(Callback):
        def on_validation_batch_end(self, *_):
            os.kill(os.getpid(), signal.SIGTERM)

    for callback in (Signal(signal.SIGTERM, 3), SignalInValidation()):
        process = start(tmp_path, llama, callback)
        process.join()
        assert (process.exitcode, tiny.checkpoint(tmp_path)["global_step"]) == (143, 3)


def test_a_signal_is_kept_though_its_message_cannot_be_written(monkeypatch):
    def write(*_):
        raise BrokenPipeError

    stop = StopOnSignal()
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", write)
        stop._set_flag(signal.SIGINT, None)
    with pytest.raises(Interrupted, match="SIGINT"):
        stop.on_train_batch_start()
