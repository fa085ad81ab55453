"""The findings `temperature_ignored` and `seed_ignored`.

Both claim that a setting has no effect, so each needs the sign that only an ignored setting gives.
"""

from askagain.diagnosis.findings.evidence import is_answer
from askagain.diagnosis.findings.so_far import SoFar
from askagain.difference.alignment import generated_text
from askagain.schema.findings import Finding
from askagain.schema.formatting import counted, p_text
from askagain.schema.plan import Role
from askagain.schema.response import Response
from askagain.stats.intervals import share_at_most

ENOUGH_TO_CLEAR = 3
ENOUGH_TO_FIND = 8

_FEW_NEW = 0.25
_AS_FREELY = 0.75
_PAST_ANY_OPENING = 256


def temperature_ignored(so_far: SoFar) -> Finding:
    code, hot, greedy = (
        "temperature_ignored",
        _latest(so_far, "many_seeds"),
        _latest(so_far, "greedy"),
    )
    if len(hot) < ENOUGH_TO_CLEAR:
        return _untested(code, so_far, "temperature")
    texts, usual = list(map(generated_text, hot)), set(map(generated_text, greedy))
    if len(set(texts)) == len(texts):
        said = f"At temperature 1 with different seeds, all {len(hot)} responses differed."
        return Finding(code=code, status="not_seen", evidence=said)
    new = sum(text not in usual for text in texts)
    said = (
        f"At temperature 1 with different seeds, {new} of {counted(len(hot), 'response')} were"
        " unlike any at temperature 0."
    )
    if len(greedy) < ENOUGH_TO_FIND:
        return Finding(code=code, status="inconclusive", evidence=said)
    if new > (_FEW_NEW * len(hot) if len(usual) > 1 else 0):
        return Finding(code=code, status="not_seen", evidence=said)
    if not all(map(_is_past_its_opening, hot)):
        said += " They had no visible text, or only an opening, which says nothing."
        return Finding(code=code, status="inconclusive", evidence=said)
    summary = "Temperature 1 gives the answer of temperature 0."
    said += " That is consistent with a temperature that does not reach the sampler."
    return Finding(code=code, status="found", summary=summary, evidence=said)


def seed_ignored(so_far: SoFar, temperature: Finding) -> Finding:
    code, seeded = "seed_ignored", _latest(so_far, "one_seed")
    if temperature.status in ("found", "inconclusive"):
        said = (
            "The temperature was not seen to take effect, and without sampling a seed does nothing."
        )
        return Finding(code=code, status="untested", evidence=said)
    if len(seeded) < ENOUGH_TO_CLEAR:
        return _untested(code, so_far, "seed")
    test = next((e for e in so_far.evidence.probes.values() if e.probe.factor == code), None)
    if test is None or not test.tried:
        said = f"At temperature 1, one seed gave no other answer in {len(seeded)} tries."
        if any(
            result.in_text for result in so_far.evidence.results if result.arm.role == "one_seed"
        ):
            return Finding(
                code=code, status="inconclusive", evidence="One seed gave several answers."
            )
        return Finding(
            code=code,
            status="not_seen",
            evidence=said,
            upper_bound=share_at_most(0, len(seeded) - 1),
        )
    hits, tries = len(test.hits), len(test.tried)
    said = (
        f"With one seed at temperature 1, {hits} of {counted(tries, 'pair')} differed, against"
        f" {len(test.control_hits)} of {len(test.controls)} at temperature 0"
        f" ({p_text(test.bet.p_value)})."
    )
    finding = Finding(code=code, status="inconclusive", evidence=said, p_value=test.bet.p_value)
    if hits < _AS_FREELY * tries:
        finding.status, finding.upper_bound = "not_seen", share_at_most(hits, tries)
    elif test.is_found:
        finding.status, finding.summary = (
            "found",
            "With one seed, answers vary as if there were none.",
        )
        finding.evidence += " That is consistent with a seed that does not reach the sampler."
    return finding


def _latest(so_far: SoFar, role: Role) -> list[Response]:
    """Those with the most tokens, since fewer may have shown only an opening."""
    results = [s for s in so_far.evidence.results if s.arm.role == role and is_answer(s.response)]
    return [result.response for result in results if result.arm.name == results[-1].arm.name]


def _is_past_its_opening(response: Response) -> bool:
    is_long = (
        not response.capped
        or (response.completion_tokens or _PAST_ANY_OPENING) >= _PAST_ANY_OPENING
    )
    return is_long and not response.empty


def _untested(code: str, so_far: SoFar, field: str) -> Finding:
    run = so_far.evidence.run
    if refused := [name for name in run.server.refuses if name in (field, "temperature")]:
        said = f"The server or its API will not vary the {refused[0]}."
    elif run.spec and run.spec.settings.get("temperature", 0) is None:
        said = "The temperature was left out of the requests."
    else:
        said = "Its requests were not sent, or were not answered."
    return Finding(code=code, status="untested", evidence=said)
