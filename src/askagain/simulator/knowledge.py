"""The little that the pretend model knows: three capitals, and how to repeat and to tell."""

import re

_CAPITALS = {"France": "Paris", "Japan": "Tokyo", "Italy": "Rome"}
# These read a prompt as JSON, in which a quotation mark has a backslash before it.
_LINE = re.compile(r'(?:Repeat this exactly|My list is|The line): (?:\\")?([a-z, ]+)')
_KEY_WORD = re.compile(r'Key word \d is \\"(\w+)')
_CAPITAL = re.compile(r"capital of (\w+)")


def line_to_repeat(prompt: str) -> str | None:
    """Return the words that a prompt asks to have repeated, if it asks for any."""
    found = _LINE.search(prompt)
    return found[1] if found else None


def key_words_in(prompt: str) -> list[str]:
    """Return the key words of a long text, in order."""
    return _KEY_WORD.findall(prompt)


def asks_for_a_story(prompt: str) -> bool:
    """Tell whether a prompt asks for a long answer."""
    return "very long story" in prompt


def capital_asked_for(prompt: str) -> str | None:
    """Return the capital that a prompt asks for, if the model knows it."""
    found = _CAPITAL.search(prompt)
    return _CAPITALS.get(found[1]) if found else None


def wants_one_word(prompt: str) -> bool:
    """Tell whether a prompt asks the model to choose, and to say nothing but its choice."""
    return "Give only your choice" in prompt
