"""Find a text in a reply."""

import re


def standing_alone(pattern: str) -> re.Pattern[str]:
    """The pattern outside any longer word or number. Only a single letter keeps its case."""
    flags = re.IGNORECASE if len(pattern) > 1 else re.NOFLAG
    # In ASCII's terms, since Chinese and Japanese put no space around a number.
    return re.compile(rf"(?a:(?<![\w.]))(?:{pattern})(?a:(?!\w|[.,]\d))", flags)
