"""Tables in which several columns could play one role."""

import json

import datasets
import numpy
import openpyxl
import pandas
import pytest

from lightning_cohort import CohortDataModule, CohortError, Problem
from lightning_cohort.data import read_problems
from lightning_cohort.planning.first_problem import describe_first
from lightning_cohort.rollout.rephrase import as_row
from lightning_cohort.tasks import MathTask


def said(role, content):
    return {"role": role, "content": content}


ASK = "Which is larger?"
CHAT = [said("system", "Be brief."), said("user", f"{ASK} Say why.")]
VERL = {"style": "rule", "ground_truth": "Oslo"}


@pytest.fixture
def read(tmp_path):
    def read(*rows, **columns):
        (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return read_problems({"path": str(tmp_path / "rows.jsonl"), "columns": columns})[-1]

    return read


@pytest.mark.parametrize(
    ("row", "column", "dialogue"),
    [
        ({"question": "Its old wording.", "prompt": CHAT}, "prompt", CHAT),
        ({"problem": ASK, "messages": CHAT}, "messages", CHAT),
        ({"prompt": ASK, "messages": CHAT}, "messages", CHAT),
        ({"question": ASK, "prompt": f"{ASK} Say why."}, "prompt", CHAT[1:]),
        ({"question": ASK, "prompt": f" {ASK}"}, "question", [said("user", ASK)]),
        ({"question": ASK, "problem": 17, "query": None}, "question", [said("user", ASK)]),
        (
            {"problem": ASK, "messages": [*CHAT, said("assistant", "The first.")]},
            "problem",
            [said("user", ASK)],
        ),
    ],
)
def test_the_layout_decides_the_question(read, row, column, dialogue):
    problem = read(row)
    assert (problem.dialogue, problem.prompt_columns) == (dialogue, (column,))
    assert read(as_row(problem)).dialogue == dialogue


@pytest.mark.parametrize(
    ("row", "label"),
    [
        ({"answer": "Norway's capital", "reward_model": VERL}, "Oslo"),
        ({"solution": "Bergen", "reward_model": VERL}, "Oslo"),
        ({"answer": "Bern", "reward_model": VERL | {"ground_truth": ""}}, "Bern"),
        ({"answer": "0.5", "solution": r"Halve it to get \boxed{\frac12}."}, "0.5"),
        ({"answer": "Add them.\n#### 1,200", "final_answer": 1200.0}, "1,200"),
        ({"answer": "7", "solution": "三加四等于七"}, "7"),
        ({"answer": "7", "solution": "3+4=7"}, "7"),
        ({"answer": "7", "solution": "Answer: 7."}, "7"),
        ({"answer": ["7"], "solution": r"$\boxed{7}$", "label": None}, "7"),
    ],
)
def test_the_layout_decides_the_label(read, row, label):
    assert read({"prompt": ASK} | row).answer == label


@pytest.mark.parametrize(
    ("role", "cells"),
    [
        ("question", {"question": ASK, "prompt": "Answer what follows."}),
        ("question", {"question": ASK, "instruction": "Answer in Greek."}),
        ("question", {"question": "12", "problem": ASK}),
        ("question", {"prompt": "Something else.", "messages": CHAT}),
        ("question", {"question": ASK, "Question": "Reworded."}),
        ("answer", {"answer": "A model's guess", "ground_truth": "4"}),
        ("answer", {"answer": "4", "solution": "5"}),
        ("answer", {"Final Answer": "4", "final_answer": "5"}),
        ("system", {"system": "Be brief.", "system_prompt": "Be long."}),
    ],
)
def test_rivals_that_differ_are_refused_until_one_is_named(read, role, cells):
    row = cells if role == "question" else {"question": ASK} | cells
    with pytest.raises(CohortError, match="differ") as error:
        read(row)
    assert all(f"'{name}'" in str(error.value) for name in cells)
    for name, cell in cells.items():
        if isinstance(cell, str):
            assert getattr(read(row, **{role: name}), role) == cell


def test_a_rival_is_noticed_in_any_row(read):
    row = {"question": ASK, "answer": "4", "gold": "4"}
    with pytest.raises(CohortError, match=r"line 301: 'answer' and 'gold' differ.*columns"):
        read(*[row] * 300, row | {"gold": "5"})
    with pytest.raises(CohortError, match="Rename or remove one"):
        read_problems([row | {"gold": "5"}])


def test_a_column_with_another_role_is_no_rival(read):
    assert read({"question": ASK, "query": "SELECT 1"}, answer="query").question == ASK
    assert read({"question": ASK, "body": "The first."}, answer="body").question == ASK
    assert read({"instruction": ASK, "input": "The first."}, answer="input").question == ASK
    assert read({"target": 9, "answer": "4+5"}, question="Make {target}.").answer == "4+5"


def test_other_columns_that_differ_only_in_case_are_all_kept(read, tmp_path):
    problem = read({"question": ASK, "n": "few", "N": "many"})
    assert problem.fields == {"n": "few", "N": "many"}
    assert read_problems([problem])[0].row == problem.row
    (tmp_path / "a.csv").write_text("Question,question\nFirst?,Second?\n")
    source = {"path": tmp_path / "a.csv", "columns": {"question": "Question"}}
    assert read_problems(source)[0].question == "First?"
    with pytest.raises(CohortError, match="repeats the column name 'prompt'"):
        read_problems(pandas.DataFrame([["a", "b"]], columns=["prompt", "prompt"]))


def test_the_index_that_pandas_writes_is_no_label(tmp_path):
    pandas.DataFrame({"question": [ASK]}).to_csv(tmp_path / "a.csv")
    assert read_problems(tmp_path / "a.csv")[0].answer is None


def test_verls_tests_are_the_label_with_their_types(read):
    tests = {"inputs": [[1, "2"]], "outputs": [". #### ."], "fn_name": "f"}
    for given in (tests, json.dumps(tests)):
        problem = read({"prompt": CHAT, "solution": "x", "reward_model": {"ground_truth": given}})
        assert json.loads(problem.answer) == tests
        assert read_problems([problem])[0].row == problem.row


def test_a_system_and_a_history_column_join_the_dialogue(read):
    row = {"system": "Be brief.", "history": [["Hi.", "Hello."]], "instruction": ASK}
    earlier = [said("user", "Hi."), said("assistant", "Hello.")]
    for problem in (read(*[{"instruction": ASK}] * 150, row), read(row | {"history": earlier})):
        assert problem.dialogue == [CHAT[0], *earlier, said("user", ASK)]
        assert "leave out" not in describe_first(MathTask(), [problem], "a")[1]
    assert read(row, system=None, history=None).dialogue == [said("user", ASK)]
    assert read({"prompt": CHAT, "system": "Be long."}).dialogue == CHAT
    assert len(read({"prompt": ASK, "system": ["x = 1"], "history": "A cough."}).dialogue) == 1
    with pytest.raises(CohortError, match="needs a list of messages"):
        read({"prompt": ASK, "past": "A cough."}, history="past")


def test_a_template_takes_a_list(read):
    row = {"nums": [44, 1.5, [3]], "words": ["7", r"\pi"], "none": [], "chat": CHAT}
    problem = read(row, question="{nums} {words} {none}")
    assert problem.question == r'[44, 1.5, [3]] ["7", "\pi"] []'
    with pytest.raises(CohortError, match="has a dict under 'chat'"):
        read(row, question="{chat}")


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({}, "instruction input context history system"),
        ({"question": "{Hint} {answer}", "images": None}, "hint answer history system"),
        ({"question": "hint", "system": "context", "history": None}, "hint context"),
        ({"question": "hint", "wrong_answers": ["input"]}, "hint history system"),
    ],
)
def test_every_column_of_the_question_and_its_dialogue_is_named(read, columns, expected):
    row = {"instruction": ASK, "input": "2, 3", "context": "C.", "body": "", "hint": "H."}
    row |= {"system": "S.", "history": [["U.", "A."]], "options": ["2", "3"], "image": "a.png"}
    assert read(row | {"answer": "3"}, **columns).prompt_columns == tuple(expected.split())


def test_an_image_mark_needs_its_image(read):
    row = {"question": "<image 1> How many?", "figure": "a.png"}
    with pytest.raises(CohortError, match="line 1 says <image>, and has none"):
        read(row)
    assert (len(read(row, images="figure").images), read(row, images=None).images) == (1, ())


def test_stored_problems_can_hide_their_images(tmp_path):
    stored = CohortDataModule([Problem(ASK, images=[b"png"])]).recipe(tmp_path)["train"]
    assert read_problems(stored)[0].images == (b"png",)
    [problem] = read_problems(stored | {"columns": {"images": None}})
    assert (problem.question, problem.images) == (ASK, ())


def test_a_failed_formula_is_no_label(tmp_path):
    book = openpyxl.Workbook()
    for row in (["question", "answer"], [ASK, "#DIV/0!"]):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(CohortError, match="row 2 has the error #DIV/0! under 'answer'"):
        read_problems(tmp_path / "a.xlsx")


def test_a_developer_message_is_a_system_message(read):
    opening = [said("developer", "Be brief."), said("system", "Be kind.")]
    problem = read({"messages": [*opening, said("user", "Hi."), opening[0], CHAT[1]]})
    assert problem.system == "Be brief.\n\nBe kind."
    assert [message["role"] for message in problem.history] == ["user", "system"]


def call(arguments):
    return {"type": "function", "function": {"name": "add", "arguments": arguments}}


def after(message):
    return {"prompt": [{"role": "assistant"} | message, said("tool", "3"), CHAT[1]]}


@pytest.mark.parametrize(
    ("message", "calls"),
    [
        ({"tool_calls": [call('{"a": 1, "b": null}')]}, [call({"a": 1, "b": None})]),
        ({"tool_calls": [call({"a": 1, "b": "2"})]}, [call({"a": 1, "b": "2"})]),
        ({"tool_calls": json.dumps([call("")])}, [call({})]),
        ({"tool_calls": [call('{"a": ')]}, [call('{"a": ')]),
        ({"function_call": call('{"a": 1}')["function"]}, [call({"a": 1})]),
        ({"tool_calls": []}, None),
    ],
)
def test_earlier_calls_have_their_arguments_as_values(read, message, calls):
    assert read(after(message)).history[0].get("tool_calls") == calls


def test_arrow_adds_no_arguments_to_a_call():
    calls = [[call({"a": 1})], [call({"b": "x"})]]
    table = datasets.Dataset.from_list([after({"tool_calls": each}) for each in calls])
    assert [problem.history[0]["tool_calls"] for problem in read_problems(table)] == calls


@pytest.mark.parametrize(
    ("message", "fault"),
    [
        ({"tool_calls": ["add"]}, "the tool call add"),
        ({"tool_calls": [call(r'{"a": "\ud800"}')]}, "half of a character"),
        ({"content": [{"type": "input_audio"}]}, "a part of the type 'input_audio'"),
    ],
)
def test_a_message_that_cannot_be_shown_is_refused(read, message, fault):
    with pytest.raises(CohortError, match=f"line 1 has {fault}"):
        read(after(message))


@pytest.mark.parametrize("write", [json.dumps, repr, lambda cell: str(numpy.array(cell))])
def test_a_chat_that_was_saved_as_text_is_a_chat(read, write):
    problem = read({"question": ASK, "prompt": write(CHAT), "reward_model": write(VERL)})
    assert (problem.dialogue, problem.answer) == (CHAT, "Oslo")
    assert read({"chat": write(CHAT)}, question="chat").dialogue == CHAT
    text = f"{write(CHAT)} How many messages are there? Reply like [1]"
    assert read({"prompt": text}).question == text


def test_an_empty_column_is_no_rival_of_the_label(read):
    assert read({"question": ASK, "answer": None, "label": "B"}).answer == "B"


def test_the_inner_lists_that_pandas_writes_are_read(read):
    label = {"ground_truth": {"target": numpy.array(["Oslo", "Christiania"], dtype=object)}}
    assert "Christiania" in read({"question": ASK, "reward_model": str(label)}).answer


@pytest.mark.parametrize("role", ["answer", "system", "history"])
@pytest.mark.parametrize("name", [["a", "b"], {"a": "b"}])
def test_a_role_that_takes_one_column_refuses_several(tmp_path, role, name):
    (path := tmp_path / "rows.csv").write_text("question,a,b\nWhy?,1,2\n")
    with pytest.raises(CohortError, match=f"columns.{role} must be the name of one column"):
        read_problems({"path": path, "columns": {role: name}})
