"""Dynamic sampling."""

import pytest

from lightning_cohort.methods import GRPO
from tests import own, tiny


def fit(folder, llama, times, **options):
    data = {"train": tiny.problems(20), "batch_size": 4, "shuffle": False} | options.pop("data", {})
    options = {"method": GRPO(4, reward_funcs=own.on_even_problems), "data": data} | options
    return tiny.fit(folder, {"a": llama}, rollout={"max_resample_times": times}, **options)[1]


def numbers(batch):
    return [int(episode.problem.question.split()[2]) for episode in batch.episodes]


@pytest.mark.parametrize(("times", "first"), [(1, 6), (2, 7), (9, 7)])
def test_it_draws_the_next_problems_until_the_batch_is_full(llama, tmp_path, times, first):
    run = fit(tmp_path, llama, times)
    assert numbers(run.batches[0]) == list(range(first))
    assert numbers(run.batches[1])[0] == first
    assert run.metric("train/resampled")[0] == first - 4
    rewards = [turn.reward for episode in run.batches[0].episodes for turn in episode.turns]
    assert run.metric("train/a/reward")[0] == pytest.approx(sum(rewards) / (4 * first))


def test_the_update_is_that_of_the_problems_with_a_signal_alone(llama, tmp_path):
    resampled, chosen = tiny.Gradients(), tiny.Gradients()
    fit(tmp_path / "a", llama, 9, steps=1, trainer={"callbacks": [resampled]})
    even = {"train": tiny.problems(8)[::2]}
    fit(tmp_path / "b", llama, 0, steps=1, trainer={"callbacks": [chosen]}, data=even)
    tiny.assert_near(resampled.raw[0]["a"], chosen.raw[0]["a"])


@pytest.mark.slow
def test_a_run_that_fails_after_drawing_resumes_exactly(llama, tmp_path):
    options = {"steps": 5, "data": {"shuffle": True}}
    whole = fit(tmp_path / "whole", llama, 2, **options)
    assert min(whole.metric("train/resampled")[:3]) > 0

    class CrashAfterRollout(tiny.Crash):
        def on_before_backward(self, trainer, *_):
            super().on_train_batch_start(trainer, None, None, 0)

        def on_train_batch_start(self, *_):
            pass

    with pytest.raises(tiny.Crash.Error):
        fit(tmp_path / "cut", llama, 2, trainer={"callbacks": [CrashAfterRollout(2)]}, **options)
    resumed = fit(tmp_path / "cut", llama, 2, ckpt_path="last", **options)
    assert resumed.samples() == whole.samples()[2:]
    assert tiny.folder_contents(tmp_path / "cut") == tiny.folder_contents(tmp_path / "whole")


def test_a_masked_reply_is_no_signal(llama, tmp_path):
    options = {"method": GRPO(4, reward_funcs=own.high_first), "steps": 1}
    run = fit(tmp_path, llama, 1, loss={"mask_truncated_completions": True}, **options)
    cut = [all(turn.truncated for turn in episode.turns) for episode in run.batches[0].episodes]
    assert run.metric("train/resampled")[0] == sum(cut[:4]) > 0
