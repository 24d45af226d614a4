"""Read a row's documents, in HotpotQA's layout or the plain one, and deal them to the agents."""

import random
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from lightning_cohort.records import Problem
from lightning_cohort.tasks.documents.sentences import Source, sentences_in, unwrapped
from lightning_cohort.toolkit import CohortError, parsed_cell, require

_NUMBERED = re.compile(r"documents?_?(\d+)")
_PLAIN = (
    'a column documents, like [["a text of Agent 1", "another"], ["a text of Agent 2"]], or the '
    "columns documents_1, documents_2 and so on"
)


class Document(NamedTuple):
    """`sentences` joined are its text. `supporting` are those that the answer needs, if known."""

    title: str
    sentences: Sequence[str]
    supporting: Sequence[str] = ()

    def __str__(self) -> str:
        return str(Source(self.title, "".join(self.sentences)))

    @property
    def sources(self) -> list[Source]:
        texts = [text.strip() for text in self.sentences if text.strip()]
        return [Source(self.title, text, texts[0] if n else "") for n, text in enumerate(texts)]


def plain_hands(problem: Problem) -> list[list[Document]] | None:
    """Each agent's documents, if the row says who holds which. None for HotpotQA's layout."""
    fields = problem.fields
    numbered = {int(m[1]): fields[m[0]] for m in map(_NUMBERED.fullmatch, fields) if m}
    if (hands := parsed_cell(fields.get("documents"))) is None and numbered:
        hands = [parsed_cell(numbered[number]) for number in sorted(numbered)]
    if hands is None:
        require(
            "context" in fields or "supporting_facts" in fields,
            f"SplitQATask needs {_PLAIN}, or HotpotQA's columns context and supporting_facts.",
        )
        return None
    require(isinstance(hands, list), f"SplitQATask needs {_PLAIN}.")
    needed = [
        fact
        for fact in _listed(parsed_cell(fields.get("supporting_facts")))
        if isinstance(fact, str)
    ]
    for number, hand in enumerate(hands, 1):
        require(_listed(hand), f"it has no document for Agent {number}. Fill in or remove the row.")
    dealt = [[_document(given, needed) for given in _listed(hand)] for hand in hands]
    found = {fact for hand in dealt for document in hand for fact in document.supporting}
    for fact in needed:
        require(
            fact in found,
            f"its supporting fact '{fact[:60]}' is in no document. Copy it from one word for word, "
            "or remove the column supporting_facts.",
        )
    return dealt


def dealt_hands(
    problem: Problem, agents: int, distractors_apart: bool, rng: random.Random
) -> list[list[Document]]:
    """HotpotQA's documents, dealt so that no agent holds all the supporting ones."""
    documents, supporting = _documents(problem), _supporting(problem)
    require(
        len(supporting) >= 2,
        "its context holds fewer than two supporting documents, so they cannot be split. Use "
        "HotpotQA's `distractor` config.",
    )
    titles = sorted(rng.sample(list(documents), len(documents)), key=supporting.__contains__)
    hands = [titles[agent::agents] for agent in range(agents)]
    if distractors_apart:
        rest, others = titles[: -len(supporting)], agents - 2
        hands = [[*supporting][agent::2] for agent in range(2)]
        hands += [rest[agent::others] for agent in range(others)]
    else:
        hands = rng.sample(hands, len(hands))
    return [
        [Document(t, documents[t], supporting.get(t, ())) for t in rng.sample(hand, len(hand))]
        for hand in hands
    ]


def is_fit_to_split(problem: Problem) -> bool:
    """The paper's test: two supporting documents, and no distractor that spells the answer."""
    documents, supporting = _documents(problem), _supporting(problem)
    answer = re.compile(rf"(?i)(?<!\w){re.escape(problem.answer or '')}(?!\w)")
    distractors = (f"{t}: {''.join(text)}" for t, text in documents.items() if t not in supporting)
    return len(supporting) == 2 and not any(map(answer.search, distractors))


def _document(given: Any, needed: Sequence[str]) -> Document:
    title, text = "", given
    if isinstance(given, dict):
        title, text = str(given.get("title") or ""), given.get("text")
    require(
        isinstance(text, str),
        f'it has the document {str(given)[:60]}. Give a text, or {{"title": ..., "text": ...}}.',
    )
    starts = [0, *(sentence.start for sentence in sentences_in(unwrapped(text))[1:])]
    sentences = [text[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]
    words = " ".join(text.split())
    return Document(title, sentences, [fact for fact in needed if " ".join(fact.split()) in words])


def _listed(cell: Any) -> list[Any]:
    entries = cell if isinstance(cell, list) else [cell]
    return [each for each in entries if each is not None and str(each).strip()]


def _documents(problem: Problem) -> dict[str, list[str]]:
    return dict(_pairs(problem, "context", "sentences"))


def _supporting(problem: Problem) -> dict[str, list[str]]:
    """The supporting sentences, by title. A few rows number a sentence that does not exist."""
    documents, found = _documents(problem), dict[str, list[str]]()
    for title, number in _pairs(problem, "supporting_facts", "sent_id"):
        if title in documents:
            found.setdefault(title, []).extend(
                s for n, s in enumerate(documents[title]) if str(n) == str(number)
            )
    return found


def _pairs(problem: Problem, name: str, second: str) -> list[tuple[str, Any]]:
    """A column as pairs. The hub's copy has a mapping of lists, and the authors' has pairs."""
    value = parsed_cell(problem.fields.get(name))
    try:
        pairs = zip(value["title"], value[second], strict=True) if "title" in value else value
        return [(str(title), other) for title, other in pairs]
    except (KeyError, TypeError, ValueError):
        raise CohortError(
            f'SplitQATask needs the column {name}, like {{"title": [...], "{second}": [...]}}.'
        ) from None
