"""One search for causes as it stands: its reference setup, its prompts, and what it has confirmed.

Every factor and detector is handed this. `Facts` is what a factor needs to choose its setups.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import fmean

from askagain import limits
from askagain.diagnosis import effort
from askagain.diagnosis.budget import READ_FOR_ONE_GENERATED
from askagain.diagnosis.effort import Effort
from askagain.diagnosis.evidence import is_answer
from askagain.diagnosis.planner import Steps
from askagain.diagnosis.prober import Candidate, Confirmation, Prober, batches_of
from askagain.diagnosis.state import Cause, DiagnosisState
from askagain.dialects.request_parts import text_length
from askagain.engines.catalogue import Engine, engine_named
from askagain.runner.settings import single_overrides, values_of
from askagain.runner.twins import extra_fields
from askagain.schema.batches import Rows, Setup
from askagain.schema.plan import Prompt

# For working out how many words still fit into the context.
_TOKENS_A_WORD, _SPARE_TOKENS, _MIN_ROOM = 1.25, 64, 4
# For the progress bar: a background request's prompt, and the trials and controls of a usual test.
_BACKGROUND_PROMPT_TOKENS, _LIKELY_TRIALS, _LIKELY_CONTROLS = 25, 5, 3
# For the progress bar too: what the stages after the factors cost in recorded diagnoses, in tokens.
_WORK_OF_THE_SAMPLER, _WORK_OF_REREADING, _WORK_OF_TIMING = 130, 380, 150


@dataclass(frozen=True)
class Facts:
    """What is known so far of the server and of the user's request."""

    reference: Setup
    """Alone, cold where that can be had, and as steady as it could be made."""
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
    is_serial: bool
    has_load: bool
    """Requests may go out together, and the server may work on several."""
    preempts: bool

    @property
    def is_light(self) -> bool:
        """Tell whether there is already a fault to report, so that screens are smaller."""
        return self.effort is effort.LIGHT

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
        fixed_effort: Effort | None = None,
        only: Collection[str] = (),
    ) -> None:
        """Begin from a reference. With no `fixed_effort`, it is deep until a fault is found."""
        self.prober, self.planner = prober, prober.planner
        self.reference, self.prompts = reference, prompts
        self.first_cap = reference.cap
        """The reference's cap before any cause let it be shortened."""
        self.confirmations: list[Confirmation] = []
        self.has_failed_a_check = False
        """A check has found a fault and its place, so there is already something to report."""
        self.has_measured_the_floor = False
        self.safe_load: int | None = None
        """The most requests to send at once, if more have been seen to fail."""
        self._fixed_effort, self._only = fixed_effort, only

    @property
    def state(self) -> DiagnosisState:
        return self.planner.state

    @property
    def effort(self) -> Effort:
        has_a_fault = self.has_failed_a_check or any(c.is_a_fault for c in self.state.found)
        return self._fixed_effort or (effort.LIGHT if has_a_fault else effort.DEEP)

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
        trial = self.work_of(candidate.hypothesis.treatment.but(cap=1), 1)
        trial += self.work_of(Setup(cap=1), _LIKELY_CONTROLS)
        planner.expect(planner.work_left + _LIKELY_TRIALS * trial)
        with planner.account.confirming():
            confirmation = yield from self.prober.confirm(candidate)
        if confirmation:
            self.confirmations.append(confirmation)
            self._shorten_answers(candidate)
        return confirmation is not None

    def facts(self) -> Facts:
        """Gather the facts as they are now, and drop any prompt that the server turns down."""
        self.prompts = answerable(self.state, self.prompts, self.reference) or self.prompts
        planner, state, prompts = self.planner, self.state, self.prompts
        run, dialect, reference = planner.run, planner.dialect, self.reference
        first_k, max_k = self._load_range()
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
            max_k=first_k if state.load and state.load.queued else max_k,
            is_serial=state.is_serial,
            has_load=max_k > 1 and not state.is_serial,
            preempts=(engine_named(run.server.engine) or Engine("unknown")).preempts,
        )

    def announce(self, activity: str, screens: Sequence[tuple[Setup, int]]) -> None:
        """Tell the progress bar what is going on, and the screens to come with their responses."""
        work = sum(self.work_of(setup, responses) for setup, responses in screens)
        if self.generates:
            work += _WORK_OF_THE_SAMPLER + (_WORK_OF_REREADING if self.reference.logprobs else 0)
        if self.causes:
            work += _WORK_OF_TIMING + self.work_of_shrinking(self.causes)
        self.planner.activity = activity
        self.planner.may_end_sooner = bool(screens) and self.effort is effort.DEEP
        self.planner.expect(work)

    def work_of(self, setup: Setup, responses: int) -> float:
        """Estimate, in tokens generated, the work of so many responses and their background."""
        plain = [r.response for r in self.planner.evidence.results if not r.prompt.source]
        prompt_tokens = fmean([response.prompt_tokens or 0 for response in plain] or [0])
        prompt_tokens += fmean(setup.openings or [0])
        longest = max((response.completion_tokens or 0 for response in plain), default=0)
        measured = prompt_tokens / READ_FOR_ONE_GENERATED + min(setup.cap or longest, longest)
        measured *= 2 if setup.fresh else 1
        batches = batches_of(self.planner.prompts, setup, responses)
        background = sum(setup.k - len(batch) for batch in batches) if setup.k > 1 else 0
        words = _BACKGROUND_PROMPT_TOKENS + setup.long_words / max(len(setup.company), 1)
        return responses * measured + background * (
            words / READ_FOR_ONE_GENERATED + (setup.cap or 0)
        )

    def work_of_shrinking(self, causes: Sequence[Confirmation]) -> float:
        """Estimate the work of shrinking these causes, and of one long answer under each."""
        answer = effort.DEEP.long_answer_tokens + _BACKGROUND_PROMPT_TOKENS
        return sum(answer * (2 + cause.hypothesis.treatment.k / 3) for cause in causes)

    def _load_range(self) -> tuple[int, int]:
        """Return the K to begin at and the most to climb to. Others may share a remote server."""
        run = self.planner.run
        is_ours = self.effort is effort.THOROUGH or bool(run.endpoint and run.endpoint.is_loopback)
        usual = effort.DEFAULT_K, effort.HIGH_K if is_ours else effort.DEFAULT_K
        first, highest = values_of(self.planner.settings, "k") * 2 or usual
        slots = min(run.server.slots or highest, self.safe_load or highest)
        return min(first, slots), min(highest, slots)

    def _room(self) -> int:
        context = self.planner.run.server.context
        if context is None:
            return limits.WORDS
        plain = (result for result in self.planner.evidence.results if not result.prompt.source)
        used = max((result.response.prompt_tokens or 0 for result in plain), default=0)
        left = context - used - (self.reference.cap or 0) - _SPARE_TOKENS
        return min(max(int(left / _TOKENS_A_WORD), _MIN_ROOM), limits.WORDS)

    def _shorten_answers(self, confirmed: Candidate) -> None:
        """Cap later screens a little past where a cause showed, unless the user chose a size."""
        settings, cap = self.planner.settings, self.reference.cap
        needed = self.prober.cap_past(confirmed.hits, confirmed.threshold, confirmed.hypothesis)
        is_chosen = self.effort is effort.THOROUGH or "n" in settings or "max_tokens" in settings
        if is_chosen or not (cap and needed):
            return
        short = effort.SHORT_CAP_WITH_LOGPROBS if self.reference.logprobs else effort.SHORT_CAP
        if any(prompt.verbatim for prompt in self.prompts):
            short = effort.SHORT_CAP_AS_WRITTEN
        if needed > 1:
            short = max(short, needed + effort.TOKENS_PAST_A_CONFIRMED_DIVERGENCE)
        self.reference = self.reference.but(cap=min(cap, short))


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
