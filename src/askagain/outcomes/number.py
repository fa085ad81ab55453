"""The final numeric answer of a text."""

import re
from fractions import Fraction

_DECIMAL = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+"
_NUMBER = re.compile(
    rf"""(?:(?<![\w)\]])(?P<minus>-)[$€£]?|(?<![\w.^]))
    (?:(?P<whole>\d+)[ ](?=\d+/\d))?
    (?P<value>{_DECIMAL})
    (?:(?:[eE]|\s*[×x*]\s*10\^)\{{?(?P<exponent>[-+]?\d{{1,3}})(?!\d)\}}?)?
    (?:[ ]?/[ ]?(?P<denominator>{_DECIMAL}))?
    (?:\^[({{]?(?P<power>-?\d{{1,2}})(?!\d)
    |(?P<symbolic>(?::\d\d)+|[ ]?(?:\\?sqrt|√)[({{]?\d+|\\pi|π))?""",
    re.VERBOSE | re.ASCII,
)
_BOXED = re.compile(r"\\(?:boxed|fbox)\s*\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}")
_STATED = re.compile(r"\banswer\b[*_ ]*(?:is\b|[:=])[:*_\s]*|^####[ ]*(?=[-$\d])", re.I | re.M)
_SENTENCE_END = re.compile(r"[.!](?:\s|$)|\n")
_LATEX_FRACTION = re.compile(
    r"(?:(\d+) ?)?\\[dt]?frac\s*(?:\{(-?[\d.]+)\}|(\d))\s*(?:\{([\d.]+)\}|(\d))"
)
_SPACED_THOUSANDS = re.compile(
    r"(?<![\d.,])\d{1,3}(?:(?:\\[,! ]|[ _'\u00a0\u2009\u202f])\d{3})+(?![\d/])"
)
_LIST_MARKER = re.compile(r"\d+[.)] +\S")
_LONGEST = 400


def final_number(text: str, *, finished: bool) -> str | None:
    """The boxed answer, else the stated one, else the last number of a text that was finished.

    A text that was cut off ends on working, so its last number is not an answer.
    """
    if boxed := _BOXED.findall(text):
        numbers = _numbers(boxed[-1].rsplit("=", 1)[-1])
        if len(numbers) == 1 and not re.search(r"\\(sqrt|pi)", boxed[-1]):
            return numbers[0]
        return "".join(boxed[-1].split()) or None
    for stated in reversed(list(_STATED.finditer(text))):
        end = _SENTENCE_END.search(text, stated.end())
        is_list = "\n" in stated[0] and _LIST_MARKER.match(text, stated.end())
        if is_list or (not finished and (end is None or end[0] == ".")):
            continue
        sentence = text[stated.end() : end.start() if end else None]
        result = sentence.split(" (")[0].rsplit("=", 1)[-1]
        if numbers := _numbers(result) or _numbers(sentence):
            # "42 apples from 6 trees", but "after 5 years there are 1200".
            return numbers[-1] if re.match(r"[\s*_$]*[A-Za-z]", result) else numbers[0]
    numbers = _numbers(text) if finished else []
    return numbers[-1] if numbers else None


def _numbers(text: str) -> list[str]:
    text = re.sub("[−–]", "-", text).replace("{,}", ",").replace("\\$", "$").replace("\\times", "×")
    text = _LATEX_FRACTION.sub(
        lambda m: f"{m[1] + ' ' if m[1] else ''}{m[2] or m[3]}/{m[4] or m[5]}", text
    )
    text = _SPACED_THOUSANDS.sub(lambda m: re.sub(r"\D", "", m[0]), text)
    return [_normalised(match) for match in _NUMBER.finditer(text)]


def _normalised(match: re.Match[str]) -> str:
    if len(match[0]) > _LONGEST or match["symbolic"]:
        return re.sub(r"[\s\\({]", "", match[0]).replace("√", "sqrt").replace("π", "pi")
    denominator = Fraction((match["denominator"] or "1").replace(",", ""))
    if not denominator:
        return match[0]
    value = Fraction(match["value"].replace(",", "")) * Fraction(10) ** int(match["exponent"] or 0)
    if match["power"]:
        if denominator != 1 or not value or len(match[0]) > 12 or match["exponent"]:
            return match[0]
        value **= int(match["power"])
    value = value / denominator + int(match["whole"] or 0)
    return _written(-value if match["minus"] else value)


def _written(value: Fraction) -> str:
    """A decimal where one is exact and short, else a fraction in lowest terms."""
    if value.denominator == 1 or 10**20 % value.denominator:
        return str(value)
    whole, part = divmod(abs(value) * 10**20, 10**20)
    sign = "-" if value < 0 else ""
    return f"{sign}{whole}.{int(part):020d}".rstrip("0")
