"""The order of a diagnosis: reproduce, search, look at the sampler, measure, and hand over."""

from collections.abc import Sequence
from contextlib import suppress

from askagain.diagnosis.factors import FACTORS
from askagain.diagnosis.findings.sizes import GENERATION
from askagain.diagnosis.search import outlook, reproducing
from askagain.diagnosis.search.budget import OutOfBudgetError
from askagain.diagnosis.search.costing import time_own_traffic
from askagain.diagnosis.search.factor_search import FactorSearch
from askagain.diagnosis.search.going_further import go_further
from askagain.diagnosis.search.planner import Planner, Steps
from askagain.diagnosis.search.probing import THOROUGH, USUAL, ConfirmedFactor, Prober
from askagain.diagnosis.search.sampler_checks import check_sampler
from askagain.diagnosis.search.shrinking import hand_over, rehearse_alone, show_in_text
from askagain.diagnosis.search.sizing import Sizer
from askagain.schema.run import Ending

_LOAD_OF_A_LONG_ANSWER = 3


def diagnosis_steps(planner: Planner, *, thorough: bool, only: Sequence[str]) -> Steps[Ending]:
    """With codes in `only`, nothing else is tried."""
    prober = Prober(planner, THOROUGH if thorough else USUAL)
    yield from reproducing.as_written(planner)
    if planner.so_far.replay:
        return "decided"
    try:
        base, prompts = yield from reproducing.reference(planner)
    except OutOfBudgetError:
        return "budget"
    if not prompts or planner.so_far.is_pointless:
        return "decided"
    search = FactorSearch(prober, base, prompts, thorough=thorough, only=only)
    with suppress(OutOfBudgetError):
        yield from search.try_all()
        if thorough and not planner.so_far.is_pointless:
            yield from go_further(search)
    if planner.so_far.is_pointless:
        return "decided"
    planner.account.release_reserve()
    sizer = Sizer(prober, search.facts(), search.prompts)
    with suppress(OutOfBudgetError):
        yield from _look_around(search, sizer)
    with suppress(OutOfBudgetError):
        yield from _hand_over(search, sizer)
    return "budget" if planner.account.has_run_out else "decided"


def _look_around(search: FactorSearch, sizer: Sizer) -> Steps[None]:
    planner = search.prober.planner
    search.begin("checking the seed and temperature", [])
    if search.wants("seed_ignored") or search.wants("temperature_ignored"):
        yield from check_sampler(search.prober, search.base)
    if search.wants(GENERATION) or search.groups:
        yield from sizer.check_generation()
    planner.activity = "measuring how far logprobs move"
    for cause in search.groups:
        if cause.question.factor != "sampling":
            # A long answer under load is dear, so it waits until the load has been shrunk.
            long_answers = int(cause.lead.question.tried.k == 1)
            yield from _on_its_prompts(sizer, cause).size_factor(cause.lead.question, long_answers)
    yield from sizer.size_alone()
    yield from search.watch.has_changed(in_full=True)
    if search.groups:
        yield from time_own_traffic(search.prober, search.facts(), search.reach)


def _hand_over(search: FactorSearch, sizer: Sizer) -> Steps[None]:
    prober, planner, groups = search.prober, search.prober.planner, search.groups
    for index, cause in enumerate(groups):
        question, its_sizer = cause.lead.question, _on_its_prompts(sizer, cause)
        planner.activity = f"shrinking {FACTORS[question.factor].title.lower()}"
        planner.expect(sum(outlook.handing_over(each.question.tried) for each in groups[index:]))
        k = yield from hand_over(prober, cause)
        if question.tried.k > 1 and not _is_a_bug(planner, cause):
            # While its size is open, a lighter load than showed it could make a bug look smaller.
            size = planner.so_far.sizes.of({question.factor, *question.only_with})
            k = min(k, _LOAD_OF_A_LONG_ANSWER) if size and size.kind == "rounding" else k
            yield from its_sizer.size_factor(question.with_load(k))
            if _is_a_bug(planner, cause):
                yield from hand_over(prober, cause)
        yield from show_in_text(prober, cause, its_sizer.prompts)
    planner.activity = "rehearsing"
    yield from rehearse_alone(prober)


def _on_its_prompts(sizer: Sizer, cause: ConfirmedFactor) -> Sizer:
    """Another prompt has other twins, and another list."""
    is_its_own = cause.question.tried.twin or cause.question.tried.rows
    return Sizer(sizer.prober, sizer.facts, [cause.prompt]) if is_its_own else sizer


def _is_a_bug(planner: Planner, cause: ConfirmedFactor) -> bool:
    so_far, codes = planner.so_far, {cause.question.factor, *cause.question.only_with}
    size, moved = so_far.sizes.of(codes), (r for r in so_far.tried_for(codes) if r.distance)
    is_grave = any(so_far.kind_of(result) in ("leak", "corruption") for result in moved)
    return is_grave or (size is not None and size.kind == "corruption")
