import asyncio
from typing import Literal

import pytest

from lightning_cohort import CohortError
from lightning_cohort.records import ToolCall
from lightning_cohort.rollout.tools.toolbox import Toolbox
from lightning_cohort.tasks import TextTask
from tests import own


def run(tool, arguments, name=None, **settings):
    toolbox = Toolbox(TextTask(tools=[tool], **settings))
    call = ToolCall(name or getattr(tool, "__name__", tool), arguments)
    return tuple(toolbox.run([(None, [call])])[0][0])


@pytest.mark.parametrize(
    ("arguments", "result"),
    [
        ({"a": "12", "b": 3.0}, "36"),
        ({"a": "twelve", "b": 3}, "Error: TypeError: 'a' must be of the type integer"),
        ({"a": 1, "c": 3}, "Error: TypeError: there is no argument 'c'. The arguments are: a, b"),
        ({"a": 1}, "Error: TypeError: multiply() missing 1 required positional argument: 'b'"),
    ],
)
def test_arguments_get_their_types(arguments, result):
    assert run(own.multiply, arguments) == (result, result.startswith("Error"))


def test_failures_are_text():
    assert run(own.multiply, {}, "add") == ("Error: There is no tool 'add'. Use multiply.", True)


def raisers(error):
    def plain():
        """Fail."""
        raise error

    async def awaited():
        """Fail."""
        plain()

    async def in_task():
        """Fail."""
        await asyncio.create_task(awaited())

    async def in_thread():
        """Fail."""
        await asyncio.to_thread(plain)

    return plain, awaited, in_task, in_thread


@pytest.mark.parametrize(
    ("error", "text"),
    [
        (SystemExit("bye"), "SystemExit: bye"),
        (BaseException("\ud800"), "BaseException: ?"),
        (asyncio.CancelledError(), "CancelledError: "),
        (BaseExceptionGroup("x", [SystemExit()]), "BaseExceptionGroup: x (1 sub-exception)"),
        (KeyError(10**5000), "KeyError"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_whatever_a_tool_raises_is_a_result(error, text):
    for tool in raisers(error):
        assert run(tool, {}) == (f"Error: {text}", True)


@pytest.mark.parametrize("kind", [CohortError, KeyboardInterrupt])
def test_a_cohort_error_and_ctrl_c_stop_the_run(kind):
    for tool in raisers(kind("stop")):
        with pytest.raises(kind):
            run(tool, {})


def echo(hint):
    def tool(x):
        """Repeat.

        Args:
            x: Anything.
        """
        return repr(x)

    tool.__annotations__["x"] = hint
    return tool


@pytest.mark.parametrize(
    ("hint", "given", "result"),
    [
        (str | None, "None", "'None'"),
        (int | str, "12", "'12'"),
        (int | float, 2.0, "2.0"),
        (list[int] | None, '["1", 2]', "[1, 2]"),
        (dict[int, str], {"1": "2"}, "{1: '2'}"),
        (list[float], [2, "3"], "[2.0, 3.0]"),
        (float | int, 2, "2"),
        (float, 10**400, "number"),
        (int, True, "integer"),
        (float, "NaN", "number"),
        (float, "1e999", "number"),
        (int, "9" * 5000, "integer"),
        (list, "[" * 5000, "array"),
        (list[int], [1, "x"], "array[integer]"),
        (Literal["on", 1], True, "'on' or 1"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_value_fits_its_hint_or_the_error_names_the_type(hint, given, result):
    text, _ = run(echo(hint), {"x": given})
    assert text.removeprefix("Error: TypeError: 'x' must be of the type ") == result


def test_a_long_result_loses_its_middle():
    text, _ = run(own.multiply, {"a": 10**50, "b": 7}, max_tool_output=4)
    assert text == "70\n[... 47 characters left out ...]\n00"


def test_an_environments_private_and_special_methods_cannot_be_called():
    toolbox = Toolbox(TextTask(environment_factory=own.Tally))
    calls = [ToolCall(name) for name in ("reset", "get_reward", "__init__")]
    assert all("There is no tool" in text for text, _ in toolbox.run([(own.Tally(), calls)])[0])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tools": [lambda x: x]}, "must be a function with a type hint"),
        ({"tools": ["pyhton"]}, "cannot import 'pyhton'"),
        ({"tools": [own.multiply], "environment_factory": own.Tally}, "the same name"),
        ({"environment_factory": object}, "no public method"),
        ({"environment_factory": own.multiply}, "multiply raised TypeError"),
    ],
)
def test_bad_tools_are_refused(settings, message):
    with pytest.raises(CohortError, match=message):
        Toolbox(TextTask(**settings))


@pytest.mark.bubblewrap
@pytest.mark.parametrize(
    ("code", "result"),
    [
        ("print(6 * 7)", "42"),
        ("x = 2\nprint('é')\nx ** 70", f"é\n{2**70}"),
        ("x = 1", "The program printed nothing."),
        ("import sys; print(1); sys.exit()", "1"),
        ("print('so far')\n1 / 0", "Error: so far\nZeroDivisionError: division by zero"),
        ("'\0'.a", "Error: SyntaxError: source code string cannot contain null bytes"),
        ("print(chr(0))", "\0"),
        ("while True: pass", "Error: The program took over 1 seconds."),
        (f"open({__file__!r})", "Error: FileNotFoundError"),
    ],
)
def test_python(code, result):
    text, failed = run("python", {"code": code}, tool_timeout=1)
    assert (text.partition(": [Errno")[0], failed) == (result, result.startswith("Error"))
