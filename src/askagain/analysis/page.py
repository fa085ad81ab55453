"""The parts of a report that only the HTML page shows: trees of answers and of a trace's steps.

A variant is a distinct answer to a prompt. An arm is one condition under which prompts were sent.
"""

import heapq
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from string import ascii_uppercase

from askagain.analysis.arm_results import ArmResults, variants_of
from askagain.analysis.divergence_points import curl_line, margin_at
from askagain.analysis.traffic import in_flight_timeline
from askagain.schema.formatting import clipped, show_leading_whitespace
from askagain.schema.pages import Answer, Branch, Detail, PromptDetail
from askagain.schema.report import Report
from askagain.schema.response import Response
from askagain.schema.text import shared_length, words_of
from askagain.schema.traces import END_WORDS, ProgramRun, Trace
from askagain.stats.pairs import pair_rate

_COMMON_VARIANTS = 8

# The budgets are numbers of characters on the page.
_TEXT_BUDGET = 4_000_000
# Prompts and rare answers have a budget of their own, so they never crowd out a common answer.
_SPARE_BUDGET = 2_000_000
_MARKUP, _PROMPT_OPENING = 200, 600

_MAX_PROMPTS = 60

_MAX_REPEATS = 64
_ABRIDGED_LENGTH = 600

_MIN_PROMPTS = 4


class Answers:
    """The numbering of each prompt's variants, and the page's remaining budget for text."""

    def __init__(self) -> None:
        self._numbers: dict[str, dict[str, int]] = {}
        self._budget, self._spare_budget = _TEXT_BUDGET, _SPARE_BUDGET

    def number(self, prompt: str, response: Response) -> int:
        """Return the number of the response's variant, counting from 1 in order of first use."""
        numbers = self._numbers.setdefault(prompt, {})
        return numbers.setdefault(response.text, len(numbers) + 1)

    def prompt(self, text: str) -> str:
        """Return the prompt's whole text if the budget allows, and otherwise its opening."""
        return text if self._spend_spare_budget(text) else clipped(text, _PROMPT_OPENING)

    def of(self, prompt: str, groups: Iterable[list[Response]]) -> list[Answer]:
        """Return an answer for each group of equal responses, as far as the budget allows."""
        answers = []
        for rank, group in enumerate(groups):
            text, is_rare = group[0].text, rank >= _COMMON_VARIANTS
            if not is_rare:
                self._budget -= len(text)
            elif not self._spend_spare_budget(text):
                break
            answers.append(
                Answer(
                    variant=self.number(prompt, group[0]),
                    count=len(group),
                    text=text if is_rare or self._budget >= 0 else None,
                    capped=any(response.capped for response in group),
                )
            )
        return answers

    def _spend_spare_budget(self, text: str) -> bool:
        """Charge the text to the spare budget, and tell whether it fitted."""
        self._spare_budget -= len(text) + _MARKUP
        return self._spare_budget >= 0


@dataclass(frozen=True)
class _Leaf:
    variant: int
    responses: list[Response]
    words: list[str]


def least_stable(results: ArmResults, max_prompts: int) -> list[str]:
    """Return the ids of the prompts that vary most, by outcome if there is one and then by text."""
    levels = [results.counts(level) for level in ("outcome", "text") if level in results.levels]

    def rates(prompt_id: str) -> list[float]:
        return [
            pair_rate(counts[prompt_id].values()) if prompt_id in counts else 0.0
            for counts in levels
        ]

    return heapq.nlargest(max_prompts, results.prompts, key=rates)


def detail_of(
    results: ArmResults,
    title: str,
    shown: Sequence[str],
    answers: Answers,
    *,
    quotes: bool,
    known_as: Mapping[str, str] | None = None,
) -> Detail:
    """Build the page's section for one arm, with the prompts whose ids are in `shown`.

    `known_as` gives the ids that these prompts have in the run that they are compared with.

    Answers are quoted only if `quotes` is true.
    """
    prompts = [
        _prompt_detail(results, prompt_id, (known_as or {}).get(prompt_id), answers, quotes)
        for prompt_id in shown
        # A conversation of askagain's own holds one of the server's answers.
        if quotes or not results.prompts[prompt_id].own
    ]
    return Detail(
        title=title,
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
    cells |= {
        response.repeat: answers.number(name, response) for group in variants for response in group
    }
    detail = PromptDetail(
        id=prompt_id,
        prompt=answers.prompt(results.prompts[prompt_id].shown_text),
        cells=[cells[repeat] for repeat in sorted(cells)[:_MAX_REPEATS]],
        distinct=len(variants),
        curl=curl_line(results, prompt_id),
    )
    if variants and quotes and not results.run.redacted:
        leaves = [
            _Leaf(answers.number(name, group[0]), group, words_of(group[0].text))
            for group in variants[:_COMMON_VARIANTS]
        ]
        detail.tree, detail.in_tree = _branch(leaves, 0), len(leaves)
        detail.answers = answers.of(name, variants)
    return detail


def _branch(leaves: list[_Leaf], start: int) -> Branch:
    """Build the tree of these answers from word `start` on, branching where they diverge."""
    end = shared_length([leaf.words for leaf in leaves])
    branch = Branch(
        text=_abridged("".join(leaves[0].words[start:end])),
        count=sum(len(leaf.responses) for leaf in leaves),
    )
    by_next_word: dict[str, list[_Leaf]] = {}
    for leaf in leaves:
        by_next_word.setdefault("".join(leaf.words[end : end + 1]), []).append(leaf)
    if len(by_next_word) == 1:
        branch.variant = leaves[0].variant
        return branch
    firsts = [leaf.responses[0] for leaf in leaves]
    # Where the reasoning differs, the tokens diverge there and not at this branch.
    if len({response.reasoning for response in firsts}) == 1:
        branch.margin = margin_at(firsts)
    branch.children = [_branch(group, end) for group in by_next_word.values()]
    if len({word.strip() for word in by_next_word}) < len(by_next_word):
        for child in branch.children:
            child.text = show_leading_whitespace(child.text)
    return branch


def _abridged(text: str) -> str:
    """Cut the middle out of a long text."""
    if len(text) <= _ABRIDGED_LENGTH + 50:
        return text
    half = _ABRIDGED_LENGTH // 2
    return f"{text[:half]} [… {len(text) - _ABRIDGED_LENGTH:,} characters …] {text[-half:]}"


def step_tree(trace: Trace, root: str) -> Branch:
    """Build the tree of the steps that the runs of a traced program took.

    A call that used no tool is a step too, so that the step numbers match those of the verdict.
    """
    return _step_branch([[root, *_labels(run)] for run in trace.runs] or [[root]], 0)


def _labels(run: ProgramRun) -> list[str]:
    steps = [f"step {number}: {step.name}" for number, step in enumerate(run.steps, 1)]
    return steps if run.end == "finished" else [*steps, f"({END_WORDS[run.end]})"]


def _step_branch(runs: list[list[str]], start: int) -> Branch:
    end = shared_length(runs)
    by_next_step: dict[str, list[list[str]]] = {}
    for labels in runs:
        by_next_step.setdefault("".join(labels[end : end + 1]), []).append(labels)
    groups = sorted(by_next_step.values(), key=len, reverse=True)
    children = [_step_branch(group, end) for group in groups] if len(by_next_step) > 1 else []
    return Branch(text=" → ".join(runs[0][start:end]), count=len(runs), children=children)


def add_page(report: Report, arms: Sequence[ArmResults], *, quotes: bool) -> None:
    """Add each arm's answers, and a trace's step tree, to the report.

    `arms` must be ordered with the most informative first.
    """
    answers, main = Answers(), arms[0]
    if main.run.trace:
        report.step_trees = [step_tree(main.run.trace, "start")]
    main_prompts = least_stable(main, _MAX_PROMPTS)
    control = next(
        (results for results in arms if results.arm.role == "control" and not report.is_grid), None
    )
    by_arm = {}
    # The control goes first, so that its most common answer is number 1.
    for results in sorted(arms, key=lambda results: results is not control):
        if results is main or results is control:
            # The same prompts, so that the two can stand side by side.
            shown = [prompt_id for prompt_id in main_prompts if prompt_id in results.prompts]
        elif results.arm.setup is None or results.counts("text"):
            max_prompts = max(_MIN_PROMPTS, _MAX_PROMPTS // len(arms))
            shown = least_stable(results, max_prompts)
        else:
            continue
        name = results.arm.name
        by_arm[name] = detail_of(results, name, shown, answers, quotes=quotes)
    report.details = [by_arm[results.arm.name] for results in arms if results.arm.name in by_arm]


def add_compared_page(
    report: Report,
    sides: Sequence[ArmResults],
    matched: Sequence[Mapping[str, str]],
    *,
    quotes: bool,
) -> None:
    """Add each side's answers to the report of a comparison, the most severe changes first.

    `matched` maps the ids of side A's prompts to each side's own ids.
    """
    comparisons = report.comparisons or filter(None, [report.comparison])
    changed = [change.prompt_id for comparison in comparisons for change in comparison.changes]
    unstable = least_stable(sides[0], len(sides[0].prompts))
    ranked = dict.fromkeys(
        [*changed, *(prompt_id for prompt_id in unstable if prompt_id in matched[1])]
    )
    answers, order = Answers(), list(ranked)[:_MAX_PROMPTS]
    for name, side, shared in zip(ascii_uppercase, sides, matched, strict=False):
        if side.run.trace:
            report.step_trees = [*report.step_trees, step_tree(side.run.trace, name)]
        known_as = {shared[prompt_id]: prompt_id for prompt_id in order if prompt_id in shared}
        report.details.append(
            detail_of(side, name, list(known_as), answers, quotes=quotes, known_as=known_as)
        )
