"""From the bytes that passed to calls, with each distinct request kept once."""

import hashlib
import json

from askagain.dialects import dialect_named
from askagain.dialects.request_parts import without_ids
from askagain.endpoint.assembly import Assembly
from askagain.engines.replies import error_text
from askagain.files.records import check_value
from askagain.schema.base import Json
from askagain.schema.plan import Prompt
from askagain.schema.response import Failure, Response
from askagain.schema.run import Run
from askagain.schema.text import well_formed
from askagain.schema.traces import ANSWER, TASK, Call
from askagain.secrecy.placeholders import OPENING
from askagain.secrecy.scrubber import Scrubber
from askagain.tracing.masks import A_TIMESTAMP, Masks
from askagain.tracing.raw_replies import with_secrets_hidden
from askagain.tracing.relay import Passed

_ERROR_BYTES = 65_536


class CallReader:
    def __init__(self, scrubber: Scrubber, masks: Masks) -> None:
        self._scrubber, self._masks = scrubber, masks
        self._requests: dict[bytes, Prompt] = {}
        self.prompts: list[Prompt] = []
        self._clocks = Masks(kinds=[A_TIMESTAMP])
        self.outlines: dict[str, str] = {}
        """By prompt id, a digest of the request less its timestamps."""
        self._gists: dict[str, str] = {}
        self._gist_numbers: dict[bytes, int] = {}

    def take_up(self, earlier: Run) -> None:
        """Go on from the requests of a run that is resumed."""
        assert earlier.trace
        calls = (call for each in earlier.trace.runs for call in [*each.steps, *each.failed])
        apis = {call.response.prompt_id: call.api for call in calls}
        self.prompts = [prompt for prompt in earlier.prompts if prompt.id != TASK]
        for prompt in (prompt for prompt in self.prompts if prompt.id in apis):
            self._remember(prompt, _identity(prompt.body, apis[prompt.id]))

    def read(self, lane: list[Passed], zero: float) -> list[Call]:
        """The calls of one run. A credential in any of them is hidden in all."""
        bodies = [self._scrubber.fields(body_of(passed.request)) for passed in lane]
        return [self._call(passed, body, zero) for passed, body in zip(lane, bodies, strict=True)]

    def _call(self, passed: Passed, body: Json, zero: float) -> Call:
        response = _response_of(passed, body)
        self._scrubber.clean(response)
        prompt = self._prompt_of(body, passed.api)
        response.prompt_id = prompt.id
        response.start = round(passed.start - zero, 6)
        response.end = round(max(passed.end, passed.start) - zero, 6)
        name = name_of(response)
        call = Call(api=passed.api, name=name, gist=self._gists[prompt.id], response=response)
        call.reply = passed.raw_reply()
        hide_secrets_in_reply(call, prompt, self._scrubber)
        return call

    def _prompt_of(self, body: Json, api: str) -> Prompt:
        """An earlier run may have sent it before one of its words was known to be a secret."""
        hidden = self._scrubber.value(body)
        forms = [hidden] if hidden == body else [hidden, body]
        identities = [_identity(each, api) for each in forms]
        for identity in identities:
            if prompt := self._requests.get(_digest(identity)):
                return prompt
        name = f"request-{len(self.prompts) + 1}"
        self.prompts.append(Prompt(id=name, family=TASK, body=hidden, whole=True, verbatim=True))
        self._remember(self.prompts[-1], identities[0])
        return self.prompts[-1]

    def _remember(self, prompt: Prompt, identity: str) -> None:
        self._requests[_digest(identity)] = prompt
        self.outlines[prompt.id] = _digest(self._clocks.request(prompt.body)).hex()
        gist, numbers = _digest(self._masks.request(prompt.body)), self._gist_numbers
        self._gists[prompt.id] = str(numbers.setdefault(gist, len(numbers) + 1))


def hide_secrets_in_reply(call: Call, request: Prompt, scrubber: Scrubber) -> None:
    """Hide in a call's raw reply the secrets that are known so far."""
    if call.reply:
        has_secrets = OPENING in scrubber.text(json.dumps(request.body))
        call.reply = with_secrets_hidden(call.reply, scrubber, request_has_secrets=has_secrets)


def name_of(response: Response) -> str:
    return " + ".join(call.name for call in response.tool_calls) or ANSWER


def _identity(body: Json, api: str) -> str:
    return json.dumps([api, without_ids(body)])


def _digest(identity: str) -> bytes:
    return hashlib.sha256(identity.encode()).digest()


def body_of(request: bytes) -> Json:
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
