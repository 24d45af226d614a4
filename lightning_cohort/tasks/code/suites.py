"""A problem's tests, from the layouts of HumanEval, MBPP, CodeContests, APPS and LiveCodeBench."""

import ast
import json
import re
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from lightning_cohort.records import Problem, plain_name
from lightning_cohort.tasks.code import cases
from lightning_cohort.tasks.code.digests import value_digest
from lightning_cohort.tasks.code.names import share_names
from lightning_cohort.tasks.code.values import encode
from lightning_cohort.toolkit import CohortError, require

_STDIO = ("public_tests", "private_tests", "generated_tests")
_CASES = (cases.APPS, *cases.LIVECODEBENCH)
_TESTS = (*_STDIO, *_CASES, "test", "test_list")
_SECRET = (
    *_TESTS,
    *("challenge_test_list", "canonical_solution", "code", "solutions"),
    *("incorrect_solutions", "solution"),
)
_JSON_LABEL = re.compile(r'\s*(?:\{\s*"|\[\s*[{"])')
_INTERFACE = "code_interface"
# The graders of APPS and LiveCodeBench put common imports first, and starter code relies on them.
_MODULES = (
    "typing, string, re, datetime, collections, heapq, bisect, copy, math, random, statistics, "
    "itertools, functools, operator, io, sys, json, builtins"
)
_COMMON_IMPORTS = (
    "".join(f"from {name} import *\n" for name in _MODULES.split(", "))
    + f"import {_MODULES}\nsys.setrecursionlimit(50_000)"
)


@dataclass(frozen=True)
class Interface:
    """All that can be known of a problem's tests without their expected outputs.

    Attributes:
        names: What the program must define. With none, it reads stdin and writes stdout.
        stub: The signature and helpers that the question gives, which precede the program.
        setup: What runs before the tests.
        script: The tests with their comparisons removed, so that it only makes their calls.
        example: One of those calls.
        stdin: The inputs, where there are no names.
        arguments: Each call's encoded arguments, where the tests are data and not a script.
        starter: Code that the prompt shows, and that the program repeats and completes.
        imports: What runs before the program.
    """

    names: tuple[str, ...] = ()
    stub: str = ""
    setup: tuple[str, ...] = ()
    script: str = ""
    example: str = ""
    stdin: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()
    starter: str = ""
    imports: str = ""


@dataclass(frozen=True)
class Returns:
    """The digests of what a function must return. A program must match one list in full."""

    accepted: tuple[list[str], ...]


Expected = str | tuple[str, ...] | Returns | None
"""The source of function tests, or the output or result for each input, or nothing."""


def read_suite(problem: Problem) -> tuple[Interface, Expected]:
    try:
        return _read_suite(problem)
    except RecursionError:
        raise CohortError("its tests are nested too deeply. Simplify them.") from None


def _read_suite(problem: Problem) -> tuple[Interface, Expected]:
    fields = {key: value for key, value in problem.fields.items() if value not in (None, "")}
    if _INTERFACE in fields:
        return fields[_INTERFACE], None
    if problem.answer and _JSON_LABEL.match(problem.answer) and not fields.keys() & _TESTS:
        fields |= _tests_in_label(problem.answer)
        question = _code_in(problem.question, fields.get("entry_point"))
        return _read_suite(replace(problem, question=question, answer=None, fields=fields, row={}))
    if fields.keys() & _STDIO:
        return _with_cases(Interface(), _stdio(fields))
    entry = fields.get("entry_point")
    if "test_list" in fields:
        tests = "\n".join([fields.get("test_setup_code", ""), *_texts(fields, "test_list")])
    elif problem.fields.keys() & {"test", "test_list"}:
        tests = str(fields.get("test", ""))
    elif fields.keys() & _CASES and "assert" not in (problem.answer or ""):
        if typed := _with_numbers(problem):
            fields[cases.APPS] = typed
        interface = Interface(starter=str(fields.get("starter_code", "")), imports=_COMMON_IMPORTS)
        return _with_cases(interface, cases.read_cases(fields))
    elif problem.answer is not None:
        tests = problem.answer
    else:
        stub = _stub(problem.question, entry)
        starter = str(fields.get("starter_code", "")) if problem.fields.keys() & _CASES else ""
        return Interface((entry,) if entry else (), stub, starter=starter), None
    return _functions(problem.question, tests.replace("\r\n", "\n"), entry, fields)


def _with_numbers(problem: Problem) -> dict[str, Any] | None:
    """APPS's function tests from `Problem.row`, since fields have numbers as text."""
    cell = next((x for name, x in problem.row.items() if plain_name(name) == cases.APPS), None)
    return cell if isinstance(cell, dict) and cell.get("fn_name") else None


def _tests_in_label(label: str) -> dict[str, Any]:
    """verl's labels are inputs and outputs. CoMAS's are HumanEval's and MBPP's tests."""
    tests = cases.read_json(label, "its label")
    if columns := cases.in_columns(tests):
        return columns
    require(
        isinstance(tests, list)
        or ("test" in tests and isinstance(tests.get("entry_point", ""), str)),
        'its label must be a list of assertions, or like {"test": "...", "entry_point": "f"} or '
        '{"inputs": ["1 2"], "outputs": ["3"]}.',
    )
    return {"test_list": tests} if isinstance(tests, list) else tests


def _code_in(question: str, entry: str | None) -> str:
    """The longest run of paragraphs that is the beginning of the program."""
    start = re.search(r"(?m)^(?:from|import|def) ", question)
    paragraphs = question[start.start() :].split("\n\n")[:100] if start else []
    runs = ("\n\n".join(paragraphs[:end]) for end in range(len(paragraphs), 0, -1))
    return next((run for run in runs if _stub(run, entry)), question)


def without_expected(problem: Problem, interface: Interface) -> Problem:
    fields = {key: value for key, value in problem.fields.items() if key not in _SECRET}
    return replace(problem, answer=None, fields=fields | {_INTERFACE: interface})


def parse(source: str) -> ast.Module | None:
    with warnings.catch_warnings(), suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        warnings.simplefilter("ignore")
        return ast.parse(source)
    return None


def _stdio(fields: dict[str, Any]) -> cases.Cases:
    inputs, outputs = [], []
    for column in (name for name in _STDIO if name in fields):
        tests = _structured(fields[column])
        if isinstance(tests, list) and all(isinstance(test, dict) for test in tests):
            tests = {key: [t[key] for t in tests if key in t] for key in ("input", "output")}
        require(
            isinstance(tests, dict) and "input" in tests,
            f'{column} must be like {{"input": ["1 2"], "output": ["3"]}}.',
        )
        inputs += _texts(tests, "input")
        outputs += _texts(tests, "output")
    require(inputs, "its list of tests is empty, so any program would pass. Add one, or remove it.")
    return cases.Cases("", inputs, [outputs])


def _with_cases(interface: Interface, tests: cases.Cases) -> tuple[Interface, Expected]:
    inputs, outputs = tests.inputs, tests.outputs[0]
    require(
        len(outputs) in (0, len(inputs)),
        f"its tests have {len(inputs)} inputs and {len(outputs)} outputs. Give one for each.",
    )
    if not tests.function:
        return replace(interface, stdin=tuple(inputs)), tuple(outputs) or None
    arguments = tuple(json.dumps(encode(args)) for args in inputs)
    accepted = tuple([value_digest(x, as_json=True) for x in each] for each in tests.outputs)
    interface = replace(interface, names=(tests.function,), arguments=arguments)
    return interface, Returns(accepted) if outputs else None


def _functions(
    question: str, tests: str, entry: str | None, fields: dict[str, Any]
) -> tuple[Interface, Expected]:
    if (tree := parse(tests)) is None:
        raise CohortError("its tests are not valid Python. Correct them, or remove the row.")
    reference = (parse(str(fields.get("code", ""))) or ast.Module([], [])).body
    imports = [ast.unparse(n) for n in reference if isinstance(n, ast.Import | ast.ImportFrom)]
    imports += _texts(fields, "test_imports")
    stub = _stub(question, entry)
    before = parse("\n".join([stub, *imports])) or tree
    names, definitions = share_names(tree, before, reference, entry)
    called = set(names)
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    for node in [node for node in tree.body if isinstance(node, ast.FunctionDef)]:
        is_run_by_pytest = node.name.startswith("test") and not node.args.args
        if is_run_by_pytest and node.name not in used:
            tests += f"\n{node.name}()\n"
            tree.body += ast.parse(f"{node.name}()").body
        if node.name == "check" and node.args.args and entry:
            called.add(node.args.args[0].arg)
            tests += f"\ncheck({entry})\n"
            tree.body += ast.parse(f"check({entry})").body
    calls = _calls(tree, called)
    require(
        calls and any(isinstance(n, ast.Assert | ast.Raise) or _asserts(n) for n in ast.walk(tree)),
        "its tests are empty, or assert nothing about a function, so any program would pass. "
        "Give `test` with `entry_point`, or `test_list`, or `public_tests`. A function named like "
        "one of Python's own needs `entry_point` too.",
    )
    asserted = [c for n in ast.walk(tree) if isinstance(n, ast.Assert) for c in _calls(n, called)]
    example = ast.unparse((asserted or calls)[0])
    for name in called - set(names):
        example = example.replace(f"{name}(", f"{entry}(")
    setup = (*definitions, stub, *imports)
    script = ast.unparse(ast.fix_missing_locations(_CallsOnly(called).visit(tree)))
    return Interface(names, stub, setup, script, example), tests


class _CallsOnly(ast.NodeTransformer):
    """Replaces each assertion by the calls in it, so that no expected value is evaluated."""

    def __init__(self, names: set[str]) -> None:
        self._names = names

    def visit(self, node: ast.AST) -> Any:
        is_check = isinstance(node, ast.Expr) and _asserts(node.value)
        if not (is_check or isinstance(node, ast.Assert | ast.Raise)):
            return self.generic_visit(node)
        sources = [
            f"try: {ast.unparse(call)}\nexcept Exception: pass"
            for call in _calls(node, self._names)
        ]
        return ast.parse("\n".join(sources) or "pass").body


def _calls(node: ast.AST, names: set[str]) -> list[ast.Call]:
    """The outermost calls of those names, in order."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in names:
        return [node]
    return [call for child in ast.iter_child_nodes(node) for call in _calls(child, names)]


def _asserts(node: ast.AST) -> bool:
    """A call such as `np.testing.assert_allclose(...)`."""
    return isinstance(node, ast.Call) and "assert" in ast.unparse(node.func)


def _stub(question: str, entry: str | None) -> str:
    """The question, if it is the beginning of the program."""
    for source in (question, f"{question}\n    pass"):
        if (tree := parse(source)) and any(getattr(n, "name", "") == entry for n in tree.body):
            return source
    return ""


def _texts(fields: dict[str, Any], key: str) -> list[str]:
    value = _structured(fields.get(key) or [])
    require(
        isinstance(value, list) and all(isinstance(item, str) for item in value),
        f"{key} must be a list of texts.",
    )
    return value


def _structured(value: Any) -> Any:
    """Parse a CSV cell that holds a list or a mapping, as JSON or as a Python literal."""
    if isinstance(value, str):
        for read in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, RecursionError):
                return read(value)
    return value
