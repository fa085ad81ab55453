"""The algorithm of a diagnosis, from the first request to the traffic that repro.py will send.

Every routine here is a generator. It yields a step of requests, and when it is resumed, their
results are in `planner.evidence`. What is particular to one cause is in that cause's own file.
"""

from collections.abc import Sequence
from contextlib import suppress

from askagain import limits
from askagain.diagnosis import effort
from askagain.diagnosis.budget import OutOfBudgetError
from askagain.diagnosis.checks.check import Examination
from askagain.diagnosis.checks.errors import ERRORS
from askagain.diagnosis.checks.examination import check_named, examine, follow_up
from askagain.diagnosis.depth import work_after_the_search
from askagain.diagnosis.factor_search import FactorSearch
from askagain.diagnosis.factors.load import LOAD
from askagain.diagnosis.planner import Planner, Steps
from askagain.diagnosis.prober import Prober
from askagain.diagnosis.reference import repeat_as_written, take_reference, written_setup
from askagain.diagnosis.registry import DETECTORS, cause_named
from askagain.diagnosis.search import Search, answerable
from askagain.diagnosis.shrinking import shrink
from askagain.diagnosis.sizing import Sizer
from askagain.diagnosis.speed import Work
from askagain.diagnosis.timing import time_own_traffic
from askagain.runner.settings import values_of
from askagain.schema.run import Ending


def diagnose(planner: Planner, *, thorough: bool, only: Sequence[str]) -> Steps[Ending]:
    """Find what differences between answers go with. With codes in `only`, try nothing else."""
    # 1. Repeat the request as written, check that the server works, and take each prompt's idle
    # answer as its reference.
    yield from repeat_as_written(planner, DETECTORS)
    if planner.state.stopped_by and planner.state.stopped_by.spoils_the_checks:
        return "decided"
    exam = examination_for(planner, only)
    try:
        yield from examine(exam)
        for detector in DETECTORS:
            yield from detector.after_the_checks(planner)
        if planner.state.stopped_by:
            return "decided"
        reference = yield from take_reference(planner, DETECTORS)
    except OutOfBudgetError:
        return "budget"
    prompts = answerable(planner.state, planner.prompts, reference)
    if not prompts or planner.state.is_untestable or (only and all(map(check_named, only))):
        return "decided"

    # 2. Choose the depth by the server's speed. Screen each factor, then long answers and long
    # prompts, and confirm what shows with a sequential test on fresh requests.
    prober = Prober(planner, effort.THOROUGH_PATIENCE if thorough else effort.DEFAULT_PATIENCE)
    search = Search(prober, reference, prompts, only=only)
    factor_search = FactorSearch(search, exam, is_thorough=thorough)
    with suppress(OutOfBudgetError):
        yield from factor_search.run()
        if thorough and not planner.state.is_untestable:
            yield from factor_search.look_for_rare_faults()
            yield from factor_search.try_a_higher_cap()
    if planner.state.is_untestable:
        return "decided"

    # 3. Let the detectors look, and measure whether each difference is rounding or a bug.
    planner.account.release_reserve()
    with suppress(OutOfBudgetError):
        yield from _investigate_and_measure(search)
        # The search is over, so a change that shows only now is reported and no more.
        yield from factor_search.has_the_reference_changed(in_full=True)
        if search.causes:
            yield from time_own_traffic(search)

    # 4. Shrink each cause to the least traffic that shows it, and rehearse that.
    with suppress(OutOfBudgetError):
        yield from _shrink_all(search)
        yield from follow_up(exam)
    return "budget" if planner.account.has_run_out else "decided"


def examination_for(planner: Planner, only: Sequence[str] = ()) -> Examination:
    """Begin the checks, with no more load than the options and the server allow."""
    may_load = not only or LOAD.code in only or ERRORS.code in only
    max_k = min(values_of(planner.settings, "k"), default=limits.K) if may_load else 1
    caps = [group.cap for group in planner.arm(written_setup(planner.prompts[0])).requests]
    cap = min(max(cap or effort.CHECK_LOAD_TOKENS for cap in caps), effort.CHECK_LOAD_TOKENS)
    if planner.has_default_prompts and "max_tokens" not in planner.settings:
        cap = effort.CHECK_LOAD_TOKENS
    return Examination(planner, min(max_k, planner.run.server.slots or max_k), cap)


def _investigate_and_measure(search: Search) -> Steps[None]:
    search.planner.forecast.begin(work_after_the_search(search), Work())
    for detector in DETECTORS:
        if detector.is_wanted(search):
            with suppress(OutOfBudgetError):
                yield from detector.investigate(search)
    # What follows depends on what was found, and has no estimate.
    search.planner.forecast.begin(None, Work())
    search.planner.activity = "measuring how far logprobs move"
    for cause in search.causes:
        hypothesis = cause.candidate.hypothesis
        if cause_named(hypothesis.code).is_a_fault:
            yield from Sizer.for_a_cause(search, cause).measure(hypothesis)
    search.tell_sizes()
    for detector in DETECTORS:
        yield from detector.measure(search)


def _shrink_all(search: Search) -> Steps[None]:
    planner = search.planner
    planner.forecast.begin(None, Work())
    # A bug comes first, in case the budget ends.
    for cause in sorted(
        search.causes, key=lambda c: not search.state.shows_a_bug(c.hypothesis.codes)
    ):
        title = cause_named(cause.hypothesis.code).title.lower()
        planner.activity = f"{title}: finding the least traffic that shows it"
        with suppress(OutOfBudgetError):
            yield from shrink(search, cause)
    planner.activity = "testing the smallest reproduction"
    for detector in DETECTORS:
        yield from detector.rehearse(search)
