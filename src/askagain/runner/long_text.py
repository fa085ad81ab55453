"""The text of a diagnosis's long prompts, and the requests for its long answers.

All of it is model-written. The sentences vary, since a server that loses part of a text which only
repeats itself would lose nothing.
"""

import random
from collections.abc import Sequence

KEY_WORDS = 4
QUESTION = "What are the four key words? Give them in order, and then sum up the text."
"""It follows `long_text`. The first part has a known answer, and the second is open."""
STORY = "Write a very long story in ten chapters about {}. Give each chapter five paragraphs."
"""A request that even a small model answers at length. It takes the story's subject."""

_WHO = (
    "miller ferryman teacher doctor shepherd baker tailor clerk farmer sailor smith mayor".split()
)
_DID = "sold bought found lost mended painted counted carried weighed moved hid borrowed".split()
_HOW_MANY = "two three four five six seven eight nine ten twelve".split()
_WHAT = "chairs boats ropes boots maps bells coats plates books nets wheels boxes".split()
_WHERE = "bridge church market harbour school station river gate well mill farm square".split()
_WHEN = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday".split()
# A sentence has ten words and a full stop, each of which is about one token.
_SENTENCE_TOKENS = 12


def tokens_in_long_text(text: str) -> int:
    """Return the number that `long_text` was given, about, for a prompt that holds its text."""
    return text.count(".") * _SENTENCE_TOKENS


def long_text(tokens: int, key_words: Sequence[str] = ()) -> str:
    """Return prose of about so many tokens, with the key words spread from its start to its end."""
    chance = random.Random(0)
    sentences = [
        "On {} the {} {} {} {} near the {}.".format(
            *map(chance.choice, (_WHEN, _WHO, _DID, _HOW_MANY, _WHAT, _WHERE))
        )
        for _ in range(max(tokens // _SENTENCE_TOKENS, len(key_words)))
    ]
    for number, word in enumerate(key_words):
        sentences[number * len(sentences) // len(key_words)] = (
            f'\n\nKey word {number + 1} is "{word}".\n\n'
        )
    return " ".join(sentences).strip()
