"""The base of every method."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Literal

from lightning import Callback

from lightning_cohort.core.callables import Named
from lightning_cohort.core.describe import RemembersArguments
from lightning_cohort.core.errors import require
from lightning_cohort.records import Episode, Generate, Problem, Request, Teams
from lightning_cohort.rewards.weighted import WeightedRewards
from lightning_cohort.tasks import MathTask, Task


class Method(RemembersArguments, Callback, ABC):
    """Decides who is asked what (`rollout`) and what each turn earned (`score`).

    A method touches no model. State that must survive a resume goes in Lightning's `state_dict`
    and `load_state_dict`.
    """

    labels: ClassVar[Literal["required", "optional", "hidden"]] = "optional"
    """With "hidden", `rollout` and `score` get problems whose labels have been removed."""

    token_stats: ClassVar[tuple[str, ...]] = ()
    """Per-token statistics to have in `Turn.stats` by `score`: "entropy", "self_certainty"."""

    _plays_games: ClassVar[bool] = False  # Whether it can train on a multi-agent task
    _needs_tokens: ClassVar[bool] = False  # Whether it needs every policy's token ids
    _needs_averages: ClassVar[bool] = False  # Whether each policy has a moving average to ask
    _quoted_replies: ClassVar[int] = 0  # Earlier replies that a prompt quotes, for estimates

    _weighted_reward_funcs = WeightedRewards()

    _scales_advantages = True  # The module sets it from the loss.

    policies: list[str]
    task: Task
    group_size: int = 8
    step: int = 0
    """The number of steps that have been completed."""

    def __init__(
        self,
        group_size: int = 8,
        *,
        reward_funcs: list[Named] | Named | None = None,
        reward_weights: list[float] | None = None,
    ) -> None:
        """
        Args:
            group_size: Replies that each policy samples for each problem.
            reward_funcs: Functions with TRL's signature, whose rewards add to the method's. Under
                GRPO they replace it.
            reward_weights: One for each of them. Null is 1 for each.
        """
        require(
            group_size >= 2,
            "group_size must be at least 2: a reply learns only by comparison with its group.",
        )
        self.group_size = group_size
        self._weighted_reward_funcs = WeightedRewards(reward_funcs, reward_weights)

    def bind(self, policies: Sequence[str], task: Task) -> None:
        """Store the policies' names and the task. Raise `CohortError` if they do not suit."""
        self.policies = list(policies)
        self.task = task

    @property
    def _with_environment_reward(self) -> WeightedRewards:
        """Its reward functions, and the reward of the task's environment."""
        tool_use = self.task._tool_use if hasattr(self, "task") else None
        return self._weighted_reward_funcs.with_environment(
            tool_use and tool_use._example_environment
        )

    @property
    def _has_own_reward(self) -> bool:
        """False where reward functions give the whole reward."""
        return True

    def _default_task_class(self) -> type[Task]:
        return MathTask

    def rollout(self, problems: Sequence[Problem], generate: Generate) -> list[Episode]:
        """By default, every policy samples one group for every problem."""
        return self._sample_groups(self.policies, problems, generate)

    def _sample_groups(
        self, names: Sequence[str], problems: Sequence[Problem], generate: Generate
    ) -> list[Episode]:
        n = self.group_size
        groups = iter(generate([Request(name, p, n=n) for p in problems for name in names]))
        return [Episode(p, [turn for _ in names for turn in next(groups)]) for p in problems]

    @abstractmethod
    def score(self, episodes: Sequence[Episode]) -> None:
        """Write each turn's `reward` or `spans`."""

    def metrics(self, episodes: Sequence[Episode]) -> dict[str, float]:
        """Diagnostics of the scored episodes, logged under `train/`. Labels are visible here."""
        return {}

    def initial_noise(self, policy: str) -> float:
        """The standard deviation of a new `lora_B`, on a base that an earlier policy uses too."""
        return 0.0

    def _average_decay(self, progress: float) -> float:
        """The share of itself that an average keeps, after so much of the run."""
        return 1.0

    def teams(self) -> Teams:
        """How policies answer together once trained. Each policy is also scored alone."""
        return {}

    def _check_problems(self, problems: Sequence[Problem]) -> None:
        """For the start-up checks: refuse training problems that it cannot play."""

    def _later_prompt(self, first: str, quote: str) -> str | None:
        """For the start-up checks: a prompt that holds the task's own and quotes a reply."""
        return None

    def default_samples(self, members: Sequence[str]) -> int:
        """How many replies a team votes over, in validation, `predict` and `serve`."""
        return 1

    def answer(
        self, problems: Sequence[Problem], generate: Generate, teams: Teams, samples: int
    ) -> list[Episode]:
        """Answer held-out problems, with each team's `samples` replies in `Episode.finals`.

        By default a team's members share the samples equally, and do not see each other's replies.
        """
        shares = {team: max(1, samples // len(members)) for team, members in teams.items()}
        needed: dict[str, int] = {}
        for team, members in teams.items():
            needed |= {name: max(needed.get(name, 0), shares[team]) for name in members}
        groups = iter(generate([Request(k, p, n=n) for p in problems for k, n in needed.items()]))
        episodes = [Episode(p, [turn for _ in needed for turn in next(groups)]) for p in problems]
        for episode in episodes:
            episode.finals = {
                team: [turn for name in members for turn in episode.by(name)[: shares[team]]]
                for team, members in teams.items()
            }
        return episodes
