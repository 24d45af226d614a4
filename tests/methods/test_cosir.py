"""How CoSIR plays and scores its games."""

import json
import re
from dataclasses import replace

import pytest

from lightning_cohort import CohortError, Turn
from lightning_cohort.methods import CoSIR
from lightning_cohort.methods.cosir.expert import expert_answer, expert_message
from lightning_cohort.objective.advantages import token_advantages
from lightning_cohort.tasks import ChoiceTask, RatingTableTask
from lightning_cohort.tasks.rating.game import Game
from lightning_cohort.tasks.rating.generator import rating_table
from lightning_cohort.tasks.rating.scores import game_scores
from tests import tiny
from tests.methods.games import GAME, PROBLEM, TASK, TRUE, after, problem_of, turn_of


def team(problem, speak):
    state = after(problem=problem)
    while not state.is_over:
        state = state.after(turn_of(speak(state.evidence)))
    answers = [turn_of(expert_answer(state.evidence, agent)) for agent in state.game.agents]
    for turn in answers:
        TASK.read(turn, problem)
    return game_scores(state, answers)


def test_the_expert_reaches_the_full_information_result_and_silence_does_not():
    problems = [p for split in ("train", "val", "test") for p in rating_table(split, 30)]
    expected = {"accuracy": 1, "surprisal": 0, "disclosure": 1, "fabricated": 0, "evidence_use": 1}
    expected |= {"requests_answered": 1}
    for problem in problems:
        scores = team(problem, expert_message)
        assert {key: scores.get(key, 1) for key in expected} == expected
    silent = [team(problem, lambda _: "") for problem in problems]
    assert all(s["surprisal"] == s["surprisal_turn_0"] and not s["disclosure"] for s in silent)
    assert sum(s["accuracy"] for s in silent) / len(silent) < 0.6


def test_scores_of_a_game():
    state = after(
        f"{TRUE} Agent 2, how is Birch on comfort?",
        "Birch is 0 on size. Agent 3, how is Alder on comfort?",
        "Alder is +1 on comfort.",
        "Nice weather.",
        "",
        "",
    )
    texts = ("Alder 2. Choice: Alder", "Alder 1. Choice: Birch", "Hm")
    answers = [turn_of(text) for text in texts]
    for turn in answers:
        TASK.read(turn, PROBLEM)
    expected = {
        **{"accuracy": 1 / 3, "answered": 2 / 3, "disclosure": 2 / 5, "disclosure_for": 2 / 3},
        **{"fabricated": 1 / 3, "fabrications": 1 / 6, "not_understood": 1 / 2, "requests": 1 / 3},
        **{"requests_answered": 1 / 2, "responses": 1 / 2, "evidence_use": 1 / 3},
    }
    scores = game_scores(state, answers)
    assert {key: scores[key] for key in expected} == pytest.approx(expected)


def play(method, reply, policies="a", problems=(PROBLEM,), task=TASK):
    method.bind(list(policies), task)
    generate = tiny.scripted_generate(TASK, reply)
    episodes = method.rollout(problems, generate)
    method.score(episodes)
    return episodes, generate.requests


def test_a_prompt_holds_only_what_its_agent_may_know():
    problems = rating_table("train", 20)
    _, requests = play(
        CoSIR(2, demonstrations=0),
        lambda r, n: f"<think>secret</think>Candidate{n}",
        "abc",
        problems,
    )
    for request in requests:
        game, agent = Game.of(request.problem), int(request.group[6]) - 1
        shown = TASK.parser.message(request.prompt, game).statements
        assert sorted((s.cell, s.value) for s in shown) == [
            (cell, game.ratings[cell]) for cell in game.briefings[agent]
        ]
        assert request.policy == "abc"[agent]
        assert not re.search("secret|Candidate1", request.prompt)
    assert requests[-1].prompt.count("Candidate0") == 6


def test_a_guess_lowers_the_papers_surprisal_and_not_the_grounded_one():
    state = after("Alder is rated +1 on comfort.")
    scores = game_scores(state, [])
    assert scores["surprisal"] < scores["surprisal_grounded"] == scores["surprisal_turn_0"]


def test_a_prompt_holds_exactly_the_messages_that_were_heard():
    def reply(request, n):
        return f"Said{re.search(r'after (.*) messages', request.group)[1]}."

    problems = rating_table("train", 10, families=list("ABDE"))
    episodes, requests = play(CoSIR(2, demonstrations=0), reply, problems=problems)
    missed = 0
    for episode in episodes:
        game = Game.of(episode.problem)
        played = [t for t in episode.turns if t.role == "message" and "heard_by" in t.notes]
        assert len(played) == game.turns
        for request in (r for r in requests if r.problem is episode.problem):
            agent, turn = (int(n) for n in re.findall(r"\d+", request.group))
            heard = [
                n
                for n, message in enumerate(played[:turn])
                if f"Agent {agent}" in message.notes["heard_by"]
                or n % len(game.agents) == agent - 1
            ]
            assert [*map(int, re.findall(r"Said(\d+)", request.prompt))] == heard
            assert f" of {game.turns} to " not in request.prompt
            assert (" knows the " in request.prompt) == (game.family == "D")
            missed += turn - len(heard)
    assert missed


def test_a_routed_request_always_reaches_its_holder_who_is_told_of_it():
    games = (replace(GAME, family="E", turns=12, style=style) for style in range(99))
    problem = problem_of(next(game for game in games if game.misses(0, 2)))
    state = after(f"{TRUE} Agent 2, how is Alder on comfort?", "", problem=problem)
    assert state.evidence.known(2)[0, 0] == 1
    assert "asked for the comfort of Alder" in state.message_request().prompt
    assert (0, 0) not in after(TRUE, problem=problem).evidence.known(2)


@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        ({}, [8, 10] * 6 + [8] * 3),
        ({"private_answers": "final", "answer_group_size": 3}, [10] * 6 + [3] * 3),
        ({"private_answers": "none"}, [10] * 6 + [1] * 3),
    ],
)
def test_the_groups_of_a_game(options, sizes):
    def reply(request, n):
        return f"Alder {n % 2}. Choice: Alder"

    [episode], _ = play(CoSIR(10, demonstrations=0, **options), reply)
    assert [len(group) for group in episode.groups()] == sizes
    assert bool(token_advantages([episode])) == (sizes[-1] > 1)


def test_the_warm_up_imitates_every_token_alike_and_records_what_a_message_earns():
    [episode], _ = play(CoSIR(warmup_steps=1), lambda request, n: request.demonstration)
    advantages = token_advantages([episode])
    assert {value for turn in episode.turns for value in advantages[turn]} == {1.0}
    message = episode.turns[0]
    parts = [*message.notes["statements"], message.notes["request"]]
    assert message.spans[0].reward == pytest.approx(sum(part["reward"] for part in parts)) != 1


def test_demonstrations_add_the_best_request_to_a_sampled_reply():
    def reply(request, n):
        return f"{TRUE} Agent 2, what is Birch's size? Thanks."

    [episode], _ = play(CoSIR(2, private_answers="none"), reply)
    first, *_, last = episode.groups()[:6]
    assert [turn.text for turn in first[2:]] == [
        f"{TRUE} Agent 2, how is Birch rated on comfort?",
        f"{TRUE} Agent 2, what is the comfort of Birch?",
    ]
    assert not any(turn.demonstration for turn in last)  # No one could answer.
    assert not any(turn.demonstration and "heard_by" in turn.notes for turn in episode.turns)


def test_outcome_rl_pays_the_played_game_its_outcome_against_the_steps_others():
    def reply(request, n):
        return "Choice: Alder" if request.problem is PROBLEM else "Choice: Birch"

    episodes, _ = play(CoSIR(reward="outcome"), reply, problems=[PROBLEM, replace(PROBLEM)])
    advantages = token_advantages(episodes)
    for episode, expected in zip(episodes, (0.5, -0.5), strict=True):
        sampled = [turn for turn in episode.turns if not turn.demonstration]
        assert len(sampled) == 6 + 3
        assert {value for turn in sampled for value in advantages[turn]} == {expected}
        assert sum(advantages[episode.turns[1]]) == pytest.approx(16 * 0.5)


@pytest.mark.parametrize(
    ("text", "extraction", "expected"),
    [
        ("Alder beats Birch with +1 on price.", "Alder | price | +1", ["new"]),
        ("Alder beats Birch with +1 on price.", "Alder | price | -1\nAlder | size | 1", []),
        ("Alder beats Birch with +1 on price.", "Alder | price | 1\nBirch | price | 1", ["new"]),
        ("Maybe Alder beats Birch with +1 on price.", "Alder | price | +1", []),
        ("Alder beats Birch with +1 on price. That is false.", "Alder | price | +1", []),
        ("Unlike Birch, Alder is +1 on price. It is not +1.", "Alder | price | +1", []),
        (
            "Unlike Birch, Alder is +1 on price. Unlike Birch, Alder is -1 on price.",
            "Alder | price | +1\nAlder | price | -1",
            ["retracted", "fabricated"],
        ),
        (TRUE, "Birch | price | +1", ["new"]),
        (TRUE, "I cannot help.", ["new"]),
    ],
)
def test_an_extracted_statement_counts_only_if_it_was_said(text, extraction, expected):
    def reply(request, n):
        return extraction if request.policy == "reader" else text

    task = RatingTableTask(extractor="reader")
    [episode], _ = play(CoSIR(2, private_answers="none"), reply, task=task)
    assert [statement["kind"] for statement in episode.turns[0].notes["statements"]] == expected
    assert {turn.policy for turn in episode.turns} == {"a"}


def test_sampled_ids_are_mapped_without_tokenizing_again(llama):
    chat = tiny.load_cohort({"a": {"model": llama}}).policies["a"].chat
    pieces = ["x", "a", "b", " \N{MINUS SIGN}1", "ab"]  # "ab" spelt both ways; a 3-byte character
    ids = tuple(i for piece in pieces for i in chat.encode_reply(piece)[:-1])
    turn = Turn("a", chat.decode(ids), token_ids=ids, offsets=tuple(chat.offsets(ids)))
    places = {(1, 3): (1, 3), (4, 6): (4, 8), (3, 4): (3, 4), (5, 6): (7, 8), (6, 7): (8, 9)}
    for characters, tokens in places.items():
        span = turn.span(*characters, 1.0)
        assert (span.start, span.end) == tokens


@pytest.mark.slow
def test_the_warm_up_is_cross_entropy_and_then_the_rl_resumes(roomy, tmp_path):
    policies = {"a": {"model": roomy, "adapter": tiny.save_adapter(tmp_path / "start", roomy)}}
    data, gradients = {"train": tiny.GAMES, "val": tiny.GAMES | {"split": "val"}}, tiny.Gradients()

    def fit(name, **options):
        return tiny.fit(
            tmp_path / name, policies, method=CoSIR(2, warmup_steps=1), data=data, **options
        )

    whole, run = fit("whole", trainer={"callbacks": [gradients]})
    turns = [turn for episode in run.batches[0].episodes for turn in episode.turns]
    assert all(turn.demonstration for turn in turns)
    plain = tiny.plain_peft(roomy, tmp_path / "start")
    logprobs = [tiny.plain_logprobs(plain, turn.prompt_ids, turn.token_ids) for turn in turns]
    (-sum(part.sum() for part in logprobs) / sum(map(len, logprobs))).backward()
    tiny.assert_near(gradients.raw[0]["a"], tiny.plain_gradients(plain))
    assert run.batches[1].metrics["train/a/sampler_gap"] < 1e-4
    lines = (tmp_path / "whole/transcripts/train-000001.jsonl").read_bytes().splitlines()
    noted = [s for line in lines for s in json.loads(line)["notes"].get("statements", [])]
    assert any(statement["bits"] and statement["kind"] == "new" for statement in noted)

    with pytest.raises(tiny.Crash.Error):
        fit("parts", trainer={"checkpoint_every_steps": 1, "callbacks": [tiny.Crash(after=1)]})
    tiny.assert_identical(fit("parts", ckpt_path="last")[0].state_dict(), whole.state_dict())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": CoSIR()}, "row 1: it is no rating-table game"),
        ({"method": CoSIR(), "task": ChoiceTask()}, "CoSIR trains on RatingTableTask, or"),
        ({"method": CoSIR(), "task": RatingTableTask(extractor="x")}, "model.assistants lacks"),
    ],
)
def test_mismatches_are_refused(llama, tmp_path, options, message):
    with pytest.raises(CohortError, match=message):
        tiny.fit(tmp_path, {"a": {"model": llama}}, **options)


def test_too_few_seats_are_refused_before_any_weights_load(roomy, tmp_path, capsys):
    games = {"generator": "rating_table", "split": "train", "size": 9, "families": ["A", "B"]}
    with pytest.raises(CohortError, match="more policies than seats"):
        tiny.fit(tmp_path, dict.fromkeys("abc", roomy), method=CoSIR(2), data={"train": games})
    assert "Loading" not in capsys.readouterr().err
