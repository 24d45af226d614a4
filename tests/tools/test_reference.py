"""The generator of docs/reference.md."""

from dataclasses import dataclass, field
from typing import Literal

import pytest

from tools.reference import Key, UndocumentedKeyError, keys_of


@dataclass
class Part:
    """A part.

    Args:
        names: `<a>` is code, and <b> is
            text. See docs/data.md#sources.
    """

    names: list[str] = field(default_factory=list)


def test_a_key_has_its_default_its_choices_and_its_meaning():
    def make(size: int, mode: Literal["a", "b"] | None = "b", part: Part | None = None):
        """Make it.

        Args:
            size: How many.
            mode: Which.
            part: A part.
        """

    assert keys_of(make) == [
        Key("size", "required", "How many."),
        Key("mode", "`b` (or `a`)", "Which."),
        Key(
            "part.names",
            "`[]`",
            "`<a>` is code, and &lt;b> is text. See [data.md](data.md#sources).",
        ),
    ]


def test_a_key_with_no_entry_is_refused():
    @dataclass
    class Larger(Part):
        """A part with one more key."""

        width: int = 1

    with pytest.raises(UndocumentedKeyError, match="Larger: describe `width`"):
        keys_of(Larger)
