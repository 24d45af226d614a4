"""Run programs on their problem's inputs and tests, each at most once."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

from lightning_cohort.tasks.base import GradingError
from lightning_cohort.tasks.code.digests import digest, same_outputs
from lightning_cohort.tasks.code.sandbox import Sandbox
from lightning_cohort.tasks.code.suites import Expected, Interface, Returns
from lightning_cohort.tasks.code.text import sources

Outputs = list[str] | str
"""A digest for each input, or else "no_inputs", "failed", "timed_out" or "ungraded"."""


@dataclass(frozen=True)
class Tests:
    """The context of a label. The label's text is only `name`, since tests may be megabytes."""

    name: str
    interface: Interface
    expected: Expected


@dataclass(frozen=True, eq=False)
class Program:
    """The context of an answer. `passed` is from the tests whose name is `tested_by`."""

    source: str
    interface: Interface
    outputs: Outputs | None = None
    tested_by: str = ""
    passed: bool | None = None


class Grader:
    """Caches a program's results for as long as its `Program` record is in use."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._recorded: dict[Interface, list[Any]] = {}
        self._graded: WeakKeyDictionary[Program, Program] = WeakKeyDictionary()

    def __reduce__(self) -> tuple[type, tuple[Sandbox]]:
        return Grader, (self._sandbox,)

    def with_results(self, program: Program) -> Program:
        """The program's record, with all the results that are known so far."""
        return self._graded.get(program, program)

    def inputs(self, interface: Interface) -> list[Any]:
        """The calls are taken out of the tests once, so every program gets the same ones."""
        if not interface.script:
            return list(interface.arguments or interface.stdin)
        if interface not in self._recorded:
            job = {"setup": interface.setup, "names": interface.names, "script": interface.script}
            calls = self._sandbox.run(job | {"mode": "record"})
            self._recorded[interface] = calls if isinstance(calls, list) else []
        return self._recorded[interface]

    def outputs(self, program: Program) -> Outputs:
        outputs = self.with_results(program).outputs
        if outputs is None:
            try:
                outputs = self._run(program)
            except GradingError:
                outputs = "ungraded"
            self._graded[program] = replace(self.with_results(program), outputs=outputs)
        return outputs

    def gives(self, program: Program, expected: Outputs) -> bool:
        outputs = self.outputs(program)
        if isinstance(outputs, str) or isinstance(expected, str):
            return False
        return same_outputs(outputs, expected, not program.interface.names)

    def passes(self, program: Program, tests: Tests) -> bool | None:
        """Whether the program passes the tests. None if they could not run."""
        if self.with_results(program).tested_by != tests.name:
            passed = self._test(program, tests)
            known = self.with_results(program)
            self._graded[program] = replace(known, tested_by=tests.name, passed=passed)
        return self.with_results(program).passed

    def _run(self, program: Program) -> Outputs:
        interface = program.interface
        if not (inputs := self.inputs(interface)):
            return "no_inputs"
        job: dict[str, Any] = {"sources": sources(program.source, interface), "inputs": inputs}
        if interface.script:
            outputs = self._sandbox.run(job | {"mode": "call"})
        else:
            mode = "apply" if interface.names else "feed"
            outputs = self._sandbox.run(job | {"mode": mode, "names": interface.names}, len(inputs))
        # A function runs in the process that writes the report, so the report may hold anything.
        return outputs if all(isinstance(output, str) for output in outputs) else "failed"

    def _test(self, program: Program, tests: Tests) -> bool | None:
        interface, expected = tests.interface, tests.expected
        if not isinstance(expected, tuple | Returns):
            with suppress(GradingError):
                return self._sandbox.judge(
                    {"names": interface.names, "sources": sources(program.source, interface)},
                    {"names": interface.names, "setup": interface.setup, "tests": expected},
                )
            return None
        if self.outputs(program) == "ungraded":
            return None
        accepted = [[*map(digest, expected)]] if isinstance(expected, tuple) else expected.accepted
        return any(self.gives(program, each) for each in accepted)
