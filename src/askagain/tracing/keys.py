"""The secrets that a traced program may put into a request, beside those in its headers."""

import contextlib
import json
import os
import re
from collections.abc import Iterable, Iterator

from askagain.dialects.neutral import objects_in

_VARIABLE = re.compile(r"(API_?KEY|_TOKEN|SECRET|SECRET_(ACCESS_)?KEY|PASSWORD)$", re.IGNORECASE)
_SERVERS = ("tools", "mcp_servers")
_CREDENTIALS = ("authorization", "authorization_token")


def keys_at_hand(requests: Iterable[bytes]) -> Iterator[str]:
    """Those of its environment, and those that its requests give to a remote tool server."""
    yield from (value.strip() for name, value in os.environ.items() if _VARIABLE.search(name))
    for request in requests:
        with contextlib.suppress(ValueError, RecursionError, AttributeError):
            body = json.loads(request)
            for server in (each for name in _SERVERS for each in objects_in(body.get(name))):
                given = [*map(server.get, _CREDENTIALS), *(server.get("headers") or {}).values()]
                yield from (value for value in given if isinstance(value, str))
