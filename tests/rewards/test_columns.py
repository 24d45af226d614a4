"""What reward functions and environments see of the data."""

import json
import re
from dataclasses import dataclass, replace

import pandas
import pytest

from lightning_cohort import Problem
from lightning_cohort.data import read_problems
from lightning_cohort.methods import GRPO
from lightning_cohort.rewards.columns import all_columns, without_labels
from lightning_cohort.rewards.label_copies import columns_with_labels
from lightning_cohort.tasks import MathTask, QATask, TextTask
from tests import own, tiny


def given(problems, task):
    return without_labels(problems[0], task, columns_with_labels(problems, task))


def test_a_column_with_one_of_the_accepted_answers_is_withheld():
    row = {"question": "Her job?", "possible_answers": ["singer", "vocalist"], "obj": "singer"}
    assert given(read_problems([row | {"subj": "Ann"}]), QATask()).keys() == {"question", "subj"}


@pytest.mark.parametrize("answer", ["answer", None])
def test_worked_replies_are_withheld_even_if_the_recipe_drops_the_label(tmp_path, answer):
    chat = [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "Because."}]
    row = {"problem": "Why?", "answer": 101, "generations": ["So 101."], "messages": chat, "n": 3}
    (tmp_path / "r.jsonl").write_text(json.dumps(row))
    problems = read_problems({"path": str(tmp_path / "r.jsonl"), "columns": {"answer": answer}})
    assert given(problems, MathTask()).keys() == {"problem", "n"}


def test_a_field_that_the_task_redacts_is_withheld():
    @dataclass
    class Redacting(MathTask):
        def hide(self, problem):
            return replace(problem, answer=None, fields=problem.fields | {"meta": {}})

    problems = read_problems([{"question": "Q", "meta": {"answer": 1}, "level": 2}])
    assert given(problems, Redacting()).keys() == {"question", "level"}


def test_an_edited_problem_gives_its_new_values():
    row = {"Question": "Q", "Answer": "So. #### 18", "City": "Paris"}
    [problem] = read_problems([row])
    edited = replace(problem, answer="8", fields={"city": "Rome", "new": 1})
    assert [*map(all_columns, read_problems([problem, edited]))] == [
        row,
        {"Question": "Q", "Answer": "8", "City": "Rome", "new": 1},
    ]


class Bag(own.Tally):
    def reset(self, bag, **_):
        self.calls, self.bag = 0, bag
        bag.append(1)

    def get_reward(self):
        return len(self.bag)


def test_no_function_or_environment_changes_the_data(tmp_path):
    def spoils(bag, **_):
        return [cell.append(2) or len(cell) for cell in bag]

    options = {"method": GRPO(3, reward_funcs=spoils), "task": TextTask(environment_factory=Bag)}
    data = {"train": [Problem("Q", fields={"bag": [0]})] * 2}
    _, run = tiny.fit(
        tmp_path / "run", {"a": own.save_caller(tmp_path / "m")}, data=data, **options
    )
    assert run.metric("train/a/rewards/Bag") == run.metric("train/a/rewards/spoils") == [2, 2]


TYPED = [
    {"prompt": "Q", "answer": 1.5, "n": 3, "on": False, "code": "025", "title": "1984"},
    {"prompt": "R", "answer": 2, "n": None, "on": True, "code": "1", "title": "Emma"},
]


@pytest.mark.parametrize("suffix", ["jsonl", "json", "csv", "xlsx", "parquet"])
def test_every_format_gives_numbers_as_numbers(tmp_path, suffix):
    frame, path = pandas.DataFrame(TYPED, dtype=object), tmp_path / f"rows.{suffix}"
    if suffix.startswith("json"):
        frame.to_json(path, orient="records", lines=suffix == "jsonl")
    else:
        getattr(frame, "to_" + suffix.replace("xlsx", "excel"))(path, index=False)
    problems = read_problems(path)
    for each in (problems, read_problems(list(problems))):
        assert [*map(all_columns, each)] == TYPED
        assert [type(each[0].row[name]) for name in ("n", "on")] == [int, bool]


def test_nested_numbers_are_values_and_the_label_stays_as_typed(tmp_path):
    (tmp_path / "r.jsonl").write_text('{"prompt": "Q", "answer": 1.50, "x": [{"a": 1e3}, "1"]}')
    [problem] = read_problems(tmp_path / "r.jsonl")
    assert (problem.answer, problem.row["x"]) == ("1.50", [{"a": 1000}, "1"])


def test_numbers_that_stay_text_get_a_warning(llama, tmp_path, capsys):
    (tmp_path / "r.csv").write_text("prompt;share;count;n\nA;0,5;1.200;1\nB;1,5;3;2\n")
    method = GRPO(2, reward_funcs=lambda share, count, n: n)
    tiny.fit(tmp_path / "run", {"a": llama}, method=method, data={"train": tmp_path / "r.csv"})
    assert re.findall(r"the column '(\w+)' as text", capsys.readouterr().err) == ["share", "count"]
