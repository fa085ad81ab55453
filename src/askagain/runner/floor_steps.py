"""The few extra requests by which a run measures the server's own rounding.

A server that repeats exactly shows no rounding until an answer is computed in another way. So some
prompts are asked again under a light load or from a warm cache, or their answers are read again.
`analysis/server_paths.py` reads the results.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil

from askagain import limits
from askagain.dialects.request_parts import text_length
from askagain.runner.cost import Cost, filler_allowance, max_input
from askagain.runner.requests import dialect_of, min_cap_of, request_groups
from askagain.schema.base import Json
from askagain.schema.batches import Batch, Setup
from askagain.schema.plan import Arm, Prompt, Role, Step
from askagain.schema.readings import Reread
from askagain.schema.response import Response
from askagain.schema.run import Run

BUSY: Role = "load"
WARM: Role = "warm"
# This is llama.cpp's default number of slots. One of them holds an unrelated request.
_K = 4
_BUSY_PROMPTS = 9
# So many tokens in all are read again, at every second position, from at most so many answers.
_REREAD_TOKENS, _STRIDE, _REREAD_ANSWERS = 96, 2, 6
# Each step sends the whole prompt, so the answer to a longer one is not read again.
_MAX_REREAD_CHARACTERS = 2000
# A rereading first proves that the server reads the same prompt, which may take so many requests.
_REQUESTS_TO_BEGIN = 10
_UNCAPPED_TOKENS = 256


def shortest(prompts: Sequence[Prompt], count: int = _BUSY_PROMPTS) -> list[Prompt]:
    """Choose the prompts that cost least to send again."""
    return sorted(prompts, key=lambda prompt: text_length(prompt.body))[:count]


def busy_step(run: Run, idle: Arm, prompts: Sequence[Prompt], overrides: Json) -> Step | None:
    """Plan the next few of the prompts under a light load.

    Return None once all were sent or any request has failed, and for a server with a single slot.
    """
    k = min(_K, run.server.slots or _K)
    sent = [exchange for exchange in [*run.responses, *run.filler] if exchange.arm == BUSY]
    done = sum(isinstance(exchange, Response) for exchange in sent)
    if k == 1 or not prompts[done:] or any(exchange.error for exchange in sent):
        return None
    setup = Setup(cache=idle.cache, before=(), k=k, company=("alike",))
    arms = [] if sent else [_arm(run, idle, BUSY, setup, prompts, overrides)]
    return Step(arms=arms, volleys=[_batch(BUSY, prompts[done : done + k - 1])])


def warm_step(run: Run, idle: Arm, prompts: Sequence[Prompt], overrides: Json) -> Step:
    """Plan each prompt alone, just after a copy of it has filled the prompt cache."""
    arm = _arm(run, idle, WARM, Setup(), prompts, overrides)
    return Step(arms=[arm], volleys=[_batch(WARM, [prompt]) for prompt in prompts])


def reread_step(run: Run, answers: Sequence[Response]) -> Step | None:
    """Plan the rereading of a few idle answers, or return None if none has logprobs to compare."""
    by_prompt = {
        answer.prompt_id: answer
        for answer in answers
        if not answer.error and answer.tokens and answer.tokens.text[1:]
    }
    prompts = _to_reread([prompt for prompt in run.prompts if prompt.id in by_prompt])
    rereads = [
        Reread(
            arm=by_prompt[prompt.id].arm,
            prompt_id=prompt.id,
            repeat=by_prompt[prompt.id].repeat,
            stride=_STRIDE,
            batch=limits.PREFILL_BATCH,
            most=_REREAD_TOKENS // len(prompts),
        )
        for prompt in prompts
    ]
    return Step(rereads=rereads) if rereads else None


def with_rereading(cost: Cost, run: Run, prompts: Sequence[Prompt]) -> Cost:
    """Add the most that `reread_step` can cost on these prompts. A position takes two requests."""
    if not (chosen := _to_reread(prompts)):
        return cost
    tokens = _REREAD_TOKENS // len(chosen)
    each = 2 * tokens // _STRIDE + _REQUESTS_TO_BEGIN
    sizes = (max_input(dialect_of(run), prompt.body) + tokens for prompt in chosen)
    unmeasured = sum(each * (size + min_cap_of(run)) for size in sizes)
    return cost.with_others(each * len(chosen), unmeasured)


def with_a_step(cost: Cost, run: Run, step: Step | None) -> Cost:
    """Add the most that the arm of a first `busy_step`, or of a `warm_step`, can cost."""
    if step is None or not step.arms:
        return cost
    (arm,) = step.arms
    prompts = run.prompts_of(arm)
    inputs = sum(max_input(dialect_of(run), prompt.body) for prompt in prompts)
    cap = max(group.cap or _UNCAPPED_TOKENS for group in arm.requests)
    k = arm.k or 1
    unmeasured = k * ceil(len(prompts) / (k - 1)) - len(prompts) if k > 1 else 0
    filler = filler_allowance(2 * cap, unmeasured) if unmeasured else inputs + len(prompts)
    outputs = cap * len(prompts)
    return replace(
        cost.with_others(unmeasured or len(prompts), filler),
        requests=cost.requests + len(prompts),
        input_tokens=cost.input_tokens + inputs,
        output_tokens=None if cost.output_tokens is None else cost.output_tokens + outputs,
    )


def _to_reread(prompts: Sequence[Prompt]) -> list[Prompt]:
    chosen = shortest(prompts, _REREAD_ANSWERS)
    return [prompt for prompt in chosen if text_length(prompt.body) <= _MAX_REREAD_CHARACTERS]


def _batch(arm: str, prompts: Sequence[Prompt]) -> Batch:
    return Batch(arm=arm, side="anchor", requests=[(prompt.id, 0) for prompt in prompts])


def _arm(
    run: Run, idle: Arm, role: Role, setup: Setup, prompts: Sequence[Prompt], overrides: Json
) -> Arm:
    """Declare an arm that is the idle one but for this setup."""
    arm = Arm(
        name=role,
        role=role,
        n=1,
        k=setup.k,
        mode="sweep",
        cache=setup.cache,
        stream=idle.stream,
        logprobs=idle.logprobs,
        overrides=idle.overrides | overrides,
        prompts=[prompt.id for prompt in prompts],
        setup=setup,
    )
    arm.requests = request_groups(run, arm)
    return arm
