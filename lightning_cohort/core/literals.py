"""Lists and mappings that a spreadsheet holds as text."""

import ast
import json
import re
from contextlib import suppress
from typing import Any


def parsed_cell(cell: Any) -> Any:
    """Parse a list or a mapping that was saved as JSON or by pandas. Return any other cell."""
    if not (isinstance(cell, str) and cell.lstrip().startswith(("[", "{"))):
        return cell
    with_commas = re.sub(r"(?<=\})\s*\n\s*(?=\{)", ", ", cell.strip())  # numpy omits commas.
    for parse in (json.loads, _python_value):
        with suppress(ValueError, SyntaxError, RecursionError, TypeError):
            return parse(with_commas)
    return cell


class _WithoutArrays(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> Any:
        is_array = getattr(node.func, "id", "") == "array" and node.args
        return self.visit(node.args[0]) if is_array else node


def _python_value(text: str) -> Any:
    """pandas writes a Parquet file's inner lists as `array([...], dtype=object)`."""
    return ast.literal_eval(_WithoutArrays().visit(ast.parse(text, mode="eval")))
