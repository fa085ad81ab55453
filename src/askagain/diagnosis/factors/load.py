"""Load: other requests in flight, with the same settings as the measured one."""

from collections.abc import Iterator

from askagain.diagnosis import effort
from askagain.diagnosis.budget import is_the_users_own
from askagain.diagnosis.checks.errors import ERRORS
from askagain.diagnosis.evidence import Result
from askagain.diagnosis.factor import ConfirmedCase, Factor
from askagain.diagnosis.factors.cache import CACHE
from askagain.diagnosis.factors.previous import PREVIOUS
from askagain.diagnosis.findings import add_to_summary
from askagain.diagnosis.search import Facts
from askagain.diagnosis.state import LOAD_ARM, DiagnosisState, EnginePath
from askagain.schema.batches import Setup
from askagain.schema.divergence import NO_DIVERGENCE, Divergence, Severity
from askagain.schema.findings import Finding
from askagain.schema.formatting import counted, percent
from askagain.schema.plan import Prompt
from askagain.stats.intervals import share_at_most


class Load(Factor):
    code = "load"
    title = "Load"
    phrase = "with load"
    advice = (
        "Send fewer requests at once. Where others share the server, their traffic is beyond your"
        " reach: store the answers that must not change."
    )
    engine_path = EnginePath.BATCH
    needs_text = False
    is_repeated_by_n = True
    usually_rounds = True

    def setups(self, facts: Facts) -> Iterator[Setup]:
        if not facts.has_load:
            return
        for k in dict.fromkeys([facts.first_k, facts.max_k, facts.top_k]):
            yield facts.reference.but(k=k, company=("alike",))
        # An engine preempts requests when the tokens that they hold outgrow its KV cache.
        for tokens in facts.effort.tokens_held if facts.preempts and facts.generates else ():
            words = min(2 * tokens // facts.max_k, facts.room)
            yield facts.reference.but(k=facts.max_k, company=("holding",), long_words=words)

    def setup_for_the_floor(self, facts: Facts) -> Setup | None:
        if not facts.has_load:
            return None
        return facts.reference.but(k=min(facts.first_k, effort.FLOOR_K), company=("alike",))

    def add(self, setup: Setup, facts: Facts) -> Setup | None:
        if not facts.has_load:
            return None
        return setup.but(k=facts.max_k, company=setup.company or ("alike",))

    def without(self, setup: Setup, facts: Facts) -> Setup:
        """Send the request alone or, if other requests matter even in turn, after the same ones."""
        if _others_matter_in_turn(facts):
            return setup.but(in_turn=True)
        return setup.but(k=1, company=(), long_words=0)

    def references(self, setup: Setup, facts: Facts) -> tuple[Setup, ...]:
        in_turn = (
            [setup.but(in_turn=True)] if _others_matter_in_turn(facts) and not setup.fresh else []
        )
        return *super().references(setup, facts), *in_turn

    def explained_by(self, facts: Facts) -> tuple[Factor, ...]:
        return (PREVIOUS, CACHE) if facts.is_serial and not facts.can_bypass else (PREVIOUS,)

    def too_slight(self, setup: Setup, facts: Facts, state: DiagnosisState) -> Divergence:
        """Look only for a bug at the very highest load, where a test of idle noise is too dear."""
        is_dear = setup.k > facts.max_k and state.idle_outliers
        return Divergence.any_of(Severity.TEXT) if is_dear else NO_DIVERGENCE

    def responses(self, setup: Setup, facts: Facts) -> int:
        return (effort.LIGHT if setup.long_words else facts.effort).load_responses

    def smaller(self, setup: Setup, prompt_length: int) -> list[Setup]:
        return [setup.but(k=2**power) for power in range(1, (setup.k - 1).bit_length())]

    def adjust_screen(
        self, prompts: list[Prompt], min_batches: int, setup: Setup, facts: Facts
    ) -> tuple[list[Prompt], int]:
        """Repeat prompts, in one batch or in two, since a rate takes pairs of answers."""
        if setup.long_words or prompts[0].is_long_input:
            return prompts, min_batches
        if facts.is_light and facts.reference.logprobs and setup.k >= effort.DEFAULT_K:
            return [prompt for prompt in prompts for _ in range(2)], min_batches
        return prompts, max(min_batches, 2)

    def condition(self, setup: Setup) -> str:
        held = f", half of them of {setup.long_words:,} words" if "holding" in setup.company else ""
        return f"with {setup.k:,} requests at once{held}"

    def labels(self, setup: Setup) -> tuple[str, str]:
        return "idle", "busy"

    def describe(self, finding: Finding, state: DiagnosisState, case: ConfirmedCase) -> None:
        """Say how many tokens were in flight, where it took long requests to show it."""
        batch = case.trigger.smallest.batch
        if "holding" not in batch[0].setup.company:
            return
        observed = state.evidence.observed(batch)
        held = sum(
            exchange.prompt_tokens or 0 for exchange in [*observed.responses, *observed.beside]
        )
        finding.tokens_held = held or None
        finding.evidence += f" The requests in flight held about {held:,} tokens." if held else ""
        if preempted := max(result.response.preemptions or 0 for result in batch):
            add_to_summary(
                finding, f"The server counted {counted(preempted, 'preemption')} meanwhile."
            )

    def why_not_tried(self, state: DiagnosisState) -> str | None:
        run = state.run
        if run.server.slots == 1:
            return "The server works on one request at a time, so it never meets any load."
        if ERRORS.safe_load(state) == 1:
            return "Requests fail under load, so no answers could be compared there."
        is_off = run.spec and run.spec.settings.get("k") in (1, [1])
        return "With --k 1 there is no load." if is_off else None

    def why_no_real_try(self, state: DiagnosisState, results: list[Result]) -> str | None:
        if state.is_serial:
            return "The server worked on one request at a time, so it never met any load."
        return None

    def limits(self, state: DiagnosisState) -> Iterator[str]:
        run, results = state.run, state.current
        highest = max(result.setup.at_once for result in results)
        if highest == 1 or state.is_serial:
            return
        settings = run.spec.settings if run.spec else {}
        is_loopback = run.endpoint and run.endpoint.is_loopback
        is_shared = highest == effort.DEFAULT_K and not (is_loopback or is_the_users_own(run))
        if is_shared and "k" not in settings and "thorough" not in settings:
            yield f"more than {highest} requests at once, since others may share the server"
        elif highest != run.server.slots:
            yield f"more than {highest:,} requests at once"
        if self in state.found:
            return
        counts = [r.response.preemptions for r in results if r.response.preemptions is not None]
        if counts and not any(counts):
            yield "preemption, of which the server counted none"
        busy = [r for r in results if r.setup.k == highest and r.arm.role == LOAD_ARM]
        if busy and not any(result.in_text for result in busy):
            yield (
                f"faults under load in fewer than {percent(share_at_most(0, len(busy)))} of answers"
            )


def _others_matter_in_turn(facts: Facts) -> bool:
    """Tell whether other requests change an answer even in turn, as by evicting its prompt."""
    evicts = CACHE in facts.found and not facts.can_bypass
    return evicts or facts.is_serial or facts.order_matters


LOAD = Load()
