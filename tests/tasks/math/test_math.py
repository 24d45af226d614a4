import json
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from lightning_cohort import Problem, Turn
from lightning_cohort.tasks import MathTask, Vote

TASK = MathTask()
TOWER = "\\boxed{9^{9^{9^{9}}}}"


def read(text, task=TASK, **fields):
    turn = Turn("p", text, **fields)
    task.read(turn, Problem(""))
    return turn


def test_agrees_with_the_gsm8k_authors_grades(public_data):
    rows = map(json.loads, (public_data / "gsm8k/graded_solutions.jsonl").read_text().splitlines())
    graded = [(v, row["ground_truth"]) for row in rows for v in row.values() if isinstance(v, dict)]
    assert len(graded) == 1200
    assert [v for v, truth in graded if TASK.grade(v["solution"], truth) != v["is_correct"]] == []


@pytest.mark.slow
def test_accepts_every_math500_answer(public_data):
    answers = [row["answer"] for row in json.loads((public_data / "math500/test.json").read_text())]
    assert len(answers) == 500
    assert [a for a in answers if not TASK.grade(f"So it is $\\boxed{{{a}}}$.", a)] == []
    # A different spelling, so that the verifier decides and not a comparison of text.
    labels = [TASK.label(Problem("", a)) for a in answers]
    assert [label for label in labels if not TASK.matches(f" {label}", label)] == []


@pytest.mark.parametrize(
    ("reply", "label"),
    [
        ("So it is \\boxed{0.5}", "\\frac{1}{2}"),
        ("\\boxed{\\sqrt{8}}", "2\\sqrt2"),
        ("\\boxed{0.333333}", "1/3"),
        ("\\boxed{2x + 2y = 0}", "x + y = 0"),
        ("\\boxed{x = 5}", "5"),
        ("\\boxed{2, 1}", "1,2"),
        ("\\boxed{25}", "025"),
        ("\\boxed{1000}", "1e3"),
        ("\\boxed{0}", "0"),
        ("\\boxed{\\$1,800}", "1800"),
        ("\\boxed{18 \\text{ eggs}}", "18"),
        ("The answer is **42**.", "42"),
        ("**Answer:** 42 apples, after 3 days", "42"),
        ("**Final Answer**: $\\frac{3}{4}$", "0.75"),
        ("The answer is:\n\\[ \\frac{3}{4} \\]", "0.75"),
        ("She has **18** eggs after 2 days.", "18"),
        ("The answer is 2 + 3 = 5.", "5"),
        ("The answer is \N{MINUS SIGN}5", "-5"),
        ("The answer is 4. No, the answer is 5.", "5"),
        ("It costs $5 and $6, so $11 in all.", "11"),
        ("So we get $x^2 + 1$.", "1 + x^2"),
        ("#### Step 1\nAdd 2 and 3.\nThat makes 5.", "5"),
        ("#### 72\nThat took 3 steps.", "Some working.\n#### 72"),
        ("Here is how to get the answer:\n\n1. Multiply.\nShe has 18 apples.", "18"),
        ("Final Answer: The total cost of 5 shirts is $90.", "90"),
        ("#### 1. Find the total\n3+4=7\nSo 7", "7"),
        ("The answer is 18.\nCheck 9 * 2. So the answer is correct.", "18"),
        ("The answer is \\frac{3}{4} of the pie.", "0.75"),
        ("So the probability is \\frac{3}{4}.", "0.75"),
        ("The answer is 2 1/2 cups.", "2.5"),
        ("The answer is 5, because 5 + 3 = 8.", "5"),
        ("The area is 24 cm^2.", "24"),
        ("The answer is 18!", "18"),
        ("The answer is:\n- 18", "18 dollars"),
        ("\\boxed{1\\,250}", "1250"),
        ("\\boxed{2 \\cdot 3 \\cdot 5}", "30"),
        ("\\boxed{East}", "\\text{east}"),
        ("<answer>7</answer> of 9", "7"),
        ("Put it in \\boxed{}: 12", "12"),
    ],
)
def test_right(reply, label):
    assert TASK.grade(reply, label)


@pytest.mark.parametrize(
    ("reply", "label"),
    [
        ("\\boxed{2^{-50}}", "2^{-51}"),
        ("\\boxed{(1, 2^{-50})}", "(1, 2^{-51})"),
        ("\\boxed{0.0000001}", "\\frac{2}{10^7}"),
        ("\\boxed{0.33}", "1/3"),
        ("\\boxed{x^2 + y^2 + 1 = 0}", "x^3 + y = 0"),
        ("\\boxed{x + y = 0}", "x - y = 0"),
        ("\\boxed{x^2 - 1 = 0}", "0"),
        ("\\boxed{1}", "1, 2"),
        ("\\boxed{(2, 1)}", "(1, 2)"),
        ("\\boxed{1, 2, 2}", "1, 1, 2"),
        ("\\boxed{1 \\text{ or } 2}", "2"),
        ("\\boxed{12345678901234567891}", "12345678901234567890"),
        ("The answer is -5", "5"),
        ("No idea.", "0"),
        ("\\boxed{no}", "on"),
        ("", "0"),
    ],
)
def test_wrong(reply, label):
    assert not TASK.grade(reply, label)


@pytest.mark.parametrize("copied", ["59 + 63", "63+59", "(59 + 63)", "63 \\times 59", "answer"])
def test_copying_the_question_or_the_instruction_is_no_answer(copied):
    assert TASK.extract(f"\\boxed{{{copied}}}", Problem("What are 59 + 63 and 59 * 63?")) is None


def test_working_in_a_box_votes_with_its_result():
    assert TASK.vote(["\\boxed{2+3=5}", "5", "4"]) == "5"


def test_a_sentence_is_no_label():
    assert TASK.label(Problem("", "She has 18 apples.")) is None


def test_working_after_an_answer_mark_is_not_taken_for_the_answer(public_data):
    rows = map(json.loads, (public_data / "gsm8k/graded_solutions.jsonl").read_text().splitlines())
    for working in (row["ground_truth"].rpartition("\nA:")[0] for row in rows):
        assert read(f" {working}", prefill="Answer:").answer == read(working).answer
        half = working[: len(working) // 2]
        assert read(f" {half}", prefill="Answer:", truncated=True).answer is None


def test_several_boxes_get_one_chance():
    reply = "\\boxed{1} or \\boxed{2} or \\boxed{3}"
    assert [TASK.grade(reply, label) for label in "123"] == [False, False, True]


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("so 3 + 4 = 7 and then", None),
        ("The answer is 12", None),
        ("The answer is 12.\nLet me check: 3", "12"),
        ("\\boxed{12} and so", "12"),
        ("\\boxed{12}. No: \\boxed{1", None),
        ("<think>\\boxed{12}", None),
    ],
)
def test_a_cut_off_reply_needs_a_complete_marked_answer(text, answer):
    assert read(text, truncated=True).answer == answer


@pytest.mark.parametrize(
    ("prefill", "text", "answer"),
    [
        ("59 + 63 =", " I forget.", None),
        ("The answer is 5. Or", " not.", None),
        ("So \\boxed{", "7}, from 2 parts", "7"),
        ("<think>", "\\boxed{3}", None),
        ("<think>", "\\boxed{3}</think> \\boxed{4}", "4"),
        ("<think>", "\\boxed{3}</think> Done.", None),
        ("", "<think>\\boxed{3}</think> 4", "4"),
    ],
)
def test_no_answer_comes_from_the_prefill_or_the_thinking(prefill, text, answer):
    assert read(text, prefill=prefill).answer == answer


def test_votes_pool_equivalent_answers():
    assert TASK.vote(["\\boxed{1/2}", "\\boxed{0.5}", "\\boxed{3}"]) in ("1/2", "0.5")


def test_a_vote_does_not_depend_on_order():
    # x = 5 and y = 5 each agree with 5, but not with each other.
    answers = ["x=5", "y=5", "5", "\\frac{10}{2}", "3", "3", None, None]
    rng = random.Random(0)
    assert {TASK.tally(rng.sample(answers, 8)) for _ in range(50)} == {Vote("5", 3 / 8)}


def test_ties_and_silence_abstain():
    assert TASK.vote(["1", "2", "1", "2", "3"]) is None
    assert TASK.vote(["dunno", "\\boxed{?}", "\\boxed{?}"]) is None
    assert TASK.vote([]) is None
    assert TASK.vote(["dunno", "dunno", "7"]) == "7"


def test_grading_works_from_threads():
    with ThreadPoolExecutor(4) as pool:
        grades = pool.map(lambda n: TASK.grade(f"\\boxed{{\\sqrt{{{n * n}}}}}", "7"), range(5, 9))
    assert list(grades) == [False, False, True, False]


@pytest.mark.slow
def test_a_tower_of_exponents_is_cut_off_and_grading_goes_on(own_verifiers):
    task = MathTask(time_limit=1)
    with ThreadPoolExecutor(1) as pool:
        turn = pool.submit(read, TOWER, task).result()
    assert (turn.answer, turn.grader_failed) == (None, False)
    assert task.check(turn, Problem("", "3")) is False
    assert task.grade("\\boxed{\\sqrt{4}}", "2")


def test_a_used_task_can_be_pickled():
    assert TASK.grade("\\boxed{\\sqrt{4}}", "2")
    assert pickle.loads(pickle.dumps(TASK)).grade("\\boxed{\\sqrt{9}}", "3")
