"""A lasting change: from some moment on, a request has another answer, and keeps it.

One request can leave a server changed, as by loading an adapter. So the user's first request is
repeated after each of the others, and the reference is asked again between the stages of a search.
A change happens once, so it is an observation and no test.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from askagain.diagnosis import effort
from askagain.diagnosis.detector import Detector, Monitor
from askagain.diagnosis.detectors.first import is_like_a_cold_answer
from askagain.diagnosis.effort import REPEATS_OF_A_CHANGE
from askagain.diagnosis.evidence import Evidence, Result, is_answer
from askagain.diagnosis.factor import factors_named
from askagain.diagnosis.findings import pair_of
from askagain.diagnosis.planner import PlannedBatch, Planner, Steps
from askagain.diagnosis.prober import Hypothesis
from askagain.diagnosis.reference import written_batch, written_setup
from askagain.diagnosis.search import Search
from askagain.diagnosis.state import DiagnosisState, EnginePath
from askagain.diagnosis.triggers import Trigger
from askagain.difference.alignment import generated_text
from askagain.difference.repetition import has_collapsed
from askagain.schema.base import short_digest
from askagain.schema.batches import Purpose, Setup
from askagain.schema.divergence import NO_DIVERGENCE, Divergence
from askagain.schema.findings import Claim, Finding, FixVerdict
from askagain.schema.formatting import counted, listed
from askagain.schema.plan import Prompt
from askagain.schema.response import Response


@dataclass(frozen=True)
class Change:
    """The answers on either side of a lasting change."""

    before: Result
    after: Result
    """It is set against `before`."""
    between: list[Result]
    """What was measured after the last answer as it was."""
    repeats: int
    """How many answers since have been the new one."""


class Lasting(Detector):
    code = "lasting"
    title = "Lasting change"
    phrase = "from one moment on"
    needs_text = False

    def after_the_written_requests(self, planner: Planner, results: list[Result]) -> Steps[None]:
        """Ask the first request again if its last answer was new, to see whether that stays."""
        first = planner.prompts[0]
        texts = [generated_text(result.response) for result in results if result.source == first.id]
        if not first.rows and texts and texts[-1] not in texts[:2]:
            yield from planner.send([written_batch(planner, first)] * (REPEATS_OF_A_CHANGE - 1))

    def after_the_reference(self, planner: Planner, reference: Setup) -> Steps[None]:
        """Ask the written request again if the reference is unlike it, in case it has changed."""
        first = planner.prompts[0]

        def texts_under(setup: Setup) -> list[str]:
            own = (r for r in planner.evidence.results if r.source == first.id and r.setup == setup)
            return [generated_text(result.response) for result in own if is_answer(result.response)]

        written, idle = set(texts_under(written_setup(first))), set(texts_under(reference))
        if first.rows or len(written) != 1 or len(idle) != 1 or min(written).startswith(min(idle)):
            return
        yield from planner.send([written_batch(planner, first)])
        if texts_under(written_setup(first))[-1] not in written:
            yield from planner.send([written_batch(planner, first)] * (REPEATS_OF_A_CHANGE - 1))

    def monitor(self, search: Search) -> Monitor:
        return _ChangeMonitor(search)

    def results_in_doubt(self, state: DiagnosisState) -> Iterable[Result]:
        """Around a change, a response may have been set against an answer from before it."""
        change, found = state.memo(_change_of_the_reference), [cause.code for cause in state.found]
        return [r for r in change.between if not r.is_treatment_of(found)] if change else []

    def conclude(self, state: DiagnosisState) -> Finding:
        change = lasting_change(state)
        if change is None:
            looks = sum(bool(r.probe and r.probe.factor == self.code) for r in state.compared)
            if not looks:
                return self.finding("untested", "The reference was not asked again.")
            return self.finding(
                "not_seen",
                f"Asked again {counted(looks, 'time')}, the reference never changed for good.",
            )
        what = "Answers" if change.after.in_text else "Logprobs"
        is_collapse = has_collapsed(change.after.response)
        summary = f"{what} changed after {_what_came_before(state, change)}, and stayed changed."
        if _may_be_another_rounding(state, change):
            doubt = "It is small, and a prompt cache that keeps another rounding does that too."
            return self.finding("inconclusive", f"{summary} {doubt}")
        return Finding(
            code=self.code,
            status="found",
            summary=summary,
            evidence=f"{summary} The {change.repeats} tries since have all been as new. It happens"
            " once, so this is an observation and no test.",
            reaches_text=change.after.in_text,
            kind="corruption" if is_collapse else "mismatch",
            layer="model" if is_collapse else None,
            size=state.sizes.of_results([change.after]),
            is_in_state=_culprit_of(state, change) is None,
            pair=pair_of(change.after, ("before", "after")) if change.after.in_text else None,
        )

    def trigger(self, state: DiagnosisState) -> Trigger | None:
        change = lasting_change(state)
        if change and (culprit := _culprit_of(state, change)):
            return replace(
                Trigger.observed(self.code, change.after), culprit=culprit, happens_once=True
            )
        return None

    def condition(self, setup: Setup) -> str:
        return "for good, after another of your requests"

    def add_to_claim(self, claim: Claim, finding: Finding, state: DiagnosisState) -> None:
        if change := lasting_change(state):
            sound = change.after.reference or change.before.response
            claim.sound_answer = short_digest(generated_text(sound))

    def spoils_the_reference(self, finding: Finding) -> bool:
        return True

    def recheck_when_absent(
        self, state: DiagnosisState, claim: Claim, now: Finding | None
    ) -> tuple[FixVerdict, str]:
        """Judge by the written requests, which have been sent again in the same order."""
        first = state.run.prompts[0].id
        written = (
            r for r in state.evidence.results if r.arm.role == "written" and r.source == first
        )
        texts = [generated_text(result.response) for result in written]
        if claim.sound_answer not in {short_digest(text) for text in texts}:
            return (
                "undecided",
                "The answer is not the one from before the change. Restart the server first.",
            )
        if len(set(texts[1:])) > 1:
            return "undecided", "The answer varied."
        return (
            "fixed",
            f"The answer held in {len(texts)} tries, before and after the other requests.",
        )


class _ChangeMonitor(Monitor):
    """Asks the reference again. After a change, references are taken afresh, but only once."""

    def __init__(self, search: Search) -> None:
        self._search, self._evidence = search, search.planner.evidence
        self.reference_was_steadied()

    def reference_was_steadied(self) -> None:
        search = self._search
        self._setup, self._prompt = search.reference.but(cap=search.first_cap), search.prompts[0]
        # This is the idle noise when all was last found as before, so a change cannot raise it.
        self._threshold, self._steps_seen = search.state.noise_threshold, 0

    def has_changed(self, *, in_full: bool = False) -> Steps[bool]:
        if self._evidence.steps == self._steps_seen and not in_full:
            return False
        setup, prompt, threshold = self._setup, self._prompt, self._threshold
        if not in_full and self._shows_at_once():
            setup = setup.but(
                cap=min(effort.DRIFT_CHECK_TOKENS, setup.cap or effort.DRIFT_CHECK_TOKENS)
            )
        seen = yield from self._ask(setup, [prompt], "watch", threshold)
        has_changed = (
            bool(seen) and seen[0].divergence > threshold and not self._evidence.has_new_references
        )
        if has_changed:
            seen += yield from self._ask(setup, [prompt] * REPEATS_OF_A_CHANGE, "watch", threshold)
            is_steady = len({generated_text(result.response) for result in seen}) == 1
            has_changed = is_steady and all(result.divergence > threshold for result in seen)
        if has_changed:
            yield from self._ask(setup, [prompt], "rebase", threshold)
        self._threshold, self._steps_seen = self._search.state.noise_threshold, self._evidence.steps
        return has_changed

    def explains(self, outliers: Sequence[Result]) -> Steps[bool]:
        """See whether the first idle outlier was the start of a change, and no noise at all."""
        if not outliers or self._evidence.has_new_references:
            return False
        outlier = outliers[0]
        while (
            count := _answers_since_a_break(self._evidence, outlier)
        ) < effort.REPEATS_AFTER_AN_OUTLIER:
            if not count or not (yield from self._ask(outlier.setup, [outlier.prompt], "watch")):
                return False
        yield from self._ask(outlier.setup, [outlier.prompt], "rebase")
        self._threshold, self._steps_seen = self._search.state.noise_threshold, self._evidence.steps
        return True

    def _shows_at_once(self) -> bool:
        """Tell whether logprobs would show a change early. One in how an answer ends would not."""
        arm = self._search.planner.arm(self._setup)
        references = self._evidence.answers_to(arm.name, self._prompt.id)
        answers = [
            result.response for result in self._evidence.results if result.setup == self._setup
        ]
        return bool(self._setup.logprobs) and all(
            answer.capped for answer in references or answers[:1]
        )

    def _ask(
        self,
        setup: Setup,
        prompts: list[Prompt],
        purpose: Purpose,
        threshold: Divergence = NO_DIVERGENCE,
    ) -> Steps[list[Result]]:
        probe = self._search.prober.probe(
            Hypothesis.of_one_setup(Lasting.code, setup), purpose, threshold
        )
        results = yield from self._search.planner.send(
            [PlannedBatch("anchor", setup, prompts)], probe
        )
        return [result for result in results if is_answer(result.response)]


def lasting_change(state: DiagnosisState) -> Change | None:
    """Return a change of the reference, or one of the written request that no cache explains."""
    if change := state.memo(_change_of_the_reference):
        return change
    change = _change_of_the_written_request(state.evidence)
    if change is None or state.varies_when_idle or state.was_steadied:
        return None
    through_the_cache = (cause for cause in state.causes if cause.engine_path is EnginePath.CACHE)
    may_be_cached = state.may_act(*through_the_cache) or _always_uses_its_cache(state)
    was_cold = is_like_a_cold_answer(state, change.before)
    if was_cold is False or (was_cold is None and not may_be_cached):
        return change
    # A cache may keep another rounding for as long as it keeps the prompt. It cannot make an answer
    # run on past its end.
    responses = change.before.response, change.after.response
    shorter, longer = sorted(map(generated_text, responses), key=len)
    runs_on = responses[0].finish_reason != responses[1].finish_reason and longer.startswith(
        shorter
    )
    return change if runs_on and not was_cold else None


def _always_uses_its_cache(state: DiagnosisState) -> bool:
    return bool(state.run.server.engine) and not state.can_bypass


def _may_be_another_rounding(state: DiagnosisState, change: Change) -> bool:
    """Tell whether other requests may only have left the prompt's start rounded in another way."""
    if state.is_of_vectors or change.after.in_text or not _always_uses_its_cache(state):
        return False
    size = state.sizes.of_results([change.after])
    return state.classify(change.after) == "rounding" and not (size and size.kind == "corruption")


def _change_of_the_reference(state: DiagnosisState) -> Change | None:
    """Return the change that the monitor saw. None if it moved again, since it then only varies."""
    evidence = state.evidence
    watched = evidence.results_of(Lasting.code) if evidence.has_new_references else []
    retaken = next((result for result in watched if result.has_purpose("rebase")), None)
    if retaken is None:
        return None
    later = watched[_index(watched, retaken) :]
    if any(map(_has_moved, later)):
        return None
    earlier = evidence.results[: _index(evidence.results, retaken)]
    repeats = _repeats_of(retaken, earlier)
    changed = list(filter(_has_moved, repeats))[-REPEATS_OF_A_CHANGE - 1 :]
    after = changed[0]
    before = next(result for result in earlier if result.response is after.reference)
    unchanged = [
        r for r in repeats[: _index(repeats, after)] if not r.divergence and r.side != "tried"
    ]
    since = _index(earlier, unchanged[-1] if unchanged else before) + 1
    return Change(before, after, earlier[since:], len(changed) + len(later))


def _change_of_the_written_request(evidence: Evidence) -> Change | None:
    """Return the change where, from some point on, the first request has one answer that is new."""
    written = [r for r in evidence.results if r.arm.role == "written" and is_answer(r.response)]
    own = [
        result for result in written if result.source == written[0].source and not result.setup.rows
    ]
    texts = [generated_text(result.response) for result in own]
    start = texts.index(texts[-1]) if texts else 0
    is_lasting = len(set(texts[start:])) == 1 and len(texts) - start >= REPEATS_OF_A_CHANGE
    if start < 2 or not is_lasting or own[0].response.part != own[-1].response.part:
        return None
    last, new = own[start - 1], own[start]
    between = written[_index(written, last) + 1 : _index(written, new)]
    return Change(own[0], evidence.compared(new, last.response), between, len(own) - start)


def _answers_since_a_break(evidence: Evidence, outlier: Result) -> int:
    """Count the new answers to an outlier's request, if one steady answer gave way to one other."""

    def identity(response: Response) -> Hashable:
        tokens = response.tokens
        return generated_text(response) if outlier.in_text or not tokens else tokens.digest()

    responses = (result.response for result in _repeats_of(outlier, evidence.results))
    runs = [list(run) for _, run in groupby(filter(is_answer, responses), identity)]
    if len(runs) != 2:
        return 0
    # The change may have come after only one reference, which the written request then bears out.
    written = (
        r for r in evidence.results if r.arm.role == "written" and r.source == outlier.source
    )
    as_written = {generated_text(result.response) for result in written}
    was_steady = len(runs[0]) > 1 or (
        outlier.in_text and as_written == {generated_text(runs[0][0])}
    )
    return len(runs[1]) if was_steady else 0


def _culprit_of(state: DiagnosisState, change: Change) -> Result | None:
    """Return the user's request that came just before the change, if only one did."""
    sent = {result.source for result in change.between if result.arm.role == "written"}
    return (
        change.between[0] if len(sent) == 1 and not state.memo(_change_of_the_reference) else None
    )


def _what_came_before(state: DiagnosisState, change: Change) -> str:
    if culprit := _culprit_of(state, change):
        users = [prompt.id for prompt in state.run.prompts if not prompt.own]
        return f"your request {users.index(culprit.prompt.id) + 1}"
    conditions = dict.fromkeys(
        factor.condition(result.setup)
        for result in change.between
        if result.probe and result.side == "tried"
        for factor in factors_named(state, [result.probe.factor])
    )
    if len(conditions) > 2:
        return "some request of this diagnosis"
    return (
        f"requests {listed(list(conditions))}"
        if conditions
        else "askagain's checks or trial requests"
    )


def _repeats_of(result: Result, results: list[Result]) -> list[Result]:
    """List the very same request's results. One with a fresh tag has an answer of its own."""
    return [r for r in results if (r.arm.name, r.prompt.id) == (result.arm.name, result.prompt.id)]


def _has_moved(result: Result) -> bool:
    return result.divergence > (result.probe.floor if result.probe else NO_DIVERGENCE)


def _index(results: list[Result], wanted: Result) -> int:
    return next(index for index, result in enumerate(results) if result is wanted)


LASTING = Lasting()
