"""Replay one recorded run: match each request to a recorded call, and return that call's reply.

A `Recording` is one run of a trace, and a `Tape` plays it once. Requests are matched by their
outline, which leaves out ids, times and dates. From the step `live_from` on, the real endpoint
answers.
"""

import json
import re
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from http import HTTPStatus
from itertools import chain, islice, product
from typing import Any

from askagain.dialects import dialect_named
from askagain.dialects.neutral import less
from askagain.dialects.request_parts import without_ids
from askagain.errors import InputError
from askagain.option_names import option
from askagain.schema.base import Json, canonical
from askagain.schema.formatting import clipped, counted
from askagain.schema.run import Run
from askagain.schema.text import shared_length
from askagain.schema.traces import Call, RawReply, Replayed
from askagain.secrecy.placeholders import OPENING, PLACEHOLDER
from askagain.secrecy.scrubber import Scrubber, Span
from askagain.tracing.branchings import branchings_of, first_difference, format_path, value_at
from askagain.tracing.calls import body_of
from askagain.tracing.captured import error_reply
from askagain.tracing.masks import A_DATE, A_TIMESTAMP, AN_ID, Masks
from askagain.tracing.outcomes import live_end
from askagain.tracing.raw_replies import with_text_replaced
from askagain.tracing.rebuilt_replies import rebuilt_reply
from askagain.tracing.steps import lined_up

_DELIVERY_FIELDS = ("stream", "stream_options", "background")
_REASONING_TYPES = ("reasoning", "thinking", "redacted_thinking")
_INLINE_REASONING = re.compile(r"\A.*</think>", re.DOTALL)
_CONTEXT_CHARACTERS, _SHOWN_CHARACTERS = 30, 160
_CANDIDATES_COMPARED = 8
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_ID = re.compile(r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|[0-9a-f]{16,64}")

Outline = tuple[str, str]
"""A request's API and its body, without the ids, times and dates that may differ on a replay."""
Masked = tuple[str, str]
"""The kind and the text of an id, a time or a date in a request."""


def as_compared(body: Json) -> Json:
    """Reduce a request to what a replay compares.

    Drop the fields that say how it is served. Of each of the model's turns, keep only its words and
    its tool calls.
    """
    kept = less(body, *_DELIVERY_FIELDS)
    for field in ("messages", "input"):
        if isinstance(turns := kept.get(field), list):
            kept[field] = [turn for original in turns for turn in _compared_turn(original)]
    return kept


def _compared_turn(turn: Any) -> Iterator[Any]:
    """Yield a turn in the form that is compared, or nothing for a model's turn with no content."""
    if not isinstance(turn, dict):
        yield turn
    elif turn.get("role") == "assistant" or turn.get("type") in (
        "function_call",
        *_REASONING_TYPES,
    ):
        yield from (
            [{"role": "assistant", "content": texts}] if (texts := list(_contents_of(turn))) else ()
        )
    else:
        # These point into the model's turns, whose ids are not always kept.
        yield less(turn, "tool_call_id", "call_id")


def _contents_of(part: Any) -> Iterator[str]:
    """Yield the texts, tool names and arguments in a part of a model's turn, without reasoning."""
    if isinstance(part, str):
        yield from filter(None, [_INLINE_REASONING.sub("", part).strip()])
    elif isinstance(part, list):
        yield from (text for item in part for text in _contents_of(item))
    elif isinstance(part, dict) and part.get("type") not in _REASONING_TYPES:
        for key in ("content", "text", "tool_calls", "function", "name"):
            yield from _contents_of(part.get(key))
        if (arguments := part.get("arguments", part.get("input"))) is not None:
            with suppress(TypeError, ValueError, RecursionError):
                arguments = json.loads(arguments or "{}")
            yield canonical(arguments)


@dataclass(frozen=True, eq=False)
class Recorded:
    """One call of the recorded run, with the body of its request."""

    step: int
    """The step's number, from 1. A call that failed has the number of the step after it."""
    call: Call
    body: Json


class Recording:
    """One run of a trace, chosen by its number from 1, and prepared for replay."""

    def __init__(self, trace: Run, number: int, live_from: int | None, ignored: list[str]) -> None:
        if trace.trace is None or trace.redacted:
            raise InputError("Only a trace that is not redacted holds answers to replay.")
        self._trace, self.engine = lined_up(trace), trace.server.engine
        full_trace = self._trace.trace
        assert full_trace
        run = next((run for run in full_trace.runs if run.repeat + 1 == number), None)
        if run is None:
            raise InputError(
                f"That trace has runs 1 to {len(full_trace.runs)}. Fix {option('run')}."
            )
        if live_from is not None and not 1 <= live_from <= len(run.steps):
            steps = counted(len(run.steps), "step")
            raise InputError(f"Run {number} has {steps}. Fix {option('live_from')}.")
        self.run, self.live_from, self.ignored = run, live_from, [*full_trace.ignored, *ignored]
        # A replay may come on another day.
        self.masks = Masks(self.ignored, (AN_ID, A_TIMESTAMP, A_DATE))
        bodies = {prompt.id: prompt.body for prompt in trace.prompts}
        numbers = {id(call): step for step, call in enumerate(run.steps, 1)}
        self.calls: list[Recorded] = []
        step = len(run.steps) + 1
        for call in sorted([*run.steps, *run.failed], key=lambda call: -(call.response.start or 0)):
            step = numbers.get(id(call), step)
            self.calls.append(Recorded(step, call, bodies.get(call.response.prompt_id, {})))
        self.calls.reverse()
        self.dates = _dates_to_expect(self.calls, trace.started_at) if live_from else None
        """The dates that a live replay may send. Any other is a tool result that has changed."""
        self.api = self.calls[0].call.api if self.calls else trace.api or "chat"

    @property
    def replayed(self) -> Replayed:
        """Describe the recorded run, and its end in the sense in which the runs differed."""
        _, deciding = branchings_of(self._trace)
        sense = deciding.follows if deciding else "failure" if self.run.exit_code else "output"
        end = live_end(sense, self.run, self.live_from or 0, self.ignored)
        return Replayed(
            run=self.run.repeat + 1, live_from=self.live_from or 0, sense=sense, end=end
        )


def _dates_to_expect(calls: list[Recorded], started_at: str | None) -> set[str]:
    """Return the recorded dates, and each one moved by as many days as the calendar has since."""
    recorded = {text for call in calls for text in _DATE.findall(json.dumps(call.body))}
    now = datetime.now(UTC)
    then = datetime.fromisoformat(started_at) if started_at else now
    shifts = {now.astimezone(zone).date() - then.astimezone(zone).date() for zone in (UTC, None)}
    expected = set(recorded)
    for text, shift in product(recorded, shifts):
        with suppress(ValueError, OverflowError):
            expected.add((date.fromisoformat(text) + shift).isoformat())
    return expected


class _Unplayed:
    """The recorded calls that have not been asked for yet, indexed so that finding one is quick."""

    def __init__(self) -> None:
        self.calls: dict[Recorded, tuple[Outline, list[Masked]]] = {}
        """Each call's outline and masked values, in the order in which the calls began."""
        self._index: dict[tuple[Outline, Masked | None], OrderedDict[Recorded, None]] = {}

    def add(self, recorded: Recorded, outline: Outline, masked: list[Masked]) -> None:
        """Index a call by its outline, both alone and with each of its masked values."""
        self.calls[recorded] = outline, masked
        for value in (None, *masked):
            self._index.setdefault((outline, value), OrderedDict())[recorded] = None

    def take(self, outline: Outline, masked: list[Masked]) -> Recorded | None:
        """Remove and return the call with this outline that shares the most ids and dates."""
        groups = filter(None, (self._index.get((outline, value)) for value in (None, *masked)))
        # The rarest value that is shared says most about which call is meant.
        candidates = islice(min(groups, key=len, default=()), _CANDIDATES_COMPARED)
        wanted = set(masked)
        recorded = max(
            candidates, key=lambda call: len(wanted.intersection(self.calls[call][1])), default=None
        )
        if recorded:
            for value in {None, *self.calls.pop(recorded)[1]}:
                del self._index[outline, value][recorded]
        return recorded


class Tape:
    """Plays a recording once, and notes where the program departs from it."""

    def __init__(self, recording: Recording, scrubber: Scrubber) -> None:
        self._recording, self._scrubber, self._masks = recording, scrubber, recording.masks
        self._unplayed = _Unplayed()
        live: dict[Recorded, Outline] = {}
        for recorded in recording.calls:
            # The recording may hold in the clear what is known here to be a secret.
            outline = self._outline(recorded.call.api, scrubber.value(recorded.body))
            if recording.live_from is not None and recorded.step >= recording.live_from:
                live[recorded] = outline
            else:
                self._unplayed.add(recorded, outline, self._masked_in(recorded.body))
        self._live_outlines = set(live.values())
        # No live answer can have shaped these requests, so they too must be as recorded.
        first_end = min((call.call.response.end or 0 for call in live), default=0)
        self._first_live = {
            outline: call
            for call, outline in live.items()
            if (call.call.response.start or 0) <= first_end
        }
        self._asked: set[Outline] = set()
        self._is_live = False
        self._first_unknown: Json | None = None
        self._new_ids: dict[str, str] = {}
        self.fault: str | None = None
        """The reason why the replay cannot go on, or None while it can."""

    def reply_to(self, api: str, request: bytes) -> RawReply | None:
        """Return the recorded reply to a request, or None where the real endpoint is to answer."""
        body = self._scrubber.value(self._scrubber.fields(body_of(request)))
        outline, masked = self._outline(api, body), self._masked_in(body)
        self._asked.add(outline)
        recorded = self._unplayed.take(outline, masked)
        if due := recorded or self._first_live.get(outline):
            self.fault = self.fault or self._changed_date(due, masked)
        if recorded is None and not self.fault and self._goes_live(outline, body):
            return None
        self.fault = self.fault or (
            _lack_in(recorded, body) if recorded else self._difference(body)
        )
        if self.fault or recorded is None:
            return error_reply(HTTPStatus.BAD_REQUEST, "askagain has no recorded answer to this")
        self._note_new_ids(self._masked_in(recorded.body), masked)
        reply = _raw_reply(recorded, body) or rebuilt_reply(api, body, recorded.call.response)
        if OPENING in reply.body:
            reply = with_text_replaced(reply, self._secret_spans)
        return with_text_replaced(reply, self._id_spans) if self._new_ids else reply

    def fault_at_the_end(self) -> str | None:
        """Say how the program, which has ended, departed from the recording, if it did."""
        if self.fault or not (due := self._next_due()):
            return self.fault
        if self._first_unknown is not None:
            return self._difference(self._first_unknown)
        # A live answer may end the program before it has sent a parallel call.
        if self._is_live and due not in self._unplayed.calls:
            return None
        return f"The program ended before step {due.step} of the recorded run."

    def _goes_live(self, outline: Outline, body: Json) -> bool:
        """Decide whether the real endpoint is to answer a request that has no recorded reply."""
        if outline in (self._live_outlines if self._is_live else self._first_live):
            self._is_live = True
            return True
        if self._is_live and not self._unplayed.calls:
            self._first_unknown = self._first_unknown or body
            return True
        return False

    def _changed_date(self, due: Recorded, masked: list[Masked]) -> str | None:
        """Say which date of a request no clock accounts for, if a verdict is to rest on it."""
        if (expected := self._recording.dates) is None:
            return None
        sent = (
            day
            for kind, text in masked
            if kind in (A_DATE, A_TIMESTAMP)
            for day in _DATE.findall(text)
        )
        if day := next((day for day in sent if day not in expected), None):
            return (
                f"At step {due.step} the program sent the date {day}, which the recorded run did"
                f" not, and which has not moved with the calendar. If that is harmless, name it"
                f" with {option('ignore')}."
            )
        return None

    def _next_due(self) -> Recorded | None:
        """Find the first recorded call that must still come. A retry need not come as often."""
        unplayed = (
            recorded
            for recorded, (outline, _) in self._unplayed.calls.items()
            if not (recorded.call.response.error and outline in self._asked)
        )
        live = (call for outline, call in self._first_live.items() if outline not in self._asked)
        return next(chain(unplayed, live), None)

    def _outline(self, api: str, body: Json) -> Outline:
        return api, self._masks.request(as_compared(body))

    def _masked_in(self, body: Json) -> list[Masked]:
        return self._masks.found_in(json.dumps(without_ids(as_compared(body))))

    def _note_new_ids(self, recorded: list[Masked], sent: list[Masked]) -> None:
        """Note the ids that the program made up anew this time, since the answers must use them."""
        if len(recorded) == len(sent):
            for (kind, old), (_, new) in zip(recorded, sent, strict=True):
                if kind == AN_ID and old != new:
                    self._new_ids[old] = new

    def _id_spans(self, text: str) -> list[Span]:
        """Find the recorded ids in a text, each with the new id that replaces it."""
        matches = (match for match in _ID.finditer(text) if match[0] in self._new_ids)
        return [(*match.span(), self._new_ids[match[0]]) for match in matches]

    def _secret_spans(self, text: str) -> list[Span]:
        """Find the placeholders in a text, each with its secret where that is known."""
        return [
            (*match.span(), self._scrubber.unhidden(match[0]))
            for match in PLACEHOLDER.finditer(text)
        ]

    def _difference(self, body: Json) -> str:
        """Say how a request differs from the recorded one that was due."""
        if (due := self._next_due()) is None:
            steps = counted(len(self._recording.run.steps), "step")
            return f"The program made a further call, after the {steps} of the recorded run."
        bodies = map(as_compared, (due.body, body))
        recorded, current = (self._masks.value(without_ids(request)) for request in bodies)
        path, _ = first_difference(recorded, current)
        values = (value_at(request, path) for request in (recorded, current))
        texts = [value if isinstance(value, str) else json.dumps(value) for value in values]
        start = max(shared_length(texts) - _CONTEXT_CHARACTERS, 0)
        was, sent = (
            json.dumps(clipped(text[start:], _SHOWN_CHARACTERS), ensure_ascii=False)
            for text in texts
        )
        return (
            f"At step {due.step} the program sent another request. In"
            f" {format_path(path) or 'its route'}, the recorded run has {was} and this one {sent}."
            f" If that is harmless, name it with {option('ignore')}."
        )


def _raw_reply(recorded: Recorded, request: Json) -> RawReply | None:
    """Return the provider's own reply, unless it is a stream and none is wanted, or the reverse."""
    streams_by_default = dialect_named(recorded.call.api).streams_lines
    was_streamed, is_streamed = (
        bool(body.get("stream", streams_by_default)) for body in (recorded.body, request)
    )
    return recorded.call.reply if was_streamed == is_streamed else None


def _lack_in(recorded: Recorded, request: Json) -> str | None:
    """Say what a reply that has to be rebuilt would lack, if anything."""
    if _raw_reply(recorded, request):
        return None
    call, response = recorded.call, recorded.call.response
    has_items = response.rows or response.vectors or response.error
    used_server_tools = any(
        tool_call.name.endswith("_search_call") for tool_call in response.tool_calls
    )
    if not recorded.body:
        lack = "the request"
    elif not has_items and dialect_named(call.api).item_count(recorded.body) > 1:
        lack = "the choices after the first"
    elif used_server_tools:
        lack = "what the server's own tools gave"
    else:
        return None
    return f"The trace holds too little to replay step {recorded.step}: it lacks {lack}."
