import json

import pytest
from lightning import Callback
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lightning_cohort import CohortError, Problem
from lightning_cohort.methods import TTRL
from lightning_cohort.run.metrics_file import read_metrics
from lightning_cohort.tasks import Task
from tests import tiny


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_what_a_run_leaves(pair, tmp_path, capsys):
    tiny.fit(
        tmp_path, pair, steps=3, data={"val": tiny.problems(3)}, trainer={"val_check_interval": 2}
    )
    assert {path.name for path in tmp_path.glob("[!.]*")} == {
        "conditions.json",
        *("adapters", "best", "checkpoints", "metrics.csv", "tensorboard", "transcripts"),
        *("config.yaml", "data", "scores", "status.json", "metrics.jsonl", "warnings.jsonl"),
    }
    rows = read_metrics(tmp_path / "metrics.csv")
    assert [n for n, row in rows.items() if "val/b/accuracy_high" in row] == [0, 2, 3]
    assert [n for n, row in rows.items() if "time/step" in row] == [1, 2, 3]
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("train/a/reward")
    assert [(e.step, e.value) for e in events] == [
        (n, pytest.approx(rows[n]["train/a/reward"])) for n in (1, 2, 3)
    ]
    with (tmp_path / "transcripts/train-000003.jsonl").open() as file:
        rewards = [line["reward"] for line in map(json.loads, file) if line["policy"] == "a"]
    assert sum(rewards) / 8 == pytest.approx(rows[3]["train/a/reward"])
    _, header, *table = capsys.readouterr().out.splitlines()
    assert header.split()[3:7] == ["step", "0", "step", "3"]
    assert [line.split()[:3] for line in table[:2]] == [[x, "accuracy", "greedy"] for x in "ab"]


@pytest.mark.slow
def test_an_earlier_run_is_never_touched(pair, tmp_path):
    tiny.fit(tmp_path / "one", pair)
    tiny.fit(tmp_path / "two", pair)
    before = snapshot(tmp_path)
    for start in (None, str(tmp_path / "two/checkpoints/last.ckpt")):
        with pytest.raises(CohortError, match=r"--ckpt_path last.*default_root_dir"):
            tiny.fit(tmp_path / "one", pair, ckpt_path=start)
    assert snapshot(tmp_path) == before
    (tmp_path / "one/checkpoints/last.ckpt").unlink()
    with pytest.raises(CohortError, match="no checkpoints/last"):
        tiny.fit(tmp_path / "one", pair, ckpt_path="last")


def test_a_live_run_keeps_its_folder(pair, tmp_path):
    class Intruder(Callback):
        def on_train_batch_end(self, *_):
            with pytest.raises(CohortError, match="Another run is writing") as self.refusal:
                tiny.fit(tmp_path, pair, ckpt_path="last")

    intruder = Intruder()
    tiny.fit(tmp_path, pair, steps=1, trainer={"callbacks": [intruder]})
    assert intruder.refusal.value


def test_last_with_nothing_saved_starts_at_step_zero(pair, tmp_path):
    assert len(tiny.fit(tmp_path, pair, ckpt_path="last")[1].batches) == 2


def test_each_run_without_a_folder_gets_a_new_one(pair, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        tiny.fit(None, pair, steps=1)
    assert len(list(tmp_path.glob("runs/*/checkpoints/last.ckpt"))) == 2
    with pytest.raises(CohortError, match="default_root_dir runs/"):
        tiny.fit(None, pair, ckpt_path="last")


def test_a_run_can_branch_into_a_new_folder(pair, tmp_path):
    tiny.fit(tmp_path / "one", pair)
    start = str(tmp_path / "one/checkpoints/last.ckpt")
    tiny.fit(tmp_path / "two", pair, steps=3, ckpt_path=start, allow_changes=["max_steps"])
    assert list(read_metrics(tmp_path / "two/metrics.csv")) == [3]


def test_without_labels_there_are_snapshots_and_no_best(pair, tmp_path, capsys):
    data = {"val": tiny.problems(2, labeled=False)}
    tiny.fit(tmp_path, pair, steps=4, data=data, trainer={"val_check_interval": 2})
    assert len(list(tmp_path.glob("snapshots/step-00000[24]/[ab]/adapter_config.json"))) == 4
    assert not (tmp_path / "best").exists()
    assert "Accuracy is unknown" in capsys.readouterr().out


class Collapsing(Task, Callback):
    """Reads mixed answers, then right ones after step 1, then the same one whatever is asked."""

    step = 0

    def on_train_batch_end(self, trainer, pl_module, *_):
        self.step = trainer.global_step
        if self.step == 1:
            self.peak = {k: v.clone() for k, v in pl_module.state_dict().items()}

    def extract(self, text, problem):
        if self.step == 0:
            return str(ord(text[0]) % 3)
        return problem.question if self.step == 1 and ord(text[0]) % 4 else "42"

    extract_unfinished = extract


def test_a_collapse_is_called_out_and_its_reward_does_not_pick_the_best(llama, tmp_path, capsys):
    task, problems = Collapsing(), [Problem(str(n), str(n)) for n in range(16)]
    _, run = tiny.fit(
        tmp_path,
        {"a": {"model": llama}},
        steps=8,
        method=TTRL(5),
        task=task,
        data={"train": problems, "val": problems[:6], "batch_size": 8},
        trainer={"val_check_interval": 1, "callbacks": [task]},
    )
    rewards = run.metric("train/a/reward")
    assert rewards[-1] > rewards[0]
    assert json.loads((tmp_path / "best/a/score.json").read_text())["step"] == 1
    best = load_file(tmp_path / "best/a/adapter_model.safetensors")
    tiny.assert_identical({f"a/adapter/{key}": value for key, value in best.items()}, task.peak)
    warnings = capsys.readouterr().err
    assert warnings.count("may have collapsed") == 1
    assert "were '42'" in warnings
    assert "cut off by the token limit" in warnings
