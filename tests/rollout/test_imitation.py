import pytest

from lightning_cohort import Problem
from tests import tiny

DATA = {"imitation": [Problem(f"Tell me about {n}.", "ignored") for n in range(6)]}


def test_its_gradient_is_a_weighted_cross_entropy_on_the_first_replies(llama, adapter, tmp_path):
    def fit(name, **options):
        policies, method = {"a": {"model": llama, "adapter": adapter}}, tiny.HighFirst(only="none")
        return tiny.fit(tmp_path / name, policies, method=method, data=DATA, steps=3, **options)

    gradients = tiny.Gradients()
    whole, run = fit("whole", trainer={"callbacks": [gradients]})
    plain, turns = tiny.plain_peft(llama, adapter), run.batches[0].imitated
    logprobs = [tiny.plain_logprobs(plain, turn.prompt_ids, turn.token_ids) for turn in turns]
    (-0.1 * sum(part.sum() for part in logprobs) / sum(map(len, logprobs))).backward()
    tiny.assert_near(gradients.raw[0]["a"], tiny.plain_gradients(plain))
    assert [t.token_ids for t in run.batches[1].imitated[2:]] == [t.token_ids for t in turns[:2]]

    with pytest.raises(tiny.Crash.Error):
        fit("parts", trainer={"checkpoint_every_steps": 1, "callbacks": [tiny.Crash(after=1)]})
    tiny.assert_identical(fit("parts", ckpt_path="last")[0].state_dict(), whole.state_dict())
