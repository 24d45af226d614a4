"""Agon's margin and self-cascade controls, and the share of groups that its bonus changes."""

from itertools import product

import numpy as np
import pytest
import torch

from lightning_cohort import CohortError, Problem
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
    histories = ({n: rows[n] for n in range(1, step + 1)} for step in rows)
    assert [max(h) for h in histories if [*Agon().metric_warnings(h, steps)]] == warned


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


def test_the_hidden_opponent_is_one_unread_reply_for_the_whole_group():
    method, task, answers = Agon(3, hidden_opponent=True), MathTask(), iter([0, 1, 1, 1, 0, 1])
    method.bind(["a", "b"], task)
    generate = tiny.scripted_generate(task, lambda *_: f"Working. \\boxed{{{next(answers)}}}")
    method.score(episodes := method.rollout([Problem("?", "1")], generate))
    assert [(r.policy, r.prompt, r.n) for r in generate.requests] == [
        ("a", None, 3),
        ("b", None, 3),
    ]
    assert [turn.reward for turn in episodes[0].by("b")] == [3.5, 0.5, 3.5]
    assert method.metrics(episodes)["agon/conversions"] == pytest.approx(2 / 3)
    assert method.teams() == {}


def test_a_run_whose_drafts_are_empty_stops_before_its_first_update(roomy, tmp_path):
    class Bare(tiny.FirstByte):
        def withhold(self, turn, problem):
            return ""

    pair, options = {"a": roomy, "b": roomy}, {"task": Bare(), "data": {"val": tiny.problems(2)}}
    with pytest.raises(CohortError, match="Step 1: 16 of the last 16 drafts were empty"):
        tiny.fit(tmp_path / "read", pair, method=Agon(8), **options)
    assert tiny.checkpoint(tmp_path / "read")["global_step"] == 0
    tiny.fit(tmp_path / "unread", pair, method=Agon(8, hidden_opponent=True), steps=1, **options)
