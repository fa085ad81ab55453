"""The preflight: trial requests, with an unmeasured prompt, that find what the server accepts.

A field that the server refuses is dropped or renamed, and the change is recorded on the run. An arm
is one condition of sending. This file also asks an engine how its chat template renders a prompt.
"""

import asyncio
from dataclasses import replace
from typing import Any

from askagain.difference.alignment import generated_text
from askagain.endpoint.client import HIGH_CONCURRENCY_K, Client
from askagain.endpoint.discovery import Listing, unusable
from askagain.engines.catalogue import (
    OLLAMA,
    advice_to_its_user,
    engine_named,
    engine_with_fingerprint,
)
from askagain.engines.prices import price_by_a_reply
from askagain.engines.replies import (
    Remedy,
    is_about_tools,
    is_refusal,
    is_routed,
    may_name_a_field,
    names_field,
    respelling,
    was_accepted,
)
from askagain.engines.request_fields import CACHE_SWITCHES, CONSTRAINTS, TOKEN_IDS_FIELD
from askagain.errors import EndpointError, InputError
from askagain.option_names import option, option_with_value
from askagain.options import sent_settings
from askagain.runner.cost import Usage, max_usage_of
from askagain.runner.requests import (
    dialect_of,
    request_group,
    request_groups,
    shape_of,
    with_fresh_salt,
)
from askagain.runner.sending.sender import Pace, send_paced
from askagain.runner.spending import Spending
from askagain.schema.base import Json, canonical
from askagain.schema.formatting import counted
from askagain.schema.plan import CAP_FIELDS, SEED_FIELDS, Arm, Prompt
from askagain.schema.response import Failure, Response
from askagain.schema.run import Change, Run

# The fields that askagain adds for its own measurements, in the order in which they are given up.
_OWN_FIELDS = (TOKEN_IDS_FIELD, "logprobs", "top_logprobs", "stream_options", "stream")
_OPTIONAL = (
    *_OWN_FIELDS,
    *(name for name, declared in sent_settings().items() if declared.option.may_drop),
)
_TRIAL_TOKENS = 16
_TRIAL_TEXT = "This is a connection test. Name one thing that floats."
# The characters of the trial's answer that are stored.
_TRIAL_ANSWER_LENGTH = 60
_REUSE_TRIALS = 3
# With four equal providers, so many trials miss a given one with a chance of 1%.
_ROUTING_TRIALS = 16
# The room for reasoning, in tokens. The next is tried unless the trial left so many times its use.
_ROOMS, _HEADROOM = (1024, 4096, 16_384), 6
# Visible text has fewer tokens than this for each character, in most languages.
_TOKENS_A_CHARACTER = 0.5
# Seconds to wait before each attempt at a trial request.
_WAITS = (0, 0.5, 2)
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
_RENDER_SECONDS = 30
_MAX_RENDERED_LENGTH = 20_000


class _SamplingRefused(EndpointError):
    # The server refuses the temperature or the seed that the user chose.
    pass


class Preflight:
    """Sends trial requests, records what it learns, and gives each arm its exact requests."""

    def __init__(
        self, client: Client, run: Run, listing: Listing, pace: Pace, spending: Spending
    ) -> None:
        self._client, self._run, self._listing = client, run, listing
        self._pace, self._spending = pace, spending
        self._first_answer: Response | None = None
        self._passed: set[str] = set()
        self._uses_full_cap = False
        self._contents_by_id: dict[str, Json] = {}

    async def learn(self, arm: Arm, prompt: Prompt) -> None:
        """Find out who answers, and whether it returns logprobs."""
        server = self._run.server
        response = await self._negotiate(arm.model_copy(update={"cache": "asis"}), prompt)
        if response:
            server.model, self._first_answer = response.model, response
            server.providers = (
                [response.provider] if is_routed(response) and response.provider else []
            )
            # A format or a tool may leave any prompt only one answer.
            if shape_of(prompt) == "plain" and CONSTRAINTS.isdisjoint(self._fields(arm, prompt)):
                server.trial_answer = (
                    generated_text(response).strip()[:_TRIAL_ANSWER_LENGTH] or None
                )
            server.logprobs = bool(response.tokens and response.tokens.text)
            if server.engine is None and (engine := engine_with_fingerprint(response.fingerprint)):
                server.engine = engine.name

    async def make_room_to_reason(
        self, arm: Arm, prompt: Prompt, *, compares_reasoning: bool
    ) -> None:
        """Raise the token cap until the model gets past its reasoning, unless the user chose one.

        Raise EndpointError if it gives no answer. With `compares_reasoning`, reasoning that comes
        with logprobs will do, and so does any that is shown under a cap of the user's.
        """
        first, server, dialect = self._first_answer, self._run.server, self._client.dialect
        # A known engine shows its reasoning, so an answer with nothing at all is its fault.
        if first is None or dialect.gives != "text" or (server.engine and not first.reasoning):
            return
        is_chosen, is_cut = _is_the_cap_chosen(self._run, prompt), _is_cut_before_an_answer(first)
        if first.reasoning and (is_chosen or (compares_reasoning and server.logprobs)):
            return
        rooms = [] if is_chosen else [min(r, (server.context or 2 * r) // 2) for r in _ROOMS]
        if not is_cut and (is_chosen or not self._run.must_sample):
            return
        # A model that must sample may think only on a question that is harder than the first trial.
        rooms = rooms if is_cut and rooms else [0, *rooms]
        answer = await self._climb(arm.model_copy(update={"cache": "asis"}), prompt, rooms) or first
        if _is_cut_before_an_answer(answer):
            cap, effort = option("max_tokens"), option("extra_body")
            remedy = f"Lower its reasoning effort with {effort}, or give a higher {cap}"
            raise EndpointError(
                f"The model used {counted(answer.completion_tokens or 0, 'token')} on a trial"
                " request, and gave no answer, so nothing was measured."
                f" {f'Raise {cap}, or leave it out' if is_chosen else remedy}."
            )

    async def _climb(self, arm: Arm, prompt: Prompt, rooms: list[int]) -> Response | None:
        """Ask the prompt with each room for reasoning until one is ample, and return the answer.

        It is one of the user's prompts, since how long a model reasons depends on the question.
        """
        server, answer = self._run.server, None
        for room in dict.fromkeys(rooms):
            server.reasoning_room, earlier = room, server.reasoning_room
            parameters = request_group(self._run, arm, prompt).parameters
            response = await self._send(self._client.dialect.request(prompt, parameters))
            if response.error:
                # The server takes no cap so high.
                server.reasoning_room = earlier
                break
            answer, thought = response, _tokens_of_thought(response)
            server.reasoning_tokens = thought
            if not _is_cut_before_an_answer(answer) and _HEADROOM * thought <= room:
                break
        return answer

    async def find_providers(self, arm: Arm, prompt: Prompt) -> None:
        """Learn which providers a router uses. Each text differs, since it may route by that."""
        server, asked = self._run.server, arm.model_copy(update={"cache": "asis"})
        routing = self._fields(asked, prompt).get("provider")
        if not server.providers or (isinstance(routing, dict) and "only" in routing):
            return
        for number in range(_ROUTING_TRIALS):
            text = self._client.dialect.plain_content(f"{number}. {_TRIAL_TEXT}")
            response = await self._send(self._body(asked, prompt) | text)
            server.providers = sorted({*server.providers, *filter(None, [response.provider])})

    async def find_cache_switch(self, arm: Arm, prompt: Prompt) -> None:
        """Find the request field that bypasses the prompt cache, and record it on the run.

        A known engine's field is accepted unless the counts of cached tokens refute it. On any
        other server, those counts must prove that the field works.
        """
        engine = engine_named(self._run.server.engine)
        if engine and not engine.cache_switch:
            return
        warm = self._body(
            arm.model_copy(update={"cache": "asis"}), prompt, repeats=1 if engine else 30
        )
        await self._send_with_the_lowest_cap(warm)
        if not engine and not (await self._send(warm)).cached_tokens:
            return
        for switch in [engine.cache_switch] if engine and engine.cache_switch else CACHE_SWITCHES:
            cold = await self._send(warm | with_fresh_salt({switch: CACHE_SWITCHES[switch]}))
            if not cold.error and not cold.cached_tokens:
                self._run.server.cache_switch = switch
                return

    async def _send_with_the_lowest_cap(self, body: Json) -> None:
        """Ask for one token. Note the trial's own cap if the server refuses that, as GPT-5 does."""
        dialect = self._client.dialect
        parameters = dialect.parameters_of(body)
        failure = (await self._send(body | dialect.with_cap(parameters, 1))).error
        is_refused = failure and failure.rejects_request and not was_accepted(failure)
        if is_refused and not (await self._send(body)).error:
            self._run.server.min_cap = dialect.cap(parameters)

    async def try_sampling(self, arm: Arm, prompt: Prompt) -> None:
        """Note which sampling fields cannot be varied, so that a run goes on without them."""
        refuses = self._run.server.refuses
        for fields in ({"temperature": 1}, {"temperature": 0}, {"seed": 1}):
            if not fields.keys().isdisjoint(refuses):
                continue
            if not fields.keys().isdisjoint(self._client.dialect.lacks):
                refuses += fields
                continue
            try:
                await self._negotiate(
                    arm.model_copy(update={"overrides": arm.overrides | fields}), prompt
                )
            except _SamplingRefused:
                refuses += fields

    async def try_tools(self, arm: Arm, prompt: Prompt) -> None:
        """Note whether this request with tools is refused, so that a run can go on without it."""
        parameters = with_fresh_salt(request_group(self._run, arm, prompt).parameters)
        if (await self._send(self._client.dialect.request(prompt, parameters))).error:
            self._run.server.refuses.append("tools")

    async def prepare(self, run: Run, arms: list[Arm]) -> None:
        """Try each kind of request in these arms, and store their exact requests on them.

        `run` holds these arms and their prompts, and replaces the draft that the preflight had.
        """
        self._run = run
        for arm in arms:
            prompts = self._run.prompts_of(arm)
            for prompt in {_kind(prompt, prompt.body): prompt for prompt in prompts}.values():
                await self._negotiate(arm, prompt)
        for arm in arms:
            arm.requests = request_groups(self._run, arm)
        if busy_arm := next((arm for arm in arms if (arm.k or 1) >= HIGH_CONCURRENCY_K), None):
            # If kept connections fail, the client learns it here and not on measured requests.
            for _ in range(_REUSE_TRIALS):
                await self._pace.wait_for_turn()
                body = self._body(busy_arm, self._run.prompts_of(busy_arm)[0])
                usage = self._afforded(body)
                self._count(await self._client.complete(body, low_overhead=True), usage)

    async def _negotiate(self, arm: Arm, prompt: Prompt) -> Response | None:
        """Change the request until it is accepted, and return the response.

        Return None if a request of the same kind was already accepted.
        """
        self._respell_for_engine(arm, prompt)
        guesses: list[Change] = []
        unexplained = None
        while (kind := self._kind(arm, prompt)) not in self._passed:
            response = await self._send(self._body(arm, prompt))
            failure = response.error
            if failure is None or was_accepted(failure):
                self._passed.add(kind)
                # The last guess was the cause, unless the server was failing for a moment.
                doubtful = (
                    guesses[:-1] if unexplained and unexplained.status in (400, 422) else guesses
                )
                return await self._restore(doubtful, arm, prompt) or response
            fields = self._fields(arm, prompt)
            change = self._named_change(failure, arm, prompt)
            if (
                change is None
                and is_refusal(failure)
                and "token" in failure.message.lower()
                and not self._uses_full_cap
            ):
                # The trial's own short cap may be what is refused.
                self._uses_full_cap = True
                continue
            if change is None:
                unexplained = unexplained or failure
                guess = next((name for name in _OWN_FIELDS if fields.get(name)), None)
                if guess is None or not is_refusal(failure):
                    raise unusable(unexplained, self._client, self._listing)
                change = _change(prompt, Remedy(guess, "dropped"), failure.message)
                guesses.append(change)
            if (change.shape, change.field, change.action) in (
                (c.shape, c.field, c.action) for c in self._run.preflight
            ):
                raise unusable(failure, self._client, self._listing)
            self._run.preflight.append(change)
        return None

    async def _restore(self, guesses: list[Change], arm: Arm, prompt: Prompt) -> Response | None:
        """Take back each field that was dropped on a guess and turns out not to be the cause."""
        accepted = None
        for guess in guesses:
            self._run.preflight.remove(guess)
            response = await self._send(self._body(arm, prompt))
            if response.error:
                self._run.preflight.append(guess)
            else:
                accepted = response
        return accepted

    def _named_change(self, failure: Failure, arm: Arm, prompt: Prompt) -> Change | None:
        """Return the change that the server's message calls for. Raise if it may not be made."""
        if not may_name_a_field(failure):
            return None
        error, fields = failure.message, self._fields(arm, prompt)
        if remedy := respelling(error, fields):
            return _change(prompt, remedy, error)
        for field in _OPTIONAL:
            if fields.get(field, False) is not False and names_field(error, field):
                return _change(prompt, Remedy(field, "dropped"), error)
        is_ours = "temperature" in request_group(self._run, arm, prompt).added
        if is_ours and names_field(error, "temperature"):
            self._run.server.refuses = sorted({*self._run.server.refuses, "temperature"})
            return _change(prompt, Remedy("temperature", "dropped"), error)
        for field in ("temperature", *SEED_FIELDS):
            if field in fields and names_field(error, field):
                name = "seed" if field in SEED_FIELDS else field
                raise _SamplingRefused(
                    f"The server refuses the {name} ({error.rstrip('.')}). Leaving it out changes "
                    f"the question, so that is your choice: pass {option_with_value(name, None)}."
                )
        if prompt.body.get("tools") and is_about_tools(error):
            if fields.get("stream") and "stream" in error.lower():
                return _change(prompt, Remedy("stream", "dropped"), error)
            raise EndpointError(
                f"The server refuses tools ({error.rstrip('.')}). Use a set without tools, such as "
                f"open40. {advice_to_its_user('tools', self._run.server)}"
            )
        return None

    def _respell_for_engine(self, arm: Arm, prompt: Prompt) -> None:
        """Rename a token cap that the engine silently ignores, or a response would run on."""
        engine, field = engine_named(self._run.server.engine), "max_completion_tokens"
        is_sent = field in request_group(self._run, arm, prompt).parameters
        if engine and is_sent and engine.ignores(field, self._run.api):
            reason = f"{engine.name} ignores {field}"
            self._run.preflight.append(
                _change(prompt, Remedy(field, "renamed", "max_tokens"), reason)
            )

    def _kind(self, arm: Arm, prompt: Prompt) -> str:
        return _kind(prompt, self._fields(arm, prompt))

    def _fields(self, arm: Arm, prompt: Prompt) -> Json:
        """Return the parameters that would be sent, under their common names."""
        return self._client.dialect.common_form(request_group(self._run, arm, prompt).parameters)

    def _body(self, arm: Arm, prompt: Prompt, repeats: int = 1) -> Json:
        """Return a trial request with this prompt's parameters and tools, but the trial's text."""
        dialect, group = self._client.dialect, request_group(self._run, arm, prompt)
        text = _TRIAL_TEXT * repeats
        if "response_format" in dialect.common_form(group.parameters):
            # Some servers refuse a JSON response format unless the messages mention JSON.
            text += " Use JSON."
        tools = {"tools": prompt.body["tools"]} if "tools" in prompt.body else {}
        # A cap that cuts a forced tool call short is an error on some servers.
        cap = min(group.cap or _TRIAL_TOKENS, 64 if tools else _TRIAL_TOKENS)
        parameters = group.parameters
        if not self._uses_full_cap:
            parameters = dialect.with_cap(parameters, cap)
        return with_fresh_salt(parameters) | dialect.plain_content(text) | tools

    async def _send(self, body: Json) -> Response:
        """Send a trial request, and retry a transient failure, since trials are not measured."""
        for wait in _WAITS:
            await asyncio.sleep(wait)
            usage = self._afforded(body)
            response = await send_paced(self._client, self._pace, body)
            self._count(response, usage)
            failure = response.error
            if failure is None or failure.retry_after is not None:
                break
            if failure.reason in ("connect", "timeout", "too_large"):
                break
            if failure.status and failure.status not in _TRANSIENT_STATUSES:
                break
        if response.id:
            content = self._client.dialect.content_of(body)
            self._run.server.reuses_ids |= (
                self._contents_by_id.setdefault(response.id, content) != content
            )
        return response

    def _afforded(self, body: Json) -> Usage:
        """Return the most that a trial request can use. Raise InputError if that is too dear."""
        usage, spending = max_usage_of(self._client.dialect, body), self._spending
        if spending.max_dollars and not replace(spending, max_tokens=None).affords(usage):
            limit = option_with_value("max_cost", spending.max_dollars)
            raise InputError(f"Even a trial request could pass {limit}. Raise that.")
        return usage

    def _count(self, response: Response, usage: Usage) -> None:
        server, spending = self._run.server, self._spending
        self._run.price = spending.price = spending.price or price_by_a_reply(response)
        before = spending.dollars
        spending.count(response, usage)
        server.trial_cost += spending.dollars - before
        server.trial_requests += 1
        server.trial_tokens += (response.prompt_tokens or 0) + (response.completion_tokens or 0)


def _is_the_cap_chosen(run: Run, prompt: Prompt) -> bool:
    """Tell whether the user set the token cap, by an option or in a whole request."""
    settings = run.spec.settings if run.spec else {}
    is_an_option = not {*settings, *settings.get("extra_body", {})}.isdisjoint(CAP_FIELDS)
    return is_an_option or bool(prompt.whole and dialect_of(run).cap(prompt.body))


def _tokens_of_thought(response: Response) -> int:
    """Return the tokens of reasoning, which are estimated where the usage does not tell them."""
    shown = int(_TOKENS_A_CHARACTER * len(response.text))
    return response.reasoning_tokens or max((response.completion_tokens or 0) - shown, 0)


def _is_cut_before_an_answer(response: Response) -> bool:
    """Tell whether the token cap was used up with nothing to show, as on reasoning."""
    return response.capped and not (response.content or response.tool_calls)


def _kind(prompt: Prompt, fields: Json) -> str:
    """Return a key shared by requests that are accepted or refused alike, and so need one trial."""
    temperature = fields.get("temperature")
    switches = [fields.get(name) for name in ("stream", "logprobs", "top_p")]
    return repr((shape_of(prompt), sorted(fields), switches, temperature == 0, temperature == 1))


def _change(prompt: Prompt, remedy: Remedy, reason: str) -> Change:
    return Change(shape=shape_of(prompt), reason=reason, **remedy._asdict())


async def rendered(client: Client, run: Run, prompt: Prompt) -> str | None:
    """Return the prompt as the engine's chat template renders it, or None if that is unknown."""
    body: Json = {k: v for k, v in prompt.neutral_body.items() if k in ("messages", "tools")}
    is_chat = client.dialect.gives == "text" and "prompt" not in prompt.body
    if not is_chat or len(canonical(body)) > _MAX_RENDERED_LENGTH:
        return None
    body["model"] = run.model

    async def fetch_value(path: str, sent: Json, *keys: str) -> Any:
        found = await client.fetch(client.root_path + path, sent, seconds=_RENDER_SECONDS)
        for key in keys:
            found = found.get(key) if isinstance(found, dict) else None
        return found

    text = None
    if run.server.engine == "llama.cpp":
        text = await fetch_value("/apply-template", body, "prompt")
    elif run.server.engine == OLLAMA:
        # With other options, Ollama would load the model again.
        own = prompt.body.get("options") if run.api == "ollama" else None
        options = (own if isinstance(own, dict) else {}) | {"num_predict": 1}
        render_only = {"_debug_render_only": True, "stream": False, "options": options}
        text = await fetch_value(
            "/api/chat", body | render_only, "_debug_info", "rendered_template"
        )
    elif run.server.engine in ("vLLM", "SGLang") and (
        ids := await fetch_value("/tokenize", body, "tokens")
    ):
        text = await fetch_value("/detokenize", {"model": run.model, "tokens": ids}, "prompt")
    return client.scrubber.text(text[:_MAX_RENDERED_LENGTH]) if isinstance(text, str) else None
