"""The scripted user: it runs the code in a reply, and says what came of it."""

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass
from textwrap import dedent

from lightning_cohort.tasks.code.printing import Printed
from lightning_cohort.tasks.code.suites import parse
from lightning_cohort.tasks.code.text import python_blocks

NUDGE = "Go on. If you have the answer, put it in \\boxed{}."
_NO_PRINT = "The code gave no output. Use print to show what you need."
_TOO_LONG = "The output is too long to show. Think again about what you need from the code."
_REPEATED = "That is the same output as before. Try another way."
_STUCK = "Your code keeps failing. Read the problem again, and check your reasoning or do without."
_MAX_OUTPUT, _MAX_FAILURES = 2000, 3


@dataclass
class Proxy:
    """One chat's state. Each block is run after the code that has been kept from earlier ones."""

    run: Callable[[str], Printed]
    kept: str = ""
    previous: str | None = None
    failures: int = 0

    def respond(self, reply: str) -> str:
        if not (blocks := python_blocks(reply)):
            return NUDGE
        results = [self._run_block(dedent(block)) for block in blocks]
        self.failures += not all(result.succeeded for result in results)
        if self.failures > _MAX_FAILURES:
            self.failures = 0
            return _STUCK
        return "\n".join(result.text for result in results)

    def _run_block(self, code: str) -> Printed:
        text, succeeded = self.run(f"{self.kept}\n{code}")
        if succeeded and not text:
            succeeded = "print" in code
            text = "The code printed nothing." if succeeded else _NO_PRINT
        if len(text) > _MAX_OUTPUT:
            text, succeeded = _TOO_LONG, False
        self._keep(_without_prints(code) if succeeded else _imports(code))
        is_repeated, self.previous = text == self.previous, text
        return Printed(f"{text}\n{_REPEATED}" if is_repeated else text, succeeded)

    def _keep(self, code: str) -> None:
        if code and self.run(f"{self.kept}\n{code}").succeeded:
            self.kept += f"\n{code}"


def _without_prints(code: str) -> str:
    body = tree.body if (tree := parse(code)) else []
    return "\n".join(text for text in map(ast.unparse, body) if not text.startswith("print("))


def _imports(code: str) -> str:
    """A block's import lines, found by regex, since a block that failed may not parse."""
    return "\n".join(re.findall(r"(?m)^(?:import|from) .*", code))
