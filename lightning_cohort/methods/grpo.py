"""GRPO with true labels, which is the supervised control, or with reward functions."""

from collections.abc import Sequence

from lightning import LightningModule, Trainer

from lightning_cohort.methods.base import Method, Requirements
from lightning_cohort.records import Episode, Generate, Problem, Span, Teams
from lightning_cohort.tasks import Seating, Task, TeamTask
from lightning_cohort.toolkit import group_advantages, require


class GRPO(Method):
    """A reply earns what `reward_funcs` give it. With none, 1 if it matches the label, else 0.

    On a team task, a group is several games of a problem, and each turn earns its game's accuracy.
    Reward functions then add to that.
    """

    citation = (
        "Zhihong Shao et al. DeepSeekMath: Pushing the Limits of Mathematical Reasoning in Open "
        "Language Models. 2024. https://arxiv.org/abs/2402.03300"
    )
    labels = "required"
    requirements = Requirements(multi_agent=True)
    _game: TeamTask | None = None
    _scales_advantages = True
    _train_problems: Sequence[Problem] = ()

    @classmethod
    def has_fallback_score(cls) -> bool:
        """Reward functions replace GRPO's `score`, and add to a subclass's own."""
        return cls.score is GRPO.score

    def bind(self, policies: Sequence[str], task: Task) -> None:
        self._game = task if isinstance(task, TeamTask) else None
        super().bind(policies, task)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._game:
            self._scales_advantages = pl_module.hparams["loss"]["scale_advantages"]
            self._train_problems = trainer.datamodule.train_problems  # type: ignore[attr-defined]

    def teams(self) -> Teams:
        return {"team": self.policies} if self._game and len(self.policies) > 1 else {}

    def rollout(self, problems: Sequence[Problem], generate: Generate) -> list[Episode]:
        if self._game is None:
            return super().rollout(problems, generate)
        whole_set = self._train_problems or problems
        # The games of a group are dealt alike, so that their outcomes differ by the play alone.
        dealt = [Seating(problem, self.policies, self.step, whole_set) for problem in problems]
        seatings = [seating for seating in dealt for _ in range(self.group_size)]
        games = self._game.play_games(seatings, generate)
        require(
            len(games or ()) == len(seatings),
            f"{type(self._game).__name__}.play_games must return one Episode for each seating.",
        )
        has_labels = any(problem.answer is not None for problem in whole_set)
        return self._game.group_games(games, self.group_size, may_lack_labels=has_labels)

    def score(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            if episode.games:
                self._score_games(episode.games)
                continue
            for turn in episode.turns:
                turn.reward = self.task.reward_for_label(turn, episode.problem)

    def _score_games(self, games: Sequence[Episode]) -> None:
        """Games are compared, and not turns, since one game may have more turns than another."""
        outcomes = [game.scores.get("accuracy") for game in games]
        advantages = group_advantages(outcomes, self._scales_advantages)
        for game, outcome, advantage in zip(games, outcomes, advantages, strict=True):
            if outcome is None:  # The problem has no label.
                continue
            for turn in game.turns:
                if turn.policy in self.policies and not turn.demonstration:
                    turn.spans = [Span(0, len(turn.token_ids), outcome, advantage=advantage)]
