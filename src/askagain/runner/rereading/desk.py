"""One answer that is being read again, and the requests that are spent on it."""

from dataclasses import dataclass, field
from typing import Any

from askagain import limits
from askagain.dialects.dialect import Dialect
from askagain.dialects.neutral import less
from askagain.endpoint.client import Client
from askagain.engines.request_fields import CACHE_SWITCHES, PROMPT_BOUND
from askagain.runner.cost import Spending, charge, most_tokens
from askagain.runner.requests import with_fresh_salt
from askagain.runner.sending.pace import Pace
from askagain.runner.sending.sender import send_when_let, stop_at_limit
from askagain.runner.target import Stop
from askagain.schema.base import Json
from askagain.schema.plan import CAP_FIELDS, FRESH_SALT, Prompt
from askagain.schema.readings import UNLISTED, Reading, Reread, Way
from askagain.schema.response import Failure, Response
from askagain.schema.run import Run
from askagain.schema.tokens import Tokens

Top = list[tuple[str, float]]


class CannotReadError(Exception):
    """This way does not work here. The message says why, in askagain's own words."""


class StopError(Exception):
    """The run cannot go on. This answer is read when it is resumed."""

    def __init__(self, stop: Stop) -> None:
        self.stop = stop


@dataclass
class Desk:
    client: Client
    pace: Pace
    spending: Spending
    run: Run
    wanted: Reread
    prompt: Prompt
    answer: Response

    prompt_tokens: int | None = None
    _requests: int = 0
    _tokens_spent: int = 0
    _places: list[tuple[int, int, str, float, Top]] = field(default_factory=list)

    @property
    def is_own(self) -> bool:
        """This server wrote the answer, so its ids and its count of the prompt must hold."""
        return self.run.arm(self.wanted.arm).role != "given"

    @property
    def sent(self) -> Json:
        """The answer's parameters, by their common names."""
        arm = self.run.arm(self.wanted.arm)
        group = arm.group_of(self.prompt.source or self.prompt.id) or arm.requests[0]
        return self.client.dialect.common_form(group.parameters)

    @property
    def parameters(self) -> Json:
        """The same, for one token with its alternatives."""
        fields = self.sent
        cap = next((name for name in CAP_FIELDS if name in fields), CAP_FIELDS[0])
        kept = less(fields, *PROMPT_BOUND, *CACHE_SWITCHES, "stream_options", "n")
        return kept | {
            cap: self.client.dialect.least_cap,
            "stream": False,
            "logprobs": True,
            "top_logprobs": limits.ALTERNATIVES,
        }

    def cache_fields(self) -> tuple[Json, Json]:
        """For the first request, which is cold, and for the rest, which may build on it."""
        if not (switch := self.run.server.cache_switch):
            return {}, {}
        cold = with_fresh_salt({switch: CACHE_SWITCHES[switch]})
        return cold, cold if CACHE_SWITCHES[switch] == FRESH_SALT else {}

    async def ask(self, body: Json, dialect: Dialect) -> Response:
        tokens = most_tokens(dialect, body)
        if not self.spending.affords(tokens):
            raise StopError(stop_at_limit(self.spending))
        set_aside = self.spending.set_aside(tokens)
        response = await send_when_let(self.client, self.pace, body, dialect)
        self.spending.settle(response, tokens, set_aside)
        self._requests += 1
        self._tokens_spent += charge(response, tokens)
        if response.error and response.error.reason == "connect":
            said = f"The server stopped answering: {response.error.described}."
            raise StopError(Stop("failed", said))
        if response.error:
            raise CannotReadError(f"a request for it failed ({response.error.label})")
        return response

    async def look_up(self, path: str, body: Json, key: str) -> Any:
        """At one of the engine's own routes."""
        await self.pace.wait_for_turn()
        client = self.client
        found = await client.fetch(client.root_path + path, body, seconds=client.endpoint.timeout)
        if isinstance(found, Failure) or not isinstance(found, dict) or key not in found:
            raise CannotReadError(f"the server has no usable {path}")
        return found[key]

    def check_prompt(self, tokens: int) -> None:
        self.prompt_tokens = tokens
        if self.is_own and tokens != self.answer.prompt_tokens:
            raise CannotReadError("the prompt could not be given again token for token")

    def note(
        self, position: int, offset: int, token: str, top: Top, logprob: float | None = None
    ) -> None:
        own = dict(top).get(token, UNLISTED) if logprob is None else logprob
        self._places.append((position, offset, token, own, top))

    @property
    def places(self) -> int:
        return len(self._places)

    def clear(self) -> None:
        self._places.clear()

    def reading(self, way: Way | None, why_not: str = "") -> Reading:
        columns = list(map(list, zip(*self._places, strict=True))) or [[]] * 5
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
            requests=self._requests,
            tokens_spent=self._tokens_spent,
        )


def first_top(response: Response) -> Top:
    """Empty where the server did not describe the token, as llama.cpp may not."""
    return response.tokens.top[0] if response.tokens and response.tokens.text else []


def whole_pieces(answer: Response) -> list[str] | None:
    """The text of each token, if the server described them all."""
    tokens = answer.tokens
    if not (tokens and tokens.text):
        return None
    if answer.completion_tokens:
        is_whole = len(tokens.text) >= answer.completion_tokens - (not answer.capped)
    else:
        is_whole = not (answer.reasoning or answer.tool_calls)
    return tokens.text if is_whole and answer.content in "".join(tokens.text) else None


def spelled(answer: Response) -> str:
    """As the model wrote it."""
    if pieces := whole_pieces(answer):
        return "".join(pieces)
    if answer.reasoning or answer.reasoning_tokens or answer.tool_calls:
        raise CannotReadError("its reasoning or tool calls are not known token for token")
    return answer.content
