"""The APIs that askagain speaks, one module each. They do no I/O.

Importing this package loads none of them, so that `--help` can list their names.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from askagain.dialects.dialect import Dialect

DEFAULT_API = "chat"

MODULES = {
    "chat": "askagain.dialects.chat",
    "completions": "askagain.dialects.completions",
    "ollama": "askagain.dialects.ollama_chat",
}
"""By the value of --api, the module that defines its DIALECT."""


def dialect_named(api: str) -> "Dialect":
    dialect: Dialect = import_module(MODULES[api]).DIALECT
    return dialect


def all_dialects() -> dict[str, "Dialect"]:
    return {api: dialect_named(api) for api in MODULES}
