"""Loading the answers to reread, each with its request, from a run, a trace or a saved reply.

To reread an answer is to have a server score its tokens. A "given" answer is one that the user
supplied, as opposed to one that the server generates during the rereading.
"""

import ast
import json
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from askagain import limits
from askagain.dialects import DEFAULT_API, DIALECTS, all_dialects, dialect_named
from askagain.dialects.neutral import objects_in
from askagain.difference.alignment import generated_text
from askagain.endpoint.assembly import Assembly
from askagain.errors import InputError
from askagain.files.text import read_source, with_plain_breaks
from askagain.option_names import option
from askagain.prompts.bodies import request_draft
from askagain.schema.base import Json, canonical
from askagain.schema.formatting import counted
from askagain.schema.plan import FRESH_SALT, Prompt, PromptSet
from askagain.schema.response import Response
from askagain.schema.run import Run

_STREAM = re.compile(r'(data|event):|\{.*"done":\s*false')
FENCED = re.compile(r"\s*(`{3,}|~{3,})[^\n]*\n(?P<inside>.*)\n\s*\1\s*", re.DOTALL)
_SAVE_IT = "Save the answer's text alone, or the reply as JSON"
# Patterns of files that are not a model's answer, each with its error message. If such a file were
# taken for the model's words, a sound server would be blamed.
_NOT_ANSWERS = {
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
    r"""(?s)\[?\w*(Block|Message|Text|Content|Part|Output)\(.*\b(text|content)=['"].*\)\]?\Z""": (
        f"looks like a part of a reply as Python prints it. {_SAVE_IT}"
    ),
    r"""\[(['"])((?!\1)[^\\\n]|\\.)*\1\]\Z""": (
        "is a list of one quoted string, as Python prints it. Save that unquoted or, if the model"
        " wrote the list, give the server's whole reply"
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
GIVEN = "given"
"""The name of the arm that holds the given answers."""
OWN = "reference"
"""The name of the arm that holds the server's own answers."""
_KEPT_FIELDS = {"content", "reasoning", "tool_calls", "finish_reason", "tokens", "model"} | {
    f"{name}_tokens" for name in ("prompt", "completion", "reasoning")
}


@dataclass(frozen=True)
class Given:
    """The answers that the user supplied for rereading, and their prompts."""

    prompts: PromptSet
    answers: list[Response]


@dataclass(frozen=True)
class _Exchange:
    """One request and the response that it got."""

    name: str
    api: str | None
    body: Json
    response: Response


def answer_in(path: Path) -> str | Response:
    """Read a file as the server's reply, or else as the answer's text."""
    # An editor ends a file with a line break that the model never wrote.
    text = with_plain_breaks(read_source(path).text).rstrip()
    fenced = FENCED.fullmatch(text)
    unfenced = fenced["inside"].strip() if fenced else text.lstrip()
    for candidate in filter(None, [unfenced, _json_from_python(unfenced)]):
        if reply := _reply_in(candidate):
            return reply
    for pattern, fault in _NOT_ANSWERS.items():
        if re.match(pattern, unfenced):
            raise InputError(f"{path} {fault}.")
    return text


def _reply_in(text: str) -> Response | None:
    """Parse the text as a reply of any text API, or return None if it holds no answer."""
    for dialect in all_dialects().values():
        if dialect.gives != "text":
            continue
        # The reply may have more choices than the request that it is given with asks for.
        assembly = Assembly(dialect, {"top_logprobs": limits.TOP_LOGPROBS, "n": limits.ITEMS})
        assembly.feed(f"{text}\n\n".encode(errors="replace"))
        reply = assembly.finish()
        is_cut_stream = (
            reply.error and reply.error.reason == "no_finish_reason" and _STREAM.match(text)
        )
        if generated_text(reply) and (reply.error is None or is_cut_stream):
            return reply
    return None


def _json_from_python(text: str) -> str | None:
    """Turn what Python prints for a dictionary, bytes or a client's reply object into JSON."""

    def value_of(node: ast.expr) -> Any:
        match node:
            case ast.Call(args=[], keywords=keywords):
                return {keyword.arg: value_of(keyword.value) for keyword in keywords}
            case ast.Dict(keys=keys, values=values):
                return {
                    value_of(key): value_of(item)
                    for key, item in zip(keys, values, strict=True)
                    if key
                }
            case ast.List(elts=items):
                return list(map(value_of, items))
        return ast.literal_eval(node)

    try:
        with warnings.catch_warnings(action="ignore"):
            value = value_of(ast.parse(text, mode="eval").body)
        return value.decode() if isinstance(value, bytes) else json.dumps(value)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return None


def from_run(run: Run, max_answers: int) -> Given:
    """Choose up to `max_answers` distinct answers from a run or a trace.

    Outliers come first, since they are the suspects. Equal answers to one prompt are read once.
    """
    if run.redacted:
        raise InputError("A redacted run has no answers to read. Give the original run file.")
    if run.kind == "reread":
        raise InputError("That is itself a rereading. Give the run or the request that it read.")
    exchanges = [
        item
        for whole in (_exchanges_of_trace(run) if run.trace else _exchanges_of_run(run))
        if whole.body and not (whole.response.error or whole.response.vectors)
        for item in _items_of(whole)
        if generated_text(item.response).strip()
    ]
    if not exchanges:
        raise InputError(
            "That run holds no generated text with its request. Give the request itself, and the"
            f" answer with {option('answer')}."
        )
    groups: dict[tuple[str, str], list[_Exchange]] = {}
    for exchange in exchanges:
        groups.setdefault((exchange.name, generated_text(exchange.response)), []).append(exchange)
    variants = Counter(name for name, _ in groups)

    def suspicion(group: list[_Exchange]) -> tuple[bool, bool, int]:
        is_brief = group[0].response.capped and len(generated_text(group[0].response)) < 40
        return is_brief, variants[group[0].name] == 1, len(group)

    chosen = [group[0] for group in sorted(groups.values(), key=suspicion)[:max_answers]]
    prompts, answers = _as_prompts_and_answers(chosen)
    notes = []
    if len(groups) > max_answers:
        notes.append(
            f"Reading {max_answers:,} of its {counted(len(groups), 'different answer')}, the odd"
            f" ones first. {option('limit')} takes more."
        )
    return Given(PromptSet(name=run.set_name, prompts=prompts, notes=notes), answers)


def _as_prompts_and_answers(chosen: list[_Exchange]) -> tuple[list[Prompt], list[Response]]:
    """Return one prompt for each distinct request, and the answers numbered as its repeats."""
    prompts: dict[str, Prompt] = {}
    answers: list[Response] = []
    for exchange in chosen:
        key = canonical(exchange.body)
        if key not in prompts:
            is_taken = any(prompt.id == exchange.name for prompt in prompts.values())
            prompts[key] = _prompt(
                exchange, f"{exchange.name}~{len(prompts)}" if is_taken else exchange.name
            )
        repeat = sum(answer.prompt_id == prompts[key].id for answer in answers)
        answers.append(as_given(exchange.response, prompts[key].id, repeat))
    return list(prompts.values()), answers


def from_request(prompts: PromptSet, answer: str | Path | Response) -> Given:
    """Pair one request with the answer that it got, split into its choices if it has several.

    A string is the answer itself. A path is a file that holds the answer or the server's reply.
    """
    if len(prompts.prompts) != 1:
        raise InputError(
            f"{option('answer')} goes with one request, and that file has {len(prompts.prompts):,}."
            " Give only the one that got the answer."
        )
    if isinstance(answer, Path):
        answer = answer_in(answer)
        form = "plain text" if isinstance(answer, str) else "a server's reply"
        prompts = prompts.model_copy(update={"notes": [*prompts.notes, f"The answer is {form}."]})
    response = Response(content=answer) if isinstance(answer, str) else answer
    if not generated_text(response).strip():
        raise InputError("The answer is empty, so there is nothing to read. Give its text.")
    prompt = prompts.prompts[0]
    written = prompt.written if prompt.written and prompt.written.body else None
    api, body = (written.api, written.body or {}) if written else (DEFAULT_API, prompt.body)
    if not response.rows and dialect_named(api).item_count(body) == 1:
        return Given(prompts, [as_given(_without_prefill(response, body), prompt.id, 0)])
    if not (items := _items_of(_Exchange(prompt.id, api, body, response))):
        raise InputError(
            "That request has several answers, and the one given does not tell them apart. Give"
            " the server's whole reply, or one prompt with the text of one answer."
        )
    for number, item in enumerate(items, 1):
        if not generated_text(item.response).strip():
            raise InputError(
                f"Choice {number} of that reply is empty, so the reply cannot be passed. To read"
                " another choice, give its text alone, with a request for one answer."
            )
    item_prompts, answers = _as_prompts_and_answers(items)
    return Given(prompts.model_copy(update={"prompts": item_prompts}), answers)


def _items_of(exchange: _Exchange) -> list[_Exchange]:
    """Split a response into its choices, each with the request that asks for it alone.

    The text of a response with several is askagain's own joining of them, and no model's words.
    """
    response = exchange.response
    dialect = dialect_named(exchange.api if exchange.api in DIALECTS else DEFAULT_API)
    bodies = dialect.items_of(exchange.body)
    if not response.rows and bodies[1:] and response.content.startswith("[1] "):
        return []
    rows = response.rows or (response,)
    is_one_prompt = len(set(map(canonical, bodies))) == 1
    if is_one_prompt:
        bodies = bodies[:1] * len(rows)
    elif len(rows) != len(bodies):
        return []
    whole = {
        "model": response.model,
        "prompt_tokens": response.prompt_tokens if is_one_prompt else None,
    }
    return [
        _Exchange(
            exchange.name if is_one_prompt else f"{exchange.name}/{number}",
            exchange.api,
            body,
            _without_prefill(row.model_copy(update=whole), body),
        )
        for number, (body, row) in enumerate(zip(bodies, rows, strict=True), 1)
    ]


def _without_prefill(response: Response, request: Json) -> Response:
    """Drop the request's own last assistant turn, which some servers repeat before their answer."""
    for turn in objects_in(request.get("messages"))[-1:]:
        prefill = turn.get("content") if turn.get("role") == "assistant" else None
        is_generated = response.tokens and "".join(response.tokens.text).startswith(str(prefill))
        if isinstance(prefill, str) and not is_generated:
            return response.model_copy(update={"content": response.content.removeprefix(prefill)})
    return response


def as_given(response: Response, prompt_id: str, repeat: int) -> Response:
    """Copy a response into the given arm, without its timings, which are another run's."""
    kept = {name: getattr(response, name) for name in _KEPT_FIELDS}
    return Response(arm=GIVEN, prompt_id=prompt_id, repeat=repeat, **kept)


def _exchanges_of_run(run: Run) -> Iterator[_Exchange]:
    """Yield each response of a run, with its request rebuilt without any cache bypass."""
    prompts = {prompt.id: prompt for prompt in run.prompts}
    bodies: dict[tuple[str, str], Json] = {}
    for response in run.responses:
        prompt, key = prompts[response.prompt_id], (response.arm, response.prompt_id)
        if key not in bodies:
            group = run.arm(response.arm).group_of(prompt.source or prompt.id)
            bodies[key] = prompt.body
            if group and run.api in DIALECTS:
                sent = {
                    name: value
                    for name, value in group.parameters.items()
                    if name != run.server.cache_switch and value != FRESH_SALT
                }
                bodies[key] = dialect_named(run.api).request(prompt, sent)
        yield _Exchange(prompt.id, run.api, bodies[key], response)


def _exchanges_of_trace(run: Run) -> Iterator[_Exchange]:
    """Yield each call of a trace, except those that made a tool call and have no logprobs."""
    assert run.trace
    bodies = {prompt.id: prompt.body for prompt in run.prompts}
    for traced_run in run.trace.runs:
        for number, call in enumerate(traced_run.steps, 1):
            if not call.response.tool_calls or call.response.tokens:
                body = bodies[call.response.prompt_id]
                yield _Exchange(f"step-{number}", call.api, body, call.response)


def _prompt(exchange: _Exchange, name: str) -> Prompt:
    """Turn a request into a prompt that can be sent again, or raise InputError."""
    route = dialect_named(exchange.api).default_path if exchange.api in DIALECTS else ""
    try:
        draft = request_draft(exchange.body, route)
    except ValueError as error:
        raise InputError(f"The request of {exchange.name} cannot be sent again: {error}") from None
    return Prompt(id=name, family=name, body=draft.body, whole=True, written=draft.written)
