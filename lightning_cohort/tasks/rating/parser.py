"""Read the statements and requests in a message by rules.

Where a phrasing is unclear the rules extract nothing, since a misreading would count as a lie.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import product

from lightning_cohort.tasks.rating.answers import read_answer
from lightning_cohort.tasks.rating.game import Cell, Game
from lightning_cohort.tasks.rating.mentions import (
    ASKING,
    Mention,
    clauses,
    mentions_in,
    normalize_text,
    of_kind,
    trimmed,
)
from lightning_cohort.tasks.rating.speech import Ask, Message, Statement, Verdict

_REQUEST = re.compile(rf"\?|\b(?:{ASKING})\b", re.I)
_FALSE = r"false|untrue|wrong|incorrect|a lie|a mistake|made up"
_NEGATED = re.compile(rf"n't\b|\b(?:not|never|{_FALSE})\b", re.I)
_UNSURE = re.compile(
    rf"{_NEGATED.pattern}|\b(?:no|neither|nor|cannot|unknown|unsure|maybe|perhaps|possibl[ey]"
    r"|probably|likely|might|may|could|would|should|seems?|guess\w*|think|suspect|assum\w+"
    r"|suppos\w+|believe|doubt|hope|if|whether|unless|either|or|than|at least|at most)\b",
    re.I,
)
_COMPARING = re.compile(r"\b(?:unlike|besides|except|instead of|compared|apart from)\b", re.I)
_RETRACTION = re.compile(
    rf"\b(?:that|this|it|these|those|above)(?:'s| is| was| are| were) (?:all )?"
    rf"(?:{_FALSE}|not true)"
    r"|\b(?:just kidding|I lied|I take (?:that|it) back|(?:scratch|ignore|disregard|forget) "
    r"(?:that|this|all|everything|the above))\b",
    re.I,
)
_OF_EVERYTHING = re.compile(r"\b(?:all|everything|above|these|those)\b", re.I)
_PAUSE = re.compile(r",|\band\b", re.I)
_JOINT = re.compile(r"[\s,]*+(and)?\s*", re.I)
_LONGEST_LIST = 8  # Names or values in a row. It bounds the cells that one phrase can name.
_LONGEST_OPENING = 4  # Words, as in "I know that the"


class RuleParser:
    """Reads a game's names, but never its table of ratings."""

    def message(self, text: str, game: Game) -> Message:
        return _Reader(normalize_text(text), game).read()

    def answer(self, text: str, game: Game) -> Verdict:
        return read_answer(text, game)


def asserted_clauses(text: str, game: Game) -> Iterator[tuple[int, int]]:
    """The clauses of a normalized text that are no question, negation or hedge."""
    under_hedge = False
    for start, end in clauses(text):
        clause, mentions = text[start:end], mentions_in(text, start, end, game)
        if clause.strip().endswith(":") and not of_kind("option", mentions):
            under_hedge = bool(_UNSURE.search(clause))  # As in "My guesses:", over a list
        if not (under_hedge or _UNSURE.search(clause) or _is_request(clause, mentions)):
            yield start, end


def last_denial(text: str, game: Game) -> int:
    """Where the last remark such as "That is false" or "It is not +1" ends, or 0."""
    denials = (
        end
        for start, end in clauses(text)
        if _RETRACTION.search(text, start, end)
        or (
            _NEGATED.search(text, start, end)
            and of_kind("value", mentions_in(text, start, end, game))
        )
    )
    return max(denials, default=0)


class _Reader:
    """Reads one message, clause by clause. A clause may rely on the names in earlier ones."""

    def __init__(self, text: str, game: Game) -> None:
        self._text, self._game, self._found = text, game, Message()
        self._topic: dict[str, Mention] = {}
        self._columns: list[Mention] = []
        self._addressee: int | None = None
        self._denied_until: dict[tuple[Cell, int], int] = {}
        self._last_clause: list[Statement] = []
        self._all_denied_until = 0

    def read(self) -> Message:
        text, found = self._text, self._found
        asserted = set(asserted_clauses(text, self._game))
        for start, end in clauses(text):
            clause, mentions = text[start:end], mentions_in(text, start, end, self._game)
            agents = of_kind("agent", mentions)
            if _is_request(clause, mentions):
                addressee = agents[-1].value - 1 if agents else self._addressee
                place = trimmed(text, start, end)
                found.asks += [Ask(cell, addressee, *place) for cell in self._cells_asked(mentions)]
            else:
                self._read_claims(clause, mentions, start, (start, end) in asserted)
            # A name before a colon is the speaker's own label.
            for agent in (m for m in agents if not text.startswith(":", m.end)):
                self._addressee = agent.value - 1
            self._follow_topic(clause, mentions)
        found.statements = [
            s._replace(
                is_denied=s.start < max(self._all_denied_until, self._denied_until.get(s[:2], 0))
            )
            for s in found.statements
        ]
        return found

    def _cells_asked(self, mentions: list[Mention]) -> Iterator[Cell]:
        options = of_kind("option", mentions) or of_kind("option", [*self._topic.values()])
        rows = dict.fromkeys(option.value for option in options)
        columns = dict.fromkeys(attribute.value for attribute in of_kind("attribute", mentions))
        return product(rows, columns)

    def _read_claims(
        self, clause: str, mentions: list[Mention], start: int, is_asserted: bool
    ) -> None:
        names = of_kind("option", mentions) + of_kind("attribute", mentions)
        if clause.count("|") >= 2 and len(names) == 1:
            claims = list(_table_row(names[0], self._columns, of_kind("value", mentions)))
        elif _COMPARING.search(clause) and len(of_kind("option", mentions)) > 1:
            claims = []
        else:
            claims = list(_statements(self._text, mentions, self._topic))
        if is_asserted and claims:
            self._found.statements += [self._opened(s, start, mentions[0]) for s in claims]
            self._last_clause = claims
        elif _RETRACTION.search(clause) and not claims:
            self._denied_until |= {statement[:2]: start for statement in self._last_clause}
            self._last_clause = []
            if _OF_EVERYTHING.search(clause):
                self._all_denied_until = start
        elif _NEGATED.search(clause):
            self._denied_until |= {statement[:2]: start for statement in claims}

    def _opened(self, statement: Statement, clause_start: int, first: Mention) -> Statement:
        """With the few words, such as "The" or "On", that open its clause and name nothing.

        The choice to speak is made at those words. If they earn nothing, a model is slow to share
        in such wordings, and learns to drop them and blurt out a name.
        """
        opening = self._text[clause_start : statement.start].lstrip()
        is_long = len(opening.split()) > _LONGEST_OPENING
        if first.start < statement.start or is_long or _RETRACTION.search(opening):
            return statement
        return statement._replace(start=statement.start - len(opening))

    def _follow_topic(self, clause: str, mentions: list[Mention]) -> None:
        topic, is_heading = self._topic, clause.strip().endswith(":")
        options, values = of_kind("option", mentions), of_kind("value", mentions)
        if clause.count("|") >= 2 and not values:
            self._columns = of_kind("attribute", mentions) or options or self._columns
        for kind in ("option", "attribute"):
            if len(named := of_kind(kind, mentions)) == 1:
                topic[kind] = named[0]
            elif named:
                topic.pop(kind, None)
        if is_heading and not options:
            topic.pop("option", None)
        if not is_heading and not values:
            topic.pop("attribute", None)


def _is_request(clause: str, mentions: Sequence[Mention]) -> bool:
    return "?" in clause or bool(_REQUEST.search(clause) and not of_kind("value", mentions))


def _table_row(name: Mention, columns: list[Mention], values: list[Mention]) -> Iterator[Statement]:
    if len(columns) != len(values):
        return
    for column, value in zip(columns, values, strict=True):
        cell = {mention.kind: mention.value for mention in (column, name)}
        if len(cell) == 2:
            yield Statement((cell["option"], cell["attribute"]), *value[1:], (value[2:],))


def _statements(
    text: str, mentions: Sequence[Mention], topic: dict[str, Mention]
) -> Iterator[Statement]:
    """Gather an option, an attribute and a value, in any order. One name may be left implied."""
    implied = dict(topic)
    held: dict[str, list[Mention]] = {"option": [], "attribute": [], "value": []}
    relevant = [mention for mention in mentions if mention.kind != "agent"]
    for index, mention in enumerate(relevant):
        following, third = [*relevant[index + 1 : index + 3], None, None][:2]
        if mention.kind == "total":
            return
        same = held[mention.kind]
        joined = same and _JOINT.fullmatch(text, same[-1].end, mention.start)
        is_rival = mention.kind == "option" and same and same[-1].value != mention.value
        if is_rival and not joined and not re.search("[,:]", text[same[-1].end : mention.start]):
            return  # In "Heron beats Falcon with +1", the rating could be either one's.
        held[mention.kind] = [*same[1 - _LONGEST_LIST :], mention] if joined else [mention]
        missing = [kind for kind in ("option", "attribute") if not held[kind]]
        if not held["value"] or len(missing) == 2:
            continue
        if following and following.kind == mention.kind != "value":
            has_its_own = third and not _PAUSE.search(text, following.end, third.start)
            if _JOINT.fullmatch(text, mention.end, following.start) and not has_its_own:
                continue  # As in "+1 on price and comfort"
        if missing:
            supplied = following and following.kind in missing
            if following and supplied and not _PAUSE.search(text, mention.end, following.start):
                continue
            if missing[0] not in implied:
                continue
        options, attributes = (held[k] or [implied[k]] for k in ("option", "attribute"))
        cells = list(product(options, attributes))
        if following and following.kind == "value" and len(held["value"]) < len(cells):
            continue
        if following and following.kind == "value" and _is_label(text, held, following):
            held["value"] = []
            continue
        values = held["value"] * len(cells) if len(held["value"]) == 1 else held["value"]
        start = min(found[0].start for found in held.values() if found)
        if len(values) == len(cells):
            for (option, attribute), value in zip(cells, values, strict=True):
                anchors = tuple(m[2:] for m in (option, attribute, value) if m.start >= start)
                cell = option.value, attribute.value
                yield Statement(cell, value.value, start, mention.end, anchors)
        implied = {"option": options[-1], "attribute": attributes[-1]}
        held = {kind: [] for kind in held}


def _is_label(text: str, held: dict[str, list[Mention]], following: Mention) -> bool:
    """Whether the number that is held only counts the items, as in "(1) Heron warranty -1"."""
    first, names = held["value"][0], [*held["option"], *held["attribute"]]
    return (
        text[first.start].isdigit()
        and all(first.start < name.start for name in names)
        and not _PAUSE.search(text, max(name.end for name in names), following.start)
    )
