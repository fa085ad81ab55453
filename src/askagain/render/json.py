"""A result as JSON."""

from pydantic import BaseModel


def json_report(result: BaseModel) -> str:
    """Return a result as indented JSON in printable ASCII, which cannot control a terminal."""
    return result.model_dump_json(indent=2, ensure_ascii=True).replace("\x7f", "\\u007f") + "\n"
