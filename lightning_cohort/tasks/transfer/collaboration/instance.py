"""What each kind of puzzle provides, and what their generators share."""

import random
import re
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

NAMES = (
    *("Ada", "Ben", "Cleo", "Dev", "Eva", "Finn", "Gia"),
    *("Hugo", "Ines", "Jon", "Kai", "Lena", "Milo", "Nora"),
)


class Instance(NamedTuple):
    """A kind's `generate` makes one. Neither view's lines settle the answer, and both together do.

    The kind's `read` turns the text of an answer into a list, which is empty if it is unreadable,
    and its `score` compares that with `truth`.
    """

    question: str
    views: list[list[str]]
    truth: Any


def dealt(rng: random.Random, facts: Sequence[str]) -> list[list[str]]:
    shuffled = rng.sample(facts, len(facts))
    return [shuffled[::2], shuffled[1::2]]


def mentioned(text: str, words: Sequence[str]) -> list[str]:
    """Each mention of one of the words, in order, in the words' own spelling."""
    spelling = {word.lower(): word for word in words}
    return [spelling[word] for word in re.findall(r"[a-z]+", text.lower()) if word in spelling]


def share_right(answer: list[Any], truth: Sequence[Any]) -> float:
    return fmean(given == right for given, right in zip(answer, truth, strict=True))
