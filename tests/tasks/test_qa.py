import pytest

from lightning_cohort import CohortError, Problem, Turn
from lightning_cohort.data import read_problems
from lightning_cohort.methods import GRPO
from lightning_cohort.run.metrics_file import read_metrics
from lightning_cohort.tasks import MathTask, MixtureTask, QATask
from lightning_cohort.tasks.qa import f1
from tests import tiny

TASK = QATask()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("The Beatles!", "beatles"),
        ("Beyoncé", "Beyonce"),
        ("U.S.A.", "USA"),
        ("J. R. R. Tolkien", "JRR Tolkien"),
        ("Spider-Man", "spiderman"),
        ("O\u2019Brien", "O'Brien"),
        ("1,000", "1000"),
        ("RMS *Olympic*", "RMS Olympic"),
        ("*Emma* and **Persuasion**", "Emma and Persuasion"),
        ("E=mc^2", "E=mc²"),
        ("km^2", "km2"),
        ("10^3", "10³"),
        ("東京。", "東京"),
    ],
)
def test_spellings_agree(first, second):
    assert TASK.agree(first, second)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        *(("3.5", "35"), ("-5", "5"), ("1 2", "12"), ("C++", "C"), ("C#", "C++"), ("A", "The")),
        *(("10^3", "103"), ("2*3", "2-3"), ("x * y", "x - y"), ("x*y", "x/y")),
        *(("vitamin A", "vitamin"), ("Paris", "Paris or Rome"), ("कल", "काल"), ("мой", "мои")),
    ],
)
def test_different_answers_differ(first, second):
    assert not TASK.agree(first, second)


@pytest.mark.parametrize(
    ("text", "answer", "if_cut_off"),
    [
        ("He wrote it.\n**Answer:** J. R. R. Tolkien.", "J. R. R. Tolkien", None),
        ("The answer is Rome? No.\nAnswer:\nSt. Louis\nDone", "St. Louis", "St. Louis"),
        ("So \\boxed{\\text{New York}}", "New York", "New York"),
        ("<think>Answer: Rome</think><answer>Oslo</answer>", "Oslo", "Oslo"),
        ("Paris.", "Paris", None),
        ("It may be Paris.\nOr Rome.", None, None),
        ("Answer: ...", None, None),
    ],
)
def test_extraction(text, answer, if_cut_off):
    turns = Turn("a", text), Turn("a", text, truncated=True)
    for turn in turns:
        TASK.read(turn, Problem("Q"))
    assert [turn.answer for turn in turns] == [answer, if_cut_off]


@pytest.mark.parametrize(
    "cells",
    [
        {"answer": ["New York", "NYC"]},
        {"answer": '["New York", "NYC"]'},
        {"answer": {"value": "New York", "aliases": ["NYC"], "type": "Entity"}},
        {"answers": {"text": ["New York", "NYC"], "answer_start": [1, 9]}},
        {"golden_answers": ["New York", "NYC"]},
        {"answer": "New York", "aliases": ["NYC"]},
    ],
)
def test_several_accepted_answers(cells):
    [problem] = read_problems([{"question": "Where?"} | cells])
    label = TASK.label(problem)
    assert [TASK.matches(x, label) for x in ("nyc", "New York", "Entity", "1")] == [1, 1, 0, 0]
    assert TASK.label(TASK.hide(problem)) is None


def test_f1_votes_and_withholding():
    assert f1("the Eiffel Tower in Paris", "Eiffel tower") == pytest.approx(2 * 0.5 * 1 / 1.5)
    replies = ["Answer: Rome", "Answer: Rome", "Answer: the USA", "Answer: U.S.A.", "usa"]
    assert TASK.agree(TASK.vote(replies), "USA")
    draft = Turn(
        "a", "The Beatles began in 1960. So 4 men. And 2 more. Then 3.\nAnswer: the Beatles"
    )
    TASK.read(draft, Problem("Q"))
    summary = TASK.withhold(draft, Problem("Q"))
    assert "1960" in summary and "Beatles" not in summary


def test_f1_is_logged_and_can_be_the_reward(llama, tmp_path):
    class Fixed(QATask):
        def read(self, turn, problem):
            turn.answer = "red car" if turn.token_ids[0] % 2 else "big red car now"

    rows = [{"question": "What?", "answer": ["a red car", "van"]}]
    options = {"task": Fixed(partial_credit=True), "data": {"train": rows, "val": rows}}
    _, run = tiny.fit(tmp_path, {"a": llama}, method=GRPO(), **options)
    assert {round(turn.reward, 3) for turn in run.batches[0].episodes[0].turns} == {1, 0.667}
    row = read_metrics(tmp_path / "metrics.csv")[2]
    assert row["val/a/f1"] == pytest.approx(2 / 3 + row["val/a/accuracy"] / 3)
    with pytest.raises(CohortError, match=r"row 1 has a list .* MathTask cannot read.*QATask"):
        tiny.fit(tmp_path / "math", {"a": llama}, data={"train": rows})


def test_math_names_qa_for_labels_in_words(llama, tmp_path, capsys):
    labels = ["Paris", "Marie Curie", "1969", "東京"]
    tiny.fit(tmp_path, {"a": llama}, data={"train": [Problem("Q", x) for x in labels]}, steps=1)
    assert "mostly words, such as 'Paris'" in capsys.readouterr().err
    for label in ("12 apples", "\\frac12", "x+y", "So we get \\boxed{3}", "sqrt(2)+1", "pi"):
        assert list(MathTask().data_warnings([Problem("Q", label)])) == []


@pytest.mark.parametrize(
    "reply",
    [
        "Answer: Paris\n\nThe answer is based on the passage.",
        "Answer: Paris\nI hope this answer is helpful.",
        "\\boxed{Paris}\n\nWhy this is the correct answer: it is on the Seine.",
        "\\boxed{Paris}\n\nThe key to this answer: the Seine.",
        "Answer: Paris\n\nExplanation of the answer: it is on the Seine.",
        "\\boxed{Paris}\n\nAnswer: The city is Paris.",
        "\\boxed{Paris}\n\nConfidence in my answer: high",
        "Answer: Paris\n\nWhy Paris Is the Answer: it is on a river.",
        "Answer: Paris\n\nLet me verify the answer: it is on a river.",
        "The answer is probably in France.\nVerified answer: Paris",
        "\\boxed{Rome}\n\nSo, my **final answer:** Paris",
        "The answer is Rome, or so I thought.\nAnswer: $\\text{Paris}$",
    ],
)
def test_prose_after_the_answer_line_is_no_answer(reply):
    assert QATask().matches(QATask().extract(reply, Problem("Q")), "Paris")


@pytest.mark.parametrize(
    ("reply", "right", "wrong"),
    [
        ("Answer: } ) ]", "})]", ") ]"),
        ("\\boxed{\\text{] \\}}}", "] }", "} ]"),
        ("Answer: [ ]", "[ ]", "( )"),
        ("> )", "> )", ") >"),
        ("Answer: *", "*", "+"),
        ("Answer: $\\%$", "%", "$"),
        ("Answer: 🐍", "🐍", "🐢"),
        ("Answer: x < y", "x<y", "x > y"),
        ("Answer: AB-", "ab-", "AB"),
        ("Answer: <Oslo>", "Oslo", "<"),
        ("It was in \\boxed{1905}.\n答案\uff1a奥斯陆", "奥斯陆", "1905"),
    ],
)
def test_symbols_can_be_the_answer(reply, right, wrong):
    assert TASK.grade(reply, right)
    assert not TASK.grade(reply, wrong)


@pytest.mark.parametrize(
    "line", ["New York", "Duke of York", "It is Leeds, not York", "York is wrong, it is Leeds"]
)
def test_an_answer_line_that_changes_the_boxed_answer_replaces_it(line):
    assert TASK.extract(f"\\boxed{{York}}\nAnswer: {line}", Problem("Q")) == line


LONG = "Having read the whole of the passage twice, I would say that she lives in Bergen."


@pytest.mark.parametrize(
    ("replies", "vote"),
    [
        (["She lives in Bergen.", "Bergen is her home", LONG, "Oslo", "Oslo"], None),
        (["Bergen", "Answer: Probably Bergen", "It's Bergen", "Oslo", "Oslo"], None),
        (["她住在卑尔根", "卑尔根是她的家", "应该是卑尔根", "奥斯陆", "奥斯陆"], None),
        (["She lives in Bergen.", "Bergen is her home", "It is Oslo", "Oslo", "Oslo"], "Oslo"),
        (["It is Bergen", "It is Bodø", "It is Molde", "Oslo", "Oslo"], "Oslo"),
        (["New York", "New Delhi", "New Haven", "Oslo", "Oslo"], "Oslo"),
        (["Yes, surely", "Yes, no doubt", "Yes", "No", "No"], None),
        (["Ibsen", "Henrik Ibsen", "H. Ibsen", "Hamsun", "Hamsun"], None),
        (["Bergen, not Oslo", "Bergen rather than Oslo", "Bergen", "Oslo", "Oslo"], None),
        (["It is Moss, near Oslo", "Moss is by Oslo", "Moss, by Oslo", "Oslo", "Oslo"], None),
        (["The capital of Norway is Oslo", "Oslo is in Norway", "Oslo", "Oslo"], "Oslo"),
        (["The capital is Oslo", "Oslo is the capital", "Oslo", "Oslo"], "Oslo"),
        (["Isle of Man", "Isle of Skye", "Jersey", "Jersey"], "Jersey"),
        (["!!!", "!!!", "Answer: ...", "Answer: ...", "Oslo"], "Oslo"),
    ],
)
def test_a_vote_is_never_won_by_a_minority_that_answered_briefly(replies, vote):
    assert TASK.vote(replies) == vote
    mixture, problem = MixtureTask(tasks={"qa": TASK}), Problem("", fields={"task": "qa"})
    assert mixture.tally([mixture.extract(reply, problem) for reply in replies]).answer == vote
