import os
import random
from itertools import product
from types import SimpleNamespace

import pytest
import torch
from torchmetrics import Metric

from lightning_cohort import Episode, Problem, Turn
from lightning_cohort.cli import main
from lightning_cohort.data.held_out import HeldOutSet
from lightning_cohort.evaluation.health import declines
from lightning_cohort.evaluation.held_out import HeldOutScores
from lightning_cohort.evaluation.intervals import mean_interval, proportion_interval
from lightning_cohort.evaluation.rollouts import rollout_metrics
from lightning_cohort.records import Batch
from lightning_cohort.tasks import MathTask
from lightning_cohort.training.step_warnings import HealthWarnings
from tests import tiny

TASK = MathTask()


def episode(label, *answers):
    turns = [Turn("a", answer=answer, token_ids=(1,)) for answer in answers]
    return Episode(Problem("?", label), turns, finals={"a": turns})


def estimate(hits, samples):
    return proportion_interval([count / samples for count in hits], samples * len(hits))


def test_held_out_scores():
    scores = HeldOutScores(HeldOutSet([], TASK, 4))
    scores.update(episode("1", "1", "1.0", "2", None))
    scores.update(episode("1", "1", "2", "2", "3"))
    scores.update(episode("1", "1", "1", "2", "2"))
    scores.update(episode("1", None, None, None, "5"))
    scores.update(episode(None, "1", "1", "1", "1"))
    found = scores.compute()
    expected = {"accuracy": 5 / 16, "pass_at_k": 3 / 4, "maj_at_k": 1 / 4, "answered": 16 / 20}
    expected["maj_at_k_ties_split"] = 1.5 / 4
    assert {key: found[f"val/a/{key}"] for key in expected} == pytest.approx(expected)


def test_held_out_scores_are_a_metric_that_resets_and_is_never_synced(monkeypatch):
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)  # A sync would fail.
    scores = HeldOutScores(HeldOutSet([], TASK, 1))
    scores.update(episode("1", "1"))
    assert isinstance(scores, Metric) and scores.compute()["val/a/accuracy"] == 1
    scores.update(episode("1", "2"))
    assert scores.compute()["val/a/accuracy"] == 0.5
    assert len(scores.metric_state["rows"]) == 2 and not scores.state_dict()
    scores.reset()
    scores.update(episode("1", "2"))
    assert (scores.compute()["val/a/accuracy"], scores.problem_count) == (0, 1)


def test_a_silent_member_gives_an_ensemble_no_lead_once_ties_are_split():
    scores = HeldOutScores(HeldOutSet([], TASK, 2))
    for first, second in product("123", repeat=2):  # A policy that is right a third of the time
        each = episode("1", first, second)
        each.finals["ensemble"] = [each.turns[0], Turn("silent")]
        scores.update(each)
    found = scores.compute()
    assert (found["val/a/maj_at_k"], found["val/ensemble/maj_at_k"]) == (1 / 9, 1 / 3)
    for team in ("a", "ensemble"):
        assert found[f"val/{team}/maj_at_k_ties_split"] == 1 / 3


def test_a_deployed_vote_is_scored_on_its_one_answer():
    scores = HeldOutScores(HeldOutSet([], TASK, 1, as_deployed=True))
    for answers in (("1", "2", "1.0"), ("1", "2", "2"), ("2", "1", None), (None, None, None)):
        scores.update(episode("1", *answers))
    found = {key: estimate.mean for (_, key), estimate in scores.estimates().items()}
    assert found == {"accuracy": 0.5, "answered": 0.75}


def test_a_cluster_of_copies_counts_as_one_problem():
    scores = HeldOutScores(HeldOutSet([], TASK, 1))
    for number in range(50):
        each = episode("1", "1" if number < 40 else "2")
        each.problem.fields["cluster"] = number // 5
        scores.update(each)
    assert scores.estimates()["a", "accuracy"] == pytest.approx((0.8, 0.4902, 0.9433), abs=1e-4)


def test_samples_that_always_agree_count_once_in_wilsons_interval():
    for samples in (1, 8):
        found = estimate([samples] * 8 + [0] * 2, samples)
        assert found == pytest.approx((0.8, 0.4902, 0.9433), abs=1e-4)
    assert estimate([0] * 10, 4) == pytest.approx((0, 0, 0.2775), abs=1e-4)


def test_students_interval_against_a_table():
    for count, t in ((2, 12.706), (4, 3.182), (30, 2.045)):
        values = [0, 2] * (count // 2)
        assert mean_interval(values).high == pytest.approx(1 + t / (count - 1) ** 0.5, abs=1e-3)


def test_the_interval_covers_the_truth_when_problems_differ_in_difficulty():
    rng, covered = random.Random(0), 0
    for _ in range(400):
        chances = [rng.betavariate(0.6, 0.4) for _ in range(50)]
        found = estimate([sum(rng.random() < p for _ in range(8)) for p in chances], 8)
        covered += found.low <= 0.6 <= found.high
    assert 0.92 <= covered / 400 <= 0.98


def test_rollout_metrics():
    turns = [
        Turn("a", answer="1/2", reward=1, token_ids=(1,), logprobs=(-1,)),
        Turn("a", answer="0.5", reward=1, token_ids=(1, 2), logprobs=(-2, -3)),
        Turn("a", reward=0, token_ids=(1, 2, 3), logprobs=(-1, -1, -2), truncated=True),
        Turn("a", token_ids=(1, 2), logprobs=(-3, -3), grader_failed=True),
        Turn("a", answer="9", reward=5, token_ids=(1,), demonstration=True),
    ]
    expected = {
        **{"reward": 2 / 3, "reward_std": 2**0.5 / 3, "accuracy": 2 / 3, "answered": 0.5},
        **{"length": 2, "truncated": 0.25, "grader_failed": 0.25, "entropy": 2},
        "answer_diversity": 0.5,
    }
    assert rollout_metrics([Episode(Problem("?", "0.5"), turns)], TASK) == pytest.approx(
        {"train/labeled": 1, "train/tokens": 8}
        | {f"train/a/{key}": value for key, value in expected.items()}
    )


@pytest.mark.parametrize(
    ("signals", "warned"), [([0, 0, 0, 0, 0.5, 0, 0], 0), ([0.5] + [0] * 9, 1)]
)
def test_only_several_silent_steps_in_a_row_are_warned_of(capsys, signals, warned):
    health = HealthWarnings()
    for step, signal in enumerate(signals, 1):
        episodes = [episode(None, str(n % 2), str(n % 2)) for n in range(8)]
        batch = Batch([], episodes, {"train/a/signal": signal, "train/a/truncated": 0.2})
        health.on_train_batch_end(SimpleNamespace(global_step=step), None, None, batch, 0)
    printed = capsys.readouterr().err
    assert printed.count("warning") == printed.count("no learning signal for 5 steps") == warned


@pytest.mark.parametrize(
    ("logged", "is_unanswered"),
    [
        ({"answered": 0.1, "accuracy": 0.1}, True),
        ({"answered": 0.1, "abstained": 0.5}, True),
        ({"answered": 0.9, "accuracy": 0.5}, False),
        ({"answered": 0.1, "rewards/own": 0.5}, False),
    ],
)
def test_cut_off_replies_are_called_unanswered_only_where_that_counts(
    capsys, logged, is_unanswered
):
    metrics = {f"train/a/{key}": value for key, value in (logged | {"truncated": 0.9}).items()}
    batch = Batch([], [episode(None, "1", "2")], metrics)
    HealthWarnings().on_train_batch_end(SimpleNamespace(global_step=1), None, None, batch, 0)
    printed = capsys.readouterr().err
    assert "90% of its replies cut off" in printed
    assert ("unanswered" in printed) == is_unanswered


def test_a_decline_is_one_that_the_intervals_show():
    accuracies = [0.5, 0.7, 0.65, 0.55, 0.3, 0.65, 0.2]
    rows = {
        10 * n: {"val/a/accuracy": x, "val/a/accuracy_low": x - 0.1, "val/a/accuracy_high": x + 0.1}
        for n, x in enumerate(accuracies)
    }
    found = dict(declines(rows | {5: {"train/a/reward": 0.0}}, ["a", "b"], {}))
    assert list(found) == [30, 60]
    assert "from 0.70 at step 10 to 0.55" in found[30]


def test_a_decline_is_warned_of_across_a_resume_and_in_the_report(
    llama, tmp_path, capsys, monkeypatch
):
    class Fixed(tiny.FirstByte):
        def read(self, turn, problem):
            turn.answer = os.environ["ANSWER"]  # A variable of its own would count as an edit.

    options = {"task": Fixed(), "data": {"val": [Problem(f"{n}?", "1") for n in range(8)]}}
    monkeypatch.setenv("ANSWER", "1")
    tiny.fit(tmp_path, {"a": llama}, steps=1, **options)
    assert "getting worse" not in capsys.readouterr().err
    monkeypatch.setenv("ANSWER", "0")
    tiny.fit(tmp_path, {"a": llama}, ckpt_path="last", allow_changes=["max_steps"], **options)
    assert capsys.readouterr().err.count("step 2: policy 'a' is getting worse") == 1
    main(["report", str(tmp_path)])
    assert "fallen from 1.00 at step 0 to 0.00" in (tmp_path / "report.html").read_text()


def test_an_interval_holds_its_own_mean():
    for count in range(1, 200):
        assert proportion_interval([1.0] * count, 2 * count).high == 1
        assert proportion_interval([0.0] * count, 2 * count).low == 0
