"""The `trained` template, from a row's own columns to the prompt that the Sampler sends."""

import json
import random
import threading
from dataclasses import replace

import pytest
from jinja2 import TemplateError

from lightning_cohort import Problem, predict
from lightning_cohort.data import read_problems
from lightning_cohort.tasks import MathTask, QATask
from tests import tiny
from tests.export.test_card import as_earlier, export, prompt_of, run_snippet
from tests.export.test_templates import HOSTILE, Trained

SHOTS = [{"role": "user", "content": "Shot?"}, {"role": "assistant", "content": HOSTILE}]


def user(text):
    return {"role": "user", "content": text}


def system(text):
    return {"role": "system", "content": text}


def source(folder, rows, name="rows", **settings):
    path = folder / f"{name}.jsonl"
    path.write_text("".join(json.dumps({"answer": "1"} | row) + "\n" for row in rows))
    return {"path": str(path), **settings}


def assert_prompts(trained, given, calls):
    """`calls` has each row's messages and template arguments, as a user would write them."""
    problems = read_problems(given)
    assert trained.facts.checked == len(problems)
    for problem, (messages, arguments) in zip(problems, calls, strict=True):
        assert tuple(trained.render(messages, **arguments)) == trained.turn(problem).prompt_ids


def test_passages_and_alpacas_input(roomy, tmp_path):
    rows = [{"context": f" {HOSTILE}\n", "body": "B.", "instruction": " Who? ", "input": "Ann"}]
    rows += [{"context": "Held.", "instruction": "Held. Why?", "input": ""}]
    rows += [{"context": None, "instruction": "How?", "input": 12}]
    given = source(tmp_path, rows)
    trained = Trained(roomy, QATask(), given, answer_prefix="{question}:")
    assert trained.templates.arguments == ["body", "context", "input"]
    assert_prompts(trained, given, [([user(row.pop("instruction"))], row) for row in rows])
    with pytest.raises(TemplateError, match="needs the column 'context'"):
        trained.render([user("Who?")], input="")


def test_a_question_template(roomy, tmp_path):
    rows = [{"goal": 24, "My Nums": [3, "a", [1.5]], "range": " x\r\ny "}]
    rows += [{"goal": HOSTILE, "My Nums": [], "range": None}]
    given = source(tmp_path, rows, columns={"question": 'Make {{"{goal}"}} of {My Nums}. {range}'})
    trained = Trained(roomy, MathTask(), given)
    names = ["goal", "my_nums", "column_range"]
    arguments = [dict(zip(names, row.values(), strict=True)) for row in rows]
    assert_prompts(trained, given, [([user("")], each) for each in arguments])
    with pytest.raises(TemplateError, match="Leave the user message empty"):
        trained.render([user("Something else")], **arguments[0])


def test_a_question_template_that_reads_the_message(roomy, tmp_path):
    rows = [{"question": f"Who {n}?", "context": f"Text {n}."} for n in range(2)]
    given = source(tmp_path, rows, columns={"question": "{question} See: {context}"})
    calls = [([user(row["question"])], {"context": row["context"]}) for row in rows]
    assert_prompts(Trained(roomy, QATask(), given), given, calls)


def test_what_all_rows_share_is_in_the_template(roomy, tmp_path):
    chats = [[system("Be kind."), *SHOTS, user(f"{n}?")] for n in range(3)]
    given = source(tmp_path, [{"prompt": chat} for chat in chats])
    trained = Trained(roomy, MathTask(), given)
    assert_prompts(trained, given, [(chat[-1:], {}) for chat in chats])
    shots = [SHOTS[0], SHOTS[1] | {"content": HOSTILE.replace("\r\n", "\n")}]
    assert_prompts(trained, given, [([chat[0], *shots, chat[-1]], {}) for chat in chats])
    assert "Be kind" not in str(Trained(roomy, MathTask(), given, system_prompt="Ours.").facts)
    alone = Trained(roomy, MathTask(), source(tmp_path, [{"prompt": chats[0]}]))
    assert "Be kind" not in str(alone.facts) and "Shot?" not in str(alone.facts)


def test_a_system_column_that_varies_is_an_argument(roomy, tmp_path):
    rows = [
        {"question": "Who?", "system_prompt": text} for text in (" Be\r\nAnn. ", "Be Bo.", None)
    ]
    given = source(tmp_path, rows)
    trained = Trained(roomy, MathTask(), given)
    assert_prompts(trained, given, [([user(row.pop("question"))], row) for row in rows])
    assert "Ann" not in str(trained.facts)


def test_questions_that_no_one_template_gives_are_not_called_verified(roomy, tmp_path):
    rows = [{"question": f"Who {n}?", "context": "Text."} for n in range(2)]
    edited = [
        replace(p, question=p.question.upper()) for p in read_problems(source(tmp_path, rows))
    ]
    facts = Trained(roomy, QATask(), edited).facts
    assert not facts.checked and "the columns question, context" in facts.caveats[0]


class French(tiny.FirstByte):
    def prompt(self, problem):
        return problem.question + (" In French." if problem.fields["lang"] == "fr" else "")


def test_the_check_finds_every_other_row(roomy):
    problems = [Problem(f"{n}?", fields={"lang": ("en", "fr")[n % 2]}) for n in range(2000)]
    assert (
        "French writes its prompt by code" in Trained(roomy, French(), problems).templates.warning
    )


class Reads(tiny.FirstByte):
    def __init__(self, part):
        self.part = part

    def prompt(self, problem):
        return f"{problem.question} {getattr(problem, self.part)}"


@pytest.mark.parametrize("part", ["id", "system", "history", "answer", "images", "row"])
def test_no_other_part_of_a_row_gets_into_the_template(roomy, part):
    parts = {"id": "Jane", "system": "Jane", "history": [user("Jane")], "answer": "Jane"}
    parts |= {"images": ["Jane.png"], "row": {"note": "Jane"}}
    problem = Problem("Who?", **{part: parts[part]})
    assert "Jane" not in Reads(part).prompt_template([problem])
    if part != "images":
        trained = Trained(roomy, Reads(part), [problem])
        assert "Jane" not in str(trained.facts)
        # With no reward functions the Collector empties `row`, so only that prompt is a template.
        assert trained.facts.checked == (part == "row")


class Draws(tiny.FirstByte):
    def __init__(self):
        self.generator = random.Random(0)

    def prompt(self, problem):
        self.generator.random()
        return problem.question


@pytest.mark.parametrize("has_lock", [False, True])
def test_recording_leaves_the_task_as_it_was(roomy, has_lock):
    task = Draws()
    task.lock = threading.Lock() if has_lock else None
    trained = Trained(roomy, task, [Problem("1?")])
    assert task.generator.getstate() == random.Random(0).getstate()
    assert ("cannot be copied" in trained.templates.warning) == has_lock
    assert trained.facts.checked == (not has_lock)


class Mistyped(tiny.FirstByte):
    def prompt_template(self, examples):
        return "{{ question"


def test_an_error_in_a_tasks_template_is_printed_and_not_published(llama, tmp_path, capsys):
    tiny.fit(tmp_path / "run", {"a": llama}, task=Mistyped(), steps=1)
    assert "TemplateSyntaxError" not in export(tmp_path / "run", tmp_path / "out")
    assert "TemplateSyntaxError: unexpected end" in capsys.readouterr().err


def test_a_template_that_differs_from_the_sampler_is_refused(roomy, monkeypatch):
    monkeypatch.setattr("lightning_cohort.planning.chat_templates._difference", lambda *_: "")
    monkeypatch.setattr("lightning_cohort.policies.chat.fill_prefix", lambda *_: "Other")
    trained = Trained(roomy, MathTask(), [Problem("1?")])
    assert "another prompt than the run did for 1 of the 1 rows" in trained.templates.warning


def test_the_snippet_takes_earlier_messages(roomy, tmp_path, monkeypatch, capsys):
    turns = [[user(f"Private {n}"), {"role": "assistant", "content": "Ok"}] for n in range(4)]
    rows = [
        {"prompt": [system("Be kind."), *each, user(f"{n}?")], "context": f"Private {n}{n}."}
        for n, each in enumerate(turns)
    ]
    given, start = source(tmp_path, rows), tiny.save_adapter(tmp_path / "start", roomy)
    policy = {"model": roomy, "adapter": start}
    tiny.fit(tmp_path / "run", {"a": policy}, task=QATask(), data={"train": given}, steps=1)
    card = export(tmp_path / "run", tmp_path / "out")
    for text in (card, capsys.readouterr().err):
        assert "holds text from the run's data: the system message" in text and "`earlier`" in text
    assert "for all 4 rows tried" in card
    assert not [p for p in (tmp_path / "out").rglob("*.*") if b"Private" in p.read_bytes()]
    answer = run_snippet(card, tmp_path / "out", monkeypatch)
    found = [answer(f"{n}?", turns[n], context=row["context"]) for n, row in enumerate(rows)]
    assert found == [row["reply"] for row in predict(tmp_path / "run", read_problems(given))]
    assert found != [answer(f"{n}?", context="") for n in range(4)]


def test_an_earlier_releases_question_template(llama, tmp_path):
    given = source(tmp_path, [{"x": 1}, {"x": 2}], columns={"question": "Double {x}."})
    tiny.fit(tmp_path / "run", {"a": llama}, task=MathTask(instruction=""), data={"train": given})
    card = export(as_earlier(tmp_path / "run"), tmp_path / "out")
    assert 'answer("", x="...")' in card and "has not been verified" in card
    assert "Double 7." in prompt_of(tmp_path / "out", "", x=7)
