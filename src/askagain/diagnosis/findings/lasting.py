"""Answers that changed and stayed changed, and what came before that."""

from collections.abc import Hashable
from dataclasses import dataclass
from itertools import groupby

from askagain.diagnosis.findings.evidence import Evidence, Result, is_answer
from askagain.difference.alignment import generated_text

LASTING = "lasting"
REPEATS_OF_A_CHANGE = 3


@dataclass(frozen=True)
class Change:
    before: Result
    after: Result
    """It is set against `before`."""
    between: list[Result]
    """What was measured after the last answer as it was."""
    repeats: int
    """How many answers since have been the new one."""


def watched_change(evidence: Evidence) -> Change | None:
    """Of the reference. None if it moved again, since it then only varies."""
    watched = [r for r in evidence.results if r.probe and r.probe.factor == LASTING]
    rebased = next((r for r in watched if r.probe and r.probe.purpose == "rebase"), None)
    if rebased is None:
        return None
    later = watched[_index(watched, rebased) :]
    if any(map(_has_moved, later)):
        return None
    earlier = evidence.results[: _index(evidence.results, rebased)]
    alike = _repeats_of(rebased, earlier)
    changed = [r for r in alike if _has_moved(r)][-REPEATS_OF_A_CHANGE - 1 :]
    after = changed[0]
    before = next(r for r in earlier if r.response is after.usual)
    last = [r for r in alike[: _index(alike, after)] if not r.distance and r.side != "tried"][-1:]
    since = _index(earlier, last[0] if last else before) + 1
    return Change(before, after, earlier[since:], len(changed) + len(later))


def answers_since_a_break(evidence: Evidence, stray: Result) -> int:
    """Of its prompt in its arm. Zero unless one answer, twice or more, gave way to one other."""

    def told(result: Result) -> Hashable:
        tokens = result.response.tokens
        return generated_text(result.response) if stray.in_text or not tokens else tokens.digest()

    alike = _repeats_of(stray, evidence.results)
    answers = (told(result) for result in alike if is_answer(result.response))
    stretches = [len(list(each)) for _, each in groupby(answers)]
    return stretches[1] if len(stretches) == 2 and stretches[0] > 1 else 0


def written_change(evidence: Evidence) -> Change | None:
    """Of the first request as written: every answer from some point on is one that is new."""
    written = [r for r in evidence.results if r.arm.role == "written" and is_answer(r.response)]
    own = [r for r in written if r.source == written[0].source and not r.setup.rows]
    texts = [generated_text(result.response) for result in own]
    at = texts.index(texts[-1]) if texts else 0
    is_lasting = len(set(texts[at:])) == 1 and len(texts) - at >= REPEATS_OF_A_CHANGE
    if at < 2 or not is_lasting or own[0].response.part != own[-1].response.part:
        return None
    between = written[_index(written, own[at - 1]) + 1 : _index(written, own[at])]
    return Change(own[0], evidence.compared(own[at], own[at - 1].response), between, len(own) - at)


def _repeats_of(result: Result, results: list[Result]) -> list[Result]:
    """The very same request: not one with a fresh tag, which has an answer of its own."""
    in_arm = (each for each in results if each.arm.name == result.arm.name)
    return [each for each in in_arm if each.prompt.id == result.prompt.id]


def _has_moved(result: Result) -> bool:
    return result.distance > (result.probe.floor if result.probe else 0)


def _index(results: list[Result], wanted: Result) -> int:
    return next(at for at, result in enumerate(results) if result is wanted)
