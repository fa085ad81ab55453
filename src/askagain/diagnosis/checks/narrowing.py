"""Narrowing a fault that shows in single responses to the field, length or load that triggers it.

The request is first repeated alone, to learn how often it shows the fault. Then one thing at a time
is taken from it. What the fault survives stays out, and the rest are its conditions.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from askagain.analysis.health.signs import Sign
from askagain.diagnosis import effort
from askagain.diagnosis.checks.check import Check, Examination, Fault, alone
from askagain.diagnosis.evidence import Result
from askagain.diagnosis.factor import conditions_of
from askagain.diagnosis.onset import bisect_length, from_this_length
from askagain.diagnosis.planner import Planner, Steps
from askagain.diagnosis.prober import copies_in
from askagain.diagnosis.speed import lengths_of
from askagain.diagnosis.state import DiagnosisState
from askagain.dialects.request_parts import text_length
from askagain.engines.request_fields import ORDINARY, TOOL_FIELDS
from askagain.runner.requests import dialect_of
from askagain.schema.batches import Purpose, Setup
from askagain.schema.checks import Rule
from askagain.schema.findings import Claim
from askagain.schema.formatting import clipped, counted, percent
from askagain.schema.plan import Prompt
from askagain.schema.run import Run
from askagain.stats.betting import tries_to_see

# A sampled model slips now and then. From this share of one request's answers on, it is a fault.
_MIN_SHARE = 0.05
_FIELD_NAME_LENGTH = 40
_LONG = "in a long prompt"

Finder = Callable[[Result], Sign | None]


@dataclass(frozen=True)
class Sighting:
    result: Result
    sign: Sign


class ResponseCheck(Check):
    """A check whose fault shows in a single response, and can be narrowed."""

    def finder(self, state: DiagnosisState) -> Finder:
        """Return the function that finds the fault's sign in one result."""
        raise NotImplementedError

    def candidates(self, state: DiagnosisState) -> list[Result]:
        """List the results that could have shown the fault."""
        raise NotImplementedError

    def rule(self, sighting: Sighting) -> Rule | None:
        """Return the way in which repro.py can see this sign."""
        raise NotImplementedError

    def sightings(self, state: DiagnosisState) -> list[Sighting]:
        """List the results that show the fault, each with its sign."""
        find = self.finder(state)
        signs = ((result, find(result)) for result in self.candidates(state))
        return [Sighting(result, sign) for result, sign in signs if sign]

    def follow_up(self, exam: Examination, results: Sequence[Result]) -> Steps[None]:
        if any(map(self.finder(exam.state), results)):
            yield from self.narrow(exam)

    def retry(self, exam: Examination, fault: Fault, tries: int, earlier: Run) -> Steps[None]:
        like = fault.shown[0]
        prompt = exam.planner.prompt_from(earlier, like.source)
        setup = like.setup.but(checks=like.setup.checks or "given", kept=None, fresh=False)
        yield from self._repeat(exam, setup, prompt, tries, "recheck", effort.HITS_TO_SETTLE)

    def why_not_retried(self, state: DiagnosisState, claim: Claim, tries: int) -> str | None:
        answered = sum(
            result.has_purpose("recheck") and result.is_for(self.code)
            for result in self.candidates(state)
        )
        if claim.at_once > max((result.setup.k for result in state.evidence.checked), default=1):
            return "the earlier load was not tried"
        if 2 * answered > tries:
            return None
        return f"only {answered} of {tries} tries of the earlier request could have shown it"

    def narrow(self, exam: Examination) -> Steps[None]:
        """Repeat the request that showed the fault, and take away all that it does not need."""
        state = exam.state
        sightings = state.memo(self.sightings)
        has_begun = any(
            r.has_purpose("confirm") for r in state.evidence.checked if r.is_for(self.code)
        )
        if not sightings or has_begun:
            return
        exam.planner.activity = f"narrowing {self.title.lower()}"
        seen = min(sightings, key=lambda s: (s.result.setup.checks == "own", s.result.setup.k))
        prompt, setup = exam.planner.prompt(seen.result.source), alone(seen.result.setup)
        setup = setup.but(openings=seen.result.setup.openings if prompt.is_long_input else ())
        # A long input gets load only after it has been answered alone.
        is_sound_alone = prompt.is_long_input and seen.result.setup.k > 1
        tries = 0 if is_sound_alone else (yield from self._measure(exam, setup, prompt))
        probe = seen.result.probe
        if not tries and probe and not seen.result.setup.checks:
            yield from self._repeat_as_seen(exam, seen.result, [probe.factor, *probe.only_with])
        if not tries:
            return
        for change in _changes(exam.planner, seen):
            if (yield from self._repeat(exam, change(setup), prompt, tries, "shrink", 1)):
                setup = change(setup)
        if setup.openings:
            yield from bisect_length(
                setup.openings[0],
                lambda n: self._repeat(exam, setup.but(openings=(n,)), prompt, tries, "shrink", 1),
            )
        for kept in effort.SHORT_PROMPT_CHARACTERS:
            if 2 * kept > text_length(prompt.body):
                break
            if (yield from self._repeat(exam, setup.but(kept=kept), prompt, tries, "shrink", 1)):
                break

    def _repeat_as_seen(self, exam: Examination, seen: Result, codes: Sequence[str]) -> Steps[None]:
        """Repeat it under the factors that it showed under, and find any length that it needs."""
        setup, prompt = seen.setup.but(checks="given"), exam.planner.prompt(seen.source)
        hits = yield from self._repeat(
            exam, setup, prompt, effort.RARE_FAULT_BATCHES, "confirm", 2, codes
        )
        if hits > 1 and seen.has_a_long_prompt:
            yield from bisect_length(
                setup.openings[0],
                lambda n: self._repeat(
                    exam, setup.but(openings=(n,)), prompt, 2, "shrink", 1, codes
                ),
            )

    def _measure(self, exam: Examination, setup: Setup, prompt: Prompt) -> Steps[int]:
        """Learn how often the request shows the fault. Return the tries to see it, or 0 if none."""
        sure, more = effort.TRIES_OF_A_SURE_FAULT, effort.TRIES_OF_A_RARE_FAULT
        more = 2 * sure if prompt.is_long_input else more
        hits = yield from self._repeat(exam, setup, prompt, sure, "confirm", sure)
        if hits == sure:
            return sure - 1
        hits += yield from self._repeat(exam, setup, prompt, more - sure, "confirm", more)
        if hits < 2:
            return 0
        # The rate is only an estimate, so a change is tried as if the fault were rarer.
        return min(
            tries_to_see(0.7 * hits / more, effort.SHRINK_MISS_RATE), effort.MAX_SHRINK_TRIES
        )

    def _repeat(
        self,
        exam: Examination,
        setup: Setup,
        prompt: Prompt,
        tries: int,
        purpose: Purpose,
        enough: int,
        under: Sequence[str] = (),
    ) -> Steps[int]:
        """Send a request so many times, or until it has `enough` hits, and return those."""
        hits, prompts = 0, [prompt] * copies_in(setup)
        for _ in range(tries):
            results = yield from exam.send(self.code, setup, prompts, purpose, under=under)
            hits += (is_hit := any(map(self.finder(exam.state), results)))
            error = results[0].response.error if results and not is_hit else None
            if hits >= enough or (error and error.rejects_request):
                break
        return hits

    def fault(self, state: DiagnosisState) -> Fault | None:
        sightings, candidates = state.memo(self.sightings), self.candidates(state)
        hits, tries = (
            Counter(_traffic(s.result) for s in sightings),
            Counter(map(_traffic, candidates)),
        )
        common = [key for key, count in hits.items() if count >= max(2, _MIN_SHARE * tries[key])]
        own = [s for s in sightings if s.result.setup.checks == "own"]
        if not common and len({s.result.source for s in own}) < 2:
            return None
        confirmed = [
            s for s in sightings if s.result.has_purpose("confirm") and s.result.is_for(self.code)
        ]
        main = (confirmed or [s for s in sightings if _traffic(s.result) in common] or own)[-1]
        key = _traffic(main.result)
        count, total = hits[key], tries[key]
        whose = "one of askagain's questions" if main in own else "your request"
        if main.result.prompt.is_long_input:
            whose = "a long prompt" if main.result.has_a_long_prompt else "a request for a story"
        if not (confirmed or common):
            count, total = len(own), sum(result.setup.checks == "own" for result in candidates)
            whose = "askagain's plain questions"
        share = "" if count == total else f" ({percent(count / total)})"
        smallest, conditions = self._narrowed(state, main, candidates)
        from_tokens = smallest.result.response.prompt_tokens if _LONG in conditions else None
        if smallest.result.has_a_long_prompt:
            from_tokens = lengths_of(smallest.result)[0]
            conditions = [*(c for c in conditions if c != _LONG), from_this_length(from_tokens)]
        return Fault(
            main.sign.kind,
            f"{count:,} of {counted(total, 'response')} to {whose}{share} {main.sign.quoted}.",
            [smallest.result],
            self.rule(smallest),
            count,
            total,
            conditions,
            from_k=main.result.setup.k if main.result.setup.k > 1 else None,
            from_tokens=from_tokens,
        )

    def unconfirmed(self, state: DiagnosisState) -> str | None:
        """Say in a sentence that a sign was seen too seldom to fail the check, if one was."""
        if not (sightings := state.memo(self.sightings)):
            return None
        total = counted(len(self.candidates(state)), "response")
        return f"{len(sightings):,} of {total} {sightings[0].sign.seen}, which is too few to judge."

    def _narrowed(
        self, state: DiagnosisState, main: Sighting, candidates: list[Result]
    ) -> tuple[Sighting, list[str]]:
        """Return the smallest request that showed the fault, and the conditions that it needs."""
        probe, setup = main.result.probe, main.result.setup
        if probe and probe.only_with and setup.checks:
            shorter = (s for s in state.memo(self.sightings) if s.result.has_purpose("shrink"))
            return [main, *shorter][-1], [conditions_of(state, probe.only_with, setup)]
        signs = {id(s.result): s for s in state.memo(self.sightings)}
        shrunk = (r for r in candidates if r.has_purpose("shrink") and r.is_for(self.code))
        smallest, conditions = main, []
        for changed, results in groupby(shrunk, key=lambda result: result.setup):
            hit = next(filter(None, (signs.get(id(result)) for result in results)), None)
            if hit:
                smallest = hit
            else:
                conditions.append(_what_was_taken(smallest.result, changed))
        return smallest, list(dict.fromkeys(conditions))


def is_streamed(state: DiagnosisState, result: Result) -> bool:
    """Tell whether a result's request asked for a stream."""
    return bool(result.parameters.get("stream", dialect_of(state.run).streams_lines))


def _changes(planner: Planner, seen: Sighting) -> Iterator[Callable[[Setup], Setup]]:
    """Yield the ways to take one thing from the request that showed a fault."""
    result, dialect = seen.result, planner.dialect
    if planner.run.can_stream:
        other_way = not is_streamed(planner.state, result)
        yield lambda setup: setup.but(stream=other_way)
    if result.setup.cache == "asis" and planner.state.can_bypass:
        yield lambda setup: setup.but(cache="bypass")
    group = result.arm.group_of(result.source) or result.arm.requests[0]
    fields = dialect.common_form(group.parameters)
    if fields.get("temperature") != 0 and "temperature" not in planner.run.server.refuses:
        yield lambda setup: setup.but(sampling=(("temperature", 0),))
    extra: list[tuple[str, ...]] = [
        (name,) for name in fields if name not in ORDINARY and name not in TOOL_FIELDS
    ]
    if seen.sign.kind == "not_json":
        extra = [names for names in extra if names not in (("response_format",), ("format",))]
    is_about_calls = seen.sign.kind in ("call_as_text", "broken_call")
    if result.prompt.body.get("tools") and not is_about_calls:
        extra.insert(0, TOOL_FIELDS)
    for names in extra[: effort.MAX_FIELDS_NARROWED]:
        yield lambda setup, names=names: setup.but(without=(*setup.without, *names))  # type: ignore[misc]


def _what_was_taken(shown: Result, changed: Setup) -> str:
    """Name the condition that the request had when it showed the fault, and then lacked."""
    before = shown.setup
    if (changed.kept, changed.openings) != (before.kept, before.openings):
        return _LONG
    if changed.without != before.without:
        return f"with {clipped(changed.without[len(before.without)], _FIELD_NAME_LENGTH)}"
    if changed.sampling != before.sampling:
        return "when it samples"
    if changed.cache != before.cache:
        return "with the prompt cache"
    return "when not streamed" if changed.stream else "when streamed"


def _traffic(result: Result) -> tuple[str, Setup]:
    """Return a key that repeats of one request share, whichever stage sent them."""
    return result.source, result.setup.but(checks=None, before=(), cap=None)
