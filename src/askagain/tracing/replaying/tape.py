"""One recorded run, which answers each request that is one of its own."""

import json
from dataclasses import dataclass
from http import HTTPStatus

from askagain.dialects import dialect_named
from askagain.dialects.call_ids import without_ids
from askagain.errors import InputError
from askagain.option_names import option
from askagain.schema.base import Json
from askagain.schema.formatting import clipped, counted
from askagain.schema.response import Response
from askagain.schema.run import Run
from askagain.schema.sequences import shared_length
from askagain.schema.traces import Call, Replayed
from askagain.secrecy.scrubber import Scrubber
from askagain.tracing.branchings import branchings_of
from askagain.tracing.calls import body_of
from askagain.tracing.endings import live_end
from askagain.tracing.harmless import A_DATE, A_TIMESTAMP, AN_ID, Masks
from askagain.tracing.older_traces import lined_up
from askagain.tracing.relay import Canned
from askagain.tracing.replaying.echoes import as_compared
from askagain.tracing.replaying.replies import error_reply, reply_of
from askagain.tracing.splits import first_difference, place_text, value_at

_BEFORE_A_DIFFERENCE, _SHOWN = 30, 160


@dataclass(frozen=True)
class Recorded:
    step: int
    """Counted from 1. A call that failed has the number of the step after it."""
    call: Call
    body: Json


class Recording:
    def __init__(self, trace: Run, number: int, live_from: int | None, ignored: list[str]) -> None:
        if trace.trace is None or trace.redacted:
            raise InputError("Only a trace that is not redacted holds answers to replay.")
        whole = lined_up(trace).trace
        assert whole
        run = next((each for each in whole.runs if each.repeat + 1 == number), None)
        if run is None:
            raise InputError(f"That trace has runs 1 to {len(whole.runs)}. Mend {option('run')}.")
        if live_from is not None and not 1 <= live_from <= len(run.steps):
            steps = counted(len(run.steps), "step")
            raise InputError(f"Run {number} has {steps}. Mend {option('live_from')}.")
        self.run, self.live_from, self.ignored = run, live_from, [*whole.ignored, *ignored]
        # A replay may come on another day.
        self.masks = Masks(self.ignored, (AN_ID, A_TIMESTAMP, A_DATE))
        self._trace, self.engine = lined_up(trace), trace.server.engine
        bodies = {prompt.id: prompt.body for prompt in trace.prompts}
        numbers = {id(call): step for step, call in enumerate(run.steps, 1)}
        self.calls: list[Recorded] = []
        step = len(run.steps) + 1
        for call in sorted([*run.steps, *run.failed], key=lambda c: -(c.response.start or 0)):
            step = numbers.get(id(call), step)
            self.calls.insert(0, Recorded(step, call, bodies.get(call.response.prompt_id, {})))
        self.api = self.calls[0].call.api if self.calls else trace.api or "chat"

    @property
    def replayed(self) -> Replayed:
        """Its end is taken in the sense in which the trace's runs differed."""
        _, deciding = branchings_of(self._trace)
        sense = deciding.follows if deciding else "failure" if self.run.exit_code else "output"
        end = live_end(sense, self.run, self.live_from or 0, self.ignored)
        return Replayed(
            run=self.run.repeat + 1, live_from=self.live_from or 0, sense=sense, end=end
        )


class Tape:
    """It plays a recording once."""

    def __init__(self, recording: Recording, scrubber: Scrubber) -> None:
        self._recording, self._scrubber, self._masks = recording, scrubber, recording.masks
        until = recording.live_from
        self.left = [each for each in recording.calls if until is None or each.step < until]
        self._live = {self._key(e.call.api, e.body) for e in recording.calls[len(self.left) :]}
        self._keys = {id(each): self._key(each.call.api, each.body) for each in self.left}
        self._renamed: dict[str, str] = {}
        self.stop: str | None = None
        """Why it could not go on."""

    def reply_to(self, api: str, request: bytes) -> Canned | None:
        """None where the real endpoint is to answer."""
        body = self._scrubber.value(self._scrubber.fields(body_of(request)))
        key = self._key(api, body)
        alike = [each for each in self.left if self._keys[id(each)] == key]
        recorded = max(alike, key=lambda each: self._likeness(each.body, body), default=None)
        is_live = self._recording.live_from is not None and (not self.left or key in self._live)
        if recorded is None and is_live and not self.stop:
            return None
        self.stop = self.stop or (_lack_in(recorded) if recorded else self._difference(body))
        if self.stop or recorded is None:
            return error_reply(HTTPStatus.BAD_REQUEST, "askagain has no recorded answer to this")
        self.left = [each for each in self.left if each is not recorded]
        self._note_new_names(recorded.body, body)
        response = self._scrubber.as_it_came(recorded.call.response)
        return reply_of(api, body, self._with_new_names(response))

    def _key(self, api: str, body: Json) -> tuple[str, str]:
        return api, self._masks.request(as_compared(body))

    def _likeness(self, recorded: Json, body: Json) -> int:
        """Of calls that differ only in ids or dates, the one with the same ones is meant."""
        return len(set(self._masked_in(recorded)) & set(self._masked_in(body)))

    def _masked_in(self, body: Json) -> list[tuple[str, str]]:
        return self._masks.found_in(json.dumps(without_ids(as_compared(body))))

    def _note_new_names(self, recorded: Json, body: Json) -> None:
        """The program may have made up other ids this time, which the answers must use."""
        then, now = self._masked_in(recorded), self._masked_in(body)
        if len(then) == len(now):
            pairs = zip(then, now, strict=True)
            self._renamed |= {a: b for (kind, a), (_, b) in pairs if kind == AN_ID and a != b}

    def _with_new_names(self, response: Response) -> Response:
        def renamed(text: str) -> str:
            for old, new in self._renamed.items():
                text = text.replace(old, new)
            return text

        calls = (
            c.model_copy(update={"arguments": renamed(c.arguments)}) for c in response.tool_calls
        )
        changes = {"content": renamed(response.content), "tool_calls": tuple(calls)}
        return response.model_copy(update=changes)

    def _difference(self, body: Json) -> str:
        if not self.left:
            steps = counted(len(self._recording.run.steps), "step")
            return f"The program made a further call, after the {steps} of the recorded run."
        bodies = map(as_compared, (self.left[0].body, body))
        then, now = (self._masks.value(without_ids(each)) for each in bodies)
        place, _ = first_difference(then, now)
        values = (value_at(each, place) for each in (then, now))
        texts = [each if isinstance(each, str) else json.dumps(each) for each in values]
        start = max(shared_length(texts) - _BEFORE_A_DIFFERENCE, 0)
        was, sent = (
            json.dumps(clipped(text[start:], _SHOWN), ensure_ascii=False) for text in texts
        )
        return (
            f"At step {self.left[0].step} the program sent another request. In"
            f" {place_text(place) or 'its route'}, the recorded run has {was} and this one {sent}."
            f" If that is harmless, name it with {option('ignore')}."
        )


def _lack_in(recorded: Recorded) -> str | None:
    call, response = recorded.call, recorded.call.response
    has_items = response.rows or response.vectors or response.error
    is_the_servers = any(each.name.endswith("_search_call") for each in response.tool_calls)
    if not recorded.body:
        lack = "the request"
    elif not has_items and dialect_named(call.api).item_count(recorded.body) > 1:
        lack = "the choices after the first"
    elif is_the_servers:
        lack = "what the server's own tools gave"
    else:
        return None
    return f"The trace holds too little to replay step {recorded.step}: it lacks {lack}."
