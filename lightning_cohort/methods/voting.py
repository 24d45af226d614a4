"""The base of label-free methods in which a majority vote stands in for the label."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from statistics import fmean
from typing import Annotated

from annotated_types import Ge, Le

from lightning_cohort.methods.base import GroupSize, Method, RewardFuncs
from lightning_cohort.records import AVERAGE, Episode, Teams, Turn
from lightning_cohort.tasks import GradingError
from lightning_cohort.toolkit import require, validated


@validated
class VoteMethod(Method):
    """A reply earns 1 if it agrees with the majority vote of its policy's `teachers`, else 0."""

    labels = "hidden"

    def __init__(
        self,
        group_size: GroupSize = 8,
        vote_threshold: Annotated[float, Ge(0), Le(1)] = 0.0,
        *,
        reward_funcs: RewardFuncs = None,
        reward_weights: list[float] | None = None,
    ) -> None:
        """
        Args:
            group_size: Replies that each policy samples for each problem.
            vote_threshold: A vote abstains if a smaller share of the replies gives its answer.
            reward_funcs: Functions with TRL's signature, whose rewards add to the method's.
            reward_weights: One weight for each reward function. Null is 1 for each.
        """
        super().__init__(group_size, reward_funcs=reward_funcs, reward_weights=reward_weights)
        self.vote_threshold = vote_threshold

    @abstractmethod
    def teachers(self, policy: str) -> list[str]:
        """The policies whose samples vote on this policy's target."""

    def score(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            targets = {name: self._target(episode, name) for name in self.policies}
            votes = {name: self._vote(episode, [name]) for name in self.policies}
            teachers = {name: list(self.teachers(name)) for name in self.policies}
            episode.notes |= {"votes": votes, "targets": targets, "teachers": teachers}
            for name, target in targets.items():
                for turn in episode.by(name):
                    turn.reward = self._reward(turn, target)

    def metrics(self, episodes: Sequence[Episode]) -> dict[str, float]:
        values = defaultdict(list)
        for episode in episodes:
            label = episode.problem.answer
            for name in self.policies:
                vote, target = episode.notes["votes"][name], episode.notes["targets"][name]
                values[f"{name}/abstained"].append(vote is None)
                values[f"{name}/no_target"].append(target is None)
                with suppress(GradingError):
                    if vote is not None and target is not None and self.teachers(name) != [name]:
                        values[f"{name}/vote_agreement"].append(self.task.agree(vote, target))
                    for key, answer in (("vote_accuracy", vote), ("target_accuracy", target)):
                        if answer is not None and label is not None:
                            values[f"{name}/{key}"].append(self.task.matches(answer, label))
        return {key: fmean(found) for key, found in values.items() if found}

    def teams(self) -> Teams:
        return {"ensemble": self.policies} if len(self.policies) > 1 else {}

    def default_samples(self, members: Sequence[str]) -> int:
        return self.group_size * len(members) if len(members) > 1 else 1

    def _target(self, episode: Episode, policy: str) -> str | None:
        teachers = self.teachers(policy)
        for name in teachers:
            require(
                name.removesuffix(AVERAGE) in self.policies or bool(episode.by(name)),
                f"{type(self).__name__}.teachers names {name!r}, which is not a policy, so it "
                f"cannot vote. Use a name under model.policies: {', '.join(self.policies)}.",
            )
        return self._vote(episode, teachers)

    def _vote(self, episode: Episode, voters: list[str]) -> str | None:
        vote = self.task.tally([turn.answer for name in voters for turn in episode.by(name)])
        return vote.answer if vote.share >= self.vote_threshold else None

    def _reward(self, turn: Turn, target: str | None) -> float | None:
        """With no target the whole group earns 0, so none of its replies has an advantage."""
        try:
            if turn.answer is not None and target is not None:
                return float(self.task.agree(turn.answer, target))
        except GradingError:
            turn.grader_failed = True
        return None if turn.grader_failed else 0.0
