"""How much of a diagnosis is left, in tokens generated or their equal in tokens read."""

from collections.abc import Sequence
from statistics import fmean

from askagain.diagnosis.factors.factor import Factor, Facts
from askagain.diagnosis.search.budget import READ_FOR_ONE_GENERATED
from askagain.diagnosis.search.joint_factors import Codes, combined, responses_for
from askagain.diagnosis.search.planner import Planner
from askagain.diagnosis.search.probing import batches_of
from askagain.diagnosis.search.sizing import LONG_ANSWER
from askagain.schema.batches import Setup

_SAMPLER_CHECKS, _REREADING, _TIMING = 130, 380, 150
_COMPANY_PROMPT = 25
_TRIALS, _CONTROLS = 5, 3


def work_left(
    planner: Planner,
    facts: Facts,
    factors: Sequence[Factor],
    companies: Sequence[Codes],
    causes: Sequence[Setup],
) -> float:
    """If nothing more shows."""
    screens = [
        work_of(planner, setup, factor.responses(setup, facts))
        for factor in factors
        for setup in factor.setups(facts)
    ]
    together = [combined(codes, facts) for codes in companies]
    joint = sum(work_of(planner, setup, responses_for(setup, facts)) for setup in together)
    closing = _SAMPLER_CHECKS + (_REREADING if facts.base.logprobs else 0) if facts.generates else 0
    handover = sum(map(handing_over, causes)) + (_TIMING if causes else 0)
    return sum(screens) + joint + closing + handover


def confirming(planner: Planner, setup: Setup) -> float:
    short = setup.but(cap=1)
    return _TRIALS * (work_of(planner, short, 1) + work_of(planner, Setup(cap=1), _CONTROLS))


def handing_over(setup: Setup) -> float:
    """Some shrinking, and a long answer."""
    return (LONG_ANSWER + _COMPANY_PROMPT) * (2 + setup.k / 3)


def work_of(planner: Planner, setup: Setup, responses: int) -> float:
    """Of so many measured responses, with their company."""
    written = [each.response for each in planner.evidence.results if not each.prompt.source]
    read = fmean([each.prompt_tokens or 0 for each in written] or [0]) + fmean(
        setup.openings or [0]
    )
    longest = max((each.completion_tokens or 0 for each in written), default=0)
    cap = min(setup.cap or longest, longest)
    own = (read / READ_FOR_ONE_GENERATED + cap) * (2 if setup.fresh else 1)
    batches = batches_of(planner.prompts, setup, responses)
    company = sum(setup.k - len(batch) for batch in batches) if setup.k > 1 else 0
    words = _COMPANY_PROMPT + setup.long_words / max(len(setup.company), 1)
    return responses * own + company * (words / READ_FOR_ONE_GENERATED + (setup.cap or 0))
