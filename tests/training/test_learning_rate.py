"""`lr: auto` and `step_kl`."""

from statistics import fmean

import pytest
import torch
from lightning import Callback

from lightning_cohort.training import learning_rate, step_kl
from tests import tiny

TARGET = 2e-5
AUTO = {"lr": "auto", "target_kl": TARGET}


class Adapters(Callback):
    """Saves policy a's adapter before training, and after each step."""

    def __init__(self, folder):
        self.folder, self.saved = folder, []

    def on_train_start(self, trainer, pl_module, *_):
        self.saved.append(self.folder / str(len(self.saved)))
        pl_module.cohort.policies["a"].save_adapter(self.saved[-1])

    on_train_batch_end = on_train_start


class Jolt(Callback):
    """Makes one step's update many times too large, as a spike in AdamW would."""

    def __init__(self, step):
        self.step = step

    def on_before_optimizer_step(self, trainer, pl_module, optimizer):
        if trainer.global_step + 1 == self.step:
            for state in optimizer.state.values():
                state.get("exp_avg", state.get("state1")).mul_(100)


@torch.no_grad()
def plain_kl(model, before, after, batch, temperature=1.0):
    """From plain PEFT: the k3 estimate, and the exact KL over the whole vocabulary."""
    models, k3, exact = [tiny.plain_peft(model, path) for path in (before, after)], [], []
    for turn in (turn for episode in batch.episodes for turn in episode.by("a")):
        ids = turn.prompt_ids, turn.token_ids
        old, new = (tiny.plain_distribution(each, *ids, temperature).double() for each in models)
        change = (new - old)[range(len(old)), list(turn.token_ids)]
        k3 += (change.exp() - 1 - change).tolist()
        exact += (old.exp() * (old - new)).sum(-1).tolist()
    return fmean(k3), fmean(exact)


def fit(folder, llama, *callbacks, **options):
    adapters = Adapters(folder / "saved")
    options["trainer"] = options.get("trainer", {}) | {"callbacks": [adapters, *callbacks]}
    module, run = tiny.fit(folder / "run", {"a": llama}, **({"optimizer": AUTO} | options))
    return module, run, adapters.saved


def test_step_kl_is_plain_pefts(llama, tmp_path, monkeypatch):
    monkeypatch.setattr(step_kl, "_QUICK_SHARE", 1.0)
    options = {"optimizer": {"lr": 3e-3, "minibatch_size": 3}, "rollout": {"temperature": 0.7}}
    _, run, saved = fit(tmp_path, llama, **options)
    assert run.metric("train/a/lr") == [3e-3, 3e-3]
    for number, batch in enumerate(run.batches):
        k3, _ = plain_kl(llama, *saved[number : number + 2], batch, 0.7)
        assert batch.metrics["train/a/step_kl"] == pytest.approx(k3, rel=0.01)


@pytest.mark.parametrize("more", [{}, {"minibatch_size": 3}, {"name": "adamw_8bit"}])
def test_the_first_step_moves_by_the_target(llama, tmp_path, capsys, more):
    _, run, saved = fit(tmp_path, llama, optimizer=AUTO | more, steps=1, data={"batch_size": 6})
    k3, exact = plain_kl(llama, *saved, run.batches[0])
    assert k3 == pytest.approx(TARGET, rel=0.1)
    assert TARGET / 3 < exact < TARGET * 3
    assert run.metric("train/a/step_kl") == [pytest.approx(k3, rel=0.02)]
    [rate] = run.metric("train/a/lr")
    assert f"policy 'a' takes the learning rate {rate:.2g}," in capsys.readouterr().err


def test_the_scaled_step_is_the_step_at_the_chosen_rate(llama, tmp_path, monkeypatch):
    monkeypatch.setattr(learning_rate, "_FIRST_UPDATES", 0)
    schedule = {"warmup_ratio": 0.5, "schedule": "cosine", "weight_decay": 0.1}
    auto, run, _ = fit(tmp_path / "auto", llama, optimizer=AUTO | schedule, steps=4)
    peak = auto.rates["a"].peak
    fixed, same, _ = fit(tmp_path / "fixed", llama, optimizer={"lr": peak} | schedule, steps=4)
    assert run.metric("train/a/lr") == pytest.approx(same.metric("train/a/lr"))
    assert run.metric("train/a/lr")[:3] == pytest.approx([peak / 3, peak * 2 / 3, peak])
    torch.testing.assert_close(auto.state_dict(), fixed.state_dict(), rtol=0, atol=peak / 20)


def test_each_policy_has_its_own_rate_and_a_number_is_used_as_it_is(llama, tmp_path):
    policies = {
        "a": {"model": llama, "lr": "auto"},
        "b": {"model": llama, "lr": "auto", "lora": {"alpha": 320}},
        "c": {"model": llama},
    }
    _, run = tiny.fit(tmp_path, policies, optimizer={"lr": 0.3, "target_kl": TARGET})
    assert 5 < run.metric("train/a/lr")[0] / run.metric("train/b/lr")[0] < 20
    assert run.metric("train/c/lr") == [0.3, 0.3]


def test_a_step_that_goes_much_too_far_is_scaled_back_and_the_rate_falls(llama, tmp_path, capsys):
    module, run, saved = fit(tmp_path, llama, Jolt(5), steps=5)
    rates = run.metric("train/a/lr")
    assert plain_kl(llama, *saved[4:6], run.batches[4])[0] == pytest.approx(TARGET, rel=0.15)
    assert rates[4] < rates[3] / 3
    assert module.rates["a"].peak == rates[3] / 2
    assert "step 5: policy 'a' moved by a KL of" in capsys.readouterr().err


@pytest.mark.parametrize("step", [2, 3])
@pytest.mark.parametrize("warmup", [0, 1])
def test_the_next_updates_must_shrink_as_adamws_do(llama, tmp_path, step, warmup):
    optimizer = AUTO | {"warmup_ratio": warmup}
    _, run, saved = fit(tmp_path, llama, Jolt(step), steps=step, optimizer=optimizer)
    share = (step / (step + warmup)) ** 2
    assert plain_kl(llama, *saved[-2:], run.batches[-1])[0] == pytest.approx(
        share * TARGET / step, rel=0.15
    )


def test_the_rate_never_climbs_though_the_steps_shrink(llama, tmp_path):
    _, run, _ = fit(tmp_path, llama, steps=10)
    rates = run.metric("train/a/lr")
    assert fmean(run.metric("train/a/step_kl")[5:]) < TARGET / 2
    assert max(rates) == pytest.approx(rates[0])


class LateSignal(tiny.HighFirst):
    def score(self, episodes):
        self.only = None if self.step else "nobody"
        super().score(episodes)


@pytest.mark.parametrize("loss", [{}, {"kl_coef": 0.1}])
def test_a_step_with_no_signal_does_not_set_the_rate(llama, tmp_path, capsys, loss):
    _, run, _ = fit(tmp_path, llama, method=LateSignal(), loss=loss)
    assert "step 2: policy 'a' takes" in capsys.readouterr().err
    assert run.metric("train/a/step_kl")[1] == pytest.approx(TARGET, rel=0.1)


def test_a_skipped_update_does_not_set_the_rate(llama, tmp_path, capsys):
    class Overflow(Callback):
        def on_before_optimizer_step(self, trainer, pl_module, optimizer):
            if trainer.global_step == 0:
                optimizer.param_groups[0]["params"][0].grad.fill_(torch.inf)

    fit(tmp_path, llama, Overflow())
    assert "step 2: policy 'a' takes" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("policy", "precision", "optimizer"),
    [
        ({}, "32-true", {"minibatch_size": 3, "warmup_ratio": 0.3, "schedule": "linear"}),
        ({}, "16-mixed", {}),
        ({"quantization": "nf4"}, "bf16-mixed", {"name": "adamw_8bit"}),
    ],
)
def test_a_resume_is_exact(llama, tmp_path, policy, precision, optimizer):
    def run(name, *callbacks):
        trainer = {"precision": precision, "callbacks": [Jolt(4), *callbacks]}
        options = {"optimizer": AUTO | optimizer, "trainer": trainer, "ckpt_path": "last"}
        return tiny.fit(tmp_path / name, {"a": {"model": llama} | policy}, steps=5, **options)

    whole, steps = run("whole")
    for after in (0, 1, 4):
        with pytest.raises(tiny.Crash.Error):
            run("parts", tiny.Crash(after))
    tiny.assert_identical(run("parts")[0].state_dict(), whole.state_dict())
    assert tiny.folder_contents(tmp_path / "parts") == tiny.folder_contents(tmp_path / "whole")
    _, exact, _ = fit(tmp_path, llama, optimizer=AUTO | optimizer | {"name": "adamw"}, steps=5)
    assert steps.metric("train/a/lr")[0] == pytest.approx(exact.metric("train/a/lr")[0], rel=0.5)


@pytest.mark.parametrize(
    ("first", "second", "ratio"),
    [
        ({"lr": 1e-5}, {}, 1),
        ({"lr": 0.01}, AUTO, None),
        (AUTO, AUTO | {"target_kl": TARGET / 4}, 0.5),
    ],
)
def test_a_resume_stays_under_a_fixed_rate_and_follows_a_new_target(
    llama, tmp_path, monkeypatch, first, second, ratio
):
    monkeypatch.setattr(learning_rate, "_FIRST_UPDATES", 0)
    _, before = tiny.fit(tmp_path, {"a": llama}, steps=1, optimizer=first)
    options = {"optimizer": second, "ckpt_path": "last", "allow_changes": ["max_steps"]}
    _, after = tiny.fit(tmp_path, {"a": llama}, steps=2, **options)
    if ratio:
        assert after.metric("train/a/lr") == [pytest.approx(ratio * before.metric("train/a/lr")[0])]
    else:
        assert after.metric("train/a/step_kl") == [pytest.approx(TARGET, rel=0.15)]


@pytest.mark.parametrize(("target", "bound"), [(1e3, 2e-3), (1e-20, 1e-8)])
def test_a_new_target_on_resume_keeps_the_rate_within_its_bounds(llama, tmp_path, target, bound):
    class Rate(Callback):
        def on_train_start(self, trainer, pl_module):
            self.found = trainer.optimizers[0].param_groups[0]["lr"]

    rate = Rate()
    tiny.fit(tmp_path, {"a": llama}, steps=1, optimizer=AUTO)
    options = {
        "ckpt_path": "last",
        "allow_changes": ["max_steps"],
        "trainer": {"callbacks": [rate]},
    }
    tiny.fit(tmp_path, {"a": llama}, optimizer=AUTO | {"target_kl": target}, **options)
    assert rate.found == bound


def test_a_target_that_no_policy_uses_is_warned_of(llama, tmp_path, capsys):
    tiny.fit(tmp_path, {"a": llama}, steps=1, optimizer=AUTO | {"lr": 1e-3})
    assert "target_kl has no effect" in capsys.readouterr().err
