"""The shortcuts around math-verify's parser give what the parser gives."""

from itertools import product

import pytest
import sympy
from antlr4 import ParserATNSimulator

from lightning_cohort.tasks import MathTask
from lightning_cohort.tasks.math import worker
from lightning_cohort.tasks.math.verifier import Verifier

FORMS = [
    *(r"(\frac{A}{B}, \frac{B}{A})", r"(\frac{A}{B}, A, B)", "(A, B]", "(A + B)", "(A)(B)"),
    *("A - B - x", "A - B x^A", "|A - |x| B|", r"\sin A x + B", "A x + B", r"x \in (A, B)"),
    *("f(A, B)", "A, B", "x = A, B", r"\int A x dx", "(A, B", "(A, B) @", "A + " * 60 + "B"),
]


def parsed(first, second):
    texts = [form.replace("A", first).replace("B", second) for form in FORMS]
    return [sympy.srepr(worker.parse.__wrapped__(text)) for text in texts]


@pytest.mark.slow
def test_answers_of_a_known_form_need_no_prediction_and_parse_the_same(monkeypatch):
    numbers = [("2", "3"), ("71", "5")]
    expected = [parsed(*pair) for pair in numbers]
    monkeypatch.setattr(ParserATNSimulator, "adaptivePredict", worker.predict_once)
    monkeypatch.setattr(worker, "_predictions", {})
    assert [parsed(*pair) for pair in numbers] == expected
    monkeypatch.setattr(worker, "_predict", None)
    assert parsed(*numbers[1])[:15] == expected[1][:15]


@pytest.mark.slow
def test_fractions_and_their_tuples_are_graded_as_the_verifier_grades_them():
    answers = [
        *(r"\frac{1}{2}", r"\dfrac{2}{4}", r"-\frac{1}{2}", r"-\frac{-1}{2}", "-1/2", "(1/2)"),
        *(r"(\frac{1}{2}, 3)", "(3, 1/2)", "(2/4, 3)", "[1/2, 3]", "1/2, 3", "(1/2, 3, 3)"),
        *("(2/3, 1/2]", "(3/4, 1/2]", "(1,200, 1/2)", "(1200, 1/2)"),
    ]
    task, verifier = MathTask(), Verifier(60)
    for pair in product(answers, repeat=2):
        assert task.matches(*pair) == verifier.matches(*pair), pair


def test_a_vote_on_tuples_of_different_fractions_needs_no_verifier(monkeypatch):
    monkeypatch.setattr(Verifier, "_start", None)
    answers = [rf"\left(\frac{{1}}{{{n}}}, -\frac{{{n}}}{{7}}\right)" for n in (2, 3, 4, 3)]
    assert MathTask().vote([rf"\boxed{{{answer}}}" for answer in answers]) == answers[1]
