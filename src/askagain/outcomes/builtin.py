"""The outcome functions that have a name."""

import re
from collections.abc import Callable
from functools import partial

from askagain.errors import InputError
from askagain.outcomes import structured
from askagain.outcomes.number import final_number
from askagain.schema.json_paths import follow, steps_of
from askagain.schema.response import OutcomeClass, Response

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
            calls.append(f"{call.name}({structured.normal_form(structured.parse(arguments))})")
        except (ValueError, RecursionError):
            return "unparsable", None
    return "answered", "; ".join(calls)


def _tool_names(response: Response) -> Outcome:
    names = "; ".join(call.name for call in response.tool_calls)
    return ("answered", names) if response.tool_calls else ("no_call", None)


def _number(response: Response) -> Outcome:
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
        value = follow(structured.find_json(response.content), steps)
        return "answered", structured.normal_form(value)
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
        return "answered", structured.normal_form(match.groups())
    return _found(match[pattern.groups])


_PLAIN: dict[str, Scorer] = {
    "tool_call": partial(_tool_calls, 1),
    "tool_calls": partial(_tool_calls, None),
    "tool_names": _tool_names,
    "number": _number,
    "choice": _choice,
    "json": partial(_json, []),
}
