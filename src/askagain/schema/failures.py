"""How failed responses are interpreted. Measuring, analysis and redaction must agree on it."""

from collections.abc import Sequence

from askagain.schema.response import Failure, Response
from askagain.schema.run import Run

PARTED = "(parted)"
"""In a redacted run, the content of a cut-off response that diverged from the complete ones."""

_HOPELESS_REJECTIONS = 2
_HOPELESS_ERRORS = 3


def is_hopeless(failures: Sequence[Failure]) -> bool:
    """Tell whether to stop sending a prompt that has had only these failures.

    Timeouts do not count, since a slow prompt may yet be answered.
    """
    if sum(failure.rejects_request for failure in failures) >= _HOPELESS_REJECTIONS:
        return True
    errors = [failure for failure in failures if failure.reason in ("http_error", "server_error")]
    return sum(failure.may_be_caused_by_prompt for failure in errors) >= _HOPELESS_ERRORS


def discard_outage_failures(run: Run) -> None:
    """Move the failures after which the server never answered again to `run.resent`.

    They show an outage and are not results, so a resumed run sends those requests again.
    """
    exchanges = [*run.responses, *run.filler]
    last_answered = max(
        (exchange.start or 0 for exchange in exchanges if exchange.error is None), default=-1
    )
    kept, lost = [], []
    for response in run.responses:
        is_unexplained = response.error and not response.error.rejects_request
        if is_unexplained and (response.end or 0) > last_answered:
            lost.append(response)
        else:
            kept.append(response)
    run.responses, run.resent = kept, run.resent + lost


def diverged_failures(responses: Sequence[Response], is_redacted: bool) -> list[Response]:
    """Return the cut-off responses to one prompt that had diverged before they failed.

    One has diverged if it is not a prefix of any complete response or, where none is complete, of
    the longest cut-off one.
    """
    cuts = [
        response
        for response in responses
        if response.error and (response.text or response.reasoning)
    ]
    if is_redacted or not cuts:
        return [cut for cut in cuts if cut.content == PARTED]
    wholes = {
        (response.reasoning, response.text) for response in responses if response.error is None
    }
    if not wholes:
        longest = max(cuts, key=lambda cut: len(cut.reasoning) + len(cut.text))
        wholes = {(longest.reasoning, longest.text)}
    reasonings = {reasoning for reasoning, _ in wholes}

    def has_diverged(cut: Response) -> bool:
        # A cut-off tool call has no closing bracket, and a cut may fall inside a character.
        text = (cut.text.removesuffix(")") if cut.tool_calls else cut.text).rstrip("\ufffd")
        # Until </think> arrives, reasoning with no opening tag reads as text.
        if not any(field.startswith(text) for whole in wholes for field in whole):
            return True
        is_steady = len(reasonings) == 1
        return is_steady and not min(reasonings).startswith(cut.reasoning.rstrip("\ufffd"))

    return [cut for cut in cuts if has_diverged(cut)]
