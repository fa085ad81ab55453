"""Recognise a secret by what it is called: a variable, a header, a field or a part of a URL."""

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from urllib.parse import unquote, unquote_plus

SHORTEST_IN_TEXT = 8
"""The length below which a value, such as "ollama" or "EMPTY", turns up in text by chance."""

_WORDS = re.compile("[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SECRET = re.compile(
    "keys?|pass|pwd|pat|sig|signature|cookie|auth|authori[sz]ation|authentication|credentials?"
    "|creds|bearer|jwt|.*(token|secrets?|password|passwd|passphrase|passcode)"
    "|.*(api|secret|access|private|auth|master|admin|account|client|app|licen[cs]e|signing"
    "|encryption|session)keys?|(db|sql|mysql|pg|redis|smtp|user|admin|root)(pass|pwd)"
)
_SECRET_ENDINGS = ("connection string", "connect code", "access code", "pairing code")
# A qualifier makes only its own noun harmless: CACHE_KEY is no secret, and CACHE_PASSWORD is.
_HARMLESS_QUALIFIERS = {
    "key": "sort cache partition routing public idempotency model websocket".split(),
    "token": "eos bos eot pad unk stop start end first per".split(),
}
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
    " not-needed lm-studio ollama empty dummy none null true false yes no on off 0 1".split()
)
_SHORTEST_RANDOM = 6
_PLAIN_WORD = re.compile("[A-Za-z][a-z]{,11}")
URL_PASSWORD = r"""(?:[^\s/]+|(?!\d+/)[^\s@"',]+)"""
"""A password may hold a slash, but a port before a path with an @ in it is none."""
_LOGIN = re.compile(rf"://([^\s/:@]*)(?::({URL_PASSWORD}))?@")
_PAIR = re.compile(r"""(?<![\w-])([\w-]{1,60})(?:=|"\s*:\s*")([^\s&;"#]+)""")
_SHORTEST_TOKEN_AS_USER = 16
_BEFORE_A_URL_PASSWORD = re.compile(r"://[^\s/:@]*:\Z")
# As in `curl -u app:PASSWORD` and `mysql -pPASSWORD`.
_BEFORE_A_LOGIN = re.compile(
    r"""(?<!\S)((-u|--user|--proxy-user)[ =]?[\\"']*[^\s:]+:|-p ?[\\"']*)\Z"""
)
_BEFORE_A_NAMED_VALUE = re.compile(r"""([\w-]{1,60})[\\"'`*]*(?: ?[=:] ?| is | )[\\"'`* ]*\Z""")
_LONGEST_LEAD_IN = 100


@lru_cache(maxsize=4096)
def names_a_secret(name: str) -> bool:
    """Tell whether a variable, header, field or flag with this name holds a secret."""
    words = [word.lower() for word in _WORDS.findall(name)]
    if " ".join(words[-2:]) in _SECRET_ENDINGS:
        return True
    if not words or words[-1] in _HARMLESS_LAST:
        return False
    return any(
        _SECRET.fullmatch(word) and qualifier not in _HARMLESS_QUALIFIERS.get(word.rstrip("s"), ())
        for qualifier, word in pairwise(["", *words])
    )


def is_plain(name: str) -> bool:
    """Tell whether a header or a query parameter is known to be harmless.

    All others are private.
    """
    return bool(_PLAIN.fullmatch(name)) and not names_a_secret(name)


def is_stock(value: str) -> bool:
    """Tell whether the value is a default or a switch, which keeps nothing secret."""
    return value.lower() in _STOCK


def is_distinctive(secret: str) -> bool:
    """Tell whether the secret is too long or too odd to turn up in a text by chance."""
    is_mixed = re.search(r"[^\W\d]", secret) and re.search(r"[\d!#$%&*+?@^]", secret)
    return len(secret) >= (_SHORTEST_RANDOM if is_mixed else SHORTEST_IN_TEXT) and not is_stock(
        secret
    )


def is_in_a_credentials_position(text: str, start: int, end: int) -> bool:
    """Tell whether `text[start:end]` is a URL's password, or follows a name such as `password`."""
    before = text[max(start - _LONGEST_LEAD_IN, 0) : start]
    if text[end : end + 1] == "@" and _BEFORE_A_URL_PASSWORD.search(before):
        return True
    if _BEFORE_A_LOGIN.search(before):
        return True
    named = _BEFORE_A_NAMED_VALUE.search(before)
    return bool(named and names_a_secret(named[1]))


def is_a_word(value: str) -> bool:
    """Tell whether the value looks like an ordinary word of up to 12 letters."""
    return bool(_PLAIN_WORD.fullmatch(value))


def without_scheme(value: str) -> str:
    """Return a header's credentials without the word before them, such as Bearer."""
    return value.partition(" ")[2] or value


def secrets_within(text: str) -> Iterator[tuple[str, str]]:
    """Yield the name and value of each URL password, and each key in a query, a DSN or JSON."""
    for user, password in _LOGIN.findall(text):
        if password:
            yield "password", password
        elif len(user) >= _SHORTEST_TOKEN_AS_USER:
            yield "token", user
    yield from ((name, value) for name, value in _PAIR.findall(text) if names_a_secret(name))


def readings(value: str) -> list[str]:
    """Return a value as written in a URL, and as a server may decode it: to some, + is a space."""
    return list(dict.fromkeys([value, unquote(value), unquote_plus(value)]))


def environment_secrets() -> Iterator[tuple[str, str]]:
    """Yield the name and value of each secret in the environment, in the order of the names."""
    for name, given in sorted(os.environ.items()):
        value = given.strip()
        within = [
            (f"{name}_{part}", reading)
            for part, secret in secrets_within(value)
            for reading in readings(secret)
        ]
        is_a_path = os.path.isabs(value) and os.path.exists(value)  # noqa: PTH110, PTH117
        if (within or names_a_secret(name)) and not is_a_path:
            secrets = [(name, value), *within]
            yield from (
                (part, secret) for part, secret in secrets if secret and not is_stock(secret)
            )
