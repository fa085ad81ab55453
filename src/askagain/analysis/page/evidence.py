"""The two conditions that a verdict is about, side by side."""

from collections.abc import Iterator, Mapping, Sequence

from askagain.analysis.arm_results import ArmResults
from askagain.analysis.page import details
from askagain.analysis.page.answers import Answers
from askagain.analysis.page.words import diff_of
from askagain.analysis.positions import variants_of
from askagain.difference.measuring import said_by
from askagain.schema.findings import Finding
from askagain.schema.formatting import clipped
from askagain.schema.pages import Facing, SideBySide
from askagain.schema.response import Response
from askagain.schema.traces import Split

_MOST_FACING = 12
_LONGEST_DIFFED = 200_000
_STAGED = {
    "load": ("load", "idle", "busy"),
    "cache": ("warm", "cold", "warm"),
    "stream": ("stream", "one way", "the other way"),
}
"""By finding: the role of the arm that shows it, and what the two sides are called."""

_Groups = list[list[Response]]


def of_an_audit(lead: ArmResults, control: ArmResults | None, answers: Answers) -> list[SideBySide]:
    counts = lead.counts("text")
    varied = [
        p for p in details.least_stable(lead, len(lead.prompts)) if len(counts.get(p, ())) > 1
    ]
    facing = []
    for prompt_id in varied[:_MOST_FACING]:
        groups = variants_of(lead, "text", prompt_id)
        idle = (
            variants_of(control, "text", prompt_id)
            if control and prompt_id in control.prompts
            else []
        )
        left, right = (idle, groups) if control else (groups[:1], groups[1:])
        facing.append(_facing(prompt_id, lead.prompts[prompt_id].text, left, right, answers))
    names = ("one at a time", f"{lead.arm.k} at a time") if control else ("usual", "other")
    return [_sides(names, len(varied), facing)] if facing else []


def of_a_split(split: Split | None, answers: Answers) -> list[SideBySide]:
    if split is None or len(split.ways) < 2:
        return []
    usual, *others = ([Response(content=way.text)] * way.count for way in split.ways)
    facing = _facing(f"Step {split.step}", "", [usual], others, answers)
    return [_sides(("usual", "other"), 1, [facing])]


def of_findings(
    findings: Sequence[Finding], by_arm: Mapping[str, ArmResults], answers: Answers
) -> Iterator[SideBySide]:
    seen: list[object] = []
    for finding in (each for each in findings if each.status == "found"):
        pair = finding.pair
        if pair and pair.responses and pair.responses not in seen:
            seen.append(pair.responses)
            usual, odd = pair.responses
            prompt = by_arm[odd.arm].prompts[odd.prompt_id]
            facing = _facing(prompt.source or prompt.id, prompt.text, [[usual]], [[odd]], answers)
            yield _sides((pair.usual_label, pair.odd_label), 1, [facing], finding.code)
        elif finding.code in _STAGED:
            yield from _of_a_staged_finding(finding.code, by_arm, answers)


def most_apart(left: ArmResults, right: ArmResults, shared: Mapping[str, str]) -> dict[str, float]:
    """By the left side's ids, the share of pairs across the two that differ; the highest first."""
    shares = {}
    for ours, theirs in shared.items():
        a, b = (
            left.count("text", left.by_prompt[ours]),
            right.count("text", right.by_prompt[theirs]),
        )
        pairs = a.total() * b.total()
        shares[ours] = 1 - sum(count * b[text] for text, count in a.items()) / pairs if pairs else 0
    return dict(sorted(shares.items(), key=lambda item: -item[1]))


def between(
    left: ArmResults,
    right: ArmResults,
    apart: Mapping[str, str],
    names: tuple[str, str],
    answers: Answers,
) -> SideBySide:
    """`apart` has the prompts that differ, in order, each with its id on the right."""
    facing = [
        _facing(
            ours,
            left.prompts[ours].text,
            variants_of(left, "text", ours),
            variants_of(right, "text", theirs),
            answers,
        )
        for ours, theirs in list(apart.items())[:_MOST_FACING]
    ]
    return _sides(names, len(apart), facing)


def _of_a_staged_finding(
    code: str, by_arm: Mapping[str, ArmResults], answers: Answers
) -> Iterator[SideBySide]:
    role, usual, odd = _STAGED[code]
    for right in by_arm.values():
        if right.arm.role == role and right.arm.reference and not right.arm.setup:
            left = by_arm[right.arm.reference]
            shared = {name: name for name in right.prompts if name in left.prompts}
            apart = {p: p for p, share in most_apart(left, right, shared).items() if share}
            if apart and not right.arm.one_token:
                sides = between(left, right, apart, (usual, odd), answers)
                yield sides.model_copy(update={"finding": code})
                return


def _sides(
    names: tuple[str, str], differing: int, facing: list[Facing], finding: str | None = None
) -> SideBySide:
    left, right = names
    return SideBySide(left=left, right=right, finding=finding, differing=differing, prompts=facing)


def _facing(name: str, prompt: str, left: _Groups, right: _Groups, answers: Answers) -> Facing:
    usual = left[0][0] if left else Response()
    # The first on the right is the one to look at, so it is one that differs.
    right = sorted(right, key=lambda group: group[0].text == usual.text)
    odd = right[0][0] if right else Response()
    texts = (usual.text, odd.text) if usual.text != odd.text else (said_by(usual), said_by(odd))
    return Facing(
        id=name,
        prompt=clipped(prompt, details.PROMPT_SHOWN),
        left=answers.of(name, left),
        right=answers.of(name, right),
        diff=diff_of(*(clipped(text, _LONGEST_DIFFED) for text in texts)),
    )
