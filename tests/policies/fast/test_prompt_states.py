"""A hybrid's shared prompt, against plain PEFT on one unpadded sequence at a time."""

import functools
import gc
import weakref

import pytest
import torch
from transformers.models.qwen3_5 import modeling_qwen3_5

from lightning_cohort.objective.packing import Sample, by_prompt
from lightning_cohort.policies.fast.prompt_states import StateReader
from tests import families, tiny
from tests.decoding import fed_shapes
from tests.policies.fast.test_long_replies import ids, train, weights

# Each kind of layer follows the other, so that each passes on the other's gradient.
QWEN = families.QWEN3_5_TEXT | {"num_hidden_layers": 3}
QWEN |= {"layer_types": ["linear_attention", "full_attention", "linear_attention"]}
# The convolution is 4 wide, and the recurrence works in chunks of 64.
SAMPLES = [Sample(p, ids(n)) for p in (ids(2), ids(3), ids(70)) for n in (1, 2, 9, 66)]
REFUSAL = "Its layers cannot share a group's prompt in training: "


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    """With a slow decay, since a random model forgets its recurrent state within a few tokens."""
    folder = families.save(tmp_path_factory.mktemp("qwen"), "qwen3_5_text", QWEN)
    model = families.as_published(folder)
    for name, parameter in model.named_parameters():
        if name.endswith("A_log"):
            parameter.data.fill_(-3)
    model.save_pretrained(folder)
    return folder


def plain_peft_on(samples, policy, folder):
    policy.save_adapter(folder)
    plain = families.plain_peft(families.as_published(policy.settings.model), folder)
    expected = torch.cat([tiny.plain_logprobs(plain, *sample) for sample in samples])
    (expected @ weights(samples)).backward()
    return expected.detach(), tiny.plain_gradients(plain)


@pytest.mark.slow
@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize("targets", [None, ["down_proj"]])  # Then the first states are constants.
def test_logprobs_and_gradients(qwen, tmp_path, checkpointing, targets):
    settings = {"model": qwen, "lora": {"target_modules": targets}}
    policy = tiny.load_cohort({"a": settings}, gradient_checkpointing=checkpointing).policies["a"]
    scorer, found = policy.base.scorer, []
    assert scorer.shares_states
    expected, gradients = plain_peft_on(SAMPLES, policy, tmp_path)
    with policy.scoring():
        for group in by_prompt(SAMPLES):
            cache = scorer.cache_prompt(group[0].prompt)
            for batch in (group[:1], group[1:]):  # The one-token reply goes alone.
                found.append(scorer.score(batch, 1.0, cache=cache)[0])
                (found[-1] @ weights(batch)).backward()
            cache.backward()
    torch.testing.assert_close(torch.cat(found), expected, rtol=0, atol=1e-4)
    tiny.assert_near(tiny.gradients(policy), gradients)
    measured = policy.measure(SAMPLES, 1.0, 400)
    without_grad = torch.cat([measured[sample]["logprobs"] for sample in SAMPLES])
    torch.testing.assert_close(without_grad, expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_prompt_is_fed_once(qwen, dtype):
    cohort, prompt = tiny.load_cohort({"a": qwen}, dtype), ids(100)
    samples = [Sample(prompt, ids(n)) for n in (5, 90, 7, 80)] + [Sample(ids(20), ids(3))]
    with fed_shapes(cohort) as shapes:
        train(cohort.policies["a"], samples, 512)
    assert shapes == [(1, 99), (2, 90), (2, 7), (1, 22)]


def test_a_failed_pass_frees_the_prompt(qwen):
    policy = tiny.load_cohort({"a": qwen}, gradient_checkpointing=True).policies["a"]
    with policy.scoring():
        cache = weakref.ref(policy.base.scorer.cache_prompt(ids(9)))
    gc.collect()
    assert cache() is None


def detach_initial_state(rule, *args, initial_state, **kwargs):
    state = None if initial_state is None else initial_state.detach()
    return rule(*args, initial_state=state, **kwargs)


def drop_final_gradient(rule, *args, **kwargs):
    output, state = rule(*args, **kwargs)
    return output, None if state is None else state.detach() + 0 * state


def halve_final_gradient(rule, *args, **kwargs):
    output, state = rule(*args, **kwargs)
    return output, None if state is None else (state.detach() + state) / 2


@pytest.mark.parametrize(
    ("fault", "dtype", "reason"),
    [
        (detach_initial_state, torch.bfloat16, "no gradient passes through a state."),
        (drop_final_gradient, torch.bfloat16, "no gradient passes through a state."),
        (halve_final_gradient, torch.float32, "its gradient differed"),
    ],
)
def test_a_kernel_that_loses_a_states_gradient_is_found(
    qwen, monkeypatch, capsys, fault, dtype, reason
):
    rule = functools.partial(fault, modeling_qwen3_5.torch_chunk_gated_delta_rule)
    monkeypatch.setattr(modeling_qwen3_5, "torch_chunk_gated_delta_rule", rule)
    assert not tiny.load_cohort({"a": qwen}, dtype).bases[0].scorer.shares_prompts
    assert REFUSAL + reason in capsys.readouterr().err


def test_a_model_that_fails_the_trial_takes_the_plain_path(qwen, tmp_path, monkeypatch, capsys):
    update = StateReader.update_conv_state
    monkeypatch.setattr(StateReader, "update_conv_state", lambda *x, **_: update(*x).roll(1, -1))
    policy = tiny.load_cohort({"a": qwen}).policies["a"]
    assert REFUSAL + "its log-probs differed" in capsys.readouterr().err
    expected, gradients = plain_peft_on(SAMPLES[-4:], policy, tmp_path)
    torch.testing.assert_close(train(policy, SAMPLES[-4:], 400), expected, rtol=0, atol=1e-4)
    tiny.assert_near(tiny.gradients(policy), gradients)
