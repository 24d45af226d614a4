"""GRPO on a team task trains on the outcomes of its games."""

from dataclasses import replace
from statistics import fmean
from string import ascii_letters

import pytest

from lightning_cohort import CohortError, Episode, Problem, tasks
from lightning_cohort.data import read_problems
from lightning_cohort.methods import GRPO, TTRL
from lightning_cohort.objective.advantages import group_advantages, token_advantages
from lightning_cohort.recipe.classes import built_in_names, find_class
from lightning_cohort.tasks import Task, TeamTask
from tests import own, tiny
from tests.tasks.playing import text_of
from tests.tasks.teams.test_own_team_task import PassItOn, Scripted

HIDDEN = {"shared_information": ["It rains."], "hidden_information": ["A leaks.", "B is dry."]}
HIDDEN["possible_answers"] = ["Site A", "Site B"]
CHOICES = {"multiple_choice_targets": ["yes", "no"], "multiple_choice_scores": [1, 0]}
GAMES = {
    "BenchFormTask": ({}, [Problem(f"Is {n} even?", fields=CHOICES) for n in range(6)]),
    "CollaborationTask": ({"rounds": 1}, {"generator": "collaboration", "size": 1}),
    "EinsteinTask": ({"max_turns": 2}, {"generator": "einstein", "size": 1}),
    "HiddenBenchTask": ({"rounds": 1}, [Problem("Where?", "Site B", fields=HIDDEN)]),
    "MathChatTask": ({"rounds": 1, "sandbox": "none"}, [Problem("What is 6 x 7?", "42")]),
    "RatingTableTask": ({}, tiny.GAMES),
    "ShardsTask": ({"rounds": 1}, {"generator": "shards", "size": 1, "agents": 2}),
    "SplitQATask": ({"rounds": 1}, {"generator": "two_hop", "split": "train", "size": 1}),
}
WORDS = [Problem(ascii_letters), Problem(ascii_letters[::-1])]


def played(task, problem, reply, policies="ab"):
    """The scored episode of two scripted games, and their requests."""
    method, generate = GRPO(2), tiny.scripted_generate(task, lambda request, _: reply(request))
    method.bind(policies, task)
    [episode] = method.rollout([replace(problem, answer=task.label(problem))], generate)
    method.score([episode])
    return episode, generate.requests


def test_every_built_in_team_task_is_listed():
    classes = {name: find_class(Task, name, "") for name in built_in_names(Task)}
    assert {name for name, found in classes.items() if found.is_multi_agent} == GAMES.keys()


@pytest.mark.parametrize("name", GAMES)
def test_a_built_in_task_trains_on_its_outcomes(roomy, tmp_path, monkeypatch, name):
    """Random weights never win, so the first game of a group is declared won."""
    options, source = GAMES[name]
    task = getattr(tasks, name)(**options)
    play_games = type(task).play_games

    def first_wins(self, seatings, generate):
        games = play_games(self, seatings, generate)
        for game, outcome in zip(games, (1, 0), strict=True):
            assert 0 <= game.scores["accuracy"] <= 1
            game.scores["accuracy"] = outcome
        return games

    monkeypatch.setattr(type(task), "play_games", first_wins)
    names = "a" if name in ("BenchFormTask", "CollaborationTask", "MathChatTask") else "ab"
    _, run = tiny.fit(
        tmp_path,
        dict.fromkeys(names, roomy),
        method=GRPO(2),
        task=task,
        data={"train": source, "batch_size": 1},
        rollout={"max_new_tokens": 2},
        steps=1,
    )
    [episode] = run.batches[0].episodes
    advantages, (won, lost) = token_advantages([episode]), episode.games
    assert won.turns[0].prompt == lost.turns[0].prompt
    for game, expected in ((won, 0.707), (lost, -0.707)):
        found = {round(value, 3) for turn in game.turns for value in advantages.get(turn, ())}
        assert found == {expected}
    controls = {turn.role for turn in won.turns if turn not in advantages}
    assert bool(controls) == (name in ("HiddenBenchTask", "CollaborationTask")), controls
    assert min(run.metric(f"train/{policy}/grad_norm")[0] for policy in names) > 0


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("HiddenBenchTask", "Site A"),
        ("ShardsTask", "-7"),
        ("SplitQATask", "x"),
        ("MathChatTask", "1"),
    ],
)
def test_the_label_decides_the_outcome_and_changes_no_prompt(name, other):
    options, source = GAMES[name]
    task, [problem] = getattr(tasks, name)(**options), read_problems(source)

    def reply(request):
        return f"\\boxed{{{problem.answer}}}" if request.expects_answer else "Hm."

    right, asked = played(task, problem, reply)
    wrong, again = played(task, replace(problem, answer=other), reply)
    assert [*map(text_of, asked)] == [*map(text_of, again)]
    assert {request.answer_prefix for request in asked} == {""}
    assert [{s.reward for t in e.turns for s in t.spans} for e in (right, wrong)] == [{1}, {0}]


@pytest.mark.parametrize(("names", "scale"), [("a", True), ("ab", False)])
def test_a_users_task_trains_and_reward_functions_add_to_its_outcome(llama, tmp_path, names, scale):
    module, run = tiny.fit(
        tmp_path,
        dict.fromkeys(names, llama),
        method=GRPO(4, reward_funcs=own.high_first),
        task=PassItOn(),
        loss={"scale_advantages": scale},
        data={"train": WORDS, "val": WORDS},
        steps=1,
    )
    for episode in run.batches[0].episodes:
        advantages = token_advantages([episode], scale)
        outcomes = group_advantages([game.scores["accuracy"] for game in episode.games], scale)
        assert any(outcomes)
        for turns in zip(*(game.turns for game in episode.games), strict=True):
            shifts = group_advantages([turn.token_ids[0] / 256 for turn in turns], scale)
            for turn, outcome, shift in zip(turns, outcomes, shifts, strict=True):
                assert advantages[turn] == pytest.approx([outcome + shift] * len(turn.token_ids))
    assert ("val/team/accuracy" in module.scores[""].compute()) == (names == "ab")
    assert module.best_metric.key == "accuracy"


class Uneven(TeamTask):
    """The first of two games is won in one turn. The second takes three, and one is an aside."""

    def play_games(self, seatings, generate):
        games = []
        for number, seating in enumerate(seatings):
            asked = [seating.request(0, "message", prompt="Go")] * (1 + 2 * (number % 2))
            turns = [turn for [turn] in generate(asked)]
            turns[-1].trainable = len(turns) == 1
            scores = {"accuracy": 1 - number % 2} if seating.problem.answer else {}
            games.append(Episode(seating.problem, turns, scores=scores))
        return games


def test_a_longer_game_counts_once_in_the_baseline():
    episode, _ = played(Uneven(), Problem("?", "1"), lambda _: "Hm.")
    found = [fmean(values) for values in token_advantages([episode]).values()]
    assert found == pytest.approx([0.707, -0.707, -0.707], abs=1e-3)


def test_a_problem_without_its_label_is_skipped(llama, tmp_path):
    data = {"train": [Problem("Who?"), Problem("Why?", "1")], "batch_size": 1, "shuffle": False}
    _, run = tiny.fit(tmp_path, {"a": llama}, method=GRPO(2), task=Uneven(), data=data)
    assert run.metric("train/a/signal") == [0, 0.75]


def test_refusals(llama, tmp_path):
    with pytest.raises(CohortError, match="one Episode for each seating"):
        played(Scripted(scores={"accuracy": 1}, games=2), Problem("?"), None)
    with pytest.raises(CohortError, match='"accuracy" from 0 to 1'):
        played(Scripted(scores={}), Problem("?"), None)
    with pytest.raises(CohortError, match=r"TTRL cannot train on PassItOn.*the method GRPO"):
        tiny.fit(tmp_path, {"a": llama}, method=TTRL(), task=PassItOn())
