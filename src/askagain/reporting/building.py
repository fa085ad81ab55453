"""Builds the `Report` of a run from its responses.

An arm is one condition of sending. The headline arm is the one whose rate the report leads with.
"""

from typing import get_args

from askagain.analysis import METHOD_VERSION
from askagain.analysis.arm_reports import arm_report, headline_level
from askagain.analysis.arm_results import ArmResults, results_by_arm
from askagain.analysis.audit_size import audit_retrieval, audit_size
from askagain.analysis.backends import backend_namer
from askagain.analysis.conditions import run_conditions, server_settings
from askagain.analysis.contrasts import arm_contrasts
from askagain.analysis.divergence_points import divergence_points
from askagain.analysis.failed_responses import error_counts
from askagain.analysis.health.runs import failed_checks, faults_in
from askagain.analysis.page import add_page
from askagain.analysis.providers import providers_in
from askagain.analysis.rates import mean_rate, observed
from askagain.analysis.similarity import Embedded, sameness_warning, similarities
from askagain.analysis.warnings.registry import run_warnings
from askagain.diagnosis.conclusions import conclusions_of
from askagain.diagnosis.registry import state_of
from askagain.diagnosis.reproduction import reproduction_of
from askagain.evaluations.scores import score_of, totals_of, why_no_score
from askagain.rereading.verdicts import reread_conclusions
from askagain.schema.base import Level
from askagain.schema.findings import Conclusions, Reproduction
from askagain.schema.plan import AuditRole
from askagain.schema.rates import Rate
from askagain.schema.report import Headline, Report, ReportOptions
from askagain.schema.run import Run
from askagain.tracing.report import trace_report
from askagain.tuning.results import with_tuning
from askagain.version import __version__
from askagain.wording.recheck_command import recheck_options

_REDACTED = (
    "This run is redacted. Its rates are those of the original; prompts, answers, forks, "
    "divergence curves, logprob drift and similarity can no longer be shown."
)
_AS_STORED = "Its findings cannot be worked out without the text, so they are as stored with it."


def build_report(
    run: Run,
    options: ReportOptions,
    *,
    embedded: Embedded | None = None,
    with_details: bool = False,
) -> Report:
    """Compute all the figures, warnings and conclusions of a run.

    `embedded` holds the responses' embeddings, for the similarity figures. `with_details` adds what
    only the HTML page shows.
    """
    by_arm, namer = results_by_arm(run), backend_namer(run)
    arms = {name: arm_report(results, namer) for name, results in by_arm.items()}
    conclusions, reproduction = _conclusions_and_reproduction(run)
    faults = [] if run.kind == "diagnosis" and conclusions else faults_in(run)
    concluded = run.model_copy(update={"conclusions": conclusions})
    warnings = run_warnings(concluded, by_arm, arms, faults)
    headline = by_arm[run.headline_arm]
    similarity = similarities(headline, embedded) if options.similarity else {}
    if (sameness := sameness_warning(similarity)) and all(
        warning.code != sameness.code for warning in warnings
    ):
        warnings.append(sameness)
    # The headline arm first, and after it those in which there is most to see.
    by_interest = sorted(
        by_arm.values(),
        key=lambda results: (
            results is not headline,
            results.arm.vary_seed,
            results.arm.one_token,
            not arms[results.arm.name].levels["text"].rate,
        ),
    )
    points_by_arm = (
        points
        for results in by_interest
        if results.arm.role not in ("many_seeds", "one_seed", "check")
        and (points := divergence_points(results))
    )
    # After a leak, any answer may hold a stranger's text.
    may_quote = all(warning.code != "leak" for warning in warnings)
    scores = {name: score for name, results in by_arm.items() if (score := score_of(results))}
    control = by_arm.get(headline.arm.reference or "")
    report = Report(
        method_version=METHOD_VERSION,
        tool_version=__version__,
        run_sha256=run.actual_sha256,
        kind=run.kind,
        status=run.status,
        simulated=run.simulated,
        redacted=run.redacted,
        options=options,
        outcome=run.outcome,
        conditions=run_conditions(run, options.model_label),
        preflight=run.preflight,
        headline=Headline(arm=run.headline_arm, level=headline_level(arms[run.headline_arm])),
        arms=arms,
        contrasts=[
            contrast
            for results in by_arm.values()
            if results.arm.reference
            for contrast in arm_contrasts(results, by_arm[results.arm.reference])
        ],
        warnings=warnings,
        **dict(conclusions or {}),
        reproduction=reproduction,
        server_settings=server_settings(run),
        errors=error_counts(run) if run.is_search and may_quote else [],
        size=None if conclusions else audit_size(headline, control),
        providers=None if conclusions else providers_in(run, run.responses),
        has_rows=any(response.rows or response.vectors[1:] for response in headline.scorable),
        setups={arm.name: arm.setup for arm in run.arms if arm.setup},
        recheck_options=recheck_options(run) if run.is_search and not run.redacted else None,
        trace=trace_report(run, arms[run.headline_arm]),
        score=scores.get(run.headline_arm),
        scores=scores if len(by_arm) > 1 else {},
        totals=totals_of(list(scores.values())) if run.has_imported_conditions else None,
        within_conditions=_rate_within_arms(by_arm, headline_level(arms[run.headline_arm]))
        if run.has_imported_conditions
        else None,
        forks=next(points_by_arm, []) if may_quote else [],
        similarity=similarity,
        notes=[
            *run.notes,
            *([_REDACTED] if run.redacted else []),
            *([_AS_STORED] if run.conclusions and run.redacted and run.is_search else []),
            *_grid_notes(by_arm),
            *filter(None, [why_no_score(headline)]),
        ],
    )
    if not conclusions:
        report.retrieval = audit_retrieval(headline, control)
        report.checks = [
            check if may_quote else check.unquoted() for check in failed_checks(faults)
        ]
    elif run.redacted:
        report.checks = [check.unquoted() for check in conclusions.checks]
    if with_details:
        add_page(report, by_interest, quotes=may_quote)
    return report


def _rate_within_arms(by_arm: dict[str, ArmResults], level: Level) -> Rate:
    """Return the mean rate of differences within the arms that have a rate at this level."""
    rated = [results for results in by_arm.values() if not results.why_no_rate(level)]
    return mean_rate(
        [
            observation
            for results in rated
            for observation in observed(results, results.counts(level))
        ]
    )


def _conclusions_and_reproduction(run: Run) -> tuple[Conclusions | None, Reproduction | None]:
    """Return a run's conclusions and the data of its repro.py, each None if it has none.

    A run that lacks what they are worked out from, such as a redacted one, comes with its
    conclusions.
    """
    if run.kind == "reread":
        return run.conclusions if run.redacted else reread_conclusions(run), None
    if not run.is_search or (run.redacted and run.conclusions):
        return run.conclusions if run.kind == "diagnosis" else None, None
    state = state_of(run)
    conclusions = conclusions_of(state)
    reproduction = reproduction_of(state, conclusions)
    return with_tuning(conclusions, run) if run.tuning else conclusions, reproduction


def _grid_notes(by_arm: dict[str, ArmResults]) -> list[str]:
    """Return sentences on what a grid of temperatures and seeds showed."""
    # Whether each arm varied, keyed by (temperature above 0, has a seed).
    varies: dict[tuple[bool, bool], list[bool]] = {}
    for results in by_arm.values():
        parameters = results.arm.parameters()
        temperature = parameters.get("temperature")
        if (
            results.arm.role in get_args(AuditRole)
            and isinstance(temperature, int | float)
            and not results.why_no_rate("text")
        ):
            differs = any(len(counts) > 1 for counts in results.counts("text").values())
            varies.setdefault(
                (temperature > 0, "seed" in parameters or "random_seed" in parameters), []
            ).append(differs)
    unseeded, seeded = varies.get((True, False)), varies.get((True, True))
    notes = []
    if unseeded and any(unseeded):
        notes.append(
            "Above temperature 0 and without a seed, responses are meant to differ; --similarity"
            " shows by how much."
        )
        if seeded:
            notes.append(
                "With a seed they differed too; “askagain diagnose” tests whether the seed is"
                " ignored."
                if any(seeded)
                else (
                    "With a seed, no difference was seen above temperature 0, which is consistent"
                    " with a seed that takes effect."
                )
            )
    elif unseeded:
        notes.append(
            "No difference was seen above temperature 0 without a seed; “askagain diagnose” tests"
            " whether the temperature is ignored."
        )
    if (False, True) in varies and (False, False) in varies:
        notes.append(
            "At temperature 0 nothing is sampled, so a seed is not expected to change anything."
        )
    return notes
