"""Each family against plain PEFT, on the class that its publisher ships."""

import pytest
import torch

from lightning_cohort.cli import main
from lightning_cohort.objective.packing import Sample
from tests import families, tiny

pytestmark = pytest.mark.slow


def assert_trains_as_in_plain_peft(model, folder):
    module, run = tiny.fit(folder / "run", {"a": model}, gradient_checkpointing=True)
    assert min(run.metric("train/a/grad_norm")) > 0
    assert max(run.metric("train/a/sampler_gap")) < 1e-4

    # Before the first update the policy is the bare model, so the sampler must agree with that.
    bare = families.as_published(model)
    turns = [turn for episode in run.batches[0].episodes for turn in episode.turns]
    samples = [Sample.of(turn) for turn in turns]
    untrained = torch.cat([tiny.plain_logprobs(bare, *sample) for sample in samples]).detach()
    sampled = torch.tensor([logprob for turn in turns for logprob in turn.logprobs])
    torch.testing.assert_close(sampled, untrained, rtol=0, atol=2e-4)

    policy, plain = (
        module.cohort.policies["a"],
        families.plain_peft(bare, folder / "run/adapters/a"),
    )
    theirs = torch.cat([tiny.plain_logprobs(plain, *sample) for sample in samples])
    theirs.sum().backward()
    with policy.scoring():
        ours, _ = policy.base.scorer.score(samples, 1.0)
        ours.sum().backward()
    torch.testing.assert_close(ours, theirs, rtol=0, atol=2e-4)
    assert (ours - untrained).abs().max() > 0.01
    gradients = [p.grad.flatten() for p in plain.parameters() if p.grad is not None]
    tiny.assert_near(tiny.gradients(policy), torch.cat(gradients), 1e-3)

    main(["export", str(folder / "run"), f"--output={folder / 'merged'}", "--merge"])
    merged = families.as_published(folder / "merged")
    assert type(merged) is type(bare)
    found = torch.cat([tiny.plain_logprobs(merged, *sample) for sample in samples])
    torch.testing.assert_close(found, theirs, rtol=0, atol=1e-3)


@pytest.mark.parametrize("family", families.FAMILIES)
def test_it_trains_and_agrees_with_plain_peft(tmp_path, family):
    model = families.save(tmp_path / "model", *families.FAMILIES[family])
    assert_trains_as_in_plain_peft(model, tmp_path)
