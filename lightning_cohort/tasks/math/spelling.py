"""Rewrite the many spellings of a value as the LaTeX that math-verify's parser reads rightly."""

import re
import unicodedata
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache, partial

# Thousands never begin with 0, so "0,125" is not 125.
DIGITS = r"(?:[1-9]\d{0,2}(?:,\d{3})+(?!\d)|\d+)"
DECIMAL = rf"(?:{DIGITS}(?:\.\d+)?|\.\d+)"
FUNCTIONS = r"(?:sqrt|(?:arc)?(?:sin|cos|tan)h?|cot|csc|log|exp|ln|pi)\b"
GREEK = r"\\(?:alpha|beta|gamma|theta|phi|lambda|omega)"

# A vote compares every pair of answers, so each answer is read many times.
_remembered = lru_cache(maxsize=1 << 14)
_nfkc = partial(unicodedata.normalize, "NFKC")
_SYMBOLS = {
    "\N{MINUS SIGN}": "-",
    "\N{MULTIPLICATION SIGN}": r"\times ",
    "\N{DIVISION SIGN}": r"\div ",
    "\N{MIDDLE DOT}": r"\cdot ",
    "\N{DOT OPERATOR}": r"\cdot ",
    "\N{UNION}": r"\cup ",
    "\N{FRACTION SLASH}": "/",
    **{"±": r"\pm ", "≤": r"\le ", "≥": r"\ge ", "≠": r"\ne ", "≈": r"\approx ", "∈": r"\in "},
    **{"∞": r"\infty ", "°": r"^\circ ", "∅": r"\emptyset ", "。": ". "},
}
_SPACE = r"\\[,;: ]|\\q?quad\b|~"
_TEXT = r"\\(?:text(?:bf|rm|it|normal)?|math(?:rm|bf|it)|mbox)\s*\{([^{}]*)\}"
_SCALES = {
    "hundred": 2,
    "thousand": 3,
    "million": 6,
    "billion": 9,
    "trillion": 12,
    "万": 4,
    "亿": 8,
}
SCALE = rf"(?:{'|'.join(_SCALES)})(?![a-z])"
_RESPELLINGS: dict[str, str | Callable[[re.Match[str]], str]] = {
    r"\\varnothing\b|^\\\{ ?\\\}$": r"\\emptyset",
    r"\{([^{}]+?) ?\\choose ?([^{}]+)\}|^(\w+) ?\\choose ?(\w+)$": r"\\binom{\1\3}{\2\4}",
    r"(?<=binom) ?(\d) ?(\d)": r"{\1}{\2}",
    r"\\langle\b": "(",
    r"\\rangle\b": ")",
    r"(?<=\\\\)\[[\d.]+[a-z]{2}\]": "",  # The space between a matrix's rows
    r"^\\approx\b|^\\text\{Rs\.? ?\}|,? ?\\text\{ ?for all\b.*": "",
    r"\\(?:text)?color\{\w+\} ?": "",
    r"(?<=\d) ?(?:\\Omega\b|\\mu ?(?=\\text))": "",
    r"^[1-9]\d?(?:,\d\d)+,\d{3}$": lambda match: match[0].replace(",", ""),  # India's grouping
}
# Without a space before them, single letters are variables: 3m is 3 times m, and "3 m" is metres.
_SHORT_UNITS = (
    r"[kcmdn]m|[km]g|m[lLs]|ft|in|yd|mi|lbs?|oz|hrs?|min|sec|mph|sq|cu|[kM]?Hz|Pa|eV|k[WJ]"
)
_WORD = rf"(?!{FUNCTIONS})(?:{_SHORT_UNITS}|[A-Za-z]{{3,}}|[msghLNJVWK])\b\.?"
_UNIT_PART = rf"{_WORD}(?:\^(?:-?\d|\{{-?\d\}}))?"
_UNIT = rf"{_UNIT_PART}(?:(?: ?/ ?| ?\\cdot ?| ){_UNIT_PART}){{0,3}}"
_WITH_BARE_UNIT = re.compile(
    rf"(?P<value>(?:[A-Za-z] ?= ?)?(?:[-+\d.,/^{{}}() ]|\\(?:[dt]?frac|sqrt|pi|times|%))+?)"
    rf"(?: (?:{_UNIT}|\({_UNIT}\))|(?<=\d)(?:{_SHORT_UNITS}|st|nd|rd|th)(?:\^\d)?"
    r"|(?<=\d)[^\x00-\u2fff]+)"
)
_TEXT_UNIT = re.compile(
    rf"(?<=[\w}})%])(?: ?(?:/|\\cdot)? ?{_TEXT}(?:\^(?:-?\d|\{{-?\d\}}))?){{1,4}}"
    r"(?= ?(?:$|[,;)\]]))"
)
# The units that two answers may be told apart by, each with its spellings
_MEASURES = (
    *("mm|millimet(?:er|re)", "cm|centimet(?:er|re)", "m|met(?:er|re)", "km|kilomet(?:er|re)"),
    *("in|inch|inche", "ft|foot|feet", "yd|yard", "mi|mile", "mg|milligram", "g|gram"),
    *("kg|kilogram", "oz|ounce", "lb|pound", "m[lL]|millilit(?:er|re)", "[lL]|lit(?:er|re)"),
    *("ms|millisecond", "s|sec|second", "min|minute", "h|hr|hour", "day", "week", "month", "year"),
    *("J|joule", "kJ", "W|watt", "kW", "Pa", "kPa", "Hz", "kHz", "MHz", "cent", "dollar"),
)
_LAST_UNIT = re.compile(
    rf"(?:(?<=\d)|(?<=[\d}}] ))(?:{'|'.join(f'({x})' for x in _MEASURES)})s?\.?(?:\^\{{?\d\}}?)?\Z"
)
_BASE = re.compile(r"\d[\dA-F]*\}?_\{?\(?(\d+)\)?\}?")
_PLAIN = re.compile(rf"([-+]?)({DECIMAL}(?:[eE][-+]?\d{{1,3}})?)(?:/([1-9]\d*))?")
_RATIO = re.compile(
    r" ?(-?)(?:(\d{1,9})(?:/([1-9]\d{0,8}))?|\\d?frac\{(-?\d{1,9})\}\{([1-9]\d{0,8})\}) ?", re.ASCII
)
_UNDER_20 = [
    "zero",
    "one",
    "two",
    "three",
    "four",
    "five",
    "six",
    "seven",
    "eight",
    "nine",
    "ten",
    "eleven",
    "twelve",
    "thirteen",
    "fourteen",
    "fifteen",
    "sixteen",
    "seventeen",
    "eighteen",
    "nineteen",
]
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_CLOCK = re.compile(r"0?(\d{1,2}) ?: ?([0-5]\d) ?(?:([ap])\.? ?m\.?)?", re.IGNORECASE)


def to_ascii(text: str) -> str:
    """Rewrite Unicode math as LaTeX, and thousands with commas. Safe on a whole reply."""
    if not text.isascii():
        text = re.sub("[⁰¹²³⁴-⁹⁺⁻ⁿ]+", lambda m: f"^{{{_nfkc(m[0])}}}", text)
        text = re.sub("[₀-₉]+", lambda m: f"_{{{_nfkc(m[0])}}}", text)
        text = re.sub(
            "[¼-¾⅐-⅞]",
            lambda m: "\\frac{{{}}}{{{}}}".format(*re.findall(r"\d+", _nfkc(m[0]))),
            text,
        )
        text = re.sub(r"(?<![\w)])[\u2010-\u2013](?=\d)", "-", text)
        text = _nfkc(text).translate(str.maketrans(_SYMBOLS))
        text = re.sub(r"√ ?(?:\(([^()√]*)\)|(\d+(?:\.\d+)?|\w))", r"\\sqrt{\1\2}", text)
        text = re.sub("[\u03b1-\u03c9]", _greek, text.replace("√", r"\sqrt"))
    text = re.sub(r"\\boxed (\w+)(?= ?\$)", r"\\boxed{\1}", text)
    text = re.sub(r"(?<=\b0)\{,\}|(?<=\d)\{,\}(?!\d{3}(?!\d))", ".", text)  # A decimal comma
    text = re.sub(r"(?<=\d)(?:\\,|\{,\}|,\\! ?)(?=\d{3}(?!\d))", ",", text)
    return re.sub(
        rf"(?<![\w.,^/])(?<!\d )[1-9]\d{{0,2}}(?:(?: |{_SPACE})\d{{3}}(?![\d/]))+",
        lambda match: ",".join(re.findall(r"\d+", match[0])),
        text,
    )


@_remembered
def canonical(answer: str) -> str:
    """The answer with no spacing commands, currency signs or units."""
    text = re.sub(rf"\\\\|{_SPACE}", lambda m: m[0] if m[0] == "\\\\" else " ", to_ascii(answer))
    text = re.sub(r"\\(?:left|right|[Bb]igg?[lr]?|displaystyle)\b\.?|\\!|\\?\$|[€£¥₹]", "", text)
    text = " ".join(text.split())
    for pattern, replacement in _RESPELLINGS.items():
        text = re.sub(pattern, replacement, text)
    text = re.sub(_TEXT, _unwrap_text, text)
    text = re.sub(r"(?<!\\)%| ?\bpercent\b", r"\\%", text).replace(r" \%", r"\%")
    text = re.sub(
        rf"(?<=\d) *({SCALE})(?:(?!{SCALE})[^\x00-\u2fff])*",
        lambda m: rf"\times 10^{{{_SCALES[m[1]]}}}",
        text,
    )
    text = _TEXT_UNIT.sub("", " ".join(text.split()))
    if measure := _WITH_BARE_UNIT.fullmatch(text):
        text = measure["value"]
    text = re.sub(r"^(-?\d+) (\d+)/(\d+)$", r"\1\\frac{\2}{\3}", text.strip())  # A mixed number
    text = re.sub(r"(?<=\d)\.(?![\d.\\])", "", text).replace("**", "^")
    text = re.sub(r"(?<![\\A-Za-z])(?!sqrt\()(" + FUNCTIONS + ")", r"\\\1", text)
    text = re.sub(r"(\d*\.\d*)\\(?:overline|bar)\{(\d{1,20})\}", _repeating_decimal, text)
    # Elsewhere than in a lone number, a comma may separate the items of a list.
    return text.replace(",", "") if re.fullmatch(rf"[^\d,(\[{{]*{DECIMAL}[^\d,]*", text) else text


def differ_in_unit(first: str, second: str) -> bool:
    """Whether both state a unit, or both a number's base, and these are not the same."""
    pairs = zip(_unit_and_base(first), _unit_and_base(second), strict=True)
    return any(ours and theirs and ours != theirs for ours, theirs in pairs)


@_remembered
def _unit_and_base(answer: str) -> tuple[int | None, str | None]:
    """The number of the answer's unit in `_MEASURES`, counted from 1, and its base."""
    text = " ".join(re.sub(rf"{_TEXT}|{_SPACE}", r" \1", answer).split())
    unit, base = _LAST_UNIT.search(text), _BASE.fullmatch(text)
    return unit and unit.lastindex, base and base[1]


@_remembered
def without_spaces(value: str) -> str:
    """A space between two digits separates two numbers, and stays."""
    return re.sub(r"(?<!\d) | (?!\d)", "", value).replace("\\dfrac", "\\frac")


@_remembered
def plain_number(value: str) -> Fraction | None:
    """The exact value of an integer, decimal or ratio, which needs no computer algebra."""
    match = _PLAIN.fullmatch(value) if len(value) < 1000 else None
    if match is None:
        return None
    sign, digits, divisor = match.groups()
    return Fraction(sign + digits.replace(",", "")) / int(divisor or 1)


@_remembered
def plain_integers(value: str) -> tuple[int, ...] | None:
    """The items of a list, tuple or interval of small integers, in rising order."""
    match = re.fullmatch(r"[(\[]? ?(-?\d{1,9}(?: ?, ?-?\d{1,9})+) ?[)\]]?", value)
    if match is None or re.search(r"\d,\d{3}", value):  # That comma may separate thousands.
        return None
    return tuple(sorted(map(int, match[1].split(","))))


@_remembered
def plain_ratios(value: str) -> frozenset[tuple[int, int]] | None:
    """The values of a fraction, or of a list, tuple or interval of fractions, in lowest terms.

    A half-open interval gives None, since it may be empty, and then equals any other empty one.
    """
    if re.search(r"\d, ?\d{3}", value):  # That comma may separate thousands.
        return None
    items = value[1:-1] if value[:1] + value[-1:] in ("()", "[]") else value
    ratios = set()
    for item in items.split(","):
        if not (match := _RATIO.fullmatch(item)):
            return None
        ratio = Fraction(int(match[2] or match[4]), int(match[3] or match[5] or 1))
        ratios.add((-ratio if match[1] else ratio).as_integer_ratio())
    return frozenset(ratios)


@_remembered
def plain_words(answer: str) -> str | None:
    """An answer such as "east" in lower case. As algebra, "no" would equal "on"."""
    text = re.sub(r"\\(?:text|textbf|mathrm)\s*|[{}]", "", answer).strip().lower()
    return text if re.fullmatch(r"[a-z][a-z ]+", text) and text != "pi" else None


@_remembered
def clock_time(answer: str) -> tuple[int, str, str] | None:
    """The hour, the minutes and any "a" or "p". As ratios, 4:30 would equal 2:15."""
    match = _CLOCK.fullmatch(re.sub(_SPACE, " ", re.sub(_TEXT, r"\1", answer)).replace("  ", " "))
    return match and (int(match[1]), match[2], (match[3] or "").lower())


def in_prose(value: str) -> str:
    """A pattern for a canonical value as prose may write it: Alice, 2,5, 1.250 or forty-two."""
    number = re.fullmatch(r"-?(\d{1,30})(?:\.(\d+))?", value)
    if number is None:
        return re.escape(re.sub(_TEXT, r"\1", value).strip() or value)
    whole, decimals = int(number[1]), number[2]
    pattern = f"{whole:,}".replace(",", r"[\s.,'\u2019]?")
    if decimals:
        pattern += f"[.,]{decimals}"
    elif whole < 20:
        pattern += f"|(?<!ty[- ]){_UNDER_20[whole]}"
    elif whole < 100:
        pattern += f"|{_TENS[whole // 10 - 2]}"
        if whole % 10:
            pattern += f"[- ]{_UNDER_20[whole % 10]}"
    return pattern


def _greek(match: re.Match[str]) -> str:
    name = unicodedata.name(match[0]).split()[-1].lower().replace("lamda", "lambda")
    is_before_letter = match.string[match.end() : match.end() + 1].isalpha()
    return f"\\{name} " if is_before_letter else f"\\{name}"


def _unwrap_text(match: re.Match[str]) -> str:
    """Only what may be a unit or a word stays in \\text. The i of 4+5\\mathrm{i} is neither."""
    content = match[1].strip()
    if content in ("and", "or", ", and", ", or"):
        return ","
    is_variable = re.fullmatch("[A-Za-z]", content) and not re.fullmatch(
        "[msghlLNJVWKACTF]", content
    )
    is_value = re.match(rf"[-+$(\[]*[\d%]|{SCALE}|percent\b|or ", content)
    return f" {content} " if is_variable or is_value else rf"\text{{{content}}}"


def _repeating_decimal(match: re.Match[str]) -> str:
    start, period = match.groups()
    shift = 10 ** len(start.partition(".")[2]) * (10 ** len(period) - 1)
    value = Fraction(f"0{start}0") + Fraction(int(period), shift)
    return rf"\frac{{{value.numerator}}}{{{value.denominator}}}"
