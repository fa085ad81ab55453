"""A run with its text replaced by variant numbers."""

from collections.abc import Hashable

from askagain.schema.base import Json
from askagain.schema.plan import Arm, Prompt
from askagain.schema.response import Exchange, Response, Tokens
from askagain.schema.run import Run

REDACTED = "(redacted)"
_KEPT_TEXT = ("model", "cache_salt")
_KEPT_NUMBERS = frozenset(
    [
        "temperature",
        "seed",
        "random_seed",
        "top_p",
        "top_k",
        "min_p",
        "max_tokens",
        "max_completion_tokens",
        "num_predict",
        "num_ctx",
        "stream",
        "logprobs",
        "top_logprobs",
        "cache_prompt",
        "return_token_ids",
    ]
)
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
    prompts = [Prompt(id=prompt_id(p.id), family=family(p.family), body={}) for p in run.prompts]
    outcome = run.outcome
    if outcome and (outcome.source != "builtin" or ":" in outcome.name):
        outcome = outcome.model_copy(update={"name": REDACTED})
    return run.model_copy(
        update={
            "redacted": True,
            "set_name": REDACTED,
            "notes": [],
            "status_detail": "",
            "endpoint": run.endpoint and run.endpoint.model_copy(update={"base_url": None}),
            "outcome": outcome,
            "preflight": [
                change.model_copy(update={"reason": "", "shape": REDACTED})
                for change in run.preflight
            ],
            "prompts": prompts,
            "arms": [_arm(arm, prompt_id) for arm in run.arms],
            "responses": [_response(r, prompt_id(r.prompt_id), variant) for r in run.responses],
            "filler": [exchange.model_copy(update=_error(exchange)) for exchange in run.filler],
        }
    )


def _arm(arm: Arm, prompt_id: _Numbering) -> Arm:
    def renamed(ids: list[str] | None) -> list[str] | None:
        return None if ids is None else [prompt_id(each) for each in ids]

    requests = [
        group.model_copy(
            update={"prompts": renamed(group.prompts), "parameters": _parameters(group.flat())}
        )
        for group in arm.requests
    ]
    overrides = _parameters(arm.overrides)
    return arm.model_copy(
        update={"prompts": renamed(arm.prompts), "overrides": overrides, "requests": requests}
    )


def _parameters(parameters: Json) -> Json:
    return {
        key: value
        for key, value in parameters.items()
        if key in _KEPT_TEXT or (key in _KEPT_NUMBERS and isinstance(value, int | float | None))
    }


def _error(exchange: Exchange) -> Json:
    return {"error": exchange.error and exchange.error.model_copy(update={"message": ""})}


def _response(response: Response, prompt_id: str, variant: _Numbering) -> Response:
    calls = tuple((call.name, call.arguments) for call in response.tool_calls)
    tokens = None
    if response.tokens and response.tokens.text:
        label = variant(response.tokens.model_dump_json(exclude={"ids"}))
        tokens = Tokens(text=[label], logprob=[0.0], top=[[]])
    finish = response.finish_reason
    return response.model_copy(
        update={
            **_error(response),
            "prompt_id": prompt_id,
            "content": response.content if response.empty else variant((response.content, calls)),
            "tool_calls": (),
            "reasoning": response.reasoning and variant(response.reasoning),
            "finish_reason": finish if response.capped or finish in _FINISH_REASONS else "other",
            "tokens": tokens,
            "id": response.id and variant(response.id),
            "outcome": None if response.outcome is None else variant(response.outcome),
        }
    )
