"""The blind spots of an arm that no other warning tells of."""

from askagain.analysis import blind_spots
from askagain.analysis.arm_results import ArmResults
from askagain.analysis.blind_spots import Observed
from askagain.analysis.warnings import Seen
from askagain.schema.rates import ArmReport


def false_answers(results: ArmResults, _: ArmReport) -> Seen:
    return blind_spots.false_answers(Observed.of(results))


def no_load(results: ArmResults, _: ArmReport) -> Seen:
    return blind_spots.missing_load(Observed.of(results))
