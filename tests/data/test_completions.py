"""The replies that rows give for supervised training."""

import csv
import datetime
import json

import openpyxl
import pytest

from lightning_cohort import CohortError, Problem
from lightning_cohort.data import completion_of, read_problems
from lightning_cohort.rewards.columns import without_labels
from lightning_cohort.tasks import MathTask
from tests.data.test_columns import said

ASK, REPLY = said("user", "Why?"), said("assistant", "Because.")
EARLIER = [said("system", "Be brief."), said("user", "Hi."), said("assistant", "Hello.")]
CALL = {"role": "assistant", "tool_calls": [{"name": "add", "arguments": {}}]}


@pytest.fixture(params=["jsonl", "csv"])
def read(tmp_path, request):
    def read(row, **columns):
        path = tmp_path / f"rows.{request.param}"
        with path.open("w", newline="") as file:
            if request.param == "jsonl":
                json.dump(row, file)
            else:
                cells = [json.dumps(x) if isinstance(x, list) else x for x in row.values()]
                csv.writer(file).writerows([row, cells])
        return read_problems({"path": str(path), "columns": columns})[0]

    return read


@pytest.mark.parametrize(
    ("row", "columns", "earlier"),
    [
        ({"prompt": "Why?", "Completion": " Because.\n"}, {}, []),
        ({"prompt": [*EARLIER, ASK], "completion": [REPLY]}, {}, EARLIER),
        ({"messages": [*EARLIER, ASK, REPLY]}, {}, EARLIER),
        ({"problem": "Why?", "messages": [ASK, REPLY]}, {}, []),
        ({"prompt": "Hi.", "chat": [*EARLIER, ASK, REPLY]}, {"completion": "chat"}, EARLIER),
        ({"prompt": "Hi.", "messages": [*EARLIER, ASK, REPLY]}, {"question": "messages"}, EARLIER),
        ({"question": "Why?", "body": "Because.", "completion": "No."}, {"completion": "body"}, []),
        ({"instruction": "Why?", "input": "Because."}, {"completion": "input"}, []),
    ],
)
def test_each_layout_keeps_the_reply_out_of_the_prompt(read, row, columns, earlier):
    problem = read(row, **columns)
    assert (problem.dialogue, completion_of(problem)) == ([*earlier, ASK], "Because.")
    assert "Because" not in str(without_labels(problem, MathTask()))


def test_one_column_may_be_both_the_label_and_the_completion(read):
    problem = read({"question": "Why?", "answer": "Add.\n#### 18"}, completion="answer")
    assert (problem.answer, completion_of(problem)) == ("18", "Add.\n#### 18")


def test_a_number_and_a_field_of_reasoning(read):
    assert completion_of(read({"question": "Why?", "completion": 0})) == "0"
    problem = read({"messages": [ASK, REPLY | {"reasoning_content": "Hm."}]})
    assert completion_of(problem) == "<think>\nHm.\n</think>\n\nBecause."


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"question": "Why?", "reply": "Because."}, "no completion.*columns.completion"),
        ({"messages": [ASK]}, "no completion"),
        ({"question": "Why?", "completion": " "}, "empty completion"),
        ({"messages": [ASK, said("assistant", "")]}, "empty completion"),
        ({"question": "Why?", "completion": "So \boxed{1}"}, "single backslash"),
        ({"messages": [ASK, CALL, said("tool", "3"), REPLY]}, "no tool calls"),
        ({"prompt": [ASK], "completion": [ASK]}, "one assistant message"),
        ({"messages": [ASK, REPLY | {"weight": 0}]}, "weight 0"),
        ({"prompt": "Hi.", "messages": [*EARLIER, ASK, REPLY]}, "question: messages"),
    ],
)
def test_a_faulty_completion_stops_only_the_run_that_reads_it(read, row, message):
    problem = read(row)
    with pytest.raises(CohortError, match=rf"rows\.\w+, line \d .*{message}"):
        completion_of(problem)


@pytest.mark.parametrize(
    ("row", "columns", "message"),
    [
        ({"q": "Why?", "a": "So."}, {"question": "{q} {a}", "completion": "a"}, "of the prompt"),
        ({"question": "Why?"}, {"completion": "question"}, "of the prompt"),
        ({"question": "Why?", "reply": "So."}, {"completion": "replay"}, "Did you mean 'reply'"),
        ({"messages": [ASK, REPLY], "completion": "So."}, {}, "and also a reply"),
        ({"question": [ASK, REPLY]}, {"question": "question"}, "ends with the role assistant"),
    ],
)
def test_refusals(read, row, columns, message):
    with pytest.raises(CohortError, match=message):
        read(row, **columns)


def test_a_completion_that_excel_made_a_date(tmp_path):
    book = openpyxl.Workbook()
    for row in (["question", "completion"], ["Half of 1?", datetime.date(2024, 1, 2)]):
        book.active.append(row)
    book.save(tmp_path / "rows.xlsx")
    [problem] = read_problems(tmp_path / "rows.xlsx")
    with pytest.raises(CohortError, match="Format the column as text"):
        completion_of(problem)


@pytest.mark.parametrize(
    ("prefill", "completion", "rest"),
    [
        ("Answer:", "Answer: 5", " 5"),
        ("Answer: ", "Answer: 5", "5"),
        ("2 + 3 =", " 5\n", " 5"),
        ("<think>", "<think>\nHm.</think>5", "Hm.</think>5"),
        ("<think>", "Hm.</think>5", "Hm.</think>5"),
        ("<think>So", "<think>\nSo 5.</think>5", " 5.</think>5"),
    ],
)
def test_what_the_prompt_has_opened_is_not_repeated(prefill, completion, rest):
    assert completion_of(Problem("", fields={"completion": completion}), prefill) == rest
