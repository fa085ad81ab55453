"""From the bytes that passed to calls, with each distinct request kept once."""

import hashlib
import json
import re

from askagain.dialects import dialect_named
from askagain.dialects.call_ids import without_ids
from askagain.endpoint.assembly import Assembly
from askagain.endpoint.scrubbing import Scrubber
from askagain.engines.replies import error_text
from askagain.files.records import check_value
from askagain.schema.base import Json, short_digest
from askagain.schema.plan import Prompt
from askagain.schema.response import Failure, Response
from askagain.schema.traces import ANSWER, TASK, Call
from askagain.schema.unicode import well_formed
from askagain.tracing.relay import Passed

_ERROR_BYTES = 65_536


class CallReader:
    def __init__(self, zero: float) -> None:
        self._zero = zero
        self._requests: dict[bytes, Prompt] = {}
        self.outlines: dict[str, str] = {}
        """By prompt id, a digest of the request less its numbers."""

    @property
    def prompts(self) -> list[Prompt]:
        return list(self._requests.values())

    def read(self, passed: Passed, scrubber: Scrubber) -> Call:
        body = _body_of(passed.request)
        response = _response_of(passed, body)
        scrubber.clean(response)
        response.prompt_id = self._prompt_of(scrubber.value(body), passed.api).id
        response.start = round(passed.start - self._zero, 6)
        response.end = round(max(passed.end, passed.start) - self._zero, 6)
        name = " + ".join(call.name for call in response.tool_calls) or ANSWER
        return Call(api=passed.api, name=name, response=response)

    def _prompt_of(self, body: Json, api: str) -> Prompt:
        text = json.dumps([api, without_ids(body)])
        key = hashlib.sha256(text.encode()).digest()
        if key not in self._requests:
            name = f"request-{len(self._requests) + 1}"
            self._requests[key] = Prompt(id=name, family=TASK, body=body, whole=True, verbatim=True)
            self.outlines[name] = short_digest(re.sub(r"\d+", "", text))
        return self._requests[key]


def _body_of(request: bytes) -> Json:
    """Whatever is not a JSON object that could be stored is kept as its text."""
    try:
        body = json.loads(request)
        check_value(body)
    except (ValueError, RecursionError):
        body = None
    return (
        body if isinstance(body, dict) else {"raw": well_formed(request.decode(errors="replace"))}
    )


def _response_of(passed: Passed, body: Json) -> Response:
    if passed.status and passed.status >= 300:
        said = error_text(b"".join(passed.chunks)[:_ERROR_BYTES])
        return Response(error=Failure(reason="http_error", message=said, status=passed.status))
    assembly = Assembly(dialect_named(passed.api), body)
    for chunk in passed.chunks:
        assembly.feed(chunk)
    response = assembly.finish()
    # A program may hang up as soon as it has the whole answer.
    if response.error and passed.failure:
        response.error = passed.failure
    response.opaque = ()
    return response
