"""Rows that mix letters and free answers."""

import pytest

from lightning_cohort import Problem, Turn
from lightning_cohort.data import read_problems
from lightning_cohort.tasks import MathOrChoiceTask
from tests.tasks.test_protocols import accuracy

TASK = MathOrChoiceTask()
WE_MATH = {"option": "A. 30°;B. 1/2; C. 12 cm; D. B;E. No correct answer"}


@pytest.mark.parametrize("name", ["mathvision/testmini.jsonl", "mathverse/testmini_text_only.json"])
def test_real_rows(public_data, name):
    problems = read_problems(public_data / name)
    graded = [problem for problem in problems if TASK.label(problem) is not None]
    assert len(graded) >= len(problems) - 1  # One label is a sentence.
    assert accuracy(TASK, graded, lambda p: f"<answer>{p.answer}</answer>") == 1
    always_a = sum(p.answer.strip("()") == "A" for p in graded) / len(graded)
    assert accuracy(TASK, graded, lambda _: "\\boxed{A}") == always_a > 0
    assert not any("<image" in TASK.prompt(problem) for problem in problems)


@pytest.mark.parametrize(
    ("reply", "letter"),
    [
        ("\\boxed{(C)}", "C"),
        ("The answer is B", "B"),
        ("<answer>E. No correct answer</answer>", "E"),
        ("\\boxed{30}", "A"),
        ("\\boxed{30^\\circ}", "A"),
        ("\\boxed{0.5}", "B"),
        ("\\boxed{12}", "C"),
        ("\\boxed{13}", None),
        ("\\boxed{A or B}", None),
        ("A", "A"),
        ("A triangle has three sides.", None),
    ],
)
def test_an_option_is_named_by_its_letter_or_its_value(reply, letter):
    in_question = "Which?\nChoices:\n" + WE_MATH["option"].replace(". ", ":").replace(";", "\n")
    for problem in (Problem("Which?", fields=WE_MATH), Problem(in_question)):
        TASK.read(turn := Turn("a", reply), problem)
        assert turn.answer == letter and TASK.prompt(problem).count("12 cm") == 1


def test_labels_that_are_values_and_options_that_are_only_in_the_picture():
    assert TASK.label(Problem("?", "145°", fields={"choices": ["135°", "145°"]})) == "B"
    unseen = Problem("See the picture.", "E", fields={"question_type": "multi-choice"})
    assert [
        accuracy(TASK, [unseen], lambda _, x=x: f"\\boxed{{{x}}}") for x in ("(E)", "e", "I")
    ] == [1, 1, 0]
    assert accuracy(TASK, [Problem("?", "2")], lambda _: "It has 2") == 0


def test_a_label_may_name_its_quantity_and_its_unit():
    problems = [Problem("?", "Total S.A. $=3222.80 \\mathrm{~mm}^{2}$")]
    for reply, right in {"3222.8": 1, "\\text{Area} = 3222.8": 1, "3222": 0}.items():
        assert accuracy(TASK, problems, lambda _, x=reply: f"\\boxed{{{x}}}") == right


def test_a_label_that_is_a_letter_may_be_an_options_value():
    vista = {"choices": ["B", "C", "D"], "question_type": "multi_choice", "answer_type": "text"}
    assert TASK.label(Problem("Which?", "C", fields=vista)) == "B"
    assert TASK.label(Problem("Which?", "R", fields={"choices": ["P", "Q", "R"]})) == "C"


def test_a_letter_alone_is_an_answer():
    problem = Problem("Which?", fields=WE_MATH)
    assert [TASK.extract(text, problem) for text in (" A", "(C).", "I")] == ["A", "C", None]
