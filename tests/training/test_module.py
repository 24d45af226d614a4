import copy

import pytest
import torch
from lightning import Callback, Trainer

from lightning_cohort import CohortDataModule, CohortError, CohortModule
from lightning_cohort.objective.packing import Sample
from tests import tiny


class Watch(Callback):
    """Copies each policy's weights and optimizer state after each step, and gradients before."""

    def __init__(self):
        self.states, self.gradients = [], []

    def on_before_optimizer_step(self, trainer, pl_module, optimizer):
        groups = optimizer.param_groups
        self.gradients.append({g["name"]: [p.grad for p in g["params"]] for g in groups})

    def on_train_batch_end(self, trainer, pl_module, *_):
        optimizer = trainer.optimizers[0]
        state = {
            group["name"]: [(p.data, optimizer.state.get(p, {})) for p in group["params"]]
            for group in optimizer.param_groups
        }
        self.states.append(copy.deepcopy(state))


class TakeTurns(tiny.HighFirst):
    def score(self, episodes):
        self.only = [None, "a", "b"][self.step]
        super().score(episodes)


def test_a_signal_for_one_policy_leaves_the_other_untouched(pair, tmp_path):
    watch = Watch()
    optimizer = {"lr": 1e-2, "weight_decay": 0.1}
    tiny.fit(
        tmp_path,
        pair,
        steps=3,
        method=TakeTurns(),
        optimizer=optimizer,
        trainer={"callbacks": [watch]},
    )
    for step, moved, idle in ((1, "a", "b"), (2, "b", "a")):
        before, after = watch.states[step - 1 : step + 1]
        tiny.assert_identical(before[idle], after[idle])
        assert not any(
            torch.equal(x[0], y[0]) for x, y in zip(before[moved], after[moved], strict=True)
        )


def test_each_policy_has_its_own_clipping_and_learning_rate(pair, tmp_path):
    watch = Watch()
    pair["b"]["lr"] = 0.5
    optimizer = {"lr": 0.01, "max_grad_norm": 0.01}
    module, run = tiny.fit(
        tmp_path, pair, steps=1, optimizer=optimizer, trainer={"callbacks": [watch]}
    )
    for name, lr in (("a", 0.01), ("b", 0.5)):
        assert run.metric(f"train/{name}/grad_norm")[0] > 0.1
        norm = torch.nn.utils.get_total_norm(watch.gradients[0][name])
        assert norm.item() == pytest.approx(0.01, rel=1e-3)
        # AdamW's first step moves a weight by the learning rate.
        moved = [
            p.abs().max() for k, p in module.cohort.policies[name].parameters.items() if "_B" in k
        ]
        assert max(moved).item() == pytest.approx(lr, rel=1e-2)


@pytest.mark.parametrize(("count", "updates"), [(1, 1), (3, 1), (2, 3)])
def test_a_step_is_one_batch(llama, tmp_path, count, updates):
    policies = {f"p{i}": {"model": llama} for i in range(count)}
    _, run = tiny.fit(
        tmp_path, policies, steps=4, optimizer={"lr": 0.02, "updates_per_step": updates}
    )
    assert len(run.batches) == tiny.checkpoint(tmp_path)["global_step"] == 4
    assert (max(run.metric("train/p0/clipped")) > 0) == (updates > 1)


def test_training_raises_the_reward(llama, tmp_path):
    _, run = tiny.fit(
        tmp_path,
        {"a": {"model": llama}},
        steps=30,
        method=tiny.HighFirst(16),
        rollout={"max_new_tokens": 1},
    )
    rewards = run.metric("train/a/reward")
    assert rewards[0] < 0.6
    assert sum(rewards[-5:]) / 5 > 0.75


def test_a_frozen_policy_is_checked_but_never_changes(llama, adapter, tmp_path):
    policies = {"a": {"model": llama}, "b": {"model": llama, "adapter": adapter, "frozen": True}}
    module, run = tiny.fit(tmp_path, policies, loss={"kl_coef": 0.1})
    assert max(run.metric("train/b/sampler_gap")) < 1e-5
    start = tiny.load_cohort(policies).policies["b"]
    tiny.assert_identical(module.cohort.policies["b"].stored_tensors(), start.stored_tensors())


@pytest.mark.parametrize("kind", ["gemma3", "gpt2", "lfm2", "mamba"])
def test_saved_adapters_give_the_trainers_logprobs_in_plain_peft(tiny_model, tmp_path, kind):
    model = tiny_model(kind)
    module, run = tiny.fit(tmp_path, {"a": {"model": model}, "b": {"model": model}})
    sample = Sample.of(run.batches[0].episodes[0].turns[0])
    for name, policy in module.cohort.policies.items():
        plain = tiny.plain_peft(model, tmp_path / "adapters" / name)
        ours = policy.measure([sample], 1.0, 100)[sample]["logprobs"]
        torch.testing.assert_close(ours, tiny.plain_logprobs(plain, *sample), rtol=0, atol=1e-4)
        with plain.disable_adapter():
            assert not torch.allclose(ours, tiny.plain_logprobs(plain, *sample), atol=1e-3)


def test_bf16_trains_every_fp32_adapter_tensor_and_leaves_the_base_alone(llama, adapter, tmp_path):
    watch, policies = Watch(), {"a": {"model": llama, "adapter": adapter}}
    module, _ = tiny.fit(
        tmp_path, policies, trainer={"precision": "bf16-mixed", "callbacks": [watch]}
    )
    assert all(g.dtype == torch.float32 and g.any() for g in watch.gradients[0]["a"])

    def frozen(cohort):
        return {k: p.data for k, p in cohort.named_parameters() if "lora_" not in k}

    assert {p.dtype for p in frozen(module.cohort).values()} == {torch.bfloat16}
    tiny.assert_identical(frozen(module.cohort), frozen(tiny.load_cohort(policies, torch.bfloat16)))


class Spoil(Callback):
    """Makes policy a's gradient NaN in some steps."""

    def __init__(self, steps):
        self.steps = steps

    def on_after_backward(self, trainer, pl_module):
        first = next(iter(pl_module.cohort.policies["a"].parameters.values()))
        if trainer.global_step in self.steps and first.grad is not None:
            first.grad.fill_(torch.nan)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["32-true", "16-mixed"])
def test_a_gradient_that_is_not_finite_is_skipped_and_many_stop_the_run(pair, tmp_path, precision):
    watch = Watch()
    trainer = {"callbacks": [Spoil(range(1, 99)), watch], "precision": precision}
    with pytest.raises(CohortError, match=r"Step 11: .* policy 'a' .* 10 updates in a row"):
        tiny.fit(tmp_path, pair, steps=20, trainer=trainer)
    tiny.assert_identical(watch.states[0]["a"], watch.states[-1]["a"])
    assert all(t.isfinite().all() for t in tiny.checkpoint(tmp_path)["state_dict"].values())


@pytest.mark.slow
def test_fp16_gradients_are_unscaled_before_they_are_clipped(llama, adapter, tmp_path):
    found = {}
    for precision in ("32-true", "16-mixed"):
        watch = Watch()
        _, run = tiny.fit(
            tmp_path / precision,
            {"a": {"model": llama, "adapter": adapter}},
            steps=1,
            method=tiny.Scripted(),
            optimizer={"lr": 1e-12, "max_grad_norm": 0.1},
            data={"train": tiny.problems(2)},
            trainer={"precision": precision, "callbacks": [watch]},
        )
        clipped = torch.cat([gradient.flatten() for gradient in watch.gradients[-1]["a"]])
        found[precision] = (clipped, run.batches[-1].metrics["train/a/grad_norm"])
    assert found["16-mixed"][1] == pytest.approx(found["32-true"][1], rel=0.02)
    assert found["32-true"][1] > 0.2
    tiny.assert_near(found["16-mixed"][0], found["32-true"][0], 0.03)


class Overflow(Callback):
    """Makes policy b's gradient infinite wherever its scaled value passes a limit."""

    def __init__(self, limit):
        self.limit = limit

    def on_train_start(self, trainer, pl_module):
        parameter = next(iter(pl_module.cohort.policies["b"].parameters.values()))
        parameter.register_hook(lambda g: g + torch.inf if g.abs().max() > self.limit else g)


@pytest.mark.slow
@pytest.mark.parametrize("limit", [1, 0], ids=["recovers", "never finite"])
def test_an_fp16_overflow_is_retried_on_the_same_rollout(llama, adapter, tmp_path, capsys, limit):
    policies = {name: {"model": llama, "adapter": adapter} for name in "abc"}
    options = {"steps": 1, "method": tiny.Scripted(), "data": {"train": tiny.problems(2)}}
    exact, half = tiny.Gradients(), tiny.Gradients()
    tiny.fit(tmp_path / "32", policies, trainer={"callbacks": [exact]}, **options)
    trainer = {"precision": "16-mixed", "callbacks": [half, Overflow(limit)]}
    module, run = tiny.fit(tmp_path / "16", policies, trainer=trainer, **options)
    weights = module.state_dict()
    assert ("'b' overflowed in fp16" in capsys.readouterr().err) == bool(limit)
    assert module.trainer.precision_plugin.scaler.get_scale() == 2**16
    for name in "abc":
        is_skipped = name == "b" and not limit
        assert run.metric(f"train/{name}/skipped") == [is_skipped]
        own = [key for key in weights if key.startswith(f"{name}/adapter/")]
        moved = [weights[k].ne(weights[k.replace("/adapter/", "/reference/")]).any() for k in own]
        assert set(map(bool, moved)) == {not is_skipped}
        if not is_skipped:
            tiny.assert_near(half.raw[0][name], exact.raw[0][name], 0.03)


def test_fp16_takes_steps_with_no_signal(pair, tmp_path):
    trainer = {"precision": "16-mixed"}
    assert (
        len(tiny.fit(tmp_path, pair, method=tiny.HighFirst(only=""), trainer=trainer)[1].batches)
        == 2
    )


@pytest.mark.slow
@pytest.mark.parametrize(("gradients", "advice"), [(False, "kv_cache_gb"), (True, "micro_batch")])
def test_running_out_of_memory_names_the_settings(pair, tmp_path, gradients, advice):
    class Greedy(Callback):
        def on_train_start(self, trainer, pl_module):
            def allocate(*_):
                is_next_step = trainer.global_step == 1 and not pl_module.is_mid_update
                if is_next_step and torch.is_grad_enabled() == gradients:
                    torch.empty(1 << 50)

            pl_module.cohort.bases[0].scorer.model.register_forward_pre_hook(allocate)

    with pytest.raises(CohortError, match=f"out of memory .* Lower model.*{advice}"):
        tiny.fit(tmp_path, pair, trainer={"callbacks": [Greedy()]})
    assert tiny.checkpoint(tmp_path)["global_step"] == 1


def test_lightnings_own_trainer_gives_the_same_weights(pair, tmp_path):
    expected, _ = tiny.fit(tmp_path / "ours", pair)
    module = CohortModule(
        pair, tiny.HighFirst(), optimizer={"lr": 1e-2}, rollout={"max_new_tokens": 6}
    )
    trainer = Trainer(
        max_steps=2, accelerator="cpu", default_root_dir=tmp_path, log_every_n_steps=1
    )
    trainer.fit(module, CohortDataModule(tiny.problems(), batch_size=2))
    tiny.assert_identical(module.state_dict(), expected.state_dict())


def test_a_stop_iteration_in_a_method_ends_the_run(pair, tmp_path):
    class Exhausted(tiny.HighFirst):
        def score(self, episodes):
            next(iter(()))

    with pytest.raises(CohortError, match="raised StopIteration at step 1"):
        tiny.fit(tmp_path, pair, method=Exhausted())
