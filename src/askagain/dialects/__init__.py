"""The APIs that askagain speaks, each through a dialect.

A dialect is a class that builds one API's request bodies and decodes its replies, and does no I/O.
Importing this package loads none of them, so that `--help` can list their names.
"""

from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from askagain.dialects.dialect import Dialect

DEFAULT_API = "chat"

DIALECTS = {
    "chat": "askagain.dialects.chat:Chat",
    "completions": "askagain.dialects.chat:Completions",
    "responses": "askagain.dialects.responses:Responses",
    "messages": "askagain.dialects.messages:Messages",
    "ollama": "askagain.dialects.ollama:OllamaChat",
    "ollama-generate": "askagain.dialects.ollama:OllamaGenerate",
    "embeddings": "askagain.dialects.embeddings:Embeddings",
    "ollama-embed": "askagain.dialects.embeddings:OllamaEmbed",
    "ollama-embeddings": "askagain.dialects.embeddings:OllamaEmbeddings",
    "tei-embed": "askagain.dialects.embeddings:TeiEmbed",
    "rerank": "askagain.dialects.embeddings:Rerank",
    "tei-rerank": "askagain.dialects.embeddings:TeiRerank",
}
"""The module and class of the dialect for each value of --api."""


def dialect_named(api: str) -> "Dialect":
    """Return the dialect for a value of --api, importing it on first use."""
    return _load_dialect(DIALECTS[api])


def all_dialects() -> dict[str, "Dialect"]:
    """Return every dialect, keyed by its value of --api."""
    return {api: dialect_named(api) for api in DIALECTS}


def api_at(path: str) -> str | None:
    """Return the API with the longest route that this path ends in, or None if there is none."""
    routes = {dialect.route: api for api, dialect in all_dialects().items()}
    routes |= {dialect.default_path: api for api, dialect in all_dialects().items()}
    routes |= {
        route: api for api, dialect in all_dialects().items() for route in dialect.other_routes
    }
    matching = [route for route in routes if path.rstrip("/").endswith(route)]
    return routes[max(matching, key=len)] if matching else None


@cache
def _load_dialect(location: str) -> "Dialect":
    """Import the class at `module:Class` and return its one shared instance."""
    dialect: Dialect = resolve_name(location)()
    return dialect
