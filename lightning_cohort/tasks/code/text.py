"""Find the program in a reply."""

import ast
import re
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from lightning_cohort.tasks.code.suites import Interface, parse
from lightning_cohort.tasks.withholding import mask, unless_all_masked

# The possessive quantifiers (`*+`, `++`) never backtrack, which keeps long runs of spaces linear.
_OPENING = re.compile(
    r"```(?:[ \t]*+(?P<language>[\w+#-]++))?(?:[ \t]++\w++=[^\n`]*+|[ \t]*+)\r?\n"
)
_TO_FENCE = re.compile(r".*?(?=```|\Z)", re.DOTALL)
_LONG_STRING = r'"{3}(?:\\.|(?!"{3}).)*+"{3}' r"|'{3}(?:\\.|(?!'{3}).)*+'{3}"
_SHORT_STRING = r'"(?:\\.|[^"\n])*+"' r"|'(?:\\.|[^'\n])*+'"


def _python_to_fence(comment: str) -> re.Pattern[str]:
    """Python up to a fence outside its strings and comments. It fails if a long string is open."""
    return re.compile(
        rf"""(?>(?:{_LONG_STRING}|(?!"{{3}}|'{{3}})"""
        rf"(?:{_SHORT_STRING}|{comment}|\\[^`]|(?!```).))*)(?=```|\Z)",
        re.DOTALL,
    )


_PYTHON_TO_FENCE = _python_to_fence(r"#[^\n]*+")
# A block with no language may be a grid, whose last row has a "#" and then the closing fence.
_UNLABELLED_TO_FENCE = _python_to_fence(r"#(?:(?!```[ \t\r]*+(?:\n|\Z))[^\n])*+")
_PYTHON = ("", "py", "python", "python3")
_ONLY_IMPORTS = re.compile(r"(?:\s*+(?:import|from) [^\n]++\n)++\s*+")
_F_PREFIX = re.compile(r"""\b(r?)f(r?)(?=['"])""", re.IGNORECASE)
_READS_INPUT = r"\binput\s*\(|\bstdin\b|\bopen\(0"
_BARE_CODE = re.compile(
    r"(?:\A\n*[ \t]{2}|^(?:def |class |import |from \w+ import )).*(?:\n(?:[ \t].*)?$)*",
    re.MULTILINE,
)


class _Block(NamedTuple):
    span: tuple[int, int]
    language: str
    code: str
    is_closed: bool


def opened_fence(prefill: str) -> str:
    """The end of a prefill from a code fence that it leaves open: the start of the program."""
    return "```" + prefill.rpartition("```")[2] if prefill.count("```") % 2 else ""


def python_blocks(text: str) -> list[str]:
    """The code in each closed fence. A fence with no language counts only if it calls print."""
    closed = (block for block in _python_fences(text) if block.is_closed)
    return [block.code for block in closed if block.language or "print(" in block.code]


def _blocks(text: str) -> Iterator[_Block]:
    """The fenced blocks. After an unclosed triple quote, quotes no longer hide a fence."""
    position, trusts_quotes = 0, True
    while opening := _OPENING.search(text, position):
        language = (opening["language"] or "").lower()
        code = None
        if trusts_quotes and language in _PYTHON:
            pattern = _PYTHON_TO_FENCE if language else _UNLABELLED_TO_FENCE
            code = pattern.match(text, opening.end())
            trusts_quotes = code is not None
        code = code or _TO_FENCE.match(text, opening.end())
        assert code
        position = min(code.end() + len("```"), len(text))
        yield _Block((opening.start(), position), language, code[0], code.end() < len(text))


def _python_fences(text: str) -> list[_Block]:
    return [block for block in _blocks(text) if block.language in _PYTHON and block.code.strip()]


def fenced_program(text: str, interface: Interface, finished: bool) -> str | None:
    """The last Python block that defines the function or reads stdin, and not an example."""
    blocks = _python_fences(text)
    pattern = _definition(interface) if interface.names else r"(?m)^(?:def|class) "
    pattern = _READS_INPUT if interface.stdin else pattern
    chosen = ([block for block in blocks if re.search(pattern, block.code)] or blocks)[-1:]
    if not chosen or not (finished or chosen[0].is_closed):
        return None
    earlier = (block.code for block in blocks if block.span < chosen[0].span)
    imports = [code for code in earlier if _ONLY_IMPORTS.fullmatch(code)]
    return "".join([*imports, chosen[0].code])


def bare_program(text: str, interface: Interface) -> str | None:
    """The whole reply, if it is Python and more than a word or a number."""
    source = sources(text, interface)[-1]
    if source.count("{") > 1000:  # Python parses an f-string's fields in quadratic time.
        source = _F_PREFIX.sub(r"\1\2", source)
    tree = parse(source)
    plain = tree is None or all(
        isinstance(node, ast.Expr) and not isinstance(node.value, ast.Call) for node in tree.body
    )
    return None if plain else text


def sources(program: str, interface: Interface) -> list[str]:
    """What to run, in order. An indented body completes the question's function."""
    indented = program.lstrip("\n").startswith((" ", "\t"))
    if interface.stub and indented and not re.search(_definition(interface), program):
        return [f"{interface.stub}\n{program}"]
    return [interface.imports, interface.stub, textwrap.dedent(program)]


def without_programs(text: str) -> str:
    text = mask(text, [block.span for block in _blocks(text)])
    return unless_all_masked(mask(text, [code.span() for code in _BARE_CODE.finditer(text)]))


def _definition(interface: Interface) -> str:
    return rf"\b(?:def|class)\s+(?:{'|'.join(map(re.escape, interface.names))})\b"
