"""Short answers in words, compared as SQuAD's evaluation compares them."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from lightning_cohort.records import Problem, Turn
from lightning_cohort.tasks.base import Task, Vote
from lightning_cohort.tasks.replies import (
    answer_text,
    around_last_box,
    enclosed,
    has_answer_line,
    line_after_mark,
)
from lightning_cohort.tasks.tool_settings import ToolSettings
from lightning_cohort.tasks.withholding import WITHHELD, withhold
from lightning_cohort.toolkit import standing_alone, validated

_LABEL_COLUMNS = ("answers", "golden_answers", "possible_answers", "answer_aliases", "aliases")
_LABEL_KEYS = ("text", "value", "aliases", "target")  # In SQuAD's, TriviaQA's and verl's mappings
_MAX_WORDS = 30
_ARTICLES = ("a", "an", "the")
_COMMON_WORDS = re.compile(
    r"it|its|is|was|are|were|be|has|have|i|you|your|he|she|they|this|that|by|in|on|at|to|of|for"
    r"|with|from|and|so|probably|likely|maybe|definitely"
)
_CONTRASTS = re.compile(
    r"not|isnt|cannot|never|but|or|rather|instead|than|wrong|incorrect|actually|yes|不|或"
)
_INSIDE_NAME = re.compile(r"(?<=\w) (?:of|and|the|in|on|for)(?: the)?(?= [A-Z])")
# Punctuation that is part of a value: as in 3.5, 1/2, 4:30, -5, C++, C#, AB- and x < y
_MEANINGFUL = re.compile(
    r"(?<=\d)[./:](?=\d)|(?<!\w)[-.](?=\d)|(?<=[\w+])[+#]|(?:(?<=\b\w)|(?<=\bab))-$"
    r"|(?:(?<=\w)|(?<=\w ))[<>+\u00d7÷](?= ?\w)|[<>](?= ?[\d=])(?!.*>$)|[≤≥≠♯♭]"
    # Elsewhere a star is emphasis, and km^2 is km2.
    r"|(?<=\d)\*(?=\d)|(?<=\w )\*(?= \w)|(?<=\b\w)(?<!\*\w)\*(?=\w\b(?!\*))|(?:(?<=\d)|(?<=\d ))\^"
)
_FILLER = re.compile(r"[\s.…?!*_#`\"'-]*")
_JSON = re.compile(r'(?:\[\]|\{\})\Z|[\[{].*?[\w"]', re.DOTALL)  # "[ ]" is an answer in brackets.
_UNSPACED = re.compile(r"([\u3040-\u30ff\u3400-\u9fff])")  # Each character counts as a word.


@validated
@dataclass(kw_only=True)
class QATask(ToolSettings, Task):
    """A name, a date or a few words. A label may be a list of accepted answers.

    Args:
        instruction: Added after each question. Empty for none.
        partial_credit: GRPO rewards a reply's F1, and not its exact match.
    """

    instruction: str = 'End with a line that has "Answer:" and then only your short answer.'
    partial_credit: bool = False

    label_kind = "structured"

    def prompt(self, problem: Problem) -> str:
        return f"{problem.question}\n\n{self.instruction}".strip()

    def extract(self, text: str, problem: Problem) -> str | None:
        if (marked := _marked(text, finished=True)) is not None:
            return _tidy(marked)
        is_bare = "\n" not in text.strip() and not _FILLER.fullmatch(text)
        return _tidy(text) if is_bare else None

    def extract_unfinished(self, text: str, problem: Problem) -> str | None:
        return _tidy(_marked(text, finished=False) or "")

    def label(self, problem: Problem) -> str | None:
        """One accepted answer as it is, or several as a JSON list."""
        given = [problem.answer, *map(problem.fields.get, _LABEL_COLUMNS)]
        accepted = list(dict.fromkeys(filter(normalize, accepted_answers(given))))
        if len(accepted) <= 1:
            return accepted[0] if accepted else None
        return json.dumps(accepted, ensure_ascii=False)

    def hide(self, problem: Problem) -> Problem:
        hidden = super().hide(problem)
        fields = {k: v for k, v in hidden.fields.items() if k not in _LABEL_COLUMNS}
        return replace(hidden, fields=fields)

    def matches(self, answer: str, label: str) -> bool:
        return any(self.agree(answer, accepted) for accepted in accepted_answers(label))

    def agree(self, first: str, second: str) -> bool:
        return _unspaced(first) == _unspaced(second)

    def tally(self, answers: Sequence[str | None]) -> Vote:
        """Abstain if differently worded sentences may give another answer as often."""
        vote = super().tally(answers)
        given = [answer for answer in answers if answer is not None]
        if vote.answer is not None and _may_be_outnumbered(vote.answer, given, self):
            return Vote(None, 0.0)
        return vote

    def withhold(self, turn: Turn, problem: Problem) -> str:
        """A name gives the answer away wherever it stands, so every mention is masked."""
        text = answer_text(turn.text, turn.prefill)
        if words := re.findall(r"\w+", turn.answer or ""):
            if len(words) > 1 and words[0].lower() in _ARTICLES:
                del words[0]
            text = standing_alone(r"\W*".join(map(re.escape, words))).sub(WITHHELD, text)
        return withhold(text, turn.answer)

    def extra_scores(self, turn: Turn, problem: Problem) -> dict[str, float]:
        if problem.answer is None:
            return {}
        overlaps = (
            f1(turn.answer or "", accepted) for accepted in accepted_answers(problem.answer)
        )
        return {"f1": 1.0 if self.check(turn, problem) else max(overlaps)}

    def reward_for_label(self, turn: Turn, problem: Problem) -> float | None:
        if self.partial_credit:
            return self.extra_scores(turn, problem).get("f1")
        return super().reward_for_label(turn, problem)

    def has_marked_answer(self, text: str, problem: Problem) -> bool:
        return bool(_marked(text, finished=True))


@lru_cache(maxsize=1 << 14)
def normalize(answer: str) -> tuple[str, ...]:
    """An answer's words, without case, articles, punctuation, or the accents of Latin letters.

    In an answer with no letter or digit, each symbol is a word.
    """
    text = re.sub(r"(?<=[0-9])(?=[⁰¹²³⁴-⁹⁻ⁿ])", "^", answer)
    text = unicodedata.normalize("NFKD", text).casefold().replace("\N{MINUS SIGN}", "-")
    if not any(map(str.isalnum, answer)):
        return tuple("".join(text.replace("\N{VARIATION SELECTOR-16}", "").split()))
    text = unicodedata.normalize("NFC", re.sub(r"(?<=[a-z])[\u0300-\u036f]+", "", text))
    text = re.sub(r"(?<=\d),(?=\d{3}\b)|(?<=[^\W\d])['\u2019.](?=[^\W\d])", "", text)
    kept = {match.start() for match in _MEANINGFUL.finditer(text)}
    text = "".join(
        letter if n in kept or unicodedata.category(letter)[0] not in "PS" else " "
        for n, letter in enumerate(text)
    )
    words = _UNSPACED.sub(r" \1 ", text).split()
    # A last "a" is no article, as in vitamin A.
    return (*(word for word in words[:-1] if word not in _ARTICLES), *words[-1:])


def _unspaced(answer: str) -> str:
    """Join the normalized words, so that Spider-Man is Spiderman. Two numbers stay apart."""
    return re.sub(r"(?<!\d) | (?!\d)", "", " ".join(normalize(answer)))


def f1(answer: str, label: str) -> float:
    ours, theirs = Counter(normalize(answer)), Counter(normalize(label))
    return 2 * (ours & theirs).total() / max(1, ours.total() + theirs.total())


def _may_be_outnumbered(winner: str, answers: list[str], task: Task) -> bool:
    """Whether another answer may have as many votes as the winner, in different wordings.

    Rivals count together if they share a content word of a sentence, or all contain one rival.
    """
    rivals = [x for x in answers if not (task.agree(x, winner) or _supports(x, winner))]
    bags = [set(normalize(answer)) for answer in rivals]
    own = set(normalize(winner))
    words = {word for answer in filter(_is_sentence, rivals) for word in normalize(answer)} - own
    shared = [{word} for word in words if not _COMMON_WORDS.fullmatch(word)] + bags
    support = len(answers) - len(rivals)
    return any(sum(core <= bag for bag in bags) >= support for core in shared)


def _supports(sentence: str, answer: str) -> bool:
    """Whether it restates the answer, and is not about another name, as "Bergen, near Oslo" is."""
    capitalized = " ".join(word for word in re.findall(r"\w+", sentence) if word[0].isupper())
    others = set(normalize(capitalized)) - {*normalize(answer), *_ARTICLES}
    words, own = (" ".join(normalize(text)) for text in (sentence, answer))
    is_subject = words.startswith(f"{own} is ") or words.endswith(f" is {own}")
    has_no_rival = is_subject or all(map(_COMMON_WORDS.fullmatch, others))
    return _restates(sentence, answer) and has_no_rival


def _restates(sentence: str, answer: str) -> bool:
    """Whether a sentence repeats the answer, as "It is Oslo" does and "not Oslo" does not."""
    words, own = set(normalize(sentence)), set(normalize(answer))
    has_contrast = any(map(_CONTRASTS.fullmatch, words - own))
    return _is_sentence(sentence) and own <= words and not has_contrast


def _is_sentence(answer: str) -> bool:
    """Unlike a name, a sentence has a common word, or several words and not all are capitalized."""
    answer = _INSIDE_NAME.sub("", answer)
    words = normalize(answer)
    is_name = answer.istitle() and "," not in answer
    is_long = len(words) > (1 if " " in answer else 2)  # Two Chinese characters are one word.
    return any(map(_COMMON_WORDS.fullmatch, words)) or (is_long and not is_name)


def _marked(text: str, finished: bool) -> str | None:
    """The last box or tag, unless an "Answer:" line gives another, or else what follows a mark."""
    content = enclosed(text)
    if content is None:
        line = line_after_mark(text, finished)
        return line and _without_latex(line)
    _, after = around_last_box(text)
    line = line_after_mark(after, finished) if has_answer_line(after) else None
    content, line = _without_latex(content), _without_latex(line or "")
    added = set(normalize(line)) - set(normalize(content))
    # One or two more words may complete the answer, as in "red car" after a box with "car".
    is_prose = len(added) > 2 or any(map(_COMMON_WORDS.fullmatch, added))
    return content if not line or (is_prose and _restates(line, content)) else line


def _without_latex(content: str) -> str:
    """Braces group in LaTeX, but in an answer of symbols alone they are the answer."""
    content = re.sub(r"\\(?:text|math)\w*\s*\{((?:\\.|[^{}\\])*)\}", r"\1", content)
    if any(map(str.isalnum, content)):
        return re.sub(r"\\(?:text\w*|math\w+)\s*|\\(?=\W)|[{}]", "", content)
    content = re.sub(r"\A\s*\$(.+)\$\.?\s*\Z", r"\1", content)
    return re.sub(r"\\[,; ]|\\(?=[{}%#&$_])", "", content)


def _tidy(answer: str) -> str | None:
    answer = answer.strip()
    if len(answer) > 1:  # A lone symbol is neither emphasis nor a full stop.
        answer = answer.strip('*_`" ').removesuffix(".").strip('*_`" ')
    is_short = 0 < len(normalize(answer)) <= _MAX_WORDS
    return answer if is_short and WITHHELD not in answer and answer not in ("..", "…") else None


def accepted_answers(label: Any) -> list[str]:
    """The accepted answers in a text, a list, a mapping, or the JSON of those."""
    if isinstance(label, str) and _JSON.match(label):
        with suppress(ValueError):
            label = json.loads(label)
    if isinstance(label, dict):
        label = [*map(label.get, _LABEL_KEYS)]
    if isinstance(label, list | tuple):
        return [text for item in label for text in accepted_answers(item)]
    return [] if label is None else [str(label).strip()]
