"""The built-in outcome functions, which reduce an answer to its number, JSON value or tool call."""

import json
import re
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import Any

from askagain.errors import InputError
from askagain.schema.json_paths import follow, steps_of
from askagain.schema.response import OutcomeClass, Response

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


_FENCE = re.compile(r"```(?:json)?[ \t]*\r?\n?(.*?)```", re.DOTALL | re.IGNORECASE)
_DECODER = json.JSONDecoder(parse_float=Decimal, parse_int=Decimal, parse_constant=Decimal)


def parse(text: str) -> Any:
    """Raises ValueError unless the whole text is JSON."""
    try:
        return _DECODER.decode(text.strip())
    except (RecursionError, ArithmeticError):
        raise ValueError("beyond what can be parsed") from None


def find_json(text: str) -> Any:
    """The whole text, else its last fenced block, else the value that its first bracket opens."""
    for candidate in [text, *reversed(_FENCE.findall(text))]:
        try:
            return parse(candidate)
        except ValueError:
            continue
    start = re.search(r'\{|\[\s*(?:[\[{"\d-]|true|false|null)', text)
    if start is None:
        raise ValueError("no JSON")
    try:
        return _DECODER.raw_decode(text, start.start())[0]
    except (RecursionError, ArithmeticError):
        raise ValueError("beyond what can be parsed") from None


def normal_form(value: Any) -> str:
    if hasattr(value, "tolist"):  # A grader's NumPy value.
        value = value.tolist()
    if isinstance(value, dict):
        members = sorted(f"{normal_form(key)}:{normal_form(item)}" for key, item in value.items())
        return "{" + ",".join(members) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(normal_form, value)) + "]"
    if isinstance(value, set | frozenset):
        return "[" + ",".join(sorted(map(normal_form, value))) + "]"
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        return _number(Decimal(str(value)))
    return json.dumps(value, ensure_ascii=False).encode("utf-8", "backslashreplace").decode()


def _number(number: Decimal) -> str:
    if not number:
        return "0"
    if not number.is_finite() or abs(number.adjusted()) > 400:
        return str(number)
    digits = f"{number:f}"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


Outcome = tuple[OutcomeClass, str | None]
Scorer = Callable[[Response], Outcome]

_LETTER = r"[\s*_$(\[{]*+(?:\\(?:text|mathrm)\{)?\(?([A-J])(?![\w'’])"
_STATED_CHOICE = re.compile(
    rf"(?:(?i:\b(?:answer|option|choice)\b[*_ ]*(?:is\b|would be\b|[:=]):?(?:\s*option)?)|\\boxed)"
    rf"{_LETTER}(?!(?<=[AI]) (?!because|since|as\b)[a-z])"
)
_LOWER_CHOICE = re.compile(r"(?i:\banswer\b[*_ ]*(?:is\b|:):?)[\s*]*\(?([a-j])\)?[.*]*\s*$")
_LONE_CHOICE = re.compile(r"[\s*_(\[]*+([A-Ja-j])[\s*_)\].]*")
_LEADING_CHOICE = re.compile(r"^[ *_]*\(?([A-J])[).:]\**(?:\s|$)", re.MULTILINE)
_NAMED_CHOICE = re.compile(r"\(([A-J])\)|\b[Oo]ption ([A-J])\b")


def builtin(name: str) -> Scorer:
    kind, colon, argument = name.partition(":")
    if not colon and kind in _PLAIN:
        return _PLAIN[kind]
    if kind == "json":
        if (steps := steps_of(argument)) is None:
            raise InputError(f"{argument!r} is not a JSON path. Write it as json:items[0].name.")
        return partial(_json, steps)
    if kind == "regex" and argument:
        try:
            return partial(_regex, re.compile(argument))
        except (re.error, OverflowError, RecursionError) as error:
            raise InputError(f"The outcome's pattern is invalid ({error}). Mend it.") from None
    raise InputError(
        f"{name!r} is not an outcome function. "
        f"Choose from {', '.join(_PLAIN)}, json:PATH, regex:PATTERN and none."
    )


def _found(value: str | None) -> Outcome:
    return ("no_answer", None) if value is None else ("answered", value)


def _tool_calls(most: int | None, response: Response) -> Outcome:
    if not response.tool_calls:
        return "no_call", None
    calls = []
    for call in response.tool_calls[:most]:
        # Servers send no arguments at all for a function without parameters.
        arguments = call.arguments.strip() or ("" if response.capped else "{}")
        try:
            calls.append(f"{call.name}({normal_form(parse(arguments))})")
        except (ValueError, RecursionError):
            return "unparsable", None
    return "answered", "; ".join(calls)


def _tool_names(response: Response) -> Outcome:
    names = "; ".join(call.name for call in response.tool_calls)
    return ("answered", names) if response.tool_calls else ("no_call", None)


def _number_outcome(response: Response) -> Outcome:
    return _found(final_number(response.content, finished=not response.capped))


def _choice(response: Response) -> Outcome:
    text = response.content
    if stated := _STATED_CHOICE.findall(text) or _LOWER_CHOICE.findall(text):
        return _found(stated[-1].upper())
    if lone := _LONE_CHOICE.fullmatch(text):
        return _found(lone[1].upper())
    leading = set(_LEADING_CHOICE.findall(text))
    if len(leading) == 1 and (not response.capped or _LEADING_CHOICE.match(text.lstrip())):
        return _found(leading.pop())
    named = {in_brackets or worded for in_brackets, worded in _NAMED_CHOICE.findall(text)}
    return _found(named.pop() if len(named) == 1 and not response.capped else None)


def _json(steps: list[str], response: Response) -> Outcome:
    if not response.content.strip():
        return "no_answer", None
    try:
        value = follow(find_json(response.content), steps)
        return "answered", normal_form(value)
    except LookupError:
        return "no_answer", None
    except (ValueError, RecursionError):
        return "unparsable", None


def _regex(pattern: re.Pattern[str], response: Response) -> Outcome:
    """The first match: its group, all its groups if it has several, or the whole of it."""
    match = pattern.search(response.content)
    if match is None:
        return "no_answer", None
    if pattern.groups > 1:
        return "answered", normal_form(match.groups())
    return _found(match[pattern.groups])


_PLAIN: dict[str, Scorer] = {
    "tool_call": partial(_tool_calls, 1),
    "tool_calls": partial(_tool_calls, None),
    "tool_names": _tool_names,
    "number": _number_outcome,
    "choice": _choice,
    "json": partial(_json, []),
}
