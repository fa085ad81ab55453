"""The ways in which a figure could mislead. Each warning has a code, its evidence and a remedy."""

from askagain.schema.report import RunWarning

Seen = tuple[str, str] | None
"""What a check of one arm found: the evidence and the remedy."""


def warning(code: str, evidence: str, remedy: str, arms: list[str] | None = None) -> RunWarning:
    return RunWarning(
        code=code, message=f"{evidence} {remedy}", evidence=evidence, remedy=remedy, arms=arms or []
    )
