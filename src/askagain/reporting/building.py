"""Putting a run's report together."""

from typing import get_args

from askagain.analysis import METHOD_VERSION
from askagain.analysis.arm_reports import arm_report, headline_level
from askagain.analysis.arm_results import ArmResults, results_by_arm
from askagain.analysis.audit_size import audit_retrieval, audit_size
from askagain.analysis.backends import backend_namer
from askagain.analysis.conditions import run_conditions
from askagain.analysis.contrasts import arm_contrasts
from askagain.analysis.divergence_points import divergence_points
from askagain.analysis.page import add_page
from askagain.analysis.rates import mean_rate, observed
from askagain.analysis.similarity import Embedded, sameness_warning, similarities
from askagain.analysis.warnings.registry import run_warnings
from askagain.diagnosis.commands import recheck_options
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
    by_arm, namer = results_by_arm(run), backend_namer(run)
    arms = {name: arm_report(results, namer) for name, results in by_arm.items()}
    concluded, reproduction = _diagnosed(run)
    warnings = run_warnings(run.model_copy(update={"conclusions": concluded}), by_arm, arms)
    lead = by_arm[run.headline_arm]
    similarity = similarities(lead, embedded) if options.similarity else {}
    if (sameness := sameness_warning(similarity)) and all(
        w.code != sameness.code for w in warnings
    ):
        warnings.append(sameness)
    # The headline arm first, and after it those in which there is most to see.
    telling = sorted(
        by_arm.values(),
        key=lambda s: (
            s is not lead,
            s.arm.vary_seed,
            s.arm.one_token,
            not arms[s.arm.name].levels["text"].rate,
        ),
    )
    forked = (
        forks
        for s in telling
        if s.arm.role not in ("many_seeds", "one_seed") and (forks := divergence_points(s))
    )
    # After a leak, any answer may hold a stranger's text.
    quotes = all(warning.code != "leak" for warning in warnings)
    scores = {name: score for name, each in by_arm.items() if (score := score_of(each))}
    control = by_arm.get(lead.arm.reference or "")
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
        **dict(concluded or {}),
        reproduction=reproduction,
        size=None if concluded else audit_size(lead, control),
        has_rows=any(each.rows or each.vectors[1:] for each in lead.scorable),
        setups={arm.name: arm.setup for arm in run.arms if arm.setup},
        recheck_options=recheck_options(run) if run.is_search and not run.redacted else None,
        trace=trace_report(run, arms[run.headline_arm]),
        score=scores.get(run.headline_arm),
        scores=scores if len(by_arm) > 1 else {},
        totals=totals_of(list(scores.values())) if run.has_imported_conditions else None,
        within_conditions=_within(by_arm, headline_level(arms[run.headline_arm]))
        if run.has_imported_conditions
        else None,
        forks=next(forked, []) if quotes else [],
        similarity=similarity,
        notes=[
            *run.notes,
            *([_REDACTED] if run.redacted else []),
            *([_AS_STORED] if run.conclusions and run.redacted and run.is_search else []),
            *_grid_notes(by_arm),
            *filter(None, [why_no_score(lead)]),
        ],
    )
    if not concluded:
        report.retrieval = audit_retrieval(lead, control)
    if with_details:
        add_page(report, telling, quotes=quotes)
    return report


def _within(by_arm: dict[str, ArmResults], level: Level) -> Rate:
    rated = [each for each in by_arm.values() if not each.why_no_rate(level)]
    return mean_rate([one for each in rated for one in observed(each, each.counts(level))])


def _diagnosed(run: Run) -> tuple[Conclusions | None, Reproduction | None]:
    """A run that lacks what they are worked out from has come with its conclusions."""
    if run.kind == "reread":
        return run.conclusions if run.redacted else reread_conclusions(run), None
    if not run.is_search or (run.redacted and run.conclusions):
        return run.conclusions if run.kind == "diagnosis" else None, None
    state = state_of(run)
    concluded = conclusions_of(state)
    reproduction = reproduction_of(state, concluded.findings)
    return with_tuning(concluded, run) if run.tuning else concluded, reproduction


def _grid_notes(by_arm: dict[str, ArmResults]) -> list[str]:
    """What a temperature by seed grid says, in words."""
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
                "With a seed they differed too; `askagain diagnose` tests whether the seed is"
                " ignored."
                if any(seeded)
                else (
                    "With a seed, no difference was seen above temperature 0, which is consistent"
                    " with a seed that takes effect."
                )
            )
    elif unseeded:
        notes.append(
            "No difference was seen above temperature 0 without a seed; `askagain diagnose` tests"
            " whether the temperature is ignored."
        )
    if (False, True) in varies and (False, False) in varies:
        notes.append(
            "At temperature 0 nothing is sampled, so a seed is not expected to change anything."
        )
    return notes
