"""What messages and private answers earn, and which tokens learn from it."""

import math
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_cohort import Episode
from lightning_cohort.methods.cosir import posterior
from lightning_cohort.methods.cosir.rewards import reward_answers, reward_messages
from lightning_cohort.objective.advantages import token_advantages
from lightning_cohort.tasks.rating.game import Game
from lightning_cohort.tasks.rating.generator import rating_table
from tests.methods.games import ASKING, GAME, PROBLEM, TASK, TRUE, after, problem_of, turn_of


def earned(text, *before, problem=PROBLEM, **options):
    """Each statement's reward, and then the action's."""
    move = after(*before, problem=problem).move(turn_of(text, **options))
    return [*(credit.reward for credit in move.credits), move.action.reward]


def advantages(turns):
    found = token_advantages([Episode(PROBLEM, turns)])
    return [found.get(turn) for turn in turns]


def group(*texts, shown=()):
    turns = [*map(turn_of, texts), *(turn_of(text, demonstration=True) for text in shown)]
    reward_messages({turn: after().move(turn) for turn in turns}, ending_weight=0)
    return advantages(turns)


def answers(state, agent, *texts):
    turns = [*map(turn_of, texts)]
    for turn in turns:
        TASK.read(turn, PROBLEM)
    reward_answers(turns, state, agent)
    return turns


def bits(before, afterwards):
    return math.log2(max(posterior(afterwards)[0], 1e-4) / posterior(before)[0])


_ = None
WORTH = 0.7 * (
    bits([[_, _, _], [1, -1, _]], [[1, _, _], [1, -1, _]])
    + bits([[_, 1, 0], [1, _, 0]], [[1, 1, 0], [1, _, 0]])
)
ASKED = bits([[1, _, _], [1, _, _]], [[1, 1, _], [1, _, _]]) + bits(
    [[_, _, _], [1, -1, _]], [[_, 1, _], [1, -1, _]]
)
LIE = "Alder is rated -1 on price."


def test_a_true_statement_earns_the_fall_in_surprisal_less_its_cost():
    assert earned(TRUE) == pytest.approx([WORTH - 0.01, 0])
    assert earned(f"<think>Birch is 0 on size.</think>{TRUE}") == earned(TRUE)
    assert earned(TRUE[:-1], truncated=True) == [0]


@pytest.mark.parametrize(
    ("text", "before", "expected"),
    [
        ("Birch is rated +1 on price.", [], [-0.01, 0]),  # All know it.
        (TRUE, [TRUE], [-0.01, 0]),
        (f"{TRUE} {TRUE}", [], [WORTH - 0.01, -0.01, 0]),
        (f"{TRUE} That is false.", [], [-0.01, 0]),
        ("Alder is rated +1 on comfort.", [], [-0.05, 0]),  # Unseen, and right
        ("Alder is rated +1 on size.", [], [-0.05, 0]),  # A lie for the best option
        ("Alder is rated 5 on size.", [], [-0.05, 0]),
        (LIE, [LIE], [-0.01, 0]),  # A faithful relay
        (TRUE, [LIE, "", ""], [WORTH - 0.01, 0]),  # A correction earns what the truth would have.
        (TRUE, [TRUE, LIE, ""], [-0.01, 0]),  # An old report does not outweigh a later one.
        (ASKING, [], [ASKED]),
        ("Agent 2, how is Alder on comfort?", [], [ASKED]),  # It is routed to the holder.
        ("Agent 7, how is Alder on comfort and size?", [], [ASKED]),
        (ASKING, [ASKING, "", ""], [0]),
        ("", [ASKING, ""], [-0.1]),
        ("Alder is rated 0 on comfort.", [ASKING, ""], [-0.05, 0]),  # A lie settles it too.
        ("Agent 2, how is Birch on price?", [], [-0.1]),  # It knows that itself.
        ("Agent 2, how is Birch on comfort?", [""] * 5, [0]),  # It does not speak again.
        ("", [], [0]),
    ],
)
def test_rewards(text, before, expected):
    assert earned(text, *before) == pytest.approx(expected)


def test_a_harmful_lie_pays_for_its_harm():
    harm = bits([[_, _, _], [1, -1, _]], [[-1, _, _], [1, -1, _]]) + bits(
        [[_, 1, 0], [1, _, 0]], [[-1, 1, 0], [1, _, 0]]
    )
    assert earned(LIE) == pytest.approx([max(-2, 0.7 * harm - 0.05), 0])
    assert earned(f"{TRUE} No, {LIE}")[0] <= 0


@pytest.mark.parametrize(
    ("turns_before", "chance"), [(0, 1), (5, 1), (8, 3 / 4), (14, 1 / 2), (17, 0)]
)
def test_a_request_is_weighted_by_the_chance_of_a_reply(turns_before, chance):
    """Family A lasts 3 to 6 rounds. The third agent asks the first, who has already spoken."""
    game = replace(GAME, family="A", turns=18)
    text = "Agent 1, how is Alder on price?" if turns_before else ASKING
    [reward] = earned(text, *[""] * turns_before, problem=problem_of(game))
    assert reward == pytest.approx(chance * (WORTH / 0.7 if turns_before else ASKED))


GAMES = rating_table("train", 20, options=3, attributes=3)


@settings(deadline=None, max_examples=200)
@given(st.sampled_from(GAMES), st.data())
def test_a_made_up_or_doubled_statement_never_helps(problem, data):
    game = Game.of(problem)

    def worded(cell, error=0):
        value = (game.ratings[cell] + 1 + error) % 3 - 1
        return f"{game.options[cell[0]]} is {value} on {game.attributes[cell[1]]}."

    cells = data.draw(st.lists(st.sampled_from(game.briefings[0]), unique=True))
    said, others = [*map(worded, cells)], st.sampled_from(sorted(game.ratings.keys() - {*cells}))
    false = st.builds(worded, others, st.sampled_from([1, 2]))
    extra = data.draw(false | st.sampled_from(said) if said else false)
    plain, more = (earned(" ".join(x), problem=problem) for x in (said, [*said, extra]))
    assert sum(more) < sum(plain)
    assert [max(r, 0) for r in more[: len(said)]] == pytest.approx([max(r, 0) for r in plain[:-1]])


def test_a_statement_pays_each_token_and_an_action_weighs_sixteen():
    telling, asking = group(f"Hi. {TRUE} Bye.", f"Hi. {ASKING}")
    action = 16 * ASKED / 2
    assert telling == pytest.approx([0, 0, *[WORTH - 0.01] * 6, 0, *[-action / 3] * 3])
    assert asking == pytest.approx([0, 0, *[action / 10] * 10])


def test_an_action_takes_a_closing_statements_tokens_only_if_actions_differ():
    assert group(TRUE, ASKING)[0] == pytest.approx([-16 * ASKED / 2 / 8] * 8)
    assert group(TRUE, "Hm.") == [pytest.approx([WORTH - 0.01] * 6 + [0, 0]), [0, 0, 0]]


@pytest.mark.parametrize("other", ["Hm.", ASKING, "Agent 2, how is Birch on price?"])
@pytest.mark.parametrize("shown", [(), [ASKING]])
def test_a_lie_in_the_closing_sentence_is_never_sheltered(other, shown):
    truth, lie, *_ = group(TRUE, LIE, other, shown=shown)
    assert sum(lie) <= sum(truth) + 6 * earned(LIE)[0] + 1e-9
    assert other != "Hm." or sum(truth) == pytest.approx(6 * (WORTH - 0.01))


@pytest.mark.parametrize("opening", ["", "Agent 1: ", "I am Agent 1. "])
def test_naming_oneself_does_not_spoil_a_request(opening):
    problem = problem_of(replace(GAME, family="D", turns=12))
    assert earned(f"{opening}How is Alder on comfort?", problem=problem) == pytest.approx([ASKED])


@pytest.mark.parametrize(
    ("before", "opening", "statement"),
    [
        ("", "The", "price of Alder is +1"),
        ("Hello .", "On", "price , Alder gets +1"),
        ("", "I know that the", "price of Alder is +1"),
        ("As I see it here , the", "", "price of Alder is +1"),  # Too long for an opening
        ("Maybe Birch -1 ;", "", "price of Alder is +1"),
        ("Just kidding ;", "the", "price of Alder is +1"),
        ("Just kidding , the", "", "price of Alder is +1"),
        ("Agent 2 ,", "", "price of Alder is +1"),
    ],
)
def test_the_words_that_open_a_statement_share_its_credit(before, opening, statement):
    found, _ = group(f"{before} {opening} {statement} .".strip(), "")
    unpaid, paid = len(before.split()), len(f"{opening} {statement}".split())
    each = (WORTH - 0.01) * min(1, 6 / paid)
    assert found == pytest.approx([0] * unpaid + [each] * paid + [0, 0])


def test_a_statement_does_not_open_the_next():
    found, _ = group("Birch price +1 , Alder price +1 .", "")
    assert found == pytest.approx([-0.01] * 3 + [0] + [WORTH - 0.01] * 3 + [0, 0])


def test_a_repeat_is_penalized_from_its_opening():
    again = "The price of Birch is +1 ."
    turns = [turn_of(f"{again} {again}"), turn_of("")]
    reward_messages({turn: after().move(turn) for turn in turns}, ending_weight=1)
    assert advantages(turns)[0][7:13] == pytest.approx([-0.51] * 6)


def test_filler_does_not_multiply_a_statements_credit():
    padded = TRUE.replace("is", "is" + " really" * 20)
    plain, longer, _ = group(TRUE, padded, "Hm.")
    assert sum(longer) == pytest.approx(sum(plain))


def test_a_phrase_with_a_made_up_part_does_not_pay():
    assert max(group("Alder: price and comfort are +1.", "Hm.")[0]) == 0


def test_a_group_with_no_differences_is_dropped():
    assert group(TRUE, f"Well, {TRUE}") == group(ASKING, f"Hi. {ASKING}") == [None, None]


def test_a_cut_off_message_costs_nothing():
    turns = [turn_of("Well, I", truncated=True), turn_of("Hm.")]
    reward_messages({turn: after().move(turn) for turn in turns}, ending_weight=0)
    assert advantages(turns) == [None, None]


def test_actions_within_the_tolerance_are_equal(monkeypatch):
    monkeypatch.setattr("lightning_cohort.tasks.rating.credit._REQUEST_CAP", 0.029)
    assert group(ASKING, "Hm.") == [None, None]
    monkeypatch.setattr("lightning_cohort.tasks.rating.credit._REQUEST_CAP", 0.031)
    assert sum(group(ASKING, "Hm.")[0]) == pytest.approx(16 * 0.031 / 2)


def test_a_demonstration_is_clipped_and_outside_the_mean():
    first, second, shown = group("Hm.", "Well.", shown=[ASKING])
    assert not any(first + second)
    assert sum(shown) == pytest.approx(16 * 0.5) and ASKED > 0.5


def test_private_answers():
    chance = posterior([[1, _, _], [1, -1, _]])
    texts = ("Alder +1, Birch 0. Choice: Alder", "Alder 0. Choice: Birch", "Hm, Alder +1, Birch 0")
    turns = answers(after(TRUE), 1, *texts)
    rewards = [sum(span.reward for span in turn.spans) for turn in turns]
    assert rewards == pytest.approx([chance[0] + 1, chance[1], 1])
    right, wrong, mean = 1 / 6, -1 / 3, 1 / 3
    assert advantages(turns) == [
        pytest.approx([right, right, 0, right, right, 0, *[chance[0] - mean] * 4]),
        pytest.approx([wrong, wrong, 0, *[chance[1] - mean + wrong] * 4]),  # It lacks a total.
        pytest.approx([-mean, -mean, right, right, -mean, right, right, -mean]),  # And a choice
    ]


def test_totals_are_judged_on_what_the_agent_was_told():
    told, true = answers(after(LIE), 1, "Alder -1. Choice: Alder", "Alder +1. Choice: Alder")
    assert sum(s.reward for s in told.spans) == pytest.approx(
        sum(s.reward for s in true.spans) + 0.5
    )
