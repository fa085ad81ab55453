"""Every warning, in the order in which they are shown, and what each does to a verdict.

A gate is a pass-or-fail condition on a run, such as --max-rate. An arm is one condition under which
the prompts were sent.
"""

from collections.abc import Callable
from dataclasses import dataclass

from askagain.analysis.arm_results import ArmResults
from askagain.analysis.failed_responses import has_met_a_limit
from askagain.analysis.health.runs import RunFault
from askagain.analysis.warnings import Seen, Sighting, failures, faults, malformed, whole_run
from askagain.analysis.warnings.arms import (
    cache_not_bypassed,
    client_bottleneck,
    empty_responses,
    false_answers,
    few_prompts,
    first_response_differs,
    grader_errors,
    low_concurrency,
    mostly_censored,
    no_load,
    no_outcome,
    queued,
    replayed,
    rows_differ,
    same_answer_everywhere,
)
from askagain.schema.formatting import listed
from askagain.schema.plan import EXTRA_ARMS, Role
from askagain.schema.rates import ArmReport
from askagain.schema.report import Blocked, RunWarning
from askagain.schema.run import Run


@dataclass(frozen=True)
class WarningKind:
    """A kind of warning: its check, the runs that it applies to, and its effect on a verdict.

    A kind without `in_run`, `in_arm` or `in_faults` is raised by a comparison.
    """

    code: str
    in_run: Callable[[Run, whole_run.Results, whole_run.Arms], Sighting | None] | None = None
    in_arm: Callable[[ArmResults, ArmReport], Seen] | None = None
    in_faults: Callable[[list[RunFault]], Sighting | None] | None = None
    blocks: Blocked | None = None
    """The gates that cannot pass, because agreement is no evidence under this warning."""
    is_bounded: bool = False
    """Whether a --max-rate may still pass, if it holds even had every lost response differed."""
    doubt: str | None = None
    """A clause that the headline must add."""
    fails: bool = False
    """Whether the warning shows a fault of the server, which fails any gate."""
    is_error: bool = False
    """Whether the warning fails a pytest test by itself, as does one that blocks every gate."""
    in_probes: bool = True
    """Whether it applies to a diagnosis or a fingerprint.

    These have short answers on purpose, and deal with a cold cache themselves.
    """
    in_programs: bool = True
    """Whether it applies to a traced program or a function, which is one task with its own load."""
    is_about_load: bool = False
    """It says that a load was not reached, which is no news where none was promised."""
    roles_in_search: tuple[Role, ...] | None = None
    """The roles of the arms of a diagnosis that the warning applies to. None means all."""
    summary: str | None = None
    """A sentence to show instead of the evidence on the first screen."""
    since_method: int = 1
    """The method version that introduced the warning. An earlier report may lack it."""

    def warning(self, sighting: Sighting) -> RunWarning:
        """Build the report's warning from what the check found."""
        return RunWarning(
            code=self.code,
            message=f"{sighting.evidence} {sighting.remedy}",
            evidence=sighting.evidence,
            remedy=sighting.remedy,
            summary=self.summary or sighting.summary or sighting.evidence,
            arms=list(sighting.arms),
            blocks=self.blocks,
            doubt=self.doubt,
        )


_KINDS = (
    WarningKind(
        "digest_mismatch",
        in_run=whole_run.digest_mismatch,
        blocks="gates",
        doubt="the run file was altered",
    ),
    WarningKind(
        "leak",
        in_run=faults.leak,
        fails=True,
        doubt="words leaked from one request to another",
        since_method=3,
    ),
    WarningKind("foreign_words", in_run=faults.foreign_words, in_probes=False, since_method=4),
    WarningKind(
        "corruption",
        in_run=faults.corruption,
        fails=True,
        doubt="some answers look corrupted",
        in_probes=False,
        since_method=3,
    ),
    WarningKind(
        "not_finite",
        in_run=faults.not_finite,
        fails=True,
        doubt="some vectors hold NaN",
        since_method=5,
    ),
    WarningKind("prompt_tokens_differ", since_method=3),
    WarningKind("penalty_differs", since_method=3),
    WarningKind("partial_run", in_run=whole_run.partial_run, blocks="gates"),
    WarningKind("model_not_listed", in_run=whole_run.model_not_listed),
    WarningKind("parameter_dropped", in_run=whole_run.parameter_dropped),
    WarningKind("backends", in_run=whole_run.backends),
    WarningKind(
        "changed_on_resume",
        in_run=whole_run.changed_on_resume,
        blocks="gates",
        doubt="the server's answers changed when the run was resumed",
        since_method=2,
    ),
    WarningKind(
        "changed_during_run",
        in_run=whole_run.changed_during_run,
        blocks="gates",
        in_probes=False,
        since_method=4,
    ),
    WarningKind("unscorable", in_arm=failures.unscorable, is_error=True),
    WarningKind(
        "rejected_prompts",
        in_arm=failures.rejected_prompts,
        doubt="the server refused some prompts",
        is_error=True,
        since_method=2,
    ),
    WarningKind(
        "failing_prompts",
        in_arm=failures.failing_prompts,
        blocks="gates",
        is_bounded=True,
        doubt="some prompts always failed",
        since_method=2,
    ),
    WarningKind(
        "cut_responses",
        in_arm=failures.cut_responses,
        blocks="gates",
        is_bounded=True,
        doubt="failed responses hide differences",
        since_method=2,
    ),
    WarningKind(
        "content_filter",
        in_arm=failures.content_filter,
        blocks="gates",
        is_bounded=True,
        doubt="a content filter cut some responses",
        since_method=2,
    ),
    WarningKind("resent", in_arm=failures.resent, since_method=2),
    WarningKind("replayed", in_arm=replayed, blocks="gates", doubt="a response cache answered"),
    WarningKind(
        "empty_responses",
        in_arm=empty_responses,
        blocks="gates",
        doubt="some responses were empty",
        roles_in_search=("written",),
    ),
    WarningKind(
        "false_answers",
        in_arm=false_answers,
        blocks="gates",
        doubt="the answers are no real answers",
        in_programs=False,
        roles_in_search=(),
        since_method=4,
    ),
    WarningKind(
        "no_load",
        in_arm=no_load,
        is_about_load=True,
        blocks="gates",
        doubt="the load was never there",
        in_programs=False,
        roles_in_search=(),
        since_method=4,
    ),
    WarningKind(
        "rows_differ",
        in_arm=rows_differ,
        blocks="gates",
        doubt="items of one request were missing or unlike their equals",
        in_probes=False,
        since_method=4,
    ),
    WarningKind("invalid_tool_calls", in_run=malformed.invalid_tool_calls, since_method=3),
    WarningKind(
        "malformed_answers", in_faults=malformed.malformed_answers, in_probes=False, since_method=5
    ),
    WarningKind("no_outcome", in_arm=no_outcome, blocks="outcome_gates"),
    WarningKind("grader_errors", in_arm=grader_errors, blocks="outcome_gates"),
    WarningKind(
        "same_answer_everywhere",
        in_arm=same_answer_everywhere,
        doubt="different prompts got the same answer or outcome",
        in_probes=False,
    ),
    WarningKind(
        "low_concurrency",
        in_arm=low_concurrency,
        is_about_load=True,
        roles_in_search=(),
        in_programs=False,
    ),
    WarningKind("client_bottleneck", in_arm=client_bottleneck, roles_in_search=()),
    WarningKind(
        "queued",
        in_arm=queued,
        is_about_load=True,
        doubt="the server queued the requests",
        roles_in_search=(),
    ),
    WarningKind("cache_not_bypassed", in_arm=cache_not_bypassed),
    WarningKind(
        "first_response_differs",
        in_arm=first_response_differs,
        summary="It is mostly the first response that differs, as with a cold prompt cache.",
        in_probes=False,
        in_programs=False,
    ),
    WarningKind(
        "mostly_censored",
        in_arm=mostly_censored,
        in_probes=False,
        summary="Most answers were cut at the token cap, so whole ones may differ more.",
    ),
    WarningKind("few_prompts", in_arm=few_prompts, in_probes=False, in_programs=False),
)
WARNINGS = {kind.code: kind for kind in _KINDS}


def run_warnings(
    run: Run, by_arm: dict[str, ArmResults], arms: dict[str, ArmReport], faults: list[RunFault]
) -> list[RunWarning]:
    """Run every check that applies to this kind of run, and return the warnings in order.

    `faults` are those that its responses show. Finding them is slow, so the caller does it once.
    """
    is_probe = run.kind in ("diagnosis", "fingerprint")
    is_program = run.kind in ("trace", "function")
    kinds = [
        kind
        for kind in _KINDS
        if (kind.in_probes or not is_probe) and (kind.in_programs or not is_program)
    ]

    def sighting(kind: WarningKind) -> Sighting | None:
        if kind.in_run:
            return kind.in_run(run, by_arm, arms)
        if kind.in_faults:
            return kind.in_faults(faults)
        return _in_arms(kind, run, by_arm, arms) if kind.in_arm else None

    return [kind.warning(seen) for kind in kinds if (seen := sighting(kind))]


def _in_arms(
    kind: WarningKind, run: Run, by_arm: dict[str, ArmResults], arms: dict[str, ArmReport]
) -> Sighting | None:
    """Check each arm, and return the headline arm's evidence, or else the first that is found."""
    assert kind.in_arm
    # What the checks meet is for them to report.
    measured = (name for name, results in by_arm.items() if _is_warned_of(results))
    order = sorted(measured, key=lambda name: name != run.headline_arm)
    if run.is_search and kind.roles_in_search is not None:
        order = [name for name in order if by_arm[name].arm.role in kind.roles_in_search]
    if kind.is_about_load:
        order = [name for name in order if (run.kind, by_arm[name].arm.role) not in EXTRA_ARMS]
    seen = {name: found for name in order if (found := kind.in_arm(by_arm[name], arms[name]))}
    if not seen:
        return None
    name, *others = seen
    evidence, remedy = seen[name]
    sentence = evidence[0].upper() + evidence[1:]
    where = f"Under the condition {name}, {evidence}" if len(arms) > 1 else sentence
    role = arms[name].role
    summary = f"With {name}, {evidence}." if role == "condition" else f"{sentence}."
    summary = f"One at a time, {evidence}." if role == "control" else summary
    also = f" Also in: {listed(others)}." if others else ""
    return Sighting(f"{where}.{also}", remedy, tuple(seen), summary)


def _is_warned_of(results: ArmResults) -> bool:
    """Leave out the arms of the checks, and those that only found a limit on length."""
    prompts = {prompt.id: prompt for prompt in results.run.prompts if prompt.is_long_input}
    is_too_long = any(
        has_met_a_limit(response, prompts[response.prompt_id], results.arm.k or 1)
        for response in (results.responses if prompts else ())
        if response.prompt_id in prompts
    )
    return results.arm.role != "check" and not is_too_long
