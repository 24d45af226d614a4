import pytest

from lightning_cohort import CohortError, Problem
from lightning_cohort.tasks import ChoiceTask

PROBLEM = Problem("Which is a colour?", fields={"choices": ["cat", "red", "7"]})


def test_the_prompt_letters_the_options():
    assert ChoiceTask(instruction="").prompt(PROBLEM).endswith("?\n\nA. cat\nB. red\nC. 7")


@pytest.mark.parametrize(
    ("reply", "letter"),
    [
        ("A cat is no colour, so \\boxed{B}", "B"),
        ("\\boxed{\\text{(b)}}", "B"),
        ("The answer is **B**.", "B"),
        ("Answer: (B) red", "B"),
        ("The correct answer is option B, which is red", "B"),
        ("The answer is A because of the fur", "A"),
        ("The answer is red.", "B"),
        ("B. red", "B"),
        ("b", "B"),
        ("A. cat, no.\nB. red.\nSo the correct option is B.", "B"),
        ("Answer: B\n\nExplanation:\nA: an animal\nC: a number", "B"),
        ("The answer is A (cat).", "A"),
        ("The answer is A since it purrs", "A"),
        ("A. cat\nB. red\nC. 7", None),
        ("Option B is wrong. I choose C.", None),
        ("A cat is an animal.", None),
        ("The answer is a colour", None),
        ("\\boxed{A or B}", None),
        ("The answer is A, B", None),
        ("\\boxed{D}", None),
    ],
)
def test_extract(reply, letter):
    assert ChoiceTask().extract(reply, PROBLEM) == letter


def test_a_cut_off_reply_needs_a_mark():
    assert ChoiceTask().extract_unfinished("B. red is one, but", PROBLEM) is None
    assert ChoiceTask().extract_unfinished("\\boxed{B} since", PROBLEM) == "B"


@pytest.mark.parametrize(
    ("form", "label"), [("letter", "(b)"), ("text", "red"), ("index0", "1"), ("index1", "2")]
)
def test_label_forms(form, label):
    assert ChoiceTask(label_format=form).label(Problem("", label, fields=PROBLEM.fields)) == "B"


@pytest.mark.parametrize(("form", "label"), [("letter", "1"), ("index0", "3"), ("index1", "0")])
def test_a_position_is_never_guessed(form, label):
    with pytest.raises(CohortError, match="index0"):
        ChoiceTask(label_format=form).label(Problem("", label, fields=PROBLEM.fields))


@pytest.mark.parametrize(
    "fields",
    [
        {"options": {"B": "red", "A": "cat"}},
        {"choices": {"label": ["B", "A"], "text": ["red", "cat"]}},
        {"choices": '["cat", "red"]'},
        {"a": "cat", "b": "red", "c": ""},
    ],
)
def test_options_keep_the_letters_that_the_data_gives(fields):
    assert ChoiceTask(instruction="").prompt(Problem("?", fields=fields)) == "?\n\nA. cat\nB. red"
