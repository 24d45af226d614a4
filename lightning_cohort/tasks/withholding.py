"""Take the final answer out of a reply, and leave its working."""

import re
from collections.abc import Callable, Iterable

from lightning_cohort.tasks.replies import boxes, statements
from lightning_cohort.toolkit import standing_alone

WITHHELD = "[withheld]"
_CLOSING = 3  # At least this many sentences

Spans = Iterable[tuple[int, int]]
_TAG = re.compile(r"<answer>.*?(?:</answer>|\Z)", re.DOTALL)
_NUMBERING = re.compile(r"\A\W*(?:Step \d+\b|\d+[.):](?!\d))")
_SENTENCE_END = re.compile(r"(?<=[.!?])(?=\s)|(?<=[\n。\uff01\uff1f।])")


def withhold(
    text: str,
    answer: str | None,
    spellings: Iterable[re.Pattern[str]] = (),
    mentions: Callable[[str], Spans] = lambda sentence: (),
    states_answer: Callable[[str], bool] = lambda statement: True,
) -> str:
    """Mask every marked answer, and the answer's mentions in the closing sentences.

    The closing sentences start after the last one that has only other numbers. For an answer in
    words, they start after the last one without it. Masking every 2 would ruin the working, and
    the gaps would reveal that the answer is 2.

    Args:
        spellings: Patterns for other ways to write the answer.
        mentions: Finds the answer in a sentence where no pattern can, as by its value.
        states_answer: Tells an answer from working, in what follows a mark such as "Answer:".
    """
    marked = [(start, end) for start, end, _ in boxes(text)]
    marked += [match.span() for match in _TAG.finditer(text)]
    marked += [match.span("text") for match in statements(text) if states_answer(match["text"])]
    sentences = _SENTENCE_END.split(mask(text, marked))
    if answer is not None:
        patterns = [standing_alone(re.escape(answer)), *spellings]
        working = r"\d"
        working_after = working if re.search(working, answer) else r"\w"
        worded = [index for index, sentence in enumerate(sentences) if sentence.strip()]
        for back, index in enumerate(reversed(worded), 1):
            sentence = sentences[index]
            spans = [match.span() for pattern in patterns for match in pattern.finditer(sentence)]
            sentences[index] = mask(sentence, [*spans, *mentions(sentence)])
            if WITHHELD in sentences[index]:
                working = working_after
            elif back >= _CLOSING and re.search(working, _NUMBERING.sub("", sentence)):
                break
    return unless_all_masked("".join(sentences))


def unless_all_masked(summary: str) -> str:
    """The summary, or "" if all its words have been masked."""
    return summary.strip() if re.search(r"\w", summary.replace(WITHHELD, "")) else ""


def mask(text: str, spans: Spans) -> str:
    """Spans that overlap become one gap."""
    parts, done = [], 0
    for start, end in sorted(spans):
        if start >= done:
            parts += [text[done:start], WITHHELD]
        done = max(done, end)
    return "".join(parts) + text[done:]
