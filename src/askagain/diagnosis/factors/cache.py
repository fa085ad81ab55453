"""The prompt cache: a request whose whole prompt is cached, against a fresh prefill."""

from collections.abc import Iterator, Sequence

from askagain.diagnosis.effort import SIZING_TOKENS
from askagain.diagnosis.evidence import Result
from askagain.diagnosis.factor import ConfirmedCase, Factor
from askagain.diagnosis.search import Facts
from askagain.diagnosis.state import DiagnosisState, EnginePath
from askagain.schema.batches import Setup
from askagain.schema.findings import Finding


class Cache(Factor):
    code = "cache"
    title = "Prompt cache"
    phrase = "with the prompt cache"
    advice = (
        "Send each request twice and keep the second answer, so that all are warm, or ask whoever"
        " runs the server to turn its prompt cache off."
    )
    engine_path = EnginePath.CACHE
    needs_text = False
    needs_cached_tokens = True
    is_repeated_by_n = True
    usually_rounds = True

    def setups(self, facts: Facts) -> Iterator[Setup]:
        # Few answers are screened, and its size is measured on them, so they are not cut short.
        whole = facts.reference.but(
            cap=max(facts.reference.cap or 0, min(facts.first_cap or 0, SIZING_TOKENS)) or None
        )
        if not facts.can_bypass:
            # Only a prompt that the server has never seen is cold. If the request before matters,
            # then the cold one and the warm one must both come after another.
            yield whole.but(fresh=True, before=("other",) if facts.order_matters else ())
            return
        warm = whole.but(cache="asis")
        yield warm
        if not facts.was_warm and facts.generates:
            words = min(facts.effort.cache_opening_words, facts.room)
            yield warm.but(fresh=True, openings=(words,))

    def setup_for_the_floor(self, facts: Facts) -> Setup | None:
        return list(self.setups(facts))[-1]

    def add(self, setup: Setup, facts: Facts) -> Setup | None:
        return setup.but(cache="asis") if facts.can_bypass else None

    def without(self, setup: Setup, facts: Facts) -> Setup:
        if facts.can_bypass:
            return setup.but(cache="bypass")
        return setup.but(before=("itself", *setup.before))

    def condition(self, setup: Setup) -> str:
        return "when the prompt is cached"

    def labels(self, setup: Setup) -> tuple[str, str]:
        return ("cold", "warm") if "itself" in setup.before else ("warm", "cold")

    def describe(self, finding: Finding, state: DiagnosisState, case: ConfirmedCase) -> None:
        """Note a fault in the server's state. None is shipped whose every cache hit is rubbish."""
        is_always = len(case.test.hits) == len(case.test.treatments) and not finding.only_with
        finding.is_in_state = is_always and all(hit.is_degenerate for hit in case.hits)

    def is_always_on(self, state: DiagnosisState) -> bool:
        return not state.can_bypass

    def is_turned_off(self, state: DiagnosisState, treatments: Sequence[Result]) -> bool:
        return not any(map(state.was_warm, treatments))


CACHE = Cache()
