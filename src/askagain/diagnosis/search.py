"""One search for causes as it stands: its reference setup, its prompts, and what it has confirmed.

Every factor and detector is handed this. `Facts` is what a factor needs to choose its setups.
"""

from collections.abc import Collection, Sequence
from copy import copy
from dataclasses import dataclass

from askagain import limits
from askagain.diagnosis import effort
from askagain.diagnosis.effort import Effort
from askagain.diagnosis.evidence import is_answer
from askagain.diagnosis.planner import Steps
from askagain.diagnosis.prober import Candidate, Confirmation, Hypothesis, Prober, batches_of
from askagain.diagnosis.speed import Work
from askagain.diagnosis.state import Cause, DiagnosisState
from askagain.dialects.request_parts import text_length
from askagain.difference.size_words import in_brief
from askagain.engines.catalogue import Engine, engine_named
from askagain.runner.events import Learned
from askagain.runner.settings import single_overrides, values_of
from askagain.runner.twins import extra_fields
from askagain.schema.batches import Rows, Setup
from askagain.schema.plan import Prompt

# For working out how many words still fit into the context.
_TOKENS_A_WORD, _SPARE_TOKENS, _MIN_ROOM = 1.25, 64, 4
# A test of a common difference is won in about so many trials.
_LIKELY_TRIALS = 6


@dataclass(frozen=True)
class Facts:
    """What is known so far of the server and of the user's request."""

    reference: Setup
    """Alone, cold where that can be had, and as steady as it could be made."""
    first_cap: int | None
    """The cap of the first idle answers. That of the screens may be lower."""
    effort: Effort
    found: Collection[Cause]
    prompts: int
    prompt_length: int
    """The characters in the longest prompt."""
    room: int
    """The words that can be added to a prompt within the server's context."""
    generates: bool
    """False for embeddings and rerank."""
    has_tools: bool
    has_extra_fields: bool
    """The request has fields beside the ordinary ones, which a cache's key may miss."""
    rows: Rows | None
    """How several items can be asked for at once, if that is to be tried."""
    is_at_zero: bool
    """Every request asks for temperature 0, where the server will read it."""
    sampling_fields: frozenset[str]
    """Those of `temperature`, `seed` and `top_k` that the server lets a request vary."""
    can_stream: bool
    streams: bool
    """The reference is streamed."""
    can_bypass: bool
    """A request can skip the prompt cache."""
    was_warm: bool
    """The server has counted cached tokens for the request, or counts none at all."""
    first_k: int
    max_k: int
    """Where load may climb to. It is `first_k` on a server that has been seen to queue."""
    top_k: int
    """Where plain load, with no other factor, may climb to."""
    is_serial: bool
    has_load: bool
    """Requests may go out together, and the server may work on several."""
    preempts: bool

    @property
    def is_light(self) -> bool:
        return self.effort.is_light

    @property
    def order_matters(self) -> bool:
        return any(cause.is_about_order for cause in self.found)

    @property
    def fresh_reference(self) -> Setup:
        """Return how a fresh prompt gets its reference: with no lead-in, where none is needed."""
        needs_no_lead_in = self.can_bypass and not self.order_matters
        return self.reference.but(before=()) if needs_no_lead_in else self.reference


class Search:
    """What the stages of a diagnosis share, and change as they learn more."""

    def __init__(
        self,
        prober: Prober,
        reference: Setup,
        prompts: list[Prompt],
        *,
        effort: Effort = effort.LIGHT,
        only: Collection[str] = (),
    ) -> None:
        self.prober, self.planner = prober, prober.planner
        self.reference, self.prompts = reference, prompts
        self.first_cap = reference.cap
        """The reference's cap before it was shortened for the screens."""
        self.effort = effort
        self.confirmations: list[Confirmation] = []
        self.has_measured_the_floor = False
        self.safe_load: int | None = None
        """The most requests to send at once, if more have been seen to fail."""
        self._only = only
        self._kinds_told: dict[str, str] = {}

    def but(self, reference: Setup, effort: Effort, prompts: Sequence[Prompt] = ()) -> "Search":
        """Return the same search with another reference and effort, and other prompts if given."""
        other = copy(self)
        other.reference, other.effort = reference, effort
        other.prompts = list(prompts) or self.prompts
        return other

    @property
    def state(self) -> DiagnosisState:
        return self.planner.state

    @property
    def generates(self) -> bool:
        return self.planner.dialect.gives == "text"

    @property
    def causes(self) -> list[Confirmation]:
        """List what has been confirmed, with one entry for factors that act only together."""
        by_codes = {frozenset(cause.hypothesis.codes): cause for cause in self.confirmations}
        return list(by_codes.values())

    def is_selected(self, cause: Cause) -> bool:
        """Tell whether `--only`, if it was given, names this cause."""
        return not self._only or cause.code in self._only

    def confirm(self, candidate: Candidate) -> Steps[bool]:
        """Test a candidate on fresh requests, and note it among the causes if it is confirmed."""
        planner, cause = self.planner, self.state.cause(candidate.hypothesis.code)
        planner.activity = f"confirming {cause.title.lower()}" if cause else "confirming"
        is_common = len(candidate.hits) >= effort.COMMON_SHARE * candidate.responses
        cheapest = self.prober.cheapest_first(candidate)[0]
        planner.forecast.begin(self.work_of_a_test(cheapest) if is_common else None)
        with planner.account.confirming():
            confirmation = yield from self.prober.confirm(candidate)
        if confirmation:
            self.confirmations.append(confirmation)
        planner.forecast.begin(Work())
        return confirmation is not None

    def has_a_bug(self, cause: Cause) -> bool:
        """Tell whether this cause is confirmed and is more than rounding, so that it is settled."""
        return cause in self.state.found and self.state.shows_a_bug([cause.code])

    def tell_sizes(self) -> None:
        """Put on the screen each cause that has just been shown to be rounding, or to be more."""
        for cause in (cause for cause in self.state.found if cause.is_a_fault):
            size = self.state.sizes.of([cause.code])
            if size and size.kind not in ("unknown", self._kinds_told.get(cause.code)):
                self._kinds_told[cause.code] = size.kind
                is_a_bug = size.kind == "corruption"
                what = "That is beyond rounding." if is_a_bug else "So far it looks like rounding."
                self.planner.news.append(Learned(cause.title, f"{what} {in_brief(size)}", is_a_bug))

    def facts(self) -> Facts:
        """Gather the facts as they are now, and drop any prompt that the server turns down."""
        self.prompts = answerable(self.state, self.prompts, self.reference) or self.prompts
        planner, state, prompts = self.planner, self.state, self.prompts
        run, dialect, reference = planner.run, planner.dialect, self.reference
        first_k, max_k, top_k = self._load_range()
        has_queued = bool(state.load and state.load.queued)
        arm = planner.arm(reference)
        groups = [arm.group_of(prompt.id) or arm.requests[0] for prompt in prompts]
        dropped = (change.field for change in run.preflight if change.action == "dropped")
        refused = {*run.server.refuses, *dropped, *dialect.lacks}
        # A server that is not known may refuse a field that OpenAI's API does not have.
        sampling_fields = {"temperature", "seed", *(["top_k"] if run.server.engine else [])}
        overrides = single_overrides(planner.settings) | dict(reference.sampling)
        is_misplaced = any("temperature" in dialect.misplaced_in(g.parameters) for g in groups)
        asks_for_zero = all(group.flat().get("temperature") == 0 for group in groups)
        is_listable = dialect.gives == "vectors" and bool(dialect.list_fields and prompts[1:])
        return Facts(
            reference=reference,
            first_cap=self.first_cap,
            effort=self.effort,
            found=state.found,
            prompts=len(prompts),
            prompt_length=reference.kept or max(text_length(prompt.body) for prompt in prompts),
            room=self._room(),
            generates=self.generates,
            has_tools=any("tools" in prompt.body for prompt in prompts),
            has_extra_fields=any(extra_fields(prompt.body, dialect) for prompt in prompts),
            rows=next((p.rows for p in prompts if p.rows), "list" if is_listable else None),
            is_at_zero=overrides.get("temperature") == 0 or (asks_for_zero and not is_misplaced),
            sampling_fields=frozenset(sampling_fields - refused),
            can_stream=refused.isdisjoint(["stream"]),
            streams=bool(groups[0].parameters.get("stream", dialect.streams_lines)),
            can_bypass=state.can_bypass,
            was_warm=any(state.was_warm(r) for r in state.compared if r.arm.cache == "asis"),
            first_k=first_k,
            max_k=first_k if has_queued else max_k,
            top_k=first_k if has_queued else top_k,
            is_serial=state.is_serial,
            has_load=max_k > 1 and not state.is_serial,
            preempts=(engine_named(run.server.engine) or Engine("unknown")).preempts,
        )

    def work_of(self, setup: Setup, responses: int) -> Work:
        """Estimate so many responses under a setup, with their background and their references."""
        batches = batches_of(self.prompts, setup, responses)
        if not batches:
            return Work()
        work = self.planner.work_of(setup, batches[0])
        if setup.fresh:
            alone = setup.but(k=1, company=(), before=(), cache=self.reference.cache)
            work += self.planner.work_of(alone, batches[0])
        return work * len(batches)

    def work_of_a_test(self, hypothesis: Hypothesis) -> Work:
        """Estimate the test of a difference that shows in most responses."""
        controls = self.work_of(hypothesis.control, effort.CONTROLS)
        return (self.work_of(hypothesis.treatment, 1) + controls) * _LIKELY_TRIALS

    def _load_range(self) -> tuple[int, int, int]:
        """Return the K to begin at, the most to climb to, and the most for plain load."""
        usual = effort.DEFAULT_K, min(self.effort.max_k, effort.HIGH_K), self.effort.max_k
        loads = (values_of(self.planner.settings, "k") * 3) or usual
        limit = min(self.planner.run.server.slots or limits.K, self.safe_load or limits.K)
        first, highest, top = (min(k, limit) for k in loads)
        return first, highest, top

    def _room(self) -> int:
        context = self.planner.run.server.context
        if context is None:
            return limits.WORDS
        plain = (result for result in self.planner.evidence.results if not result.prompt.own)
        used = max((result.response.prompt_tokens or 0 for result in plain), default=0)
        left = context - used - (self.reference.cap or 0) - _SPARE_TOKENS
        return min(max(int(left / _TOKENS_A_WORD), _MIN_ROOM), limits.WORDS)


def answerable(state: DiagnosisState, prompts: list[Prompt], reference: Setup) -> list[Prompt]:
    """Leave out the prompts that have failed every time under the reference setup."""
    results = [result for result in state.evidence.results if result.setup == reference]
    answered = {result.source for result in results if is_answer(result.response)}
    failed = {result.source for result in results} - answered
    return [prompt for prompt in prompts if prompt.id not in failed]


def one_prompt_of_each_list(prompts: Sequence[Prompt]) -> list[Prompt]:
    """Pick an item to stand for each list. With no list, the first stands for one of them all."""
    by_list = {tuple(prompt.siblings): prompt for prompt in prompts[::-1] if prompt.siblings}
    return list(by_list.values()) or list(prompts[:1])
