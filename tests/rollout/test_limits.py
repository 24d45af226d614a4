"""Running out of memory, and the sizes that a checkpoint keeps."""

import pytest
import torch
from lightning import Callback

from lightning_cohort import CohortError
from lightning_cohort.tasks import MathTask
from tests import tiny

pytestmark = pytest.mark.slow


class SmallCard(Callback):
    """In one step, a forward pass runs out of memory if it has too many rows or tokens."""

    def __init__(self, step, rows=999, tokens=999):
        self.step, self.rows, self.tokens = step, rows, tokens
        self.largest = {}

    def on_train_start(self, trainer, pl_module):
        def allocate(_, args, kwargs):
            if pl_module.is_mid_update:  # Lightning has already counted the step.
                return
            rows, tokens = kwargs["input_ids"].shape
            tokens *= torch.is_grad_enabled()
            if trainer.global_step == self.step and (rows > self.rows or tokens > self.tokens):
                torch.empty(1 << 50)
            before = self.largest.get(trainer.global_step, (0, 0))
            self.largest[trainer.global_step] = max(before[0], rows), max(before[1], tokens)

        model = pl_module.cohort.bases[0].scorer.model
        model.register_forward_pre_hook(allocate, with_kwargs=True)


def fit(folder, policies, *callbacks, **options):
    options |= {"trainer": {"callbacks": list(callbacks)}, "task": MathTask(instruction="")}
    return tiny.fit(folder, policies, steps=3, **options)


def test_smaller_sizes_give_the_same_replies_and_gradients(pair, tmp_path, capsys):
    whole, halved, card = tiny.Gradients(), tiny.Gradients(), SmallCard(0, rows=5, tokens=50)
    options = {"optimizer": {"lr": 1e-12}, "loss": {"kl_coef": 0.1}, "data": {"batch_size": 3}}
    _, expected = fit(tmp_path / "whole", pair, whole, **options)
    module, found = fit(tmp_path / "halved", pair, halved, card, **options)
    assert found.samples() == expected.samples()
    for ours, theirs in zip(halved.raw, whole.raw, strict=True):
        for name in pair:
            tiny.assert_near(ours[name], theirs[name])
    assert card.largest[0][0] == 3
    assert module.sampler.limits.decode_rows == 256 // 8
    assert card.largest[2][1] <= 50
    printed = capsys.readouterr().err
    assert "while sampling. Trying again with 3 rows and 0.25 GB" in printed
    assert "while training. Trying again with micro_batch_tokens" in printed


def test_a_pass_that_fails_after_others_leaves_no_gradient_behind(pair, tmp_path):
    class SecondPass(Callback):
        calls = 0

        def on_after_backward(self, trainer, pl_module):
            self.calls += 1
            if self.calls == 2:
                torch.empty(1 << 50)

    whole, retried = tiny.Gradients(), tiny.Gradients()
    fit(tmp_path / "whole", pair, whole, micro_batch_tokens=70)
    module, _ = fit(tmp_path / "retried", pair, retried, SecondPass(), micro_batch_tokens=70)
    assert module.sampler.limits.micro_batch_tokens == 35
    tiny.assert_near(retried.raw[0]["a"], whole.raw[0]["a"])


def test_a_resumed_run_keeps_the_sizes_unless_the_recipe_changes_them(pair, tmp_path):
    expected, _ = fit(tmp_path / "whole", pair, SmallCard(0, rows=5, tokens=50))
    for name in ("same", "changed"):
        with pytest.raises(tiny.Crash.Error):
            fit(tmp_path / name, pair, SmallCard(0, rows=5, tokens=50), tiny.Crash(after=1))
    resumed, _ = fit(tmp_path / "same", pair, ckpt_path="last")
    assert resumed.sampler.limits == expected.sampler.limits
    tiny.assert_identical(resumed.state_dict(), expected.state_dict())
    changed, _ = fit(tmp_path / "changed", pair, ckpt_path="last", micro_batch_tokens=500)
    assert changed.sampler.limits.micro_batch_tokens == 500
    assert changed.sampler.limits.decode_rows == 256


def test_with_no_size_in_the_recipe_a_resumed_run_keeps_its_own(pair, tmp_path, capsys):
    """An earlier release's checkpoint is such a one: it began with a number, 1024."""
    expected, _ = fit(tmp_path / "whole", pair, micro_batch_tokens=70)
    with pytest.raises(tiny.Crash.Error):
        fit(tmp_path / "parts", pair, tiny.Crash(after=1), micro_batch_tokens=70)
    with pytest.raises(tiny.Crash.Error):
        fit(tmp_path / "parts", pair, tiny.Crash(after=2), ckpt_path="last")
    resumed, _ = fit(tmp_path / "parts", pair, ckpt_path="last")
    assert resumed.sampler.limits.micro_batch_tokens == 70
    tiny.assert_identical(resumed.state_dict(), expected.state_dict())
    assert "short of memory" not in capsys.readouterr().err


class NoRoomToMeasure(Callback):
    """In step 2, memory runs out in any pass that follows the optimizer's step."""

    def on_train_start(self, trainer, pl_module):
        def allocate(*_):
            if pl_module.is_mid_update and trainer.global_step == 2:
                torch.empty(1 << 50)

        pl_module.cohort.bases[0].scorer.model.register_forward_pre_hook(allocate)


def test_a_step_that_cannot_be_measured_is_saved(pair, tmp_path):
    expected, _ = fit(tmp_path / "whole", pair)
    with pytest.raises(CohortError, match="out of memory while measuring the step"):
        fit(tmp_path / "parts", pair, NoRoomToMeasure())
    assert tiny.checkpoint(tmp_path / "parts")["global_step"] == 2
    resumed, _ = fit(tmp_path / "parts", pair, ckpt_path="last")
    tiny.assert_identical(resumed.state_dict(), expected.state_dict())


def test_with_an_automatic_rate_an_unmeasured_update_is_undone(pair, tmp_path, capsys):
    auto = {"optimizer": {"lr": "auto"}}
    with pytest.raises(tiny.Crash.Error):
        fit(tmp_path, pair, tiny.Crash(after=1), **auto)
    before = tiny.checkpoint(tmp_path)
    with pytest.raises(CohortError, match="out of memory while measuring the step"):
        fit(tmp_path, pair, NoRoomToMeasure(), ckpt_path="last", **auto)
    after = tiny.checkpoint(tmp_path)
    assert after["global_step"] == 2
    tiny.assert_identical(after["state_dict"], before["state_dict"])
    assert "step 2: the update of policy 'b' was not measured" in capsys.readouterr().err


def test_sizes_that_did_not_help_are_not_saved(pair, tmp_path):
    with pytest.raises(CohortError, match="out of memory while sampling"):
        fit(tmp_path, pair, SmallCard(1, rows=0))
    sizes = tiny.checkpoint(tmp_path)["lightning_cohort_memory"]["sizes"]
    assert (sizes["decode_rows"], sizes["cache_bytes"]) == (256, 2 << 30)
