"""CoSIR (Chen et al., arXiv 2610.17893): agents are rewarded by the fall in team surprisal."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from lightning_cohort.core.errors import require
from lightning_cohort.methods.base import Method
from lightning_cohort.methods.cosir.expert import expert_answer, expert_message
from lightning_cohort.methods.cosir.rewards import answer_spans, message_spans
from lightning_cohort.records import Episode, Generate, Problem, Request, Span, Teams, Turn
from lightning_cohort.tasks import MathTask, RatingTableTask, Task
from lightning_cohort.tasks.rating.scores import game_scores
from lightning_cohort.tasks.rating.state import Move, State
from lightning_cohort.tasks.teams.base import Seating


class CoSIR(Method):
    """Agents learn to share and to ask, in a game where each knows a part of a rating table."""

    _plays_games = True
    _quoted_replies = 6
    task: RatingTableTask

    def __init__(
        self,
        group_size: int = 16,
        *,
        reward: Literal["information", "outcome"] = "information",
        demonstrations: int = 2,
        warmup_steps: int = 0,
        discount: float = 0.9,
    ) -> None:
        """
        Args:
            group_size: Candidates sampled at each speaking state, and for each private answer.
            reward: `outcome` is the Outcome-RL control, which pays only for right final choices.
            demonstrations: The most messages of the scripted expert's in a group.
            warmup_steps: First imitate the expert for this many steps, with no sampling.
            discount: On a request's worth, for each turn until the addressee speaks.
        """
        super().__init__(group_size)
        require(reward in ("information", "outcome"), "reward must be information or outcome.")
        require(min(demonstrations, warmup_steps) >= 0, "A count must not be negative.")
        require(0 <= discount <= 1, "discount must be from 0 to 1.")
        self.reward = reward
        self.demonstrations = demonstrations
        self.warmup_steps = warmup_steps
        self.discount = discount

    def bind(self, policies: Sequence[str], task: Task) -> None:
        task = RatingTableTask() if type(task) is MathTask else task  # The default task
        require(
            isinstance(task, RatingTableTask),
            "CoSIR trains on RatingTableTask alone. Other tasks go under data.benchmarks.",
        )
        super().bind(policies, task)

    def teams(self) -> Teams:
        return {"team": self.policies} if len(self.policies) > 1 else {}

    def rollout(self, problems: Sequence[Problem], generate: Generate) -> list[Episode]:
        episodes = [Episode(problem) for problem in problems]
        states = [State.opening(Seating(p, self.policies), self.task.parser) for p in problems]
        require(
            all(len(self.policies) <= len(state.game.agents) for state in states),
            "There are more policies than seats. Raise data.train.agents, or remove a policy.",
        )
        self._moves: dict[Turn, tuple[State, Move]] = {}
        self._answers: dict[Turn, tuple[State, int]] = {}
        while going := [n for n, state in enumerate(states) if not state.is_over]:
            groups = _grouped(generate, [self._message_requests(states[n]) for n in going])
            for n, turns in zip(going, groups, strict=True):
                self._moves |= {turn: (states[n], states[n].move(turn)) for turn in turns}
                episodes[n].turns += turns
                # The candidates are i.i.d., so playing the first is playing one at random.
                turns[0].notes["played"] = True
                states[n] = states[n].after(turns[0], self._moves[turns[0]][1])
        asked = [[self._answer_request(s, agent)] for s in states for agent in s.game.agents]
        replies = iter(_grouped(generate, asked))
        for episode, state in zip(episodes, states, strict=True):
            groups = [next(replies) for _ in state.game.agents]
            for agent, turns in enumerate(groups):
                self._answers |= dict.fromkeys(turns, (state, agent))
                episode.turns += turns
                turns[0].notes["played"] = True
            if not self._warming_up:
                episode.scores = game_scores(state, [turns[0] for turns in groups])
        if self.reward == "outcome" and not self._warming_up:
            endings = [state.after(turn, move) for turn, (state, move) in self._moves.items()]
            for turn, ending in zip(self._moves, self.task.finish(endings, generate), strict=True):
                turn.notes["outcome"] = ending.scores["accuracy"]
        return episodes

    def score(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            for turn in episode.turns:
                if self._warming_up:  # An advantage of 1 on a demonstration is cross-entropy.
                    turn.spans = [Span(0, len(turn.token_ids), 1.0)]
                elif self.reward == "outcome":
                    right = turn.answer == episode.problem.answer
                    turn.reward = turn.notes.get("outcome", float(right))
                elif turn in self._moves:
                    turn.spans = message_spans(turn, self._moves[turn][1], self.discount)
                else:
                    state, agent = self._answers[turn]
                    turn.spans = answer_spans(turn, state.answer(turn), state.evidence, agent)

    @property
    def _warming_up(self) -> bool:
        return self.step < self.warmup_steps

    def _message_requests(self, state: State) -> list[Request]:
        request = state.message_request(offsets=True)
        count = 1 if self._warming_up else self.demonstrations
        scripts = dict.fromkeys(expert_message(state.evidence, n) for n in range(count))
        sampled = [] if self._warming_up else [replace(request, n=self.group_size)]
        return sampled + [replace(request, demonstration=script) for script in scripts]

    def _answer_request(self, state: State, agent: int) -> Request:
        if self._warming_up:
            return state.answer_request(agent, demonstration=expert_answer(state.evidence, agent))
        return state.answer_request(agent, n=self.group_size, offsets=True)


def _grouped(generate: Generate, groups: list[list[Request]]) -> list[list[Turn]]:
    """The turns of each list of requests, from one call."""
    replies = iter(generate([request for group in groups for request in group]))
    return [[turn for _ in group for turn in next(replies)] for group in groups]
