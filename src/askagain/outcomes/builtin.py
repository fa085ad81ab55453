"""The built-in outcome functions, which reduce an answer to the value that matters in it.

That value is a number, a multiple-choice letter, a JSON value, a regex match or a tool call. It is
written in a normal form, so that two spellings of one value compare equal.
"""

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

Outcome = tuple[OutcomeClass, str | None]
"""A response's outcome class, such as "answered", and its value if it has one."""
Scorer = Callable[[Response], Outcome]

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
# A longer number is compared as text and is not evaluated.
_MAX_NUMBER_CHARACTERS = 400

_FENCE = re.compile(r"```(?:json)?[ \t]*\r?\n?(.*?)```", re.DOTALL | re.IGNORECASE)
_DECODER = json.JSONDecoder(parse_float=Decimal, parse_int=Decimal, parse_constant=Decimal)

_LETTER = r"[\s*_$(\[{]*+(?:\\(?:text|mathrm)\{)?\(?([A-J])(?![\w'’])"
_STATED_CHOICE = re.compile(
    rf"(?:(?i:\b(?:answer|option|choice)\b[*_ ]*(?:is\b|would be\b|[:=]):?(?:\s*option)?)|\\boxed)"
    rf"{_LETTER}(?!(?<=[AI]) (?!because|since|as\b)[a-z])"
)
_LOWER_CHOICE = re.compile(r"(?i:\banswer\b[*_ ]*(?:is\b|:):?)[\s*]*\(?([a-j])\)?[.*]*\s*$")
_LONE_CHOICE = re.compile(r"[\s*_(\[]*+([A-Ja-j])[\s*_)\].]*")
_LEADING_CHOICE = re.compile(r"^[ *_]*\(?([A-J])[).:]\**(?:\s|$)", re.MULTILINE)
_NAMED_CHOICE = re.compile(r"\(([A-J])\)|\b[Oo]ption ([A-J])\b")


def final_number(text: str, *, finished: bool) -> str | None:
    """Return the boxed answer, else the stated one, else the last number of a finished text.

    A text that was cut off ends in the middle of its working, so its last number is not an answer.
    """
    if boxed := _BOXED.findall(text):
        numbers = _find_numbers(boxed[-1].rsplit("=", 1)[-1])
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
        if numbers := _find_numbers(result) or _find_numbers(sentence):
            # "42 apples from 6 trees", but "after 5 years there are 1200".
            return numbers[-1] if re.match(r"[\s*_$]*[A-Za-z]", result) else numbers[0]
    numbers = _find_numbers(text) if finished else []
    return numbers[-1] if numbers else None


def _find_numbers(text: str) -> list[str]:
    """Return every number in a text, in normal form. LaTeX fractions count as numbers."""
    text = re.sub("[−–]", "-", text).replace("{,}", ",").replace("\\$", "$").replace("\\times", "×")
    text = _LATEX_FRACTION.sub(
        lambda found: (
            f"{found[1] + ' ' if found[1] else ''}{found[2] or found[3]}/{found[4] or found[5]}"
        ),
        text,
    )
    text = _SPACED_THOUSANDS.sub(lambda found: re.sub(r"\D", "", found[0]), text)
    return [_normalised(match) for match in _NUMBER.finditer(text)]


def _normalised(match: re.Match[str]) -> str:
    """Return a matched number in normal form, or as text if it cannot be evaluated."""
    if len(match[0]) > _MAX_NUMBER_CHARACTERS or match["symbolic"]:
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
    return _format_fraction(-value if match["minus"] else value)


def _format_fraction(value: Fraction) -> str:
    """Write a value as a decimal if that is exact and short, else as a fraction in lowest terms."""
    if value.denominator == 1 or 10**20 % value.denominator:
        return str(value)
    whole, part = divmod(abs(value) * 10**20, 10**20)
    sign = "-" if value < 0 else ""
    return f"{sign}{whole}.{int(part):020d}".rstrip("0")


def parse(text: str) -> Any:
    """Parse a text as JSON with exact numbers. Raise ValueError unless the whole text is JSON."""
    try:
        return _DECODER.decode(text.strip())
    except (RecursionError, ArithmeticError):
        raise ValueError("beyond what can be parsed") from None


def find_json(text: str) -> Any:
    """Return the JSON value in a text, or raise ValueError.

    Try the whole text, then its fenced blocks from the last, then the value that its first bracket
    opens.
    """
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
    """Write a value as compact JSON, with keys and sets sorted and one spelling for each number."""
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
        return _format_decimal(Decimal(str(value)))
    return json.dumps(value, ensure_ascii=False).encode("utf-8", "backslashreplace").decode()


def _format_decimal(number: Decimal) -> str:
    if not number:
        return "0"
    if not number.is_finite() or abs(number.adjusted()) > 400:
        return str(number)
    digits = f"{number:f}"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def builtin(name: str) -> Scorer:
    """Return the built-in outcome function for a name such as `number` or `json:items[0]`."""
    kind, colon, argument = name.partition(":")
    if not colon and kind in _SCORERS_WITHOUT_ARGUMENT:
        return _SCORERS_WITHOUT_ARGUMENT[kind]
    if kind == "json":
        if (steps := steps_of(argument)) is None:
            raise InputError(f"{argument!r} is not a JSON path. Write it as json:items[0].name.")
        return partial(_json, steps)
    if kind == "regex" and argument:
        try:
            return partial(_regex, re.compile(argument))
        except (re.error, OverflowError, RecursionError) as error:
            raise InputError(f"The outcome's pattern is invalid ({error}). Fix it.") from None
    raise InputError(
        f"{name!r} is not an outcome function. "
        f"Choose from {', '.join(_SCORERS_WITHOUT_ARGUMENT)}, json:PATH, regex:PATTERN and none."
    )


def _outcome_of(value: str | None) -> Outcome:
    return ("no_answer", None) if value is None else ("answered", value)


def _tool_calls(max_calls: int | None, response: Response) -> Outcome:
    """Return the first `max_calls` tool calls as the outcome, or all of them if it is None."""
    if not response.tool_calls:
        return "no_call", None
    calls = []
    for call in response.tool_calls[:max_calls]:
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
    return _outcome_of(final_number(response.content, finished=not response.capped))


def _choice(response: Response) -> Outcome:
    """Return the multiple-choice letter that the response picks as the outcome."""
    text = response.content
    if stated := _STATED_CHOICE.findall(text) or _LOWER_CHOICE.findall(text):
        return _outcome_of(stated[-1].upper())
    if lone := _LONE_CHOICE.fullmatch(text):
        return _outcome_of(lone[1].upper())
    leading = set(_LEADING_CHOICE.findall(text))
    if len(leading) == 1 and (not response.capped or _LEADING_CHOICE.match(text.lstrip())):
        return _outcome_of(leading.pop())
    named = {in_brackets or worded for in_brackets, worded in _NAMED_CHOICE.findall(text)}
    return _outcome_of(named.pop() if len(named) == 1 and not response.capped else None)


def _json(steps: list[str], response: Response) -> Outcome:
    """Return the value at a path in the response's JSON as the outcome."""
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
    """Return the first match as the outcome: its one group, all its groups, or else all of it."""
    match = pattern.search(response.content)
    if match is None:
        return "no_answer", None
    if pattern.groups > 1:
        return "answered", normal_form(match.groups())
    return _outcome_of(match[pattern.groups])


_SCORERS_WITHOUT_ARGUMENT: dict[str, Scorer] = {
    "tool_call": partial(_tool_calls, 1),
    "tool_calls": partial(_tool_calls, None),
    "tool_names": _tool_names,
    "number": _number_outcome,
    "choice": _choice,
    "json": partial(_json, []),
}
