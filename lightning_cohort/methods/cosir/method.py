"""CoSIR (Chen et al., arXiv 2610.17893): agents are rewarded by the fall in team surprisal."""

from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from lightning import LightningModule, Trainer
from pydantic import NonNegativeFloat, NonNegativeInt

from lightning_cohort.methods.base import (
    Control,
    GroupSize,
    Method,
    Requirements,
    RewardFuncs,
    ScoringModel,
)
from lightning_cohort.methods.cosir import documents, glossary, rewards
from lightning_cohort.methods.cosir.demonstrations import request_demonstrations
from lightning_cohort.methods.cosir.expert import expert_answer, expert_message
from lightning_cohort.methods.grpo import GRPO
from lightning_cohort.records import Episode, Generate, Problem, Span, Teams, Turn
from lightning_cohort.tasks import RatingTableTask, Seating, SplitQATask, Task
from lightning_cohort.tasks.rating import Game, Move, State, game_scores
from lightning_cohort.toolkit import require, validated, warn

_READINGS = 4  # About how often the evaluator reads a message, for each listener


@validated
class CoSIR(Method):
    """Agents learn to share and to ask, where each holds some of the ratings or documents."""

    citation = (
        "Keru Chen et al. Training LLMs for Multi-Agent Collaboration with Verifiable Information"
        " Rewards. 2026. https://arxiv.org/abs/2610.17893"
    )
    requirements = Requirements(multi_agent=True, token_ids=True, quoted_replies=6)
    task: RatingTableTask

    def __init__(
        self,
        group_size: GroupSize = 16,
        *,
        evaluator: str | None = None,
        reward: Literal["information", "outcome"] = "information",
        ending_weight: NonNegativeFloat = 1.0,
        demonstrations: NonNegativeInt = 2,
        private_answers: Literal["every_turn", "final", "none"] = "every_turn",
        answer_group_size: GroupSize | None = None,
        warmup_steps: NonNegativeInt = 0,
        reward_funcs: RewardFuncs = None,
        reward_weights: list[float] | None = None,
    ) -> None:
        """
        Args:
            group_size: Candidate messages sampled at each speaking turn.
            evaluator: The assistant that scores sentences, for training on documents.
            reward: `outcome` is the Outcome-RL control, which pays only for right final choices.
            ending_weight: Scales the credit for ending a message. 0 is the paper's method.
            demonstrations: The most scripted requests added to a group, in the rating game.
            private_answers: Which private answers are trained. `final` is everyone's at the end,
                and `every_turn` adds the speaker's before each message.
            answer_group_size: Candidates for each private answer. Null is `group_size`, up to 8.
            warmup_steps: Initial steps of supervised training on a scripted expert's replies.
            reward_funcs: Functions with TRL's signature, whose rewards add to the method's.
            reward_weights: One weight for each reward function. Null is 1 for each.
        """
        super().__init__(group_size, reward_funcs=reward_funcs, reward_weights=reward_weights)
        require(
            reward != "outcome" or not self.weighted_rewards,
            "reward_funcs compare a group of replies, and `reward: outcome` samples only one.",
        )
        require(
            not evaluator or (reward == "information" and not warmup_steps),
            "`reward: outcome` and warmup_steps are for the rating game, which has no evaluator. "
            "On documents, the method GRPO trains on the outcome, and SFT gives a warm start.",
        )
        self.evaluator = evaluator
        self.reward = reward
        self.ending_weight = ending_weight
        self.demonstrations = demonstrations
        self.private_answers = private_answers
        self.answer_group_size = answer_group_size
        self.warmup_steps = warmup_steps

    def default_task(self) -> type[Task]:
        return SplitQATask if self.evaluator else RatingTableTask

    def bind(self, policies: Sequence[str], task: Task) -> None:
        require(
            isinstance(task, self.default_task()),
            "CoSIR trains on RatingTableTask, or with an `evaluator` on SplitQATask. For the "
            "second, add a model under model.assistants, and name it as the `evaluator`. Score "
            "another task under data.benchmarks, or train on its outcome with the method GRPO.",
        )
        require(
            self.evaluator not in policies,
            f"the evaluator '{self.evaluator}' is a policy, so it would also play an agent. Move "
            "it to model.assistants.",
        )
        self._documents = task if isinstance(task, SplitQATask) else None
        super().bind(policies, task)

    def scoring_models(self) -> Sequence[ScoringModel]:
        if not (self.evaluator and self._documents):
            return []
        texts = _READINGS * (self._documents.agents - 1)
        return [ScoringModel(self.evaluator, texts_per_reply=texts, frozen=True)]

    def teams(self) -> Teams:
        return {"team": self.policies} if len(self.policies) > 1 else {}

    def check_problems(self, problems: Sequence[Problem]) -> None:
        if self._documents:
            require(
                len(self.policies) <= self._documents.agents,
                "There are more policies than seats. Raise the task's agents, or remove a policy.",
            )
            return
        require(
            all(len(self.policies) <= len(Game.of(problem).agents) for problem in problems),
            "There are more policies than seats. Raise data.train.agents, leave out the families "
            "with fewer agents, or remove a policy.",
        )

    def glossary(self) -> dict[str, str]:
        terms = glossary.DOCUMENTS if self.evaluator else glossary.RATINGS
        return terms | (glossary.OUTCOME if self.reward == "outcome" else glossary.INFORMATION)

    def controls(self) -> dict[str, Control]:
        """Demonstrations can teach Outcome-RL to ask in place of sharing, which flatters CoSIR."""
        if self.evaluator:
            return {"cosir": Control(), "outcome-rl": Control(method=GRPO)}
        outcome = {"reward": "outcome"}
        arms = {"cosir": Control(), "outcome-rl": Control(init_args=outcome)}
        if self.demonstrations:
            arms["outcome-rl-no-demos"] = Control(init_args=outcome | {"demonstrations": 0})
        return arms

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.reward == "outcome" and trainer.datamodule.batch_size == 1:  # type: ignore[attr-defined]
            warn("Outcome-RL compares a step's games, so it needs a data.batch_size of 2 or more.")

    def rollout(self, problems: Sequence[Problem], generate: Generate) -> list[Episode]:
        if self.evaluator and self._documents:
            episodes, self._claims = documents.play(
                self._documents,
                [Seating(problem, self.policies, self.step) for problem in problems],
                generate,
                reader=self.evaluator,
                candidates=self.group_size,
                answers=self._answer_count,
            )
            return episodes
        episodes = [Episode(problem) for problem in problems]
        states = [State.opening(Seating(p, self.policies), self.task.parser) for p in problems]
        self._moves: dict[Turn, Move] = {}
        self._answer_contexts: dict[Turn, tuple[State, int]] = {}
        while active := [n for n, state in enumerate(states) if not state.is_over]:
            now = [states[n] for n in active]
            if self.private_answers == "every_turn" and self._samples_groups:
                answers = self._answers([(s, s.evidence.speaker) for s in now], generate)
                for n, turns in zip(active, answers, strict=True):
                    episodes[n].turns += turns
            for n, turns in zip(active, self._candidates(now, generate), strict=True):
                episodes[n].turns += turns
                # The candidates are i.i.d., so playing the first is playing one at random.
                turns[0].notes["played"] = True
                states[n] = states[n].after(turns[0], self._moves[turns[0]])
        finals = iter(self._answers([(s, a) for s in states for a in s.game.agents], generate))
        for episode, state in zip(episodes, states, strict=True):
            groups = [next(finals) for _ in state.game.agents]
            for turns in groups:
                episode.turns += turns
                turns[0].notes["played"] = True
            if not self._warming_up:
                episode.scores = game_scores(state, [turns[0] for turns in groups])
        return episodes

    def score(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            for group in episode.groups():
                if self._documents:
                    self._score_on_documents(group, episode.problem)
                    continue
                if group[0] in self._answer_contexts and self.private_answers == "none":
                    continue
                if self._warming_up:
                    self._imitate(group[0])
                elif self.reward == "outcome":
                    mean = fmean(other.scores["accuracy"] for other in episodes)
                    self._reward_outcome(group, episode.scores["accuracy"], mean)
                elif group[0] in self._answer_contexts:
                    rewards.reward_answers(group, *self._answer_contexts[group[0]])
                else:
                    rewards.reward_messages({t: self._moves[t] for t in group}, self.ending_weight)
                if self.weighted_rewards:  # Reward functions may tell the group's turns apart.
                    for turn in group:
                        turn.trainable = True

    def _imitate(self, turn: Turn) -> None:
        """An advantage of 1 is cross-entropy. A message's span also reports what it earns."""
        if move := self._moves.get(turn):
            earned = sum(credit.reward for credit in move.credits) + move.action.reward
            turn.spans = [Span(0, len(turn.token_ids), earned, advantage=1.0)]
        else:
            turn.spans = [Span(0, len(turn.token_ids), 1.0)]

    def _score_on_documents(self, group: list[Turn], problem: Problem) -> None:
        if group[0] in self._claims:
            documents.reward_messages({t: self._claims[t] for t in group}, self.ending_weight)
        elif self.private_answers != "none":
            for turn in group:
                turn.reward = self.task.reward_for_label(turn, problem)

    def _reward_outcome(self, group: list[Turn], outcome: float, mean: float) -> None:
        played, *demonstrations = group
        advantage = round(outcome - mean, 12)
        played.spans = [Span(0, len(played.token_ids), outcome, advantage=advantage)]
        for turn in demonstrations:
            moves = {each: self._moves[each] for each in group}
            advantage = rewards.action_advantages(moves)[turn]
            turn.spans = rewards.action_spans(turn, moves[turn], advantage)

    @property
    def _warming_up(self) -> bool:
        return self.step < self.warmup_steps

    @property
    def _samples_groups(self) -> bool:
        """Outcome-RL trains only on what was played, so it samples no other candidate."""
        return self.reward == "information" and not self._warming_up

    @property
    def _answer_count(self) -> int:
        is_trained = self._samples_groups and self.private_answers != "none"
        return self.answer_group_size or min(self.group_size, 8) if is_trained else 1

    def _candidates(self, states: Sequence[State], generate: Generate) -> list[list[Turn]]:
        """Each state's sampled messages, and then any demonstrations that were made from them."""
        n = self.group_size if self._samples_groups else 1
        asked = [(s, expert_message(s.evidence) if self._warming_up else None) for s in states]
        groups = self._messages(asked, n, generate)
        count = 0 if self._warming_up else self.demonstrations
        scripts = [
            request_demonstrations(state, {turn: self._moves[turn] for turn in group}, count)
            for state, group in zip(states, groups, strict=True)
        ]
        asked = [(s, script) for s, own in zip(states, scripts, strict=True) for script in own]
        scripted = iter(self._messages(asked, 1, generate))
        for group, own in zip(groups, scripts, strict=True):
            group += [next(scripted)[0] for _ in own]
        return groups

    def _messages(
        self, asked: list[tuple[State, str | None]], n: int, generate: Generate
    ) -> list[list[Turn]]:
        """`n` messages for each state and its script, if any. Their moves are kept for `score`."""
        requests = [s.message_request(n=n, offsets=True, demonstration=text) for s, text in asked]
        groups = generate(requests)
        spoken = [(s, turn) for (s, _), group in zip(asked, groups, strict=True) for turn in group]
        self._moves |= self.task.read_moves(spoken, generate)
        return groups

    def _answers(self, asked: list[tuple[State, int]], generate: Generate) -> list[list[Turn]]:
        groups = generate(
            [
                state.answer_request(agent, demonstration=expert_answer(state.evidence, agent))
                if self._warming_up
                else state.answer_request(agent, n=self._answer_count, offsets=True)
                for state, agent in asked
            ]
        )
        self._answer_contexts |= {turns[0]: seat for turns, seat in zip(groups, asked, strict=True)}
        return groups
