"""Whatever a policy writes is read as calls, as a failed call, or as no call."""

import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_cohort.policies.call_formats import FORMATS

# A call in each of FORMATS, with @ for its one argument
CALLS = [
    '<tool_call>{"name": "f", "arguments": {"x": @}}</tool_call>',
    "<tool_call><function=f><parameter=x>@</parameter></function></tool_call>",
    "<tool_call>f<arg_key>x</arg_key><arg_value>@</arg_value></tool_call>",
    "<|tool_call>call:f{x:@}<tool_call|>",
    '[TOOL_CALLS][{"name": "f", "arguments": {"x": @}}]',
    '[TOOL_CALLS]f[ARGS]{"x": @}',
    '<|channel|>commentary to=functions.f<|message|>{"x": @}<|call|>',
    "<|tool_call_start|>[f(x=@)]<|tool_call_end|>",
    '{"name": "f", "parameters": {"x": @}}',
]
ODD_VALUES = ['"\\ud800"', '"\0"', "NaN", "-1e999", "9" * 5000, f"0x{'f' * 5000}", "{1}", "b'x'"]
ODD_VALUES += [f"{'9' * 400}+1j", "[" * 99 + "]" * 99, "[" * 5000, "-" * 5000 + "1", "{[]: 1}"]
PIECES = [*(part for call in CALLS for part in call.split("@")), *ODD_VALUES, *"'\"\\{}[]<,:"]
PIECES += ['<|"|>', "<|start|>", "<|end|>", "<|constrain|>", "**", "None", "'''"]
ANY_TEXT = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=8).map("".join)


def assert_storable(calls):
    for call in copy.deepcopy(calls):
        assert isinstance(call.name, str)
        assert isinstance(call.arguments, dict)
        json.dumps(vars(call), ensure_ascii=False, allow_nan=False).encode()


@settings(max_examples=200, derandomize=True, deadline=None)
@given(ANY_TEXT)
def test_any_text_gives_calls_that_can_be_stored(text):
    for call_format, call in zip(FORMATS, CALLS, strict=True):
        for written in (text, call.replace("@", text)):
            before, calls = call_format.parse(written)
            assert written.startswith(before)
            assert_storable(calls)


@pytest.mark.parametrize("number", range(len(FORMATS)))
def test_a_call_with_an_odd_value_is_one_call(number):
    for value in ("1", *ODD_VALUES):
        _, [call] = FORMATS[number].parse(CALLS[number].replace("@", value))
        assert call.error or list(call.arguments) == ["x"]
        assert value != "1" or not call.error
        assert_storable([call])


@pytest.mark.parametrize("number", range(len(FORMATS) - 1))
def test_an_unfinished_call_takes_nothing_from_the_next(number):
    start = CALLS[number].partition("@")[0]
    _, [first, second] = FORMATS[number].parse(start + CALLS[number].replace("@", "5"))
    assert first.error
    assert str(second.arguments["x"]) == "5"


@pytest.mark.parametrize("body", ["", "7", '{"name": 3}', '{"name": "a", "arguments": [1]}'])
def test_what_is_no_call_is_an_error(body):
    _, [call] = FORMATS[0].parse(f"<tool_call>{body}")
    assert call.error.startswith("The call cannot be read")


@pytest.mark.parametrize("number", [1, 2])
@pytest.mark.parametrize("value", ['find("<parameter=y>")', "a <arg_key> or <arg_value> tag"])
def test_a_value_may_spell_a_tag(number, value):
    _, [call] = FORMATS[number].parse(CALLS[number].replace("@", value))
    assert call.arguments == {"x": value}


def test_a_value_with_no_end_tag_does_not_take_in_the_next():
    _, [call] = FORMATS[1].parse(CALLS[1].replace("@", "\n1\n<parameter=y>\n2\n"))
    assert call.error
