"""Lists and mappings that a spreadsheet holds as text."""

import ast
import io
import json
import tokenize
from contextlib import suppress
from typing import Any


def parsed_cell(cell: Any) -> Any:
    """Parse a list or a mapping that was saved as JSON or by pandas. Return any other cell."""
    if not (isinstance(cell, str) and cell.lstrip().startswith(("[", "{"))):
        return cell
    for parse in (json.loads, _python_value):
        with suppress(ValueError, SyntaxError, RecursionError, TypeError, tokenize.TokenError):
            value = parse(cell.strip())
            return value if isinstance(value, list | dict) else cell
    return cell


class _WithoutArrays(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> Any:
        is_array = getattr(node.func, "id", "") in ("array", "list") and node.args
        return self.visit(node.args[0]) if is_array else node


def _python_value(text: str) -> Any:
    """pandas writes a Parquet file's inner lists as `array([...], dtype=object)` or `list([...])`.

    numpy omits the commas between a list's entries, so they are put back.
    """
    parts, follows_value = [], False
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        if token.string.strip():
            is_word = token.type != tokenize.OP
            if follows_value and (is_word or token.string in "[{"):
                parts.append(",")
            parts.append(token.string)
            follows_value = is_word or token.string in ")]}"
    return ast.literal_eval(_WithoutArrays().visit(ast.parse(" ".join(parts), mode="eval")))
