"""The held-out loss of a supervised run, on the problems of data.val that have a completion."""

from collections.abc import Sequence
from statistics import fmean

from lightning_cohort.data.completions import completion_request, has_completion
from lightning_cohort.data.held_out import HeldOutSet
from lightning_cohort.evaluation.scales import LOSS
from lightning_cohort.records import Episode, Request, Turn
from lightning_cohort.rollout.collector import Collector, held_out_context

_STAT = "completion_logprobs"


def may_have_loss(collector: Collector, held: HeldOutSet) -> bool:
    return collector.method.requirements.supervised and not (held.name or held.task.is_multi_agent)


def score_completions(
    collector: Collector, episodes: Sequence[Episode], held: HeldOutSet, label: str
) -> None:
    """Give each trained policy's answer the log-probs of the completion, after the same prompt."""
    answers = [
        (policy.name, episode.problem, finals)
        for episode in episodes
        if has_completion(episode.problem)
        for policy in collector.cohort.trainable
        if (finals := episode.finals.get(policy.name))
    ]
    generate, context = collector.sampler.generate, held_out_context(held, label)
    written = [completion_request(name, p, finals[0].prefill) for name, p, finals in answers]
    scored = [
        Request(request.policy, request.problem, continuation=turn)
        for request, [turn] in zip(written, generate(written, context), strict=True)
    ]
    for (_, _, finals), [found] in zip(answers, generate(scored, context), strict=True):
        for turn in finals:
            turn.stats[_STAT] = list(found.logprobs)


def loss_score(turn: Turn) -> dict[str, float]:
    """The mean cross-entropy per token, if `score_completions` has scored the turn's problem."""
    return {LOSS: -fmean(turn.stats[_STAT])} if _STAT in turn.stats else {}
