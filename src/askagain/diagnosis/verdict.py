"""The verdict of a diagnosis or of the check of a fix, as the sentences that lead its summary."""

from collections.abc import Iterator

from askagain.diagnosis.checks.examination import check_named
from askagain.diagnosis.registry import cause_named
from askagain.difference.size_words import BUG_OR_SETTING, what_moves
from askagain.schema.checks import is_always_wrong
from askagain.schema.findings import (
    UNFINISHED,
    Against,
    CutShort,
    DifferenceKind,
    Finding,
    FixVerdict,
    Layer,
    Symptom,
    most_severe,
)
from askagain.schema.formatting import counted, listed
from askagain.schema.report import Report
from askagain.wording.checks import lead_of
from askagain.wording.conditions import (
    coverage_sentence,
)
from askagain.wording.speed import cost_sentence

_LEAK = "Words from one request leak into another's answer."
_KINDS: dict[DifferenceKind | None, str] = {
    "rounding": "It looks like rounding.",
    "unknown": "Whether that is only rounding cannot be told.",
}
_CUT_SHORT: dict[CutShort | None, str] = {
    "time": "The search was cut short by --max-time.",
    "tokens": "The search was cut short by its budget.",
    "stopped": "The diagnosis was stopped before its end.",
}
_FIXES: dict[FixVerdict, str] = {
    "fixed": "Fixed, as far as these tries show.",
    "partly": "Partly fixed.",
    "not_fixed": "Not fixed.",
    "undecided": "Undecided: these tries cannot tell whether it is fixed.",
}
_BUGS: dict[Layer | None, str] = {"sampler": "'s sampler", "parser": "'s parser"}


def causes(report: Report) -> list[Finding]:
    """List the causes that were found, the most severe first."""
    found = [
        finding
        for finding in report.findings
        if finding.status == "found"
        if not ((cause := cause_named(finding.code)).is_only_a_note or cause.is_redundant(report))
    ]
    return sorted(
        found,
        key=lambda f: (
            f.kind != "leak",
            f.kind != "corruption",
            f.kind != "mismatch",
            f.kind == "rounding",
            cause_named(f.code).phrase is None,
        ),
    )


def title_of(code: str) -> str:
    """Return what heads the line of a finding or a check on a screen."""
    return (check_named(code) or cause_named(code)).title


def verdict(report: Report, symptom: Symptom) -> str:
    """Say whether the server works, whether its answers vary, and what that goes with."""
    broken = lead_of(report.checks)
    if report.against:
        return f"{_of_a_fix(report.against, symptom, is_broken=bool(broken))} {broken}".strip()
    if not broken:
        return _of_differences(causes(report), symptom)
    # How a broken server rounds is beside the point, but a second bug is not.
    bugs = most_severe(causes(report), report.checks)
    is_severe = symptom.kind == "leak" or (
        symptom.kind == "corruption" and not is_always_wrong(report.checks)
    )
    if symptom.has_no_answers or not (bugs or is_severe):
        return broken
    return f"{broken} {_of_differences(bugs, symptom)}"


def _of_differences(found: list[Finding], symptom: Symptom) -> str:
    """Say whether answers vary, what that goes with, and whether it is rounding or a bug."""
    named = [cause_named(finding.code) for finding in found]
    if hidden := next((cause.verdict for cause in named if cause.hides_the_engine), None):
        return hidden
    asides = [cause.aside for cause in named if cause.aside]
    if not symptom.responses and not symptom.seen:
        return "No two answers could be compared, so nothing is known."
    spots, cut_short = blind_spots_of(symptom), _CUT_SHORT.get(symptom.cut_short)
    if symptom.has_no_answers or (spots and not symptom.seen):
        return " ".join([f"Nothing can be told. {symptom.blind_spots[0]}", *asides])
    if not symptom.seen:
        seen = f"difference was seen in {counted(symptom.responses, 'response')}"
        nothing = f"No {seen}, which does not prove that there is none."
        if cut_short:
            nothing = f"{cut_short} Until then no {seen}, which says little."
        nothing += coverage_sentence(symptom.reach)
        return " ".join([nothing, *asides])
    # From here on, a cause that has a phrase is told of by that.
    asides = [cause.aside for cause in named if cause.aside and not cause.phrase]
    what = "Answers vary" if symptom.in_text else "The text never differed, but logprobs move"
    if symptom.size and symptom.size.unit != "nats":
        what = f"{what_moves(symptom.size).capitalize()} vary"
    lead = (
        f"{what} {when}."
        if (when := when_phrase(found))
        else f"{what}, but no cause was confirmed."
    )
    if symptom.kind == "leak":
        return " ".join([_LEAK, lead, *asides])
    if symptom.kind == "corruption":
        return " ".join([*_of_corruption(found, symptom), *asides])
    if symptom.kind == "mismatch":
        others = [f"They also vary {when}."] if (when := when_phrase(found[1:])) else []
        return " ".join([named[0].verdict_on(found[0]) or found[0].summary, *others, *asides])
    is_measured = symptom.kind != "unknown" or any(finding.kind for finding in found)
    is_around_the_engine = named and all(cause.verdict for cause in named)
    kind = _KINDS.get(symptom.kind) if is_measured and not is_around_the_engine else None
    if spots:
        asides.append(f"Something worse may be hidden. {spots[0]}")
    elif cut_short:
        asides.append(f"{cut_short} Something worse may be hidden.")
    is_reassuring = symptom.kind == "rounding" or cut_short
    reach = coverage_sentence(symptom.reach).strip() if is_reassuring else None
    return " ".join(filter(None, [lead, kind, reach, *asides]))


def blind_spots_of(symptom: Symptom) -> list[str]:
    """List the blind spots, but for the early end of a run, which has a sentence of its own."""
    return [spot for spot in symptom.blind_spots if spot != UNFINISHED or not symptom.cut_short]


def _of_corruption(found: list[Finding], symptom: Symptom) -> Iterator[str]:
    """Lead with the findings that are bugs, and tell the others apart from them."""
    bugs = [finding for finding in found if finding.kind == "corruption"]
    when = when_phrase(bugs) or "in some answers"
    sizes = [finding.size for finding in bugs] or [symptom.size]
    if not symptom.has_collapsed and all(size and size.kind == "corruption" for size in sizes):
        yield f"{what_moves(sizes[0]).capitalize()} move beyond rounding {when}: {BUG_OR_SETTING}."
    else:
        where = f"the server{_BUGS.get(symptom.layer, '')}"
        yield f"Answers are corrupted {when if bugs else 'at times'}: that is a bug in {where}."
    rest = [f for f in found if f.kind != "corruption" and cause_named(f.code).phrase]
    if rest:
        is_rounding = all(finding.kind == "rounding" for finding in rest)
        harmless = ", which looks like rounding" if is_rounding else ""
        yield f"They also vary {when_phrase(rest)}{harmless}."


def when_phrase(found: list[Finding]) -> str:
    """Complete "Answers vary …" for these findings, joining those that act only together."""
    groups: dict[frozenset[str], list[str]] = {}
    for finding in found:
        if phrase := cause_named(finding.code).phrase_for(finding):
            groups.setdefault(frozenset([finding.code, *finding.only_with]), []).append(phrase)
    phrases = [" and only ".join(group) for group in groups.values()]
    # A length follows its cause after a comma. At the end of the list, it would seem to cover all.
    if phrases[1:] and any(", " in phrase for phrase in phrases):
        return ", and ".join(sorted(phrases, key=lambda phrase: ", " not in phrase))
    return " and ".join(filter(None, [listed(phrases[:-1]), *phrases[-1:]]))


def _of_a_fix(against: Against, symptom: Symptom, *, is_broken: bool) -> str:
    """Say whether the fault is fixed, within what limits, and at what cost."""
    sentences = [_FIXES[against.verdict]]
    if symptom.kind == "leak":
        sentences.insert(0, _LEAK)
    elif is_broken:
        return sentences[0]
    elif against.verdict == "fixed" and symptom.kind == "rounding":
        sentences.append("What still differs looks like rounding.")
    elif against.verdict == "fixed" and symptom.seen:
        sentences.append(
            f"But {'answers' if symptom.in_text else 'logprobs'} still differed in another way."
        )
    if against.verdict == "fixed":
        sentences[0] += coverage_sentence(symptom.reach)
    if against.held_to and against.verdict in ("fixed", "partly"):
        sentences.append(
            f"That is at {against.held_to:,} at a time: the earlier load was not tried."
        )
    if against.unsure:
        sentences.append(
            f"Still unsure: {listed([title_of(code).lower() for code in against.unsure])}."
        )
    if against.verdict in ("fixed", "partly"):
        sentences += filter(None, [cost_sentence(against)])
    return " ".join(sentences)
