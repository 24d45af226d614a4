import csv
import random
from types import SimpleNamespace

import psutil
import pytest

from lightning_cohort import CohortError
from lightning_cohort.run.folder import RunFolder
from lightning_cohort.run.metrics_file import read_metrics
from lightning_cohort.run.migrate.folders import best_logged_team
from lightning_cohort.training.callbacks.health import DeclineWarnings
from lightning_cohort.training.metrics_logger import MetricsFile

TRAIN = {"time/step": 2.5, "train/é/lr": 1.5e-05}
VAL = {"val/é/accuracy": 0.25, "val/é/accuracy_high": 0.5, "val/é/accuracy_low": 0.125}
ROWS = {0: VAL, 1: TRAIN, 2: TRAIN | VAL}


@pytest.fixture
def path(tmp_path):
    logger = MetricsFile(tmp_path / "metrics.csv", 0)
    for step, metrics in ((0, VAL), (1, TRAIN), (2, TRAIN), (2, VAL)):
        logger.log_metrics(metrics, step)
    logger.finalize("success")
    return tmp_path / "metrics.csv"


@pytest.fixture
def old_path(path):
    """A folder of an earlier release has only the CSV."""
    path.with_suffix(".jsonl").unlink()
    return path


def csv_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        rows = [{k: float(v) for k, v in row.items() if v} for row in csv.DictReader(file)]
    return [(row.pop("step"), row) for row in rows]


def test_a_record_cut_at_any_byte_keeps_its_whole_lines_and_takes_more(path):
    record = path.with_suffix(".jsonl")
    clean = record.read_bytes()
    states = [{}, {0: VAL}, {0: VAL, 1: TRAIN}, {0: VAL, 1: TRAIN, 2: TRAIN}]
    for size in range(len(clean)):
        record.write_bytes(clean[:size] + b"\0" * (size % 2))  # A power cut can leave zeros.
        expected = states[clean[:size].count(b"\n")]
        assert read_metrics(path) == expected
        if size % 20 == 0:
            MetricsFile(path, 2).log_metrics(TRAIN, 3)
            assert read_metrics(path) == dict(csv_rows(path)) == expected | {3: TRAIN}


def test_a_resume_from_an_earlier_step_drops_the_later_ones(path):
    MetricsFile(path, 1).log_metrics({"new": 1}, 2)
    assert read_metrics(path) == dict(csv_rows(path)) == {0: VAL, 1: TRAIN, 2: {"new": 1}}


def test_nothing_that_is_done_to_the_csv_changes_the_record(path):
    clean = path.read_bytes()
    path.write_text("step;time/step\n1;#NAME?\n")
    assert read_metrics(path) == MetricsFile(path, 2).rows == ROWS
    assert path.read_bytes() == clean


@pytest.mark.parametrize("line", ["{", "[]", '{"loss": 1}', '{"step": 1, "loss": "high"}'])
def test_a_damaged_record_names_the_line(path, line):
    with path.with_suffix(".jsonl").open("a") as file:
        print(line, file=file)
    with pytest.raises(CohortError, match=r"metrics\.jsonl, line 5 is damaged. Remove that line"):
        MetricsFile(path, 2)


def test_the_logged_means_rank_the_teams_of_a_run_with_no_scores(capsys):
    rows = {2: {"val/a/f1": 0.1, "val/b/f1": 0.2}, 4: {"val/a/f1": 0.4, "val/b/f1": 0.3}}
    cases = [(1, 1), (3, 1), (4, 1), (4, -1)]
    found = [best_logged_team(rows, step, "abc", "f1", sign) for step, sign in cases]
    assert found == [None, "b", "a", "b"]
    assert capsys.readouterr().err.count("by the logged f1") == 3


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(("delimiter", "point"), [",.", ";,", ";.", "\t,"])
@pytest.mark.parametrize("end", ["\r\n", "\n", "\r"])
def test_a_spreadsheets_copy_resumes_to_the_same_bytes(old_path, encoding, delimiter, point, end):
    path, clean = old_path, old_path.read_bytes()
    text = path.read_text(encoding="utf-8").replace("e-05", "E-05") + ",,,,,\n"
    text = text.replace("05,,,", "05").replace(",", delimiter).replace(".", point)
    path.write_bytes(text.replace("\n", end).encode(encoding))
    assert MetricsFile(path, 2).rows == ROWS
    assert path.read_bytes() == clean
    path.unlink()
    assert read_metrics(path) == ROWS


@pytest.mark.parametrize("padding", [b"", b"\0" * 64])
def test_a_file_cut_at_any_byte_keeps_its_whole_rows(old_path, padding, capsys):
    path, clean = old_path, old_path.read_bytes()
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
def test_other_damage_names_the_line_and_changes_nothing(old_path, old, new, message):
    path = old_path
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
        shown = {}
        for step, row in csv_rows(path):
            shown.setdefault(step, {}).update(row)
        assert shown == expected
        if number % 50 == 0:  # A spreadsheet saves it during the run.
            path.write_text(path.read_text().replace(",", ";"), encoding="utf-8-sig")
    logger.finalize("success")
    assert csv_rows(path) == sorted(expected.items())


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

    assert 0 < cost(20_000) < cost(2000) + 100  # Both are larger than a read buffer.


def test_a_decline_warning_reads_only_the_new_row(tmp_path):
    class Row(dict):
        reads = 0

        def __contains__(self, key):
            Row.reads += 1
            return super().__contains__(key)

    rows, costs = {}, []
    callback = DeclineWarnings(RunFolder(tmp_path), rows)
    for step in range(100):
        rows[step], Row.reads = Row(VAL), 0
        module = SimpleNamespace(completed_steps=step, cohort=SimpleNamespace(local_policies=["é"]))
        callback.on_validation_end(None, module)
        costs.append(Row.reads)
    assert 0 < costs[0] == costs[-1]
