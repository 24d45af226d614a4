"""The code task: a program is right if it passes the tests, and two agree if their outputs do."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, Literal

from lightning_cohort.core.errors import require
from lightning_cohort.core.hashing import fingerprint
from lightning_cohort.records import Episode, Problem, Turn
from lightning_cohort.tasks.base import GradingError, Task
from lightning_cohort.tasks.code import text as code_text
from lightning_cohort.tasks.code.digests import digest, same_outputs
from lightning_cohort.tasks.code.sandbox import Sandbox
from lightning_cohort.tasks.code.suites import (
    Expected,
    Interface,
    Returns,
    read_suite,
    without_expected,
)
from lightning_cohort.tasks.replies import answer_text
from lightning_cohort.tasks.tool_settings import ToolSettings


class _Program(str):
    """An answer that also holds the program's inputs, and caches its outputs and verdict.

    As it is a `str`, any method can pool and compare programs as it does other answers.
    """

    interface: Interface
    outputs: list[Any] | str | None = None
    verdict: tuple[str, str] | None = None


class _Tests(str):
    """A label. Its text is a short name, since the tests may be megabytes."""

    interface: Interface
    expected: Expected


@dataclass(kw_only=True)
class CodeTask(ToolSettings, Task):
    """A Python program, with tests as in HumanEval, MBPP, CodeContests, APPS or LiveCodeBench.

    Args:
        instruction: Added after each question. Empty for none.
        sandbox: `none` runs programs with your own access to files and the network.
        time_limit: CPU seconds for all of a program's assertions, or for one input of its tests.
        memory_mb: A program's address space.
        output_mb: The most that a program may print, return, or write to one file.
        workers: Programs run at once. Null is one for each CPU core.
    """

    instruction: str = "Explain your approach, and then give the whole program in one Python block."
    sandbox: Literal["bubblewrap", "none"] = "bubblewrap"
    time_limit: float = 5.0
    memory_mb: int = 1024
    output_mb: int = 16
    workers: int | None = None

    label_kind = "structured"

    def __post_init__(self) -> None:
        require(self.sandbox in ("bubblewrap", "none"), "sandbox must be bubblewrap or none.")
        require(self.time_limit >= 0.1, "CodeTask's time_limit must be at least 0.1.")
        require(self.memory_mb >= 64, "memory_mb must be at least 64, for Python itself.")
        require(self.output_mb >= 1, "output_mb must be at least 1.")
        require(self.workers is None or self.workers >= 1, "workers must be at least 1.")
        self._sandbox = Sandbox(
            self.sandbox != "none", self.time_limit, self.memory_mb << 20, self.output_mb << 20
        )
        self._sandbox.check("CodeTask", "sandbox")
        self._recorded: dict[Interface, list[Any]] = {}

    def prompt(self, problem: Problem) -> str:
        interface = self._interface(problem)
        parts = [problem.question]
        if interface.stub:
            if interface.stub.startswith(problem.question):  # Otherwise it has words around it.
                parts = [f"Complete this function.\n\n```python\n{problem.question}\n```"]
        elif interface.example:  # MBPP's usual prompt shows the tests, and so the expected outputs.
            parts.append(f"It will be called like this: `{interface.example}`")
            if len(interface.names) > 1:
                parts.append(f"Define all of these: {', '.join(interface.names)}.")
        elif interface.stdin:
            parts.append("Read the input from stdin, and print the answer to stdout.")
        elif interface.arguments:
            parts.append(f"Define `{interface.names[0]}`, which returns the answer.")
        if starter := interface.starter.strip():
            parts.append(f"Start from this code.\n\n```python\n{starter}\n```")
        return "\n\n".join([*parts, self.instruction]).strip()

    def label(self, problem: Problem) -> str | None:
        if isinstance(problem.answer, _Tests):
            return problem.answer
        interface, expected = read_suite(problem)
        if expected is None:
            return None
        label = _Tests(f"tests {fingerprint(interface.arguments or interface.stdin, expected)}")
        label.interface, label.expected = interface, expected
        return label

    def hide(self, problem: Problem) -> Problem:
        return without_expected(super().hide(problem), self._interface(problem))

    def read(self, turn: Turn, problem: Problem) -> None:
        completed = self._with_opened_fence(turn)
        super().read(completed, problem)
        turn.answer = completed.answer

    def extract(self, text: str, problem: Problem) -> str | None:
        interface = self._interface(problem)
        # In a reply that is all code, any fence is inside a string.
        code = code_text.bare_program(text, interface)
        return _program(code or code_text.fenced_program(text, interface, finished=True), interface)

    def extract_unfinished(self, text: str, problem: Problem) -> str | None:
        interface = self._interface(problem)
        return _program(code_text.fenced_program(text, interface, finished=False), interface)

    def grade(self, reply: str, label: str) -> bool:
        """Whether a finished reply passes `label`: assertions, or tests as JSON."""
        problem, turn = Problem("", label), Turn("", reply)
        problem.answer = self.label(problem)
        self.read(turn, problem)
        return bool(self.check(turn, problem))

    def well_formed(self, turn: Turn, problem: Problem) -> bool:
        return super().well_formed(self._with_opened_fence(turn), problem)

    def withhold(self, turn: Turn, problem: Problem) -> str:
        turn = self._with_opened_fence(turn)
        text = answer_text(turn.text, turn.prefill)
        is_bare = turn.answer is not None and turn.answer.strip() == text.strip()
        return "" if is_bare else code_text.without_programs(text)

    def check(self, turn: Turn, problem: Problem) -> bool | None:
        return super().check(turn, replace(problem, answer=self.label(problem)))

    def matches(self, answer: str, label: str) -> bool:
        verdict = self._verdict(answer, self.label(Problem("", label)))
        if verdict == "ungraded":
            raise GradingError("the tests could not run")
        return verdict == "passed"

    def agree(self, first: str, second: str) -> bool:
        return (
            self._votes(first)
            and self._gives(first, self._outputs(second))
            and self._gives(second, self._outputs(first))
        )

    def pool(self, answers: Sequence[str | None]) -> Counter[str]:
        return super().pool([answer for answer in answers if answer and self._votes(answer)])

    def prepare(self, episodes: Sequence[Episode]) -> None:
        work = []
        for episode in episodes:
            distinct: dict[str, str] = {}
            for turn in episode.turns:
                turn.answer = turn.answer and distinct.setdefault(turn.answer, turn.answer)
            label = self.label(episode.problem)
            work += [(program, label) for program in distinct]

        def record(interface: Interface) -> None:
            with suppress(GradingError):
                self._inputs(interface)

        def run(item: tuple[str, str | None]) -> None:
            self._outputs(item[0])
            self._verdict(*item)

        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        with ThreadPoolExecutor(self.workers or cores) as pool:
            interfaces = {p.interface for p, _ in work if isinstance(p, _Program)}
            list(pool.map(record, interfaces))
            list(pool.map(run, work))

    def metrics(self, episodes: Sequence[Episode]) -> dict[str, float]:
        values = defaultdict(list)
        for episode in episodes:
            programs = [(t.policy, t.answer) for t in episode.turns if t.answer is not None]
            if programs:
                values["code/no_inputs"].append(self._outputs(programs[0][1]) == "no_inputs")
            for name, program in programs:
                values[f"{name}/crashed"].append(self._outputs(program) == "failed")
                values[f"{name}/timed_out"].append(self._outputs(program) == "timed_out")
        return {key: fmean(found) for key, found in values.items()}

    def has_marked_answer(self, text: str, problem: Problem) -> bool:
        return self.extract_unfinished(text, problem) is not None

    def _interface(self, problem: Problem) -> Interface:
        label = problem.answer
        return label.interface if isinstance(label, _Tests) else read_suite(problem)[0]

    def _with_opened_fence(self, turn: Turn) -> Turn:
        return replace(turn, text=code_text.opened_fence(turn.prefill) + turn.text)

    def _inputs(self, interface: Interface) -> list[Any]:
        """The calls are taken out of the tests once, so every program gets the same ones."""
        if not interface.script:
            return list(interface.arguments or interface.stdin)
        if interface not in self._recorded:
            job = {"setup": interface.setup, "names": interface.names, "script": interface.script}
            calls = self._sandbox.run(job | {"mode": "record"})
            self._recorded[interface] = calls if isinstance(calls, list) else []
        return self._recorded[interface]

    def _outputs(self, program: str) -> list[Any] | str:
        """A digest for each input, or why there is none."""
        if not isinstance(program, _Program):
            return "no_inputs"
        if program.outputs is None:
            try:
                program.outputs = self._run(program)
            except GradingError:
                program.outputs = "ungraded"
        return program.outputs

    def _run(self, program: _Program) -> list[Any] | str:
        interface = program.interface
        if not (inputs := self._inputs(interface)):
            return "no_inputs"
        job: dict[str, Any] = {"sources": code_text.sources(program, interface), "inputs": inputs}
        if interface.script:
            outputs = self._sandbox.run(job | {"mode": "call"})
        else:
            mode = "apply" if interface.names else "feed"
            outputs = self._sandbox.run(job | {"mode": mode, "names": interface.names}, len(inputs))
        # A function runs in the process that writes the report, so the report may hold anything.
        return outputs if all(isinstance(output, str) for output in outputs) else "failed"

    def _gives(self, program: str, expected: list[str] | str) -> bool:
        outputs = self._outputs(program)
        if isinstance(outputs, str) or isinstance(expected, str):
            return False
        are_printed = isinstance(program, _Program) and not program.interface.names
        return same_outputs(outputs, expected, are_printed)

    def _votes(self, program: str) -> bool:
        outputs = self._outputs(program)
        return isinstance(outputs, list) and any(outputs)

    def _verdict(self, answer: str, label: str | None) -> str:
        if not isinstance(label, _Tests):
            return "ungraded"
        interface, expected = label.interface, label.expected
        program = answer if isinstance(answer, _Program) else _program(answer, interface)
        assert program is not None
        if program.verdict is None or program.verdict[0] != label:
            if isinstance(expected, tuple | Returns):
                accepted = (
                    [[*map(digest, expected)]] if isinstance(expected, tuple) else expected.accepted
                )
                passes = any(self._gives(program, outputs) for outputs in accepted)
                verdict = "passed" if passes else "failed"
                verdict = "ungraded" if program.outputs == "ungraded" else verdict
            else:
                names = {"names": interface.names}
                try:
                    verdict = self._sandbox.judge(
                        names | {"sources": code_text.sources(program, interface)},
                        names | {"setup": interface.setup, "tests": expected},
                    )
                except GradingError:
                    verdict = "ungraded"
            program.verdict = (str(label), verdict)
        return program.verdict[1]


def _program(code: str | None, interface: Interface) -> _Program | None:
    if code is None:
        return None
    program = _Program(code)
    program.interface = interface
    return program
