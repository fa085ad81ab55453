"""Checks for requests that gave no whole answer, and for what that does to an arm's rates.

An arm is one condition under which the prompts were sent. Each check returns the evidence and a
remedy, or None if it finds nothing. `registry.py` turns these into warnings.
"""

from collections import Counter

from askagain.analysis.arm_results import ArmResults
from askagain.analysis.failed_responses import failure_signs, is_rejected, worst_rate
from askagain.analysis.warnings import Seen
from askagain.engines.catalogue import where_to_look
from askagain.schema.formatting import clipped, counted, listed, percent
from askagain.schema.rates import ArmReport
from askagain.schema.response import Response


def unscorable(results: ArmResults, report: ArmReport) -> Seen:
    """Warn of failed responses, apart from those of prompts that failed every time."""
    failed = [
        response
        for response in results.responses
        if response.error and response.prompt_id not in results.left_out
    ]
    if not failed:
        return None
    effect = "No rate is given for it." if results.withheld("text") else "They are in no rate."
    is_rate_limited = any(response.error and response.error.status == 429 for response in failed)
    remedy = (
        "Pace the run with --max-rps." if is_rate_limited else where_to_look(results.run.server)
    )
    if not is_rate_limited and _succeeds_alone(results):
        remedy = "None failed one at a time: “askagain diagnose” finds the least load that fails."
    elif results.run.kind in ("trace", "function"):
        remedy = "Run it once by itself, to see why it fails."
    elif results.run.kind == "import":
        remedy = "Fill in those rows, or run their items again."
    return (
        f"{len(failed):,} of {report.requests:,} responses failed ({_causes(failed)})",
        f"{effect} {remedy}",
    )


def _succeeds_alone(results: ArmResults) -> bool:
    """Tell whether an audit's arm under load has a control, of which no request failed."""
    run, arm = results.run, results.arm
    control = [response for response in run.responses if response.arm == arm.reference]
    is_busy = run.kind == "audit" and (arm.k or 1) > 1
    return is_busy and bool(control) and not any(response.error for response in control)


def rejected_prompts(results: ArmResults, _: ArmReport) -> Seen:
    """Warn of prompts that the server refused every time."""
    ids = [prompt_id for prompt_id in results.left_out if is_rejected(results, prompt_id)]
    if not ids:
        return None
    return (
        f"the server refused {_left_out(results, ids)}",
        "Shorten or remove them"
        + ("." if results.run.server.is_hosted else ", or raise the server's context."),
    )


def failing_prompts(results: ArmResults, _: ArmReport) -> Seen:
    """Warn of prompts that failed every time without being refused outright."""
    ids = [prompt_id for prompt_id in results.left_out if not is_rejected(results, prompt_id)]
    if not ids:
        return None
    return (
        f"there was no whole answer to {_left_out(results, ids)}",
        f"{where_to_look(results.run.server)} Or raise the timeout, or remove them.",
    )


def cut_responses(results: ArmResults, _: ArmReport) -> Seen:
    """Warn that failed responses may hide differences, and give the worst-case rate."""
    if not (results.failed or results.resent) or results.withheld("text"):
        return None
    diverged, clustered = failure_signs(results)
    signs = []
    if diverged:
        signs.append(
            f"{counted(sum(diverged.values()), 'response')} had already diverged from the whole"
            f" answers when cut, on {listed(list(diverged))}"
        )
    if clustered and not clustered.keys() <= diverged.keys():
        signs.append(
            f"{sum(clustered.values()):,} failures gather on {counted(len(clustered), 'prompt')}"
            f" ({listed(list(clustered))}), as when some answers run long"
        )
    if not signs:
        return None
    return (
        f"{' and '.join(signs)}. So the rate leaves out differences: if every failed response had"
        f" differed, the text rate would be {percent(worst_rate(results, 'text')[0])}",
        "Raise --timeout or lower --max-tokens, so that every answer ends, and measure again.",
    )


def content_filter(results: ArmResults, report: ArmReport) -> Seen:
    """Warn of responses that a content filter cut."""
    if not results.filtered:
        return None
    prompts = list(dict.fromkeys(response.prompt_id for response in results.filtered))
    return (
        f"a content filter cut {report.filtered:,} of {report.requests:,} responses, on"
        f" {listed(prompts)}. They are not the model's answers, and are in no rate",
        "Remove those prompts, or turn the provider's filter off.",
    )


def resent(results: ArmResults, report: ArmReport) -> Seen:
    """Warn that requests were sent again, or that the run had to pause."""
    if not (results.resent or report.paused_seconds):
        return None
    signs = []
    if results.resent:
        signs.append(
            f"{counted(len(results.resent), 'request')} met an outage or were told to wait, and do"
            f" not count as results ({_causes(results.resent)})"
        )
    if report.paused_seconds:
        signs.append(f"the run waited {report.paused_seconds:.3g} s, which no load figure includes")
    return "; ".join(signs), "Each is sent again. If the server limits your rate, set --max-rps."


def _left_out(results: ArmResults, ids: list[str]) -> str:
    """Describe the prompts that are left out of the rates, and why they failed."""
    failed = [response for prompt_id in ids for response in results.left_out[prompt_id]]
    return (
        f"{counted(len(ids), 'prompt')}, on each try: {listed(ids)} ({_causes(failed)}). The rates"
        " are those of the other prompts"
    )


def _causes(failed: list[Response]) -> str:
    """List the errors with their counts, and quote the first error message."""
    errors = [response.error for response in failed if response.error]
    reasons = Counter(error.label for error in errors).most_common()
    example = next((error.message for error in errors if error.message), "")
    quote = f"; the first said: {clipped(example, 160).rstrip('.')}" if example else ""
    return ", ".join(f"{count} {reason}" for reason, count in reasons) + quote
