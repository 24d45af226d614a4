"""What TensorBoard, W&B and MLflow get, read back with their own libraries, offline."""

import json
from importlib import import_module
from pathlib import Path
from xml.etree import ElementTree

import pytest
from lightning.pytorch.callbacks import LearningRateMonitor
from lightning.pytorch.loggers import CSVLogger, MLFlowLogger, WandbLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugin_util import markdown_to_safe_html

from lightning_cohort import Episode, Method, Request
from lightning_cohort.core.masking import register_environment
from lightning_cohort.run.metrics_file import read_metrics
from lightning_cohort.training import loggers
from tests import tiny

KEY = "a-made-up-key"
MARKUP = "# 2*3*4 | ![x](x.png)\n\n<img src=x></table> &lt;"
REPLIES = [f"{MARKUP}\x1b {KEY}", "middling", "start " + "and on " * 300 + "end"]
EXPECTED = MARKUP + r"\x1b ${oc.env:KEY}"


class Awkward(Method):
    def rollout(self, problems, generate):
        requests = [
            [Request(p, x, demonstration=t) for p in "ab" for t in REPLIES] for x in problems
        ]
        return [Episode(own[0].problem, [turn for [turn] in generate(own)]) for own in requests]

    def score(self, episodes):
        for episode in episodes:
            for number, turn in enumerate(episode.turns):
                turn.reward = 1 - number % 3 / 2


@pytest.fixture(scope="module")
def run(roomy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("loggers")
    variables = {f"WANDB_{kind}_DIR": folder / kind for kind in ("CONFIG", "DATA", "CACHE")}
    variables |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "KEY": KEY}
    variables |= {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_ALLOW_FILE_STORE": "true"}
    variables |= {"WANDB_CONSOLE": "off", "MLFLOW_TRACKING_URI": (folder / "mlruns").as_uri()}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, str(value))
        register_environment("${oc.env:KEY}", KEY, "model.key")
        wandb = WandbLogger(save_dir=folder)
        mlflow = MLFlowLogger(tracking_uri=variables["MLFLOW_TRACKING_URI"])
        options = {"method": Awkward(), "task": tiny.FirstByte()}
        options["data"] = {"val": tiny.problems(2), "batch_size": 5}
        try:
            policies = dict.fromkeys("ab", roomy)
            tiny.fit(folder / "run", policies, trainer={"logger": [wandb, mlflow]}, **options)
            summary, files = set(wandb.experiment.summary.keys()), Path(wandb.experiment.dir)
        finally:
            import_module("wandb").teardown()
        yield {"folder": folder / "run", "summary": summary, "files": files, "mlflow": mlflow}


def rows_of(page):
    """The replies of an HTML table, whose text must have become no element."""
    table = page[page.index("<table>") :].replace("<br>", "\n").replace("&nbsp;", " ")
    cells = [cell for [cell] in ElementTree.fromstring(table).iter("tr")]
    assert {inner.tag for cell in cells for inner in cell} == {"strong"}
    return [
        dict(fact.split(": ", 1) for fact in facts.text.split(" · "))
        | {"prompt": prompt.text, "reply": reply[0].tail}
        for facts, prompt, reply in zip(cells[::3], cells[1::3], cells[2::3], strict=True)
    ]


def assert_the_sample(rows):
    assert [row["policy"] for row in rows] == ["a", "b"] * 8  # Of 30 replies
    assert [float(row["reward"]) for row in rows] == [1, 1, 0, 0] * 4
    assert rows[0]["reply"] == EXPECTED and "What is" in rows[0]["prompt"]
    long = rows[2]["reply"]
    assert len(long) == 2000 and long.startswith("start") and long.endswith("end")


def assert_charts(names):
    assert {"val/a/accuracy", "time/tokens_per_second", "memory/peak_gb"} <= set(names)
    assert not [name for name in names if name.endswith(("_low", "_high"))]


@pytest.mark.slow
def test_tensorboard(run):
    events = EventAccumulator(str(run["folder"] / "tensorboard")).Reload()
    train, val = (events.Tensors(f"replies/{stage}/text_summary") for stage in ("train", "val"))
    assert [[event.step for event in each] for each in (train, val)] == [[1, 2], [0, 2]]
    assert_the_sample(rows_of(markdown_to_safe_html(train[0].tensor_proto.string_val[0])))
    assert_charts(events.Tags()["scalars"])
    assert "val/a/accuracy_low" in (run["folder"] / "metrics.csv").read_text()


@pytest.mark.slow
def test_wandb(run):
    tables = {"train": [], "val": []}
    for stage, found in tables.items():
        for path in sorted(run["files"].glob(f"media/table/replies/{stage}_*")):
            table = json.loads(path.read_text())
            found.append([dict(zip(table["columns"], row, strict=True)) for row in table["data"]])
    assert [sorted(rows[0]["step"] for rows in each) for each in tables.values()] == [
        [1, 2],
        [0, 2],
    ]
    for rows in tables["train"]:
        assert_the_sample(rows)
    assert_charts(run["summary"])


@pytest.mark.slow
def test_mlflow(run, tmp_path):
    client, name = run["mlflow"].experiment, run["mlflow"].run_id
    folder = Path(client.download_artifacts(name, "replies", tmp_path))
    pages = sorted(str(path.relative_to(folder)) for path in folder.glob("*/*"))
    steps = [("train", 1), ("train", 2), ("val", 0), ("val", 2)]
    assert pages == [f"{stage}/step-00000{step}.html" for stage, step in steps]
    assert_the_sample(rows_of((folder / pages[1]).read_text()))
    assert_charts(client.get_run(name).data.metrics)


def test_replies_can_be_kept_from_the_loggers(llama, tmp_path):
    tiny.fit(tmp_path, {"a": llama}, steps=1, trainer={"log_replies": False})
    tags = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Tags()
    assert tags["scalars"] and not tags["tensors"]


@pytest.mark.parametrize("pause", [0.0, 1000.0])
def test_a_failing_logger_costs_one_warning(llama, tmp_path, capsys, monkeypatch, pause):
    class Failing(CSVLogger):
        def log_metrics(self, metrics, step=None):
            calls.append(step)
            raise ConnectionError("the server is down")

        def finalize(self, status):
            raise ConnectionError("the server is down")

    monkeypatch.setattr(loggers, "_FIRST_PAUSE_SECONDS", pause)
    calls, logger = [], Failing(tmp_path)
    trainer = {"logger": logger, "callbacks": [LearningRateMonitor()]}
    tiny.fit(tmp_path / "run", {"a": llama}, trainer=trainer)
    assert capsys.readouterr().err.count("Cannot write to Failing: the server is down") == 1
    assert tiny.checkpoint(tmp_path / "run")["global_step"] == 2
    assert "train/a/reward" in read_metrics(tmp_path / "run/metrics.csv")[2]
    assert (len(calls) == 1) if pause else (2 in calls)
    assert "log_metrics" not in vars(logger)
