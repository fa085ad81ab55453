"""Compare a run with a baseline that was pinned with other secrets in the environment.

A stored answer has placeholders in place of known secrets, so one answer can be stored in two ways.
"""

from collections import Counter

from askagain.analysis.arm_results import variant_key
from askagain.comparison.hidden_text import (
    hide_secrets_consistently,
    with_secrets_back,
    with_spans_hidden,
)
from askagain.comparison.matching import Keys
from askagain.schema.base import short_digest
from askagain.schema.baseline import Baseline, CheckResult
from askagain.schema.formatting import listed
from askagain.schema.run import Run
from askagain.secrecy.placeholders import OPENING, PLACEHOLDER, PREFIX
from askagain.secrecy.scrubber import Scrubber


def with_the_same_secrets_hidden(run: Run, baseline: Baseline) -> tuple[Run, Baseline]:
    """Return the two with the same secrets hidden. One that needs no change is kept as it is."""
    if baseline.runs:
        *pinned, run = hide_secrets_consistently([*baseline.runs, run])
        is_same = all(old is new for old, new in zip(baseline.runs, pinned, strict=True))
        return run, baseline if is_same else baseline.model_copy(update={"runs": pinned})
    spans = {prompt.id: prompt.hidden for prompt in baseline.prompts if prompt.hidden}
    keys = {
        prompt.id: Keys(prompt.key, prompt.sent_key or prompt.key) for prompt in baseline.prompts
    }
    for _ in {span.variable for hidden in spans.values() for span in hidden}:
        run = with_spans_hidden(run, spans, keys)
    return run, _with_digests_as_hidden(baseline, run)


def withhold_failure_by_unknown_secrets(result: CheckResult, run: Run, baseline: Baseline) -> None:
    """Make a failure inconclusive if a secret that cannot be put back may explain every change."""
    if baseline.runs or not result.changes:
        return
    scrubber = Scrubber.of_environment()
    pinned = {span.variable for prompt in baseline.prompts for span in prompt.hidden}
    unknown: dict[str, set[str]] = {change.prompt_id: set() for change in result.changes}
    for response in run.responses:
        if response.prompt_id in unknown:
            text = scrubber.unhidden(response.reasoning + response.text)
            unknown[response.prompt_id] |= set(PLACEHOLDER.findall(text)) - pinned
    if all(unknown.values()):
        variables = sorted(
            {name.removeprefix(PREFIX) for names in unknown.values() for name in names}
        )
        for gate in result.gates:
            if gate.status == "fail" and gate.name in ("changed", "exact"):
                gate.status = "inconclusive"
                gate.message += (
                    f" But the run hides {listed(variables)} in those answers, and the baseline has"
                    " only digests. Check in the environment that made the run, or pin again."
                )


def _with_digests_as_hidden(baseline: Baseline, run: Run) -> Baseline:
    """Rename each pinned digest of an answer in the clear to that of the same answer, hidden."""
    hidden = [
        response
        for response in run.responses
        if OPENING in response.reasoning + response.text + (response.outcome or "")
    ]
    if not hidden:
        return baseline
    clear = with_secrets_back(run, hidden, Scrubber.of_environment())
    renamed = {
        short_digest(key(as_given)): short_digest(key(as_stored))
        for key in (variant_key("outcome"), variant_key("text"), variant_key("reasoning"))
        for as_stored, as_given in zip(hidden, clear, strict=True)
    }
    baseline = baseline.model_copy(deep=True)
    for prompt in baseline.prompts:
        for level, variants in prompt.variants.items():
            counts: Counter[str] = Counter()
            for digest, count in variants.items():
                counts[renamed.get(digest, digest)] += count
            prompt.variants[level] = dict(counts)
    return baseline
