"""Public data sets' layouts, and files that would be misread in silence."""

import json

import pytest

from lightning_cohort import CohortError
from lightning_cohort.data import read_problems
from lightning_cohort.planning.first_problem import describe_first
from lightning_cohort.recipe.layering import layer
from lightning_cohort.run import identity
from lightning_cohort.tasks import ChoiceTask, MathTask


@pytest.fixture
def read(tmp_path):
    def read(content, name="rows.jsonl", **options):
        text = content if isinstance(content, str) else "\n".join(map(json.dumps, content))
        (tmp_path / name).write_text(text, encoding="utf-8")
        return read_problems({"path": str(tmp_path / name), **options})

    return read


@pytest.mark.parametrize("column", ["Body", "context", "passage"])
def test_a_passage_opens_the_question(read, column):
    rows = [{column: "Ann has 3 pens.", "Question": "How many?", "Answer": 3.0}]
    assert read(rows)[0].question == "Ann has 3 pens.\n\nHow many?"
    assert read(rows, columns={"question": "question"})[0].question == "How many?"


def test_a_passage_that_is_missing_or_already_there_is_not_added(read):
    rows = [{"context": None, "question": "A?"}, {"context": "B.", "question": "B. C?"}]
    assert [problem.question for problem in read(rows)] == ["A?", "B. C?"]


def test_a_template_fills_in_columns_and_leaves_their_text_alone(read):
    columns = {"question": "{The Story} {{{Ask}}}"}
    [problem] = read("Sums\nThe Story;Ask;Answer\n{Ask} is 1.;Why?;2\n", "a.csv", columns=columns)
    assert (problem.question, problem.answer) == ("{Ask} is 1. {Why?}", "2")
    with pytest.raises(CohortError, match="no column 'Ask'"):
        read([{"the_story": "x"}], columns=columns)
    with pytest.raises(CohortError, match="line 1 has nothing under 'the_story' or 'ask'"):
        read([{"the_story": "", "ask": None}], columns=columns)


def test_the_first_problem_is_described_with_the_text_that_prompts_leave_out(read):
    rows = [
        {"story": "Ann has 3.", "body": "Hm.", "question": "How many?", "answer": ["$3$"], "n": 1}
    ]
    prompt, notes = describe_first(MathTask(instruction=""), read(rows), "a")
    assert prompt == "Hm.\n\nHow many?"
    assert notes.startswith("Its label is '3'. The prompts leave out the text under story. ")


LETTERED = [{"label": "A", "text": "oak"}, {"label": "B", "text": "tin"}]


@pytest.mark.parametrize(
    "row",
    [
        {"question": "Metal?", "options": ["A)oak", "B)tin"], "correct": "B"},
        {"question": {"stem": "Metal?", "choices": LETTERED}, "answerKey": "B"},
        {
            "question": "Metal?",
            "choices": {"text": ["oak", "tin"], "label": ["1", "2"]},
            "answerKey": "2",
        },
        {"question": "Metal?", "choice1": "tin", "choice0": "oak", "choice2": "", "answer": "B"},
        {"question": "Metal?", "Option A": "oak", "Option B": "tin", "answer": "B"},
    ],
)
def test_layouts_of_options(read, row):
    [problem], task = read([row]), ChoiceTask(instruction="")
    assert (task.prompt(problem), task.label(problem)) == ("Metal?\n\nA. oak\nB. tin", "B")
    assert "correct" not in read([row], columns={"answer": None})[0].fields


@pytest.mark.parametrize("named", ["endings", ["opa", "opb"]])
def test_options_in_other_columns_are_missed_aloud_and_can_be_named(read, named):
    rows = [{"question": "Metal?", "endings": ["oak", "tin"], "opa": "oak", "opb": "tin"}]
    task = ChoiceTask(instruction="")
    assert "columns.choices" in next(task.data_warnings(read(rows)))
    assert "endings, opa, opb" in describe_first(task, read(rows), "a")[1]
    [problem] = read(rows, columns={"choices": named})
    assert task.prompt(problem) == "Metal?\n\nA. oak\nB. tin"
    assert not list(task.data_warnings([problem]))


def test_a_table_with_no_header_is_refused_with_the_lines_that_read_it(read):
    with pytest.raises(CohortError, match=r"header: \[question, A, B"):
        read("Metal?,oak,tin,B\nTree?,oak,tin,A\n", "a.csv")
    [problem] = read("Metal?;oak;tin;B\n", "a.csv", header=["question", "A", "B", "answer"])
    assert ChoiceTask(instruction="").prompt(problem) == "Metal?\n\nA. oak\nB. tin"


def test_a_decimal_comma_must_be_declared(read):
    table = "question;answer\na;7,5\nb;0,375\nc;2\u00a0000\nd;1.250,5\n"
    with pytest.raises(CohortError, match=r"line 2 has the label 7,5.*decimal: ','"):
        read(table, "a.csv")
    assert [p.answer for p in read(table, "a.csv", decimal=",")] == [
        "7.5",
        "0.375",
        "2000",
        "1250.5",
    ]
    assert read(table, "a.csv", decimal=".")[0].answer == "7,5"


@pytest.mark.parametrize("latex", [r"\frac12", r"2 \times 3", r"x \neq 1", r"\rho", r"\beta"])
def test_latex_with_single_backslashes_is_refused(read, tmp_path, latex):
    with pytest.raises(CohortError, match=r"line 1 has .* single backslash"):
        read(f'{{"question": "Find {latex}."}}')
    (recipe := tmp_path / "r.yaml").write_text(f'data: {{train: "{latex}"}}')
    with pytest.raises(CohortError, match="single quotes"):
        layer([str(recipe)], {})


def test_real_tabs_and_line_breaks_are_kept(read):
    text = "def f():\n\ttimes = 1\n\text = 2\neq = 3\nequal\tangle"
    assert read([{"question": text}])[0].question == text


@pytest.mark.parametrize(
    ("name", "part"),
    [("a.csv", "\ufeffquestion,answer\nq,1\n"), ("a.jsonl", '\ufeff{"question": "q"}\n')],
)
def test_joined_files_lose_their_byte_order_marks(read, name, part):
    assert [problem.question for problem in read(2 * part, name)] == ["q", "q"]


@pytest.mark.parametrize(
    ("table", "warning"),
    [
        ("question,answer\na,1\nb,N/A\nc,NaN\n", "(2 rows, the first at line 3): the label looks"),
        ("question,answer,notes\na,12,500\n", "(1 row, at line 2): the label and 'notes' look"),
        ("question,answer,solution\na,1,\nb,,It is 2\n", "at line 3): nothing is under 'answer'"),
        ("question\tanswer\na\t1,250\nb\t2,5\n", "(1 row, at line 3): the label is like 2,5"),
        ("question,answer,points\na,1,50\nb,2,100\n", ""),
        (",question,answer\n100,a,12\n", ""),  # An index column, and none after the label
    ],
)
def test_suspicious_labels_are_counted(read, capsys, table, warning):
    read(table, "a.csv")
    printed = capsys.readouterr().err
    assert warning in printed if warning else not printed


def test_a_row_of_sums_is_no_problem(read, capsys):
    problems = read("question,answer\nsum,Summe\n2 + 3?,5\nTotal:,5\n", "a.csv")
    assert [problem.question for problem in problems] == ["sum", "2 + 3?"]
    assert "line 4): a row of sums is left out" in capsys.readouterr().err


def test_limits_on_a_question_and_on_columns(read):
    with pytest.raises(CohortError, match="line 1 has a question of over"):
        read([{"question": "x" * 5_000_001}])
    with pytest.raises(CohortError, match="line 2 has over 20,000 cells"):
        read("question\n" + "," * 30_000, "a.csv")
    assert len(read('question\n"a\n' + "1," * 30_000 + '\nb"', "a.csv")) == 1


LAUGHS = "".join(f"  l{n + 1}: &l{n + 1} [{f'*l{n},' * 10}]\n" for n in range(9))


@pytest.mark.parametrize("text", [f"data:\n  l0: &l0 x\n{LAUGHS}", "data: &a {train: *a}"])
def test_a_recipe_cannot_expand_without_bound(tmp_path, text):
    (recipe := tmp_path / "r.yaml").write_text(text)
    with pytest.raises(CohortError, match="aliases expanded"):
        layer([str(recipe)], {})


@pytest.mark.parametrize("is_old", [True, False])
def test_an_older_checkpoint_is_told_why_its_problems_read_differently(is_old):
    stored = {"format_version": 2, "models": {}, "trainable": [], "optimizer": "adamw"}
    stored |= {"identity": {"data.train": "then"}} | ({} if is_old else {"validation": {}})
    now = {"models": {}, "identity": {"data.train": "now"}}
    with pytest.raises(CohortError, match="allow_changes") as error:
        identity.verify(identity.stored_record({identity.CHECKPOINT_KEY: stored}), now, [])
    assert ("CHANGELOG.md says" in str(error.value)) == is_old
