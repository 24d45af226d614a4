"""What TensorBoard, W&B and MLflow get, read back with their own libraries, offline."""

import json
import socket
from importlib import import_module
from pathlib import Path
from xml.etree import ElementTree

import pytest
from lightning import Callback
from lightning.pytorch.callbacks import LearningRateMonitor
from lightning.pytorch.loggers import CSVLogger, MLFlowLogger, WandbLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugin_util import markdown_to_safe_html

from lightning_cohort import CohortError, Episode, Method, Request
from lightning_cohort.core.masking import register_environment
from lightning_cohort.recipe.parsed import Recipe
from lightning_cohort.rollout.sampler import Sampler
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


def stay_offline(patch, folder):
    variables = {f"WANDB_{kind}_DIR": folder / kind for kind in ("CONFIG", "DATA", "CACHE")}
    variables |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "KEY": KEY}
    variables |= {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_ALLOW_FILE_STORE": "true"}
    variables |= {"WANDB_CONSOLE": "off", "MLFLOW_TRACKING_URI": (folder / "mlruns").as_uri()}
    for name, value in variables.items():
        patch.setenv(name, str(value))
    return variables["MLFLOW_TRACKING_URI"]


def end_wandb():
    import_module("wandb").finish()
    import_module("wandb").teardown()


@pytest.fixture
def store(monkeypatch, tmp_path):
    return stay_offline(monkeypatch, tmp_path)


@pytest.fixture(scope="module")
def run(roomy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("loggers")
    with pytest.MonkeyPatch.context() as patch:
        store = stay_offline(patch, folder)
        register_environment("${oc.env:KEY}", KEY, "model.key")
        wandb = WandbLogger(save_dir=folder)
        mlflow = MLFlowLogger(tracking_uri=store)
        options = {"method": Awkward(), "task": tiny.FirstByte()}
        options["data"] = {"val": tiny.problems(2), "batch_size": 5}
        try:
            policies = dict.fromkeys("ab", roomy)
            tiny.fit(folder / "run", policies, trainer={"logger": [wandb, mlflow]}, **options)
            summary, files = set(wandb.experiment.summary.keys()), Path(wandb.experiment.dir)
        finally:
            end_wandb()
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
    assert 2 in calls and (len(calls) == 3 or not pause)  # The first, and two tries at the end
    assert "log_metrics" not in vars(logger)


@pytest.mark.slow
def test_a_logger_that_is_down_is_refused_before_the_models_load(
    llama, tmp_path, store, monkeypatch
):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.delattr(Sampler, "running")
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        down = MLFlowLogger(tracking_uri=f"http://127.0.0.1:{refusing.getsockname()[1]}")
        up = MLFlowLogger(tracking_uri=store)
        with pytest.raises(CohortError, match=r"^trainer\.logger: MLFlowLogger cannot start: API"):
            tiny.fit(tmp_path / "run", {"a": llama}, trainer={"logger": [up, down]})
    assert up.experiment.get_run(up.run_id).info.status == "FAILED"
    assert not (tmp_path / "run/config.yaml").exists()


@pytest.mark.slow
@pytest.mark.parametrize("is_list", [False, True])
def test_a_recipes_logger_that_cannot_be_built_is_named(is_list, store):
    logger = {"class_path": "MLFlowLogger", "init_args": {"tracking_uri": "nosuch://store"}}
    recipe = Recipe([f"--trainer.logger={json.dumps([logger] if is_list else logger)}"])
    with pytest.raises(CohortError, match=r"^trainer\.logger: MLFlowLogger cannot start: .*nosuch"):
        recipe.trainer()


@pytest.mark.slow
def test_wandb_gets_the_metrics_though_its_tables_fail(llama, tmp_path, store, capsys):
    (tmp_path / "DATA").write_text("a file, where W&B wants its staging folder")
    logger = WandbLogger(save_dir=tmp_path)
    try:
        tiny.fit(tmp_path / "run", {"a": llama}, trainer={"logger": logger})
        assert logger.experiment.summary["trainer/global_step"] == 2
    finally:
        end_wandb()
    printed = capsys.readouterr().err
    assert "Cannot write replies to WandbLogger" in printed and "trainer.log_replies" in printed
    assert "Cannot write to WandbLogger" not in printed


@pytest.mark.slow
def test_mlflow_gets_what_it_missed_and_its_run_ends(llama, tmp_path, store):
    class Outage(Callback):
        def on_train_batch_start(self, trainer, *_):
            logger.is_down = trainer.global_step == 1

    class Flaky(MLFlowLogger):
        is_down = False

        def log_metrics(self, metrics, step=None):
            if self.is_down:
                raise ConnectionError("the server is down")
            super().log_metrics(metrics, step)

    trainer = {"logger": (logger := Flaky(tracking_uri=store)), "callbacks": [Outage()]}
    data = {"val": tiny.problems(2)}
    tiny.fit(tmp_path / "run", {"a": llama}, steps=3, data=data, trainer=trainer)
    for key, steps in {"train/a/reward": [1, 2, 3], "val/a/accuracy": [0, 3]}.items():
        assert [x.step for x in logger.experiment.get_metric_history(logger.run_id, key)] == steps
    assert logger.experiment.get_run(logger.run_id).info.status == "FINISHED"


def test_the_pause_doubles_until_a_success_and_the_queue_is_bounded(monkeypatch):
    def write(row):
        tried.append(row)
        if is_down or row == "refused":
            raise OSError
        sent.append(row)

    monkeypatch.setattr(loggers, "time", type("Clock", (), {"monotonic": lambda: now}))
    monkeypatch.setattr(loggers, "_MAX_UNSENT", 50)
    guard = loggers.Guard("to a logger")
    for start in (1000, 2000):
        sent, times = [], []
        for now in range(start, start + 211):
            tried, is_down = [], now < start + 100
            guard.queue(write, now)
            times += [now - start] * bool(tried)
        assert times == [0, 30, 90, 210] and sent == [*range(start + 161, start + 211)]
    sent = []
    for row in ("refused", "refused", 1, 2):
        guard.queue(write, row)
    guard.finish(write, "end")
    assert sorted(sent[:-1]) == [1, 2] and sent[-1] == "end"


def test_a_logger_that_saves_itself_gets_each_row_once(tmp_path):
    logger = CSVLogger(tmp_path, flush_logs_every_n_steps=1)
    with loggers.guarded(logger, "to a file"):
        logger.log_metrics({"x": 5}, step=1)
    assert Path(logger.log_dir, "metrics.csv").read_text().split() == ["step,x", "1,5"]


def test_a_row_is_not_lost_if_the_logger_comes_up_between_two_tries():
    def write(row):
        if outages:
            raise outages.pop()
        sent.append(row)

    guard, outages, sent = loggers.Guard("to a logger"), [OSError(), OSError()], []
    for row in range(3):
        guard.queue(write, row)
    guard.finish(write, "end")
    assert sent == [2, 0, 1, "end"]
