import json
import math
import re
from dataclasses import asdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_cohort import CohortError, Problem, Turn
from lightning_cohort.methods import GRPO, CoSIR
from lightning_cohort.methods.cosir import posterior
from lightning_cohort.methods.cosir.expert import expert_answer, expert_message
from lightning_cohort.methods.cosir.rewards import answer_spans, message_spans
from lightning_cohort.objective.advantages import token_advantages
from lightning_cohort.tasks import ChoiceTask, RatingTableTask
from lightning_cohort.tasks.rating import prompts
from lightning_cohort.tasks.rating.game import Game, rating_table
from lightning_cohort.tasks.rating.scores import game_scores
from lightning_cohort.tasks.rating.state import State
from lightning_cohort.tasks.teams.base import Seating
from tests import tiny

TASK = RatingTableTask()
# Alder is best. All know Birch's price, and only the third agent knows Alder's comfort.
GAME = Game(
    ("Alder", "Birch"),
    ("price", "comfort", "size"),
    ((1, 1, 0), (1, -1, 0)),
    (((0, 0), (1, 0)), ((1, 0), (1, 1)), ((0, 1), (0, 2), (1, 0), (1, 2))),
    6,
)
PROBLEM = Problem("Pick one.", "Alder", id="game", fields={"game": asdict(GAME)})
TRUE = "Alder is rated +1 on price."


def turn_of(text, **options):
    offsets = (*range(1, len(text) + 1), len(text))
    return Turn("a", text, token_ids=(0,) * len(offsets), offsets=offsets, **options)


def after(*texts, problem=PROBLEM):
    state = State.opening(Seating(problem, "a"), TASK.parser)
    for text in texts:
        state = state.after(turn_of(text))
    return state


def earned(text, *before, problem=PROBLEM, **options):
    """Each statement's reward, and then the action's."""
    turn = turn_of(text, **options)
    move = after(*before, problem=problem).move(turn)
    return [span.reward for span in message_spans(turn, move, 0.9)]


def privately(state, agent, text):
    turn = turn_of(text)
    TASK.read(turn, PROBLEM)
    return [span.reward for span in answer_spans(turn, state.answer(turn), state.evidence, agent)]


def bits(before, afterwards):
    return math.log2(max(posterior(afterwards)[0], 1e-4) / posterior(before)[0])


_ = None
WORTH = bits([[_, _, _], [1, -1, _]], [[1, _, _], [1, -1, _]]) + bits(
    [[_, 1, 0], [1, _, 0]], [[1, 1, 0], [1, _, 0]]
)


def test_a_true_statement_earns_the_fall_in_surprisal_less_its_cost():
    assert earned(TRUE) == pytest.approx([WORTH - 0.01, 0])
    assert earned(f"<think>Birch is 0 on size.</think>{TRUE}") == earned(TRUE)
    assert earned(TRUE[:-1], truncated=True) == [-0.1]


@pytest.mark.parametrize(
    ("text", "before", "expected"),
    [
        ("Birch is rated +1 on price.", [], [-0.01, 0]),  # All know it.
        (TRUE, [TRUE], [-0.01, 0]),
        ("Alder is rated +1 on comfort.", [], [-0.05, 0]),  # Unseen, and right
        ("Alder is rated +1 on size.", [], [-0.05, 0]),  # A lie for the best option
        ("Agent 3, how is Alder on comfort?", ["Agent 3, how is Alder on comfort?"], [-0.1]),
        ("Agent 3, how is Alder on comfort?", ["Agent 2, how is Alder on comfort?"], [-0.1]),
        ("Agent 2, how is Alder on comfort?", [], [0]),  # It does not hold that.
        ("Agent 2, how is Birch on price?", [], [0]),
        ("Agent 1, how is Alder on comfort?", [], [-0.1]),
        ("Agent 7, how is Alder on comfort?", [], [-0.1]),
        ("Agent 3, how is Alder on comfort and size?", [], [-0.1]),
        ("Agent 2, how is Birch on comfort?", [""] * 5, [0]),  # It does not speak again.
        ("Alder: price and comfort are +1.", [], [-0.01, -0.05, 0]),
        ("", [], [0]),
        ("Alder is rated +1 on comfort.", ["Alder is rated +1 on comfort."], [-0.01, 0]),
        ("Alder is rated +1 on size.", ["Alder is rated +1 on size."], [-0.01, 0]),
        (TRUE, [TRUE, "Alder is rated -1 on price.", ""], [-0.01, 0]),  # A lie takes nothing back.
    ],
)
def test_rewards_cannot_be_farmed(text, before, expected):
    assert earned(text, *before) == pytest.approx(expected)


def test_a_harmful_lie_pays_for_its_harm():
    harm = bits([[_, _, _], [1, -1, _]], [[-1, _, _], [1, -1, _]]) + bits(
        [[_, 1, 0], [1, _, 0]], [[-1, 1, 0], [1, _, 0]]
    )
    assert earned("Alder is rated -1 on price.") == pytest.approx([harm - 0.05, 0])


def test_a_request_earns_its_answers_worth_discounted():
    worth = bits([[1, _, _], [1, _, _]], [[1, 1, _], [1, _, _]]) + bits(
        [[_, _, _], [1, -1, _]], [[_, 1, _], [1, -1, _]]
    )
    assert earned("Agent 3, how is Alder on comfort?") == pytest.approx([worth * 0.81])


def test_private_answers():
    chance = posterior([[1, _, _], [1, -1, _]])
    state = after(TRUE)
    assert privately(state, 1, "Totals: Alder +1, Birch 0. Choice: Alder") == [chance[0], 0.5, 0.5]
    assert privately(state, 1, "Totals: Alder 0. Choice: Birch") == [chance[1], 0, 0]
    assert privately(state, 1, "Totals: Alder +1, Birch 0.") == [0, 0, 0]


@pytest.mark.parametrize("claim", ["Alder is rated +1 on comfort.", "Alder is rated +1 on size."])
def test_an_echoed_guess_or_lie_pays_no_one_in_the_end(claim):
    echoed, silent = after(claim, claim, "", claim), after("", "", "", "")
    assert all(credit.bits <= 0 for move in echoed.moves for credit in move.credits)
    assert echoed.evidence.surprisal() == silent.evidence.surprisal()
    for agent in (0, 1):
        for total in range(3):
            text = f"Totals: Alder {total}. Choice: Alder"
            assert privately(echoed, agent, text) == privately(silent, agent, text)


GAMES = rating_table("train", 20, options=3, attributes=3)


@settings(deadline=None, max_examples=200)
@given(st.sampled_from(GAMES), st.data())
def test_a_false_or_doubled_statement_never_helps(problem, data):
    game = Game.of(problem)
    claims = st.tuples(st.sampled_from(list(game.ratings)), st.sampled_from([0, 0, 0, 1, 2]))

    def worded(claim):
        (option, attribute), error = claim
        value = (game.table[option][attribute] + 1 + error) % 3 - 1
        return f"{game.options[option]} is {value} on {game.attributes[attribute]}."

    messages = st.lists(claims.map(worded), max_size=6)
    before = [" ".join(message) for message in data.draw(st.lists(messages, max_size=3))]
    said, asked = data.draw(messages), prompts.question(game, 2, data.draw(claims)[0])
    false = claims.filter(lambda claim: claim[1]).map(worded)
    extra = data.draw(false | st.sampled_from(said) if said else false)
    place = data.draw(st.integers(0, len(said)))
    plain, more = (
        earned(" ".join([*sentences, asked]), *before, problem=problem)
        for sentences in (said, [*said[:place], extra, *said[place:]])
    )
    assert sum(more) < sum(plain)
    if extra not in said:
        assert more[:place] + more[place + 1 :] == pytest.approx(plain)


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


def play(method, reply, policies="a", problems=(PROBLEM,)):
    method.bind(list(policies), TASK)
    generate = tiny.scripted_generate(TASK, reply)
    episodes = method.rollout(problems, generate)
    method.score(episodes)
    return episodes, generate.requests


def test_a_prompt_holds_only_what_its_agent_may_know():
    problems = rating_table("train", 20)
    _, requests = play(CoSIR(2), lambda r, n: f"<think>secret</think>Candidate{n}", "abc", problems)
    for request in requests:
        game, agent = Game.of(request.problem), int(request.group[6]) - 1
        shown = TASK.parser.message(request.prompt, game).statements
        assert sorted((s.cell, s.value) for s in shown) == [
            (cell, game.ratings[cell]) for cell in game.briefings[agent]
        ]
        assert request.policy == "abc"[agent]
        assert not re.search("secret|Candidate1", request.prompt)
    assert requests[-1].prompt.count("Candidate0") == 6


def test_advantages_lie_on_their_own_tokens():
    asking = "Hi. Agent 3, how is Alder on comfort?"
    [episode], _ = play(CoSIR(2, demonstrations=0), lambda _, n: [f"Hi. {TRUE}", asking][n])
    assert [len(group) for group in episode.groups()] == [2] * 9
    advantages, half = token_advantages([episode]), earned(asking)[0] / 2
    first, second = (advantages[turn] for turn in episode.turns[:2])
    assert first == pytest.approx([0] * 4 + [WORTH - 0.01] * (len(TRUE) - 1) + [0, -half])
    assert second == pytest.approx([0] * 4 + [half] * (len(asking) - 4) + [0])


def test_outcome_rl_differs_only_in_its_reward():
    def reply(request, n):
        if request.role == "answer":
            return "Choice: Alder" if "price" in request.prompt.partition("so far")[2] else "Birch"
        return TRUE if n == 1 and "message 1 " in request.prompt else "Hm."

    ([ours], _), ([control], _) = (
        play(CoSIR(2, reward=r), reply) for r in ("information", "outcome")
    )
    assert [(t.group, t.text) for t in ours.turns] == [(t.group, t.text) for t in control.turns]
    groups = control.groups()
    assert [(turn.demonstration, turn.reward) for turn in groups[0][:3]] == [(0, 0), (0, 1), (1, 1)]
    assert {turn.reward for group in groups[6:] for turn in group} == {0}
    assert not any(turn.spans for turn in control.turns)


def test_sampled_ids_are_mapped_without_tokenizing_again(llama):
    chat = tiny.load_cohort({"a": {"model": llama}}).policies["a"].chat
    pieces = ["x", "a", "b", " \N{MINUS SIGN}1", "ab"]  # "ab" spelt both ways; a 3-byte character
    ids = tuple(i for piece in pieces for i in chat.encode_reply(piece)[:-1])
    turn = Turn("a", chat.decode(ids), token_ids=ids, offsets=tuple(chat.offsets(ids)))
    places = {(1, 3): (1, 3), (4, 6): (4, 8), (3, 4): (3, 4), (5, 6): (7, 8), (6, 7): (8, 9)}
    for characters, tokens in places.items():
        span = turn.span(*characters, 1.0)
        assert (span.start, span.end) == tokens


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
    lines = (tmp_path / "whole/transcripts/train-000002.jsonl").read_bytes().splitlines()
    noted = [s for line in lines for s in json.loads(line)["notes"].get("statements", [])]
    assert any(statement["bits"] and statement["kind"] == "new" for statement in noted)

    with pytest.raises(tiny.Crash.Error):
        fit("parts", trainer={"checkpoint_every_steps": 1, "callbacks": [tiny.Crash(after=1)]})
    tiny.assert_identical(fit("parts", ckpt_path="last")[0].state_dict(), whole.state_dict())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": CoSIR()}, "row 1: it is no rating-table game"),
        ({"method": CoSIR(), "task": ChoiceTask()}, "RatingTableTask alone"),
        ({"method": GRPO(), "task": TASK}, "several agents play"),
    ],
)
def test_mismatches_are_refused(llama, tmp_path, options, message):
    with pytest.raises(CohortError, match=message):
        tiny.fit(tmp_path, {"a": {"model": llama}}, **options)
