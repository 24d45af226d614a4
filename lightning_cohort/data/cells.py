"""One cell of a row as text, images or a chat."""

import base64
import json
import os
import re
from pathlib import Path
from typing import Any

from PIL import Image

from lightning_cohort.core.errors import CohortError, require
from lightning_cohort.core.images import as_png
from lightning_cohort.data.typed_values import AsTyped, with_values
from lightning_cohort.records import Message, StructuredLabel

COMMA_NUMBER = re.compile(r"(?!-?[1-9]\d{0,2},\d{3}\Z)-?\d[\d.\s]{0,30},\d+")
_HOLDERS = ("bytes", "path", "image", "image_url", "url")
_MAX_DEPTH = 100
_ROLES = ("system", "developer", "user", "assistant", "tool")


class CommaNumber(str):
    """A cell such as 2,5 in a table with semicolons, as spreadsheets with decimal commas write."""


class DateCell(str):
    """A date or time in a workbook. Excel makes one of a fraction such as 1/2, too."""


def as_text(value: Any, where: str, column: str) -> str | None:
    if isinstance(value, list | dict | bytes):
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


def as_label(value: Any, where: str, column: str) -> str | None:
    """A list of one answer is that answer, as in OlympiadBench."""
    if isinstance(value, list | tuple) and len(value) <= 1:
        value = value[0] if value else None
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
    """Paths or bytes. Whether they open is checked later, if any policy can see."""
    if isinstance(value, list | tuple):
        return tuple(image for item in value for image in as_images(item, folder))
    if isinstance(value, dict):  # As `datasets`, verl and chat messages hold one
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


def from_chat(value: Any, where: str, column: str) -> tuple[Any, str | None, list[Message]]:
    """The question, the system message and the history, from messages as TRL and verl have them."""
    if not (isinstance(value, list) and value and all(isinstance(m, dict) for m in value)):
        return value, None, []
    *earlier, last = value
    history = as_history(earlier, where, column)
    require(
        last.get("role") == "user",
        f"{where} ends with the role {last.get('role')} under '{column}'. A prompt ends with a "
        "user message, which the policy then answers. Remove what follows that.",
    )
    has_system = history and history[0]["role"] == "system"
    system = (history.pop(0)["content"] or None) if has_system else None
    return _content(last.get("content")), system, history


def as_history(messages: Any, where: str, column: str) -> list[Message]:
    """Arrow gives each message every key that any has, so those that are None are left out."""
    for message in messages:
        require(
            isinstance(message, dict) and message.get("role") in _ROLES,
            f"{where} has the message {str(message)[:60]} under '{column}'. Each needs a "
            f"`content`, and a `role` that is one of {', '.join(_ROLES)}.",
        )
    return [
        {key: value for key, value in message.items() if value is not None}
        | {"content": as_text(_content(message.get("content")), where, column) or ""}
        for message in messages
    ]


def _content(content: Any) -> Any:
    if isinstance(content, list) and all(isinstance(part, dict) for part in content):
        return "".join(
            "<image>" if "image" in str(p.get("type")) else str(p.get("text") or "")
            for p in content
        )
    return content


def require_shallow(row: dict[str, Any], where: str) -> None:
    level: list[Any] = [row]
    for _ in range(_MAX_DEPTH):
        inner = (x.values() if isinstance(x, dict) else x for x in level)
        if not (level := [x for part in inner for x in part if isinstance(x, list | dict)]):
            return
    raise CohortError(f"{where} is nested too deeply: over {_MAX_DEPTH} levels.")
