"""Parse the bytes that passed through the relay into calls, and keep each distinct request once."""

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
from askagain.tracing.captured import CapturedCall
from askagain.tracing.masks import A_TIMESTAMP, Masks
from askagain.tracing.raw_replies import with_secrets_hidden

_ERROR_BYTES = 65_536


class CallReader:
    """Reads the calls of a trace's runs, hides their secrets, and collects requests as prompts."""

    def __init__(self, scrubber: Scrubber, masks: Masks) -> None:
        self._scrubber, self._masks = scrubber, masks
        self._requests: dict[bytes, Prompt] = {}
        self.prompts: list[Prompt] = []
        self._clocks = Masks(kinds=[A_TIMESTAMP])
        self.outlines: dict[str, str] = {}
        """A digest of each request without its timestamps, by prompt id."""
        self._gists: dict[str, str] = {}
        """By prompt id, a label that requests share if they differ only in what is masked."""
        self._gist_numbers: dict[bytes, int] = {}

    def take_up(self, earlier: Run) -> None:
        """Load the requests of a run that is being resumed."""
        assert earlier.trace
        calls = (call for run in earlier.trace.runs for call in [*run.steps, *run.failed])
        apis = {call.response.prompt_id: call.api for call in calls}
        self.prompts = [prompt for prompt in earlier.prompts if prompt.id != TASK]
        for prompt in (prompt for prompt in self.prompts if prompt.id in apis):
            self._remember(prompt, _identity(prompt.body, apis[prompt.id]))

    def read(self, captured_calls: list[CapturedCall], zero: float) -> list[Call]:
        """Parse the calls of one run, with times relative to `zero`.

        A credential that is found in any of them is hidden in all.
        """
        bodies = [self._scrubber.fields(body_of(captured.request)) for captured in captured_calls]
        return [
            self._call(captured, body, zero)
            for captured, body in zip(captured_calls, bodies, strict=True)
        ]

    def _call(self, captured: CapturedCall, body: Json, zero: float) -> Call:
        response = _response_of(captured, body)
        self._scrubber.clean(response)
        prompt = self._prompt_of(body, captured.api)
        response.prompt_id = prompt.id
        response.start = round(captured.start - zero, 6)
        response.end = round(max(captured.end, captured.start) - zero, 6)
        name = name_of(response)
        call = Call(api=captured.api, name=name, gist=self._gists[prompt.id], response=response)
        call.reply = captured.raw_reply()
        hide_secrets_in_reply(call, prompt, self._scrubber)
        return call

    def _prompt_of(self, body: Json, api: str) -> Prompt:
        """Return the prompt for a request, and add one if the request is new.

        The request is also looked up as it came, because an earlier run may have sent it before one
        of its words was known to be a secret.
        """
        hidden = self._scrubber.value(body)
        forms = [hidden] if hidden == body else [hidden, body]
        identities = [_identity(form, api) for form in forms]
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
    """Name a step after the tools that its response calls, or `ANSWER` if it calls none."""
    return " + ".join(call.name for call in response.tool_calls) or ANSWER


def _identity(body: Json, api: str) -> str:
    """Return a text that is equal for requests that differ only in their ids."""
    return json.dumps([api, without_ids(body)])


def _digest(identity: str) -> bytes:
    return hashlib.sha256(identity.encode()).digest()


def body_of(request: bytes) -> Json:
    """Parse a request body. Keep it as text under "raw" unless it is a storable JSON object."""
    try:
        body = json.loads(request)
        check_value(body)
    except (ValueError, RecursionError):
        body = None
    return (
        body if isinstance(body, dict) else {"raw": well_formed(request.decode(errors="replace"))}
    )


def _response_of(captured: CapturedCall, body: Json) -> Response:
    """Parse a captured reply into a response, or into its error."""
    if captured.status and captured.status >= 300:
        message = error_text(b"".join(captured.chunks)[:_ERROR_BYTES])
        return Response(error=Failure(reason="http_error", message=message, status=captured.status))
    assembly = Assembly(dialect_named(captured.api), body)
    for chunk in captured.chunks:
        assembly.feed(chunk)
    response = assembly.finish()
    # A program may hang up as soon as it has the whole answer.
    if response.error and captured.failure:
        response.error = captured.failure
    response.opaque = ()
    return response
