"""Printing a report, and choosing the exit code that goes with a measurement."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from askagain.api.analysing import analyse
from askagain.cli.output import print_error, say_summary
from askagain.errors import INTERRUPTED, EndpointError, InputError
from askagain.render.json import json_report
from askagain.reporting.summaries import summary_of
from askagain.schema.checks import failed
from askagain.schema.plan import EXTRA_ARMS
from askagain.schema.report import Report
from askagain.schema.run import Run
from askagain.wording.commands import Names


def show(report: Report, names: Names, verbose: bool) -> None:
    """Print a report's summary. `names` holds the paths and URLs that its next steps mention."""
    say_summary(summary_of(report, names), verbose)


def print_json(report: Report) -> None:
    """Print a report as JSON, and warn on standard error if the run's digest does not match."""
    print(json_report(report), end="")
    for warning in report.warnings:
        if warning.code == "digest_mismatch":
            print_error(warning.message, "Warning")


def refuse_replacing(inputs: Iterable[Path], folder: Path | None) -> None:
    """Raise InputError if writing `report.json` into the folder would replace an input."""
    for path in inputs:
        if folder and path.resolve() == (folder / "report.json").resolve():
            raise InputError(f"The report would replace {path}. Choose another --out-dir.")


def exit_if_unusable(runs: Sequence[Run], reports: Sequence[Report] = (), remedy: str = "") -> None:
    """Exit with an error code if a run was interrupted, failed or had too many errors.

    First say why any run is incomplete, followed by `remedy`. `reports` holds the runs' reports if
    the caller has them. Otherwise they are computed.
    """
    for run in runs:
        if run.status != "complete" and (run.status_detail or remedy):
            print_error(f"{run.status_detail} {remedy}".strip(), run.status.capitalize())
    statuses = {run.status for run in runs}
    if "interrupted" in statuses:
        sys.exit(INTERRUPTED)
    reports = reports or [analyse(run, details=False) for run in runs]
    if all(report.symptom and failed(report.checks) for report in reports):
        # A diagnosis that shows a server to be broken has its result.
        return
    if "failed" in statuses or any(map(_has_too_many_errors, reports)):
        sys.exit(EndpointError.exit_code)


def _has_too_many_errors(report: Report) -> bool:
    """Tell whether errors or filtered responses left the report without a usable result."""
    if report.symptom and "written" in report.arms:
        if report.symptom.has_no_answers:
            return True
        # A probe that the server refuses leaves only its own factor untested.
        return not report.symptom.responses and any(arm.unscorable for arm in report.arms.values())
    arms = (arm for arm in report.arms.values() if (report.kind, arm.role) not in EXTRA_ARMS)
    return any((arm.unscorable or arm.filtered) and arm.levels["text"].withheld for arm in arms)
