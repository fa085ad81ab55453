"""Writes the files that go into a bug report: repro.py and issue.md."""

import pprint
import re
from collections.abc import Iterator
from importlib import resources

from askagain.diagnosis.verdict import causes, title_of
from askagain.render.blocks import Block, Code, Paragraph
from askagain.render.document import with_terms
from askagain.render.markdown import escaped, markdown
from askagain.render.summary import Attachment
from askagain.schema.base import Json
from askagain.schema.checks import TITLES, failed
from askagain.schema.findings import Finding, Pair, Reproduction, Symptom, Traffic, most_severe
from askagain.schema.formatting import clipped, counted, listed, value_text
from askagain.schema.report import Report
from askagain.wording.checks import names_with
from askagain.wording.terms import TERMS_FOR_MAINTAINERS

_MAX_ROWS, _MAX_ERRORS, _MAX_FACT = 6, 4, 400
_UNSEEN = "The launch command and the hardware do not show from outside, so add them here."


def handover_files(report: Report, verdict: str) -> list[Attachment]:
    """Return the files, or none if there is nothing to report."""
    is_severe = report.symptom and report.symptom.kind in ("leak", "corruption")
    if (
        not (causes(report) or is_severe or (report.symptom and failed(report.checks)))
        or report.comparison
        or report.kind == "reread"
    ):
        return []
    title, _, rest = verdict.partition(". ")
    blocks = [*([Paragraph(rest)] if rest else []), *_issue(report)]
    text = markdown(escaped(title.removesuffix(".")), with_terms(blocks, TERMS_FOR_MAINTAINERS))
    files = [Attachment("issue.md", "These findings, to paste into the engine's tracker.", text)]
    if report.reproduction:
        purpose = "It shows the finding again with Python alone: python repro.py URL"
        files.append(Attachment("repro.py", purpose, _script(report, report.reproduction)))
    return files


def _script(report: Report, reproduction: Reproduction) -> str:
    """Return repro.py, which is `repro_script.py` with this diagnosis's bodies and plan in it.

    A user's text goes in only as Python literals, in ASCII.
    """
    bodies: dict[str, int] = {}

    def numbered(traffic: Traffic) -> dict[str, list[int]]:
        """Replace each body with its index in BODIES, so that it is written only once."""
        return {
            part: [bodies.setdefault(ascii(body), len(bodies)) for body in part_bodies]
            for part, part_bodies in traffic
        }

    plan: Json = reproduction.model_dump(exclude={"cases", "checks"})
    plan["has_leak"] = bool(report.symptom and report.symptom.leaked)
    plan["cases"] = [
        dict(case)
        | {"provoked": numbered(case.provoked), "references": list(map(numbered, case.references))}
        # JSON and Python literals have no infinity, so None stands for any size.
        | {"threshold": case.model_dump(include={"threshold"})["threshold"]}
        for case in reproduction.cases
    ]
    plan["checks"] = [
        check.model_dump() | {"traffic": numbered(check.traffic)} for check in reproduction.checks
    ]
    plan["sanity"] = [bodies.setdefault(ascii(body), len(bodies)) for body in reproduction.sanity]
    literal = pprint.pformat(plan, width=100, compact=True, sort_dicts=False)
    data = "".join(["BODIES = [\n", *(f"    {body},\n" for body in bodies), "]\nPLAN = ", literal])
    source = (resources.files("askagain.diagnosis") / "repro_script.py").read_text(encoding="utf-8")
    before, after = re.split(r"BODIES: .*\nPLAN: .*", re.sub(r" +# noqa.*", "", source))
    mark = "# Simulated: this was recorded on askagain's simulator.\n" if report.simulated else ""
    return before + mark + data.encode("ascii", "backslashreplace").decode() + after


def _issue(report: Report) -> Iterator[Block]:
    """Yield the blocks of issue.md: the server, the evidence, an example and how to reproduce."""
    symptom = report.symptom
    yield from _server(report)
    for check in failed(report.checks):
        yield Paragraph(check.evidence, TITLES[check.code])
    shown = most_severe(causes(report), report.checks) if failed(report.checks) else causes(report)
    yield from (Paragraph(f.evidence, title_of(f.code)) for f in shown[:_MAX_ROWS])
    is_about_a_difference = bool(shown) or not failed(report.checks)
    if symptom and symptom.layer and is_about_a_difference:
        yield Paragraph(f"the {symptom.layer}.", "Arises in")
    if symptom and symptom.leaked:
        reason = "No answer is quoted, since any may hold a stranger's text."
        yield Paragraph(f"{listed(symptom.leaked)}. {reason}", "Came back from another request")
    elif is_about_a_difference and (pair := _pair_to_show(shown, symptom)):
        yield Code(
            [
                f"prompt: {pair.prompt}",
                f"{pair.usual_label}: {pair.usual}",
                f"{pair.odd_label}: {pair.odd}",
            ]
        )
        yield Paragraph(_divergence_text(pair), "Divergence")
    elif report.redacted:
        yield Paragraph("The run is redacted, so this has no prompt, no answer and no script.")
    if report.reproduction:
        cases, checks = report.reproduction.cases, report.reproduction.checks
        tries = "; ".join(
            [
                *(
                    f"{case.hits} of {case.tries} tries ({TITLES[case.code].lower()})"
                    for case in checks
                ),
                *(
                    f"{case.hits} of {case.tries} tries {case.condition}"
                    + (" (in the logprobs only)" if case.needs_logprobs else "")
                    for case in cases
                ),
            ]
        )
        yield Paragraph(
            f"repro.py exits 1 if it reproduces and 0 if not. Its traffic showed it in {tries}.",
            "To reproduce",
        )
        yield Code(["python repro.py URL"])
    if passed := names_with(report.checks, "passed"):
        yield Paragraph(", ".join(passed) + ".", "Checks passed")
    if cleared := [
        title_of(finding.code).lower()
        for finding in report.findings
        if finding.status == "not_seen"
    ]:
        yield Paragraph(", ".join(cleared) + ".", "Tried, and not seen")
    yield Paragraph(f"Measured by askagain {report.tool_version}; run {report.run_sha256[:12]}.")


def _server(report: Report) -> Iterator[Block]:
    """Yield what is known of the server and the requests, and the errors that it gave."""
    conditions = report.conditions
    sent = (report.arms.get("written") or report.arms[report.headline.arm]).parameters
    facts = [
        conditions["engine"] or "an unknown engine",
        f"build {conditions['engine_version'] or 'unknown'}",
        f"model {conditions['model']}",
        f"{conditions['api']} API",
    ]
    yield Paragraph(clipped("; ".join(facts), _MAX_FACT) + ".", "Server")
    known = {"reporter's note": conditions.get("label"), **report.server_settings}
    known["request fields"] = value_text(sent) if sent else None
    settings = [f"{name}: {clipped(value, _MAX_FACT)}" for name, value in known.items() if value]
    is_told = conditions.get("label") or conditions.get("hosted") or report.tuning
    yield Paragraph(f"{'; '.join(settings) or 'Unknown'}. {'' if is_told else _UNSEEN}", "Settings")
    if errors := [f"{n:,}× {clipped(message, _MAX_FACT)}" for message, n in report.errors]:
        rest = errors[_MAX_ERRORS:]
        more = f" The run file has {counted(len(rest), 'other message')}." if rest else ""
        yield Paragraph(f"Some requests failed as follows.{more}", "Errors")
        yield Code(errors[:_MAX_ERRORS])


def _pair_to_show(shown: list[Finding], symptom: Symptom | None) -> Pair | None:
    """Return a pair of answers that shows the worst of these findings, and no milder one."""
    worst = most_severe(shown)
    pair = next((finding.pair for finding in worst if finding.pair), None)
    has_a_bug = any(finding.kind in ("corruption", "mismatch") for finding in worst)
    return pair or (symptom.pair if symptom and not has_a_bug else None)


def _divergence_text(pair: Pair) -> str:
    """Say at which token two answers diverge, and by what margin."""
    if pair.fork is None:
        return "They diverge where the excerpts do. With no logprobs, the margin is unknown."
    margin = (
        "" if pair.margin is None else f", where the two choices were {pair.margin:.2g} nats apart"
    )
    return f"They diverge at token {pair.fork:,}{margin}."
