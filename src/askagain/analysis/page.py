"""The parts of a report that only the HTML page shows: trees of answers, and of a trace's steps."""

import heapq
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from string import ascii_uppercase

from askagain.analysis.arm_results import ArmResults
from askagain.analysis.forks import curl_line, margin_at, variants_of
from askagain.analysis.traffic import in_flight_timeline
from askagain.schema.formatting import clipped, spelled_gap
from askagain.schema.pages import Answer, Branch, Detail, PromptDetail
from askagain.schema.report import Report
from askagain.schema.response import Response
from askagain.schema.text import shared_length, words_of
from askagain.schema.traces import ProgramRun, Trace
from askagain.stats.pairs import pair_rate

COMMONEST = 8

_ROOM = 4_000_000
# Prompts and rare answers have room of their own, so that they never crowd out a common answer.
_SPARE_ROOM = 2_000_000
_MARKUP, _PROMPT_OPENING = 200, 600


class Answers:
    def __init__(self) -> None:
        self._numbers: dict[str, dict[str, int]] = {}
        self._room, self._spare_room = _ROOM, _SPARE_ROOM

    def number(self, prompt: str, response: Response) -> int:
        """From 1, in the order in which they are first asked for."""
        numbers = self._numbers.setdefault(prompt, {})
        return numbers.setdefault(response.text, len(numbers) + 1)

    def prompt(self, text: str) -> str:
        return text if self._has_spare_room(text) else clipped(text, _PROMPT_OPENING)

    def of(self, prompt: str, groups: Iterable[list[Response]]) -> list[Answer]:
        answers = []
        for rank, group in enumerate(groups):
            text, is_rare = group[0].text, rank >= COMMONEST
            if not is_rare:
                self._room -= len(text)
            elif not self._has_spare_room(text):
                break
            answers.append(
                Answer(
                    variant=self.number(prompt, group[0]),
                    count=len(group),
                    text=text if is_rare or self._room >= 0 else None,
                    capped=any(response.capped for response in group),
                )
            )
        return answers

    def _has_spare_room(self, text: str) -> bool:
        self._spare_room -= len(text) + _MARKUP
        return self._spare_room >= 0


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


def step_tree(trace: Trace, root: str) -> Branch:
    """A call that used no tool is a step too, so the numbers are those of the verdict."""
    return _step_branch([[root, *_labels(run)] for run in trace.runs] or [[root]], 0)


def _labels(run: ProgramRun) -> list[str]:
    steps = [f"step {number}: {step.name}" for number, step in enumerate(run.steps, 1)]
    return steps if run.end == "finished" else [*steps, f"({run.end.replace('_', ' ')})"]


def _step_branch(runs: list[list[str]], start: int) -> Branch:
    end = shared_length(runs)
    ways: dict[str, list[list[str]]] = {}
    for labels in runs:
        ways.setdefault("".join(labels[end : end + 1]), []).append(labels)
    commonest = sorted(ways.values(), key=len, reverse=True)
    children = [_step_branch(way, end) for way in commonest] if len(ways) > 1 else []
    return Branch(text=" → ".join(runs[0][start:end]), count=len(runs), children=children)


_MIN_PROMPTS = 4


def add_page(report: Report, telling: Sequence[ArmResults], *, quotes: bool) -> None:
    """`telling` are the arms, with those first in which there is most to see."""
    answers, lead = Answers(), telling[0]
    if lead.run.trace:
        report.step_trees = [step_tree(lead.run.trace, "start")]
    leading = least_stable(lead, PROMPTS)
    control = next((e for e in telling if e.arm.role == "control" and not report.is_grid), None)
    by_arm = {}
    # The control goes first, so that its usual answer is number 1.
    for results in sorted(telling, key=lambda each: each is not control):
        if results is lead or results is control:
            # The same prompts, so that the two can stand side by side.
            shown = [each for each in leading if each in results.prompts]
        elif results.arm.setup is None or results.counts("text"):
            most = max(_MIN_PROMPTS, PROMPTS // len(telling))
            shown = least_stable(results, most)
        else:
            continue
        name = results.arm.name
        by_arm[name] = detail_of(results, name, shown, answers, quotes=quotes)
    report.details = [by_arm[each.arm.name] for each in telling if each.arm.name in by_arm]


def add_compared_page(
    report: Report,
    sides: Sequence[ArmResults],
    matched: Sequence[Mapping[str, str]],
    *,
    quotes: bool,
) -> None:
    """`matched` gives each side's id for A's prompts. The most severe changes lead."""
    comparisons = report.comparisons or filter(None, [report.comparison])
    changed = [change.prompt_id for each in comparisons for change in each.changes]
    unsteady = least_stable(sides[0], len(sides[0].prompts))
    ranked = dict.fromkeys([*changed, *(each for each in unsteady if each in matched[1])])
    answers, order = Answers(), list(ranked)[:PROMPTS]
    for name, side, shared in zip(ascii_uppercase, sides, matched, strict=False):
        if side.run.trace:
            report.step_trees = [*report.step_trees, step_tree(side.run.trace, name)]
        known_as = {shared[each]: each for each in order if each in shared}
        report.details.append(
            detail_of(side, name, list(known_as), answers, quotes=quotes, known_as=known_as)
        )
