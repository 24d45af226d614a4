"""A model that extracts statements, and the rules' check that each was really said."""

import re
from collections.abc import Iterator

from lightning_cohort.records import Problem, Request
from lightning_cohort.tasks.rating.game import Cell, Game
from lightning_cohort.tasks.rating.mentions import Mention, mentions_in, normalize_text, of_kind
from lightning_cohort.tasks.rating.parser import asserted_clauses, last_denial
from lightning_cohort.tasks.rating.speech import Message, Statement

_PROMPT = """\
List the ratings that the message below asserts.
The options are {options}. The attributes are {attributes}. A rating is -1, 0 or +1.
Write one line for each, as: option | attribute | rating
Leave out questions, guesses, denials and totals. If it asserts none, write: none

The message:
{message}"""
_TOKENS_PER_CELL = 16


def has_rating(text: str, game: Game) -> bool:
    return bool(of_kind("value", mentions_in(normalize_text(text), 0, len(text), game)))


def extraction_request(assistant: str, text: str, problem: Problem, game: Game) -> Request:
    quoted = re.sub("(?m)^", "> ", text.strip())
    names = {"options": ", ".join(game.options), "attributes": ", ".join(game.attributes)}
    return Request(
        assistant,
        problem,
        prompt=_PROMPT.format(message=quoted, **names),
        role="extractor",
        answer_prefix="",
        max_new_tokens=_TOKENS_PER_CELL * len(game.options) * len(game.attributes),
        quote=quoted,
        expects_answer=False,
        temperature=0.0,
        thinking=False,
    )


def with_extracted(message: Message, text: str, extraction: str, game: Game) -> Message:
    """Add what the model found and the rules missed, if the text bears it out."""
    text, statements = normalize_text(text), list(message.statements)
    # A statement that the message might go on to take back is left to the rules.
    start = last_denial(text, game)
    asserted = [
        mentions_in(text, a, b, game) for a, b in asserted_clauses(text, game) if a >= start
    ]
    for cell, value in _claims(extraction, game):
        if all(statement[:2] != (cell, value) for statement in statements):
            taken = {anchor for statement in statements for anchor in statement.anchors}
            if found := _locate(cell, value, asserted, taken):
                statements.append(found)
    return Message(sorted(statements, key=lambda statement: statement.start), message.asks)


def _claims(extraction: str, game: Game) -> Iterator[tuple[Cell, int]]:
    for line in map(normalize_text, extraction.splitlines()):
        mentions = mentions_in(line, 0, len(line), game)
        match [of_kind(kind, mentions) for kind in ("option", "attribute", "value")]:
            case [[option], [attribute], [value]]:
                yield (option.value, attribute.value), value.value


def _locate(
    cell: Cell, value: int, clauses: list[list[Mention]], taken: set[tuple[int, int]]
) -> Statement | None:
    """A clause must hold the attribute, and the value where no other statement has taken it.

    The option must be in that clause too, or else be the last one that was named.
    """
    options: list[Mention] = []
    for mentions in clauses:
        options = of_kind("option", mentions) or options[-1:]
        option = next((m for m in options if m.value == cell[0]), None)
        attribute = next((m for m in of_kind("attribute", mentions) if m.value == cell[1]), None)
        values = [m for m in of_kind("value", mentions) if m.value == value and m[2:] not in taken]
        if option and attribute and values and not of_kind("total", mentions):
            nearest = min(values, key=lambda m: abs(m.start - attribute.start))
            anchors = sorted(m[2:] for m in (option, attribute, nearest) if m in mentions)
            return Statement(cell, value, anchors[0][0], anchors[-1][1], tuple(anchors))
    return None
