"""benchmarks/methods: its smoke setting, its resuming and its statistics."""

import json
from dataclasses import replace
from itertools import islice
from statistics import fmean

import numpy as np
import pytest
import transformers
from scipy import stats

from benchmarks.methods import games, runner, scores, sums
from benchmarks.methods.__main__ import _shrunk, main
from benchmarks.methods.experiments import EXPERIMENTS
from benchmarks.methods.remedies import SurerPeer, SurerPeerOrSelf
from lightning_cohort import CohortError, Episode, Problem, Turn
from lightning_cohort.run.metrics_file import read_metrics
from lightning_cohort.tasks import MathTask
from tests import tiny


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("evidence")
    (folder / "results.md").write_text("Before\n<!-- agon -->\nold\n<!-- /agon -->\nAfter\n")
    main(["--smoke", "--workers=1", f"--folder={folder}"])
    return folder


def test_the_smoke_setting_writes_every_table_and_plot(folder):
    text = (folder / "results.md").read_text()
    for name, experiment in EXPERIMENTS.items():
        block = text.partition(f"<!-- {name} -->")[2].partition(f"<!-- /{name} -->")[0]
        assert all(f"| {label} | " in block for label in experiment.rows)
        assert (folder / "results" / f"{name}.png").read_bytes().startswith(b"\x89PNG")
    assert text.startswith("Before\n<!-- agon -->") and "<!-- /agon -->\nAfter\n" in text
    assert "\nold\n" not in text


def test_every_arm_trains_on_as_many_replies(folder):
    def replies(experiment, arm, policy=None):
        [path] = (folder / experiment / arm).glob("*/transcripts/train-*")
        turns = map(json.loads, path.read_bytes().splitlines())
        return sum(policy in (None, t["policy"]) and not t["demonstration"] for t in turns)

    for name, policy in {"pretrained": None, "small": "a", "weak": None, "agon": None}.items():
        arms = EXPERIMENTS[name].arms.keys() - {"untrained"}
        assert len({replies(name, arm, policy) for arm in arms}) == 1
    assert replies("cosir", "cosir") == 8 * replies("cosir", "outcome") > 0  # Only the played ones


def test_a_second_run_does_nothing_again(folder, monkeypatch):
    before = (folder / "results.md").read_text()
    monkeypatch.setattr(runner, "command", None)
    main(["--smoke", "--workers=1", f"--folder={folder}", "agon"])
    assert (folder / "results.md").read_text() == before
    with pytest.raises(CohortError, match="was run with other settings"):
        runner.run_arm(EXPERIMENTS["agon"], "agon", folder)
    with pytest.raises(CohortError, match="holds other models, or a smoke run"):
        main([f"--folder={folder}", "agon"])


def test_validation_picks_the_rate_and_only_its_runs_are_tested(folder, monkeypatch):
    smoke = _shrunk(EXPERIMENTS["small"])
    experiment = replace(smoke, name="tuned", rates=(0.1, 0.2, 0.3), seeds=(0, 1), tuned_for=("a",))
    monkeypatch.setattr(
        runner._Run, "_validations", lambda run: {0: {"a": 1}, 1: {"a": "lr0.2" in run._root.name}}
    )
    runner.run_arm(experiment, "rent", folder)
    runs = folder / "tuned/rent"
    assert json.loads((runs / "arm.json").read_text())["lr"] == 0.2
    tested = sorted(path.parent.name for path in runs.glob("*/validations"))
    assert tested == ["lr0.2-seed0", "lr0.2-seed1"]


def test_an_interrupted_run_resumes(folder, monkeypatch):
    smoke = _shrunk(EXPERIMENTS["small"])
    flags = ["--trainer.max_steps=2", "--trainer.checkpoint_every_steps=1"]
    experiment = replace(smoke, name="resumed", overrides=[*smoke.overrides, *flags])
    with monkeypatch.context() as patch, pytest.raises(tiny.Crash.Error):
        crash = tiny.Crash(after=1).on_train_batch_start
        patch.setattr("lightning_cohort.methods.RENT.on_train_batch_start", crash)
        runner.run_arm(experiment, "rent", folder)
    runner.run_arm(experiment, "rent", folder)
    [log] = folder.glob("resumed/rent/*/log.txt")
    assert "Resuming after step 1" in log.read_text()


def test_scores_by_problem_average_to_the_products_own(llama, tmp_path):
    data = tmp_path / "test.jsonl"
    data.write_text("".join(f'{{"question": "{n}?", "answer": {n % 2}}}\n' for n in range(12)))
    flags = [f"--model.policies.{name}={llama}" for name in "ab"]
    flags += ["--model.method=TTRL", "--model.task=tests.tiny.FirstByte"]
    flags += ["--model.rollout.max_new_tokens=3", f"--data.benchmarks.test.source={data}"]
    runner.command(["validate", *flags], tmp_path, tmp_path / "log")
    [validation] = tmp_path.glob("runs/validations/*")
    logged, found = read_metrics(validation / "metrics.csv")[0], scores.read_scores(validation)
    assert len(found) == 9
    for key, by_problem in found.items():
        expected = logged[f"bench/{key}".replace("vote", "maj_at_k")]
        assert fmean(by_problem.values()) == pytest.approx(expected, abs=1e-6)
    assert 0 < logged["bench/test/ensemble/maj_at_k"] < 1


@pytest.mark.parametrize("controls", [1, 3])
def test_a_difference_allows_for_seeds_and_for_problems(controls):
    rng = np.random.default_rng(0)
    first, second = rng.random((3, 40)), rng.random((controls, 40))
    # Each problem stands three times, which must not narrow the interval.
    runs = ([dict(enumerate(np.tile(row, 3))) for row in rows] for rows in (first, second))
    mean, half = scores.difference(*runs, {n: n % 40 for n in range(120)})
    intervals = [
        stats.ttest_1samp((first - second).mean(n), 0).confidence_interval() for n in (0, 1)
    ]
    assert mean == pytest.approx(first.mean() - second.mean())
    assert half == pytest.approx(np.hypot(*(high - mean for _, high in intervals)), rel=1e-3)


def test_lessons_are_right_and_hold_no_test_problem():
    def numbers(question):
        return tuple(sorted(map(int, question.rpartition("What is ")[2][:-1].split(" + "))))

    lessons = list(islice(sums.lessons("train", 0, backwards=True, drafts=True), 600))
    assert all(MathTask().grade(reply, str(sum(numbers(prompt)))) for prompt, reply in lessons)
    tested = {numbers(row["question"]) for row in sums.problems("test", 4, 500)}
    assert not tested & {numbers(prompt) for prompt, _ in lessons}


def test_the_players_tokenizer_gives_back_what_it_was_given(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder / "models/player")
    for _, reply in islice(games.lessons("train", 0), 100):
        assert tokenizer.decode(tokenizer.encode(reply)) == reply


@pytest.mark.parametrize(
    ("remedy", "sure"), [(SurerPeer, [0] * 4), (SurerPeerOrSelf, [1, 1, 1, 0])]
)
def test_only_a_surer_peer_teaches(remedy, sure):
    method, answers = remedy(4), {"sure": "1112", "unsure": "2213"}
    method.bind(list(answers), MathTask())
    episode = Episode(Problem(""), [Turn(k, answer=x) for k, v in answers.items() for x in v])
    method.score([episode])
    assert [turn.reward for turn in episode.turns] == [*sure, 0, 0, 1, 0]
