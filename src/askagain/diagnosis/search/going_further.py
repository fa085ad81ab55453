"""What `--thorough` adds to the search: rare faults, and long answers."""

from askagain.diagnosis.factors import FACTORS
from askagain.diagnosis.search import outlook, reproducing
from askagain.diagnosis.search.budget import LONG_REACH
from askagain.diagnosis.search.factor_search import REPEATED_BY_N, FactorSearch
from askagain.diagnosis.search.planner import PlannedBatch, Steps
from askagain.diagnosis.search.probing import batches_of

# With no fault in so many responses, one in a hundred is ruled out.
_FOR_RARE_FAULTS = 300


def go_further(search: FactorSearch) -> Steps[None]:
    yield from _look_for_rare_faults(search)
    yield from _try_long_answers(search)


def _look_for_rare_faults(search: FactorSearch) -> Steps[None]:
    planner, facts, load = search.prober.planner, search.facts(), FACTORS["load"]
    search.begin("looking for rare faults", [])
    busy = load.add(search.base, facts) if search.wants("load") else None
    setups = [search.base, *([busy, busy] if busy else [])]
    work = sum(outlook.work_of(planner, setup, _FOR_RARE_FAULTS) for setup in setups)
    planner.expect(planner.work_left + work)
    if alone := batches_of(
        search.prompts, search.base, _FOR_RARE_FAULTS - len(planner.so_far.calm)
    ):
        prompts = sorted((batch[0] for batch in alone), key=search.prompts.index)
        yield from planner.send([PlannedBatch("anchor", search.base, prompts)])
    if busy and (lead := (yield from search.screen(load, busy, responses=_FOR_RARE_FAULTS))):
        yield from search.confirm(lead)
    elif busy and facts.can_bypass and search.wants("cache"):
        yield from search.try_together(("cache", "load"), _FOR_RARE_FAULTS)


def _try_long_answers(search: FactorSearch) -> Steps[None]:
    planner, cap = search.prober.planner, search.base.cap or LONG_REACH
    written = planner.arm(reproducing.written_setup(planner.prompts[0]))
    longer = max(LONG_REACH, *(group.cap or 0 for group in written.requests))
    is_cut = any(r.response.capped for r in planner.so_far.calm if r.setup.cap == cap)
    if cap >= longer or not is_cut or "max_tokens" in planner.settings:
        return
    search.base, search.unsteadied = search.base.but(cap=longer), set()
    search.prompts = search.prompts[:2]
    factors = [FACTORS[code] for code in REPEATED_BY_N if search.wants(code)]
    search.begin("trying long answers", factors)
    yield from planner.send([PlannedBatch("anchor", search.base, [p] * 6) for p in search.prompts])
    yield from search.steady()
    for factor in factors:
        for setup in list(factor.setups(search.facts()))[:1]:
            if lead := (yield from search.screen(factor, setup, responses=8)):
                yield from search.confirm(lead)
