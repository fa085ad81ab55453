"""The request that was served just before: an unrelated one, or a near twin.

A near twin is the same request with one small change, such as another tool or a line more (see
`runner/twins.py`). A cache that takes one for the other shows in two ways. An answer moves when it
comes straight after its twin, which is tested like any factor. Or a twin that asks something else
gets the very same answer, which is observed, since that cannot happen by chance.
"""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import islice, zip_longest

from askagain.diagnosis import effort
from askagain.diagnosis.conversations import second_turns
from askagain.diagnosis.detector import engine_of
from askagain.diagnosis.evidence import Evidence, ProbeResults, Result, is_answer
from askagain.diagnosis.factor import ConfirmedCase, Factor
from askagain.diagnosis.factors.cache import CACHE
from askagain.diagnosis.findings import add_to_summary
from askagain.diagnosis.planner import PlannedBatch, Steps
from askagain.diagnosis.prober import Candidate, Hypothesis
from askagain.diagnosis.search import Facts, Search
from askagain.diagnosis.speed import Work
from askagain.diagnosis.state import DiagnosisState, EnginePath
from askagain.dialects.request_parts import texts_of
from askagain.difference.alignment import generated_text
from askagain.difference.divergence import threshold_over
from askagain.difference.floor import WIDE_BEYOND_A_TIE
from askagain.engines.settings import NO_REUSE
from askagain.runner.twins import (
    LINE_ADDED,
    OTHER_ENDING,
    OTHER_IMAGE,
    TURN_ANSWERED,
    TURN_SHORTER,
    characters_after_the_added_line,
    describe_twin,
    twins_of,
    with_other_queries,
)
from askagain.schema.base import canonical
from askagain.schema.batches import Setup
from askagain.schema.divergence import Divergence, Severity
from askagain.schema.findings import Claim, Finding, FixVerdict
from askagain.schema.formatting import counted
from askagain.schema.plan import Prompt
from askagain.schema.response import Response, unpacked
from askagain.schema.sizes import Size

ASKING_OTHERWISE = "with another ending or image"
"""The `twin` of a finding in which two different requests shared one answer."""
_SHARED_ANSWER_PROBE = "twins"

_COMPARED_CHARACTERS = 2000
# A prompt has about so many twins.
_USUAL_TWINS = 4
# No embedding model cuts so short a text off. CLIP, which reads the least, takes 77 tokens.
_NEVER_CUT_TOKENS = 64
_MAX_CHARACTERS_A_TOKEN = 16
# Two different requests do not share so many logprobs, or so many words, by chance.
_DISTINCTIVE_TOKENS, _DISTINCTIVE_WORDS = 3, 8

_KEEP_TWINS_APART = (
    "Begin each of the two with a few characters of its own, or skip the cache for just these"
    " requests."
)
_CACHED_TURN = (
    "The server reuses what it computed for the turn before, its own answer included. If the"
    " conversation holds another answer, that is a bug: report it with issue.md and repro.py. Until"
    " then, send each turn twice and keep the second answer."
)
_FIX_THE_KEY = (
    "Put the whole request in the key of any cache on the way, or turn that cache off. If there is"
    " none, the server drops part of the prompt: give it more context, or report it with issue.md."
)


class Previous(Factor):
    code = "previous"
    title = "Request before"
    phrase = "with the request before"
    advice = "Send each request twice and keep the second answer, which follows only itself."
    engine_path = EnginePath.CACHE
    is_about_order = True
    needs_text = False

    def add(self, setup: Setup, facts: Facts) -> Setup | None:
        # What one request leaves for the next is usually in the cache, so that stays on.
        return setup.but(cache="asis", before=(*setup.before, "other"))

    def without(self, setup: Setup, facts: Facts) -> Setup:
        return setup.but(before=tuple(request for request in setup.before if request != "other"))

    def explained_by(self, facts: Facts) -> tuple[Factor, ...]:
        return (CACHE,)

    def work(self, search: Search, facts: Facts) -> Work:
        """Add two conversations, each of which has its turn before answered first."""
        turn = facts.reference.but(cache="asis", before=(), openings=(effort.FIRST_TURN_TOKENS,))
        first = search.work_of(turn.but(cap=effort.FIRST_TURN_TOKENS, openings=()), 3)
        conversations = first + search.work_of(turn, 4) if search.generates else Work()
        return super().work(search, facts) + conversations

    def work_after_all(self, search: Search, facts: Facts) -> Work:
        twins = min(facts.effort.twins, _USUAL_TWINS * facts.prompts)
        tried = facts.reference.but(cache="asis", fresh=facts.can_bypass)
        return search.work_of(tried, twins if self._tries_twins(search) else 0)

    def candidate_before_all(self, search: Search) -> Steps[Candidate | None]:
        """Tell it from the cache, where that cannot be bypassed and would be blamed first.

        A request before may merely evict the prompt, but then every such request has one effect.
        """
        if search.state.can_bypass or self in search.state.found:
            return None
        search.planner.activity = "trying the request before"
        candidate = yield from self.screen(search, next(self.setups(search.facts())))
        if candidate is None:
            return None
        prompt, tries = (
            search.planner.prompt(candidate.hits[0].source),
            effort.TRIES_AFTER_OTHER_REQUESTS,
        )
        more = yield from search.prober.screen(
            candidate.hypothesis, [[prompt]] * tries, min_batches=tries
        )
        hits = [
            hit for hit in candidate.hits + (more.hits if more else []) if hit.source == prompt.id
        ]
        has_several_effects = len({generated_text(hit.response) for hit in hits}) > 1
        return candidate if has_several_effects or hits[0].is_degenerate else None

    def candidate_after_its_setups(self, search: Search) -> Steps[Candidate | None]:
        """Continue a conversation straight after the server has answered its turn before."""
        if search.has_a_bug(self):
            return None
        search.planner.activity, facts = "trying a conversation", search.facts()
        for prompt, is_edited in (yield from second_turns(search)):
            # A tag in the first turn would change its answer.
            screen = self._screen_twin(search, facts, prompt, TURN_ANSWERED, may_tag=is_edited)
            if candidate := (yield from screen):
                return candidate
        return None

    def after_its_turn(self, search: Search) -> None:
        search.planner.skips_lead_ins = self not in search.state.found

    def candidate_after_all(self, search: Search) -> Steps[Candidate | None]:
        """Find the first twin after which an answer moves further than the cache alone takes it."""
        if not self._tries_twins(search):
            return None
        search.planner.activity, facts = "trying nearly identical requests", search.facts()
        for prompt, twin in islice(_twins_in_turn(search), facts.effort.twins):
            if candidate := (yield from self._screen_twin(search, facts, prompt, twin)):
                return candidate
        return None

    def look_further(self, search: Search) -> Steps[None]:
        if self._tries_twins(search):
            yield from _ask_for_a_shared_answer(search, search.prompts[0])

    def conclude(self, state: DiagnosisState) -> Finding:
        finding = super().conclude(state)
        if finding.status == "found":
            return finding
        if _shared_answer(state.evidence):
            finding = self.finding(
                "found",
                "A similar request that asked something else got this request's own answer.",
            )
            finding.kind, finding.twin = "corruption", ASKING_OTHERWISE
            finding.evidence += (
                " Every digit was the same, so a cache's key misses the difference, or the server"
                " drops that part of the prompt."
            )
        elif _shares_its_words(state.evidence):
            summary = "The request got the same answer, word for word, with another image."
            doubt = "A cache's key may miss the image, or the model may not look at it."
            finding = self.finding("inconclusive", f"{summary} {doubt}")
            finding.summary = summary
        return finding

    def condition(self, setup: Setup) -> str:
        return (
            f"straight after {describe_twin(setup.twin) if setup.twin else 'another conversation'}"
        )

    def phrase_for(self, finding: Finding) -> str | None:
        if finding.twin == TURN_ANSWERED:
            return "after the conversation's turn before"
        return "after a nearly identical request" if finding.twin else self.phrase

    def labels(self, setup: Setup) -> tuple[str, str]:
        return "usual", "after"

    def size(self, state: DiagnosisState, test: ProbeResults, results: list[Result]) -> Size | None:
        moved = (result for result in results if result.divergence > test.probe.floor)
        is_reuse = any(map(_is_over_reused, moved))
        reason = "text was reused that had stood after other words" if is_reuse else None
        return state.sizes.of(test.codes, against_rounding=reason)

    def describe(self, finding: Finding, state: DiagnosisState, case: ConfirmedCase) -> None:
        if not case.trigger.smallest.batch[0].setup.twin:
            return
        finding.twin = case.hits[-1].setup.twin
        if reused := next((hit.response for hit in case.hits if _is_over_reused(hit)), None):
            add_to_summary(
                finding,
                f"The server reused {reused.cached_tokens:,} of its"
                f" {reused.prompt_tokens:,} tokens,"
                " though the two diverge near the top.",
            )

    def why_no_real_try(self, state: DiagnosisState, results: list[Result]) -> str | None:
        failures = state.evidence.failures_before(state.evidence.results_of(self.code))
        if failures and all(result.setup.twin == TURN_ANSWERED for result in results):
            label = next(iter(failures.values())).label
            return f"The other requests that were to come first failed ({label})."
        return None

    def cleared_condition(self, results: list[Result], furthest: Result) -> str:
        if twins := {(result.source, result.setup.twin) for result in results if result.setup.twin}:
            near = sum(twin != TURN_ANSWERED for _, twin in twins)
            others = [
                "another conversation",
                *(["its own turn before"] if near < len(twins) else []),
                *([f"one of {counted(near, 'nearly identical request')}"] if near else []),
            ]
            return f"straight after {', '.join(others[:-1])} or {others[-1]}"
        return super().cleared_condition(results, furthest)

    def general_advice(self, finding: Finding, state: DiagnosisState) -> str:
        if finding.twin == TURN_ANSWERED:
            return _CACHED_TURN
        return _KEEP_TWINS_APART if finding.twin and not state.is_of_vectors else self.advice

    def advise(self, finding: Finding, state: DiagnosisState) -> None:
        engine = engine_of(state)
        is_reuse = finding.twin and any(map(_is_over_reused, state.treatments_of([self.code])))
        if finding.kind != "leak" and finding.twin == ASKING_OTHERWISE:
            finding.advice = _FIX_THE_KEY
        elif finding.kind != "leak" and is_reuse and engine.name in NO_REUSE:
            finding.advice, finding.setting = engine.advice["reuse"], NO_REUSE[engine.name]
        else:
            super().advise(finding, state)

    def add_to_claim(self, claim: Claim, finding: Finding, state: DiagnosisState) -> None:
        claim.is_shared_answer = finding.twin == ASKING_OTHERWISE

    def spoils_the_reference(self, finding: Finding) -> bool:
        """Distrust it after a shared answer, since it may be a twin's or that of a cut prompt."""
        return finding.twin == ASKING_OTHERWISE

    def retry(self, search: Search, claim: Claim, before: DiagnosisState) -> Steps[None]:
        if claim.is_shared_answer and (shared := _shared_answer(before.evidence)):
            yield from _ask_for_a_shared_answer(search, search.planner.prompt(shared.source))

    def recheck_when_absent(
        self, state: DiagnosisState, claim: Claim, now: Finding | None
    ) -> tuple[FixVerdict, str]:
        if claim.is_shared_answer and _are_told_apart(state.evidence):
            return "fixed", "Each nearly identical request got an answer of its own."
        return super().recheck_when_absent(state, claim, now)

    def _tries_twins(self, search: Search) -> bool:
        """Spare the twins of the built-in prompts in a light search."""
        is_spared = (
            search.facts().is_light and search.planner.has_default_prompts and search.generates
        )
        return not is_spared and not search.has_a_bug(self)

    def _screen_twin(
        self, search: Search, facts: Facts, prompt: Prompt, twin: str, *, may_tag: bool = True
    ) -> Steps[Candidate | None]:
        """Send a prompt after its twin. The control is the same prompt after itself.

        After an answered turn, it is the prompt after that turn was only read.
        """
        # Where the reference can bypass the cache, a tag keeps the request's own entry out of it.
        treatment = facts.reference.but(
            cache="asis", before=("twin",), twin=twin, fresh=facts.can_bypass and may_tag
        )
        warm = treatment.but(before=("itself",), twin=None)
        warm = treatment.but(twin=TURN_SHORTER) if twin == TURN_ANSWERED else warm
        hypothesis = Hypothesis(self.code, treatment, warm, self.references(treatment, facts))
        noise = search.state.noise_threshold
        threshold = max(_explained_by_the_cache(search.state, facts), noise)
        if twin == TURN_ANSWERED and facts.reference.logprobs:
            # Generated tokens round otherwise than prefilled ones, which must not end the search.
            threshold = max(threshold, _wide_margin(search.state))
        probe = search.prober.probe(hypothesis, "screen", threshold)
        for result in (yield from search.prober.send(hypothesis, [prompt], probe)):
            if _is_over_reused(result) and result.divergence > noise:
                return Candidate(
                    replace(hypothesis, control=warm.but(before=())), [result], 1, noise
                )
            if result.divergence > threshold:
                controls = yield from search.planner.send(
                    [hypothesis.batch("control", [prompt])], probe
                )
                differences = (control.difference for control in controls if control.difference)
                when_warm = threshold_over(differences, near_ties_too=True)
                if result.divergence > when_warm:
                    return Candidate(hypothesis, [result], 1, max(threshold, when_warm))
        return None


def _wide_margin(state: DiagnosisState) -> Divergence:
    """Return the threshold of other text at a margin that a cache's rounding does not bridge."""
    return Divergence(Severity.TEXT, state.evidence.floor.limits().near_tie + WIDE_BEYOND_A_TIE)


def _explained_by_the_cache(state: DiagnosisState, facts: Facts) -> Divergence:
    """Return how far a twin may move an answer just by leaving part of its prompt in the cache."""
    on_the_path = [cause for cause in state.causes if cause.engine_path is EnginePath.CACHE]
    if facts.reference.logprobs or not facts.can_bypass:
        return min(state.threshold_explained_by(on_the_path), _wide_margin(state))
    # With only text to go by, a whole hit's rounding would hide all that a twin can do.
    return state.threshold_explained_by(cause for cause in on_the_path if cause is not CACHE)


def _twins_in_turn(search: Search) -> Iterator[tuple[Prompt, str]]:
    """Yield each prompt with the name of a twin. The prompts take turns, nearest twins first."""
    planner = search.planner

    def ranked(prompt: Prompt) -> list[tuple[Prompt, str]]:
        twins = twins_of(prompt, planner.prompts, planner.dialect)
        own = canonical(prompt.body)[-_COMPARED_CHARACTERS:]

        def is_another_prompt(name: str) -> bool:
            other = canonical(twins[name])[-_COMPARED_CHARACTERS:]
            return name.startswith("your") and SequenceMatcher(None, own, other).ratio() < 0.5

        names = (name for name in twins if name != TURN_ANSWERED)
        return [(prompt, name) for name in sorted(names, key=is_another_prompt)]

    return (pair for turn in zip_longest(*map(ranked, search.prompts)) for pair in turn if pair)


def _is_over_reused(result: Result) -> bool:
    """Tell whether so few tokens were read that text after the twin's added line was reused."""
    response = result.response
    if result.setup.twin != LINE_ADDED or not (result.setup.fresh and response.cached_tokens):
        return False
    read = (response.prompt_tokens or 0) - response.cached_tokens
    return 0 <= read * _MAX_CHARACTERS_A_TOKEN < characters_after_the_added_line(result.prompt.body)


def _ask_for_a_shared_answer(search: Search, prompt: Prompt) -> Steps[None]:
    """Send the request and then twins that must get other answers, in case they get the same."""
    planner, setup = search.planner, search.reference.but(cache="asis", before=())
    if planner.dialect.gives == "scores":
        bodies = with_other_queries(prompt)
    else:
        by_name = twins_of(prompt, (), planner.dialect)
        names = (
            [OTHER_ENDING, OTHER_IMAGE] if _must_show_its_ending(search, prompt) else [OTHER_IMAGE]
        )
        bodies = [by_name[name] for name in names if name in by_name]
    made = {"id": f"{prompt.id}~twin", "neutral": None, "own": True, "source": prompt.id}
    if twins := [planner.adopt(prompt.model_copy(update=made | {"body": body})) for body in bodies]:
        probe = search.prober.probe(Hypothesis.of_one_setup(_SHARED_ANSWER_PROBE, setup), "show")
        yield from planner.send([PlannedBatch("follow", setup, [prompt, *twins])], probe)


def _must_show_its_ending(search: Search, prompt: Prompt) -> bool:
    """Tell whether another last sentence must change the reply.

    Words alone may overlook it, and a long text may be cut off to be embedded.
    """
    if search.generates:
        return bool(search.reference.logprobs)
    results = search.planner.evidence.results
    alone = (r.response for r in results if r.prompt.id == prompt.id and not r.setup.rows)
    tokens = max((response.prompt_tokens or 0 for response in alone), default=0)
    return (tokens or len("".join(texts_of(prompt.body)).encode())) <= _NEVER_CUT_TOKENS


def _shared_answer(evidence: Evidence) -> Result | None:
    """Find a twin that asked something else, and got the same answer to the last digit."""
    by_probe: dict[int, list[Result]] = {}
    for result in evidence.results_of(_SHARED_ANSWER_PROBE):
        if result.probe and is_answer(result.response):
            by_probe.setdefault(result.probe.number, []).append(result)
    return next(filter(None, map(_repeated_among, by_probe.values())), None)


def _are_told_apart(evidence: Evidence) -> bool:
    """Tell whether the request and its twins were all answered, and each for itself."""
    asked = [result.response for result in evidence.results_of(_SHARED_ANSWER_PROBE)]
    digits = [_distinctive_digits(response) for response in asked if is_answer(response)]
    is_whole = len(digits) == len(asked) and None not in digits
    return is_whole and len(set(digits)) > 1 and _shared_answer(evidence) is None


def _repeated_among(results: list[Result]) -> Result | None:
    """Find the first result whose digits are those of an earlier one."""
    digits = [_distinctive_digits(result.response) for result in results]
    vectors = results[0].response.vectors
    if vectors and len(score := unpacked(vectors[0])) == 1:
        # Two queries may well share a score, so it takes all three, and a score off the ends.
        is_shared = len(results) > 2 and len(set(digits)) == 1 and score[0] not in (0, 1)
        return results[-1] if is_shared else None
    return next((results[i] for i, own in enumerate(digits) if own and own in digits[:i]), None)


def _distinctive_digits(response: Response) -> Hashable:
    """Return what two different requests cannot share by chance, or None if there is too little."""
    if response.vectors:
        return response.vectors
    tokens = response.tokens
    if tokens and sum(len(top) > 1 and top[0][1] < 0 for top in tokens.top) >= _DISTINCTIVE_TOKENS:
        return tokens.digest()
    return None


def _shares_its_words(evidence: Evidence) -> bool:
    """Tell whether, with no logprobs, another image got the request's own lengthy answer."""
    answers = Counter(
        (result.probe.number, result.response.content)
        for result in evidence.results_of(_SHARED_ANSWER_PROBE)
        if result.probe and not result.setup.logprobs
    )
    repeated = (text for (_, text), count in answers.items() if count > 1)
    return any(len(text.split()) >= _DISTINCTIVE_WORDS for text in repeated)


PREVIOUS = Previous()
