"""Each prompt of an arm: its repeats, and the tree of its variants."""

import heapq
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from askagain.analysis.arm_results import ArmResults
from askagain.analysis.forks import curl_line, margin_at
from askagain.analysis.page.answers import COMMONEST, Answers
from askagain.analysis.positions import variants_of
from askagain.analysis.traffic import in_flight_timeline
from askagain.schema.formatting import spelled_gap
from askagain.schema.pages import Branch, Detail, PromptDetail
from askagain.schema.response import Response
from askagain.schema.sequences import shared_length
from askagain.schema.words import words_of
from askagain.stats.pairs import pair_rate

PROMPTS = 60

_REPEATS = 64
_STRETCH = 600


@dataclass(frozen=True)
class _Leaf:
    variant: int
    responses: list[Response]
    words: list[str]


def least_stable(results: ArmResults, most: int) -> list[str]:
    """By outcome where there is one, and then by text."""
    levels = [results.counts(level) for level in ("outcome", "text") if level in results.levels]

    def rates(prompt_id: str) -> list[float]:
        return [pair_rate(c[prompt_id].values()) if prompt_id in c else 0.0 for c in levels]

    return heapq.nlargest(most, results.prompts, key=rates)


def detail_of(
    results: ArmResults,
    title: str,
    shown: Sequence[str],
    answers: Answers,
    *,
    quotes: bool,
    known_as: Mapping[str, str] | None = None,
) -> Detail:
    """`known_as` gives the ids that these prompts have in the run that they are compared with."""
    prompts = [
        _prompt_detail(results, each, (known_as or {}).get(each), answers, quotes) for each in shown
    ]
    return Detail(
        title=title,
        one_token=results.arm.one_token,
        total_prompts=len(results.prompts),
        repeats=results.arm.n,
        prompts=prompts,
        in_flight=in_flight_timeline(results),
    )


def _prompt_detail(
    results: ArmResults, prompt_id: str, known_as: str | None, answers: Answers, quotes: bool
) -> PromptDetail:
    name = known_as or results.prompts[prompt_id].source or prompt_id
    variants = variants_of(results, "text", prompt_id)
    cut = (response for response in results.filtered if response.prompt_id == prompt_id)
    lost = [*results.failed.get(prompt_id, ()), *cut]
    cells: dict[int, int | None] = dict.fromkeys(response.repeat for response in lost)
    cells |= {r.repeat: answers.number(name, r) for group in variants for r in group}
    detail = PromptDetail(
        id=prompt_id,
        prompt=answers.prompt(results.prompts[prompt_id].text),
        cells=[cells[repeat] for repeat in sorted(cells)[:_REPEATS]],
        distinct=len(variants),
        curl=curl_line(results, prompt_id),
    )
    if variants and quotes and not results.run.redacted:
        leaves = [
            _Leaf(answers.number(name, group[0]), group, words_of(group[0].text))
            for group in variants[:COMMONEST]
        ]
        detail.tree, detail.in_tree = _branch(leaves, 0), len(leaves)
        detail.answers = answers.of(name, variants)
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
    if len({word.strip() for word in ways}) < len(ways):
        for child in branch.children:
            child.text = spelled_gap(child.text)
    return branch


def _abridged(text: str) -> str:
    if len(text) <= _STRETCH + 50:
        return text
    half = _STRETCH // 2
    return f"{text[:half]} [… {len(text) - _STRETCH:,} characters …] {text[-half:]}"
