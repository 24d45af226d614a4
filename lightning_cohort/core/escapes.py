r"""Recognize LaTeX whose backslash JSON or YAML took for an escape, as in "\frac" or "\times"."""

import re

_LETTERS = dict(zip("\a\b\x1b\f\n\r\t\v", "abefnrtv", strict=True))
# Tabs and line breaks are common, so they count only where no ordinary word follows.
_COMMAND = re.compile(
    r"\a(?:lpha|pprox|ngle|rc)|\x08(?:oxed|eta|egin|inom|ar|ig|f\b)|\x1b(?:xp|psilon|quiv|nd|ta)"
    r"|\f(?:rac|orall)|\v(?:ec|ar)|\r(?:ho\b|ight(?:arrow|\W)|angle)"
    r"|\n(?:abla|eq(?= ?[\d\\-]| \w\b))"
    r"|\t(?:imes(?![a-z])|heta|ext(?:bf|rm|it)?\{|riangle|frac\{|an(?= ?[\\^])|au\b(?! =))"
)


def lost_command(text: str) -> str | None:
    """The first LaTeX command in `text` that lost its backslash, as it was typed."""
    match = _COMMAND.search(text)
    return match and f"\\{_LETTERS[match[0][0]]}{match[0][1:]}"
