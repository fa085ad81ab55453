"""A result as JSON. It is ASCII, so printing it cannot drive a terminal."""

from pydantic import BaseModel


def json_report(result: BaseModel) -> str:
    return result.model_dump_json(indent=2, ensure_ascii=True).replace("\x7f", "\\u007f") + "\n"
