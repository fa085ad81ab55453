"""A diagnosis's tries, put to the one check of whether a difference would have shown."""

from collections.abc import Sequence

from askagain.analysis.blind_spots import BlindSpot, Observed, blind_spot, false_answers
from askagain.diagnosis.findings.evidence import Evidence, Result, is_answer
from askagain.difference.alignment import generated_text
from askagain.difference.repetition import is_rubbish
from askagain.engines.replies import was_accepted
from askagain.schema.formatting import counted
from askagain.schema.response import Failure

ResponseKey = tuple[str, str, int]


def observed_in(
    evidence: Evidence, results: Sequence[Result], *, needs_logprobs: bool = False
) -> Observed:
    """`results` are those that were sent, whether or not they could be compared."""
    turns = {(result.arm.name, result.response.part, result.response.turn) for result in results}
    return Observed(
        evidence.run,
        [result.response for result in results],
        [each for each in evidence.filler if (each.arm, each.part, each.turn) in turns],
        [each for each in evidence.run.resent if (each.arm, each.part, each.turn) in turns],
        min((result.setup.at_once for result in results), default=1),
        needs_logprobs,
    )


def failures_before(evidence: Evidence, results: Sequence[Result]) -> dict[ResponseKey, Failure]:
    """Find the results whose condition was a request before them, where that request failed."""
    failed = {
        (exchange.arm, exchange.part, exchange.turn): exchange.error
        for exchange in evidence.filler
        if exchange.error and exchange.company is None and not was_accepted(exchange.error)
    }
    return {
        result.response.key: failure
        for result in results
        if result.side == "tried" and result.setup.before and result.setup.cache == "asis"
        if (failure := failed.get((result.arm.name, result.response.part, result.response.turn)))
        # After a failed request, a health probe is sent in the same turn.
        if not result.response.error
    }


def blind_spot_in(
    evidence: Evidence, results: Sequence[Result], *, needs_logprobs: bool = False
) -> BlindSpot | None:
    """Find why a difference might not have shown. Each load is a condition of its own."""
    if failures := failures_before(evidence, results):
        return BlindSpot(
            f"{counted(len(failures), 'response')} lacked the request that was to come first,"
            f" which failed ({next(iter(failures.values())).label})",
            "See the server's log.",
        )
    loads = sorted({result.setup.at_once for result in results})
    parts = ([each for each in results if each.setup.at_once == k] for k in loads)
    spots = (blind_spot(observed_in(evidence, p, needs_logprobs=needs_logprobs)) for p in parts)
    return next(filter(None, spots), None)


def no_real_answers(evidence: Evidence) -> BlindSpot | None:
    """Not one calm answer is an answer, so there is nothing to set another against."""
    calm = [r.response for r in evidence.results if r.arm.role == "reference"]
    texts = {generated_text(response) for response in calm if is_answer(response)}
    if len(texts) > 1 and not all(map(is_rubbish, texts)):
        return None
    return false_answers(Observed(evidence.run, calm))
