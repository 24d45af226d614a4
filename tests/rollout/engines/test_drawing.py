import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from lightning_cohort.rollout.engines.base import Sampling
from lightning_cohort.rollout.engines.transformers.drawing import _cut, as_uniforms, draw

CPU = torch.device("cpu")


def test_top_p_and_greedy():
    probs = torch.tensor([0.1, 0.5, 0.15, 0.25])
    logits = probs.log().expand(900, 4)
    grid = as_uniforms([(i + 0.5) / 900 for i in range(900)], CPU)
    tokens, logprobs = draw(logits, grid, Sampling(top_p=0.8))
    assert tokens.bincount().tolist() == [0, 500, 150, 250]
    torch.testing.assert_close(logprobs, (probs / 0.9).log()[tokens])
    assert set(draw(logits, grid, Sampling(temperature=0))[0].tolist()) == {1}


@pytest.mark.parametrize("top_p", [1, 0.3, 0.9])
def test_a_large_vocabulary_is_drawn_by_its_running_sum(top_p):
    logits = torch.randn(3001, generator=torch.Generator().manual_seed(0))
    probs = logits.double().softmax(-1)
    ranked = probs.sort(descending=True).values
    probs[probs < ranked[ranked.cumsum(0) - ranked < top_p].min()] = 0
    probs /= probs.sum()
    kept = probs.nonzero()[:, 0]
    middles = (probs.cumsum(0) - probs / 2)[kept]
    tokens, logprobs = draw(logits.expand(len(kept), -1), middles, Sampling(top_p=top_p))
    assert tokens.tolist() == kept.tolist()
    torch.testing.assert_close(logprobs, probs[kept].log().float())


@pytest.mark.parametrize("top_p", [1e-20, 0.11, 0.61, 0.95, 0.999])
@pytest.mark.parametrize("spread", [0, 0.1, 3, 30, 300])
def test_the_cut_is_that_of_a_stable_sort(spread, top_p):
    logits = spread * torch.randn(20, 777, generator=torch.Generator().manual_seed(0))
    probs = torch.cat([logits, logits.round(), logits.bfloat16().float()]).softmax(-1)  # With ties
    ranked, order = probs.double().sort(descending=True, stable=True)
    kept = ranked.masked_fill(ranked.cumsum(-1) - ranked >= top_p, 0).float()
    assert torch.equal(_cut(probs, top_p), torch.zeros_like(probs).scatter(-1, order, kept))


@pytest.mark.parametrize("top_p", [1, 0.9, 1 - 1e-12])
def test_the_extreme_numbers_draw_no_impossible_token(top_p):
    logits = torch.randn(50, 700, generator=torch.Generator().manual_seed(0))
    logits[:, :300] = logits[:, -100:] = -torch.inf
    for number in (0.0, 1 - 2**-53):
        tokens, logprobs = draw(logits, as_uniforms([number] * 50, CPU), Sampling(top_p=top_p))
        assert 300 <= tokens.min() <= tokens.max() < 600
        assert logprobs.isfinite().all()


@pytest.mark.parametrize("sampling", [Sampling(), Sampling(top_p=0.9), Sampling(temperature=0)])
def test_a_row_that_is_not_finite_shows_and_spares_the_others(sampling):
    logits = torch.tensor([[0.0, 1, 2], [0, torch.nan, 2], [0, torch.inf, 2]])
    tokens, logprobs = draw(logits, as_uniforms([0.5] * 3, CPU), sampling)
    assert logprobs.isfinite().tolist() == [True, False, False]
    assert 0 <= tokens.min() <= tokens.max() < 3


def test_the_cut_crowds_no_bin_and_sorts_nothing_in_deterministic_mode():
    """On CUDA, adds to one address take turns, and the deterministic kernel sorts its indices."""
    crowds = []

    class Scatters(TorchDispatchMode):
        def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
            if kernel.overloadpacket is torch.ops.aten.scatter_add_:
                assert not torch.are_deterministic_algorithms_enabled()
                crowds.append(int(args[2][0].bincount().max()))
            return kernel(*args, **(kwargs or {}))

    logits = 3 * torch.randn(1, 100_000, generator=torch.Generator().manual_seed(0))
    torch.use_deterministic_algorithms(True)
    try:
        with Scatters():
            _cut(logits.softmax(-1), 0.9)
        assert torch.are_deterministic_algorithms_enabled()
    finally:
        torch.use_deterministic_algorithms(False)
    assert len(crowds) == 3
    assert max(crowds) < 2000
