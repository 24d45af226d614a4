import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_cohort.tasks.rating.game import Game
from lightning_cohort.tasks.rating.parser import RuleParser

GAME = Game(("Alder", "Birch", "Cedar"), ("price", "comfort"), (), (), 0)
PARSER = RuleParser()


def short(cell):
    return f"{GAME.options[cell[0]][0]}{GAME.attributes[cell[1]][0]}"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Alder is rated +1 on price.", "Ap1"),
        ("alder's PRICE is 1", "Ap1"),
        ("The comfort of Birch is \N{MINUS SIGN}1.", "Bc-1"),
        ("**Cedar** gets **-1** for *price*", "Cp-1"),
        ("On price, Birch gets minus one.", "Bp-1"),
        ("Alder price: negative 1", "Ap-1"),
        ("Alder: price +1, comfort 0\nBirch: price -1", "Ap1 Ac0 Bp-1"),
        ("**Alder**:\n- price: 1\n- comfort: -1\n\nBirch:\n* comfort = 0", "Ap1 Ac-1 Bc0"),
        ("Price:\n1. Alder +1\n2. Birch 0", "Ap1 Bp0"),
        ("Alder has +1 on price and -1 on comfort, and Birch has 0 on price.", "Ap1 Ac-1 Bp0"),
        ("Price is +1 for Alder, 0 for Birch.", "Ap1 Bp0"),
        ("Alder and Birch are both -1 on comfort.", "Ac-1 Bc-1"),
        ("Alder's price and comfort are +1 and 0.", "Ap1 Ac0"),
        ("Alder is 0 on price. Its comfort is +1.", "Ap0 Ac1"),
        ("| | price | comfort |\n|---|---|---|\n| Alder | +1 | 0 |", "Ap1 Ac0"),
        ("Agent 2, Alder is rated 0 on price.", "Ap0"),
        ("Alder is +1 on price, but I don't know its comfort.", "Ap1"),
        ("Alder is +1 on price, how is Birch on comfort?", "Ap1"),
        ("Alder is rated 5 on price.", "Ap5"),
        ("Here are the ratings that you may not know:\n- Alder: price +1", "Ap1"),
        ("Alder is +1 on price, which could help.", "Ap1"),
        ("Alder price unknown, comfort 0", "Ac0"),
        ("Birch is +1 on price and comfort, and Alder is -1 on price.", "Bp1 Bc1 Ap-1"),
        ("Birch is +1 on price and comfort is 0.", "Bp1 Bc0"),
        ("Message 1: Alder's price is 0. I have 2 ratings for comfort.", "Ap0"),
        ("Alder has a +1 rating on price, -1 on comfort.", "Ap1 Ac-1"),
        ("Alder has a 1 rating on price. On comfort, Birch provides 0 rating.", "Ap1 Bc0"),
        ("I have 1 rating for Alder's price.", ""),
        ("| | Alder | Birch |\n|-|-|-|\n| price | +1 | 0 |", "Ap1 Bp0"),
        ("Alder is +1 on price \N{EM DASH} can you share Birch's comfort?", "Ap1"),
        ("Fact 1: Alder price -1", "Ap-1"),
        ("(1) Alder price -1 (2) Birch comfort 0", "Ap-1 Bc0"),
        ("Rating 1: Alder on price is -1.", "Ap-1"),
        ("Alder price: -**1**, comfort: $-$1", "Ap-1 Ac-1"),
        ("Alder price: \N{NON-BREAKING HYPHEN}1, comfort is - 1", "Ap-1 Ac-1"),
        ("Alder: price +1, comfort not known", "Ap1"),
        ("No doubt Alder is -1 on price.", "Ap-1"),
        ("No, Alder is -1 on price.", "Ap-1"),
        ("Alder is +1 on price, which is false.", ""),
        ("Alder is +1 on price, which I made up.", ""),
        ("Note 1: Alder is good on price.", ""),
        ("It is false that Alder is +1 on price.", ""),
        ("Alder beats Birch with +1 on price.", ""),
        ("Unlike Birch, Alder is +1 on price.", ""),
        ("Is Alder rated +1 on price?", ""),
        ("Alder is +1 on price?", ""),
        ("Alder is not rated +1 on price.", ""),
        ("Alder's price isn't -1.", ""),
        ("Maybe Alder is +1 on price.", ""),
        ("I think Birch's comfort is 0.", ""),
        ("If Alder is +1 on price, it wins.", ""),
        ("Alder's price is 0 or +1.", ""),
        ("My guesses:\n- Alder: price +1\n- Birch: price 0", ""),
        ("Alder is +1 on price. Birch's total is +1.", "Ap1"),
        ("Alder's price is 1.5, and Birch's price is 1/5.", ""),
        ("Alder +1, Birch 0", ""),
        ("Each is rated -1, 0 or +1 on price and comfort.", ""),
    ],
)
def test_statements(text, expected):
    found = PARSER.message(text, GAME).statements
    assert " ".join(f"{short(s.cell)}{s.value}" for s in found) == expected


@pytest.mark.parametrize(
    ("ending", "standing"),
    [
        ("", "Bc0 Ap1"),
        ("That is false.", "Bc0"),
        ("Just kidding!", "Bc0"),
        ("Ignore all of the above.", ""),
        ("Birch is not 0 on comfort.", "Ap1"),
        ("Birch is not -1 on comfort.", "Bc0 Ap1"),
        ("No, Alder is -1 on price.", "Bc0 Ap-1"),
        ("That is false. Alder is +1 on price.", "Bc0 Ap1"),
    ],
)
def test_what_is_taken_back_does_not_stand(ending, standing):
    message = PARSER.message(f"Birch is 0 on comfort. Alder is +1 on price. {ending}", GAME)
    assert " ".join(f"{short(s.cell)}{s.value}" for s in message.standing()) == standing


def test_spans():
    text = "Hello! Alder: price +1, comfort 0. Agent 3, how is Birch on price? Thanks."
    message = PARSER.message(text, GAME)
    assert [text[part.start : part.end] for part in (*message.statements, *message.asks)] == [
        "Alder: price +1",
        "comfort 0",
        "Agent 3, how is Birch on price?",
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Agent 2, how is Birch rated on price?", [("Bp", 1)]),
        ("What is the comfort of cedar, AGENT 1?", [("Cc", 0)]),
        ("Please tell me Alder's price.", [("Ap", None)]),
        ("Alder is +1 on price. What is its comfort?", [("Ac", None)]),
        ("Agent 2, what are Alder's price and comfort?", [("Ap", 1), ("Ac", 1)]),
        ("Agent 1: Agent 2, what is Birch's price?", [("Bp", 1)]),
        ("Agent 1: Hello. What is Birch's price?", [("Bp", None)]),
        ("Agent 3, I have a question. How is Birch rated on price?", [("Bp", 2)]),
        ("Alder is rated +1 on price and I need Birch's comfort.", [("Bc", None)]),
        ("What do you all think?", []),
    ],
)
def test_requests(text, expected):
    assert [(short(ask.cell), ask.agent) for ask in PARSER.message(text, GAME).asks] == expected


@pytest.mark.parametrize(
    ("text", "choice", "totals"),
    [
        ("Totals: Alder +2, Birch 0, Cedar -1. Choice: Alder", 0, {0: 2, 1: 0, 2: -1}),
        ("- **Alder**: 1 + 1 = 2\n- Birch: \N{MINUS SIGN}1\nI choose **birch**.", 1, {0: 2, 1: -1}),
        ("Alder: price +1, comfort +1, total +2.\nAlder is the best.", 0, {0: 2}),
        ("Alder is +1 on price. Choice:\nCedar", 2, {}),
        ("Alder 1, Alder 2. Choice: Alder. On reflection, I pick Birch.", 1, {0: 2}),
        ("\\boxed{Cedar}", 2, {}),
        ("Choice: Alder\n\nAlder is the best, ahead of Birch.", 0, {}),
        ("Choice: Alder. Birch is second best.", 0, {}),
        ("Alder is the best choice, followed by Birch.", 0, {}),
        ("Alder = 2 (1 + 1), Birch -1 (price 0, comfort -1), Cedar (0)", None, {0: 2, 1: -1, 2: 0}),
        ("Alder:\n- price +1\n- comfort +1\nTotal: +2\nBirch:\n- price 0", None, {0: 2}),
        ("Alder +2, Birch 0. Choice: Alder, which leads by 1.", 0, {0: 2, 1: 0}),
        ("Alder +2, Birch 0. Choice: Alder, ahead of Birch by 2.", 0, {0: 2, 1: 0}),
        ("Birch.", 1, {}),
        ("Choice: Alder or Birch", None, {}),
        ("Choice: Alder, Birch, Cedar", None, {}),
        ("I would not pick Alder.", None, {}),
    ],
)
def test_answers(text, choice, totals):
    answer = PARSER.answer(text, GAME)
    assert (answer.choice and answer.choice.value) == choice
    assert {option: total.value for option, total in answer.totals.items()} == totals


PIECES = [
    *GAME.options,
    *GAME.attributes,
    *["+1", "-1", "0", ",", ".", ":", "?", "|", "and", "Agent", "total", "choice"],
]


@settings(deadline=None)
@given(st.lists(st.sampled_from([*PIECES, "\n", " "]) | st.text(max_size=3)).map(" ".join))
def test_any_text_gives_spans_within_it(text):
    message, answer = PARSER.message(text, GAME), PARSER.answer(text, GAME)
    for part in filter(
        None, (*message.statements, *message.asks, *answer.totals.values(), answer.choice)
    ):
        assert 0 <= part.start < part.end <= len(text)
