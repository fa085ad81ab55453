"""Telling a secret by what it is called: a variable, a header, a field or a part of a URL."""

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from urllib.parse import unquote, unquote_plus

SHORTEST_IN_TEXT = 8
"""A shorter value, such as "ollama" or "EMPTY", turns up in text by chance."""

_WORDS = re.compile("[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SECRET = re.compile(
    "keys?|pass|pwd|pat|sig|signature|cookie|auth|authori[sz]ation|authentication|credentials?"
    "|.*(apikey|token|secrets?|password|passwd|passphrase)"
)
# As in SORT_KEY, prompt_cache_key and eos_token.
_HARMLESS_BEFORE = frozenset(
    "sort cache partition routing public idempotency model eos bos eot pad unk stop start end"
    " first per websocket".split()
)
# As in API_KEY_FILE and TOKEN_URL, which say where a secret is or what it is like.
_HARMLESS_LAST = frozenset(
    "file path dir sock url uri endpoint host domain type name header env var provider method"
    " mode scheme prefix format algorithm version enabled".split()
)
# A version is a date, as answers have too, and some gateways take the model's name in a header.
_PLAIN = re.compile(
    "type|content-type|accept|accept-encoding|connection|alt|(.*[-_])?(version|beta)|apiversion"
    "|.*model.*",
    re.IGNORECASE,
)
# Images and examples ship with these, so they keep nothing secret, and answers are full of them.
_STOCK = frozenset(
    "password postgres postgresql changeme minioadmin rabbitmq 12345678 anything placeholder"
    " not-needed lm-studio".split()
)
_PLAIN_WORD = re.compile("[A-Za-z][a-z]{,11}")
_LOGIN = re.compile(r"://([^\s/:@]*)(?::([^\s/]+))?@")
_PAIR = re.compile(r"""(?<![\w-])([\w-]{1,60})(?:=|"\s*:\s*")([^\s&;"#]+)""")
_SHORTEST_TOKEN_AS_USER = 16


@lru_cache(maxsize=4096)
def names_a_secret(name: str) -> bool:
    words = [word.lower() for word in _WORDS.findall(name)]
    if words[-2:] == ["connection", "string"]:
        return True
    if not words or words[-1] in _HARMLESS_LAST:
        return False
    return any(
        _SECRET.fullmatch(word) and before not in _HARMLESS_BEFORE
        for before, word in pairwise(["", *words])
    )


def is_plain(name: str) -> bool:
    """Of headers and query parameters, whose values are otherwise all private."""
    return bool(_PLAIN.fullmatch(name)) and not names_a_secret(name)


def is_telling(secret: str) -> bool:
    """Whether finding it in a text says that the text gives it away."""
    return len(secret) >= SHORTEST_IN_TEXT and secret.lower() not in _STOCK


def is_a_word(value: str) -> bool:
    return bool(_PLAIN_WORD.fullmatch(value))


def less_scheme(value: str) -> str:
    """A header's credentials without the word before them, such as Bearer."""
    return value.partition(" ")[2] or value


def secrets_within(text: str) -> Iterator[tuple[str, str]]:
    """Each with a name: the password of a URL, and the keys of a query, a DSN or some JSON."""
    for user, password in _LOGIN.findall(text):
        if password:
            yield "password", password
        elif len(user) >= _SHORTEST_TOKEN_AS_USER:
            yield "token", user
    yield from ((name, value) for name, value in _PAIR.findall(text) if names_a_secret(name))


def readings(value: str) -> list[str]:
    """As written in a URL, and as a server may read it: to some, + is a space."""
    return list(dict.fromkeys([value, unquote(value), unquote_plus(value)]))


def environment_secrets() -> Iterator[tuple[str, str]]:
    """Each with a name, in an order that does not depend on the shell."""
    for name, given in sorted(os.environ.items()):
        value = given.strip()
        within = [
            (f"{name}_{part}", reading)
            for part, secret in secrets_within(value)
            for reading in readings(secret)
        ]
        is_a_path = os.path.isabs(value) and os.path.exists(value)  # noqa: PTH110, PTH117
        if (within or names_a_secret(name)) and not is_a_path:
            yield from (each for each in [(name, value), *within] if is_telling(each[1]))
