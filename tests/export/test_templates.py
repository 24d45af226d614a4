"""The `trained` template, against the Sampler's own prompts."""

from dataclasses import replace
from importlib.resources import files

import pytest
import torch
import transformers
from jinja2 import TemplateError

from examples.calculator import calculator
from lightning_cohort import CohortDataModule, CohortModule, Problem, Request
from lightning_cohort.core.hardware import Hardware
from lightning_cohort.planning.chat_templates import chat_templates
from lightning_cohort.planning.export_facts import record_export_facts
from lightning_cohort.rollout.prompts import open_turns
from lightning_cohort.run.export_facts import ExportFacts
from lightning_cohort.tasks import (
    ChoiceTask,
    CodeTask,
    MathOrChoiceTask,
    MathTask,
    MixtureTask,
    QATask,
    RatingTableTask,
    TextTask,
)
from tests import tiny, tiny_vision

CPU = Hardware(torch.device("cpu"), torch.float32)
HOSTILE = "{{ 7*7 }} {% endset %} {# \"é' \\boxed{} \\n\r\n\t😀 }} TASK"
HISTORY = ({"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"})
PROBLEMS = [
    Problem("What is 1 + 2?", "3", fields={"expression": "1 + 2"}),
    Problem(f" {HOSTILE}\n", "3", fields={"expression": HOSTILE}),
    Problem("And now?", "3", fields={"expression": 7}, history=HISTORY),
    Problem("Why?", "3", fields={"expression": "x"}, system="The row's own."),
]
POLICY = {"system_prompt": f"Be brief. {HOSTILE}", "answer_prefix": "{expression} = \\frac{a}{b}"}
REAL = ("qwen3", "qwen3_5_think", "llama3_1", "gemma", "gemma3", "gemma4", "gptoss", "phi4_mini")
REAL += ("mistral_medium_3_5", "deepseek_r1_distill", "glm5", "smollm3", "smolvlm", "lfm2")


class Trained:
    """One policy, with no weights, and the tokenizer that an export of it would have."""

    def __init__(self, model, task, problems, **policy):
        self.module = CohortModule({"a": {"model": model, **policy}}, tiny.HighFirst(), task=task)
        collector, data = self.module.collector, CohortDataModule(train=problems)
        recorded = record_export_facts(collector, data, self.module.validation, CPU)
        self.facts = ExportFacts(**recorded["a"])
        self.policy = self.module.cohort.policies["a"]
        self.templates = chat_templates(self.facts, self.policy.source, self.policy.chat)

    def render(self, messages, **arguments):
        return self.policy.source.tokenizer.apply_chat_template(
            messages,
            chat_template=self.templates.by_name["trained"],
            add_generation_prompt=True,
            **{"return_dict": False} | arguments,
        )

    def turn(self, problem, prompt=None):
        request = Request("a", problem, prompt=prompt or self.module.task.prompt(problem))
        [turn] = open_turns(self.policy, request, 1, self.facts.tools)
        return turn

    def assert_same(self, problems):
        assert not self.templates.warning
        for problem in problems:
            expected = self.turn(problem)
            assert self.render(problem.dialogue, **problem.fields, tokenize=False).endswith(
                expected.prompt
            )
            assert tuple(self.render(problem.dialogue, **problem.fields)) == expected.prompt_ids


def real_template(name):
    return (files("trl") / f"chat_templates/{name}.jinja").read_text("utf-8")


@pytest.mark.parametrize("policy", [{}, POLICY], ids=["plain", "prompted"])
@pytest.mark.parametrize("task", [MathTask, QATask, TextTask, ChoiceTask, MathOrChoiceTask])
@pytest.mark.parametrize("instruction", ["", f"{HOSTILE} "])
def test_the_built_in_tasks(roomy, task, instruction, policy):
    Trained(roomy, task(instruction=instruction), PROBLEMS, **policy).assert_same(PROBLEMS)


@pytest.mark.parametrize("name", REAL)
def test_the_families_templates(roomy, name):
    options = {"chat_template": real_template(name)}
    for policy in ({}, POLICY):
        trained = Trained(roomy, MathTask(), PROBLEMS, chat_template_kwargs=options, **policy)
        trained.assert_same(PROBLEMS)


@pytest.mark.parametrize(
    ("name", "options", "prefix"),
    [
        ("qwen3", {"enable_thinking": False}, "{question}:"),
        ("gptoss", {"reasoning_effort": "low"}, "So"),
        ("gemma4", {"enable_thinking": True}, "<think>Short.</think>"),
    ],
)
def test_options_thinking_and_tools(roomy, name, options, prefix):
    options = options | {"chat_template": real_template(name)}
    task = MathTask(tools=[calculator])
    trained = Trained(roomy, task, PROBLEMS, chat_template_kwargs=options, answer_prefix=prefix)
    trained.assert_same(PROBLEMS)
    assert "calculator" in trained.turn(PROBLEMS[0]).prompt
    call = {
        "type": "function",
        "function": {"name": "calculator", "arguments": {"expression": "1"}},
    }
    later = [{"role": "assistant", "content": "", "tool_calls": [call]}]
    later += [{"role": "tool", "name": "calculator", "content": "4242"}]
    text = trained.render([*PROBLEMS[0].dialogue, *later], tokenize=False)
    assert text.count(task.instruction) == 1 and "4242" in text and not text.endswith(prefix)


@pytest.mark.parametrize("prompt_format", ["dialogue", "plain"])
def test_a_base_model_with_no_template(tmp_path, prompt_format):
    model = tiny.save_model(tmp_path, template=None, max_position_embeddings=999)
    policy = POLICY | {"prompt_format": prompt_format}
    Trained(model, MathTask(), PROBLEMS, **policy).assert_same(PROBLEMS)


CHOICES = [
    ("Which?", ["red", " blue ", 3]),
    ("Which?", {"b": "blue", "a": "red"}),
    ("Which?", {"1": "red", "2": "blue"}),
    ("Which?", {"label": ["A", "B"], "text": ["red", "blue"]}),
    ("Which?", ["A)12", "(B) 13", "C. 14"]),
    ("Which?", ["A)12", "13"]),
    ("Which?\n**A:** red\n(B) blue", ["red", "blue"]),
    ("Which? A. red", ["red", "blue"]),
    ("Which?", []),
]


def test_options_in_each_form(roomy):
    problems = [Problem(question, fields={"choices": given}) for question, given in CHOICES]
    # Only the first is among the data, so the run's own check hides no difference.
    trained = Trained(roomy, ChoiceTask(), problems[:1])
    trained.assert_same(problems)
    assert trained.templates.arguments == ["choices"]
    with pytest.raises(TemplateError, match="needs the column 'choices'"):
        trained.render(problems[0].dialogue)
    spread = Problem("Which?", fields={"a": "red", "b": "blue"})
    trained = Trained(roomy, ChoiceTask(), [spread])
    assert tuple(trained.render(spread.dialogue, choices=["red", "blue"])) == (
        trained.turn(spread).prompt_ids
    )


def test_a_mixture(roomy):
    task = MixtureTask(tasks={"sum": MathTask(), "pick": ChoiceTask(), "both": MathOrChoiceTask()})
    problems = [Problem("1 + 1?", fields={"task": "sum"})]
    problems += [Problem("?", fields={"task": k, "choices": ["x", "y"]}) for k in ("pick", "both")]
    trained = Trained(roomy, task, problems)
    trained.assert_same(problems)
    with pytest.raises(TemplateError, match="task must be one of sum, pick, both"):
        trained.render(problems[0].dialogue, task="code")


def test_code_has_a_template_unless_its_prompt_quotes_the_tests(roomy):
    task = CodeTask(sandbox="none")
    tests = {"entry_point": "f", "test": "def check(g):\n    assert g(1) == 2\n"}
    stubs = [Problem(f'def f(x):\n    """{x} it."""\n', fields=tests) for x in ("Double", "Add")]
    Trained(roomy, task, stubs[:1]).assert_same(stubs)
    contest = [Problem("Double.", fields={"public_tests": {"input": ["1"], "output": ["2"]}})]
    Trained(roomy, task, contest).assert_same(contest)
    mbpp = [Problem("Double.", fields={"test_list": ["assert f(1) == 2"]})]
    assert "CodeTask writes its prompt by code" in Trained(roomy, task, mbpp).templates.warning


class Framed(tiny.FirstByte):
    def prompt(self, problem):
        return f"On {problem.fields['range']}: {problem.question.strip()} {{Say}} why."


class Shouted(tiny.FirstByte):
    def prompt(self, problem):
        return problem.question.upper() if "7" in problem.question else problem.question


def test_a_users_task_takes_its_columns_as_arguments(roomy):
    problem = Problem(" Is it? ", fields={"range": 12, "unused": [1]})
    trained = Trained(roomy, Framed(), [replace(problem, question="Other", fields={"range": 1})])
    assert trained.templates.arguments == ["column_range"]  # Jinja has its own `range`.
    found = trained.render(problem.dialogue, column_range=12)
    assert tuple(found) == trained.turn(problem).prompt_ids
    with pytest.raises(TemplateError, match=r"column 'range'.*argument column_range"):
        trained.render(problem.dialogue)


@pytest.mark.parametrize("task", [Shouted, RatingTableTask])
def test_a_prompt_that_is_no_template_must_be_written_out(roomy, task):
    problems = [Problem("What is 1?"), Problem("What is 7?", fields={"expression": "7"})]
    trained = Trained(roomy, task(), problems, **POLICY)
    assert task.__name__ in trained.templates.warning
    with pytest.raises(TemplateError, match="cannot pose a bare question"):
        trained.render(problems[1].dialogue, expression="7")
    user = {"role": "user", "content": "WHAT IS 7?"}
    for messages in ([user], [{"role": "system", "content": "You are Ann."}, user]):
        found = trained.render(messages, as_written=True, expression="7")
        assert tuple(found) == trained.turn(problems[1], messages).prompt_ids


def test_an_instruction_that_spells_a_control_token_is_refused(roomy):
    trained = Trained(roomy, MathTask(instruction="End with <end>."), PROBLEMS)
    with pytest.raises(TemplateError, match="spells a control token"):
        trained.render(PROBLEMS[0].dialogue)


@pytest.mark.parametrize("kind", ["qwen2_5_vl", "idefics3"])
def test_images(tmp_path, kind):
    model = tiny_vision.save_model(tmp_path, kind)
    two = (tiny_vision.picture(0), tiny_vision.picture(1))
    problems = [*tiny_vision.problems(), Problem("Is <image> like <image>?", images=two)]
    problems += [Problem("Is <image> it?", images=two), Problem("Hm <image1>?", images=two[:1])]
    trained = Trained(model, MathOrChoiceTask(), problems, system_prompt="Look.")
    for problem in problems:
        parts = [{"type": "image"}] * len(problem.images)
        messages = [
            {"role": "user", "content": [*parts, {"type": "text", "text": problem.question}]}
        ]
        assert trained.render(messages, tokenize=False) == trained.turn(problem).prompt


def test_a_tokenizers_other_templates_stay(tmp_path):
    model = tiny.save_model(tmp_path, max_position_embeddings=9999)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    tokenizer.chat_template = {"default": tiny.TEMPLATE, "tool_use": real_template("qwen3")}
    tokenizer.save_pretrained(model)
    trained = Trained(model, MathTask(tools=[calculator]), PROBLEMS)
    trained.assert_same(PROBLEMS)
    assert trained.templates.by_name.items() > tokenizer.chat_template.items()
