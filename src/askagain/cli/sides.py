"""The arguments of `compare`: run files, and URLs with options of their own."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from askagain.cli.arguments import Flags, endpoint_from
from askagain.endpoint.target import Endpoint
from askagain.errors import InputError

_OWN_OPTIONS = ("model", "api", "api_key_env", "label")
_OPTION = re.compile(r",(?=[a-z_-]+=)")
_URL = re.compile(r"://|^[^/\\]*:\d+(/|$)|^localhost(/|$)|^[\w-]+(\.[\w-]+)+/(.*/)?v\d\w*/?$")


@dataclass(frozen=True)
class UrlSide:
    endpoint: Endpoint
    label: str | None


def sides_from(
    words: Sequence[str], flags: Flags, labels: Sequence[str], dry_run: bool
) -> list[Path | UrlSide]:
    """The default key, and any header, go to the first URL alone."""
    sides: list[Path | UrlSide] = []
    servers = 0
    for word in words:
        url, *pairs = _OPTION.split(word)
        # What may hold a password or a key must not be echoed as a missing file.
        is_like_a_url = _URL.search(url) or pairs or re.search(r"[@?]|^\d+(\.\d+){3}$", url)
        if not is_like_a_url or ("://" not in url and Path(word).exists()):
            sides.append(Path(word))
            continue
        own = {name.replace("-", "_"): v for name, _, v in (p.partition("=") for p in pairs)}
        if own.keys() - _OWN_OPTIONS:
            raise InputError(
                f"A URL takes only {', '.join(_OWN_OPTIONS)}, as in"
                " localhost:8080,model=smol,api_key_env=MY_KEY."
            )
        label = own.pop("label", None) or next(iter(labels[servers:]), None)
        endpoint = endpoint_from({**flags, **own, "base_url": url}, dry_run=dry_run)
        if servers:
            endpoint = replace(endpoint, api_key_env=own.get("api_key_env"), headers={})
        sides.append(UrlSide(endpoint, label))
        servers += 1
    if len(labels) > servers:
        raise InputError(
            "There are more labels than URLs. A run file keeps the --label that it was measured"
            " with."
        )
    return sides
