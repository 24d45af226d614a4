import re

import pytest

from lightning_cohort import CohortError, Problem
from lightning_cohort.tasks import ChoiceTask

PROBLEM = Problem("Which is a colour?", fields={"choices": ["cat", "red", "7"]})


def test_the_prompt_letters_the_options():
    assert ChoiceTask(instruction="").prompt(PROBLEM).endswith("?\n\nA. cat\nB. red\nC. 7")


@pytest.mark.parametrize(
    ("listed", "added"),
    [
        ("A. cat\nB. red\nC. 7", ""),
        ("(A) cat (B) red (C) 7", ""),
        ("A. Cats purr.\nB. Roses are red.", "\n\nA. cat\nB. red\nC. 7"),
    ],
)
def test_options_that_the_question_lists_are_not_shown_again(listed, added):
    problem = Problem(f"Which?\n{listed}", fields=PROBLEM.fields)
    assert ChoiceTask(instruction="").prompt(problem) == problem.question + added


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


TREES = ["fir", "larch", "pine", "oak", "lime"]
GERMS = ["E. coli", "B. cereus", "A. niger", "D. radiodurans", "B cells"]


@pytest.mark.parametrize(
    ("options", "reply", "letter"),
    [
        (TREES, "\\boxed{\\textbf{(B)}\\ \\text{larch}}", "B"),
        (TREES, "\\boxed{\\mathsf{\\underline{B}}}", "B"),
        (TREES, "\\boxed{\\color{red}\\left(\\boldsymbol{B}\\right)}", "B"),
        (TREES, "The answer is \\(\\textit{B}\\).", "B"),
        (TREES, "Answer: `B`", "B"),
        (TREES, "C不对。答案是B。", "B"),
        (TREES, "答案\uff1a\uff08\uff22\uff09", "B"),
        (TREES, "A是常绿树。故选B项。", "B"),
        (TREES, "正确选项为选项B\uff0c因为它落叶", "B"),
        (TREES, "正解はBです。", "B"),
        (TREES, "Die Antwort ist B.", "B"),
        (TREES, "答案是A或B。", None),
        (TREES, "答案是B、C。", None),
        (TREES, "B项不对。", None),
        (TREES, "B is wrong.", None),
        (TREES, "The answer is B or C depending on the season", None),
        (TREES, "\\boxed{E = mc^2}", None),
        (TREES, "By \\boxed{E = mc^2}, the answer is B.", "B"),
        (TREES, "Not \\boxed{fir}. <answer>B</answer>", "B"),
        (TREES, "First \\boxed{A}. But no.\nFinal answer: B", "B"),
        (TREES, "\\boxed{B}. Some think that the answer is C.", "B"),
        (TREES, "Answer: B\nIt follows from \\boxed{h = r t}.", "B"),
        (TREES, "Answer: B\nNo, \\boxed{13}.", None),
        (TREES, "\\boxed{B. oak}", None),
        (TREES, "\\boxed{A; B; C; D}", None),
        (TREES, "Answer: B C D", None),
        (TREES, "Answer: A. fir or B. larch", None),
        (TREES, "Answer: (A) fir, (B) larch, (C) pine", None),
        (TREES, "Answer: C\nNo, the answer is B (a conifer) or D (a hardwood)", None),
        (TREES, "The answer is B, not A or C.", "B"),
        (TREES, "The answer is B, which rules out A or C.", "B"),
        (TREES, "Answer: B. Unlike A or C, it sheds.", "B"),
        (TREES, "Answer: C - grade X or Y", "C"),
        (TREES, "Answer: A; B; C are all trees", None),
        (TREES, "Answer: A\nAfter checking again the correct answer: B as it sheds", "B"),
        (TREES, "Answer: A\nCheck of the answer: B", "B"),
        (TREES, "\\boxed{A}\nUpdated answer: B", "B"),
        (TREES, "\\boxed{A}\nOn reflection, my answer: B", "B"),
        (TREES, "\\boxed{A}\nStep 2: Final Answer: B", "B"),
        (TREES, "\\boxed{B}\nIf it were evergreen, my answer: A", "B"),
        (TREES, "先应选A。容易看出不对\uff0c故选B。", "B"),
        (["fir", "yew", "Both A and B"], "Answer: C (A and B)", "C"),
        (["fir", "yew", "Both A and B"], "Answer: C. A and B", "C"),
        (TREES, "The answer is (B) larch, and (A) fir is evergreen.", "B"),
        (TREES, "The answer is B. A and C keep their needles.", "B"),
        (TREES, "\\boxed{B}\nWhy this is the correct answer: A, the fir, is evergreen.", "B"),
        (TREES, "Answer: B\nExplanation of the answer: A, the fir, is evergreen.", "B"),
        (TREES, "答案\uff1aB\n解析\uff1a学生因此选择A\uff0c这是错的。", "B"),
        (TREES, "答案是B。如果问常绿树\uff0c则应选A。", "B"),
        (TREES, "假设答案是A\uff0c则矛盾。故选B。", "B"),
        (TREES, "若它落叶\uff0c则应选B。", "B"),
        (["-1", "0", "+1"], "The answer is (C) +1.", "C"),
        (["-1", "0", "+1"], "The answer is (C) +1 volt", "C"),
        (["-1", "0", "+1"], "\\boxed{C + 1 = 5}", None),
        (["< 3 g", "> 3 g"], "**Answer: A < 3 g**", "A"),
        (["< 3 g", "> 3 g"], "Answer: (A) > 3 g", None),
        (["不变", "变大"], "答案\uff1a(A) 不变", "A"),
        (GERMS, "\\boxed{\\textit{E. coli}}", "A"),
        (GERMS, "The answer is A. niger. It is a mould.", "C"),
        (GERMS, "Answer: C. A. niger", "C"),
        (GERMS, "E. coli", "A"),
        (GERMS, "The answer is B cells, which make antibodies", "E"),
        (GERMS, "The answer is B. It forms spores.", "B"),
        (GERMS, "\\boxed{B. subtilis}", None),
        (["one", "two", "A and B"], "\\boxed{A and B}", "C"),
        (["Co", "CO"], "\\boxed{CO}", "B"),
        (["B", "A"], "\\boxed{A}", "A"),
        (["7", "8"], "The answer is 7.5", None),
        (["$\\frac{1}{23}$", "4 J"], "\\boxed{\\frac{12}{3}}", None),
        (["$\\frac{1}{23}$", "4 J"], "\\boxed{4\\,\\mathrm{J}}", "B"),
    ],
)
def test_the_option_is_found_however_it_is_named(options, reply, letter):
    lines = "\n".join(f"({x}) {option}" for x, option in zip("ABCDE", options, strict=False))
    for problem in (Problem("?", fields={"options": options}), Problem(f"?\n{lines}")):
        assert ChoiceTask().extract(reply, problem) == letter


def test_no_pattern_is_compiled_for_an_options_text(monkeypatch):
    patterns, compile_pattern = [], re._compile
    monkeypatch.setattr(re, "_compile", lambda x, f: patterns.append(x) or compile_pattern(x, f))
    problem = Problem("?", fields={"options": ["qqq", "zzz"]})
    assert ChoiceTask().extract("The answer is (B) zzz.", problem) == "B"
    assert patterns and not any("z" * 3 in str(x).replace(" ?", "") for x in patterns)
