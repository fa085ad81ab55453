"""The answers to read again, each with its request: from a run, a trace, or a file of its own."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from askagain.diagnosis.reread.answer_file import answer_in
from askagain.dialects import MODULES, dialect_named
from askagain.difference.alignment import said_by
from askagain.errors import InputError
from askagain.option_names import option
from askagain.prompts.bodies import request_draft
from askagain.schema.base import Json, canonical
from askagain.schema.formatting import counted
from askagain.schema.plan import FRESH_SALT, Prompt, PromptSet
from askagain.schema.response import Response
from askagain.schema.run import Run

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
        each
        for each in (_calls(run) if run.trace else _responses(run))
        if each.body and not each.response.error and said_by(each.response).strip()
    ]
    if not asked:
        raise InputError(
            "That run holds no answer with its request. Give the request itself, and the answer"
            f" with {option('answer')}."
        )
    groups: dict[tuple[str, str], list[_Asked]] = {}
    for each in asked:
        groups.setdefault((each.name, said_by(each.response)), []).append(each)
    variants = Counter(name for name, _ in groups)

    def suspicion(group: list[_Asked]) -> tuple[bool, bool, int]:
        is_brief = group[0].response.capped and len(said_by(group[0].response)) < 40
        return is_brief, variants[group[0].name] == 1, len(group)

    chosen = [group[0] for group in sorted(groups.values(), key=suspicion)[:most]]
    prompts: dict[str, Prompt] = {}
    answers: list[Response] = []
    for each in chosen:
        key = canonical(each.body)
        if key not in prompts:
            is_taken = any(prompt.id == each.name for prompt in prompts.values())
            prompts[key] = _prompt(each, f"{each.name}~{len(prompts)}" if is_taken else each.name)
        repeat = sum(answer.prompt_id == prompts[key].id for answer in answers)
        answers.append(as_given(each.response, prompts[key].id, repeat))
    notes = []
    if len(groups) > most:
        notes.append(
            f"Reading {most:,} of its {counted(len(groups), 'different answer')}, the odd ones"
            f" first. {option('limit')} takes more."
        )
    return Given(PromptSet(name=run.set_name, prompts=list(prompts.values()), notes=notes), answers)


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
    if not said_by(response).strip():
        raise InputError("The answer is empty, so there is nothing to read. Give its text.")
    return Given(prompts, [as_given(response, prompts.prompts[0].id, 0)])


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
            if group and run.api in MODULES:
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
    route = dialect_named(asked.api).usual_path if asked.api in MODULES else ""
    try:
        draft = request_draft(asked.body, route)
    except ValueError as error:
        raise InputError(f"The request of {asked.name} cannot be sent again: {error}") from None
    return Prompt(id=name, family=name, body=draft.body, whole=True, written=draft.written)
