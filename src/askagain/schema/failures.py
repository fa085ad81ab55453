"""What failed responses say. Measuring, analysis and redaction must agree on it."""

from collections.abc import Sequence

from askagain.schema.response import Failure, Response
from askagain.schema.run import Run

PARTED = "(parted)"
"""In a redacted run, the content of a cut response that had parted from the whole ones."""

_REJECTIONS = 2
_ERRORS = 3


def is_hopeless(failures: Sequence[Failure]) -> bool:
    """Whether to stop sending a prompt that has had only these. A slow one may yet be answered."""
    if sum(failure.rejects_request for failure in failures) >= _REJECTIONS:
        return True
    errors = [f for f in failures if f.reason in ("http_error", "server_error")]
    return sum(failure.may_be_the_prompts for failure in errors) >= _ERRORS


def take_back_outage(run: Run) -> None:
    """Failures after which the server never answered again are no results, so a resume resends."""
    exchanges = [*run.responses, *run.filler]
    last_answered = max((e.start or 0 for e in exchanges if e.error is None), default=-1)
    kept, lost = [], []
    for response in run.responses:
        is_unexplained = response.error and not response.error.rejects_request
        if is_unexplained and (response.end or 0) > last_answered:
            lost.append(response)
        else:
            kept.append(response)
    run.responses, run.resent = kept, run.resent + lost


def parted_cuts(responses: Sequence[Response], is_redacted: bool) -> list[Response]:
    """Of one prompt's responses, the failed ones that no other response begins like."""
    cuts = [r for r in responses if r.error and (r.text or r.reasoning)]
    if is_redacted or not cuts:
        return [cut for cut in cuts if cut.content == PARTED]
    wholes = {(r.reasoning, r.text) for r in responses if r.error is None}
    if not wholes:
        longest = max(cuts, key=lambda cut: len(cut.reasoning) + len(cut.text))
        wholes = {(longest.reasoning, longest.text)}
    reasonings = {reasoning for reasoning, _ in wholes}

    def has_parted(cut: Response) -> bool:
        # A call that was cut has no end, and a cut may fall inside a character.
        text = (cut.text.removesuffix(")") if cut.tool_calls else cut.text).rstrip("\ufffd")
        # Until </think> arrives, reasoning with no opening tag reads as text.
        if not any(each.startswith(text) for whole in wholes for each in whole):
            return True
        is_steady = len(reasonings) == 1
        return is_steady and not min(reasonings).startswith(cut.reasoning.rstrip("\ufffd"))

    return [cut for cut in cuts if has_parted(cut)]
