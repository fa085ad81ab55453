"""Signs that an arm did not test the condition that it was meant to."""

from askagain.analysis.arm_results import ArmResults
from askagain.analysis.warnings import Seen
from askagain.engines.catalogue import advice_for
from askagain.schema.formatting import counted, percent
from askagain.schema.rates import ArmReport

_LOW_CONCURRENCY = 0.75
_LAGGING = 0.1


def low_concurrency(results: ArmResults, report: ArmReport) -> Seen:
    arm, achieved = results.arm, report.in_flight_mean
    if achieved is None or arm.k in (None, 1) or achieved >= _LOW_CONCURRENCY * (arm.k or 1):
        return None
    if (report.client_lag_share or 0) > _LAGGING:
        remedy = "The client was the bottleneck: lower --k, or run it on a freer machine."
    elif arm.mode == "burst":
        remedy = "A burst holds at most N and drains between prompts: raise --n, or use sweep mode."
    elif not arm.filler:
        remedy = "Without filler, slots idle for want of prompts: allow filler, or add prompts."
    else:
        remedy = "Raise --max-rps or --max-total-tokens if one was set, or lower --k."
    return (
        (
            f"only {achieved:.1f} of the {arm.k} requested requests were in flight on average, so"
            " this understates the load"
        ),
        remedy,
    )


def client_bottleneck(results: ArmResults, report: ArmReport) -> Seen:
    if (report.client_lag_share or 0) <= _LAGGING or results.arm.k == 1:
        return None
    effect = "which is not counted as in flight and lengthens the latencies"
    if report.is_saturated:
        effect = "so the load on the server is unknown, and the latencies are mostly the client's"
    return (
        (
            f"the client's event loop lagged for {percent(report.client_lag_share or 0)} of the"
            f" requests' time, {effect}"
        ),
        "Lower --k, pass --no-logprobs, or run the client on a freer machine.",
    )


def queued(results: ArmResults, report: ArmReport) -> Seen:
    if not report.queued:
        return None
    slots = results.run.server.slots
    facts = [f"the server has {counted(slots, 'slot')}"] if slots else []
    if report.generating_mean is not None and not results.arm.one_token:
        facts.append(f"only {report.generating_mean:.1f} were generating at once")
    return (
        (
            f"{report.in_flight_mean:.1f} requests were in flight but {' and '.join(facts)}, so the"
            " rest waited and that load was not tested"
        ),
        advice_for("queued", results.run.server.engine),
    )


def cache_not_bypassed(results: ArmResults, _: ArmReport) -> Seen:
    warm = sum(bool(response.cached_tokens) for response in results.scorable)
    if results.arm.cache != "bypass" or (results.run.server.cache_switch and not warm):
        return None
    cause = (
        f"{counted(warm, 'response')} used cached tokens"
        if warm
        else "the server has no known switch for it"
    )
    return f"the prompt cache was not bypassed: {cause}", advice_for(
        "cache", results.run.server.engine, results.run.api
    )
