"""Apply a method's reward functions to episodes."""

from collections.abc import Sequence
from functools import partial

from transformers import TrainerState

from lightning_cohort.core import ranks
from lightning_cohort.data.held_out import HeldOutSet
from lightning_cohort.methods import Method
from lightning_cohort.records import Episode, Problem, Turn
from lightning_cohort.rewards.functions import Inputs, Scored
from lightning_cohort.rollout.sampler import Sampler, SamplingContext
from lightning_cohort.tasks import Task


class FunctionScoring:
    def __init__(self, sampler: Sampler, method: Method, task: Task) -> None:
        self._sampler = sampler
        tools = task.tool_settings
        self._has_tools = tools is not None
        self.rewards = method.weighted_rewards.with_environment(tools and tools.example_environment)
        self._task = task
        self.replaces_score = self.would_replace_score(type(method))
        """Whether the reward functions give the whole reward."""
        self.trainer_state = TrainerState()

    def would_replace_score(self, method: type[Method]) -> bool:
        # No function is given a game's outcome, so on a team task they can only add to it.
        return bool(self.rewards) and method.has_fallback_score() and not self._task.is_multi_agent

    def score_training(
        self, episodes: Sequence[Episode], context: SamplingContext
    ) -> dict[str, float]:
        """A turn that the method has left out stays out. Returns what the functions logged."""
        trained = {policy.name for policy in self._sampler.cohort.trainable}

        def counts(turn: Turn) -> bool:
            is_sampled = turn.policy in trained and not turn.demonstration
            return is_sampled and turn.trainable and (turn.is_scored or self.replaces_score)

        turns = [(turn, episode.problem) for episode in episodes for turn in episode.turns]
        # A grader's time limit may make the ranks differ, and they must ask a judge alike.
        wanted = ranks.on_first(lambda: [counts(turn) for turn, _ in turns])
        chosen = [pair for pair, is_wanted in zip(turns, wanted, strict=True) if is_wanted]
        return self._score(chosen, context)

    def score_held_out(
        self, episodes: Sequence[Episode], held: HeldOutSet, context: SamplingContext
    ) -> None:
        """Each team's answers. A turn in several teams is scored once."""
        finals = {
            turn: episode.problem
            for episode in episodes
            for turns in episode.finals.values()
            for turn in held.scored_turns(turns)
        }
        self._score(list(finals.items()), context)

    def _score(
        self, chosen: list[tuple[Turn, Problem]], context: SamplingContext
    ) -> dict[str, float]:
        replies = [
            Scored(turn, problem, context.environments.get(turn)) for turn, problem in chosen
        ]
        inputs = Inputs(replies, self.trainer_state, has_tools=self._has_tools)
        return self.rewards.score(inputs, partial(self._sampler.generate, context=context))
