"""An experiment whose steps come from a generator, and which a resume replays from the start."""

from abc import abstractmethod
from dataclasses import dataclass

from askagain.analysis.diagnosis.ledger import Ledger
from askagain.analysis.diagnosis.tested import confirmed_finding
from askagain.errors import InputError
from askagain.experiments.diagnosis.bench import Bench, Steps
from askagain.measuring.cost import Cost
from askagain.measuring.experiment import Done, Experiment, Outlook
from askagain.option_names import option_at
from askagain.schema.findings import Finding
from askagain.schema.plan import Prompt, Step
from askagain.schema.run import Ending, Run


@dataclass
class _Replay:
    bench: Bench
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
    def steps(self, bench: Bench) -> Steps[Ending]: ...

    @abstractmethod
    def ceiling(self, run: Run) -> Cost: ...

    def next(self, run: Run) -> Step | Done:
        replay = self._replay
        if replay is None or replay.bench.run is not run:
            bench = Bench(Ledger(run), self.subjects(run), self.given, self.ceiling(run))
            steps = self.steps(bench)
            replay = self._replay = _Replay(bench, steps, _next_of(steps))
        for taken in run.steps[replay.bench.ledger.steps :]:
            if isinstance(replay.upcoming, Done) or replay.upcoming.volleys != taken.volleys:
                raise InputError(
                    "This diagnosis was begun by an askagain that searches in another order, so it"
                    f" cannot go on. Report what there is, or start afresh with"
                    f" {option_at('force', True)}."
                )
            replay.bench.ledger.add(taken)
            replay.upcoming = _next_of(replay.steps)
            self._note_causes(replay.bench)
        return replay.upcoming

    def outlook(self) -> Outlook:
        if self._replay is None:
            return super().outlook()
        bench = self._replay.bench
        return Outlook(bench.activity, bench.requests_left, self._confirmed)

    def _note_causes(self, bench: Bench) -> None:
        told = {finding.code for finding in self._confirmed}
        for inquiry in bench.standing.confirmed:
            if inquiry.probe.factor not in told and (
                finding := confirmed_finding(bench.standing, inquiry)
            ):
                self._confirmed += (finding,)


def _next_of(steps: Steps[Ending]) -> Step | Done:
    try:
        return next(steps)
    except StopIteration as end:
        return Done(end.value)
