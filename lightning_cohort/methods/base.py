"""The base of every method, and the records in which a method describes itself."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated, Any, ClassVar, Literal

from annotated_types import Ge
from lightning import Callback
from pydantic import SkipValidation

from lightning_cohort.core.describe import RemembersArguments
from lightning_cohort.records import Episode, Generate, Metrics, Problem, Request, Teams
from lightning_cohort.rewards.weighted import WeightedRewards
from lightning_cohort.tasks import MathTask, Task, TextTask
from lightning_cohort.toolkit import CallableSpec, validated

GroupSize = Annotated[int, Ge(2)]
"""A reply learns only by comparison with the others of its group."""

RewardFuncs = SkipValidation[list[CallableSpec] | CallableSpec | None]
"""One reward function or several. They are checked as they are loaded."""


@dataclass(frozen=True, kw_only=True)
class Requirements:
    """What a method needs from the run, as in `requirements = Requirements(ema=True)`.

    Attributes:
        ema: Keep a moving average of each policy's adapter, which a request names as
            `policy + AVERAGE`. `Method.ema_decay` gives its decay.
        token_ids: The method reads every policy's tokens, so no policy may be behind `api`.
        multi_agent: Its `rollout` plays a team task's games.
        quoted_replies: The most earlier replies that one prompt quotes. The estimates of memory
            and time add them to the prompt. That of time also takes a problem or a game to have
            one more round of replies than this.
        supervised: It trains on demonstrations alone, and samples only to validate. `lr: auto` is
            then a rate for supervised learning.
        makes_problems: The run has no data.train. `rollout` gets `data.batch_size` blank problems,
            and each episode keeps the problem that the method gives it.
    """

    ema: bool = False
    token_ids: bool = False
    multi_agent: bool = False
    quoted_replies: int = 0
    supervised: bool = False
    makes_problems: bool = False


@dataclass(frozen=True)
class ScoringModel:
    """A model that a method asks for log-probs, for the start-up checks and `plan`'s estimates.

    Attributes:
        name: A policy or an assistant.
        texts_per_reply: About how many continuations it scores for each sampled reply.
        reads_tokens: It scores the other policies' own tokens, so it must share their tokenizer.
        frozen: It must not be trained.
    """

    name: str
    _: KW_ONLY
    texts_per_reply: float = 1.0
    reads_tokens: bool = False
    frozen: bool = False


@dataclass(frozen=True, kw_only=True)
class Control:
    """One arm of `sweep --arms controls`. `Control()` is the recipe unchanged.

    Attributes:
        method: Another method's class, which keeps the recipe's arguments that it takes too.
        init_args: The method's arguments to change.
        policies: The arm's policies, each with the recipe's policy whose settings it takes.
        team: The policy or team that is scored for the arm. "best" picks one on data.val.
    """

    method: "type[Method] | None" = None
    init_args: Mapping[str, Any] = field(default_factory=dict)
    policies: Mapping[str, str] | None = None
    team: str | None = None


@validated
class Method(RemembersArguments, Callback, ABC):
    """Decides who is asked what (`rollout`) and what each turn earned (`score`).

    A method touches no model. State that must survive a resume goes in Lightning's `state_dict`
    and `load_state_dict`.
    """

    labels: ClassVar[Literal["required", "optional", "hidden"]] = "optional"
    """With "hidden", `rollout` and `score` get problems whose labels have been removed."""

    token_stats: ClassVar[tuple[str, ...]] = ()
    """Per-token statistics to have in `Turn.stats` by `score`: "entropy", "self_certainty"."""

    requirements: ClassVar[Requirements] = Requirements()

    citation: ClassVar[str] = ""
    """The paper that the method follows, for the card of an export."""

    weighted_rewards = WeightedRewards()
    """The `reward_funcs` and their weights. It is false if there are none."""

    policies: list[str]
    task: Task
    group_size: int = 8
    step: int = 0
    """The number of steps that have been completed."""

    def __init__(
        self,
        group_size: GroupSize = 8,
        *,
        reward_funcs: RewardFuncs = None,
        reward_weights: list[float] | None = None,
    ) -> None:
        """
        Args:
            group_size: Replies that each policy samples for each problem.
            reward_funcs: Functions with TRL's signature, whose rewards add to the method's.
            reward_weights: One weight for each reward function. Null is 1 for each.
        """
        self.group_size = group_size
        self.weighted_rewards = WeightedRewards(reward_funcs, reward_weights)

    def bind(self, policies: Sequence[str], task: Task) -> None:
        """Store the policies' names and the task. Raise `CohortError` if they do not suit."""
        self.policies = list(policies)
        self.task = task

    @classmethod
    def has_fallback_score(cls) -> bool:
        """Whether reward functions, if the run has any, replace `score` and do not add to it."""
        return False

    def default_task(self) -> type[Task]:
        """The task's class, if the recipe names none."""
        return TextTask if self.has_fallback_score() and self.weighted_rewards else MathTask

    def check_problems(self, problems: Sequence[Problem]) -> None:
        """Raise `CohortError` at start-up if the method cannot train on these problems."""

    def scoring_models(self) -> Sequence[ScoringModel]:
        """The models to which `rollout` sends a `Request` with a `continuation`."""
        return ()

    def rollout(self, problems: Sequence[Problem], generate: Generate) -> list[Episode]:
        """By default, every policy samples one group for every problem."""
        return self.sample_groups(self.policies, problems, generate)

    def sample_groups(
        self, names: Sequence[str], problems: Sequence[Problem], generate: Generate
    ) -> list[Episode]:
        """An episode for each problem, with `group_size` replies from each of the named models."""
        n = self.group_size
        groups = iter(generate([Request(name, p, n=n) for p in problems for name in names]))
        return [Episode(p, [turn for _ in names for turn in next(groups)]) for p in problems]

    @abstractmethod
    def score(self, episodes: Sequence[Episode]) -> None:
        """Write each turn's `reward` or `spans`."""

    def metrics(self, episodes: Sequence[Episode]) -> dict[str, float]:
        """Diagnostics of the scored episodes, logged under `train/`. Labels are visible here."""
        return {}

    def metric_warnings(self, history: Metrics, max_steps: int) -> Iterable[str]:
        """Warnings on the newest step of `history`, for the console and the run's report."""
        return ()

    def glossary(self) -> Mapping[str, str]:
        """The meaning of each role and note in the transcripts, for the report's key."""
        return {}

    def controls(self) -> dict[str, Control]:
        """The arms of `sweep --arms controls`, by name. The first is the baseline."""
        return {}

    def initial_noise(self, policy: str) -> float:
        """The standard deviation of a new `lora_B`, on a base that an earlier policy uses too."""
        return 0.0

    def ema_decay(self, progress: float) -> float:
        """EMA decay at this fraction of training, under `Requirements(ema=True)`."""
        return 0.99

    def teams(self) -> Teams:
        """How policies answer together once trained. Each policy is also scored alone."""
        return {}

    def build_followup_prompt(self, first: str, quote: str) -> str | None:
        """The prompt that quotes a reply beside the task's `first` prompt, if there is one.

        The start-up checks see that it fits the context, and scores are compared by it.
        """
        return None

    def default_samples(self, members: Sequence[str]) -> int:
        """How many replies a team votes over, in validation, `predict` and `serve`."""
        return 1

    def final_role(self, members: Sequence[str]) -> str | None:
        """The `role` of just those requests that `answer` makes a team's finals.

        `serve` streams such a reply, and ends it at a client's `stop`. A class that overrides
        `answer` must override this too, or its replies are sent only once they are whole.
        """
        return "solver"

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
