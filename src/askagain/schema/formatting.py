"""How numbers and lists are written for people, the same in messages and in every format."""

from typing import Any

from askagain.schema.base import canonical


def percent(share: float) -> str:
    """Never rounds to 0% or 100% what is neither."""
    if share in (0, 1):
        return f"{share:.0%}"
    for decimals in range(1, 7):
        text = f"{share:.{decimals}%}"
        if abs(float(text[:-1])) not in (0, 100):
            break
    return text


def span(interval: tuple[float, float]) -> str:
    return f"{percent(interval[0])} to {percent(interval[1])}"


def p_text(p: float) -> str:
    if p < 0.00005:
        return "p < 0.0001"
    return f"p = {p:.4f}" if p < 0.01 else f"p = {p:.2f}"


def counted(count: int, noun: str) -> str:
    plural = noun[:-1] + "ies" if noun.endswith("ly") else noun + "s"
    return f"{count:,} {noun if count == 1 else plural}"


def listed(names: list[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (
        f" and {len(names) - most:,} more" if len(names) > most else ""
    )


def value_text(value: Any) -> str:
    if value is None:
        return "not set"
    return value if isinstance(value, str) else canonical(value).removesuffix(".0")


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def prompt_excerpt(text: str) -> str:
    """As much of a prompt as a report holds to name it."""
    return clipped(text, 200)


def spelled_gap(text: str) -> str:
    """With its opening whitespace made visible."""
    rest = text.lstrip()
    gap = text[: len(text) - len(rest)].encode("unicode_escape").decode()
    return gap.replace(" ", "␣") + rest
