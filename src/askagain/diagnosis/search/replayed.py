"""An experiment whose steps come from a generator, and which a resume replays from the start."""

from abc import abstractmethod
from dataclasses import dataclass

from askagain.diagnosis.findings.evidence import Evidence
from askagain.diagnosis.findings.of_factors import confirmed_finding
from askagain.diagnosis.search.planner import Planner, Steps
from askagain.errors import InputError
from askagain.option_names import option_at
from askagain.runner.cost import Cost
from askagain.runner.events import Outlook
from askagain.runner.experiment import Done, Experiment
from askagain.schema.findings import Finding
from askagain.schema.plan import Prompt, Step, StepTaken
from askagain.schema.run import Ending, Run


@dataclass
class _Replay:
    planner: Planner
    steps: Steps[Ending]
    upcoming: Step | Done


class Replayed(Experiment):
    """The generator is kept between two steps of one run, which only saves replaying it."""

    _replay: _Replay | None = None
    _confirmed: tuple[Finding, ...] = ()

    @abstractmethod
    def subjects(self, run: Run) -> list[Prompt]:
        """The user's prompts, as the run's API takes them."""

    @abstractmethod
    def steps(self, planner: Planner) -> Steps[Ending]: ...

    @abstractmethod
    def ceiling(self, run: Run) -> Cost: ...

    def next(self, run: Run) -> Step | Done:
        replay = self._replay
        if replay is None or replay.planner.run is not run:
            planner = Planner(Evidence(run), self.subjects(run), self.given, self.ceiling(run))
            steps = self.steps(planner)
            replay = self._replay = _Replay(planner, steps, _next_of(steps))
        for taken in run.steps[replay.planner.evidence.steps :]:
            if isinstance(replay.upcoming, Done) or not _is_same(replay.upcoming, taken):
                raise InputError(
                    "This diagnosis was begun by an askagain that searches in another order, so it"
                    f" cannot go on. Report what there is, or start afresh with"
                    f" {option_at('force', True)}."
                )
            replay.planner.evidence.add(taken)
            replay.upcoming = _next_of(replay.steps)
            self._note_causes(replay.planner)
        return replay.upcoming

    def outlook(self) -> Outlook:
        if self._replay is None:
            return super().outlook()
        planner = self._replay.planner
        return Outlook(
            planner.activity, planner.requests_left, self._confirmed, planner.may_end_sooner
        )

    def _note_causes(self, planner: Planner) -> None:
        told = {finding.code for finding in self._confirmed}
        for probed in planner.so_far.confirmed:
            if probed.probe.factor not in told and (
                finding := confirmed_finding(planner.so_far, probed)
            ):
                self._confirmed += (finding,)


def _is_same(step: Step, taken: StepTaken) -> bool:
    return (step.volleys, step.rereads) == (taken.volleys, taken.rereads)


def _next_of(steps: Steps[Ending]) -> Step | Done:
    try:
        return next(steps)
    except StopIteration as end:
        return Done(end.value)
