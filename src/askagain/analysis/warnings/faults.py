"""Differences that are no rounding: a corrupted answer, or words from another request."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from askagain.analysis.arm_results import ArmResults
from askagain.analysis.audit_size import audit_size
from askagain.analysis.backends import are_comparable
from askagain.analysis.forks import variants_of
from askagain.analysis.warnings import Sighting
from askagain.analysis.warnings.whole_run import Arms, Results
from askagain.difference.alignment import generated_text
from askagain.difference.divergence import AnswerDifference, difference_of
from askagain.difference.judge import Allowances, jitter_of, judge, server_penalises, sets_a_penalty
from askagain.difference.leaks import Leaks
from askagain.difference.repetition import loops_by_itself
from askagain.difference.size_words import BUG_OR_SETTING, in_brief, what_moves
from askagain.schema.base import Json
from askagain.schema.formatting import counted, listed
from askagain.schema.plan import Prompt
from askagain.schema.response import Response
from askagain.schema.run import Run

# Weighing a fork unpacks its logprobs, and a few are enough to warn.
_MAX_WEIGHED = 300
_DIAGNOSE = (
    "Run `askagain diagnose` on such a prompt, for its condition and a script that shows it."
)


class _Stray(NamedTuple):
    results: ArmResults
    response: Response
    usual: Response
    sent: Json
    """The parameters of both."""

    @property
    def prompt(self) -> Prompt:
        return self.results.prompts[self.response.prompt_id]


def leak(run: Run, by_arm: Results, _: Arms) -> Sighting | None:
    found = [] if run.redacted else _leaks(run, by_arm)
    # A diagnosis knows each response's usual answer, so it may have seen more.
    diagnosed = set(run.conclusions.symptom.leaked if run.conclusions else ())
    words = {word for each in found for word in each}
    count = len(found) if words >= diagnosed else None
    words |= diagnosed
    if not words:
        return None
    which = counted(count, "response") if count else "Some responses"
    return Sighting(
        f"{which} held words from another request: {listed(sorted(words))}. The report quotes no"
        " answer, since any may hold a stranger's text.",
        "Do not share the run file until you have put it through `askagain redact`."
        + ("" if run.kind == "diagnosis" else " Run `askagain diagnose` to find when it happens."),
    )


def foreign_words(run: Run, by_arm: Results, _: Arms) -> Sighting | None:
    """With no logprobs to show that they were unlikely, a model may have found them itself."""
    leaks = Leaks(run)
    prompts = [
        stray.response.prompt_id
        for stray, difference in _differences(run, by_arm)
        if difference.in_text
        and difference.margin is None
        and leaks.prompt_in(stray.response, stray.prompt, stray.usual)
    ]
    if not prompts:
        return None
    return Sighting(
        f"{counted(len(prompts), 'unusual answer')} held words that stand in another of your"
        f" prompts, on {listed(list(dict.fromkeys(prompts)), 4)}. Without logprobs, that may be"
        " chance.",
        "`askagain diagnose` can tell, since its other requests carry a made-up word.",
    )


def not_finite(run: Run, *_: object) -> Sighting | None:
    """Warn of NaN in a vector or a score. It is a wrong result, and not just a lost one."""
    failed = [response for response in run.responses if response.is_not_finite]
    if not failed:
        return None
    prompts = listed(list(dict.fromkeys(response.prompt_id for response in failed)), 4)
    return Sighting(
        f"{counted(len(failed), 'response')} held NaN or infinity, on {prompts}.",
        "That is a bug in the server, often an overflow in float16. Try bfloat16 or float32.",
        tuple(dict.fromkeys(response.arm for response in failed)),
    )


def corruption(run: Run, by_arm: Results, _: Arms) -> Sighting | None:
    # A diagnosis sizes each of its findings.
    return _in_pairs(run, by_arm) or (None if run.conclusions else _by_size(by_arm))


def _by_size(by_arm: Results) -> Sighting | None:
    for name, results in by_arm.items():
        size = audit_size(results, by_arm.get(results.arm.reference or ""))
        if size and size.kind == "corruption":
            said = (
                f"The {what_moves(size)} moved beyond rounding: {BUG_OR_SETTING}. {in_brief(size)}"
            )
            return Sighting(said, _DIAGNOSE, (name,))
    return None


def _in_pairs(run: Run, by_arm: Results) -> Sighting | None:
    leaks = Leaks(run)
    # A canary explains a wide margin, and has a warning of its own.
    differences = [
        (stray, difference)
        for stray, difference in _differences(run, by_arm)
        if not leaks.canary_in(stray.response, stray.prompt)
    ]
    if not differences:
        return None
    alone = {
        generated_text(r) for each in by_arm.values() if each.arm.k == 1 for r in each.scorable
    }
    usual = {generated_text(answer) for (_, _, answer, _), _ in differences}
    allowed = Allowances(
        jitter=jitter_of(difference for _, difference in differences),
        loops=any(map(loops_by_itself, alone | usual)),
        # A server that takes unlikely tokens even when it is idle is sampling.
        samples=any(
            difference.is_off_top and results.arm.k == 1
            for (results, *_), difference in differences
        ),
        has_penalty=server_penalises(run),
    )
    penalised = replace(allowed, has_penalty=True)
    corrupt = [
        (results.arm.name, response.prompt_id, difference)
        for (results, response, _, sent), difference in differences
        if judge(difference, penalised if sets_a_penalty(sent) else allowed) == "corruption"
    ]
    if not corrupt:
        return None
    names, prompts, worst = zip(*corrupt, strict=True)
    signs = {
        "collapsed into repetition"
        if difference.is_degenerate
        else "left the usual one at a wide margin"
        for difference in worst
    }
    return Sighting(
        f"{counted(len(corrupt), 'answer')} {' or '.join(sorted(signs))}, on"
        f" {listed(list(dict.fromkeys(prompts)), 4)}. Rounding does not do that: it looks like a"
        " bug in the server.",
        _DIAGNOSE,
        tuple(dict.fromkeys(names)),
    )


def _leaks(run: Run, by_arm: Results) -> list[tuple[str, ...]]:
    leaks, found = Leaks(run), {}
    for results in by_arm.values():
        for response in results.scorable if run.filler else ():
            found[id(response)] = leaks.canary_in(response, results.prompts[response.prompt_id])
    for (results, response, usual, _), difference in (
        () if run.is_search else _differences(run, by_arm)
    ):
        if difference.is_unlikely and not found.get(id(response)):
            prompt = results.prompts[response.prompt_id]
            found[id(response)] = leaks.prompt_in(response, prompt, usual)
    return [words for words in found.values() if words]


def _differences(run: Run, by_arm: Results) -> Iterator[tuple[_Stray, AnswerDifference]]:
    for stray in islice(_strays(by_arm), 0 if run.redacted else _MAX_WEIGHED):
        _, response, usual, _ = stray
        if difference := difference_of(response, usual, samples=False):
            yield stray, difference


def _strays(by_arm: Results) -> Iterator[_Stray]:
    """At temperature 0, one of each variant but the usual. Where no two agree, none is usual."""
    for level in ("text", "logprobs"):
        for results in (each for each in by_arm.values() if level in each.levels):
            for prompt_id, counts in results.counts(level).items():
                group = results.arm.group_of(prompt_id) if len(counts) > 1 else None
                if group is None or (sent := group.flat()).get("temperature") != 0:
                    continue
                usual, *others = variants_of(results, level, prompt_id)
                idle = by_arm.get(results.arm.reference or "")
                answers = (idle.by_prompt.get(prompt_id, []) if idle else []) or usual
                if len(answers) < 2 or (
                    answers is not usual and answers[0].text != answers[1].text
                ):
                    continue
                for response, *_ in [usual, *others]:
                    is_new = (response.text != answers[0].text) == (level == "text")
                    if (
                        is_new
                        and response is not answers[0]
                        and are_comparable(response, answers[0])
                    ):
                        yield _Stray(results, response, answers[0], sent)
