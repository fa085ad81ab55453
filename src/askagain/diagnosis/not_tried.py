"""The limits of a search: the lengths, loads and causes that its verdict does not cover."""

from collections.abc import Iterator
from statistics import median_low

from askagain.diagnosis.checks.recall import has_lost_the_key_words
from askagain.diagnosis.detectors.restart import RESTARTS_NOT_TRIED
from askagain.diagnosis.evidence import Result
from askagain.diagnosis.factors.cache import CACHE
from askagain.diagnosis.factors.load import LOAD
from askagain.diagnosis.registry import all_causes
from askagain.diagnosis.speed import lengths_of
from askagain.diagnosis.state import DiagnosisState
from askagain.schema.findings import Finding
from askagain.schema.formatting import counted


def not_tried(state: DiagnosisState, findings: list[Finding]) -> Iterator[str]:
    """Yield, as phrases, the limits of the search."""
    run, results = state.run, state.current
    if run.earlier or state.is_untestable or not results:
        return
    if run.ending == "budget":
        is_timed = run.spec and "max_time" in run.spec.settings
        yield f"whatever the {'time' if is_timed else 'budget'} did not reach"
    if not any(result.divergence for result in results) and not state.evidence.has_new_references:
        yield RESTARTS_NOT_TRIED
    compared = [*results, *(result for result, _ in state.sizes.reread_idle_answers)]
    untested = {finding.code for finding in findings if finding.status == "untested"}
    yield from _longer_prompts(state, compared, untested)
    yield from _longer_answers(state, compared, untested)
    for cause in all_causes():
        yield from cause.limits(state)


def _longer_prompts(
    state: DiagnosisState, results: list[Result], untested: set[str]
) -> Iterator[str]:
    """Yield the longest prompt that was compared, and any less that a condition had."""
    longest = max(result.response.prompt_tokens or 0 for result in results)
    refused = [r for r in state.evidence.sent if r.has_a_long_prompt and r.has_met_a_limit]
    shorter = []
    for factor in (factor for factor in (CACHE, LOAD) if factor.code not in untested):
        tried = [r.response.prompt_tokens or 0 for r in state.treatments_of([factor.code])]
        if tried and 2 * max(tried) < longest and not state.shows_a_bug([factor.code]):
            shorter.append((f"{factor.title.lower()} was", max(tried)))
    if longest or refused:
        prompts = f"prompts over {longest:,} tokens" if longest else "longer prompts"
        yield prompts + _remarks(shorter, refused)
    # Comparing answers cannot show a fault that is in all of them, and only a rereading can.
    cold = (r for r in state.evidence.results if r.has_a_long_prompt and r.side == "anchor")
    lost = [r for r in cold if has_lost_the_key_words(r) and not state.evidence.reread_series(r)]
    if lost:
        tokens, _ = lengths_of(lost[0])
        yield f"why it failed to recall words at {tokens:,} tokens"


def _longer_answers(
    state: DiagnosisState, results: list[Result], untested: set[str]
) -> Iterator[str]:
    """Yield the longest answer that was compared, and any less that load or most causes had."""
    answers = [result for result in results if result.response.completion_tokens]
    if not any(result.response.capped or result.prompt.is_long_input for result in answers):
        return
    longest = max(result.response.completion_tokens or 0 for result in answers)
    screened = [r for r in answers if r.has_purpose("screen") and r.side == "tried"]
    cap = median_low([r.setup.cap or longest for r in screened if r.response.capped] or [longest])
    shorter = []
    if LOAD.code not in untested and not state.shows_a_bug([LOAD.code]):
        busy = [_tokens_compared(state, r) for r in state.treatments_of([LOAD.code])]
        tokens = max(busy, default=0)
        if 0 < 2 * tokens <= longest and not (tokens <= cap and 2 * cap <= longest):
            shorter.append((f"{LOAD.title.lower()} was", tokens))
    if 2 * cap <= longest:
        shorter.append(("most causes were", cap))
    refused = [r for r in state.evidence.sent if r.has_a_long_answer and r.has_met_a_limit]
    yield f"answers over {longest:,} tokens" + _remarks(shorter, refused)


def _tokens_compared(state: DiagnosisState, result: Result) -> int:
    """Return how far an answer was judged: to where it diverged, unless it was read again."""
    point = result.difference.divergence_point if result.difference else None
    is_whole = not result.in_text or state.evidence.reread_series(result)
    return lengths_of(result)[1] if is_whole or point is None else point


def _remarks(shorter: list[tuple[str, int]], refused: list[Result]) -> str:
    """Add in brackets what had only shorter inputs, and how the server refused a longer one."""
    remarks = [f"{what} tested with only {counted(tokens, 'token')}" for what, tokens in shorter]
    if refused and (error := refused[0].response.error):
        which = "a long one under load" if refused[0].setup.k > 1 else "a longer one"
        remarks.append(f"{which} got {error.label}")
    return f" ({', and '.join(remarks)})" if remarks else ""
