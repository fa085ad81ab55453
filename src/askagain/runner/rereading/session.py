"""The state of one answer that a server is reading again, and the requests that are spent on it.

Rereading gets the server's logprobs for the tokens of an existing answer. The answer is either the
server's own or was given from elsewhere. A piece is the text of one token.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from askagain import limits
from askagain.dialects.dialect import Dialect
from askagain.dialects.neutral import less
from askagain.difference.alignment import generated_text, is_end_marker
from askagain.endpoint.client import Client
from askagain.engines.catalogue import Engine, engine_named
from askagain.engines.request_fields import CACHE_SWITCHES, CONSTRAINTS, ORDINARY, PENALTIES
from askagain.runner.cost import charge, max_usage_of
from askagain.runner.experiment import Stop
from askagain.runner.requests import min_cap_of, with_fresh_salt
from askagain.runner.sending.sender import Pace, send_paced, stop_at_limit
from askagain.runner.spending import Spending
from askagain.schema.base import Json
from askagain.schema.plan import CAP_FIELDS, FRESH_SALT, Prompt
from askagain.schema.readings import UNLISTED, Continuation, Reading, Reread, Way
from askagain.schema.response import Failure, Response
from askagain.schema.run import Run
from askagain.schema.tokens import Tokens

Top = list[tuple[str, float]]
"""The likeliest tokens at one position, each with its logprob."""

# Enough to get past trailing whitespace, which an editor may have trimmed from the answer.
_TOKENS_PAST_THE_END = 4


class CannotReadError(Exception):
    """One way of rereading does not work here. The message says why, in askagain's own words."""


class StopError(Exception):
    """The run cannot go on. This answer is read when it is resumed."""

    def __init__(self, stop: Stop) -> None:
        self.stop = stop


@dataclass
class RereadingSession:
    """Sends the requests that reread one answer, and collects the logprobs at each position."""

    client: Client
    pace: Pace
    spending: Spending
    run: Run
    wanted: Reread
    prompt: Prompt
    answer: Response

    prompt_tokens: int | None = None
    _original: Response | None = None
    _continuation: Continuation | None = None
    _requests: int = 0
    _tokens_spent: int = 0
    _positions: list[tuple[int, int, str, float, Top]] = field(default_factory=list)

    @property
    def is_own(self) -> bool:
        """Tell whether this server wrote the answer, so that its ids and prompt count must hold."""
        return self.run.arm(self.wanted.arm).role != "given"

    @property
    def sent(self) -> Json:
        """Return the parameters that the answer was requested with, by their common names."""
        arm = self.run.arm(self.wanted.arm)
        group = arm.group_of(self.prompt.source or self.prompt.id) or arm.requests[0]
        return self.client.dialect.common_form(group.parameters)

    @property
    def engine(self) -> Engine:
        """Return the server's engine, or one with default properties if it is unknown."""
        return engine_named(self.run.server.engine) or Engine("unknown")

    @property
    def template_fields(self) -> Json:
        """Return every field that may shape the prompt, which is any that is not known not to."""
        return less(self.sent, *ORDINARY, *PENALTIES, "stop", "id_slot")

    def step_parameters(self, tokens: int = 1) -> Json:
        """Return the parameters of a step, without those that would bind it to a whole answer."""
        binds_to_a_tool = self.sent.get("tool_choice") != "none"
        forcing = ("tool_choice", "function_call") if binds_to_a_tool else ()
        return less(self._with_cap(tokens), *CONSTRAINTS, *forcing)

    def _with_cap(self, tokens: int) -> Json:
        """Return the answer's parameters, changed to ask for `tokens` tokens with logprobs."""
        fields = self.sent
        cap = next((name for name in CAP_FIELDS if name in fields), CAP_FIELDS[0])
        kept = less(fields, *CACHE_SWITCHES, "stream_options", "n", "stop", "id_slot", "min_tokens")
        return kept | {
            cap: max(tokens, min_cap_of(self.run)),
            "stream": False,
            "logprobs": True,
            "top_logprobs": limits.TOP_LOGPROBS,
        }

    def request_with(self, parameters: Json) -> Json:
        """Return the body for the answer's prompt with these parameters, given by common names."""
        dialect = self.client.dialect
        return dialect.request(self.prompt, dialect.wire_form(parameters))

    @property
    def original_request(self) -> Json:
        """Return the answer's request, changed to bypass the cache and to ask for one token."""
        return self.request_with(self._with_cap(1)) | self.cache_fields()[0]

    def cache_fields(self) -> tuple[Json, Json]:
        """Return the cache fields of the first request, and those of the later ones.

        The first request bypasses the cache, and the later ones may build on what it leaves there.
        """
        if not (switch := self.run.server.cache_switch):
            return {}, {}
        cold = with_fresh_salt({switch: CACHE_SWITCHES[switch]})
        return cold, cold if CACHE_SWITCHES[switch] == FRESH_SALT else {}

    async def ask(self, body: Json, dialect: Dialect) -> Response:
        """Send a request within the token limit, and return its response.

        Raise StopError at the limit or if the server is gone, and CannotReadError if it fails.
        """
        usage = max_usage_of(dialect, body)
        if not self.spending.affords(usage):
            raise StopError(stop_at_limit(self.spending))
        set_aside = self.spending.set_aside(usage)
        response = await send_paced(self.client, self.pace, body, dialect)
        self.spending.settle(response, usage, set_aside)
        self._requests += 1
        self._tokens_spent += charge(response, usage.tokens)
        if response.error and response.error.reason == "connect":
            message = f"The server stopped answering: {response.error.described}."
            raise StopError(Stop("failed", message))
        if response.error:
            raise CannotReadError(f"a request for it failed ({response.error.label})")
        return response

    async def look_up(self, path: str, body: Json, key: str) -> Any:
        """Post to one of the engine's own routes, and return the value of `key` in its reply."""
        await self.pace.wait_for_turn()
        client = self.client
        found = await client.fetch(client.root_path + path, body, seconds=client.endpoint.timeout)
        if isinstance(found, Failure) or not isinstance(found, dict) or key not in found:
            raise CannotReadError(f"the server has no usable {path}")
        return found[key]

    async def prompt_ids_of_the_request(self) -> Any:
        """Ask vLLM for the token ids that it gives the original request. Others return None."""
        if not (name := self.engine.token_ids_field) or self.engine.ignores(name, self.run.api):
            return None
        client, body = self.client, self.original_request | {name: True}
        usage = max_usage_of(client.dialect, body)
        if not self.spending.affords(usage):
            raise StopError(stop_at_limit(self.spending))
        await self.pace.wait_for_turn()
        path = client.base_path + client.dialect.route
        found = await client.fetch(path, body, seconds=client.endpoint.timeout)
        ids = found.get("prompt_token_ids") if isinstance(found, dict) else None
        spent = len(ids) + 1 if isinstance(ids, list) else usage.tokens
        self.spending.add_read(spent)
        self._requests, self._tokens_spent = self._requests + 1, self._tokens_spent + spent
        return ids

    async def prove_same_prompt(self, tokens: int) -> None:
        """Raise CannotReadError unless the server counts as many tokens in the original request."""
        self.prompt_tokens = tokens
        if self._original is None and not self.is_own:
            try:
                self._original = await self.ask(self.original_request, self.client.dialect)
            except CannotReadError:
                # Some servers refuse to cut a forced tool call short. The answer's count must do.
                self._original = Response(prompt_tokens=self.answer.prompt_tokens)
        if tokens != (self._original or self.answer).prompt_tokens:
            raise CannotReadError("the prompt could not be given again token for token")

    @property
    def first_top_of_the_request(self) -> Top:
        """Return what the server ranks first after the original request, if that is known."""
        return first_top(self._original) if self._original else []

    async def note_continuation(self, ask: Callable[[int], Awaitable[Response]]) -> None:
        """Note what the server says after the whole answer. `ask` takes a number of tokens."""
        if self.is_own:
            return
        try:
            reply = await ask(_TOKENS_PAST_THE_END)
        except CannotReadError:
            self._continuation = Continuation()
            return
        pieces = reply.tokens.text if reply.tokens else []
        text = "".join(piece for piece in pieces if not is_end_marker(piece))
        self._continuation = Continuation(
            text=text if pieces else generated_text(reply),
            has_ended=not reply.capped,
            top=first_top(reply),
        )

    def note(
        self, position: int, offset: int, token: str, top: Top, logprob: float | None = None
    ) -> None:
        """Record the answer's token and the top tokens at one position.

        `offset` is the position in characters. Without `logprob`, the token's is looked up in
        `top`.
        """
        own = dict(top).get(token, UNLISTED) if logprob is None else logprob
        self._positions.append((position, offset, token, own, top))

    @property
    def positions_read(self) -> int:
        """Return how many token positions have been recorded."""
        return len(self._positions)

    def clear(self) -> None:
        """Forget what was read, so that another way can be tried. The tokens spent still count."""
        self._positions.clear()
        self._continuation = None

    def reading(self, way: Way | None, why_not: str = "") -> Reading:
        """Return what was recorded as a `Reading`. If `way` is None, `why_not` gives the reason."""
        columns = list(map(list, zip(*self._positions, strict=True))) or [[]] * 5
        positions, offsets, text, logprob, top = columns
        tokens = Tokens.model_validate({"text": text, "logprob": logprob, "top": top})
        return Reading(
            **dict(self.wanted),
            way=way,
            why_not=why_not,
            positions=positions,
            offsets=offsets,
            tokens=tokens,
            prompt_tokens=self.prompt_tokens,
            continuation=self._continuation,
            requests=self._requests,
            tokens_spent=self._tokens_spent,
        )


def first_top(response: Response) -> Top:
    """Return the top tokens at the response's first position.

    The list is empty if the server did not describe the token, as llama.cpp may not.
    """
    return response.tokens.top[0] if response.tokens and response.tokens.text else []


def token_texts(answer: Response) -> list[str] | None:
    """Return the text of each of the answer's tokens, or None unless the server described all."""
    tokens = answer.tokens
    if not (tokens and tokens.text):
        return None
    if answer.completion_tokens:
        is_whole = len(tokens.text) >= answer.completion_tokens - (not answer.capped)
    else:
        is_whole = not (answer.reasoning or answer.tool_calls)
    return tokens.text if is_whole and answer.content in "".join(tokens.text) else None


def without_end_marker(pieces: list[str]) -> list[str]:
    """Drop a last token that ends the turn, which only some servers describe."""
    return pieces[:-1] if pieces and is_end_marker(pieces[-1]) else pieces


def spelled(answer: Response) -> str:
    """Return the answer's text as the model wrote it. Raise CannotReadError if that is unknown."""
    if pieces := token_texts(answer):
        return "".join(pieces)
    if answer.reasoning or answer.reasoning_tokens or answer.tool_calls:
        raise CannotReadError("its reasoning or tool calls are not known token for token")
    return answer.content
