import itertools
import os
import random
from types import SimpleNamespace

import psutil
import pytest

from lightning_cohort import CohortError
from lightning_cohort.run.metrics_file import read_metrics
from lightning_cohort.training.health import DeclineWarnings
from lightning_cohort.training.metrics_logger import MetricsFile

TRAIN = {"time/step": 2.5, "train/é/lr": 1.5e-05}
VAL = {"val/é/accuracy": 0.25, "val/é/accuracy_high": 0.5, "val/é/accuracy_low": 0.125}
ROWS = {0: VAL, 1: TRAIN, 2: TRAIN | VAL}


@pytest.fixture
def path(tmp_path):
    logger = MetricsFile(tmp_path / "metrics.csv", 0)
    for step, metrics in ((0, VAL), (1, TRAIN), (2, TRAIN), (2, VAL)):
        logger.log_metrics(metrics, step)
    return tmp_path / "metrics.csv"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(("delimiter", "point"), [",.", ";,", ";.", "\t,"])
@pytest.mark.parametrize("end", ["\r\n", "\n", "\r"])
def test_a_spreadsheets_copy_resumes_to_the_same_bytes(path, encoding, delimiter, point, end):
    clean = path.read_bytes()
    text = path.read_text(encoding="utf-8").replace("e-05", "E-05") + ",,,,,\n"
    text = text.replace("05,,,", "05").replace(",", delimiter).replace(".", point)
    path.write_bytes(text.replace("\n", end).encode(encoding))
    assert MetricsFile(path, 2).rows == ROWS
    assert path.read_bytes() == clean


@pytest.mark.parametrize("padding", [b"", b"\0" * 64])
def test_a_file_cut_at_any_byte_keeps_its_whole_rows(path, padding, capsys):
    clean = path.read_bytes()
    for size in range(len(clean)):
        path.write_bytes(clean[:size] + padding)
        rows = read_metrics(path)
        assert all(rows[n] == ROWS[n] for n in range(clean[:size].count(b"\n") - 1))
        # A cut within a row's last number leaves a shorter number, and only a warning can tell.
        is_in_last_number = clean[:size].endswith((b"0.5,0", b"0.5,0.1", b"0.5,0.12"))
        for step, row in rows.items():
            assert is_in_last_number or row.items() <= ROWS[step].items()
            assert row.keys() >= VAL.keys() or not row.keys() & VAL.keys()
    warnings = capsys.readouterr().err
    assert "line 4 is cut short" in warnings
    assert "line 4 has no line end" in warnings


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1,2.5", "1,#NAME?", "line 3 is damaged.*#NAME"),
        ("1,2.5", "1,2,5,1,1,1", "line 3 is damaged.*more cells"),
        ("1,2.5", ",2.5", "line 3 is damaged.*no step"),
        ("step,time", "epoch,time", "no `step` column"),
    ],
)
def test_other_damage_names_the_line_and_changes_nothing(path, old, new, message):
    path.write_bytes(damaged := path.read_bytes().replace(old.encode(), new.encode()))
    with pytest.raises(CohortError, match=rf"metrics\.csv.*{message}.*move the file away"):
        MetricsFile(path, 2)
    assert path.read_bytes() == damaged


def test_any_order_of_steps_gives_one_sorted_row_each(tmp_path):
    path, choose = tmp_path / "metrics.csv", random.Random(0)
    logger, expected = MetricsFile(path, 0), {}
    for number in range(200):
        step, metrics = choose.randrange(30), {choose.choice("abcde"): choose.choice([1, 0.125])}
        logger.log_metrics(metrics, step)
        expected.setdefault(step, {}).update(metrics)
        assert list(read_metrics(path).items()) == sorted(expected.items())
        assert len(path.read_bytes().splitlines()) == 1 + len(expected)
        if number % 50 == 0:  # A spreadsheet saves it during the run.
            path.write_text(path.read_text().replace(",", ";"), encoding="utf-8-sig")


@pytest.mark.skipif(not psutil.LINUX, reason="it counts Linux's read and write calls.")
def test_the_bytes_read_and_written_for_a_step_do_not_grow(tmp_path):
    def cost(steps):
        path = tmp_path / f"{steps}.csv"
        columns = ",".join([*TRAIN, *VAL, "own"])
        rows = "".join(f"{n},1,1,1,1,1,1\n" for n in range(steps))
        path.write_text(f"step,{columns}\n{rows}", encoding="utf-8")
        logger, before = MetricsFile(path, steps), psutil.Process().io_counters()
        logger.log_metrics(TRAIN, steps)
        logger.log_metrics({"own": 2}, steps - 1)  # Lightning gives a callback's logs this number.
        logger.log_metrics(VAL, steps)
        after = psutil.Process().io_counters()
        return after.write_chars + after.read_chars - before.write_chars - before.read_chars

    assert 0 < cost(20_000) < cost(10) + 100


def test_a_decline_warning_reads_only_the_new_row():
    class Row(dict):
        reads = 0

        def __contains__(self, key):
            Row.reads += 1
            return super().__contains__(key)

    rows, costs = {}, []
    callback = DeclineWarnings(rows)
    for step in range(100):
        rows[step], Row.reads = Row(VAL), 0
        module = SimpleNamespace(completed_steps=step, cohort=SimpleNamespace(policies=["é"]))
        callback.on_validation_end(None, module)
        costs.append(Row.reads)
    assert 0 < costs[0] == costs[-1]


def test_a_kill_while_a_row_is_extended_loses_nothing(path, monkeypatch):
    """The kill comes at each fsync in turn, and tears an append that had not yet been synced."""
    for moment in range(2):
        logger = MetricsFile(path, 2)
        logger.log_metrics(TRAIN, 3)
        calls, whole = itertools.count(), path.read_bytes()

        def kill(_, moment=moment, calls=calls):
            if next(calls) == moment:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(os, "fsync", kill)
            logger.log_metrics(VAL, 3)
        if path.read_bytes() != whole:
            os.truncate(path, whole.rindex(b"3,2.5") + 1)
        assert MetricsFile(path, 3).rows[3].items() >= TRAIN.items()
        assert list(path.parent.iterdir()) == [path]
