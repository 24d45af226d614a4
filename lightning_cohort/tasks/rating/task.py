"""The rating-table game as a task that any policy can be scored on."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from lightning_cohort.records import Episode, Generate, Problem, Turn
from lightning_cohort.tasks.rating.game import Game
from lightning_cohort.tasks.rating.parser import RuleParser
from lightning_cohort.tasks.rating.scores import COUNTS, game_scores
from lightning_cohort.tasks.rating.speech import Parser
from lightning_cohort.tasks.rating.state import State
from lightning_cohort.tasks.teams.base import Seating, TeamTask


class RatingTableTask(TeamTask):
    """Agents who each know a part of a table exchange messages, and pick its best row."""

    is_transfer = False
    parser: Parser = RuleParser()

    def prompt(self, problem: Problem) -> str:
        return max(State.opening(Seating(problem, ()), self.parser).meeting.briefings, key=len)

    def extract(self, text: str, problem: Problem) -> str | None:
        game = Game.of(problem)
        choice = self.parser.answer(text, game).choice
        return None if choice is None else game.options[choice.value]

    def extract_unfinished(self, text: str, problem: Problem) -> str | None:
        sentences = text[: max(text.rfind("."), text.rfind("\n")) + 1]
        return self.extract(sentences, problem) if sentences else None

    def play_games(
        self, seatings: Sequence[Seating], generate: Generate, whole_set: Sequence[Problem]
    ) -> list[Episode]:
        states = [State.opening(seating, self.parser) for seating in seatings]
        return self.finish(states, generate)

    def finish(self, states: Sequence[State], generate: Generate) -> list[Episode]:
        """Play games to their end from any state, with one reply at each turn."""
        states, said = list(states), [list[Turn]() for _ in states]
        while going := [n for n, state in enumerate(states) if not state.is_over]:
            replies = generate([states[n].message_request() for n in going])
            for n, [turn] in zip(going, replies, strict=True):
                states[n] = states[n].after(turn)
                said[n].append(turn)
        answers = iter(generate([s.answer_request(a) for s in states for a in s.game.agents]))
        episodes = []
        for state, turns in zip(states, said, strict=True):
            own = [next(answers)[0] for _ in state.game.agents]
            problem = state.meeting.seating.problem
            episodes.append(Episode(problem, turns + own, scores=game_scores(state, own)))
        return episodes

    def is_proportion(self, score: str) -> bool:
        return not score.startswith(COUNTS)

    def metrics(self, episodes: Sequence[Episode]) -> dict[str, float]:
        values = defaultdict(list)
        for episode in episodes:
            for key, value in episode.scores.items():
                values[f"game/{key}"].append(value)
            if episode.scores:
                values["game/shortened"] += [turn.shortened > 0 for turn in episode.turns]
        return {key: fmean(found) for key, found in values.items()}
