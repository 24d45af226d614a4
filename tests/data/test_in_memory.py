"""Sources that are Python objects, and dialogues."""

import json

import datasets
import numpy
import pandas
import pytest
from PIL import Image

from lightning_cohort import CohortDataModule, CohortError, Problem
from lightning_cohort.cli import main
from lightning_cohort.data import read_problems
from lightning_cohort.methods import GRPO
from lightning_cohort.rollout.rephrase import as_row
from tests import own, tiny

CHAT = [
    {"role": role, "content": text}
    for role, text in zip(
        ("system", "user", "assistant", "user"), ("S", "U", "A<end>", "Q"), strict=True
    )
]
ROWS = [
    {"prompt": CHAT, "Answer": "1", "Tags": ["x", "y"], "note": None},
    {"prompt": CHAT[-1:], "Answer": None, "Tags": ["z"], "note": "n"},
]


@pytest.mark.parametrize(
    "source",
    [
        ROWS,
        datasets.Dataset.from_list(ROWS),
        datasets.Dataset.from_list(ROWS).with_format("numpy"),
        datasets.Dataset.from_dict({"n": [0, 1]}).with_transform(
            lambda batch: {key: [ROWS[n][key] for n in batch["n"]] for key in ROWS[0]}
        ),
        pandas.DataFrame(ROWS, index=[7, 3]),
        datasets.Dataset.from_list(ROWS).to_pandas(),
    ],
    ids=["list", "dataset", "formatted", "transformed", "frame", "frame of arrays"],
)
def test_an_object_reads_as_its_file_does(source, tmp_path):
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    problems, expected = read_problems(source), read_problems(tmp_path / "rows.jsonl")
    assert [vars(p) | {"id": ""} for p in problems] == [vars(p) | {"id": ""} for p in expected]
    assert [problem.row for problem in problems] == ROWS
    assert (problems[0].dialogue, problems[0].answer, problems[1].answer) == (CHAT, "1", None)


def test_a_frames_whole_numbers_stay_whole():
    frame = pandas.DataFrame({"question": ["a"], "answer": numpy.array([5]), "weight": [0.5]})
    assert read_problems(frame)[0].answer == "5"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (datasets.DatasetDict(train=datasets.Dataset.from_list(ROWS)), "Pass one of them"),
        (datasets.Dataset.from_list(ROWS).to_iterable_dataset(), "is a stream"),
        ([{"text": "a"}], "it has text. Rename it to `prompt`"),
        ([{"prompt": CHAT[:-1]}], "row 1 ends with the role assistant"),
        ([{"prompt": [{"from": "human"}, CHAT[-1]]}], "Each needs a `content`, and a `role`"),
        (["a"], "a list of dicts"),
    ],
)
def test_refusals(source, message):
    with pytest.raises(CohortError, match=message):
        read_problems(source)


def test_a_dialogue_is_prompted_whole_and_its_run_resumes_from_the_command_line(llama, tmp_path):
    def fit(folder, rows, **options):
        data = {"train": datasets.Dataset.from_list(rows), "shuffle": False}
        method = GRPO(2, reward_funcs=own.high_first)
        return tiny.fit(folder, {"a": llama}, method=method, data=data, **options)[1]

    turn = fit(tmp_path, ROWS).batches[0].episodes[0].turns[0]
    assert (
        turn.prompt == "<s>system: S<end>user: U<end>assistant: A<end><end>user: Q<end>assistant: "
    )
    assert turn.prompt_ids.count(tiny.END) == 4
    longer = ["--trainer.max_steps=3", "--model.allow_changes=[max_steps]", "--ckpt_path=last"]
    main(["fit", f"--config={tmp_path / 'config.yaml'}", *longer])
    other = [ROWS[0] | {"prompt": [CHAT[0], CHAT[3], *CHAT[2:]]}, ROWS[1]]
    with pytest.raises(CohortError, match=r"data.train was"):
        fit(tmp_path, other, ckpt_path="last", steps=3)


def test_a_history_too_long_for_the_context_is_refused_and_rephrasing_keeps_one(llama, tmp_path):
    problem = Problem("Q", history=[{"role": "user", "content": "x" * 300}, CHAT[2]])
    with pytest.raises(CohortError, match="leaves no room"):
        tiny.fit(tmp_path, {"a": llama}, data={"train": [problem]})
    assert read_problems([as_row(problem)])[0].dialogue == problem.dialogue


def test_a_call_in_a_dialogue_needs_no_content():
    call = {"type": "function", "function": {"name": "add", "arguments": {"a": 1}}}
    earlier = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "1"}]
    [problem] = read_problems([{"prompt": [*earlier, {"role": "user", "content": "And?"}]}])
    assert problem.history[0] == earlier[0] | {"content": ""}


def test_a_row_with_an_image_is_stored_whole(tmp_path):
    data = CohortDataModule([{"prompt": "Q", "image": Image.new("RGB", (2, 2))}])
    [stored], [given] = read_problems(data.recipe(tmp_path)["train"]), data.train_problems
    assert (stored, stored.row) == (given, given.row)


def test_a_data_frame_trains(llama, tmp_path):
    frame = pandas.DataFrame({"prompt": ["a", "b"], "answer": [1, 2]})
    _, run = tiny.fit(tmp_path, {"a": llama}, data={"train": frame, "val": frame}, steps=1)
    assert sorted(problem.answer for problem in run.batches[0].problems) == ["1", "2"]


def test_a_list_is_refused_as_the_label_of_a_task_that_cannot_read_one(llama, tmp_path):
    with pytest.raises(CohortError, match=r"row 1 has a list or a mapping as its label.*QATask"):
        tiny.fit(tmp_path, {"a": llama}, data={"train": [{"prompt": "Q", "answer": [1, 2]}] * 2})
