"""GRPO with true labels, which is the supervised control, or with reward functions."""

from collections.abc import Sequence

from lightning_cohort.methods.base import Method
from lightning_cohort.records import Episode
from lightning_cohort.tasks import Task, TextTask


class GRPO(Method):
    """A reply earns what `reward_funcs` give it. With none, 1 if it matches the label, else 0."""

    labels = "required"

    def score(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes if self._has_own_reward else ():
            for turn in episode.turns:
                turn.reward = self.task._label_reward(turn, episode.problem)

    @property
    def _has_own_reward(self) -> bool:
        """A subclass's own `score` is added to, as any other method's is."""
        return type(self).score is not GRPO.score or not self._with_environment_reward

    def _default_task_class(self) -> type[Task]:
        is_replaced = type(self).score is GRPO.score and self._weighted_reward_funcs
        return TextTask if is_replaced else super()._default_task_class()
