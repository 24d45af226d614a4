"""Tests that are pairs of an input and an output, in APPS, LiveCodeBench and verl's labels."""

import base64
import json
import pickletools
import re
import zlib
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from lightning_cohort.toolkit import CohortError, require

APPS = "input_output"
LIVECODEBENCH = ("public_test_cases", "private_test_cases")
_MAX_UNPACKED_MB = 512
_MAX_DIGITS = 100_000
_REMOVE = "Remove the row, or choose other rows with `filter`."


@dataclass(frozen=True)
class Cases:
    """A row's tests.

    Attributes:
        function: What is called with each input's arguments. Without one, inputs are for stdin.
        outputs: One list of expected outputs, or several if the row can be read in several ways.
    """

    function: str
    inputs: list[Any]
    outputs: list[list[Any]]


def read_cases(fields: dict[str, Any]) -> Cases:
    cases = _apps(fields[APPS]) if APPS in fields else _livecodebench(fields)
    if cases.function and cases.inputs:
        require(cases.function.isidentifier(), f"{cases.function[:40]!r} is no function's name.")
        if node := re.search(r"\b(?:ListNode|TreeNode)\b", str(fields.get("starter_code"))):
            raise CohortError(
                f"its tests call {cases.function} with or for a {node[0]}, which CodeTask cannot "
                f"build from a list. {_REMOVE}"
            )
    return cases


def in_columns(label: Any) -> dict[str, Any] | None:
    """A label's inputs and outputs, as APPS's or LiveCodeBench's column. None if it has none."""
    if isinstance(label, list) and label and all(isinstance(test, dict) for test in label):
        return {LIVECODEBENCH[0]: label}
    if not (isinstance(label, dict) and "inputs" in label):
        return None
    inputs, outputs = label["inputs"], label.get("outputs", "")
    require(
        isinstance(inputs, list) and isinstance(outputs, list),
        'its label must be like {"inputs": ["1 2"], "outputs": ["3"]}.',
    )
    if label.get("fn_name") and all(isinstance(text, str) for text in [*inputs, *outputs]):
        inputs = [*map(_arguments, inputs)]
        outputs = [read_json(text, "an expected result") for text in outputs]
    return {APPS: label | {"inputs": inputs, "outputs": outputs}}


def _apps(value: Any) -> Cases:
    tests = read_json(value, APPS)
    require(
        isinstance(tests, dict)
        and isinstance(tests.get("inputs"), list)
        and isinstance(tests.get("outputs", []), list),
        f'{APPS} must be like {{"inputs": ["1 2"], "outputs": ["3"]}}.',
    )
    inputs, outputs = tests["inputs"], tests.get("outputs", [])
    if not (function := str(tests.get("fn_name") or "")):
        return Cases("", [*map(_lines, inputs)], [[*map(_lines, outputs)]])
    require(
        all(isinstance(args, list) for args in inputs),
        f"with fn_name, each of its tests' inputs must be a list of arguments. {_REMOVE}",
    )
    readings = [outputs]
    # Some of APPS's sources put each result in a list, and the row does not say so.
    if all(isinstance(output, list) and len(output) == 1 for output in outputs):
        readings.append([output[0] for output in outputs])
    return Cases(function, [[*map(_with_int_keys, args)] for args in inputs], readings)


def _livecodebench(fields: dict[str, Any]) -> Cases:
    tests = []
    for column in (name for name in LIVECODEBENCH if name in fields):
        found = read_json(_unpacked(fields[column], column), column)
        require(
            isinstance(found, list)
            and all(isinstance(test, dict) for test in found)
            and all(isinstance(t.get(key), str) for t in found for key in ("input", "output")),
            f'{column} must be like [{{"input": "1 2", "output": "3", "testtype": "stdin"}}].',
        )
        tests += found
    require(tests, "its list of tests is empty, so any program would pass. Add one, or remove it.")
    kinds = sorted({str(test.get("testtype") or "stdin") for test in tests})
    if kinds == ["stdin"]:
        return Cases("", [test["input"] for test in tests], [[test["output"] for test in tests]])
    require(
        kinds == ["functional"],
        f"its tests have the testtype {' and '.join(kinds)[:80]}, and CodeTask runs a row whose "
        f"tests are all stdin or all functional. {_REMOVE}",
    )
    metadata = read_json(fields.get("metadata", {}), "metadata")
    require(
        isinstance(metadata, dict) and metadata.get("func_name"),
        'its functional tests name no function. Give metadata as {"func_name": "solve"}.',
    )
    inputs = [_arguments(test["input"]) for test in tests]
    outputs = [read_json(test["output"], "an expected result") for test in tests]
    return Cases(str(metadata["func_name"]), inputs, [outputs])


def _arguments(text: str) -> list[Any]:
    """Each line is one argument, as JSON."""
    return [read_json(line, "a test's argument") for line in text.split("\n") if line.strip()]


def _unpacked(value: Any, column: str) -> Any:
    """Private tests are base64 of zlib of a pickled string. The pickle is read, and never run."""
    if not isinstance(value, str) or value.lstrip().startswith(("[", "{")):
        return value
    with suppress(ValueError, zlib.error):
        stream = zlib.decompressobj()
        data = stream.decompress(base64.b64decode(value), _MAX_UNPACKED_MB << 20)
        require(
            not stream.unconsumed_tail, f"{column} unpacks to over {_MAX_UNPACKED_MB} MB. {_REMOVE}"
        )
        framing = ("PROTO", "FRAME", "MEMOIZE", "PUT", "BINPUT", "STOP")
        content = ((op.name, x) for op, x, _ in pickletools.genops(data) if op.name not in framing)
        name, text = next(content, ("", None))
        if "UNICODE" in name and next(content, None) is None:
            return text
    raise CohortError(
        f"{column} is neither JSON nor a compressed pickle of one JSON string. CodeTask loads no "
        "other pickle, since it could run code. Store the tests as JSON."
    )


def read_json(value: Any, where: str) -> Any:
    try:
        return json.loads(value, parse_int=_integer) if isinstance(value, str) else value
    except (ValueError, RecursionError) as error:
        raise CohortError(f"{where} is not valid JSON ({error}). Correct it.") from None


def _integer(digits: str) -> int:
    """APPS has numbers longer than the 4,300 digits that `int` reads."""
    if len(digits) > _MAX_DIGITS:
        raise ValueError(f"a number has over {_MAX_DIGITS:,} digits")
    return int(digits) if len(digits) < 600 else int(Decimal(digits))


def _lines(value: Any) -> str:
    """APPS gives some texts as a list of lines."""
    lines = value if isinstance(value, list) else [value]
    require(
        all(isinstance(line, str | int | float) for line in lines),
        f"without fn_name, each of its tests must be text or a list of lines. {_REMOVE}",
    )
    return "\n".join(str(Decimal(line) if type(line) is int else line) for line in lines)


def _with_int_keys(value: Any) -> Any:
    """Restore an argument's integer keys, which JSON turned into text."""
    if isinstance(value, dict) and all(re.fullmatch(r"0|-?[1-9]\d{0,17}", str(k)) for k in value):
        return {int(key): item for key, item in value.items()}
    return value
