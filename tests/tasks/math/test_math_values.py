"""A value equals its respellings and nothing else, in grades and in votes."""

import random
from itertools import combinations

import pytest

from lightning_cohort import Problem, Turn
from lightning_cohort.tasks import MathTask

TASK = MathTask()


def is_right(answer, label):
    return TASK.grade(f"So we get $\\boxed{{{answer}}}$.", label)


@pytest.mark.parametrize(
    ("answer", "right", "wrong"),
    [
        ("9-2m", "-2m+9", "7"),
        ("4xy", "4yx", "4"),
        ("y+2h", "2h+y", "y+2g"),
        ("8\\text{ kg}", "8", "80"),
        ("30 km/h", "30", "3"),
        ("1+2\\mathrm{i}", "2i+1", "3"),
        ("\\frac{5}{\\mathrm{e}}", "5e^{-1}", "5"),
        ("A-a", "-a+A", "0"),
        ("E_2+E_5", "E_5+E_2", "E_2+E_4"),
        ("\\frac{E_4+E_5}{2}", "\\frac12(E_4+E_5)", "E_4"),
        ("6:20", "6:20 \\text{ p.m.}", "3:10"),
        ("27 500", "27500", "527"),
        ("1,250", "1250", "1.25"),
        ("3√7", "\\sqrt{63}", "21"),
        ("40°", "40", "0.4"),
        ("x³-1", "x^3-1", "3x-1"),
        ("2pi/3", "\\frac{2\\pi}{3}", "\\frac23"),
        ("9", "9 (plums)", "19 (plums)"),
        ("-\\frac{3}{7}", "-3./7", "3./7"),
        ("3.1\\times10^{-7}", "3.1e-7", "3.1e-8"),
        ("7.5", "\uff17\uff0e\uff15", "75"),
        ("2\\text{ million}", "2000000", "2"),
        ("4\\text{万}", "40000", "4"),
        ("7{,}5", "7.5", "75"),
        ("\\varnothing", "\\emptyset", "0"),
        ("14\\,\\Omega", "14", "4"),
        ("0.\\overline{3}", "1/3", "0.3"),
        ("1\\pm\\sqrt2", "1-\\sqrt2, 1+\\sqrt2", "1+\\sqrt2"),
        ("\\{y \\mid 1<y<3\\}", "\\{y \\mid 1 < y < 3\\}", "\\{y \\mid 1<y<4\\}"),
    ],
)
def test_an_answer_matches_its_own_value_only(answer, right, wrong):
    assert is_right(answer, right)
    assert not is_right(answer, wrong)


def test_a_decimal_comma_is_not_read_as_thousands():
    assert not is_right("375", "0,375")


@pytest.mark.parametrize(
    "copied", ["n = 17 + 25", "\\left(17+25\\right)", "17\\;+\\;25", "17 + 25 \\text{ pens}"]
)
def test_arithmetic_left_undone_is_wrong_however_it_is_dressed(copied):
    assert not is_right(copied, "42")


@pytest.mark.parametrize(
    ("reply", "right", "wrong"),
    [
        ("It is zero at $\\boxed{2}$ and $\\boxed{-7}$.", "-7, 2", "-7"),
        ("\\boxed{2, -7}", "It is zero at $\\boxed{2}$ and $\\boxed{-7}$.", "$\\boxed{-7}$"),
        ("First $\\boxed{2}$, but that fails. So $\\boxed{-7}$.", "-7", "2, -7"),
        ("That leaves $ 5y + 2 $.", "5y+2", "2"),
        ("The answer is $2.5 billion.", "2500000000", "2.5"),
        ("So they earn 6 million dollars a year.", "6000000", "6"),
        ("So it is \N{EN DASH}9 degrees.", "-9", "9"),
        ("So they land at 6:45.", "6:45", "45"),
        ("The answer is 30 minutes (0.5 hours).", "30", "0.5"),
        ("The answer is 12 eggs after 4 days.", "12", "4"),
        ("So it is 7, and not 8.", "7", "8"),
        ("\\boxed{3, -3}", "So $x=\\boxed 3$ or $\\boxed{-3}$.", "-3"),
        ("所以答案是42。下一题有3问。", "42", "3"),
    ],
)
def test_the_whole_answer_is_read(reply, right, wrong):
    assert TASK.grade(reply, right)
    assert not TASK.grade(reply, wrong)


def spellings(a, b):
    """Families of equal answers. Each changes its value with `a`."""
    return [
        [f"{a}000", f"{a},000", f"{a}\\,000", f"{a} 000", f"\\${a}{{,}}000.00", f"{a}e3"],
        [f"\\frac{{{a}}}{{{b}}}", f"{a}/{b}", f"\\dfrac{{{2 * a}}}{{{2 * b}}}", f"x = {a}/{b}"],
        [f"{a}\\sqrt{{{b}}}", f"{a}√{b}", f"\\sqrt{{{a * a * b}}}", f"{a}*sqrt({b})"],
        [f"{a}m^2+{b}", f"{b} + {a}m²", f"{a} m^{{2}} + {b}"],
        [f"\\frac{{{a}\\pi}}{{{b}}}", f"{a}π/{b}", f"{a}*pi/{b}"],
        [f"({a}, -{b})", f"\\left( {a},\\ -{b} \\right)", f"({a}.0, \N{MINUS SIGN}{b})"],
        [f"{a}", f"{a} \\text{{ cm}}^2", f"{a} apples", f"{a}^\\circ", f"\\mathbf{{{a}}}"],
    ]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_an_answer_equals_its_respellings_and_differs_from_a_perturbed_one(seed):
    rng = random.Random(seed)
    a, b = rng.randint(2, 900), rng.randint(2, 90)
    for family, perturbed in zip(spellings(a, b), spellings(a + 1, b), strict=True):
        for answer in family:
            assert is_right(answer, label := rng.choice(family)), (answer, label)
            assert not is_right(answer, label := rng.choice(perturbed)), (answer, label)


@pytest.mark.parametrize("seed", range(5))
def test_no_pool_holds_two_answers_that_differ(seed):
    rng = random.Random(seed)
    counts = dict(zip(["20\\%", "20", "0.2"], rng.sample([1, 2, 4], 3), strict=True))
    answers = [answer for answer, count in counts.items() for _ in range(count)]
    pools = TASK.pool(rng.sample(answers, len(answers)))
    assert pools == TASK.pool(answers)
    assert len(pools) == 2
    assert not any(TASK.agree(*pair) for pair in combinations(pools, 2) if "20\\%" not in pair)


def test_respellings_share_a_pool():
    families = spellings(12, 7)
    pools = TASK.pool([answer for family in families for answer in family])
    assert sorted(pools.values()) == sorted(map(len, families))


@pytest.mark.parametrize(
    ("draft", "summary"),
    [
        ("Factor it. So x is 2 or 9. \\boxed{2, 9}", "Factor it. So x is ■ or ■. ■"),
        ("把17和25相加。结果是42。\\boxed{42}", "把17和25相加。结果是■。■"),
    ],
)
def test_withholding_covers_lists_and_text_without_spaces(draft, summary):
    turn, problem = Turn("p", draft), Problem("")
    TASK.read(turn, problem)
    assert TASK.withhold(turn, problem).replace("[withheld]", "■") == summary


@pytest.mark.parametrize(
    ("question", "reply", "answer"),
    [
        ("", "She paid $850 with the 20% coupon.", "$850"),
        ("", "The tank holds 90 litres after 3 hours.", "90"),
        ("", "It costs $850 (20% off).", "$850"),
        ("What do 4 hats cost at 10% off?", "It is $36 for 4 hats at 10% off.", "$36"),
        ("What do 4 hats cost?", "She gets 4 hats for $36.", "$36"),
        ("She paid $850. What was the discount?", "She paid $850 with a 20% discount.", "20%"),
        ("", "With the 20% coupon she paid $850.", "$850"),
        ("", "He had 9 and is left with 4 pears.", "4"),
        ("It cost $50. Discount?", "It fell from $50 to $45, for a 10% discount.", "10%"),
        ("3 share a pie.", "It has 9 parts, so each ends up with 3 parts.", "3"),
        ("Tea is 10% off. And jam?", "It drops by $2, which is 10%.", "10%"),
        ("It has 3 cups. Fill it 80%.", "He needs 5 to make it 80% full.", "5"),
        ("Of 60 pupils 20% swim.", "So 12 swim, which is 20% of the class.", "12"),
        ("", "Answer: 8\n\nChecking the answer: 8 * 3 = 24.", "8"),
        ("Ann got 60%. And Bo?", "He got 0.6, or 60%.", "60%"),
        ("It was $50.", "It costs $45 ($5 off).", "$45"),
        ("She saves $4 a day.", "She saves $20 in a 5-day week.", "$20"),
        ("", "First the answer is 2.\nBy this reasoning the final answer is: 9", "9"),
        ("5 fit in one. How many bags?", "She packs the 25 pears in 5 bags.", "5"),
        ("How many laps to reach 9 laps?", "He needs 4 more to reach 9 laps.", "4"),
        ("", "It was $900. It is cheaper with a 20% coupon.", "20%"),
    ],
)
def test_an_unmarked_answer_is_the_result_and_not_its_circumstance(question, reply, answer):
    assert TASK.extract(reply, Problem(question)) == answer


@pytest.mark.parametrize(
    ("answer", "right", "wrong"),
    [
        ("12\\text{ m}", "12 metres", "12\\,\\mathrm{cm}"),
        ("3 hours", "3", "3 \\text{ minutes}"),
        ("101_2", "101_{2}", "101_3"),
    ],
)
def test_two_stated_units_or_bases_must_be_the_same(answer, right, wrong):
    assert is_right(answer, right)
    assert not is_right(answer, wrong)


def test_a_boxed_formula_yields_to_a_later_answer_line():
    assert TASK.grade("Use \\boxed{v = a t}.\nAnswer: 30", "30")
    assert TASK.grade("So \\boxed{v = 30}.\nQuestion: and then?\nAnswer: 7", "30")


@pytest.mark.parametrize("start", ["\\boxed{y = 3x}", "Answer: y = 3x"])
def test_the_heading_of_an_explanation_is_no_answer_line(start):
    assert TASK.grade(f"{start}\n\nWhy this is the correct answer: 2 points fit.", "y = 3x")
