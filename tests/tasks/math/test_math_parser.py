"""The verifier's remembered predictions parse as plain ANTLR does."""

import pytest
import sympy
from antlr4 import ParserATNSimulator

from lightning_cohort.tasks.math import worker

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
