"""Supervised fine-tuning on worked replies, which gives another method a warm start."""

from collections.abc import Sequence

from lightning_cohort.data import completion_of, completion_request
from lightning_cohort.methods.base import Method, Requirements
from lightning_cohort.records import Episode, Generate, Problem, Span
from lightning_cohort.tasks import Task
from lightning_cohort.toolkit import require, validated


@validated
class SFT(Method):
    """Every policy that is not frozen learns each row's `completion`, by cross-entropy."""

    requirements = Requirements(supervised=True)
    group_size = 1

    def __init__(self) -> None:
        """SFT has no settings of its own."""

    def bind(self, policies: Sequence[str], task: Task) -> None:
        require(
            not task.tool_settings,
            "SFT cannot teach the use of tools, and its prompts would lack those that validation "
            "offers. Remove `tools` and `environment_factory` from model.task for this run.",
        )
        super().bind(policies, task)

    def check_problems(self, problems: Sequence[Problem]) -> None:
        for problem in problems:
            completion_of(problem)

    def rollout(self, problems: Sequence[Problem], generate: Generate) -> list[Episode]:
        pairs = [(name, problem) for problem in problems for name in self.policies]
        turns = generate([completion_request(*pair) for pair in pairs])
        # A thinking tag or an answer prefix that ends the prompt must not be written twice.
        if any(prefills := [turn.prefill for [turn] in turns]):
            asked = zip(pairs, prefills, strict=True)
            turns = generate([completion_request(*pair, prefill) for pair, prefill in asked])
        replies = iter(turns)
        return [Episode(p, [next(replies)[0] for _ in self.policies]) for p in problems]

    def score(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            for turn in episode.turns:  # An advantage of 1 on a demonstration is cross-entropy.
                turn.spans = [Span(0, len(turn.token_ids), 1.0)]
