"""The answers to read again, each with its request: from a run, a trace or a saved reply."""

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


GIVEN = "given"
_KEPT = {"content", "reasoning", "tool_calls", "finish_reason", "tokens", "model"} | {
    f"{name}_tokens" for name in ("prompt", "completion", "reasoning")
}


@dataclass(frozen=True)
class Given:
    prompts: PromptSet
    answers: list[Response]


@dataclass(frozen=True)
class _Asked:
    name: str
    api: str | None
    body: Json
    response: Response


def from_run(run: Run, most: int) -> Given:
    """The odd answers first, since they are the suspects. Equal ones are read once."""
    if run.redacted:
        raise InputError("A redacted run has no answers to read. Give the original run file.")
    if run.kind == "reread":
        raise InputError("That is itself a rereading. Give the run or the request that it read.")
    asked = [
        item
        for whole in (_calls(run) if run.trace else _responses(run))
        if whole.body and not (whole.response.error or whole.response.vectors)
        for item in _items_of(whole)
        if generated_text(item.response).strip()
    ]
    if not asked:
        raise InputError(
            "That run holds no generated text with its request. Give the request itself, and the"
            f" answer with {option('answer')}."
        )
    groups: dict[tuple[str, str], list[_Asked]] = {}
    for each in asked:
        groups.setdefault((each.name, generated_text(each.response)), []).append(each)
    variants = Counter(name for name, _ in groups)

    def suspicion(group: list[_Asked]) -> tuple[bool, bool, int]:
        is_brief = group[0].response.capped and len(generated_text(group[0].response)) < 40
        return is_brief, variants[group[0].name] == 1, len(group)

    chosen = [group[0] for group in sorted(groups.values(), key=suspicion)[:most]]
    prompts, answers = _as_prompts_and_answers(chosen)
    notes = []
    if len(groups) > most:
        notes.append(
            f"Reading {most:,} of its {counted(len(groups), 'different answer')}, the odd ones"
            f" first. {option('limit')} takes more."
        )
    return Given(PromptSet(name=run.set_name, prompts=prompts, notes=notes), answers)


def _as_prompts_and_answers(chosen: list[_Asked]) -> tuple[list[Prompt], list[Response]]:
    prompts: dict[str, Prompt] = {}
    answers: list[Response] = []
    for asked in chosen:
        key = canonical(asked.body)
        if key not in prompts:
            is_taken = any(prompt.id == asked.name for prompt in prompts.values())
            prompts[key] = _prompt(
                asked, f"{asked.name}~{len(prompts)}" if is_taken else asked.name
            )
        repeat = sum(answer.prompt_id == prompts[key].id for answer in answers)
        answers.append(as_given(asked.response, prompts[key].id, repeat))
    return list(prompts.values()), answers


def from_request(prompts: PromptSet, answer: str | Path | Response) -> Given:
    """A text is the answer itself, and a path is a file with it or with the server's reply."""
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
    if not (items := _items_of(_Asked(prompt.id, api, body, response))):
        raise InputError(
            "That request has several answers, and the one given does not tell them apart. Give"
            " the server's whole reply, or one prompt with the text of one answer."
        )
    item_prompts, answers = _as_prompts_and_answers(
        [i for i in items if generated_text(i.response).strip()]
    )
    return Given(prompts.model_copy(update={"prompts": item_prompts}), answers)


def _items_of(asked: _Asked) -> list[_Asked]:
    """Split a response into its choices, each with the request that asks for it alone.

    The text of a response with several is askagain's own joining of them, and no model's words.
    """
    response = asked.response
    dialect = dialect_named(asked.api if asked.api in DIALECTS else DEFAULT_API)
    bodies = dialect.items_of(asked.body)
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
        _Asked(
            asked.name if is_one_prompt else f"{asked.name}/{number}",
            asked.api,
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
    """Without its timings, which are another run's."""
    kept = {name: getattr(response, name) for name in _KEPT}
    return Response(arm=GIVEN, prompt_id=prompt_id, repeat=repeat, **kept)


def _responses(run: Run) -> Iterator[_Asked]:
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
        yield _Asked(prompt.id, run.api, bodies[key], response)


def _calls(run: Run) -> Iterator[_Asked]:
    assert run.trace
    bodies = {prompt.id: prompt.body for prompt in run.prompts}
    for each in run.trace.runs:
        for number, call in enumerate(each.steps, 1):
            if not call.response.tool_calls or call.response.tokens:
                body = bodies[call.response.prompt_id]
                yield _Asked(f"step-{number}", call.api, body, call.response)


def _prompt(asked: _Asked, name: str) -> Prompt:
    route = dialect_named(asked.api).default_path if asked.api in DIALECTS else ""
    try:
        draft = request_draft(asked.body, route)
    except ValueError as error:
        raise InputError(f"The request of {asked.name} cannot be sent again: {error}") from None
    return Prompt(id=name, family=name, body=draft.body, whole=True, written=draft.written)
