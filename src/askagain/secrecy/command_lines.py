"""Hiding the secrets of a command line, so that it can be printed and stored.

A secret is known here by its position: after a flag, variable, header or JSON key that names one,
or as the password of a URL. Its length does not matter.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

from askagain.secrecy.names import URL_PASSWORD, is_plain, names_a_secret
from askagain.secrecy.scrubber import KEY_SHAPE, Scrubber

FLAG = re.compile(r"--?[A-Za-z]")

_HIDDEN = "[hidden]"
# A random key may begin with a dash, but it is not spelled like the name of a flag.
_FLAG_NAME = re.compile(r"--[a-z][\w.-]*|-[a-zA-Z]{1,5}(\d|\..*)?")
# Docker's -u takes the numbers of a user and a group, which are never longer.
_GROUP_ID = re.compile(r"\d{1,5}")
_SHORT_KEY_FLAGS = ("-hft",)
_HEADER_FLAGS = re.compile(r"-H|--[\w-]*headers?")
_LOGIN_FLAGS = ("-u", "--user", "--proxy-user")
_HEADER = re.compile(r"([\w-]+): ?(?!//)(.+)", re.DOTALL)
_URL_LOGIN = re.compile(rf"(?<=://)(?:[^/\s]+|[^/\s:]*:{URL_PASSWORD})(?=@)")
_AFTER_A_SCHEME = re.compile(r"""(?<=\b[Bb]earer )[^\s"',]+""")
# A name and its value in a query, a connection string, YAML or a Python dictionary.
_NAMED_VALUE = re.compile(
    r"""(?<![\w-])(?P<name>[\w-]{1,60})(?:=|["']? ?: ?)(?!//)"""
    r"""(?=(?P<quote>["']?)(?P<value>(?<=")[^"]+|(?<=')[^']+"""
    r"""|(?i:(?:Bearer|Basic|Token|Api-?Key|Key) )?[^\s&;,}"']+))"""
)


def without_secrets(words: Sequence[str]) -> list[str]:
    """Return the command with its own secrets, and the environment's, hidden."""
    hider = _Hider(Scrubber.of_environment())
    hidden = hider.words(words)
    return [hider.scrubber.text(word) for word in hidden]


def scrubber_for(words: Sequence[str]) -> Scrubber:
    """Return a scrubber that knows the secrets of this command and of the environment."""
    scrubber = Scrubber.of_environment()
    learn_secrets_of(words, scrubber)
    return scrubber


def learn_secrets_of(words: Sequence[str], scrubber: Scrubber) -> None:
    """Teach a scrubber the secrets of a command, which its program may print or send."""
    _Hider(scrubber).words(words)


class _Hider:
    """Hides secrets by their position, and teaches each one to a scrubber."""

    def __init__(self, scrubber: Scrubber) -> None:
        self.scrubber = scrubber

    def words(self, words: Sequence[str]) -> list[str]:
        """Return the words with their secrets hidden, reading each value by the flag before it."""
        hidden, flag = [], ""
        for word in words:
            name, equals, value = word.partition("=")
            is_a_key = _names_a_key(flag) and not _FLAG_NAME.fullmatch(name)
            if FLAG.match(word) and " " not in name and not is_a_key:
                hidden.append(name + equals + self._value_of(name, value))
                flag = "" if equals else name
            else:
                hidden.append(self._value_of(flag, word))
                # vLLM takes several keys after one flag.
                flag = flag if _names_a_key(flag) else ""
        return hidden

    def _value_of(self, flag: str, value: str) -> str:
        """Hide the secrets in the value of a flag or a variable.

        `flag` is empty if there is none.
        """
        if not value:
            return value
        if _names_a_key(flag):
            return self._hide(value)
        user, _, password = value.partition(":")
        if flag in _LOGIN_FLAGS and password and not _is_a_group(user, password):
            return f"{user}:{self._hide(password)}"
        if header := _HEADER.fullmatch(value):
            is_private = _HEADER_FLAGS.fullmatch(flag) and not is_plain(header[1])
            if is_private or names_a_secret(header[1]):
                return value[: header.start(2)] + self._hide(header[2])
        return self._text(value)

    def _text(self, text: str) -> str:
        """Hide the secrets in free text: in JSON, assignments and URLs, and by their shape."""
        if text.lstrip().startswith(("{", "[")) and (hidden := self._json_text(text)):
            return hidden
        name, equals, value = text.partition("=")
        if equals and re.fullmatch(r"[\w.-]+", name):
            return f"{name}={self._value_of(name, value)}"
        text = _URL_LOGIN.sub(lambda login: self._hide(login[0].split(":", 1)[-1]), text)
        text = self._named_values(text)
        for pattern in (_AFTER_A_SCHEME, KEY_SHAPE):
            text = pattern.sub(lambda match: self._hide(match[0]), text)
        # One argument may be a whole command line, as after `sh -c`.
        return " ".join(self.words(text.split(" "))) if " " in text.strip() else text

    def _named_values(self, text: str) -> str:
        """Hide each value that follows a secret's name, as in `token=...` or `password: ...`."""
        pieces, position = [], 0
        for match in _NAMED_VALUE.finditer(text):
            if match.start() >= position and _names_a_key(match["name"]):
                pieces += [text[position : match.start("value")], self._hide(match["value"])]
                position = match.end("value")
        return "".join([*pieces, text[position:]])

    def _json_text(self, text: str) -> str | None:
        """Hide the secrets of a JSON argument. Return None if it is not JSON."""
        try:
            document = json.loads(text)
            hidden = self._json(document, is_secret=False)
        except (ValueError, RecursionError):
            return None
        return text if hidden == document else json.dumps(hidden, ensure_ascii=False)

    def _json(self, value: Any, *, is_secret: bool) -> Any:
        """Hide the secrets in a JSON value. `is_secret` says that its key marks it as one."""
        if isinstance(value, dict):
            return {
                key: self._json(
                    item,
                    is_secret=_names_a_key(key)
                    or key.lower().endswith("headers")
                    or (is_secret and not is_plain(key)),
                )
                for key, item in value.items()
            }
        if isinstance(value, list) and not is_secret and all(isinstance(v, str) for v in value):
            # It may be the arguments of a command.
            return self.words(value)
        if isinstance(value, list):
            return [self._json(item, is_secret=is_secret) for item in value]
        if is_secret and type(value) in (str, int):
            return self._hide(str(value))
        return self._value_of("", value) if isinstance(value, str) else value

    def _hide(self, secret: str) -> str:
        """Teach a secret to the scrubber, and return the marker that replaces it."""
        if _HIDDEN not in secret:
            self.scrubber.learn("argument", secret)
        return _HIDDEN


def _is_a_group(user: str, after_the_colon: str) -> bool:
    """Tell whether the value of `-u` is a user and a group, and not a user and a password."""
    return bool(_GROUP_ID.fullmatch(after_the_colon)) or (user + after_the_colon).isdigit()


def _names_a_key(name: str) -> bool:
    """Tell whether a flag or a variable of a command holds a secret.

    This is stricter than for the environment: a command's MODEL_KEY is as likely a key as a name.
    """
    return name in _SHORT_KEY_FLAGS or names_a_secret(name) or name.lower().endswith("model_key")
