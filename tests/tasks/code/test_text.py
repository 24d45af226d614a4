"""Reading a reply takes linear time on what a collapsing policy writes."""

import time

import pytest

from lightning_cohort.tasks.code import text
from lightning_cohort.tasks.code.suites import Interface
from lightning_cohort.tasks.code.values import digest

INTERFACES = (Interface(("f",), "def f(x):\n    pass"), Interface(stdin=("1",)))


@pytest.mark.parametrize(
    ("start", "unit", "end"),
    [
        ("```", " ", "!"),
        ("```", "\t", "a="),
        ("```py ", "a", "!"),
        ("", "```\n", ""),
        ("```\n", "import  a\n \n", "x\n```\n```\ndef f(): input()\n```"),
        ("```\ndef", " ", "?"),
        ("```\ninput", " ", "?"),
        ("", "\n", "x"),
        ("def f():", "\n ", "!"),
        ("1.", "1", "x"),
        ("", "(", ""),
        ("f'", "{x}", "'"),
    ],
)
def test_a_long_repetitive_reply_is_read_quickly(start, unit, end):
    reply = start + unit * (600_000 // len(unit)) + end
    began = time.process_time()
    for interface in INTERFACES:
        text.fenced_program(reply, interface, finished=True)
        text.bare_program(reply, interface)
    text.without_programs(reply)
    digest(reply)
    # Linear time is under a second of CPU at this length, and quadratic time is minutes.
    assert time.process_time() - began < 20


@pytest.mark.parametrize("opening", ["", " ", " python ", "Python3\r", " title=a.py", "py a=1"])
def test_ways_to_open_a_fence(opening):
    reply = f"```{opening}\ninput()\n```\n```text\ninput\n```"
    assert text.fenced_program(reply, INTERFACES[1], finished=True) == "input()\n"
