"""The length of the prompt. Each trial has a fresh one, so that no fragile text can decide.

`long_prompts.py` has it screened, on the prompt that it also asks cached and under load.
"""

from collections.abc import Iterator
from dataclasses import replace

from askagain.diagnosis import effort
from askagain.diagnosis.evidence import Result
from askagain.diagnosis.factor import Factor
from askagain.diagnosis.onset import from_this_length, shorter_lengths
from askagain.diagnosis.planner import Steps
from askagain.diagnosis.prober import Candidate, Hypothesis
from askagain.diagnosis.search import Facts, Search
from askagain.diagnosis.state import DiagnosisState
from askagain.schema.batches import Setup
from askagain.schema.findings import Finding


class Length(Factor):
    code = "length"
    title = "Prompt length"
    phrase = "in long prompts"
    advice = "Keep prompts under that length where the answer must repeat."
    sets_the_prompt_length = True
    fix_changes_idle_answers = True

    def screen_repeats(self, search: Search, count: int) -> Steps[Candidate | None]:
        """Repeat the long prompt of the search's reference. Its test takes fresh ones."""
        cold = search.reference
        repeats = Hypothesis(self.code, cold, cold, (cold,))
        explained = search.state.threshold_explained_by([self])
        candidate = yield from search.prober.screen(
            repeats, [search.prompts] * count, explained=explained
        )
        facts = search.facts()
        fresh = self.hypothesis(facts.fresh_reference.but(fresh=True), facts)
        return candidate and replace(candidate, hypothesis=fresh)

    def without(self, setup: Setup, facts: Facts) -> Setup:
        return setup.but(openings=())

    def references(self, setup: Setup, facts: Facts) -> tuple[Setup, ...]:
        return ()

    def steadier(self, facts: Facts, *, in_text: bool) -> Iterator[tuple[Setup, Setup]]:
        if facts.prompt_length > effort.LONG_PROMPT_CHARACTERS and not facts.reference.kept:
            whole = facts.fresh_reference.but(fresh=True)
            yield whole, whole.but(kept=effort.STEADYING_PROMPT_CHARACTERS)

    def smaller(self, setup: Setup, prompt_length: int) -> list[Setup]:
        if setup.openings:
            return []
        return [setup.but(kept=kept) for kept in shorter_lengths(prompt_length)]

    def condition(self, setup: Setup) -> str:
        return "in a long prompt"

    def phrase_for(self, finding: Finding) -> str | None:
        return from_this_length(finding.from_tokens) if finding.from_tokens else self.phrase

    def tries_among(self, results: list[Result]) -> list[Result]:
        """Return its own tries or, where there was no time for those, the other long prompts."""
        others = (r for r in results if r.has_a_long_prompt and r.side == "tried")
        return super().tries_among(results) or list(others)

    def why_not_tried(self, state: DiagnosisState) -> str | None:
        if state.run.ending == "decided":
            return "No longer prompt was tried, and the request did not vary as it is."
        return None

    def cleared_condition(self, results: list[Result], furthest: Result) -> str:
        if tokens := furthest.response.prompt_tokens:
            return f"in prompts of up to {tokens:,} tokens"
        return super().cleared_condition(results, furthest)


LENGTH = Length()
