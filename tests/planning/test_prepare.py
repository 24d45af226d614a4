from dataclasses import FrozenInstanceError, replace

import pytest

from lightning_cohort import CohortDataModule, CohortModule, CohortTrainer, Problem
from lightning_cohort.data import read_problems
from lightning_cohort.methods import TTRL
from lightning_cohort.rollout.visible_columns import ColumnDecisions
from tests import tiny, tiny_vision


def plan(module, data):
    return CohortTrainer(max_steps=2, accelerator="cpu").plan(module, data)


def test_the_decision_on_columns_reaches_the_module_only_through_use(llama):
    rows = [{"question": f"{n} + 1000?", "answer": n + 1000, "x": n + 1000} for n in range(20)]
    method = TTRL(2, reward_funcs=[lambda completions, **_: [0] * len(completions)])
    module = CohortModule({"a": llama}, method, rollout={"max_new_tokens": 4})
    run = plan(module, CohortDataModule(read_problems(rows)))
    assert "x" in run.columns.with_labels
    assert module.collector.columns.decided == ColumnDecisions()
    module.use(run)
    assert module.collector.columns.decided == run.columns
    with pytest.raises(FrozenInstanceError):
        run.step = 1


def test_images_reach_the_policies_only_through_use(tmp_path):
    model = tiny_vision.save_model(tmp_path, "idefics3")
    module = CohortModule({"a": model}, tiny.HighFirst(), rollout={"max_new_tokens": 4})
    run = plan(module, CohortDataModule(tiny_vision.problems()))
    assert run.shown_images == {"a"}
    assert not module.cohort.policies["a"].is_shown_images
    module.use(run)
    assert module.cohort.policies["a"].is_shown_images


def test_a_checkpoint_settles_how_the_run_is_scored_in_a_new_description(llama, tmp_path):
    data = {"train": tiny.problems(), "val": [Problem("Held out?", "1")], "batch_size": 2}
    tiny.fit(tmp_path, {"a": llama}, data=data, validation={"average_samples": True, "samples": 3})
    module = CohortModule({"a": llama}, tiny.HighFirst(), rollout={"max_new_tokens": 6})
    fresh = plan(module, CohortDataModule(**data))
    resumed = fresh.starting_from(tiny.checkpoint(tmp_path))
    assert [(run.step, run.held_out[""].samples) for run in (fresh, resumed)] == [(0, 1), (2, 3)]
    assert module.validation == replace(resumed.validation, average_samples=None, samples=None)
