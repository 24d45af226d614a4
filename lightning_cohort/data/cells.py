"""One cell of a row as text, images or a chat."""

import base64
import os
import re
from pathlib import Path
from typing import Any

from PIL import Image

from lightning_cohort.core.errors import CohortError
from lightning_cohort.core.images import as_png

COMMA_NUMBER = re.compile(r"(?!-?[1-9]\d{0,2},\d{3}\Z)-?\d[\d.\s]{0,30},\d+")
_HOLDERS = ("bytes", "path", "image", "image_url", "url")
_MAX_DEPTH = 100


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


def from_chat(value: Any, where: str, column: str) -> tuple[Any, str | None]:
    """The question and the system message, from a list of messages as TRL and verl have it."""
    if not (isinstance(value, list) and value and all(isinstance(m, dict) for m in value)):
        return value, None
    roles = [message.get("role") for message in value]
    if roles not in (["user"], ["system", "user"]):
        raise CohortError(
            f"{where} has the roles {', '.join(map(str, roles))} under '{column}'. A problem is "
            "one user message, with or without a system message before it."
        )
    *system, question = (_content(message.get("content")) for message in value)
    return question, as_text(system[0], where, column) if system else None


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
