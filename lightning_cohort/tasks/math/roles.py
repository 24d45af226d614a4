"""Tell from a question's English words that a formula in it is given, and is not asked for.

A formula counts as asked for unless the words show otherwise, since a copy of it might earn credit.
"""

import re

_OPERATION = re.compile(
    r"(?i)(?:(?:derivative|inverse|reciprocal|conjugate|transpose|reflection|gcd|gcf|hcf|lcm"
    r"|(?:common|\w+est|\w+est \w+) (?:divisor|factor|multiple|denominator)|maximum|minimum"
    r"|larger|greater|smaller|median|mode|mean|average|which) of(?: the [a-z]+)?"
    r"|dividing|divides|differentiate|remainder when)[\s$]*\Z"
)
_AND = re.compile(r"[\s$,]*(?:and|or|(?:is )?divided by)?[\s$]*")
_SENTENCE_END = re.compile(r"[.?!][\s$]*\s")
_COMMAND = re.compile(
    r"(?i)\b(?:find|determine|compute|calculate|evaluate|simplify|expand|factor\w*|solve|write"
    r"|express|convert|reduce|rationali[sz]e|what|which|how)\b"
)
_CONDITION = re.compile(r"(?i)\b(?:if|let|given|suppose|assume|when|where|such that)\b")
_STATEMENT = re.compile(r"\b(?:is|are|has|have)(?: [a-z]+)?[\s$]*\Z")
_REQUEST = re.compile(
    r"(?i)\b(?:find|determine|compute|calculate|evaluate|what is|what are|how (?:many|far|long))"
    r" (?!(?:the (?:\w+ ){1,2}of )?(?:(?:it|its|this|that|these)\b|the (?:\w+ ){0,2}"
    r"(?:expression|result|answer|form|expansion|factori[sz]ation|series"
    r"|(?:value|number|integral|sum|limit|product|fraction|polynomial)(?! of))\b))"
)


def is_operand(words: str, follows_operand: bool) -> bool:
    """Whether the words since the last formula make the next one an input, as "inverse of" does."""
    return bool(_OPERATION.search(words[-60:]) or (follows_operand and _AND.fullmatch(words)))


def is_premise(before: str, after: str, is_relation: bool) -> bool:
    """Whether the text around a formula states it, as "If ..." and "The rod is ... long" do."""
    clauses = _COMMAND.split(_SENTENCE_END.split(before)[-1])
    if is_relation:
        return bool(_CONDITION.search(clauses[-1]))
    has_unit = after[:1].isalpha() or after.startswith(("/", "\\text"))
    return len(clauses) == 1 and has_unit and bool(_STATEMENT.search(before))


def asks_for_more(question: str) -> bool:
    """Whether it names what it asks for, and does not just point back, as "Find its value" does."""
    return bool(_REQUEST.search(question))
