"""Checks for differences that rounding cannot explain: corruption, NaN and leaked words.

An outlier is a response that differs from its prompt's reference response. A canary is a made-up
word in a background request, which shows a leak if it appears in another request's answer.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from askagain.analysis.arm_results import ArmResults, are_comparable, variants_of
from askagain.analysis.audit_size import audit_size, floor_beside
from askagain.analysis.warnings import Sighting
from askagain.analysis.warnings.whole_run import Arms, Results
from askagain.difference.alignment import generated_text
from askagain.difference.divergence import AnswerDifference, difference_of
from askagain.difference.judge import Allowances, judge, server_penalises, sets_a_penalty
from askagain.difference.leaks import Leaks
from askagain.difference.repetition import loops_by_itself
from askagain.difference.size_words import BUG_OR_SETTING, in_brief, what_moves
from askagain.schema.base import Json
from askagain.schema.formatting import counted, listed
from askagain.schema.plan import Prompt
from askagain.schema.response import Response
from askagain.schema.run import Run

# Judging a divergence unpacks its logprobs, and a few are enough to warn.
_MAX_JUDGED = 300
_DIAGNOSE = (
    "Run “askagain diagnose” on such a prompt, for its condition and a script that shows it."
)


class _Outlier(NamedTuple):
    """A response that differs from the reference response to the same prompt."""

    results: ArmResults
    response: Response
    reference: Response
    sent: Json
    """The request parameters, which both responses share."""

    @property
    def prompt(self) -> Prompt:
        return self.results.prompts[self.response.prompt_id]


def leak(run: Run, by_arm: Results, _: Arms) -> Sighting | None:
    """Warn of responses that hold words from another request."""
    found = [] if run.redacted else _leaks(run, by_arm)
    # A diagnosis knows each response's reference answer, so it may have seen more.
    diagnosed = set(run.conclusions.symptom.leaked if run.conclusions else ())
    words = {word for leaked in found for word in leaked}
    count = len(found) if words >= diagnosed else None
    words |= diagnosed
    if not words:
        return None
    which = counted(count, "response") if count else "Some responses"
    return Sighting(
        f"{which} held words from another request: {listed(sorted(words))}. The report quotes no"
        " answer, since any may hold a stranger's text.",
        "Do not share the run file until you have put it through “askagain redact”."
        + ("" if run.kind == "diagnosis" else " Run “askagain diagnose” to find when it happens."),
    )


def foreign_words(run: Run, by_arm: Results, _: Arms) -> Sighting | None:
    """Warn of outliers that hold words from another prompt, where no logprobs can confirm a leak.

    Without logprobs to show that the words were unlikely, the model may have chosen them itself.
    """
    leaks = Leaks(run)
    prompts = [
        outlier.response.prompt_id
        for outlier, difference in _differences(run, by_arm)
        if difference.in_text
        and difference.margin is None
        and leaks.prompt_in(outlier.response, outlier.prompt, outlier.reference)
    ]
    if not prompts:
        return None
    return Sighting(
        f"{counted(len(prompts), 'unusual answer')} held words that stand in another of your"
        f" prompts, on {listed(list(dict.fromkeys(prompts)), 4)}. Without logprobs, that may be"
        " chance.",
        "“askagain diagnose” can tell, since its other requests carry a made-up word.",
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
    """Warn of answers, logprobs or vectors that differ by more than rounding explains."""
    # A diagnosis sizes each of its findings.
    return _corruption_in_pairs(run, by_arm) or (
        None if run.conclusions else _corruption_by_size(by_arm)
    )


def _corruption_by_size(by_arm: Results) -> Sighting | None:
    """Report the first arm whose logprobs or vectors moved beyond rounding."""
    for name, results in by_arm.items():
        size = audit_size(results, by_arm.get(results.arm.reference or ""))
        if size and size.kind == "corruption":
            evidence = (
                f"The {what_moves(size)} moved beyond rounding: {BUG_OR_SETTING}. {in_brief(size)}"
            )
            return Sighting(evidence, _DIAGNOSE, (name,))
    return None


def _corruption_in_pairs(run: Run, by_arm: Results) -> Sighting | None:
    """Report outliers that collapsed into repetition or diverged at a wide margin."""
    leaks = Leaks(run)
    # A canary explains a wide margin, and has a warning of its own.
    differences = [
        (outlier, difference)
        for outlier, difference in _differences(run, by_arm)
        if not leaks.canary_in(outlier.response, outlier.prompt)
    ]
    if not differences:
        return None
    idle_texts = {
        generated_text(response)
        for results in by_arm.values()
        if results.arm.k == 1
        for response in results.scorable
    }
    references = {generated_text(answer) for (_, _, answer, _), _ in differences}
    allowed = Allowances(
        loops=any(map(loops_by_itself, idle_texts | references)),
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
    """Return the leaked words of each response that has any."""
    leaks, found = Leaks(run), {}
    for results in by_arm.values():
        for response in results.scorable if run.filler else ():
            found[id(response)] = leaks.canary_in(response, results.prompts[response.prompt_id])
    for (results, response, reference, _), difference in (
        () if run.is_search else _differences(run, by_arm)
    ):
        if difference.is_unlikely and not found.get(id(response)):
            prompt = results.prompts[response.prompt_id]
            found[id(response)] = leaks.prompt_in(response, prompt, reference)
    return [words for words in found.values() if words]


def _differences(run: Run, by_arm: Results) -> Iterator[tuple[_Outlier, AnswerDifference]]:
    """Yield a limited number of outliers, each with its difference from the reference."""
    for outlier in islice(_outliers(by_arm), 0 if run.redacted else _MAX_JUDGED):
        results, response, reference, _ = outlier
        floor = floor_beside(results)
        if difference := difference_of(response, reference, samples=False, floor=floor):
            yield outlier, difference


def _outliers(by_arm: Results) -> Iterator[_Outlier]:
    """Yield one response of each variant that differs from the reference, at temperature 0.

    The reference comes from the reference arm if there is one, and is otherwise the most common
    variant. A prompt is skipped unless two responses agree on its reference.
    """
    for level in ("text", "logprobs"):
        for results in (results for results in by_arm.values() if level in results.levels):
            for prompt_id, counts in results.counts(level).items():
                group = results.arm.group_of(prompt_id) if len(counts) > 1 else None
                if group is None or (sent := group.flat()).get("temperature") != 0:
                    continue
                most_common, *others = variants_of(results, level, prompt_id)
                idle = by_arm.get(results.arm.reference or "")
                references = (idle.by_prompt.get(prompt_id, []) if idle else []) or most_common
                if len(references) < 2 or (
                    references is not most_common and references[0].text != references[1].text
                ):
                    continue
                for response, *_ in [most_common, *others]:
                    is_new = (response.text != references[0].text) == (level == "text")
                    if (
                        is_new
                        and response is not references[0]
                        and are_comparable(response, references[0])
                    ):
                        yield _Outlier(results, response, references[0], sent)
