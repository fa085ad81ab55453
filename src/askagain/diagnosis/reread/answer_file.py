"""A file with one answer: its text, or the server's whole reply."""

import re
from pathlib import Path

from askagain import limits
from askagain.dialects import all_dialects
from askagain.difference.alignment import said_by
from askagain.endpoint.assembly import Assembly
from askagain.errors import InputError
from askagain.files.text import read_source, with_plain_breaks
from askagain.schema.response import Response

_STREAM = re.compile(r'(data|event):|\{.*"done":\s*false')
# Taken for the model's words, any of these would have a sound server accused.
_NO_ANSWERS = {
    r"HTTP/\d": "begins with HTTP headers. Save the reply without them",
    r'(?s)(data:|[\[{]).*"(choices|done|stop_reason|tokens_predicted)"\s*:': (
        "looks like a server's reply, but is cut, holds no answer or is of an unknown form."
        " Save the answer's text alone"
    ),
    r'\{\s*"error"\s*:': (
        "looks like a server's error, which is no answer. If the model wrote that, give the"
        " server's whole reply"
    ),
    r'"([^"\\\n]|\\.)*"\Z': (
        "is one quoted string, as jq prints without -r. Save it unquoted or, if the model wrote"
        " the quotes, give the server's whole reply"
    ),
}


def answer_in(path: Path) -> str | Response:
    # An editor ends a file with a line break that the model never wrote.
    text = with_plain_breaks(read_source(path).text).rstrip()
    for dialect in all_dialects().values():
        assembly = Assembly(dialect, {"top_logprobs": limits.ALTERNATIVES})
        assembly.feed(f"{text}\n\n".encode())
        reply = assembly.finish()
        is_cut_stream = (
            reply.error and reply.error.reason == "no_finish_reason" and _STREAM.match(text)
        )
        if said_by(reply) and (reply.error is None or is_cut_stream):
            return reply
    for pattern, fault in _NO_ANSWERS.items():
        if re.match(pattern, text.lstrip()):
            raise InputError(f"{path} {fault}.")
    return text
