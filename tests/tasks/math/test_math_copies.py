"""Copying the question earns nothing, in grades and in votes."""

import json
import pickle

import pytest

from lightning_cohort import Problem, Turn
from lightning_cohort.methods import TTRL
from lightning_cohort.tasks import MathOrChoiceTask, MixtureTask
from tests import tiny
from tests.tasks.math.test_math import TASK


def is_right(question, boxed, label, task=TASK, **fields):
    turn, problem = Turn("a", f"\\boxed{{{boxed}}}"), Problem(question, label, fields=fields)
    problem.answer = task.label(problem)
    task.read(turn, task.hide(problem))
    return task.check(pickle.loads(pickle.dumps(turn)), problem)


@pytest.mark.parametrize(
    ("question", "label", "copies"),
    [
        ("Compute $\\dbinom{9}{4}$.", "126", ["\\binom94", "{9 \\choose 4}", "n=\\binom{9}{4}"]),
        ("What is 9 choose 4?", "126", ["\\binom{9}{4}+0", "\\frac{9!}{4!5!}"]),
        ("What is 91 ÷ 7?", "13", ["91/7", "\\dfrac{91}{7}", "91\\cdot 7^{-1}", "91.0/7"]),
        ("What is 91 divided by 7?", "13", ["\\frac{91}{7}"]),
        ("Calculate 3^5.", "243", ["3^{5}", "3⁵"]),
        ("What is 6!?", "720", ["6!"]),
        ("Find the square root of 169.", "13", ["\\sqrt{169}", "169^{1/2}"]),
        ("Simplify $\\sqrt{50}$.", "5\\sqrt2", ["√50", "1\\cdot\\sqrt{50}"]),
        ("What is 9 / 4?", "2.25", ["\\frac94"]),
        ("Give me (y+1)^2 expanded (no steps needed).", "y^2+2y+1", ["(1+y)^2"]),
        ("a) 4^3 - I need it.", "64", ["4^{3}"]),
        ("Find gcd(8, 20).", "4", ["\\gcd(20,8)"]),
        ("Reduce 15/20.", "\\frac34", ["\\frac{15}{20}"]),
        ("Evaluate $\\log_2 32$.", "5", ["\\log_{2}(32)"]),
        ("Evaluate \\(\\sin 30^\\circ\\).", "\\frac12", ["\\sin(30°)"]),
        ("Evaluate $\\int_0^2 x\\,dx$.", "2", ["\\int_{0}^{2} x dx"]),
        ("Find |-7|.", "7", ["\\left|-7\\right|"]),
        ("Expand $(y+3)^2$.", "y^2+6y+9", ["(3+y)^{2}"]),
        ("Factor $f(x) = x^2 - 9$.", "(x-3)(x+3)", ["x^2-9", "f(x)=-9+x^2"]),
        ("Write 3/8 as a decimal.", "0.375", ["\\frac38"]),
        ("What is $0.4$ expressed as a fraction?", "\\frac25", ["0.4", "0.40"]),
        ("Express $0.\\overline{6}$ as a common fraction.", "\\frac23", ["0.\\overline{6}"]),
        ("Solve 4t = 10.", "t=2.5", ["4t=10", "10=4t", "4t-10=0"]),
        ("Solve $3x+1 \\le 7$.", "x\\le2", ["3x+1\\leq 7"]),
        ("Find 2^4 and 3^3.", "16, 27", ["2^4, 3^3", "16, 3^3"]),
        ("If a+b=7 and b=0, find a.", "7", ["b+a=7"]),
        ("Let $n = 3^5$. Find $n$.", "243", ["3^5"]),
        ("Find $n$ such that $3^5 = n$.", "243", ["3^5"]),
        ("Let $J = \\int_0^2 x dx$. Evaluate the integral.", "2", ["\\int_0^2 x dx"]),
        ("Compute $\\lvert 3^5-3 \\rvert$.", "240", ["3^5-3"]),
        ("Find n if n = 3^5.", "243", ["3^5"]),
        ("Here is $3^5$. Compute the power.", "243", ["3^5"]),
        ("If $n = 3^5$, what is its value?", "243", ["3^5"]),
        ("The product is $3^5$. Find the value of this expression.", "243", ["3^5"]),
        ("If $f(x) = (x+2)^2$, find the expanded form.", "x^2+4x+4", ["(x+2)^2"]),
        ("If you can, find the sum $S = 3^2+4^2$.", "25", ["3^2+4^2"]),
        ("Find the inverse of 2, and then the value of $3^5$.", "243", ["3^5"]),
        ("Find $\\gcd(3^4, 3^6)$.", "81", ["\\gcd(3^6, 3^4)"]),
        ("计算 2^6 的值", "64", ["2^{6}"]),
    ],
)
def test_a_copy_is_wrong_and_the_worked_answer_is_right(question, label, copies):
    assert is_right(question, label, label)
    assert [copy for copy in copies if is_right(question, copy, label)] == []


@pytest.mark.parametrize(
    ("question", "answer", "label"),
    [
        ("Ann has 12 pens and gives away none. How many has she?", "12", "12"),
        ("A coin shows heads with chance 1/2. What is that of tails?", "\\frac12", "0.5"),
        ("A square has side $3\\sqrt2$. How long is the next side?", "3\\sqrt{2}", "\\sqrt{18}"),
        ("Which is larger, $2^{10}$ or $10^3$?", "2^{10}", "1024"),
        ("Which is greater: 2+9 or 3+7?", "2+9", "2+9"),
        ("In how many ways can 4 of 9 books be picked?", "\\binom{9}{4}", "126"),
        ("Compute $2^{10} \\cdot 2^5$.", "2^{15}", "32768"),
        ("Rationalize $\\frac{3}{\\sqrt2}$.", "\\frac{3\\sqrt2}{2}", "1.5\\sqrt2"),
        ("If 6x = 18, what is 2x?", "2x = 6", "6"),
        ("If a = 3 and b = 4, find their sum.", "a+b=7", "7"),
        ("Find $\\gcd(3^4, 3^6)$.", "3^4", "81"),
        ("Find the largest power of 3 dividing $3^4 \\cdot 5^2$.", "3^4", "81"),
        ("If $\\tan x = \\frac{1}{\\sqrt3}$, find $\\cot 2x$.", "\\frac{1}{\\sqrt3}", "\\sqrt3/3"),
        ("Find the lcm of $x-2$ and $x^2-4$.", "x^2-4", "(x-2)(x+2)"),
        ("Find the inverse of $f(x) = \\frac{1}{x}$.", "\\frac1x", "x^{-1}"),
        ("Its speed is $2 \\times 10^3$ m/s. How far is it after 1 s?", "2\\times10^3", "2000"),
        ("Solve 4t = 10.", "t = 5/2", "2.5"),
        ("Write 2x + y = 3 with y alone.", "y = 3 - 2x", "y=-2x+3"),
    ],
)
def test_an_answer_that_only_resembles_the_question_is_right_and_votes(question, answer, label):
    assert is_right(question, answer, label)
    assert TASK.pool([TASK.extract(f"\\boxed{{{answer}}}", Problem(question))]).total() == 1


def test_a_label_that_is_itself_the_expression_accepts_it():
    assert is_right("Simplify $x^2+1$ if you can.", "1+x^{2}", "x^2+1")
    assert is_right("A set has $\\binom{9}{4}$ items. Its size?", "\\binom94", "{9 \\choose 4}")
    assert is_right("One root is $3-i$. Find all roots.", "3+i, 3-i", "3 \\pm i")


@pytest.mark.parametrize("equation", ["5y=4", "y+1=4", "y^2=4", "2^y=4", "3\\theta=4"])
def test_an_unsolved_equation_does_not_give_its_right_side(equation):
    assert not is_right("Find y.", equation, "4")


def test_copies_neither_vote_nor_earn_the_votes_reward():
    replies = ["\\binom{9}{4}"] * 3 + ["126", "126", "36"]
    task = MixtureTask(tasks={"math": TASK})
    generate = tiny.scripted_generate(task, lambda _, n: f"\\boxed{{{replies[n]}}}")
    method = TTRL(6)
    method.bind(["a"], task)
    problem = Problem("Compute \\binom{9}{4}.", fields={"task": "math"})
    [episode] = method.rollout([problem], generate)
    method.score([episode])
    assert [turn.reward for turn in episode.turns] == [0, 0, 0, 1, 1, 0]


@pytest.mark.parametrize(
    ("question", "common", "rare", "winner"),
    [
        ("Find the derivative of $e^t$.", "e^t", "1", "e^t"),
        ("Which of $\\sqrt9$, $\\sqrt{12}$, 5 is irrational?", "\\sqrt{12}", "5", "\\sqrt{12}"),
        ("Simplify $x^2+1$ if you can.", "x^2+1", "x", None),
        ("求 $e^t$ 的导数", "e^t", "1", None),
        ("Compute $\\binom{9}{4}$.", "\\binom94", "36", None),
        ("Compute $\\binom{9}{4}$.", "\\binom94", "126", "126"),
    ],
)
def test_a_minority_wins_only_with_the_value_of_the_copies(question, common, rare, winner):
    problem = Problem(question, fields={"task": "math"})
    for task in (TASK, MixtureTask(tasks={"math": TASK})):
        answers = [task.extract(f"\\boxed{{{x}}}", problem) for x in [common] * 4 + [rare]]
        assert task.tally(answers).answer == winner


def test_copies_count_for_their_value_but_not_for_the_winners_share():
    boxed = ["240"] * 3 + ["243"] * 2 + ["3^5"] * 2
    answers = [TASK.extract(f"\\boxed{{{x}}}", Problem("Compute $3^5$.")) for x in boxed]
    vote = TASK.tally(answers)
    assert (vote.answer, vote.share) == ("243", 2 / 7)
    assert TASK.tally(answers[:-1]).answer is None


def test_a_copy_does_not_pick_the_option_with_its_value():
    task, question = MathOrChoiceTask(), "Compute $3^4$."
    grades = [is_right(question, x, "B", task, options=["64", "81"]) for x in ("3^4", "81.0")]
    assert grades == [False, True]


def test_every_math500_answer_is_right_beside_its_own_question(public_data):
    rows = json.loads((public_data / "math500/test.json").read_text())
    assert [r for r in rows if not is_right(r["prompt"], r["answer"], r["answer"])] == []
