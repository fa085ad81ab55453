"""A run with its text replaced by variant numbers."""

from collections.abc import Callable, Hashable
from typing import Any, Literal, TypeVar, get_origin

from askagain.options import Settings, declared_in, sent_settings
from askagain.schema.base import Json, Model
from askagain.schema.failures import PARTED, parted_cuts
from askagain.schema.plan import CAP_FIELDS, FRESH_SALT, SEED_FIELDS, Arm, Spec, StepTaken
from askagain.schema.privacy import shared_fields
from askagain.schema.response import Response
from askagain.schema.run import OutcomeFunction, Run
from askagain.schema.tokens import Tokens
from askagain.schema.traces import ANSWER, Call, Trace

M = TypeVar("M", bound=Model)

REDACTED = "(redacted)"
_KEPT_NUMBERS = {
    *sent_settings(),
    *SEED_FIELDS,
    *CAP_FIELDS,
    *("num_predict", "max_output_tokens"),
    *"stream logprobs top_logprobs cache_prompt return_token_ids".split(),
}
_FINISH_REASONS = ("stop", "tool_calls", "content_filter", None)


class _Numbering:
    """Numbers in order of appearance. Unlike digests, they let nobody confirm a guess."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._numbers: dict[Hashable, int] = {}

    def __call__(self, value: Hashable) -> str:
        return f"{self._prefix}{self._numbers.setdefault(value, len(self._numbers) + 1)}"


def redacted(run: Run) -> Run:
    """Equal things stay equal and different things different, so every rate is unchanged."""
    prompt_id, family, variant = _Numbering("p"), _Numbering("f"), _Numbering("#")
    parted = _parted(run)

    def hidden(response: Response) -> Response:
        copy = _response(response, prompt_id(response.prompt_id), variant)
        if response.error:
            # Numbers cannot show that one text begins like another.
            copy.content, copy.reasoning = PARTED if id(response) in parted else "", ""
        return copy

    return _shared(
        run,
        redacted=True,
        set_name=REDACTED,
        spec=run.spec and _spec(run.spec),
        outcome=run.outcome and _outcome(run.outcome),
        preflight=[_shared(change, shape=REDACTED) for change in run.preflight],
        prompts=[
            _shared(p, id=prompt_id(p.id), family=family(p.family), body={}) for p in run.prompts
        ],
        arms=[_arm(arm, prompt_id) for arm in run.arms],
        steps=[_step(step, prompt_id) for step in run.steps],
        responses=[hidden(response) for response in run.responses],
        resent=[hidden(response) for response in run.resent],
        trace=run.trace and _trace(run.trace, hidden),
    )


def _trace(trace: Trace, hidden: Callable[[Response], Response]) -> Trace:
    tool, action, output = _Numbering("tool"), _Numbering("call"), _Numbering("#")

    def calls(given: list[Call]) -> list[Call]:
        return [
            _shared(
                call,
                name=call.name if call.name == ANSWER else tool(call.name),
                action=call.action if call.action in ("", ANSWER) else action(call.action),
                response=hidden(call.response),
            )
            for call in given
        ]

    return Trace(
        runs=[
            _shared(
                each,
                printed=each.printed and output(each.printed),
                steps=calls(each.steps),
                failed=calls(each.failed),
            )
            for each in trace.runs
        ]
    )


def _parted(run: Run) -> set[int]:
    groups: dict[tuple[str, str], list[Response]] = {}
    for response in [*run.responses, *run.resent]:
        groups.setdefault((response.arm, response.prompt_id), []).append(response)
    return {id(cut) for group in groups.values() for cut in parted_cuts(group, run.redacted)}


def _shared(model: M, **stand_ins: Any) -> M:
    """A copy with only the fields that may be shared, and stand-ins for some of the others."""
    kept = {
        name: _shared_value(getattr(model, name))
        for name in shared_fields(type(model))
        if name not in stand_ins
    }
    return type(model)(**kept, **stand_ins)


def _shared_value(value: Any) -> Any:
    if isinstance(value, list):
        return [_shared_value(item) for item in value]
    return _shared(value) if isinstance(value, Model) else value


def _outcome(function: OutcomeFunction) -> OutcomeFunction:
    holds_user_text = function.source not in ("builtin", "trace") or ":" in function.name
    return _shared(function, name=REDACTED if holds_user_text else function.name)


def _spec(spec: Spec) -> Spec:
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
    volleys = [
        _shared(batch, requests=[(prompt_id(each), repeat) for each, repeat in batch.requests])
        for batch in step.volleys
    ]
    return _shared(step, volleys=volleys)


def _arm(arm: Arm, prompt_id: _Numbering) -> Arm:
    def renamed(ids: list[str] | None) -> list[str] | None:
        return None if ids is None else [prompt_id(each) for each in ids]

    requests = [
        _shared(group, prompts=renamed(group.prompts), parameters=_parameters(group.flat()))
        for group in arm.requests
    ]
    return _shared(
        arm, prompts=renamed(arm.prompts), overrides=_parameters(arm.overrides), requests=requests
    )


def _parameters(parameters: Json) -> Json:
    return {
        key: value
        for key, value in parameters.items()
        if key == "model"
        or value == FRESH_SALT
        or (key in _KEPT_NUMBERS and isinstance(value, int | float | None))
    }


def _response(response: Response, prompt_id: str, variant: _Numbering) -> Response:
    calls = tuple((call.name, call.arguments) for call in response.tool_calls)
    tokens = None
    if response.tokens and response.tokens.text:
        label = variant(response.tokens.digest())
        tokens = Tokens(text=[label], logprob=[0.0], top=[[]])
    finish = "content_filter" if response.filtered else response.finish_reason
    return _shared(
        response,
        prompt_id=prompt_id,
        content=response.content if response.empty else variant((response.content, calls)),
        reasoning=response.reasoning and variant(response.reasoning),
        finish_reason=finish if response.capped or finish in _FINISH_REASONS else "other",
        tokens=tokens,
        id=response.id and variant(response.id),
        outcome=None if response.outcome is None else variant(response.outcome),
    )
