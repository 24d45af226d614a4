"""A team task and a method for it, written with public names alone."""

from dataclasses import dataclass
from statistics import fmean
from string import ascii_letters, digits, punctuation

import pytest

from lightning_cohort import CohortError, Episode, Method, Problem, Turn
from lightning_cohort.evaluation.held_out import all_metrics
from lightning_cohort.methods import Requirements
from lightning_cohort.tasks import Seating, TeamTask
from tests import tiny
from tests.tasks.playing import play


class PassItOn(TeamTask):
    """One agent sees a word and describes it. The other earns the share of its letters."""

    def play_games(self, seatings, generate):
        asked = [s.request(0, "message", prompt=f"Pass on {s.problem.question}") for s in seatings]
        hints = [turn for [turn] in generate(asked)]
        asked = [
            seating.request(1, "answer", prompt=f"Which word? {hint.text}")
            for seating, hint in zip(seatings, hints, strict=True)
        ]
        games = []
        for seating, hint, [guess] in zip(seatings, hints, generate(asked), strict=True):
            found = fmean(letter in guess.text for letter in seating.problem.question)
            scores = {"accuracy": found, "hint_length": len(hint.text)}
            games.append(Episode(seating.problem, [hint, guess], scores=scores))
        return games


class Outcome(Method):
    requirements = Requirements(multi_agent=True)

    def rollout(self, problems, generate):
        seatings = [Seating(p, self.policies) for p in problems for _ in range(self.group_size)]
        return self.task.group_games(self.task.play_games(seatings, generate), self.group_size)

    def score(self, episodes):
        for episode in episodes:
            for game in episode.games:
                for turn in game.turns:
                    turn.reward = game.scores["accuracy"]


def test_a_team_task_with_partial_credit_trains_and_is_validated(pair, tmp_path):
    words = [Problem(ascii_letters), Problem(digits + punctuation)]
    module, run = tiny.fit(
        tmp_path,
        pair,
        method=Outcome(4),
        task=PassItOn(answers={"max_new_tokens": 12}),
        data={"train": words, "val": words},
        steps=1,
    )
    [batch] = run.batches
    assert [[len(group) for group in e.groups()] for e in batch.episodes] == [[4, 4]] * 2
    assert min(batch.metrics[f"train/{name}/grad_norm"] for name in "ab") > 0
    assert batch.metrics["train/game/accuracy"] == pytest.approx(batch.metrics["train/b/reward"])
    held_out = all_metrics(module.scores.values())
    assert 0 < fmean(held_out[f"val/{name}/accuracy"] for name in "ab") < 0.25  # Below one game
    assert held_out["val/a/hint_length"] > 1
    assert not any(key.startswith("transfer/") for key in held_out)
    logged = {key for row in tiny.read_metrics(tmp_path / "metrics.csv").values() for key in row}
    assert {"val/b/accuracy", "val/b/hint_length", "val/b/answered"} <= logged


def test_the_whole_reply_is_the_answer_and_answered_is_filled_in():
    def reply(request):
        return "" if request.role == "answer" and request.problem.question == "xy" else " ab "

    scores, _ = play(PassItOn(), [Problem("abcd", id="1"), Problem("xy", id="2")], reply)
    assert scores == {"accuracy": 0.25, "hint_length": 4, "answered": 0.5}


@dataclass(kw_only=True)
class Scripted(TeamTask):
    scores: dict
    games: int = 1

    def play_games(self, seatings, generate):
        return [Episode(s.problem, [Turn("a")], scores=self.scores) for s in seatings] * self.games


@pytest.mark.parametrize(
    "scores", [{}, {"credit": 1}, {"accuracy": None}, {"accuracy": 50}, {"accuracy": 1, "x": "a"}]
)
def test_missing_or_unusable_scores_are_refused_in_validation_and_training(scores):
    task, problem = Scripted(scores=scores), Problem("?", id="row 1")
    message = r'Scripted.play_games gave row 1 the scores .* "accuracy" from 0 to 1'
    with pytest.raises(CohortError, match=message):
        play(task, [problem], None)
    with pytest.raises(CohortError, match=message):
        task.group_games(task.play_games([Seating(problem, "a")] * 2, None), 2)


def test_games_must_match_their_seatings_and_groups():
    task, problems = Scripted(scores={"accuracy": 1}, games=2), tiny.problems(2)
    with pytest.raises(CohortError, match="one Episode for each seating"):
        play(task, problems, None)
    interleaved = task.play_games([Seating(problem, "a") for problem in problems], None)
    with pytest.raises(CohortError, match="2 games of each problem, one after the other"):
        task.group_games(interleaved, 2)
