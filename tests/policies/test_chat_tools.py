"""Calls and results under real chat templates, which TRL ships."""

from importlib.resources import files
from types import SimpleNamespace

import pytest
from transformers import AutoTokenizer
from transformers.utils import get_json_schema

from lightning_cohort.policies.call_formats import FORMATS
from lightning_cohort.policies.chat_tools import ChatTools
from lightning_cohort.policies.settings import PolicySettings
from lightning_cohort.policies.template import ChatTemplate
from lightning_cohort.records import ToolCall
from lightning_cohort.rollout.tools.toolbox import _typed

END_TOKENS = {
    **dict.fromkeys(["qwen2_5", "qwen3", "qwen3_5_think", "qwen3_coder"], "<|im_end|>"),
    **dict.fromkeys(["nemotron_3_nano", "lfm2_2_5_v3", "olmo3_instruct"], "<|im_end|>"),
    **dict.fromkeys(["mistral_large_4", "mistral_medium_3_5"], "</s>"),
    **dict.fromkeys(["gemma4", "gemma4_v10"], "<|tool_response>"),
    **{"glm4_7": "<|observation|>", "gptoss": "<|call|>", "llama3_1": "<|eot_id|>"},
}
ARGUMENTS = {"query": 'print("a, b: {c}")\n  é', "count": 12, "exact": True, "tags": ["x", "y"]}


def search(query: str, count: int, exact: bool, tags: list[str]):
    """Look something up.

    Args:
        query: For what.
        count: How many.
        exact: Whether exactly.
        tags: Where.
    """


@pytest.mark.parametrize("name", END_TOKENS)
def test_a_templates_own_call_is_read_and_its_result_written_as_it_would(llama, name):
    tokenizer, schema, end = (
        AutoTokenizer.from_pretrained(llama),
        get_json_schema(search),
        END_TOKENS[name],
    )
    tokenizer.chat_template = (files("trl") / f"chat_templates/{name}.jinja").read_text("utf-8")
    source = SimpleNamespace(tokenizer=tokenizer, processor_template=None)
    tools = ChatTools(ChatTemplate(PolicySettings(model=name), source), [schema], [end])
    call = ToolCall("search", ARGUMENTS).as_message_part() | {"id": "call00000"}
    messages = [
        {"role": "user", "content": "(asked)"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "name": "search", "tool_call_id": "call00000", "content": "Found."},
    ]
    whole = tokenizer.apply_chat_template(
        messages, tools=[schema], tokenize=False, add_generation_prompt=True
    )
    written, _, after = whole.partition("(asked)")[2].partition("é")
    written, after = written + "é" + after.partition(end)[0], after.partition(end)[2]
    _, [read] = tools.format.parse(written.rpartition("<|end_header_id|>")[2] + end)
    assert (read.name, _typed(read.arguments, schema["function"]["parameters"])) == (
        "search",
        ARGUMENTS,
    )
    assert tools.results(["search"], ["Found."], None) == (end, after)
    for cut in range(len(written)):
        tools.format.parse(written[:cut])  # No half of a call raises.


@pytest.mark.parametrize(
    "body", ["", "7", '{"name": 3}', '{"name": "a", "arguments": [1]}', "[" * 9999]
)
def test_what_is_no_call_is_an_error(body):
    _, [call] = FORMATS[0].parse(f"<tool_call>{body}")
    assert call.error.startswith("The call cannot be read")
