"""Hide the fields of a request that hold credentials, or that say who is asking."""

import re
from collections.abc import Callable
from typing import Any

from askagain.schema.base import Json
from askagain.secrecy.names import is_plain, names_a_secret, secrets_within
from askagain.secrecy.placeholders import OPENING

Hide = Callable[[str, str], str]
"""A function from a secret's name and value to its placeholder."""

PERSON = "user"

_PERSONS = (("user",), ("safety_identifier",), ("metadata", "user_id"))
# The model reads these, so a field in them that is called `key` is just a word.
_READ_BY_THE_MODEL = frozenset(
    "messages input prompt system instructions function functions properties $defs definitions"
    " schema input_schema json_schema guided_json structured_outputs format logit_bias"
    " variables documents".split()
)
_URL = re.compile(r"[a-z][\w+.-]{,30}://\S+", re.IGNORECASE)
# Hosted tool servers are often given their key as a part of the path.
_KEY_IN_A_PATH = re.compile(r"(?<=/)(?=[\w=-]*\d)[\w=-]{24,}(?=[/?]|$)")


def with_fields_hidden(body: Json, hide: Hide) -> Json:
    """Return a copy of a request with placeholders for its credentials and user ids."""
    return dict(_hidden(body, (), hide))


def _hidden(value: Any, path: tuple[str, ...], hide: Hide) -> Any:
    """Hide the secrets in a JSON value. `path` has the keys that lead to it, and no indices."""
    if isinstance(value, dict):
        return {key: _hidden(item, (*path, key), hide) for key, item in value.items()}
    if isinstance(value, list):
        return [_hidden(item, path, hide) for item in value]
    if not isinstance(value, str) or not value or OPENING in value:
        return value
    if path in _PERSONS:
        return hide(PERSON, value)
    is_read = not _READ_BY_THE_MODEL.isdisjoint(path)
    if not is_read and _holds_a_credential(path):
        return hide("_".join(path), value)
    if _URL.fullmatch(value) and (not is_read or path[-1].endswith("url")):
        return _url_hidden(value, "_".join(path), hide, is_a_server=not is_read)
    return value


def _holds_a_credential(path: tuple[str, ...]) -> bool:
    """Tell whether a field is named as a secret, or is a private one within headers or a secret."""
    *holders, name = path
    is_within = any(
        names_a_secret(holder) or holder.lower().endswith("headers") for holder in holders
    )
    return names_a_secret(name) or (is_within and not is_plain(name))


def _url_hidden(url: str, name: str, hide: Hide, *, is_a_server: bool) -> str:
    """Hide only the secrets in a URL. The rest stays, since it tells one prompt from another."""
    parts = {secret: part for part, secret in secrets_within(url)}
    if is_a_server:
        parts |= dict.fromkeys(_KEY_IN_A_PATH.findall(url), "path")
    if not parts:
        return url
    pattern = "|".join(map(re.escape, sorted(parts, key=len, reverse=True)))
    return re.sub(
        f"(?<=[:/=])(?:{pattern})(?=[@/?&;#]|$)",
        lambda match: hide(f"{name}_{parts[match[0]]}", match[0]),
        url,
    )
