"""Turns runs into reports, and writes and verifies those. No measured server is contacted."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from askagain import limits
from askagain.analysis.similarity import Embedded, compared_responses
from askagain.api.storing import (
    RunLike,
    file_name,
    for_analysis,
    for_comparison,
    read_askagain_file,
)
from askagain.comparison.comparing import Side, add_conditions, compared
from askagain.comparison.hidden_text import hide_secrets_consistently
from askagain.errors import InputError
from askagain.files.writing import write_atomically
from askagain.gate.checking import results_of_arm
from askagain.option_names import cli_or_python, option
from askagain.options import Grader
from askagain.outcomes.scoring import choose_scoring, scored
from askagain.reporting.building import build_report
from askagain.reporting.verification import verify_report, verify_run
from askagain.schema.base import Json
from askagain.schema.baseline import Verification
from askagain.schema.formatting import listed
from askagain.schema.report import Report, ReportOptions
from askagain.schema.run import OutcomeFunction, Run
from askagain.secrecy.plans import has_credentials, without_credentials
from askagain.store.parsing import collector_paused, validated
from askagain.store.runfile import read_report
from askagain.tracing.outcomes import with_common_outcome

if TYPE_CHECKING:
    from askagain.endpoint.target import Endpoint

EmbedProgress = Callable[[int, int], None]

# Only some reports have these files, so one that an earlier report left is removed.
_OPTIONAL_FILES = ("gaps.svg", "ladder.svg", "similarity.svg", "issue.md", "repro.py")


def _notebook_html(report: Report) -> str:
    """Render a report as the framed page that a notebook displays."""
    from askagain.render.page import framed_page
    from askagain.reporting.summaries import summary_to_send

    return framed_page(summary_to_send(report))


Report.as_html = _notebook_html


def analyse(
    run: RunLike,
    *,
    outcome: str | None = None,
    grader: Grader | None = None,
    model_label: str | None = None,
    arm: str | None = None,
    similarity: bool = False,
    embedder: "str | Endpoint | None" = None,
    on_embedded: EmbedProgress | None = None,
    details: bool = True,
) -> Report:
    """Return the report of a run.

    `outcome` or `grader` rescores the responses, and `arm` picks the headline arm. `embedder` is
    a hub name, a folder, a URL or an Endpoint, and implies `similarity`. `details` are for the
    HTML page only.
    """
    with collector_paused():
        name, run = file_name(run), _prepared(for_analysis(run), outcome, grader, arm)
    options = ReportOptions(
        model_label=model_label,
        rescored=bool(outcome or grader),
        similarity=similarity or bool(embedder),
    )
    report = _report(run, options, _embedded(run, embedder, on_embedded), details)
    report.file_names = [name]
    return report


def compare(
    a: RunLike,
    b: RunLike,
    *more: RunLike,
    outcome: str | None = None,
    grader: Grader | None = None,
    model_label: str | None = None,
    compare_model_label: str | None = None,
    arm: str | None = None,
    compare_arm: str | None = None,
    similarity: bool = False,
    embedder: "str | Endpoint | None" = None,
    on_embedded: EmbedProgress | None = None,
    details: bool = True,
) -> Report:
    """Return the report of A, with the verdict on B in `comparison` and the rates in `contrasts`.

    With `more`, `comparisons` sets each run against A, and `history` says what changed in which.
    """
    if 2 + len(more) > limits.COMPARED_RUNS:
        raise InputError(f"At most {limits.COMPARED_RUNS} runs can be compared. Give fewer.")
    names = list(map(file_name, (a, b, *more)))
    a, *others = hide_secrets_consistently(
        with_common_outcome([for_comparison(run) for run in (a, b, *more)])
    )
    a = _prepared(a, outcome, grader, arm)
    options = ReportOptions(
        model_label=model_label,
        rescored=bool(outcome or grader),
        similarity=similarity or bool(embedder),
    )
    report_a = _report(a, options, _embedded(a, embedder, on_embedded), details=False)
    report_a.file_names = names
    report_a.options.compare_model_label = compare_model_label
    report_a.options.compare_arm = compare_arm if more else None
    sides = [Side(results_of_arm(a, None), report_a)]
    for other in others:
        run = _prepared(other, outcome, grader, compare_arm or _same_condition(a, other, arm))
        label = compare_model_label if len(sides) == 1 else None
        report = _report(run, ReportOptions(model_label=label), None, details=False)
        sides.append(Side(results_of_arm(run, None), report))
    report = compared(sides, with_details=details)
    if report.comparison and not (arm or compare_arm):
        for comparison, side in zip(
            report.comparisons or [report.comparison], sides[1:], strict=True
        ):
            if a.has_imported_conditions and side.results.run.has_imported_conditions:
                add_conditions(comparison, a, side.results.run)
    return report


def write_report(report: Report, folder: str | Path) -> list[Path]:
    """Write report.json, report.md, report.html, card.png and any plots into a folder.

    A diagnosis with a finding also gets issue.md and repro.py.
    """
    from askagain.render.files import drawn_files
    from askagain.render.json import json_report
    from askagain.reporting.summaries import summary_to_send

    files = {"report.json": json_report(report).encode()} | drawn_files(summary_to_send(report))
    for name, data in files.items():
        write_atomically(Path(folder, name), [data])
    for stale in set(_OPTIONAL_FILES) - set(files):
        # A file of this name that does not say where it is from may be the user's own.
        path = Path(folder, stale)
        if path.is_file() and (path.suffix == ".svg" or b"by askagain" in path.read_bytes()):
            path.unlink()
    return [Path(folder, name) for name in files]


def verify(
    run: RunLike,
    report: Report | str | Path | None = None,
    *,
    compare_with: RunLike | Sequence[RunLike] | None = None,
    grader: Grader | None = None,
    embedder: "str | Endpoint | None" = None,
) -> Verification:
    """Check a run file, and that a report follows from it.

    A report made with a second run, a grader or an embedder needs the same again to be checked.
    """
    run = for_analysis(run)
    result = verify_run(run)
    if report is None:
        return result
    given = (
        report.model_dump(mode="json")
        if isinstance(report, Report)
        else read_askagain_file(read_report, Path(report), "report")
    )
    options = validated(ReportOptions, given.get("options"), "The report")
    comparison = _dict_at(given, "comparison")
    others = [compare_with] if isinstance(compare_with, Run | str | Path) else compare_with or []
    if comparison and not others:
        second = cli_or_python("--compare", "`compare_with`")
        raise InputError(f"The report compares runs. Give the second, and any more, with {second}.")
    common: Json = {
        "model_label": options.model_label,
        "arm": next(
            (arm.name for arm in run.arms if arm.name == _dict_at(given, "headline").get("arm")),
            None,
        ),
        "similarity": options.similarity,
        "embedder": embedder,
        "details": False,
    } | _rescoring(given, options, grader)
    runs = [run]
    if not others:
        recomputed = analyse(run, **common)
    else:
        runs += map(for_comparison, others)
        compare_arm = options.compare_arm or (None if others[1:] else comparison.get("arm_b"))
        if comparison.get("scores"):
            common["arm"] = compare_arm = None
        recomputed = compare(
            *runs,
            compare_arm=compare_arm,
            compare_model_label=options.compare_model_label,
            **common,
        )
    skipped = []
    if "cosine" in _dict_at(given, "similarity") and embedder is None:
        skipped = ["cosine"]
        result.notes.append(
            f"Embeddings were not recomputed; give {option('embedder')} to check the cosine"
            " figures."
        )
        # The cosine figures may be what raised this warning.
        if "same_answer_everywhere" in str(given.get("warnings")):
            skipped.append("warnings")
    if any(map(has_credentials, runs)):
        skipped += ["parameters", "curl", "command", "conditions", "differences", "confounds"]
        result.notes.append(
            "The run holds credentials, which a report now hides, so its requests were not checked."
        )
    verify_report(result, given, recomputed, runs, skipped)
    return result


def _same_condition(a: Run, other: Run, arm: str | None) -> str | None:
    """Return the arm of `other` to compare with A's headline arm, or None for its own headline.

    The conditions of an import are in no set order, so they are matched by name.
    """
    if not (other.has_imported_conditions or (a.has_imported_conditions and not arm)):
        return None
    if any(condition.name == a.headline_arm for condition in other.arms):
        return a.headline_arm
    names = listed(
        [
            condition.name
            for run in (a, other)
            if run.has_imported_conditions
            for condition in run.arms
        ]
    )
    raise InputError(
        f"An import has several conditions ({names}). Say which to compare, with {option('arm')}"
        f" for the first run and {option('compare_arm')} for the other."
    )


def _dict_at(document: Json, key: str) -> Json:
    """Return the object under a key, or an empty one if the value is missing or is no object."""
    value = document.get(key)
    return value if isinstance(value, dict) else {}


def _rescoring(given: Json, options: ReportOptions, grader: Grader | None) -> Json:
    """Return the arguments that rescore a run in the way that the given report was rescored."""
    if not options.rescored:
        return {}
    if given.get("outcome") is None:
        return {"outcome": "none"}
    function = validated(OutcomeFunction, given["outcome"], "The report")
    if function.source == "grader" and grader is None:
        raise InputError(
            f"The report was rescored by the grader {function.name}. Give that file with"
            f" {option('grader')}."
        )
    return {"grader": grader} if function.source == "grader" else {"outcome": function.name}


def _prepared(run: Run, outcome: str | None, grader: Grader | None, arm: str | None) -> Run:
    """Return the run without credentials, rescored if asked, and with `arm` as its headline."""
    run = without_credentials(run)
    if outcome or grader:
        scoring = choose_scoring(outcome, grader)
        if run.redacted and scoring:
            raise InputError("A redacted run has no text to rescore. Use the original run file.")
        run = scored(run, scoring)
    return (
        run.model_copy(update={"headline_arm": results_of_arm(run, arm).arm.name}) if arm else run
    )


def _report(run: Run, options: ReportOptions, embedded: Embedded | None, details: bool) -> Report:
    with collector_paused():
        return build_report(run, options, embedded=embedded, with_details=details)


def _embedded(
    run: Run, embedder: "str | Endpoint | None", on_embedded: EmbedProgress | None
) -> Embedded | None:
    """Embed the distinct texts of the headline arm, or return None if there is no embedder."""
    if not embedder:
        return None
    from askagain.api.embedding import embed

    texts = dict.fromkeys(
        response.text for response in compared_responses(results_of_arm(run, None))
    )
    return embed(list(texts), embedder, on_embedded or (lambda done, total: None))
