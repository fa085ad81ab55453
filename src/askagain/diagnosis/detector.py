"""What a diagnosis asks of each possible cause: what to send, what to conclude, and how to recheck.

A detector looks for one thing, such as a response cache or an ignored seed, in a way of its own.
Subclass `Detector` in one file of `detectors/`, and list it in `registry.py`. Only `code`, `title`
and `conclude` are required, since every other method has a default that does nothing. A cause that
can be turned on and off is a `Factor`, which gets its screen and its test for free.
"""

from collections.abc import Iterable, Sequence

from askagain.diagnosis import effort
from askagain.diagnosis.evidence import ProbeResults, Result
from askagain.diagnosis.onset import from_this_length
from askagain.diagnosis.planner import Planner, Steps
from askagain.diagnosis.search import Search
from askagain.diagnosis.state import Cause, DiagnosisState
from askagain.diagnosis.triggers import Trigger
from askagain.difference.gaps import Series
from askagain.difference.size_words import gap_text, in_brief
from askagain.engines.catalogue import GENERAL_ADVICE, HOSTED_ADVICE, Engine, engine_named
from askagain.engines.settings import advised_setting
from askagain.schema.batches import Setup
from askagain.schema.findings import Claim, Finding, FindingStatus, FixVerdict, Layer, Recheck
from askagain.schema.formatting import counted, percent
from askagain.schema.report import Report
from askagain.schema.sizes import Size, SizeKind
from askagain.stats.intervals import share_at_least, share_at_most

_LEAK = (
    "This is a bug in the server, and a risk to privacy: let no two users share it until it is"
    " fixed. Report it with issue.md and repro.py."
)
_CORRUPTION = (
    "This is a bug in the server, not rounding, so batch invariance will not fix it. Report it"
    " with issue.md and repro.py."
)
_BEYOND_ROUNDING = (
    "Unless a lossy setting explains it, this is a bug in the server. Batch invariance only removes"
    " rounding, and will not fix it. Report it with issue.md and repro.py."
)
_BY_LAYER: dict[Layer | None, str] = {
    "sampler": "This is a bug in the server's sampler: the model gave the same odds, and the seed"
    " drew another token. Batch invariance will not fix it. Report it with issue.md and repro.py."
    " Until then, send temperature 0, or hold so few tokens at once that none is preempted.",
    "parser": "This is a bug in the server's parser: the model generated the same, and the message"
    " is another. Batch invariance will not fix it. Report it with issue.md and repro.py.",
}
_VERDICT_BY_SIZE: dict[SizeKind, FixVerdict] = {
    "rounding": "fixed",
    "corruption": "not_fixed",
    "unknown": "undecided",
}


class Monitor:
    """Watches the reference while factors are tried. Each search has monitors of its own."""

    def has_changed(self, *, in_full: bool = False) -> Steps[bool]:
        """Look between two stages, and tell whether the search must begin again."""
        yield from ()
        return False

    def explains(self, outliers: Sequence[Result]) -> Steps[bool]:
        """Look into idle responses that diverged, and tell whether the search must begin again."""
        yield from ()
        return False

    def reference_was_steadied(self) -> None:
        """Go on with the search's new reference setup."""


class Detector(Cause):
    """One possible cause. Its methods are in the order in which a diagnosis calls them."""

    phrase: str | None = None
    """Completes "Answers vary …". None if it makes no answer vary."""
    aside: str | None = None
    """A sentence that the verdict adds where it is found and `phrase` does not tell of it."""
    verdict: str | None = None
    """The sentence that leads the verdict, for a cause that is around the engine and not in it."""
    tried_as: str | None = None
    """Its name in a list of what was tried, where its title would not read well."""
    is_only_a_note = False
    """It is reported, but it is no fault, and it is what some fixes are."""
    is_news_when_absent = True
    """A summary lists it among what was not seen or not tried."""
    needs_text = True
    """It means nothing to embeddings or to rerank."""
    shows_only_with: tuple[Cause, ...] = ()
    """The factors that `--only` must also try for it to show."""
    is_worked_around = False
    """Its general advice also helps where it is a bug."""
    has_a_launch_setting = True
    """False where it is in the request, is around the engine, or happens only once."""
    hides_the_engine = False
    """Where it stops the search, nothing at all is known of the engine."""
    is_rechecked_by_its_trigger = True
    """False where `retry` sends all that the check of a fix needs."""
    is_fixed_when_not_seen = False
    """It is observed, so `not_seen` in the check of a fix is evidence enough."""
    fix_changes_idle_answers = False
    """A fix is expected to move idle logprobs beyond rounding, which is then no other model."""
    fix_changes_the_weights = False
    """A fix may leave other weights than the earlier diagnosis saw, with the same model."""

    # What it sends.

    def is_wanted(self, search: Search) -> bool:
        return (search.generates or not self.needs_text) and search.is_selected(self)

    def after_the_written_requests(self, planner: Planner, results: list[Result]) -> Steps[None]:
        """Send more, straight after the user's requests were repeated as written."""
        yield from ()

    def after_the_checks(self, planner: Planner) -> Steps[None]:
        """Send more, once it is known whether the server works."""
        yield from ()

    def after_the_reference(self, planner: Planner, reference: Setup) -> Steps[None]:
        """Send more, straight after the first idle answers."""
        yield from ()

    def monitor(self, search: Search) -> Monitor | None:
        """Return what is to watch the reference while factors are tried."""
        return None

    def investigate(self, search: Search) -> Steps[None]:
        """Send requests of its own, once the factors have been tried."""
        yield from ()

    def measure(self, search: Search) -> Steps[None]:
        """Send more to learn how large its difference is."""
        yield from ()

    def rehearse(self, search: Search) -> Steps[None]:
        """Send the traffic that repro.py would, to learn how often that shows it."""
        yield from ()

    # What it concludes.

    def is_reported(self, state: DiagnosisState) -> bool:
        return not (self.needs_text and state.is_of_vectors)

    def conclude(self, state: DiagnosisState) -> Finding:
        """Write its finding from the evidence alone."""
        raise NotImplementedError

    def revise(self, findings: dict[str, Finding], state: DiagnosisState) -> None:
        """Change findings, which are listed by code, once every cause has written its own."""

    def concludes_when_untestable(self, state: DiagnosisState) -> bool:
        """Tell whether it has a finding even where no factor could be tested."""
        return False

    def finding(self, status: FindingStatus, evidence: str) -> Finding:
        """Make a finding with no more than a status and a sentence."""
        summary = evidence if status == "found" else ""
        return Finding(code=self.code, status=status, evidence=evidence, summary=summary)

    def observations(self, state: DiagnosisState) -> Iterable[Result]:
        """List comparisons of its own that count towards the symptom."""
        return ()

    def limits(self, state: DiagnosisState) -> Iterable[str]:
        """List what the search did not try of it, each as a phrase."""
        return ()

    def is_redundant(self, report: Report) -> bool:
        """Tell whether its finding is only another's effect, which a summary leaves out."""
        return False

    def trigger(self, state: DiagnosisState) -> Trigger | None:
        """Return the traffic that shows it, where no test gives that."""
        return None

    def reproduced_as(self, state: DiagnosisState) -> str:
        """Return the code of the trigger that repro.py sends for it."""
        return self.code

    def condition(self, setup: Setup) -> str:
        return self.phrase or self.title.lower()

    def phrase_for(self, finding: Finding) -> str | None:
        """Complete "Answers vary …" for one finding, with the length from which it shows."""
        stretch = finding.size.stretch if finding.size and finding.kind == "corruption" else None
        if self.phrase and finding.from_tokens:
            return f"{self.phrase}, {from_this_length(finding.from_tokens)}"
        if self.phrase and stretch and stretch.begins_at > effort.DEFAULT_CAP:
            return f"{self.phrase}, from about token {stretch.begins_at:,} of an answer"
        return self.phrase

    def verdict_on(self, finding: Finding) -> str | None:
        """Return the sentence that leads the verdict for this finding, if it has one."""
        return self.verdict

    def gist(self, finding: Finding) -> str:
        """Sum a finding up in a sentence. One that release 0.1 stored has no summary of its own."""
        if finding.summary or not self.phrase:
            return finding.summary or finding.evidence
        return (
            f"{'Logprobs move' if finding.reaches_text is False else 'Answers vary'} {self.phrase}."
        )

    # What it advises.

    @property
    def advice_code(self) -> str:
        """Return the code under which the engines' tables list what helps against it."""
        return self.code

    def general_advice(self, finding: Finding, state: DiagnosisState) -> str:
        """Say what anyone can do, with no access to the server."""
        return GENERAL_ADVICE.get(self.code, "Report it with issue.md.")

    def advise(self, finding: Finding, state: DiagnosisState) -> None:
        """Fill in the advice of a finding that was found, and the engine's setting if one helps."""
        if finding.kind == "leak":
            finding.advice = _LEAK
        elif finding.kind == "corruption":
            finding.advice = self._advice_on_a_bug(finding, state)
        else:
            self.advise_on_no_bug(finding, state)

    def advise_on_no_bug(self, finding: Finding, state: DiagnosisState) -> None:
        """Advise on a finding that is no leak and no corruption."""
        engine, code = engine_of(state), self.advice_code
        for_its_owner = engine.advice_by_api.get(
            (code, state.run.api or ""), engine.advice.get(code)
        )
        for_a_customer = HOSTED_ADVICE.get(code) if state.run.server.is_hosted else None
        finding.advice = for_its_owner or for_a_customer or self.general_advice(finding, state)
        finding.setting = advised_setting(engine.name, code)

    def _advice_on_a_bug(self, finding: Finding, state: DiagnosisState) -> str:
        if finding.layer in _BY_LAYER:
            treatments = state.treatments_of([self.code, *finding.only_with])
            is_about_streaming = any(result.setup.stream is not None for result in treatments)
            until_then = " Until then, do not stream these requests." if is_about_streaming else ""
            return _BY_LAYER[finding.layer] + until_then
        is_by_size = finding.size and finding.size.kind == "corruption" and not state.has_collapsed
        advice = _BEYOND_ROUNDING if is_by_size else _CORRUPTION
        if workaround := engine_of(state).workarounds.get(self.advice_code):
            return f"{advice} Until then, {workaround}."
        if self.is_worked_around and not state.run.server.is_hosted:
            return f"{advice} Until then: {self.general_advice(finding, state)}"
        return advice

    # How it checks a fix. A claim is what the check keeps of an earlier finding.

    def add_to_claim(self, claim: Claim, finding: Finding, state: DiagnosisState) -> None:
        """Keep whatever else of the earlier diagnosis its recheck needs."""

    def spoils_the_reference(self, finding: Finding) -> bool:
        """Tell whether the earlier idle answers were at fault, and so identify no model."""
        return False

    def retry(self, search: Search, claim: Claim, before: DiagnosisState) -> Steps[None]:
        """Send what its recheck needs beside its trigger. `before` is the earlier diagnosis."""
        yield from ()

    def recheck(self, state: DiagnosisState, claim: Claim, now: Finding | None) -> Recheck:
        """Say whether it is fixed. `now` is its finding in the run that checks the fix."""
        if by_tries := self.recheck_by_tries(state, claim):
            return by_tries
        if now and now.status == "found":
            return Recheck(code=claim.code, verdict="not_fixed", evidence=now.summary)
        verdict, evidence = self.recheck_when_absent(state, claim, now)
        return Recheck(code=claim.code, verdict=verdict, evidence=evidence)

    def recheck_when_absent(
        self, state: DiagnosisState, claim: Claim, now: Finding | None
    ) -> tuple[FixVerdict, str]:
        """Give the verdict and its evidence where it was not repeated by tries, nor found."""
        if now and now.status == "not_seen" and self.is_fixed_when_not_seen:
            return "fixed", now.evidence
        return "undecided", "It could not be tried again."

    def mark_as_still_there(
        self, finding: Finding, recheck: Recheck, state: DiagnosisState
    ) -> None:
        """Turn its finding in the check of a fix into `found`, since its recheck has shown it."""
        finding.status, finding.evidence, finding.blind_spot = "found", recheck.evidence, None

    def is_turned_off(self, state: DiagnosisState, treatments: Sequence[Result]) -> bool:
        """Tell whether the faulty path is seen to be out of use, so that no state can return."""
        return False

    def recheck_by_tries(self, state: DiagnosisState, claim: Claim) -> Recheck | None:
        """Judge by how often its trigger shows it now, if that was sent again."""
        probes = (probe for probe in state.evidence.probes.values() if claim.code in probe.codes)
        retried = next((probe for probe in probes if probe.probe.purpose == "recheck"), None)
        return _by_tries(claim, retried) if retried else None


def engine_of(state: DiagnosisState) -> Engine:
    """Return the server's engine. An unknown one may be anyone's, so it has no flags to advise."""
    return engine_named(state.run.server.engine) or Engine("unknown")


def tries_to_clear(claim: Claim) -> int:
    """Return how many clean tries show that it is rarer than it was, beyond the doubt in both."""
    possible = range(effort.MIN_RECHECK_TRIES, effort.MAX_RECHECK_TRIES)
    enough = (tries for tries in possible if share_at_most(0, tries) < _min_rate_before(claim))
    return next(enough, effort.MAX_RECHECK_TRIES) * (3 if claim.varied_alone else 1)


def long_answers_to_clear(claim: Claim | None) -> int:
    """Return how many long answers must be read again to clear what only a rereading showed."""
    if claim is None:
        return 1
    is_sure = claim.hits == claim.tries
    return effort.LONG_ANSWERS_FOR_A_SURE_FAULT if is_sure else tries_to_clear(claim)


def recheck_by_size(
    claim: Claim,
    size: Size | None,
    measured: Sequence[tuple[Result, Series]],
    by_tries: Recheck | None = None,
) -> Recheck:
    """Call a bug fixed when what remains is the size of rounding, from where it began."""
    assert claim.gap
    now = f"Now: {in_brief(size)}" if size else "Its size could not be measured now."
    evidence = f"The gap was {gap_text(claim.gap, size.unit if size else 'nats')}. {now}"
    verdict = _VERDICT_BY_SIZE[size.kind if size else "unknown"]
    if claim.begins_at and verdict == "fixed":
        ends = (series.gaps[-1][0] for _, series in measured if series.gaps)
        if sum(end >= claim.begins_at for end in ends) < effort.REREADINGS_TO_CLEAR:
            verdict = "undecided"
            evidence += f" But too few answers could be read again past token {claim.begins_at:,}."
    if by_tries and verdict != "not_fixed" and by_tries.verdict != "fixed":
        verdict, evidence = by_tries.verdict, f"{evidence} {by_tries.evidence}"
    recheck = by_tries or Recheck(code=claim.code, verdict=verdict, evidence=evidence)
    return recheck.model_copy(update={"verdict": verdict, "evidence": evidence})


def _by_tries(claim: Claim, retried: ProbeResults) -> Recheck:
    hits, tries = len(retried.hits), len(retried.treatments)
    if not tries:
        return Recheck(code=claim.code, verdict="undecided", evidence="Its requests got no answer.")
    control_hits, bound = len(retried.control_hits), share_at_most(hits, tries)
    is_rarer = bound < _min_rate_before(claim)
    verdict: FixVerdict = "undecided"
    evidence = (
        f"Differed in {claim.hits} of {claim.tries} tries before, and in {hits} of {tries} now"
    )
    if control_hits and not retried.is_confirmed:
        # What is left may be only the server's own noise.
        if claim.varied_alone and is_rarer and hits <= control_hits + 2:
            verdict = "fixed"
        evidence += f"; {counted(control_hits, 'control')} differed too"
    elif is_rarer:
        verdict = "partly" if hits else "fixed"
        evidence += f" (95% bound: {percent(bound)})"
    elif hits > 1:
        verdict = "not_fixed"
    return Recheck(
        code=claim.code,
        verdict=verdict,
        evidence=f"{evidence}.",
        hits=hits,
        tries=tries,
        upper_bound=bound,
    )


def _min_rate_before(claim: Claim) -> float:
    return share_at_least(claim.hits, claim.tries) if claim.hits <= claim.tries else 0.0
