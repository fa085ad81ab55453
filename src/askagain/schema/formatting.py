"""How numbers and lists are written for people, the same in messages and in every format."""

import math
from typing import Any

from askagain.schema.base import canonical

WHITESPACE_MARKS = str.maketrans("\n\t", "↵⇥")
"""What stands for a newline and a tab, where text must stay on one line."""


def percent(share: float) -> str:
    """Format a fraction as a percentage, adding decimals rather than round it to 0% or 100%."""
    if share in (0, 1):
        return f"{share:.0%}"
    for decimals in range(1, 7):
        text = f"{share:.{decimals}%}"
        if abs(float(text[:-1])) not in (0, 100):
            break
    return text


def span(interval: tuple[float, float]) -> str:
    """Format an interval of fractions as "1.0% to 2.5%"."""
    return f"{percent(interval[0])} to {percent(interval[1])}"


def p_text(p: float) -> str:
    """Format a p-value as "p = 0.03", or as "p < 0.0001" if it would round to zero."""
    if p < 0.00005:
        return "p < 0.0001"
    return f"p = {p:.4f}" if p < 0.01 else f"p = {p:.2f}"


def counted(count: int, noun: str) -> str:
    """Return a count with its noun in the right number, such as "1 prompt" or "2 families"."""
    plural = noun[:-1] + "ies" if noun.endswith("ly") else noun + "s"
    return f"{count:,} {noun if count == 1 else plural}"


def listed(names: list[str], max_names: int = 8) -> str:
    """Join up to `max_names` names with commas, and say how many more there are."""
    return ", ".join(names[:max_names]) + (
        f" and {len(names) - max_names:,} more" if len(names) > max_names else ""
    )


def value_text(value: Any) -> str:
    """Format a setting's value: a string as it is, None as "not set", and the rest as JSON."""
    if value is None:
        return "not set"
    return value if isinstance(value, str) else canonical(value).removesuffix(".0")


def clipped(text: str, max_length: int) -> str:
    """Cut text to `max_length` characters, ending it with an ellipsis if any were cut."""
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def prompt_excerpt(text: str) -> str:
    """Return as much of a prompt as a report holds to identify it."""
    return clipped(text, 200)


def show_leading_whitespace(text: str) -> str:
    """Return the text with its leading whitespace made visible."""
    rest = text.lstrip()
    marks = (
        char if char in "\n\t" else char.encode("unicode_escape").decode()
        for char in text[: len(text) - len(rest)]
    )
    return "".join(marks).translate(WHITESPACE_MARKS).replace(" ", "␣") + rest


def roughly(number: float) -> str:
    """Format an estimate as a whole number with two significant digits."""
    return f"{int(float(f'{number:.2g}')):,}"


def dollars(amount: float) -> str:
    """Format dollars to the cent, or to two significant digits if that is under ten cents."""
    if 0 < amount < 0.1:
        return f"${amount:.{min(1 - math.floor(math.log10(amount)), 6)}f}"
    return f"${amount:,.2f}"
