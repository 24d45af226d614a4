import torch
from torch.distributions import Categorical, kl_divergence

from lightning_cohort.objective import logprobs


def test_chunks_give_the_whole_softmaxs_values_and_keep_no_logits():
    torch.manual_seed(0)
    head = torch.nn.Linear(8, 500).requires_grad_(False)
    hidden, targets = torch.randn(30, 8, requires_grad=True), torch.randint(500, (30,))
    seen = []
    with head.register_forward_hook(lambda _, args, output: seen.append(len(output))):
        ours, stats = logprobs.token_logprobs(
            hidden, head, targets, rows=7, temperature=0.7, statistics=logprobs.STATISTICS
        )
        weights = torch.randn(30)
        [slope] = torch.autograd.grad(ours @ weights, hidden)
    assert seen == [7, 7, 7, 7, 2]

    whole = Categorical(logits=head(hidden) / 0.7)
    uniform = Categorical(logits=torch.zeros(30, 500))
    torch.testing.assert_close(ours, whole.log_prob(targets))
    torch.testing.assert_close(stats["entropy"], whole.entropy())
    torch.testing.assert_close(stats["self_certainty"], kl_divergence(uniform, whole))
    torch.testing.assert_close(
        slope, torch.autograd.grad(whole.log_prob(targets) @ weights, hidden)[0]
    )
