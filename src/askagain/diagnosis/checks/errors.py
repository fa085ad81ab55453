"""Errors: do requests that succeed alone fail, hang or come back cut under some condition?

The user's own requests are sent a few at once, and any failure that the search meets later is
followed up. The failing traffic is repeated with the same requests alone between, until chance
cannot explain the contrast. A rate limit is no fault, nor is a limit that askagain's own long
inputs meet. Any other failure of one of those is narrowed to the length from which it shows.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, groupby, islice

from askagain.analysis.health.signs import Sign, quotation
from askagain.diagnosis import effort
from askagain.diagnosis.checks.check import (
    NOT_ASKED,
    Examination,
    Fault,
    Outcome,
    alone,
    given_results,
    opening_results,
)
from askagain.diagnosis.checks.narrowing import Finder, ResponseCheck, Sighting
from askagain.diagnosis.checks.questions import PLAIN, answers_to
from askagain.diagnosis.evidence import Result, is_answer
from askagain.diagnosis.factor import conditions_of
from askagain.diagnosis.planner import Steps
from askagain.diagnosis.prober import copies_at
from askagain.diagnosis.speed import lengths_of
from askagain.diagnosis.state import DiagnosisState
from askagain.difference.alignment import generated_text
from askagain.difference.repetition import has_collapsed
from askagain.engines.replies import is_about_the_context, is_rate_limit, was_accepted
from askagain.schema.batches import Purpose, Setup
from askagain.schema.checks import FaultKind, Rule
from askagain.schema.findings import Claim
from askagain.schema.formatting import counted, roughly
from askagain.schema.plan import Prompt
from askagain.schema.response import Failure, Response
from askagain.schema.run import Run
from askagain.stats.betting import contrast_p_value

# The test looks after every batch, so each look must be surer than the diagnosis as a whole.
_ALPHA = 0.005
# Requests that wait their turn take up to K times as long. A hang takes far longer than that.
_QUEUE_ALLOWANCE = 3

Batch = list[Result]


class Errors(ResponseCheck):
    code = "errors"
    needs_text = False

    def send(self, exam: Examination) -> Steps[None]:
        yield from self.narrow(exam)
        k, can_bypass = min(exam.max_k, effort.CHECK_K), exam.state.can_bypass
        if k == 1:
            return
        # Without a way past the cache, a tag keeps the load from changing what is cached.
        is_fresh = not can_bypass and exam.planner.dialect.gives == "text"
        setup = alone(Setup(cap=exam.cap, cache="bypass" if can_bypass else "asis")).but(
            k=k, fresh=is_fresh
        )
        if (yield from self._fails(exam, setup, "screen")):
            yield from self._look_into(exam, setup)

    def follow_up(self, exam: Examination, results: Sequence[Result]) -> Steps[None]:
        yield from super().follow_up(exam, [r for r in results if r.prompt.is_long_input])
        evidence = exam.state.evidence
        examined = {result.setup for result in evidence.checked if result.has_purpose("confirm")}
        if exam.state.memo(self.fault) or len(examined) >= effort.MAX_FAILURES_FOLLOWED:
            return
        for arm, of_the_arm in groupby(results, key=lambda result: result.arm.name):
            batch = list(of_the_arm)
            setup, probe = batch[0].setup, batch[0].probe
            if probe is None or batch[0].side != "tried" or setup.rows:
                continue
            is_plain = setup.company == ("alike",) and not setup.openings
            as_check = alone(setup).but(k=setup.k) if is_plain else setup.but(checks="given")
            background = [e for e in evidence.observed(batch).beside if e.company == "alike"]
            if not any(_failure(exam.state, result) for result in batch):
                # The background load streams, and the measured requests may not.
                lost = [
                    e for e in background if e.arm == arm and e.error and not is_rate_limit(e.error)
                ]
                if not (is_plain and lost):
                    continue
                as_check = as_check.but(stream=True)
            if as_check not in examined:
                under = [] if is_plain else [probe.factor, *probe.only_with]
                yield from self._look_into(exam, as_check, under)
                return

    def retry(self, exam: Examination, fault: Fault, tries: int, earlier: Run) -> Steps[None]:
        setup, probe = fault.shown[0].setup, fault.shown[0].probe
        if fault.shown[0].prompt.is_long_input or not (fault.from_k or (probe and probe.only_with)):
            yield from super().retry(exam, fault, tries, earlier)
            return
        setup, under = (
            setup.but(k=min(setup.k, exam.max_k), checks="given"),
            probe.only_with if probe else [],
        )
        for _ in range(tries):
            if (yield from self._fails(exam, setup, "recheck", under)):
                yield from self._confirm(exam, setup, under)
                return

    def why_not_retried(self, state: DiagnosisState, claim: Claim, tries: int) -> str | None:
        sent = [
            r for r in state.evidence.checked if r.has_purpose("recheck") and r.is_for(Errors.code)
        ]
        if blind_spot := state.evidence.blind_spot(sent):
            return blind_spot.evidence
        return None if sent else "the earlier traffic was not sent again"

    def _look_into(self, exam: Examination, setup: Setup, under: Sequence[str] = ()) -> Steps[None]:
        """Confirm that this traffic fails, and then find the least load at which it does."""
        exam.planner.activity = "finding why requests fail"
        known = len(exam.state.evidence.checked)
        if not (yield from self._confirm(exam, setup, under)):
            return
        errors = [result.response.error for result in exam.state.evidence.checked[known:]]
        if any(error and error.reason == "timeout" for error in errors):
            return
        works, fails = max(len(setup.company), 1), setup.k
        while fails - works > 1:
            smaller = setup.but(k=(works + fails) // 2)
            if (yield from self._confirm(exam, smaller, under, effort.BATCHES_TO_CLEAR_A_LOAD)):
                fails = smaller.k
            else:
                works = smaller.k

    def _confirm(
        self,
        exam: Examination,
        setup: Setup,
        under: Sequence[str],
        patience: int = effort.RARE_FAULT_BATCHES // 2,
    ) -> Steps[bool]:
        """Send the traffic, with requests alone after each failure, until the contrast is clear."""
        dry, is_known = 0, bool(_confirmed(exam.state))
        for _ in range(effort.MAX_FAILING_BATCHES):
            if not (failures := (yield from self._fails(exam, setup, "confirm", under))):
                dry += 1
                if dry >= patience:
                    break
                continue
            # The fewer that fail, the more controls it takes to rule out failures at random.
            dry, controls = 0, 1 if is_known else max(_measured_in(setup) - failures, 1)
            prompts = list(islice(cycle(_answered_prompts(exam)), controls))
            yield from exam.send(self.code, alone(setup).but(fresh=setup.fresh), prompts, "watch")
            if setup in _confirmed(exam.state):
                return True
        return False

    def _fails(
        self, exam: Examination, setup: Setup, purpose: Purpose, under: Sequence[str] = ()
    ) -> Steps[int]:
        """Send one batch of the user's prompts, and return how many of them failed."""
        prompts = list(islice(cycle(_answered_prompts(exam)), _measured_in(setup)))
        if not prompts:
            return 0
        results = yield from exam.send(self.code, setup, prompts, purpose, under=under)
        return sum(bool(_failure(exam.state, result)) for result in results)

    def finder(self, state: DiagnosisState) -> Finder:
        """Find a failure of a request that the server never answers, though it answers others.

        A long input's counts too, unless ordinary requests also fail now and then.
        """
        never = _never_answered(state)
        errors = (result.response.error for result in given_results(state))
        fails_at_random = any(error and _is_the_servers_fault(error) for error in errors)

        def find(result: Result) -> Sign | None:
            if (error := result.response.error) is None:
                return None
            if result.prompt.is_long_input:
                is_excused = fails_at_random or result.has_met_a_limit or error.reason == "connect"
            else:
                is_excused = result.source not in never or not _is_the_servers_fault(error)
            return None if is_excused else Sign("failure", f"failed ({error.label})", error.message)

        return find

    def candidates(self, state: DiagnosisState) -> list[Result]:
        never = _never_answered(state)
        given = (
            result
            for result in given_results(state)
            if result.source in never
            if not (result.response.error and result.response.error.rejects_request)
        )
        long = (r for r in state.evidence.sent if r.prompt.is_long_input and not r.has_met_a_limit)
        return [*given, *long]

    def rule(self, sighting: Sighting) -> Rule:
        return _rule_for(sighting.result)

    def fault(self, state: DiagnosisState) -> Fault | None:
        if confirmed := _confirmed(state):
            return _under_a_condition(state, confirmed[min(confirmed, key=lambda setup: setup.k)])
        if fault := super().fault(state):
            summary = "The server fails on your request, and answers others"
            if (shown := fault.shown[0]).prompt.is_long_input:
                summary = f"Requests{' for a long answer' if shown.has_a_long_answer else ''} fail"
            return replace(fault, summary=summary)
        return _broken_for_good(state)

    def without_a_fault(self, state: DiagnosisState) -> Outcome:
        sent = given_results(state)
        answered = [result for result in sent if is_answer(result.response)]
        if state.run.status == "failed" or not answered:
            return "untested", "The run ended when the server failed." if answered else NOT_ASKED
        if failed := [result for result in sent if _failure(state, result)]:
            return "untested", (
                f"{len(failed):,} of {counted(len(sent), 'request')} failed, and no condition was"
                " confirmed as the cause."
            )
        if rare := self.unconfirmed(state):
            return "untested", rare
        k = max(result.setup.at_once for result in answered)
        load = f"with up to {k:,} at once" if k > 1 else "one at a time"
        errors = [result.response.error for result in sent if result.response.error]
        if slow := sum(error.reason in ("timeout", "connect") for error in errors):
            return (
                "untested",
                f"{counted(slow, 'request')} got no reply in time, and may have queued.",
            )
        excused = f" {len(errors):,} more were turned away, as by a limit." if errors else ""
        return "passed", f"{counted(len(answered), 'request')} were answered, {load}.{excused}"

    def safe_load(self, state: DiagnosisState) -> int | None:
        """Return the most requests to send at once, if plain load has been seen to fail."""
        fault = state.memo(self.fault)
        is_plain = fault and fault.shown and not fault.shown[0].setup.company
        return fault.from_k // 2 if fault and is_plain and fault.from_k else None


def _measured_in(setup: Setup) -> int:
    """Return how many of a batch's requests are the user's. The rest are background load."""
    return copies_at(setup.k) if setup.company else setup.k


def _answered_prompts(exam: Examination) -> list[Prompt]:
    answers = exam.state.memo(_answers_alone)
    return [prompt for prompt in exam.planner.prompts if prompt.id in answers]


def _answers_alone(state: DiagnosisState) -> dict[str, list[Response]]:
    """Return the idle answers to each of the user's prompts that has any."""
    answers: dict[str, list[Response]] = {}
    for result in opening_results(state):
        if is_answer(result.response):
            answers.setdefault(result.source, []).append(result.response)
    return answers


def _never_answered(state: DiagnosisState) -> set[str]:
    """Return the user's prompts that always failed as written, while plain questions did not."""
    if not answers_to(state, PLAIN):
        return set()
    return {result.source for result in opening_results(state)} - state.memo(_answers_alone).keys()


def _is_the_servers_fault(error: Failure) -> bool:
    """Tell a fault from a limit, a refusal of the request, and a client that gave up waiting."""
    is_excused = is_rate_limit(error) or is_about_the_context(error) or was_accepted(error)
    is_about_the_client = error.reason in ("timeout", "too_large", "connect")
    return not (is_excused or is_about_the_client or 400 <= (error.status or 0) < 500)


def _failure(state: DiagnosisState, result: Result) -> str | None:
    """Say how a request that succeeds alone went wrong, to complete "The requests …"."""
    response, setup, error = result.response, result.setup, result.response.error
    idle = state.memo(_answers_alone).get(result.source)
    is_made_long = bool(setup.openings or setup.long_words)
    # A server may cut an answer that has collapsed, and the collapse is then the fault.
    if not idle or response.filtered or setup.kept or setup.without or has_collapsed(response):
        return None
    is_plain_load = setup.k > 1 and set(setup.company) <= {"alike"} and not is_made_long
    if error is None:
        return None if is_made_long else _shortfall(response, idle, setup)
    if error.reason == "timeout":
        queue = _QUEUE_ALLOWANCE * setup.k * max(answer.seconds or 0 for answer in idle)
        return "hung" if (response.seconds or 0) > queue and not is_made_long else None
    # The very same request is accepted alone, so under plain load no refusal of it is right.
    is_refused = error.rejects_request or is_about_the_context(error)
    is_for_the_load = (
        is_plain_load and is_refused and not (is_rate_limit(error) or was_accepted(error))
    )
    return f"failed ({error.label})" if is_for_the_load or _is_the_servers_fault(error) else None


def _shortfall(response: Response, idle: list[Response], setup: Setup) -> str | None:
    """Say that an answer with status 200 is empty or cut, where none is when it is sent alone."""
    if not (generated_text(response) or response.capped or response.completion_tokens) and all(
        generated_text(answer) for answer in idle
    ):
        return "came back empty"
    expected = min(setup.cap or math.inf, *(answer.completion_tokens or 0 for answer in idle))
    is_cut = response.capped and 2 * (response.completion_tokens or math.inf) < expected
    return "were cut short" if is_cut and setup.k > 1 else None


def _batches(state: DiagnosisState) -> dict[Setup, list[Batch]]:
    """Group this check's batches by setup, without the controls that were sent between them."""
    ours = (
        r for r in state.evidence.checked if r.is_for(Errors.code) and not r.has_purpose("watch")
    )
    batches: dict[Setup, list[Batch]] = {}
    for _, results in groupby(ours, key=lambda result: result.probe and result.probe.number):
        batch = list(results)
        batches.setdefault(batch[0].setup, []).append(batch)
    return batches


def _controls(state: DiagnosisState) -> list[Result]:
    """List the same requests when they were sent alone, with nothing done to them."""
    answered = state.memo(_answers_alone)
    between = (
        r for r in state.evidence.checked if r.is_for(Errors.code) and r.has_purpose("watch")
    )
    return [result for result in [*opening_results(state), *between] if result.source in answered]


def _confirmed(state: DiagnosisState) -> dict[Setup, list[Batch]]:
    """Return the traffic that fails far more often than the same requests do alone.

    Once that is shown, and while nothing fails alone, a lower load need only fail twice.
    """
    controls = [bool(_failure(state, result)) for result in _controls(state)]
    confirmed: dict[Setup, list[Batch]] = {}
    for setup, batches in _batches(state).items():
        failures = [[bool(_failure(state, result)) for result in batch] for batch in batches]
        failed, hits, tries = (
            sum(map(any, failures)),
            sum(map(sum, failures)),
            sum(map(len, failures)),
        )
        is_less_of_the_same = any(setup.but(k=known.k) == known for known in confirmed)
        if (is_less_of_the_same and failed > 1 and not any(controls)) or (
            failed >= effort.HITS_TO_SETTLE
            and contrast_p_value(hits, tries, sum(controls), len(controls)) <= _ALPHA
        ):
            confirmed[setup] = batches
    return confirmed


def _under_a_condition(state: DiagnosisState, batches: list[Batch]) -> Fault:
    results, controls = [result for batch in batches for result in batch], _controls(state)
    failed = [result for result in results if _failure(state, result)]
    first, setup = failed[0], failed[0].setup
    error, probe = first.response.error, first.probe
    condition = f"with {setup.k:,} at once"
    if probe and probe.only_with:
        condition = conditions_of(state, probe.only_with, setup)
    evidence = (
        f"{condition[0].upper()}{condition[1:]}, {len(failed):,} of"
        f" {counted(len(results), 'request')} {_failure(state, first)}, against"
        f" {sum(bool(_failure(state, result)) for result in controls):,} of"
        f" {len(controls):,} alone."
    )
    if error and error.message:
        speaker = (
            "The server said" if error.reason in ("http_error", "server_error") else "The cause"
        )
        evidence += f" {speaker}: {quotation(error.message, 200)}"
    alone_tokens = (
        (answer.prompt_tokens or 0) + (answer.completion_tokens or 0)
        for answers in state.memo(_answers_alone).values()
        for answer in answers
    )
    hit_batches = [batch for batch in batches if any(_failure(state, result) for result in batch)]
    return Fault(
        _kind_of(error),
        evidence,
        hit_batches[-1],
        Rule(test="fails", number=_longest_cut(failed)),
        len(hit_batches),
        len(batches),
        from_k=setup.k if setup.k > 1 else None,
        tokens_needed=max(alone_tokens, default=0) * max(setup.k, state.run.server.slots or 0),
        summary=f"Requests that succeed alone fail {condition}",
    )


def _longest_cut(failed: list[Result]) -> int:
    """Return the tokens of the longest answer that was cut short, or 0 if none was."""
    cut = [r.response.completion_tokens or 0 for r in failed if r.response.capped]
    return max(cut, default=0)


def _kind_of(error: Failure | None) -> FaultKind:
    if error and is_about_the_context(error):
        return "overflow"
    return "stream_cut" if error is None or error.reason == "no_finish_reason" else "failure"


def _rule_for(failed: Result) -> Rule:
    """Return the rule for one failure. If that was no refusal, a refusal does not reproduce it."""
    is_a_refusal = failed.response.error and failed.response.error.rejects_request
    return Rule(test="fails", is_no_refusal=failed.prompt.is_long_input and not is_a_refusal)


def _broken_for_good(state: DiagnosisState) -> Fault | None:
    """Find that the server went down at its first load or long input, and stayed down."""
    run = state.run
    if run.status != "failed" or not (run.steps and run.steps[-1].volleys and run.resent):
        return None
    last = max(
        (
            result.response.start or 0
            for result in state.evidence.sent
            if is_answer(result.response)
        ),
        default=None,
    )
    lost = min(
        (r for r in run.resent if (r.end or 0) > (last or 0)),
        key=lambda r: r.end or 0,
        default=None,
    )
    if last is None or lost is None or lost.error is None or is_rate_limit(lost.error):
        return None
    arm = run.arm(lost.arm)
    assert arm.setup
    k = arm.setup.at_once
    earlier = [
        r for r in state.evidence.sent if (r.arm.name, r.response.turn) != (arm.name, lost.turn)
    ]
    prompt = next(prompt for prompt in run.prompts if prompt.id == lost.prompt_id)
    result = Result(lost, prompt, arm, "follow", None)
    afterwards = (
        f"failed ({lost.error.label}), and then failed single requests too:"
        f" {quotation(lost.error.message, 200)} That happened once, so it may be chance."
    )
    if prompt.is_long_input:
        what = f"a prompt of about {roughly(lengths_of(result)[0])} tokens"
        what = what if result.has_a_long_prompt else "a long answer"
        what += f" with {k:,} requests at once" if k > 1 else ""
        return Fault(
            "failure",
            f"It answered {counted(len(earlier), 'request')}. At {what} it {afterwards}",
            [result],
            _rule_for(result),
            from_k=k if k > 1 else None,
            summary=f"The server broke on {what}, and stayed broken",
        )
    if k == 1 or any(result.setup.at_once >= k for result in earlier):
        return None
    return Fault(
        "failure",
        f"It answered {counted(len(earlier), 'request')} at less load. At the first batch of"
        f" {k:,} it {afterwards}",
        [result] * _measured_in(arm.setup),
        Rule(test="fails"),
        from_k=k,
        summary=f"The server broke with {k:,} requests at once, and stayed broken",
    )


ERRORS = Errors()
