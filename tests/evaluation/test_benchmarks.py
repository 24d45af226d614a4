import json
from statistics import fmean

import numpy as np
import pytest
import yaml
from scipy import stats

from lightning_cohort import (
    CohortDataModule,
    CohortError,
    CohortModule,
    CohortTrainer,
    Episode,
    Problem,
)
from lightning_cohort.cli import main
from lightning_cohort.data.held_out import HeldOutSet
from lightning_cohort.evaluation.held_out import HeldOutScores, all_metrics
from lightning_cohort.evaluation.intervals import mean_interval
from lightning_cohort.run.metrics_file import read_metrics
from lightning_cohort.tasks import BenchFormTask, RatingTableTask, ShardsTask
from tests import tiny


@pytest.mark.parametrize("count", [2, 3, 4, 6, 30])
def test_the_interval_of_a_mean_is_scipys(count):
    values = [n**2 % 7 for n in range(count)]
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert mean_interval(values)[1:] == pytest.approx(expected, abs=0.02)


def test_the_sum_counts_each_transfer_task_once():
    def scored(name, task, accuracy):
        scores = HeldOutScores(HeldOutSet([], task, 1, name=name))
        for n in range(4):
            problem = Problem("", id=str(n), fields={"game": {"table": n}})
            scores.update(Episode(problem, finals={"a": []}, scores={"accuracy": accuracy}))
        return scores

    sets = [("x", BenchFormTask(), 0.25), ("y", BenchFormTask(), 0.75), ("z", ShardsTask(), 0.25)]
    metrics = all_metrics([scored(*s) for s in (*sets, ("games", RatingTableTask(), 1))])
    assert metrics["transfer/a/sum_low"] < metrics["transfer/a/sum"] == 75


def test_several_sets_and_a_paired_gain(roomy, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, count in (("train", 4), ("parity", 12)):
        rows = [
            {"question": f"{n}  ?" if name == "train" else f"{n}?", "answer": 1}
            for n in range(count)
        ]
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    benchmarks = {
        "parity": {"source": "parity.jsonl", "samples": 3},
        "sums": {
            "source": {"generator": "arithmetic", "split": "test", "size": 2},
            "task": "MathTask",
        },
        "shards": {
            "source": {"generator": "shards", "size": 2},
            "task": {"class_path": "ShardsTask", "init_args": {"rounds": 1}},
            "max_new_tokens": 2,
        },
        "games": {"source": tiny.GAMES, "task": "RatingTableTask", "samples": 1},
    }
    recipe = {
        "trainer": {"max_steps": 3, "default_root_dir": "run", "accelerator": "cpu"},
        "model": {
            "policies": {"a": {"model": roomy}},
            "method": {"class_path": "GRPO"},
            "task": {"class_path": "tests.tiny.FirstByte"},
            "rollout": {"max_new_tokens": 3},
            "optimizer": {"lr": 0.03},
        },
        "data": {"train": "train.jsonl", "benchmarks": benchmarks},
    }
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    main(["fit", "-c", "recipe.yaml"])
    assert not list(tmp_path.glob("run/transcripts/bench*"))
    main(["validate", "-c", "run/config.yaml", "--ckpt_path=last", "--compare=true"])
    printed = capsys.readouterr()
    assert "4 of the 12 questions of data.benchmarks.parity are in data.train" in printed.err
    assert "summed over 1 of the 7" in printed.out
    [folder] = tmp_path.glob("run/validations/*")
    rows = read_metrics(folder / "metrics.csv")
    assert {"bench/sums/a/answered", "bench/games/a/surprisal", "transfer/a/sum"} < rows[0].keys()

    def by_problem(step):
        lines = (folder / f"transcripts/bench-parity-00000{step}.jsonl").read_bytes().splitlines()
        right = [t["correct"] for t in map(json.loads, lines) if t["teams"] == ["a/sampled"]]
        return [fmean(right[n : n + 3]) for n in range(0, 36, 3)]

    gaps = np.subtract(by_problem(3), by_problem(0))
    error = np.sqrt(stats.sem(gaps) ** 2 + 1 / (11 * 12))  # With the prior of a share
    expected = stats.t.interval(0.95, 11, gaps.mean(), error)
    gain = [rows[3][f"gain/bench/parity/a/sampled_accuracy_{end}"] for end in ("low", "high")]
    assert gain == pytest.approx(expected, abs=1e-3)


def test_a_tasks_own_decoding_is_checked_and_keeps_its_samples_in_a_greedy_run(roomy):
    def sets(**messages):
        task = ShardsTask(messages=messages)
        shards = {"source": {"generator": "shards", "size": 1}, "task": task, "samples": 4}
        data = CohortDataModule(benchmarks={"shards": shards})
        module = CohortModule({"a": roomy}, tiny.HighFirst(), validation={"temperature": 0})
        trainer = CohortTrainer(accelerator="cpu")
        run = module.prepare_run(trainer, data, training=False, with_benchmarks=True)
        return run.held_out["shards"]

    assert (sets().samples, sets(temperature=0.7).samples) == (1, 4)
    with pytest.raises(CohortError, match="no room for 900000 more"):
        sets(max_new_tokens=900_000)


def test_validations_top_p_applies_to_it_alone(roomy, tmp_path):
    data = {"val": tiny.problems(1), "batch_size": 1}
    tiny.fit(tmp_path, {"a": roomy}, steps=1, data=data, validation={"top_p": 1e-6, "samples": 4})
    for name, are_alike in (("val", True), ("train", False)):
        lines = (tmp_path / f"transcripts/{name}-000001.jsonl").read_bytes().splitlines()
        assert (len({json.loads(line)["text"] for line in lines}) == 1) == are_alike
