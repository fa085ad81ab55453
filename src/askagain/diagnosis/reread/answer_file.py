"""A file with one answer: its text, or the server's whole reply."""

import ast
import json
import re
import warnings
from pathlib import Path
from typing import Any

from askagain import limits
from askagain.dialects import all_dialects
from askagain.difference.alignment import said_by
from askagain.endpoint.assembly import Assembly
from askagain.errors import InputError
from askagain.files.text import read_source, with_plain_breaks
from askagain.schema.response import Response

_STREAM = re.compile(r'(data|event):|\{.*"done":\s*false')
FENCED = re.compile(r"\s*(`{3,}|~{3,})[^\n]*\n(?P<inside>.*)\n\s*\1\s*", re.DOTALL)
_SAVE_IT = "Save the answer's text alone, or the reply as JSON"
# Taken for the model's words, any of these would have a sound server accused.
_NO_ANSWERS = {
    r"HTTP/\d": "begins with HTTP headers. Save the reply without them",
    r'(?s)(data:|[\[{]).*"(choices|done|stop_reason|tokens_predicted)"\s*:': (
        "looks like a server's reply, but is cut, holds no answer or is of an unknown form."
        " Save the answer's text alone"
    ),
    r"""(?s).*["']choices["']\s*:\s*\[\s*\{.*["'](finish_reason|message|delta)["']\s*:""": (
        f"holds a server's reply that is cut, or has other text around it. {_SAVE_IT}"
    ),
    r"""(?s)(\[?\w+\(|\w+=['"]).*\b((finish|stop|done)_reason|role|response_metadata)=""": (
        f"looks like a reply object as Python prints it, and cannot be read whole. {_SAVE_IT}"
    ),
    r"""(?s)\{(?=.*["']role["']:\s*["']assistant["']).*["']content["']:.*\}\Z""": (
        f"is one message of a reply, which may also be what the model wrote. {_SAVE_IT}"
    ),
    r"""\{\s*["']error["']\s*:""": (
        "looks like a server's error, which is no answer. If the model wrote that, give the"
        " server's whole reply"
    ),
    r""""([^"\\\n]|\\.)*"\Z|b?'([^'\\\n]|\\.)*'\Z""": (
        "is one quoted string, as Python prints it, or jq without -r. Save it unquoted or, if the"
        " model wrote the quotes, give the server's whole reply"
    ),
}


def answer_in(path: Path) -> str | Response:
    """Read a file as the server's reply, or else as the answer's text."""
    # An editor ends a file with a line break that the model never wrote.
    text = with_plain_breaks(read_source(path).text).rstrip()
    fenced = FENCED.fullmatch(text)
    unfenced = fenced["inside"].strip() if fenced else text.lstrip()
    for candidate in filter(None, [unfenced, _json_from_python(unfenced)]):
        if reply := _reply_in(candidate):
            return reply
    for pattern, fault in _NO_ANSWERS.items():
        if re.match(pattern, unfenced):
            raise InputError(f"{path} {fault}.")
    return text


def _reply_in(text: str) -> Response | None:
    for dialect in all_dialects().values():
        if dialect.gives != "text":
            continue
        # The reply may have more choices than the request that it is given with asks for.
        assembly = Assembly(dialect, {"top_logprobs": limits.ALTERNATIVES, "n": limits.ITEMS})
        assembly.feed(f"{text}\n\n".encode(errors="replace"))
        reply = assembly.finish()
        is_cut_stream = (
            reply.error and reply.error.reason == "no_finish_reason" and _STREAM.match(text)
        )
        if said_by(reply) and (reply.error is None or is_cut_stream):
            return reply
    return None


def _json_from_python(text: str) -> str | None:
    """Turn what Python prints for a dictionary, bytes or a client's reply object into JSON."""

    def value_of(node: ast.expr) -> Any:
        match node:
            case ast.Call(args=[], keywords=keywords):
                return {keyword.arg: value_of(keyword.value) for keyword in keywords}
            case ast.Dict(keys=keys, values=values):
                return {value_of(k): value_of(v) for k, v in zip(keys, values, strict=True) if k}
            case ast.List(elts=items):
                return list(map(value_of, items))
        return ast.literal_eval(node)

    try:
        with warnings.catch_warnings(action="ignore"):
            value = value_of(ast.parse(text, mode="eval").body)
        return value.decode() if isinstance(value, bytes) else json.dumps(value)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return None
