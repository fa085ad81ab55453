"""How a summary tells of the checks of whether a server works."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from askagain.render.summary import MINOR, Check, Step, Summary
from askagain.schema.checks import TITLES, CheckCode, CheckStatus, HealthCheck, failed

MARKS: dict[CheckStatus, str] = {"passed": "✓", "failed": "✗", "untested": MINOR}
_LOOKS_FOR: dict[CheckCode, str] = {
    "template": "a wrong chat template",
    "truncation": "a prompt that is silently cut",
    "special_tokens": "special tokens in an answer",
    "parsing": "an answer or a tool call in the wrong field",
    "nonsense": "gibberish",
    "recall": "failure to repeat a line of a prompt that fits",
    "errors": "requests that fail",
}


def lead_of(checks: Sequence[HealthCheck]) -> str:
    """Return the sentences with which failed checks lead a verdict, or "" if none failed."""
    return " ".join(check.summary for check in failed(checks))


def led_by_failures(summary: Summary, checks: Sequence[HealthCheck]) -> Summary:
    """Put the checks that a run's responses fail before all that its own summary says."""
    if not failed(checks):
        return summary
    return replace(
        summary,
        verdict=f"{lead_of(checks)} {summary.verdict}",
        checks=[*failure_rows(checks), *summary.checks],
        steps=[*advice_steps(checks), *summary.steps],
    )


def failure_rows(checks: Sequence[HealthCheck]) -> Iterator[Check]:
    """Yield a line for each failed check."""
    for check in failed(checks):
        yield Check("✗", TITLES[check.code], check.evidence, unquoted=check.summary)


def working_row(checks: Sequence[HealthCheck]) -> Iterator[Check]:
    """Yield one line that names the checks that passed, if any did."""
    if passed := names_with(checks, "passed"):
        mark, names = MINOR if failed(checks) else "✓", f"{', '.join(passed)}."
        text = f"{len(passed)} of {len(checks)}: {names}"
        if len(passed) == len(checks):
            text = f"All {len(checks)}. They test whether the server works at all."
        sought = [_LOOKS_FOR[check.code] for check in checks if check.status == "passed"]
        note = f"They found no sign of: {'; '.join(sought)}."
        yield Check(mark, "Checks passed", text, note=note)


def names_with(checks: Sequence[HealthCheck], status: CheckStatus) -> list[str]:
    """Name the checks that have this status."""
    return [TITLES[check.code].lower() for check in checks if check.status == status]


def advice_steps(checks: Sequence[HealthCheck]) -> Iterator[Step]:
    """Yield what to do about the failed checks: a launch setting, or else the advice."""
    broken = failed(checks)
    if settings := dict.fromkeys(check.setting for check in broken if check.setting):
        yield Step("Restart with", words=[" ".join(settings)])
    for advice in dict.fromkeys(check.advice for check in broken if not check.setting):
        yield Step("What to do", advice)
