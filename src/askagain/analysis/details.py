"""What the HTML page shows of each prompt: its repeats, its tree of variants, and word diffs."""

import difflib
import heapq
import re
from dataclasses import dataclass
from typing import Literal

from askagain.analysis.arm_results import ArmResults
from askagain.analysis.forks import curl_line, margin_at
from askagain.analysis.positions import variants_of
from askagain.analysis.traffic import in_flight_timeline
from askagain.schema.formatting import clipped
from askagain.schema.report import Branch, Detail, PromptDetail, VariantDetail
from askagain.schema.response import Response
from askagain.schema.sequences import shared_length
from askagain.stats.pairs import pair_rate

PROMPTS = 60

_REPEATS = 64
_VARIANTS = 8
_STRETCH = 600
_DIFF_WORDS = 1200
_WORD = re.compile(r"\s*\S+|\s+")


@dataclass(frozen=True)
class _Leaf:
    variant: int
    responses: list[Response]
    words: list[str]


def detail_of(results: ArmResults, title: str, most_prompts: int, *, quotes: bool) -> Detail:
    counts = results.counts("text")
    rates = {p: pair_rate(counts[p].values()) if p in counts else 0.0 for p in results.prompts}
    shown = heapq.nlargest(most_prompts, rates, key=rates.__getitem__)
    failed: dict[str, list[int]] = {}
    for response in results.responses:
        if response.error or response.filtered:
            failed.setdefault(response.prompt_id, []).append(response.repeat)
    return Detail(
        title=title,
        one_token=results.arm.one_token,
        total_prompts=len(rates),
        repeats=results.arm.n,
        prompts=[_prompt_detail(results, p, failed.get(p, []), quotes) for p in shown],
        in_flight=in_flight_timeline(results),
    )


def _prompt_detail(
    results: ArmResults, prompt_id: str, failed: list[int], quotes: bool
) -> PromptDetail:
    variants = variants_of(results, "text", prompt_id)
    cells: dict[int, int | None] = dict.fromkeys(failed)
    cells |= {r.repeat: variant for variant, group in enumerate(variants) for r in group}
    detail = PromptDetail(
        id=prompt_id,
        prompt=clipped(results.prompts[prompt_id].text, _STRETCH),
        cells=[cells[repeat] for repeat in sorted(cells)[:_REPEATS]],
        distinct=len(variants),
        curl=curl_line(results, prompt_id),
    )
    if variants and quotes and not results.run.redacted:
        leaves = [_Leaf(i, g, _WORD.findall(g[0].text)) for i, g in enumerate(variants[:_VARIANTS])]
        detail.tree = _branch(leaves, 0)
        detail.variants = [
            VariantDetail(
                count=len(leaf.responses),
                diff=_diff(leaves[0].words, leaf.words) if leaf.variant else [],
            )
            for leaf in leaves
        ]
    return detail


def _branch(leaves: list[_Leaf], start: int) -> Branch:
    end = shared_length([leaf.words for leaf in leaves])
    branch = Branch(
        text=_abridged("".join(leaves[0].words[start:end])),
        count=sum(len(leaf.responses) for leaf in leaves),
    )
    ways: dict[str, list[_Leaf]] = {}
    for leaf in leaves:
        ways.setdefault("".join(leaf.words[end : end + 1]), []).append(leaf)
    if len(ways) == 1:
        branch.variant = leaves[0].variant
        return branch
    firsts = [leaf.responses[0] for leaf in leaves]
    # Where the reasoning differs, the tokens part there and not at this fork.
    if len({response.reasoning for response in firsts}) == 1:
        branch.margin = margin_at(firsts)
    branch.children = [_branch(way, end) for way in ways.values()]
    return branch


def _diff(
    usual: list[str], words: list[str]
) -> list[tuple[Literal["same", "added", "removed"], str]]:
    start = shared_length([usual, words])
    before, after = usual[start : start + _DIFF_WORDS], words[start : start + _DIFF_WORDS]
    parts: list[tuple[Literal["same", "added", "removed"], str]] = [
        ("same", "".join(words[:start]))
    ]
    for tag, a, b, c, d in difflib.SequenceMatcher(None, before, after).get_opcodes():
        if tag == "equal":
            parts.append(("same", "".join(after[c:d])))
        else:
            parts += [("removed", "".join(before[a:b])), ("added", "".join(after[c:d]))]
    if max(len(usual), len(words)) > start + _DIFF_WORDS:
        parts.append(("same", " […]"))
    return [(kind, _abridged(text)) for kind, text in parts if text]


def _abridged(text: str) -> str:
    if len(text) <= _STRETCH + 50:
        return text
    half = _STRETCH // 2
    return f"{text[:half]} [… {len(text) - _STRETCH:,} characters …] {text[-half:]}"
