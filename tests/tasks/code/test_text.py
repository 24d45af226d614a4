"""Reading a reply takes linear time on what a collapsing policy writes."""

import time

import pytest

from lightning_cohort.tasks.code import text
from lightning_cohort.tasks.code.digests import digest
from lightning_cohort.tasks.code.suites import Interface

INTERFACES = (Interface(("f",), "def f(x):\n    pass"), Interface(stdin=("1",)))


@pytest.mark.slow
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
        ("", "# ```\n", "'''"),
        ("```\n#", "```  ", "!"),
        ("```\n", "'\\", ""),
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


@pytest.mark.parametrize(
    "program",
    [
        'print("```" + input())\n',
        "# Remove each ``` first.\nprint(input().strip('```'))\n",
        'PAGE = """\n```python\ninput()\n```\n"""\nprint(PAGE, input())\n',
        "print('it\\'s ```', input())  # don't\n",
    ],
)
def test_backticks_in_a_string_or_a_comment_do_not_end_the_program(program):
    reply = f"It's this.\n```python\n{program}```\nThat's all."
    assert text.fenced_program(reply, INTERFACES[1], finished=False) == program
    assert text.without_programs(reply) == "It's this.\n[withheld]\nThat's all."


def test_a_broken_block_does_not_swallow_the_corrected_one():
    program = '"""Echo."""\nprint(input())\n'
    reply = f'```python\n"""Echo.\n```\nAgain:\n```python\n{program}```'
    assert text.fenced_program(reply, INTERFACES[1], finished=True) == program


@pytest.mark.parametrize("language", ["", "python"])
def test_a_grid_that_ends_on_the_line_of_its_fence_does_not_swallow_the_program(language):
    reply = f"```\n#.#\n.#.```\nCode:\n```{language}\nprint(input())  # no ``` here\n```"
    program = text.fenced_program(reply, INTERFACES[1], finished=True)
    assert program == "print(input())  # no ``` here\n"
