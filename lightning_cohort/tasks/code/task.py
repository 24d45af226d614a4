"""The code task: a program is right if it passes the tests, and two agree if their outputs do."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Annotated, Literal

from annotated_types import Ge
from pydantic import PositiveInt

from lightning_cohort.records import Answer, Episode, Problem, Turn
from lightning_cohort.tasks.base import GradingError, Task
from lightning_cohort.tasks.code import text as code_text
from lightning_cohort.tasks.code.grader import Grader, Outputs, Program, Tests
from lightning_cohort.tasks.code.sandbox import Sandbox
from lightning_cohort.tasks.code.suites import Interface, read_suite, without_expected
from lightning_cohort.tasks.prompt_templates import traced
from lightning_cohort.tasks.replies import answer_text
from lightning_cohort.tasks.tool_settings import ToolSettings
from lightning_cohort.toolkit import fingerprint, validated


@validated
@dataclass(kw_only=True)
class CodeTask(ToolSettings, Task):
    """A Python program, with tests as in HumanEval, MBPP, CodeContests, APPS or LiveCodeBench.

    Args:
        instruction: Added after each question. Empty for none.
        sandbox: `none` runs programs with your own access to files and the network.
        time_limit: CPU seconds for all of a program's assertions, or for one input of its tests.
        memory_mb: The limit on a program's address space, at least 64.
        output_mb: The most that a program may print, return, or write to one file.
        workers: Programs run at once. Null is one for each CPU core.
    """

    instruction: str = "Explain your approach, and then give the whole program in one Python block."
    sandbox: Literal["bubblewrap", "none"] = "bubblewrap"
    time_limit: Annotated[float, Ge(0.1)] = 5.0
    memory_mb: Annotated[int, Ge(64)] = 1024
    output_mb: PositiveInt = 16
    workers: PositiveInt | None = None

    label_kind = "structured"

    def __post_init__(self) -> None:
        is_isolated = self.sandbox != "none"
        sandbox = Sandbox(is_isolated, self.time_limit, self.memory_mb << 20, self.output_mb << 20)
        sandbox.check("CodeTask", "sandbox")
        self._grader = Grader(sandbox)

    def prompt(self, problem: Problem) -> str:
        interface = self._interface(problem)
        return self._posed(problem.question, interface, interface.stub.startswith(problem.question))

    def prompt_template(self, examples: Sequence[Problem]) -> str | None:
        """A prompt that quotes its problem's tests or starter code has no template."""
        interface = self._interface(examples[0])
        names_a_function = interface.example or (interface.arguments and not interface.stdin)
        if interface.starter.strip() or (names_a_function and not interface.stub):
            return None
        is_stub = interface.stub.startswith(examples[0].question)
        return traced(lambda each: self._posed(each.question, interface, is_stub), examples[0])

    def _posed(self, question: str, interface: Interface, is_stub: bool) -> str:
        parts = [question]
        if interface.stub:
            if is_stub:  # Otherwise the question has words around the stub.
                parts = [f"Complete this function.\n\n```python\n{question}\n```"]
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
        if Answer.context_of(problem.answer, Tests):
            return problem.answer
        interface, expected = read_suite(problem)
        if expected is None:
            return None
        name = f"tests {fingerprint(interface.arguments or interface.stdin, expected)}"
        return Answer(name, Tests(name, interface, expected))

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
        return _answer(code or code_text.fenced_program(text, interface, finished=True), interface)

    def extract_unfinished(self, text: str, problem: Problem) -> str | None:
        interface = self._interface(problem)
        return _answer(code_text.fenced_program(text, interface, finished=False), interface)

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
        if tests := self._tests(Problem("", label)):
            program = Answer.context_of(answer, Program) or Program(answer, tests.interface)
            if (passed := self._grader.passes(program, tests)) is not None:
                return passed
        raise GradingError("the tests could not run")

    def agree(self, first: str, second: str) -> bool:
        one, other = Answer.context_of(first, Program), Answer.context_of(second, Program)
        if not (one and other and self._votes(first)):
            return False
        gives, outputs = self._grader.gives, self._grader.outputs
        return gives(one, outputs(other)) and gives(other, outputs(one))

    def pool(self, answers: Sequence[str | None]) -> Counter[str]:
        return super().pool([answer for answer in answers if answer and self._votes(answer)])

    def prepare(self, episodes: Sequence[Episode]) -> None:
        """Run each problem's distinct programs in parallel, and put the results in the answers."""
        work: dict[Program, Tests | None] = {}
        programs: dict[Turn, Program] = {}
        for episode in episodes:
            tests, distinct = self._tests(episode.problem), dict[str, Program]()
            for turn in episode.turns:
                if program := Answer.context_of(turn.answer, Program):
                    programs[turn] = distinct.setdefault(program.source, program)
            work |= dict.fromkeys(distinct.values(), tests)

        def run(program: Program, tests: Tests | None) -> Answer:
            self._grader.outputs(program)
            if tests:
                self._grader.passes(program, tests)
            return Answer(program.source, self._grader.with_results(program))

        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        with ThreadPoolExecutor(self.workers or cores) as pool:
            # Record each problem's inputs once. If that fails, `run` tries again and reports it.
            wait([pool.submit(self._grader.inputs, each) for each in {x.interface for x in work}])
            graded = dict(zip(work, pool.map(run, work, work.values()), strict=True))
        for turn, program in programs.items():
            turn.answer = graded[program]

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

    def _tests(self, problem: Problem) -> Tests | None:
        return Answer.context_of(self.label(problem), Tests)

    def _interface(self, problem: Problem) -> Interface:
        tests = Answer.context_of(problem.answer, Tests)
        return tests.interface if tests else read_suite(problem)[0]

    def _with_opened_fence(self, turn: Turn) -> Turn:
        return replace(turn, text=code_text.opened_fence(turn.prefill) + turn.text)

    def _outputs(self, answer: str) -> Outputs:
        program = Answer.context_of(answer, Program)
        return self._grader.outputs(program) if program else "no_inputs"

    def _votes(self, answer: str) -> bool:
        outputs = self._outputs(answer)
        return isinstance(outputs, list) and any(outputs)


def _answer(source: str | None, interface: Interface) -> Answer | None:
    return None if source is None else Answer(source, Program(source, interface))
