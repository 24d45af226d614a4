"""Replies to general prompts from the start of training, which the policies go on imitating."""

from collections.abc import Sequence
from dataclasses import replace

from lightning_cohort.records import Problem, Request, Turn
from lightning_cohort.rollout.sampler import Sampler, SamplingContext


class Imitation:
    """Samples all its replies at the first step.

    `replies` maps each policy to (prompt_ids, completion_ids) pairs.
    """

    def __init__(self) -> None:
        self.replies: dict[str, list[tuple[list[int], list[int]]]] = {}

    def turns(self, sampler: Sampler, prompts: Sequence[Problem], step: int) -> list[Turn]:
        if not prompts:
            return []
        if not self.replies:
            context = SamplingContext("imitation", "general prompts")
            bare = [replace(p, images=()) for p in prompts]
            sampled = {
                policy.name: sampler.generate(
                    [Request(policy.name, p, answer_prefix="") for p in bare], context
                )
                for policy in sampler.cohort.trainable
            }
            for name, groups in sampled.items():
                self.replies[name] = [(list(t.prompt_ids), list(t.token_ids)) for [t] in groups]
        count = sampler.settings.imitation_prompts
        numbers = range(count * step, count * (step + 1))
        return [
            Turn(name, prompt_ids=tuple(prompt), token_ids=tuple(reply), demonstration=True)
            for name, kept in self.replies.items()
            for prompt, reply in (kept[number % len(kept)] for number in numbers)
        ]
