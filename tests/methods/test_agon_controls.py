"""Agon's margin and self-cascade controls, and the share of groups that its bonus changes."""

from itertools import product

import numpy as np
import pytest
import torch

from lightning_cohort import Problem
from lightning_cohort.evaluation.idle_bonus import idle_bonus
from lightning_cohort.methods import GRPO, Agon
from lightning_cohort.tasks import MathTask
from tests import tiny


def duel(drafts, challenges, scales=True, **options):
    method, task, answers = Agon(len(drafts), **options), MathTask(), iter([*drafts, *challenges])
    method.bind(["a", "b"], task)
    method._scales_advantages = scales
    generate = tiny.scripted_generate(task, lambda *_: f"\\boxed{{{next(answers)}}}")
    method.score(episodes := method.rollout([Problem("?", "1")], generate))
    return [turn.reward for turn in episodes[0].by("b")], method.metrics(episodes)


def test_the_margin_reward():
    assert duel([0, 0, 1, 1], [0, 1, 0, 1], bonus_form="margin", format_weight=0)[0] == [
        0,
        3,
        -1,
        2,
    ]


@pytest.mark.parametrize("scales", [True, False])
def test_every_group_of_three_against_the_cooperative_control(scales):
    def advantages(rewards):
        return (rewards - np.mean(rewards)) / (np.std(rewards) or 1 if scales else 1)

    for a, b in product(product((0, 1), repeat=3), repeat=2):
        (rewards, metrics), (plain, silent) = (
            duel(a, b, scales, conversion_bonus=x) for x in (1, 0)
        )
        changed = not np.allclose(advantages(rewards), advantages(plain))
        assert metrics["agon/bonus_changed_groups"] == changed
        assert not scales or changed == ({(0, 1), (1, 1)} <= set(zip(a, b, strict=True)))
        assert "agon/bonus_changed_groups" not in silent


@pytest.mark.parametrize(
    ("share", "steps", "warned"), [(0.07, 70, [10, 60]), (0.2, 70, []), (0, 4, [4])]
)
def test_a_bonus_that_changes_little_is_warned_of(share, steps, warned):
    rows = {step: {"train/agon/bonus_changed_groups": share} for step in range(1, steps + 1)}
    assert [text.partition(":")[0] for text in idle_bonus(rows)] == [f"step {n}" for n in warned]


def test_the_run_itself_warns(roomy, tmp_path, capsys):
    tiny.fit(tmp_path, {"a": roomy, "b": roomy}, steps=1, method=Agon(2, shared_draft=True))
    assert "bonus changed the advantages in 0% of" in capsys.readouterr().err


def test_the_self_cascade_trains_as_grpo_and_is_validated_as_a_cascade(roomy, tmp_path):
    cascade = Agon(self_refine=True, train_challenger=False, format_weight=0)
    for name, method in {"grpo": GRPO(), "cascade": cascade}.items():
        options = {"task": tiny.FirstByte(), "data": {"val": tiny.problems(2), "batch_size": 6}}
        module, run = tiny.fit(tmp_path / name, {"a": roomy}, method=method, steps=1, **options)
    assert "val/a+a/accuracy" in module.scores[""].compute() and run.metric("train/a/grad_norm")[0]
    ours, plain = (tiny.checkpoint(tmp_path / name)["state_dict"] for name in ("cascade", "grpo"))
    torch.testing.assert_close(ours, plain, atol=1e-3, rtol=0)


def test_a_bonus_that_only_outweighs_format_changes_nothing():
    rewards, metrics = duel([0, 0, 0], [1, 0, ""])
    assert (rewards, metrics["agon/bonus_changed_groups"]) == ([3.5, 0.5, 0], 0)
