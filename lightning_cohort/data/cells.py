"""Convert one cell of a row to text, a label or images."""

import base64
import json
import math
import os
import re
from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from PIL import Image

from lightning_cohort.core.errors import CohortError
from lightning_cohort.core.images import as_png
from lightning_cohort.core.literals import parsed_cell
from lightning_cohort.data.typed_values import AsTyped, with_values
from lightning_cohort.records import VERL_LABEL, StructuredLabel

COMMA_NUMBER = re.compile(r"(?!-?[1-9]\d{0,2},\d{3}\Z)-?\d[\d.\s]{0,30},\d+")
_HOLDERS = ("bytes", "path", "image", "image_url", "url")
_MAX_DEPTH = 100
NESTED = (list, dict)  # `list | dict` would build a union for each cell that is tested.
_NOT_TEXT = (*NESTED, bytes)
_STRUCTURE = re.compile(r"""\s*(\[\s*\{(?=.*content)(?=.*role)|\{(?=.*ground_truth))""", re.DOTALL)
_GSM8K_ENDING = re.compile(r"(?:^|\s)####[ \t]*([^\n]+)\Z")


def is_filled(cell: Any) -> bool:
    if isinstance(cell, str):
        return bool(cell.strip())
    if isinstance(cell, float):
        return not math.isnan(cell)
    return bool(cell) if isinstance(cell, list | dict) else cell is not None


def as_text(value: Any, where: str, column: str) -> str | None:
    if isinstance(value, _NOT_TEXT):
        raise CohortError(
            f"{where} has a {type(value).__name__} under '{column}', where text is needed. Name "
            "another column under `columns`, or convert this one."
        )
    if value is None or value != value:  # Parquet's missing numbers are NaN.
        return None
    text = str(value).replace("\r\n", "\n").strip()
    if not text.isascii() and re.search("[\ud800-\udfff]", text):
        raise CohortError(
            f"{where} has half of a character under '{column}'. Correct its \\u escape."
        )
    return text or None


def as_template_text(value: Any, where: str, column: str) -> str:
    """A cell as a question template shows it. A list becomes [3, 25] or ["oak", "tin"]."""
    if not isinstance(value, list):
        return as_text(value, where, column) or ""
    texts = [as_template_text(item, where, column) for item in value]
    quotes = ['"' if isinstance(item, str) else "" for item in with_values(value)]
    items = (f"{quote}{text}{quote}" for text, quote in zip(texts, quotes, strict=True))
    return f"[{', '.join(items)}]"


def parsed_structure(cell: Any) -> Any:
    """Parse a chat or verl's label that was saved as text, in JSON or in pandas' Python syntax.

    Any other cell is returned unchanged.
    """
    return parsed_cell(cell) if isinstance(cell, str) and _STRUCTURE.match(cell) else cell


def label_cell(row: Mapping[str, Any], column: str) -> Any:
    """The cell of `column`. For verl's `reward_model` column, the `ground_truth` inside it."""
    cell = row.get(column)
    if column != VERL_LABEL:
        return cell
    return cell.get("ground_truth") if isinstance(cell, dict) else None


def final_answer(label: str) -> str:
    """The text after GSM8K's #### mark, or else the whole label. A JSON label is never cut."""
    if "####" not in label or label.startswith(('{"', '["')):
        return label
    ending = _GSM8K_ENDING.search(label)
    return ending[1] if ending else label


def as_label(value: Any, where: str, column: str) -> str | None:
    """A cell as a label. A list of one answer, as in OlympiadBench, becomes that answer."""
    if isinstance(value, list | tuple) and len(value) <= 1:
        value = value[0] if value else None
    if isinstance(value, dict) and value.keys() >= {"inputs", "outputs"}:
        value = with_values(value)  # The numbers in verl's tests are a function's arguments.
    if isinstance(value, list | tuple | dict):
        return StructuredLabel(json.dumps(value, ensure_ascii=False, default=str))
    return value if isinstance(value, StructuredLabel) else as_text(value, where, column)


def holds_label(cell: Any, label: Any) -> bool:
    """Whether the label was read from the cell, as 18 is from "So it is 18. #### 18"."""
    if isinstance(cell, list | dict) or label is None:
        return as_label(cell, "", "") == label or str(label) in str(cell)
    if isinstance(cell, int | float):
        return cell == with_values(AsTyped(label))
    text = str(as_text(cell, "", ""))
    return str(label) in (text, text.rpartition("####")[2].strip())


def as_images(value: Any, folder: Path) -> tuple[str | bytes, ...]:
    """A cell's images, as paths or bytes. The start-up checks try to open them."""
    if isinstance(value, list | tuple):
        return tuple(image for item in value for image in as_images(item, folder))
    if isinstance(value, dict):  # `datasets`, verl and chat messages wrap an image in a dict.
        return as_images(next(filter(None, map(value.get, _HOLDERS)), None), folder)
    if isinstance(value, Image.Image):
        return (as_png(value.convert("RGBA")),)
    if isinstance(value, str) and value.startswith("data:"):
        try:
            return (base64.b64decode(value.partition(",")[2]),)
        except ValueError:
            return (b"broken",)
    if isinstance(value, str | os.PathLike) and str(value).strip():
        return (str(folder / Path(str(value).strip()).expanduser()),)
    return (value,) if isinstance(value, bytes) else ()


def require_shallow(row: dict[str, Any], where: str) -> None:
    level: Iterable[Any] = row.values()
    for _ in range(_MAX_DEPTH):
        nested = [x for x in level if isinstance(x, NESTED)]
        if not nested:
            return
        level = chain.from_iterable(x.values() if isinstance(x, dict) else x for x in nested)
    raise CohortError(f"{where} is nested too deeply: over {_MAX_DEPTH} levels.")
