"""The findings `temperature_ignored` and `seed_ignored`.

Both claim that a setting has no effect, and a test that rejects nothing cannot show that. So each
also needs the positive sign that only an ignored setting gives.
"""

from askagain.analysis import ALPHA
from askagain.analysis.staged.judging import NOT_RUN
from askagain.analysis.staged.trials import ALPHAS, STAGES, Evidence, Trial, rate_text
from askagain.schema.base import Level
from askagain.schema.findings import Finding
from askagain.schema.plan import Role

_UNREMARKABLE = 0.05
_FEW_NEW = 0.25
_AS_FREELY = 0.75


def temperature_ignored(evidence: Evidence) -> Finding:
    code, trial = "temperature_ignored", _latest(evidence, "many_seeds")
    if trial is None:
        return _untested(code, evidence, "temperature")
    responses = sum(each.a.total() for each in trial.pairings)
    new = sum(
        count for each in trial.pairings for key, count in each.a.items() if key not in each.b
    )
    said = (
        f"At temperature 1 with different seeds, {new} of {responses} responses were unlike any at "
        f"temperature 0, and {rate_text(trial.within)} of pairs differed."
    )
    finding = Finding(code=code, status="inconclusive", evidence=said, p_value=trial.p_value)
    is_noisy = trial.within_reference[0] > 0
    if trial.p_value <= ALPHA:
        finding.status = "not_seen"
        finding.upper_bound = 1 - trial.across[1][0]
    elif trial.p_value > _UNREMARKABLE and new <= (_FEW_NEW * responses if is_noisy else 0):
        finding.status = "found"
        finding.evidence += (
            " That is consistent with a temperature that does not reach the sampler."
        )
    return finding


def seed_ignored(evidence: Evidence, temperature: Finding) -> Finding:
    code, against_greedy = "seed_ignored", _latest(evidence, "one_seed")
    if temperature.status in ("found", "untested") and against_greedy:
        said = (
            "The temperature was not seen to take effect, and without sampling a seed does nothing."
        )
        return Finding(code=code, status="untested", evidence=said)
    many = evidence.arms("many_seeds", against_greedy.results.arm.stage) if against_greedy else []
    trial = (
        many
        and against_greedy
        and evidence.trial(against_greedy.results, against_greedy.level, many[0])
    )
    if not trial or against_greedy is None:
        return _untested(code, evidence, "seed")
    one, different = trial.within, trial.within_reference
    said = (
        f"At temperature 1, {rate_text(one)} of pairs differed with one seed, "
        f"and {rate_text(different)} with different seeds."
    )
    p = against_greedy.test.p_a_noisier
    finding = Finding(code=code, status="inconclusive", evidence=said, p_value=p)
    if not one[0] or trial.test.p_b_noisier <= ALPHA:
        finding.status, finding.upper_bound = "not_seen", one[1][1]
    elif p <= ALPHAS[code] / len(STAGES) and one[0] >= _AS_FREELY * different[0]:
        finding.status = "found"
        finding.evidence += " That is consistent with a seed that does not reach the sampler."
    return finding


def _latest(evidence: Evidence, role: Role) -> Trial | None:
    for results in reversed(evidence.arms(role)):
        # A thinking model spends these few tokens on reasoning.
        level: Level = "reasoning" if "reasoning" in results.levels else "text"
        if trial := evidence.trial(results, level):
            return trial
    return None


def _untested(code: str, evidence: Evidence, field: str) -> Finding:
    refused = [name for name in evidence.run.server.refuses if name in (field, "temperature")]
    if refused:
        said = f"The server or its API will not vary the {refused[0]}."
    elif not any(arm.role == "greedy" for arm in evidence.run.arms):
        said = "The temperature was left out of the requests."
    else:
        said = NOT_RUN
    return Finding(code=code, status="untested", evidence=said)
