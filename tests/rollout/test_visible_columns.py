"""Under a label-free method, the label reaches no prompt and no reward function."""

import json
from contextlib import nullcontext

import pytest
import torch

from lightning_cohort import CohortError, CohortModule
from lightning_cohort.core.hardware import Hardware
from lightning_cohort.data import read_problems
from lightning_cohort.methods import GRPO, TTRL
from lightning_cohort.records import Batch
from lightning_cohort.rewards.label_copies import columns_with_labels
from lightning_cohort.tasks import ChoiceTask, MathTask, QATask
from tests import tiny


def rows(count=3):
    return [
        {
            "question": f"{n} + 7?",
            "answer": str(n + 7),
            "solution": "Add them up.",
            "value": n + 7.0,
        }
        | {"notes": f"So it is {n + 7}.", "again": f"7 + {n}", "level": 1}
        for n in range(1000, 1000 + count)
    ]


@pytest.fixture
def source(tmp_path):
    def write(template=None, given=None):
        (tmp_path / "r.jsonl").write_text("\n".join(map(json.dumps, given or rows())))
        columns = {"question": template} if template else {}
        return {"path": str(tmp_path / "r.jsonl"), "columns": columns}

    return write


def collect(policy, method, problems, task=None):
    """With no Trainer, and so with no start-up checks."""
    module = CohortModule({"a": policy}, method, task=task, rollout={"max_new_tokens": 1})
    with module.sampler.running(Hardware(torch.device("cpu"), torch.float32)):
        module.collector.collect(batch := Batch(list(problems)))
    return batch


@pytest.mark.parametrize("column", ["answer", "solution", "value", "notes"])
@pytest.mark.parametrize("place", ["template", "answer_prefix", "question_column"])
def test_a_label_in_the_prompt_is_refused(llama, source, tmp_path, place, column):
    policy = {"model": llama}
    policy |= {} if place == "template" else {place: column if "col" in place else f"{{{column}}}"}
    data = source(f"{{question}} {{{column}}}" if place == "template" else None)
    with pytest.raises(CohortError, match=f"data.train: .* '{column}', which seems to hold"):
        tiny.fit(tmp_path / "run", {"a": policy}, method=TTRL(2), data={"train": data})


@pytest.mark.parametrize(
    ("column", "cell", "is_refused"),
    [
        ("solution_text", "Add them up.", True),
        ("hint", "The answer is 1,023, as you can check.", True),
        ("work", "So $\\boxed{1023}$ apples.", True),
        ("lines", ["1016+7", "= 1023"], True),
        ("response", "Adding gives 1023 apples.", True),
        ("reference_text", "Tom is 1023 years old. Ann is 66.", False),
        ("context", "A passage on 1023 apples.", False),
        ("answer_format", "A number.", False),
        ("query_cot", "Think it through.", False),
        ("sum", "2046/2", False),
        ("nums", [4, 1023], False),
    ],
)
def test_which_columns_a_template_may_show(roomy, source, column, cell, is_refused):
    row = {"question": "How many?", "answer": 1023, column: cell}
    problems = read_problems(source(f"{{question}} {{{column}}}", [row]))
    columns = CohortModule({"a": roomy}, TTRL(2)).collector.columns
    with pytest.raises(CohortError, match=column) if is_refused else nullcontext():
        columns.check_prompts(problems, MathTask())


def test_a_collector_alone_refuses_it_too_but_not_under_a_method_with_labels(roomy, source):
    problems, policy = read_problems(source()), {"model": roomy, "answer_prefix": "x{notes}"}
    with pytest.raises(CohortError, match="answer_prefix has the column 'notes'"):
        collect(policy, TTRL(2), problems)
    assert collect(policy, GRPO(2), problems).episodes[0].turns[0].prefill == "xSo it is 1007."


def test_a_passage_that_holds_the_answer_and_a_rephrasing_are_allowed(roomy, source):
    row = {"text": "The capital is Rome.", "question": "Capital?", "answer": "Rome"}
    problems = read_problems(source("{text} {question}", [row]))
    assert collect(roomy, TTRL(2), problems, QATask()).episodes
    policy = {
        "model": roomy,
        "question_column": "again",
        "answer_prefix": "{level} \\boxed{answer}",
    }
    assert collect(policy, TTRL(2), read_problems(source())).episodes


def test_a_collector_alone_withholds_copies_from_reward_functions(roomy):
    seen = set()

    def spy(completions, **given):
        seen.update(given)
        return [0.0] * len(completions)

    collect(roomy, TTRL(2, reward_funcs=[spy]), read_problems(rows()))
    assert seen & rows()[0].keys() == {"question", "again", "level"}


@pytest.mark.parametrize(
    ("label", "copy"),
    [
        *(("1007", x) for x in (1007.0, "1,007", "$1007.00", [1007.0], {"n": 1007.0})),
        ("1007", "It makes 1,007.0 in all."),
        ("0.5", "\\frac{1}{2}"),
        ("\\frac{1}{2}", 0.5),
    ],
)
def test_a_respelled_number_is_found(label, copy):
    problems = read_problems([{"question": "How many?", "answer": label, "x": copy, "n": 10070}])
    assert columns_with_labels(problems, MathTask()) & {"x", "n", "question"} == {"x"}


def test_a_recoded_label_is_found():
    given = [
        {"question": f"{n}?", "choices": ["red", "green"], "answer": "AB"[n % 2], "n": n % 3}
        | {"flag": bool(n % 2), "word": ["red", "green"][n % 2]}
        for n in range(24)
    ]
    found = columns_with_labels(read_problems(given), ChoiceTask())
    assert found & {"flag", "word", "n", "choices"} == {"flag", "word"}
