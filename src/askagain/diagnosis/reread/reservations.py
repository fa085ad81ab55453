"""What keeps a rereading from accusing an answer, or from passing it, whatever its figures say."""

from askagain.diagnosis.reread.answer_file import FENCED
from askagain.difference.alignment import (
    is_end_marker,
    is_marker,
    is_spelled_by_its_tokens,
    said_by,
)
from askagain.difference.margins import NEAR_TIE_NATS
from askagain.difference.requests import samples
from askagain.schema.formatting import counted
from askagain.schema.plan import CAP_FIELDS, RequestGroup
from askagain.schema.readings import Continuation, Reading
from askagain.schema.response import Response

# A text may be split into a few tokens fewer than the model generated.
_SHARE_OF_THE_CAP = 0.95


def why_not_comparable(
    answer: Response, reading: Reading | None, own: Response | None
) -> str | None:
    """Say why the server's reading is not of this answer after this prompt, if it is not.

    `own` is the server's own answer to the same request. The result completes "It could not be
    read:".
    """
    counted_now = reading.prompt_tokens if reading and reading.way else own and own.prompt_tokens
    if answer.prompt_tokens and counted_now and answer.prompt_tokens != counted_now:
        return (
            f"its reply counts {counted(answer.prompt_tokens, 'prompt token')} and this server"
            f" {counted_now:,}, so the request, the chat template or the tokenizer is another"
        )
    if reading is None or reading.positions[:1] != [0] or not (top := reading.tokens.top[0]):
        return None
    first_choice, first_token = top[0][0], reading.tokens.text[0]
    if first_token == first_choice:
        return None
    if is_marker(first_choice) and not is_end_marker(first_choice):
        return "this model reasons first. Give its whole reply, with logprobs"
    is_plain_text = answer.finish_reason is None and not answer.tokens
    if is_plain_text and FENCED.fullmatch(answer.content) and first_token not in dict(top):
        return (
            "it stands in a Markdown fence, which the server would not have begun with. If the"
            " fence was added when it was saved, take it off. If not, give the whole reply"
        )
    return None


def why_not_passed(
    answer: Response, reading: Reading | None, own: Response | None, request: RequestGroup
) -> str | None:
    """Say in a sentence why an answer whose tokens all agree still cannot be passed."""
    stop = request.flat().get("stop")
    stops = [s for s in (stop if isinstance(stop, list) else [stop]) if isinstance(s, str) and s]
    if not is_spelled_by_its_tokens(answer, stops):
        return "But its text is not what its logprobs spell, so something changed it afterwards."
    if reading and reading.way:
        continuation, length = reading.continuation, reading.positions[-1] + 1
    else:
        continuation, length = (
            _rest_of(own, answer),
            len(answer.tokens.text if answer.tokens else ""),
        )
    cap = request.cap if set(request.added).isdisjoint(CAP_FIELDS) else None
    if continuation is None or (
        cap and (answer.completion_tokens or length) >= _SHARE_OF_THE_CAP * cap
    ):
        return None
    if continuation.has_ended is None:
        return "But whether the server would have ended there could not be read."
    if _could_end(continuation, stops, is_sampled=samples(request.flat())):
        return None
    return (
        f"But the server would have gone on after token {length:,}. A token cap or a stop string"
        " that the request does not show may explain the cut."
    )


def _rest_of(own: Response | None, answer: Response) -> Continuation | None:
    """Return what the server's own answer has beyond the given one, if it begins with that."""
    if own is None or not said_by(own).startswith(said_by(answer)):
        return None
    rest = said_by(own).removeprefix(said_by(answer))
    return Continuation(text=rest, has_ended=None if own.capped and not rest else not own.capped)


def _could_end(continuation: Continuation, stops: list[str], *, is_sampled: bool) -> bool:
    text, top = continuation.text, continuation.top
    if continuation.has_ended and not text.strip():
        return True
    for rest in filter(None, (text, text.lstrip())):
        if any(rest.startswith(stop) or stop.startswith(rest) for stop in stops):
            return True
    endings = (logprob for token, logprob in top if is_end_marker(token))
    return any(is_sampled or top[0][1] - logprob <= NEAR_TIE_NATS for logprob in endings)
