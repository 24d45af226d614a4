"""Calls and results under real chat templates, which TRL ships."""

from enum import Enum
from importlib.resources import files
from types import SimpleNamespace
from typing import Any, Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer
from transformers.utils import get_json_schema

from lightning_cohort.policies.chat_tools import ChatTools
from lightning_cohort.policies.settings import PolicySettings
from lightning_cohort.policies.template import ChatTemplate
from lightning_cohort.records import ToolCall
from lightning_cohort.rollout.tools.arguments import parameter_hints, typed_arguments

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


class Template:
    def __init__(self, folder, name):
        self.tokenizer, self.end = AutoTokenizer.from_pretrained(folder), END_TOKENS[name]
        self.tokenizer.chat_template = (files("trl") / f"chat_templates/{name}.jinja").read_text(
            "utf-8"
        )
        source = SimpleNamespace(tokenizer=self.tokenizer, processor_template=None)
        template = ChatTemplate(PolicySettings(model=name), source)
        self.schemas = [get_json_schema(search)]
        self.tools = ChatTools(template, self.schemas, [self.end])

    def write(self, arguments):
        """A message with one call, and the text after its end token."""
        call = ToolCall("search", arguments).as_message_part() | {"id": "call00000"}
        messages = [
            {"role": "user", "content": "(asked)"},
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "name": "search", "tool_call_id": "call00000", "content": "Found."},
        ]
        whole = self.tokenizer.apply_chat_template(
            messages, tools=self.schemas, tokenize=False, add_generation_prompt=True
        )
        turns = whole.partition("(asked)")[2]
        cut = turns.index(self.end, turns.index("search")) + len(self.end)
        return turns[:cut].rpartition("<|end_header_id|>")[2], turns[cut:]

    def round_trip(self, value, hint):
        _, [call] = self.tools.format.parse(self.write({"given": value})[0])
        assert (call.name, call.error) == ("search", "")
        return typed_arguments(call, {"given": hint})["given"]


@pytest.fixture(scope="module", params=END_TOKENS)
def template(llama, request):
    return Template(llama, request.param)


def test_a_templates_own_call_is_read_and_its_result_written_as_it_would(template):
    written, after = template.write(ARGUMENTS)
    _, [read] = template.tools.format.parse(written)
    assert (read.name, typed_arguments(read, parameter_hints(search))) == ("search", ARGUMENTS)
    assert template.tools.results(["search"], ["Found."], None) == (template.end, after)
    for cut in range(len(written)):  # Part of a call is never a call with fewer arguments.
        assert all(c.error or c == read for c in template.tools.format.parse(written[:cut])[1])


class Unit(Enum):
    METRE = "m"
    DOZEN = 12


def test_every_kind_of_hint_gets_its_value_back(template):
    for hint, value in [
        (float | None, None),
        (str | None, None),
        (list[int] | None, None),
        (str, "None"),
        (str, '"quoted"'),
        (str, "17"),
        (str, "a\0b"),
        (str | list[str], "1.50"),
        (str | list[str], ["1.50", "it's"]),
        (str | float, "1.50"),
        (int | str, "007"),
        (int | str, 7),
        (int | bool, True),
        (Literal["1", "true"], "1"),
        (Literal["1", "true"], "true"),
        (Literal[1, 2] | None, 2),
        (dict[str, list[bool | None]], {"it's on": [True, None]}),
        (list[dict[str, float]], [{"x": -1.5e-7}]),
        (Any, {"x": "1"}),
    ]:
        assert repr(template.round_trip(value, hint)) == repr(value)
    assert template.round_trip("m", Unit) is Unit.METRE
    assert template.round_trip([12, "12"], tuple[Unit, str]) == (Unit.DOZEN, "12")


MARKS = ["<tool_call>", "</tool_call>", "[TOOL_CALLS]", "<|tool_call>", "</function_calls>"]
MARKS += ["</function>", "to=functions.search", "'", '"', "\\", "\n", "{", "}", ",x:", "None"]
PRINTABLE = st.text(st.characters(exclude_categories=["Cs", "Cc"]), max_size=4)
TEXTS = st.lists(PRINTABLE | st.sampled_from(MARKS), max_size=5).map("".join)
SCALARS = st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.booleans()
KEYS = st.text("abcXY_é ", min_size=1, max_size=4).map(lambda key: f"k{key}k")
NESTED = st.recursive(
    SCALARS | st.none() | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=5,
)
HINTED = st.one_of(
    st.tuples(TEXTS, st.just(str)),
    st.tuples(SCALARS | st.none(), st.just(int | float | bool | None)),
    st.tuples(st.lists(NESTED, max_size=3), st.just(str | list)),
)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(HINTED)
def test_a_rendered_call_is_read_back(template, hinted):
    value, hint = hinted
    assert template.round_trip(value, hint) == value


@pytest.mark.parametrize("names", [["search"], ["", "(last argument)"], ["search", "x", "search"]])
def test_any_calls_get_their_results(template, names):
    for result in ("", " ", "\0", "\N{ARABIC-INDIC DIGIT ONE}", "(result) (last argument)"):
        results = [*(f"Number {n}" for n in range(len(names) - 1)), result]
        end, text = template.tools.results(names, results, None)
        assert end == template.end
        assert all(each in text for each in results[:-1])
