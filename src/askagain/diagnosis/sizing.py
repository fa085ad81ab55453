"""Collecting token positions until a difference's size is known, and timing the user's own traffic.

A size says whether a difference is rounding or a bug (see `difference/size.py`). Two answers can be
compared only until they diverge, so this sends more answers, and has the server read some again. A
size is judged by the server's other paths, so those are taken too where the search has not.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice
from statistics import median

from askagain.diagnosis import effort
from askagain.diagnosis.evidence import Evidence, Result, is_answer
from askagain.diagnosis.factor import Factor
from askagain.diagnosis.planner import PlannedBatch, Steps
from askagain.diagnosis.prober import Confirmation, Hypothesis, Prober, batches_of
from askagain.diagnosis.search import Search
from askagain.diagnosis.state import EnginePath
from askagain.difference.gaps import places_in
from askagain.difference.size import needs_a_floor
from askagain.schema.batches import Probe, Setup
from askagain.schema.findings import Speed
from askagain.schema.plan import Prompt
from askagain.schema.response import Response
from askagain.schema.sizes import Size

_TIMING = "speed"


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


def time_own_traffic(search: Search) -> Steps[None]:
    """Time the user's own requests, so that the check of a fix can say what that fix costs."""
    planner, facts, cap = search.planner, search.facts(), search.first_cap
    if planner.has_default_prompts:
        cap = min(cap or effort.TIMED_DEFAULT_TOKENS, effort.TIMED_DEFAULT_TOKENS)
    k = 1 if facts.is_serial else facts.first_k
    setup, prompts = own_traffic(planner.prompts, k, cap, can_stream=facts.can_stream)
    yield from send_timed(search.prober, setup, prompts)


def own_traffic(
    prompts: list[Prompt], k: int, cap: int | None, *, can_stream: bool
) -> tuple[Setup, list[Prompt]]:
    """Plan traffic like the user's: several prompts at once, each cached if the server caches."""
    stream = True if can_stream else None
    setup = Setup(cap=cap, stream=stream, logprobs=False, k=k, company=("own",) if k > 1 else ())
    return setup, list(islice(cycle(prompts), max(k, 2)))


def send_timed(prober: Prober, setup: Setup, prompts: list[Prompt]) -> Steps[None]:
    """Send requests that are only timed, and never compared."""
    planner = prober.planner
    planner.activity = "timing your own requests"
    planner.arm(setup, "probe")
    probe = prober.probe(Hypothesis.of_one_setup(_TIMING, setup), "cost")
    # The load may be held lower than it was.
    size = setup.k if setup.k > 1 else len(prompts)
    batches = [prompts[start : start + size] for start in range(0, len(prompts), size)]
    yield from planner.send([PlannedBatch("follow", setup, batch) for batch in batches], probe)


def speed_of(evidence: Evidence) -> Speed:
    """Return how fast the server answered the user's own requests."""
    timed = [result.response for result in evidence.results if result.has_purpose("cost")]
    timed = timed if all(map(is_answer, timed)) else []
    waits = [r.first_token - (r.start or 0) for r in timed if r.first_token is not None]
    first = evidence.run.prompts[0].id
    written = [r for r in evidence.results if r.arm.role == "written" and r.prompt.id == first]
    # The first may be the only cold one.
    repeats = [r.response.seconds or 0 for r in written[1:] if is_answer(r.response)]
    return Speed(
        tokens_per_second=_throughput(timed),
        first_token_seconds=median(waits) if waits else None,
        request_seconds=min(repeats) if repeats else None,
    )


def _throughput(responses: list[Response]) -> float | None:
    """Return the tokens generated, or else read, per second in which any request was in flight."""
    tokens = sum((r.prompt_tokens if r.vectors else r.completion_tokens) or 0 for r in responses)
    busy, until = 0.0, 0.0
    for response in sorted(responses, key=lambda response: response.start or 0):
        busy += max((response.end or 0) - max(response.start or 0, until), 0)
        until = max(until, response.end or 0)
    return tokens / busy if tokens and busy else None
