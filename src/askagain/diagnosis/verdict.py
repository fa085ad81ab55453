"""What a diagnosis comes to, in a sentence or two."""

from collections.abc import Iterator

from askagain.diagnosis.factors import FACTORS
from askagain.difference.size_words import BUG_OR_SETTING, what_moves
from askagain.schema.findings import Against, DifferenceKind, Finding, FixVerdict, Layer, Symptom
from askagain.schema.formatting import counted, listed
from askagain.schema.report import Report
from askagain.wording.conditions import cost_sentence, reach_sentence

TITLES = {code: factor.title for code, factor in FACTORS.items()} | {
    "alone": "Even alone",
    "first": "First response",
    "generation": "Generating",
    "lasting": "Lasting change",
    "restart": "Restart",
    "seed_ignored": "Ignored seed",
    "temperature_ignored": "Ignored temperature",
    "backends": "Mixed backends",
    "replayed": "Response cache",
    "queued": "Queue",
}
_PHRASES = {code: factor.phrase for code, factor in FACTORS.items()} | {
    "alone": "even one at a time",
    "first": "in the first response of all",
    "generation": "between generating an answer and reading it again",
    "restart": "from one start to the next",
    "lasting": "from one moment on",
    "backends": "from one backend to another",
}
_ASIDES = {
    "seed_ignored": "The seed is ignored.",
    "temperature_ignored": "The temperature is ignored.",
    "backends": "Several backends answered.",
}
_KINDS: dict[DifferenceKind | None, str] = {
    "rounding": "It looks like rounding.",
    "unknown": "Whether that is only rounding cannot be told.",
}
_FIXES: dict[FixVerdict, str] = {
    "fixed": "Fixed, as far as these tries show.",
    "partly": "Partly fixed.",
    "not_fixed": "Not fixed.",
    "undecided": "Undecided: these tries cannot tell whether it is fixed.",
}
_BUGS: dict[Layer | None, str] = {"sampler": "'s sampler", "parser": "'s parser"}


def causes(report: Report) -> list[Finding]:
    """What was found, the most severe first. A queue is no fault."""
    found = [f for f in report.findings if f.status == "found" and f.code != "queued"]
    if report.against and any(finding.code == "cache" for finding in found):
        # A cache that is still at work is why the first response stands alone.
        found = [finding for finding in found if finding.code != "first"]
    return sorted(
        found,
        key=lambda f: (
            f.kind != "leak",
            f.kind != "corruption",
            f.kind != "mismatch",
            f.kind == "rounding",
        ),
    )


def verdict(report: Report, symptom: Symptom) -> str:
    found = causes(report)
    if report.against:
        return _of_a_fix(report.against, symptom)
    codes = {finding.code for finding in found}
    if "replayed" in codes:
        return "A response cache answered, so the engine itself was not measured."
    asides = [said for code, said in _ASIDES.items() if code in codes]
    if not symptom.responses and not symptom.seen:
        return "No two answers could be compared, so nothing is known."
    if symptom.has_no_answers or (symptom.blind_spots and not symptom.seen):
        return " ".join([f"Nothing can be told. {symptom.blind_spots[0]}", *asides])
    if not symptom.seen:
        said = f"No difference was seen in {counted(symptom.responses, 'response')}"
        said += f", which does not prove that there is none.{reach_sentence(symptom.reach)}"
        return " ".join([said, *asides])
    what = "Answers vary" if symptom.in_text else "The text never differed, but logprobs move"
    if symptom.size and symptom.size.unit != "nats":
        what = f"{what_moves(symptom.size).capitalize()} vary"
    said = f"{what} {when}." if (when := _when(found)) else f"{what}, but no cause was confirmed."
    asides = [each for each in asides if each != _ASIDES["backends"]]
    if symptom.kind == "leak":
        return " ".join(["Words from one request leak into another's answer.", said, *asides])
    if symptom.kind == "corruption":
        return " ".join([*_of_corruption(found, symptom), *asides])
    if symptom.kind == "mismatch":
        return " ".join([*_of_a_mismatch(found), *asides])
    is_measured = symptom.kind != "unknown" or any(finding.kind for finding in found)
    kind = _KINDS.get(symptom.kind) if is_measured and codes != {"backends"} else None
    if symptom.blind_spots:
        asides.append(f"Something graver may be hidden. {symptom.blind_spots[0]}")
    return " ".join(filter(None, [said, kind, *asides]))


def _of_a_mismatch(found: list[Finding]) -> Iterator[str]:
    leading, *rest = found
    if leading.code == "backends":
        yield "Several backends answer at this address, and they disagree."
    else:
        yield leading.summary
    if others := _when(rest):
        yield f"They also vary {others}."


def _of_corruption(found: list[Finding], symptom: Symptom) -> Iterator[str]:
    """The graver findings lead, and the others are told apart from them."""
    grave = [finding for finding in found if finding.kind == "corruption"]
    when = _when(grave) or "in some answers"
    sizes = [finding.size for finding in grave] or [symptom.size]
    if not symptom.has_collapsed and all(size and size.kind == "corruption" for size in sizes):
        yield f"{what_moves(sizes[0]).capitalize()} move beyond rounding {when}: {BUG_OR_SETTING}."
    else:
        where = f"the server{_BUGS.get(symptom.layer, '')}"
        yield f"Answers are corrupted {when if grave else 'at times'}: that is a bug in {where}."
    rest = [finding for finding in found if finding.kind != "corruption"]
    if others := _when(rest):
        is_rounding = all(each.kind == "rounding" for each in rest if each.code in _PHRASES)
        yield f"They also vary {others}{', which looks like rounding' if is_rounding else ''}."


def gist(finding: Finding) -> str:
    """A diagnosis stored by release 0.1 has none of its own."""
    if finding.summary:
        return finding.summary
    if finding.code in _PHRASES:
        what = "Logprobs move" if finding.reaches_text is False else "Answers vary"
        return f"{what} {_PHRASES[finding.code]}."
    return "Requests waited their turn." if finding.code == "queued" else finding.evidence


def _when(found: list[Finding]) -> str:
    groups: dict[frozenset[str], list[str]] = {}
    for finding in (each for each in found if each.code in _PHRASES):
        together = frozenset([finding.code, *finding.only_with])
        phrase = "after a near twin" if finding.twin else _PHRASES[finding.code]
        groups.setdefault(together, []).append(phrase)
    phrases = [" and only ".join(each) for each in groups.values()]
    return " and ".join(filter(None, [listed(phrases[:-1]), *phrases[-1:]]))


def _of_a_fix(against: Against, symptom: Symptom) -> str:
    said = [_FIXES[against.verdict]]
    if symptom.kind == "leak":
        said.insert(0, "Words from one request leak into another's answer.")
    elif against.verdict == "fixed" and symptom.kind == "rounding":
        said.append("What still differs looks like rounding.")
    elif against.verdict == "fixed" and symptom.seen:
        said.append(
            f"But {'answers' if symptom.in_text else 'logprobs'} still differed in another way."
        )
    if against.verdict == "fixed":
        said[0] += reach_sentence(symptom.reach)
    if against.held_to and against.verdict in ("fixed", "partly"):
        said.append(f"That is at {against.held_to:,} at a time: the earlier load was not tried.")
    if against.unsure:
        said.append(f"Still unsure: {listed([TITLES[code].lower() for code in against.unsure])}.")
    if against.verdict in ("fixed", "partly"):
        said += filter(None, [cost_sentence(against)])
    return " ".join(said)
