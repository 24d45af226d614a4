"""Exceptions, damaged files and full disks lose no work, and the message says what to do."""

import errno
import os
import pkgutil
import resource
import shutil
import zipfile
from contextlib import contextmanager, suppress

import pytest
import torch
from lightning import Callback
from lightning.pytorch.plugins import TorchCheckpointIO
from tensorboard.summary.writer.record_writer import RecordWriter

from lightning_cohort import CohortError
from lightning_cohort.cli import main
from lightning_cohort.run.checkpoints import read_checkpoint
from lightning_cohort.run.metrics_file import read_metrics
from tests import tiny
from tests.run.test_folder import snapshot
from tests.run.test_resume import Counting

pytestmark = pytest.mark.slow


class Fault(Callback):
    """Raises `error` at one place in step 4, from that place's call number `call` on."""

    step = 0

    def __init__(self, place=None, error=TimeoutError, call=1):
        # As state, it is no part of the code's fingerprint, so a resume with no fault is no edit.
        self.plan = {"place": place, "error": error, "calls left": call}

    def on_train_batch_start(self, trainer, *_):
        self.step = trainer.global_step + 1

    def __call__(self, place):
        if (place, self.step) == (self.plan["place"], 4):
            self.plan["calls left"] -= 1
            if self.plan["calls left"] <= 0:
                raise self.plan["error"]("no verdict")


def fit(folder, model, fault, *callbacks):
    class Method(Counting):
        def score(self, episodes):
            super().score(episodes)
            fault("score")

        def on_train_batch_end(self, *_):
            fault("method hook")

        def on_validation_end(self, *_):
            self.seen += 10

    class Task(tiny.FirstByte):
        def read(self, turn, problem):
            fault("read")
            super().read(turn, problem)

        def check(self, turn, problem):
            fault("check")
            return super().check(turn, problem)

        def metrics(self, episodes):
            fault("metrics")
            return {}

    options = {"method": Method(), "task": Task(), "data": {"val": tiny.problems(2)}}
    trainer = {"callbacks": [fault, *callbacks], "val_check_interval": 4}
    return tiny.fit(folder, {"a": model}, steps=5, ckpt_path="last", trainer=trainer, **options)


@pytest.fixture(scope="module")
def whole(llama, tmp_path_factory):
    fit(folder := tmp_path_factory.mktemp("whole"), llama, Fault())
    return tiny.folder_contents(folder)


@pytest.mark.parametrize(
    ("place", "error", "call", "saved"),
    [
        ("score", TimeoutError, 1, 3),
        ("score", SystemExit, 1, 3),
        ("read", KeyError, 1, 3),
        ("metrics", ZeroDivisionError, 1, 3),
        ("check", ValueError, 1, 3),
        ("check", ValueError, 9, 3),  # For the transcript, after the metrics' eight calls
        ("method hook", RuntimeError, 1, 4),
        ("read", OSError, 9, 4),  # In the validation
    ],
)
def test_any_exception_keeps_the_last_step(llama, tmp_path, whole, place, error, call, saved):
    with pytest.raises(error, match="no verdict"):
        fit(tmp_path, llama, Fault(place, error, call))
    assert tiny.checkpoint(tmp_path)["global_step"] == saved
    if saved == 3:
        fit(tmp_path, llama, Fault())
        assert tiny.folder_contents(tmp_path) == whole
    else:
        assert (tmp_path / "transcripts/train-000004.jsonl").exists()
        fit(tmp_path, llama, Fault())
        rows = tiny.folder_contents(tmp_path)[0]
        assert (list(rows), rows[4]) == (list(whole[0]), whole[0][4])


@contextmanager
def files_limited_to(size):
    """The system refuses a write part of the way through, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    ("writer", "name", "call"),
    [
        ("policies.adapters.save_file", "adapters/a", -1),
        ("policies.adapters.save_file", "best/a", 1),
        ("training.callbacks.transcripts.Transcripts._write", "train-000003.jsonl", 4),
    ],
)
def test_a_full_disk_names_the_file(llama, tmp_path, whole, monkeypatch, writer, name, call):
    target = f"lightning_cohort.{writer}"
    write, calls = pkgutil.resolve_name(target), []

    def limited(*args, **kwargs):
        calls.append(args)
        if len(calls) != call and not (call < 0 and "adapters" in args[1].parts):
            return write(*args, **kwargs)
        with files_limited_to(100):
            return write(*args, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(target, limited)
        with pytest.raises(CohortError, match=f"{name}: .*File too large.*Free some space"):
            fit(tmp_path, llama, Fault())
    assert not list(tmp_path.rglob("*.partial"))
    assert call < 4 or tiny.checkpoint(tmp_path)["global_step"] == 2
    fit(tmp_path, llama, Fault())
    assert tiny.folder_contents(tmp_path) == whole


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_run_goes_on_without_tensorboard(llama, tmp_path, whole, monkeypatch, capsys):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    class FillDisk(Callback):
        def on_train_start(self, *_):
            monkeypatch.setattr(RecordWriter, "write", full)

    fit(tmp_path, llama, Fault(), FillDisk())
    assert tiny.folder_contents(tmp_path) == whole
    assert capsys.readouterr().err.count("tensorboard: No space left") == 1


@pytest.fixture(scope="module")
def one_step(llama, tmp_path_factory):
    folder = tmp_path_factory.mktemp("one_step")
    tiny.fit(folder, {"a": llama}, steps=1, data={"val": tiny.problems(2)})
    return folder


@pytest.fixture
def run(one_step, tmp_path):
    return shutil.copytree(one_step, tmp_path / "run")


def test_every_command_refuses_a_checkpoint_with_zeroed_bytes(run, capsys):
    path = run / "checkpoints/last.ckpt"
    tensor = next(iter(tiny.checkpoint(run)["state_dict"].values())).numpy().tobytes()
    path.write_bytes(path.read_bytes().replace(tensor[:256], bytes(256), 1))
    assert not next(iter(tiny.checkpoint(run)["state_dict"].values())).flatten()[:64].any()
    (run / "new.txt").write_text("Why?\n")
    before, last = snapshot(run), [f"--config={run}/config.yaml", "--ckpt_path=last"]
    for command in (
        ["fit", *last],
        ["validate", *last],
        ["predict", *last, f"--questions={run}/new.txt"],
        ["export", str(run), f"--output={run}/out"],
    ):
        with pytest.raises(SystemExit):
            main(command)
        assert f"{path} is damaged" in capsys.readouterr().err
    assert snapshot(run) == before


def test_damage_anywhere_is_refused_or_harmless(tmp_path):
    path, stored = tmp_path / "last.ckpt", {"step": 7, "weights": torch.arange(1.0, 200)}
    torch.save(stored, path)
    clean = path.read_bytes()
    for start in range(0, len(clean), 7):
        for damaged in (clean[:start], clean[:start] + bytes(16) + clean[start + 16 :]):
            path.write_bytes(damaged)
            with suppress(CohortError):
                tiny.assert_identical(read_checkpoint(path), stored)


def test_an_archive_without_torchs_crcs_is_read(tmp_path):
    class Zipped(TorchCheckpointIO):
        def load_checkpoint(self, path, **_):
            with zipfile.ZipFile(path) as archive:
                return {"step": int(archive.read("step"))}

    with zipfile.ZipFile(path := tmp_path / "last.ckpt", "w") as archive:
        archive.writestr("step", "7")
    assert read_checkpoint(path, Zipped()) == {"step": 7}
    with torch.utils.serialization.config.patch({"save.compute_crc32": False}):
        torch.save({"step": 7}, path)
    assert read_checkpoint(path) == {"step": 7}


@pytest.mark.parametrize("text", ["", '{"step": 1, "accu', "[]", '{"step": 1, "accuracy": null}'])
def test_a_damaged_score_never_costs_the_best_adapter(run, text, capsys):
    (run / "best/a/score.json").write_text(text)
    longer = ["--ckpt_path=last", "--trainer.max_steps=2", "--model.allow_changes=[max_steps]"]
    before, resume = snapshot(run), ["fit", f"--config={run}/config.yaml", *longer]
    for command in (resume, ["export", str(run), "--best", f"--output={run}/out"]):
        with pytest.raises(SystemExit):
            main(command)
        assert "best/a/score.json is damaged" in capsys.readouterr().err
    assert snapshot(run) == before
    (run / "best/a").rename(run / "kept")
    main(resume)
    assert list(read_metrics(run / "metrics.csv")) == [0, 1, 2]


@pytest.mark.parametrize("name", ["metrics.csv", "metrics.jsonl"])
def test_a_torn_metrics_file_is_reported_exported_and_resumed(run, name):
    os.truncate(run / name, (run / name).stat().st_size - 30)
    main(["report", str(run)])
    main(["export", str(run), f"--output={run}/out"])
    main(["fit", f"--config={run}/config.yaml", "--ckpt_path=last"])
    assert "train/a/reward" in read_metrics(run / "metrics.csv")[1]
