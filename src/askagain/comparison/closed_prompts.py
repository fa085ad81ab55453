"""Prompts with closed answers, for pinning a model that must sample. They are model-written.

Open answers of such a model never repeat. Asked for a free choice of one word, it still has a
strong favourite, and another model often has another. Questions of fact would not do, since every
model gives the same answer to those.
"""

from askagain.dialects.neutral import conversation
from askagain.schema.plan import Prompt

CLOSED_SET = "closed choices"

_CHOICES = (
    "a whole number from 1 to 100",
    "a whole number from 100 to 999",
    "a prime number under 200",
    "a year of the nineteenth century",
    "a letter of the alphabet",
    "a playing card",
    "a chemical element",
    "a colour other than blue",
    "a fruit",
    "a vegetable",
    "a spice",
    "a tree",
    "a bird",
    "a wild animal",
    "a fish",
    "a gemstone",
    "a country in Africa",
    "a city in Europe",
    "a river",
    "a language",
    "a programming language",
    "a musical instrument",
    "a board game",
    "a name for a cat",
    "a name for a ship",
    "a first name for a detective",
    "a surname for a scientist",
    "an English word of seven letters",
    "an unusual English word",
    "a word that rhymes with light",
)


def closed_prompts() -> list[Prompt]:
    """Return the prompts, each of which asks for one free choice."""
    texts = (f"Choose {choice}. Give only your choice, with no punctuation." for choice in _CHOICES)
    return [
        Prompt(
            id=f"choice-{number}", family=f"choice-{number}", body={"messages": conversation(text)}
        )
        for number, text in enumerate(texts, 1)
    ]
