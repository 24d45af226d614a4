"""Find the part of a reply that may hold an answer, and marks such as "Answer:"."""

import re
from collections.abc import Iterator

from lightning_cohort.records import Turn

THINK_OPEN, THINK_CLOSE = "<think>", "</think>"

_BOX = r"\\(?:boxed|fbox)\s*\{"
_PHRASE = (
    r"(?=[ABCRabcr]|[^\x00-\x7f])"  # Testing the first letter halves the time of a search.
    r"(?i:\b(?:answer|(?:correct|right|best) (?:option|choice))\b[*_ ]*(?:is\b[*_ ]*:?|:)"
    r"|(?i:\b(?:antwort|respuesta|resposta|réponse|risposta|ответ)"
    r"(?: (?:correcta|correcte|correta|corretta|finale?))?[*_ ]*(?::|(?:ist|lautet|est?|[éè])\b:?))"
    r"|(?:答案|正确的?选项)(?:应该|应|應該|就)?(?:[是为為:\uff1a]|[选選](?![项項]))+"
    r"|(?:答え|正解)[は:\uff1a]|정답[은:])"
)
_LINE_MARK = r"^[ \t]*(?:####|A:)"
_OPEN_MARK = re.compile(rf"(?:{_BOX}|<answer>|{_PHRASE}|{_LINE_MARK})[\s*$(]*\Z", re.MULTILINE)
_STATED = re.compile(
    rf"(?:{_PHRASE}(?:\*+(?=\s))?\s*|{_LINE_MARK}[ \t]*)"
    r"(?=(?P<text>\\\[(?s:.{1,500}?)\\\]|\$\$(?s:.{1,500}?)\$\$|[^\n]{1,500}?(?=\.\s|[\n。]|\Z)))",
    re.MULTILINE,
)
_TAGGED = re.compile(r"<answer>((?:(?!<answer>).)*?)</answer>", re.DOTALL)
_OWN = r"(?i:my|our|final|correct|corrected|revised|updated|right|best)\b"
_LEAD_IN = (
    rf"{_OWN}|(?i:so|thus|therefore|hence|wait|actually|here|is|the|short|die|la)\b"
    r"|最终|最終|正确|所以|因此|故"
)
# "On reflection, my answer:" is such a line, but "If so, my answer:" is not.
_ANSWER_LINE = re.compile(
    rf"(?:(?:^|[.!?。])(?:(?:(?!\b[Ii]f\b)[^.!?。\n]){{1,80}}?[,:](?=\W{{1,9}}{_OWN}))?|, (?=so\b))"
    rf"[^\w\n]{{0,9}}+_{{0,2}}(?:(?:{_LEAD_IN})[^\w\n]{{0,4}}){{0,5}}"
    rf"{_PHRASE}(?<=[:\uff1a])|(?i:\bfinal answer is\b)",
    re.MULTILINE,
)
# These words make a heading of the "answer:" after them, if prose follows it.
_HEADING = re.compile(
    r"\b(?:(?i:why(?: \w+){1,5}|(?:check(?:ing)?|verify(?:ing)?) (?:the|our|my))|Wrong|Incorrect"
    r"|(?i:explanation|reason\w*|rationale|justification|evidence|support|check|verification)"
    r" (?:of|for|behind|supporting)(?: [a-z]+){1,2}) \Z"
)
_PROSE = re.compile(r"(?=[^\n]*(?:\b[a-z]{2}|\d ?[-+*/\u00d7][^\n]*=))\W*\w+[^\w\n]+\w")
_LIST_START = re.compile(r"\**1[.)]\**[ \t]+\S")


def answer_text(text: str, prefill: str = "") -> str:
    """The reply after its thinking; empty while a thinking block is open.

    Nothing in the prefill can be an answer, but a mark at its very end, such as an opened box,
    is kept so that it marks what the policy wrote next.
    """
    if THINK_CLOSE in text:
        text = text.rpartition(THINK_CLOSE)[2]
    elif prefill.rfind(THINK_OPEN) > prefill.rfind(THINK_CLOSE):
        return ""
    elif mark := _OPEN_MARK.search(prefill):
        text = mark.group() + text
    return text.partition(THINK_OPEN)[0]


def said(turn: Turn) -> str:
    """A reply as someone else reads it: without its thinking, and never empty."""
    return answer_text(turn.text, turn.prefill).strip() or "(says nothing)"


def thinking_is_tidy(text: str, prefill: str) -> bool:
    """Whether the reply has no thinking block, or only a closed one at its start."""
    if prefill.rfind(THINK_OPEN) > prefill.rfind(THINK_CLOSE):
        text = THINK_OPEN + text
    tags = re.findall(f"{THINK_OPEN}|{THINK_CLOSE}", text)
    return not tags or (tags == [THINK_OPEN, THINK_CLOSE] and text.lstrip().startswith(THINK_OPEN))


def boxes(text: str) -> Iterator[tuple[int, int, str | None]]:
    """The start, end and content of each box, from the last. One that never closes has None."""
    opened: list[re.Match[str]] = []
    found: list[tuple[int, int, int | None]] = []
    for mark in re.finditer(rf"{_BOX}|\\[^a-z]|[{{}}]", text):
        if mark[0] == "}" and opened:
            if (brace := opened.pop())[0] != "{":
                found.append((*brace.span(), mark.start()))
        elif mark[0].endswith("{") and mark[0] != "\\{":
            opened.append(mark)
    found += [(*brace.span(), None) for brace in opened if brace[0] != "{"]
    for start, inner, end in sorted(found, key=lambda box: -box[0]):
        if end is None:
            yield start, len(text), None
        else:
            yield start, end + 1, text[inner:end].strip()


def statements(text: str) -> Iterator[re.Match[str]]:
    """Each mark such as "The answer is" that opens no list. The group "text" is what follows."""
    for match in _STATED.finditer(text):
        may_open_list = match[0].strip("*_ \t\n").endswith((":", "#"))
        if not (may_open_list and _LIST_START.match(text, match.end())):
            yield match


def line_after_mark(text: str, finished: bool) -> str | None:
    """The line after the last "Answer:", or else after the last "answer is", as prose may say."""
    if not (marks := list(re.finditer(rf"{_PHRASE}[*_]*", text))):
        return None
    last = max(marks, key=lambda m: (not _is_heading(m), has_answer_line(m[0]), m.end()))
    line, newline, _ = text[last.end() :].lstrip().partition("\n")
    return line if finished or newline else None


def enclosed(text: str) -> str | None:
    """The content of the last box or answer tag that has any; "" if that box never closes."""
    for _, _, content in boxes(text):
        if content != "":
            return content or ""
    tagged = _TAGGED.findall(text)
    return tagged[-1].strip() if tagged else None


def around_last_box(text: str) -> tuple[str, str]:
    """The text before the last box that has any content, and the text after that box."""
    found = ((text[:start], text[end:]) for start, end, content in boxes(text) if content != "")
    return next(found, ("", ""))


def has_answer_line(text: str) -> bool:
    """Whether a clause opens with "Answer:" or has "final answer is", unlike passing prose."""
    return bool(_ANSWER_LINE.search(text))


def is_formula(content: str) -> bool:
    """Whether a box holds something like W = F d, which may be a step of the working."""
    sides = re.sub(r"\\text\w*\{[^{}]*\}|\\[A-Za-z]+", "", content).split("=")
    return len(sides) > 1 and all(re.search("[A-Za-z]", side) for side in sides)


def stated(text: str, finished: bool, line_marks: bool = True) -> Iterator[str]:
    """What follows each mark such as "The answer is", from the last to the first.

    Headings of explanations come after all other marks.
    `line_marks` admits GSM8K's "####" and "A:".
    """
    for match in sorted(statements(text), key=lambda m: (_is_heading(m), -m.start())):
        mark, statement = match.group().strip("*_ \t\n"), match["text"].strip()
        if mark in ("####", "A:") and not line_marks:
            continue
        if not finished and match.end("text") == len(text):
            return  # The last statement was cut off, and earlier ones are not the final answer.
        yield statement.removeprefix("- ") if "\n" in match.group() else statement


def _is_heading(mark: re.Match[str]) -> bool:
    """Whether the mark heads an explanation, as in "Why this is the answer: it is near"."""
    if not mark[0].rstrip("*_ \t\n").endswith(":"):
        return False
    before = mark.string[max(0, mark.start() - 60) : mark.start()]
    after = mark.string[mark.end() : mark.end() + 200].lstrip("*_ \t\n")
    return bool(_HEADING.search(before) and _PROSE.match(after))
