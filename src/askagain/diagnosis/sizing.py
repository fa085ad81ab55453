"""Collecting token positions until a difference's size is known.

A size says whether a difference is rounding or a bug (see `difference/size.py`). Two answers can be
compared only until they diverge, so this sends more answers, and has the server read some again. A
size is judged by the server's other paths, so those are taken too where the search has not.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice

from askagain.diagnosis import effort
from askagain.diagnosis.evidence import Result, is_answer
from askagain.diagnosis.factor import Factor
from askagain.diagnosis.planner import Steps
from askagain.diagnosis.prober import Confirmation, Hypothesis, batches_of
from askagain.diagnosis.search import Search
from askagain.diagnosis.state import EnginePath
from askagain.difference.gaps import places_in
from askagain.difference.size import needs_a_floor
from askagain.schema.batches import Probe
from askagain.schema.plan import Prompt
from askagain.schema.sizes import Size


@dataclass
class Sizer:
    """Measures sizes on some of a search's prompts."""

    search: Search
    prompts: Sequence[Prompt]

    @classmethod
    def for_a_cause(cls, search: Search, cause: Confirmation) -> "Sizer":
        """Use all the prompts, unless the cause needs its own prompt's twin, list or length."""
        treatment = cause.hypothesis.treatment
        needs_its_own = treatment.twin or treatment.rows or cause.prompt.is_long_input
        return cls(search, [cause.prompt] if needs_its_own else search.prompts)

    def measure(self, hypothesis: Hypothesis) -> Steps[None]:
        """Measure a factor's size."""
        search, codes = self.search, hypothesis.codes
        is_plain = any(result.is_degenerate for result in search.state.treatments_of(codes))
        # The size of a bug that is plain already is not worth more long prompts.
        is_plain = is_plain or (self.prompts[0].is_long_input and search.state.shows_a_bug(codes))
        if is_plain or not (hypothesis.treatment.logprobs and hypothesis.control.logprobs):
            return
        probe = search.prober.probe(hypothesis, "size")
        yield from self.add_positions(hypothesis, probe, lambda: search.state.sizes.of(codes))

    def add_positions(
        self, hypothesis: Hypothesis, probe: Probe, size_now: Callable[[], Size | None]
    ) -> Steps[None]:
        """Send rounds of answers under the treatment, until its size is known."""
        search = self.search
        yield from measure_the_floor(search, size_now())
        cap = max(search.reference.cap or 0, min(search.first_cap or 0, effort.SIZING_TOKENS))
        cap = (hypothesis.treatment.cap or cap) if self.prompts[0].is_long_input else cap
        for hypothesis_now, prompts in self._rounds(hypothesis, cap or None):
            if is_known(size_now()):
                return
            results = yield from self._send_round(hypothesis_now, prompts, probe)
            yield from measure_the_floor(search, size_now())
            if search.state.sizes.trusts_rereading and not is_known(size_now()):
                diverged = [
                    r
                    for r in results
                    if r.in_text and has_logprobs(r) and not (r.setup.rows or r.has_a_long_prompt)
                ]
                diverged.sort(key=lambda result: result.divergence, reverse=True)
                furthest = diverged[: effort.REREAD_A_SIZING_ROUND]
                stride = max(effort.REREAD_STRIDE // 2, cap // search.effort.reread_positions)
                yield from search.planner.reread(furthest, stride, max(cap, effort.REREAD_TOKENS))

    def add_to_the_floor(self, factor: Factor, path: EnginePath) -> Steps[None]:
        """Take a factor's path until enough of it has been compared, whether or not it moves."""
        search, facts = self.search, self.search.facts()
        if (setup := factor.setup_for_the_floor(facts)) is None:
            return
        hypothesis = replace(factor.hypothesis(setup, facts), code=path.probe_code)
        probe = search.prober.probe(hypothesis, "size")
        cap = min(search.first_cap or effort.FLOOR_TOKENS, effort.FLOOR_TOKENS)
        wanted = effort.FLOOR_POSITIONS if search.generates else effort.PROMPTS_A_SIZING_ROUND
        for hypothesis_now, prompts in self._rounds(hypothesis, cap):
            if places_in(search.state.sizes.paths[path.value]) >= wanted:
                return
            yield from self._send_round(hypothesis_now, prompts, probe)

    def _rounds(
        self, hypothesis: Hypothesis, cap: int | None
    ) -> Iterator[tuple[Hypothesis, list[Prompt]]]:
        """Yield what each round of measuring sends: the hypothesis at this cap, and its prompts."""
        turns, per_round = cycle(self.prompts), effort.PROMPTS_A_SIZING_ROUND
        rounds, is_long = self.search.effort.sizing_rounds, self.prompts[0].is_long_input
        rounds, per_round = (effort.LONG_SIZING_ROUNDS, 1) if is_long else (rounds, per_round)
        references = tuple(setup.but(cap=cap) for setup in hypothesis.references)
        for number in range(1, rounds + 1):
            # A prompt that is asked again gives the same positions, and a fresh tag gives new ones.
            has_run_out = is_long or number * per_round > len(self.prompts)
            treatment = hypothesis.treatment.but(cap=cap)
            if has_run_out and treatment.rows != "choices":
                treatment = treatment.but(fresh=True)
            prompts = list(islice(turns, per_round))
            yield replace(hypothesis, treatment=treatment, references=references), prompts

    def _send_round(
        self, hypothesis: Hypothesis, prompts: list[Prompt], probe: Probe
    ) -> Steps[list[Result]]:
        treatment = hypothesis.treatment
        results: list[Result] = []
        for batch in batches_of(prompts, treatment, 1 if treatment.rows else len(prompts)):
            results += yield from self.search.prober.send(hypothesis, batch, probe)
        return results


def measure_the_floor(search: Search, size: Size | None) -> Steps[None]:
    """Take each path briefly, if a size depends on a floor that no two paths agree on yet."""
    if search.has_measured_the_floor or not needs_a_floor(size):
        return
    search.has_measured_the_floor = True
    activity, search.planner.activity = search.planner.activity, "measuring its own rounding"
    for cause in search.state.causes:
        if isinstance(cause, Factor) and cause.engine_path and cause.is_wanted(search):
            yield from Sizer(search, search.prompts).add_to_the_floor(cause, cause.engine_path)
    search.planner.activity = activity


def is_known(size: Size | None) -> bool:
    """Tell whether a size is clearly rounding or clearly more."""
    return size is not None and size.kind != "unknown"


def has_logprobs(result: Result) -> bool:
    tokens = result.response.tokens
    return is_answer(result.response) and bool(tokens and tokens.text)
