"""Redacting a run, so that it can be shared without its prompts or answers.

Each distinct text, or variant, is replaced by a number. `schema/privacy.py` lists the fields that
may be copied as they are.
"""

from collections.abc import Callable, Hashable
from typing import Any, Literal, TypeVar, get_origin

from askagain.options import Settings, declared_in, sent_settings
from askagain.schema.base import Json, Model
from askagain.schema.failures import PARTED, diverged_failures
from askagain.schema.plan import CAP_FIELDS, FRESH_SALT, SEED_FIELDS, Arm, Spec, StepTaken
from askagain.schema.privacy import shared_fields
from askagain.schema.response import Response
from askagain.schema.run import OutcomeFunction, Run
from askagain.schema.tokens import Tokens
from askagain.schema.traces import ANSWER, Call, Trace

M = TypeVar("M", bound=Model)

REDACTED = "(redacted)"
# Request parameters that are kept if their value is a number, a boolean or null.
_KEPT_NUMBERS = {
    *sent_settings(),
    *SEED_FIELDS,
    *CAP_FIELDS,
    *("num_predict", "max_output_tokens"),
    *"stream logprobs top_logprobs cache_prompt return_token_ids".split(),
}
_FINISH_REASONS = ("stop", "tool_calls", "content_filter", None)


class _Numbering:
    """Labels for values, numbered in order of first appearance.

    Unlike digests, they let nobody confirm a guess at the value.
    """

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._numbers: dict[Hashable, int] = {}

    def __call__(self, value: Hashable) -> str:
        return f"{self._prefix}{self._numbers.setdefault(value, len(self._numbers) + 1)}"


def redacted(run: Run) -> Run:
    """Return a copy of the run with its private text replaced by numbered labels.

    Equal things stay equal and different things stay different, so every rate is unchanged.
    """
    prompt_id, family, variant = _Numbering("p"), _Numbering("f"), _Numbering("#")
    diverged = _diverged_failures(run)

    def redact_response(response: Response) -> Response:
        copy = _response(response, prompt_id(response.prompt_id), variant)
        if response.error:
            # A label cannot show whether a partial text is a prefix of a complete one.
            copy.content, copy.reasoning = PARTED if id(response) in diverged else "", ""
        return copy

    return _shareable(
        run,
        redacted=True,
        set_name=REDACTED,
        spec=run.spec and _spec(run.spec),
        outcome=run.outcome and _outcome(run.outcome),
        preflight=[_shareable(change, shape=REDACTED) for change in run.preflight],
        prompts=[
            _shareable(prompt, id=prompt_id(prompt.id), family=family(prompt.family), body={})
            for prompt in run.prompts
        ],
        arms=[_arm(arm, prompt_id) for arm in run.arms],
        steps=[_step(step, prompt_id) for step in run.steps],
        responses=[redact_response(response) for response in run.responses],
        resent=[redact_response(response) for response in run.resent],
        trace=run.trace and _trace(run.trace, redact_response),
    )


def _trace(trace: Trace, redact_response: Callable[[Response], Response]) -> Trace:
    """Redact a trace, numbering its tool names, tool calls and printed output."""
    tool, action, output = _Numbering("tool"), _Numbering("call"), _Numbering("#")

    def calls(given: list[Call]) -> list[Call]:
        return [
            _shareable(
                call,
                name=call.name if call.name == ANSWER else tool(call.name),
                action=call.action if call.action in ("", ANSWER) else action(call.action),
                response=redact_response(call.response),
            )
            for call in given
        ]

    return Trace(
        runs=[
            _shareable(
                program_run,
                printed=program_run.printed and output(program_run.printed),
                steps=calls(program_run.steps),
                failed=calls(program_run.failed),
            )
            for program_run in trace.runs
        ]
    )


def _diverged_failures(run: Run) -> set[int]:
    """Return the `id()` of each failed response whose partial text diverged from the others."""
    groups: dict[tuple[str, str], list[Response]] = {}
    for response in [*run.responses, *run.resent]:
        groups.setdefault((response.arm, response.prompt_id), []).append(response)
    return {id(cut) for group in groups.values() for cut in diverged_failures(group, run.redacted)}


def _shareable(model: M, **stand_ins: Any) -> M:
    """Return a copy with only the fields that may be shared, plus the given stand-ins."""
    kept = {
        name: _shareable_value(getattr(model, name))
        for name in shared_fields(type(model))
        if name not in stand_ins
    }
    return type(model)(**kept, **stand_ins)


def _shareable_value(value: Any) -> Any:
    if isinstance(value, list):
        return [_shareable_value(item) for item in value]
    return _shareable(value) if isinstance(value, Model) else value


def _outcome(function: OutcomeFunction) -> OutcomeFunction:
    """Redact an outcome function, hiding its name if that may hold the user's text."""
    holds_user_text = function.source not in ("builtin", "trace") or ":" in function.name
    return _shareable(function, name=REDACTED if holds_user_text else function.name)


def _spec(spec: Spec) -> Spec:
    """Redact the requested options, keeping a string only if it is one of fixed choices."""

    def without_text(values: Json) -> Json:
        return {
            name: None if isinstance(value, str | dict) and not is_a_choice(name) else value
            for name, value in values.items()
        }

    def is_a_choice(name: str) -> bool:
        declared = declared_in(Settings).get(name)
        return declared is not None and get_origin(declared.kind) is Literal

    return Spec(
        settings=without_text(spec.settings),
        prompts={} if spec.prompts == {} else None,
        connection=without_text(spec.connection),
    )


def _step(step: StepTaken, prompt_id: _Numbering) -> StepTaken:
    """Redact a step, renaming the prompts in its batches."""
    batches = [
        _shareable(
            batch,
            requests=[(prompt_id(original_id), repeat) for original_id, repeat in batch.requests],
        )
        for batch in step.volleys
    ]
    return _shareable(step, volleys=batches)


def _arm(arm: Arm, prompt_id: _Numbering) -> Arm:
    """Redact an arm, renaming its prompts and filtering its request parameters."""

    def renamed(ids: list[str] | None) -> list[str] | None:
        return None if ids is None else [prompt_id(original_id) for original_id in ids]

    requests = [
        _shareable(group, prompts=renamed(group.prompts), parameters=_parameters(group.flat()))
        for group in arm.requests
    ]
    return _shareable(
        arm, prompts=renamed(arm.prompts), overrides=_parameters(arm.overrides), requests=requests
    )


def _parameters(parameters: Json) -> Json:
    """Keep only the model's name, the cache salt's placeholder and known numeric parameters."""
    return {
        key: value
        for key, value in parameters.items()
        if key == "model"
        or value == FRESH_SALT
        or (key in _KEPT_NUMBERS and isinstance(value, int | float | None))
    }


def _response(response: Response, prompt_id: str, variant: _Numbering) -> Response:
    """Redact a response, replacing its text, reasoning, tokens, id and outcome by labels."""
    calls = tuple((call.name, call.arguments) for call in response.tool_calls)
    tokens = None
    if response.tokens and response.tokens.text:
        label = variant(response.tokens.digest())
        tokens = Tokens(text=[label], logprob=[0.0], top=[[]])
    finish = "content_filter" if response.filtered else response.finish_reason
    return _shareable(
        response,
        prompt_id=prompt_id,
        content=response.content if response.empty else variant((response.content, calls)),
        reasoning=response.reasoning and variant(response.reasoning),
        finish_reason=finish if response.capped or finish in _FINISH_REASONS else "other",
        tokens=tokens,
        id=response.id and variant(response.id),
        outcome=None if response.outcome is None else variant(response.outcome),
    )
