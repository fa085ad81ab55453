"""Chooses the summary for a report. This is the one place that asks which kind of report it is."""

from dataclasses import replace

from askagain.audit import summary as audit
from askagain.comparison import summary as comparison
from askagain.diagnosis import summary as diagnosis
from askagain.diagnosis.handover import handover_files
from askagain.evaluations import summary as evaluations
from askagain.render.summary import Summary
from askagain.rereading import summary as reread
from askagain.schema.report import Report
from askagain.tracing import summary as tracing
from askagain.tuning import summary as tuning
from askagain.wording.checks import led_by_failures
from askagain.wording.commands import Names


def summary_of(report: Report, names: Names | None = None) -> Summary:
    """Return what a reader is told of a report, in the form that every output format draws.

    `names` gives the files and the address for the commands that it suggests. Without them the
    summary is for sharing, and holds no address and no path of this machine.
    """
    names = names or Names(next(iter(report.file_names), None), is_shared=True)
    if report.comparison:
        return led_by_failures(comparison.summary(report, report.comparison, names), report.checks)
    if report.symptom and report.kind == "reread":
        return reread.summary(report, report.symptom, names)
    if report.symptom and report.tuning:
        return tuning.summary(report, report.tuning, report.symptom, names)
    if report.symptom:
        return diagnosis.summary(report, report.symptom, names)
    return led_by_failures(_of_a_measurement(report, names), report.checks)


def summary_to_send(report: Report) -> Summary:
    """Return the summary for the report's own files, with the files of a bug report attached."""
    summary = summary_of(report)
    return replace(summary, attachments=handover_files(report, summary.headline))


def _of_a_measurement(report: Report, names: Names) -> Summary:
    if report.trace:
        return tracing.summary(report, report.trace, names)
    if report.score or report.scores:
        return evaluations.summary(report, names)
    return audit.summary(report, names)
