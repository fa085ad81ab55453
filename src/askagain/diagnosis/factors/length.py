"""The length of the prompt. Each try has a fresh prompt, so that one fragile text cannot decide."""

from collections.abc import Iterator

from askagain.diagnosis import effort
from askagain.diagnosis.evidence import Result
from askagain.diagnosis.factor import ConfirmedCase, Factor
from askagain.diagnosis.search import Facts
from askagain.diagnosis.state import DiagnosisState
from askagain.schema.batches import Setup
from askagain.schema.findings import Finding

# Fresh tags make like prompts differ by a few tokens, so lengths this near count as one.
_SAME_LENGTH_TOKENS = 16


class Length(Factor):
    code = "length"
    title = "Prompt length"
    phrase = "in long prompts"
    advice = "Keep prompts under that length where the answer must repeat."
    sets_the_prompt_length = True
    fix_changes_idle_answers = True

    def setups(self, facts: Facts) -> Iterator[Setup]:
        cap = facts.reference.cap
        if cap and facts.is_light and facts.reference.logprobs:
            cap = min(cap, effort.LONG_PROMPT_CAP)
        for words in dict.fromkeys(
            min(words, facts.room) for words in facts.effort.long_prompt_words
        ):
            # At four characters a word, fewer would add little to what the prompt itself has tried.
            if 4 * words > facts.prompt_length:
                yield facts.fresh_reference.but(fresh=True, openings=(words,), cap=cap)

    def without(self, setup: Setup, facts: Facts) -> Setup:
        return setup.but(openings=())

    def references(self, setup: Setup, facts: Facts) -> tuple[Setup, ...]:
        return ()

    def responses(self, setup: Setup, facts: Facts) -> int:
        return facts.effort.long_prompt_pairs

    def steadier(self, facts: Facts, *, in_text: bool) -> Iterator[tuple[Setup, Setup]]:
        if facts.prompt_length > effort.LONG_PROMPT_CHARACTERS and not facts.reference.kept:
            whole = facts.fresh_reference.but(fresh=True)
            yield whole, whole.but(kept=effort.STEADYING_PROMPT_CHARACTERS)

    def smaller(self, setup: Setup, prompt_length: int) -> list[Setup]:
        shares = [step / effort.LENGTH_STEPS for step in range(1, effort.LENGTH_STEPS)]
        if setup.openings:
            return [
                setup.but(openings=(max(round(setup.openings[0] * share), 1),)) for share in shares
            ]
        return [setup.but(kept=max(round(prompt_length * share), 1)) for share in shares]

    def condition(self, setup: Setup) -> str:
        return "in a long prompt"

    def describe(self, finding: Finding, state: DiagnosisState, case: ConfirmedCase) -> None:
        """Say from how many prompt tokens it showed."""
        lengths = [(r.response.prompt_tokens, r) for r in case.results if r.response.prompt_tokens]
        shown = [tokens for tokens, result in lengths if result.divergence > case.trigger.threshold]
        if not shown:
            return
        finding.from_tokens = shortest = min(shown)
        what = "Answers" if finding.reaches_text else "Logprobs"
        finding.summary = f"{what} vary in prompts of {shortest:,} tokens or more."
        below = [tokens for tokens, _ in lengths if tokens < shortest - _SAME_LENGTH_TOKENS]
        finding.evidence += f" Seen from {shortest:,} prompt tokens"
        finding.evidence += f"; not seen at {max(below):,}." if below else "."

    def why_not_tried(self, state: DiagnosisState) -> str | None:
        if state.run.ending == "decided":
            return "No longer prompt was tried, and the request did not vary as it is."
        return None

    def cleared_condition(self, results: list[Result], furthest: Result) -> str:
        if tokens := furthest.response.prompt_tokens:
            return f"in prompts of up to {tokens:,} tokens"
        return super().cleared_condition(results, furthest)


LENGTH = Length()
