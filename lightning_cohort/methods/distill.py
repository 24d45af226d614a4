"""On-policy distillation: a frozen teacher scores each token that its students sample."""

from collections.abc import Iterable, Sequence
from statistics import fmean

from pydantic import PositiveFloat, PositiveInt

from lightning_cohort.methods.base import Method, RewardFuncs, ScoringModel
from lightning_cohort.records import Episode, Generate, Metrics, Problem, Request, Span, Turn
from lightning_cohort.tasks import Task
from lightning_cohort.toolkit import require, validated


@validated
class Distill(Method):
    """A token's advantage is log teacher - log student, which lowers the reverse KL."""

    def __init__(
        self,
        group_size: PositiveInt | None = None,
        *,
        teacher: str,
        teacher_weight: PositiveFloat = 1.0,
        reward_funcs: RewardFuncs = None,
        reward_weights: list[float] | None = None,
    ) -> None:
        """
        Args:
            group_size: Replies that each student samples for each problem. Null is 1, or 8 with
                `reward_funcs`.
            teacher: The name of an assistant or a frozen policy. The other policies are students.
            teacher_weight: Scales the teacher's advantages beside those of `reward_funcs`.
            reward_funcs: Functions with TRL's signature, whose rewards add to the method's.
            reward_weights: One weight for each reward function. Null is 1 for each.
        """
        super().__init__(reward_funcs=reward_funcs, reward_weights=reward_weights)
        require(
            group_size != 1 or not self.weighted_rewards,
            "reward_funcs compare a group of replies, so they need a group_size of 2 or more.",
        )
        self.group_size = group_size or (8 if self.weighted_rewards else 1)
        self.teacher = teacher
        self.teacher_weight = teacher_weight

    def bind(self, policies: Sequence[str], task: Task) -> None:
        self.students = [name for name in policies if name != self.teacher]
        require(self.students, f"Distill needs a policy besides its teacher '{self.teacher}'.")
        super().bind(policies, task)

    def scoring_models(self) -> Sequence[ScoringModel]:
        share = 1 / len(self.students)
        students = [ScoringModel(name, texts_per_reply=share) for name in self.students]
        return [ScoringModel(self.teacher, reads_tokens=True, frozen=True), *students]

    def check_problems(self, problems: Sequence[Problem]) -> None:
        require(
            not any(problem.images for problem in problems),
            "data.train has images, which Distill's teacher is not shown. Use CoRL with a frozen "
            "peer, or leave them out with `columns: {images: null}`.",
        )

    def rollout(self, problems: Sequence[Problem], generate: Generate) -> list[Episode]:
        episodes = self.sample_groups(self.students, problems, generate)
        # The sampler's log-probs have the top-p cut and the engine's rounding in them. So a student
        # scores its replies as the teacher does, and one that equals the teacher gets no signal.
        for student in self.students:
            sampled = [(episode.problem, t) for episode in episodes for t in episode.by(student)]
            for key, name in (("student_logprobs", student), ("teacher_logprobs", self.teacher)):
                asked = [
                    Request(name, problem, continuation=turn, temperature=turn.temperature)
                    for problem, turn in sampled
                ]
                for (_, turn), [scored] in zip(sampled, generate(asked), strict=True):
                    turn.stats[key] = turn.where_sampled(scored.logprobs)
        return episodes

    def score(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            for turn in episode.turns:
                places = turn.where_sampled(range(len(turn.token_ids)))
                turn.spans = [
                    Span(place, place + 1, -self.teacher_weight * ratio)
                    for place, ratio in zip(places, _log_ratios(turn), strict=True)
                ]

    def metrics(self, episodes: Sequence[Episode]) -> dict[str, float]:
        return {
            f"{name}/teacher_kl": fmean(
                ratio for e in episodes for turn in e.by(name) for ratio in _log_ratios(turn)
            )
            for name in self.students
        }

    def metric_warnings(self, history: Metrics, max_steps: int) -> Iterable[str]:
        if max(history, default=0) != 1 or self.weighted_rewards:
            return []
        return [
            f"policy '{name}' has the same log-probs as its teacher '{self.teacher}', so it has "
            "nothing to learn. Give the teacher a stronger model, or a trained `adapter`."
            for name in self.students
            if history[1].get(f"train/{name}/teacher_kl") == 0
        ]


def _log_ratios(turn: Turn) -> list[float]:
    """log student - log teacher, for each token that was sampled."""
    pairs = zip(turn.stats["student_logprobs"], turn.stats["teacher_logprobs"], strict=True)
    return [student - teacher for student, teacher in pairs]
