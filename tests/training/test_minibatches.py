"""The CoSIR paper's loss, over several updates, against a plain loop in PEFT."""

import pytest
import torch
from lightning import Callback

from lightning_cohort import Episode, Request, Span, Turn
from lightning_cohort.core.hashing import derive_seed
from lightning_cohort.methods import Method
from lightning_cohort.objective.advantages import token_advantages
from lightning_cohort.objective.minibatches import minibatches
from tests import tiny

LOSS = {"clip_high": 0.28, "dual_clip": 3, "normalization": "constant", "constant_length": 64}
LOSS |= {"kl_coef": 0.1, "kl_estimator": "k2", "kl_tokens": "zero_advantage"}


class FirstTwoTokens(Method):
    """Policy a has a group and a demonstration for each problem, and b only one reply."""

    def rollout(self, problems, generate):
        episodes = []
        for problem in problems:
            asked = [Request("a", problem, n=4), Request("a", problem, demonstration="Well, 7.")]
            groups = generate([*asked, Request("b", problem)])
            episodes.append(Episode(problem, [turn for group in groups for turn in group]))
        return episodes

    def score(self, episodes):
        for episode in episodes:
            for number, turn in enumerate(episode.turns):
                turn.spans = [Span(0, min(2, len(turn.token_ids)), 0.0, advantage=(-1) ** number)]


class Weights(Callback):
    """Saves policy a's adapter before each update."""

    def __init__(self, folder):
        self.folder, self.saved = folder, []

    def on_before_optimizer_step(self, trainer, pl_module, optimizer):
        self.saved.append(self.folder / str(len(self.saved)))
        pl_module.cohort.policies["a"].save_adapter(self.saved[-1])


def test_each_update_has_the_papers_gradient(llama, tmp_path):
    gradients, weights = tiny.Gradients(), Weights(tmp_path)
    _, run = tiny.fit(
        tmp_path / "run",
        {"a": llama, "b": llama},
        steps=1,
        method=FirstTwoTokens(),
        loss=LOSS,
        optimizer={"lr": 0.02, "minibatch_size": 4},
        trainer={"callbacks": [gradients, weights]},
    )
    [batch] = run.batches
    advantages = token_advantages(batch.episodes)
    turns = [turn for turn in advantages if turn.policy == "a"]
    parts = minibatches(turns, 4, derive_seed(0, "minibatches", 0, "a"))
    assert [len(part) for part in parts] == [3, 3, 4]
    assert [update["b"] is not None for update in gradients.raw] == [False, False, True]
    assert tiny.checkpoint(tmp_path / "run")["global_step"] == 1
    assert batch.metrics["train/a/clipped"] > 0
    assert max(batch.metrics[f"train/{name}/sampler_gap"] for name in "ab") < 1e-5
    for part, folder, found in zip(parts, weights.saved, gradients.raw, strict=True):
        plain = tiny.plain_peft(llama, folder)
        for turn in part:
            with torch.no_grad(), plain.disable_adapter():  # A new adapter changes nothing.
                start = tiny.plain_logprobs(plain, turn.prompt_ids, turn.token_ids)
            drift = tiny.plain_logprobs(plain, turn.prompt_ids, turn.token_ids) - start
            a, ratio = torch.tensor(advantages[turn]).float(), drift.exp()
            gain = torch.minimum(ratio * a, ratio.clamp(0.8, 1.28) * a)
            gain = torch.where(a < 0, gain.maximum(3 * a), gain)
            kl = (a == 0) * (not turn.demonstration) * drift**2 / 2
            ((0.1 * kl - gain).sum() / 64 / len(part)).backward()
        tiny.assert_near(found["a"], tiny.plain_gradients(plain), 1e-3)


@pytest.mark.parametrize("count", [0, 1, 64, 65, 200])
def test_every_turn_is_in_one_minibatch(count):
    turns = [Turn("a", prompt_ids=(n // 7,)) for n in range(count)]
    parts = minibatches(turns, 64, 0)
    assert sorted(map(id, turns)) == sorted(id(turn) for part in parts for turn in part)
    assert len(parts) == max(1, -(-count // 64))
    assert max(map(len, parts)) - min(map(len, parts)) <= 1
