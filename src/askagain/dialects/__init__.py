"""The APIs that askagain speaks, one module each. They do no I/O.

Importing this package loads none of them, so that `--help` can list their names.
"""

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from askagain.dialects.dialect import Dialect

DEFAULT_API = "chat"

MODULES = {
    "chat": "askagain.dialects.chat",
    "completions": "askagain.dialects.completions",
    "responses": "askagain.dialects.responses",
    "messages": "askagain.dialects.messages",
    "ollama": "askagain.dialects.ollama_chat",
    "ollama-generate": "askagain.dialects.ollama_generate",
    "embeddings": "askagain.dialects.embeddings",
    "ollama-embed": "askagain.dialects.ollama_embed",
    "ollama-embeddings": "askagain.dialects.ollama_embeddings",
    "tei-embed": "askagain.dialects.tei_embed",
    "rerank": "askagain.dialects.rerank",
    "tei-rerank": "askagain.dialects.tei_rerank",
}
"""By the value of --api, the module that defines its DIALECT."""


def dialect_named(api: str) -> "Dialect":
    return _dialect_in(MODULES[api])


def all_dialects() -> dict[str, "Dialect"]:
    return {api: dialect_named(api) for api in MODULES}


def api_at(path: str) -> str | None:
    """The API whose route this path ends in."""
    routes = {dialect.route: api for api, dialect in all_dialects().items()}
    routes |= {dialect.usual_path: api for api, dialect in all_dialects().items()}
    routes |= {route: api for api, each in all_dialects().items() for route in each.other_routes}
    matching = [route for route in routes if path.rstrip("/").endswith(route)]
    return routes[max(matching, key=len)] if matching else None


@cache
def _dialect_in(module: str) -> "Dialect":
    dialect: Dialect = import_module(module).DIALECT
    return dialect
