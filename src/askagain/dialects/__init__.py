"""The APIs that askagain speaks. They do no I/O.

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
"""By the value of --api, the module and the class that speak it."""


def dialect_named(api: str) -> "Dialect":
    return _dialect_in(DIALECTS[api])


def all_dialects() -> dict[str, "Dialect"]:
    return {api: dialect_named(api) for api in DIALECTS}


def api_at(path: str) -> str | None:
    """The API whose route this path ends in."""
    routes = {dialect.route: api for api, dialect in all_dialects().items()}
    routes |= {dialect.usual_path: api for api, dialect in all_dialects().items()}
    routes |= {route: api for api, each in all_dialects().items() for route in each.other_routes}
    matching = [route for route in routes if path.rstrip("/").endswith(route)]
    return routes[max(matching, key=len)] if matching else None


@cache
def _dialect_in(location: str) -> "Dialect":
    dialect: Dialect = resolve_name(location)()
    return dialect
