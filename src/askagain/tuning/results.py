"""What the server's starts so far show about each setting, for both the search and the report.

A treatment is one launch setting, or several together. It holds if no fault of the first diagnosis
shows again under it. The "given" command is the user's own, with no setting added.
"""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from statistics import geometric_mean

from askagain.diagnosis.conclusions import conclusions_of
from askagain.diagnosis.detectors.restart import RESTART, moved_between
from askagain.diagnosis.registry import cause_named, state_of
from askagain.diagnosis.state import DiagnosisState
from askagain.diagnosis.timing import speed_of, timed_load_of
from askagain.schema.checks import failed
from askagain.schema.findings import (
    Conclusions,
    Finding,
    Recheck,
    Speed,
    TuningReport,
    TuningRow,
    most_severe,
)
from askagain.schema.run import Run, Start, Tuning
from askagain.wording.speed import NOTABLE


@dataclass
class Treatment:
    """One setting, or several together, and the starts of the server that used it."""

    parts: tuple[str, ...]
    """The label of each setting."""
    starts: list[Start] = field(default_factory=list)
    seen: list[DiagnosisState] = field(default_factory=list)
    """The state of each start that answered requests."""
    rechecks: list[Recheck] = field(default_factory=list)
    diagnosed: Conclusions | None = None
    """The conclusions of a fresh diagnosis, made because a setting may bring a fault of its own."""

    @property
    def label(self) -> str:
        """Return the labels of the settings, joined for display."""
        return " ".join(self.parts).replace(" without ", ", without ")

    @property
    def speeds(self) -> list[Speed]:
        """Return the speed of each start that answered requests."""
        return [speed_of(state.evidence) for state in self.seen]

    @property
    def speed(self) -> Speed:
        """Return the geometric mean of each figure over its starts."""
        speeds = self.speeds
        by_name = {name: [getattr(speed, name) for speed in speeds] for name in Speed.model_fields}
        known = {name: list(filter(None, values)) for name, values in by_name.items()}
        return Speed(
            **{name: geometric_mean(values) if values else None for name, values in known.items()}
        )

    @property
    def fixed_codes(self) -> set[str]:
        """Return the codes of the findings that were fixed on every start."""
        unfixed = {recheck.code for recheck in self.rechecks if recheck.verdict != "fixed"}
        return {recheck.code for recheck in self.rechecks} - unfixed

    @property
    def new_faults(self) -> list[str]:
        """Return the codes of the faults that the fresh diagnosis found, if there was one."""
        return _faults_in(self.diagnosed) if self.diagnosed else []

    @property
    def doubt(self) -> str:
        """Return why it cannot be called steady even if no fault showed, or an empty string."""
        failures = (start.failure for start in self.starts if start.failure)
        undecided = (
            recheck.evidence for recheck in self.rechecks if recheck.verdict == "undecided"
        )
        return next(
            chain(failures, undecided, _doubts(self.diagnosed) if self.diagnosed else ()), ""
        )

    @property
    def differs_by_start(self) -> bool | None:
        """Tell whether the first two starts answered differently. None if not compared."""
        moved, compared = moved_between(self.seen[0], self.seen[1]) if self.seen[1:] else ([], 0)
        return bool(moved) if compared else None


class Results:
    """The first diagnosis, and every later start of the server, grouped by treatment."""

    def __init__(self, diagnosis: DiagnosisState, concluded: Conclusions) -> None:
        self.diagnosis, self._concluded = diagnosis, concluded
        self.given = Treatment(())
        self.last_was_given = True
        self.treatments: dict[tuple[str, ...], Treatment] = {}

    @classmethod
    def of(cls, run: Run) -> "Results":
        """Rebuild the results from a stored run."""
        state = state_of(run)
        results = cls(state, conclusions_of(state))
        for start in run.tuning.starts if run.tuning else ():
            results.add(start)
        return results

    def add(self, start: Start) -> None:
        """Record a start under its treatment, with the findings that it rechecked."""
        parts = tuple(start.settings)
        treatment = self.treatments.setdefault(parts, Treatment(parts)) if parts else self.given
        treatment.starts.append(start)
        self.last_was_given = not parts
        if start.run:
            treatment.seen.append(state_of(start.run))
            against = conclusions_of(treatment.seen[-1]).against
            treatment.rechecks += against.findings if against else []
        self.add_diagnosis(start)

    def add_diagnosis(self, start: Start) -> None:
        """Record the fresh diagnosis that was made on a start, if there was one."""
        if start.diagnosis:
            concluded = conclusions_of(state_of(start.diagnosis))
            self.treatments[tuple(start.settings)].diagnosed = concluded

    def wants_a_diagnosis(self, start: Start) -> bool:
        """Tell whether the latest start leaves nothing to check but a fresh diagnosis."""
        treatment = self.treatments.get(tuple(start.settings))
        return bool(treatment and self.may_hold(treatment) and self._held_twice(treatment))

    @property
    def is_broken(self) -> bool:
        """Tell whether the server as given fails a check, so that tuning it would be pointless."""
        return bool(failed(self._concluded.checks))

    @cached_property
    def faults(self) -> list[str]:
        """Return the codes of the first diagnosis's findings that a setting could fix."""
        return _faults_in(self._concluded)

    @property
    def restart(self) -> Finding:
        """Return the finding on whether the given command's answers change across restarts."""
        return RESTART.conclude_from_starts(self.diagnosis, self.given.seen)

    @property
    def codes(self) -> list[str]:
        """Return the codes of all that is to be fixed: the faults, and any change on restart."""
        return self.faults + ([RESTART.code] if self.restart.status == "found" else [])

    def may_hold(self, treatment: Treatment) -> bool:
        """Tell whether the treatment has fixed every fault so far, with no new fault or doubt."""
        has_shown = treatment.differs_by_start or treatment.new_faults or treatment.doubt
        return not has_shown and treatment.fixed_codes >= set(self.faults)

    def cheapest_first(self) -> list[Treatment]:
        """Return the treatments that may hold, highest throughput first.

        Among those within the noise of the fastest, the one with fewer settings goes first.
        """
        holding = list(filter(self.may_hold, self.treatments.values()))
        rates = {
            treatment.parts: self._ratio(treatment, "tokens_per_second") or 0
            for treatment in holding
        }
        fastest = max(rates.values(), default=0)

        def rank(treatment: Treatment) -> tuple[float, int]:
            rate = rates[treatment.parts]
            return 0 if rate * self.noise >= fastest else -rate + fastest, len(treatment.parts)

        return sorted(holding, key=rank)

    @property
    def best(self) -> Treatment | None:
        """Return the cheapest treatment that has passed a fresh diagnosis, if any has."""
        return next((treatment for treatment in self.cheapest_first() if treatment.diagnosed), None)

    @property
    def noise(self) -> float:
        """Return the ratio within which two throughputs count as the same."""
        return self._noise_of("tokens_per_second")

    def report(self, tuning: Tuning) -> TuningReport:
        """Build the report, with a row for the given command and one for each treatment."""
        best, given = self.best, self._given_row()
        speed, seen = self.given.speed, self.given.seen
        command = best.starts[0].command if best else None
        passed = best.diagnosed.symptom if best and best.diagnosed else None
        return TuningReport(
            best=best.label if best else "" if given.verdict == "fixed" else None,
            command=tuning.command if given.verdict == "fixed" else command,
            rows=[given, *map(self._row, self.treatments.values())],
            codes=self.codes,
            noise=self.noise,
            first_token_noise=self._noise_of("first_token_seconds"),
            is_finished=tuning.is_finished,
            reach=passed.reach if passed else None,
            comparisons=passed.responses if passed else None,
            speed_as_given=speed,
            timed_load=timed_load_of(seen[0].evidence, speed) if seen else None,
        )

    def _noise_of(self, name: str) -> float:
        """Return a speed's highest over its lowest on the given command, and at least `NOTABLE`."""
        values = [value for speed in self.given.speeds if (value := getattr(speed, name))]
        return max(NOTABLE, max(values) / min(values)) if values else NOTABLE

    def _held_twice(self, treatment: Treatment) -> bool:
        """Tell whether two starts answered and, if restarts are a fault, answered alike."""
        return bool(treatment.seen[1:]) and (
            RESTART.code not in self.codes or treatment.differs_by_start is False
        )

    def _given_row(self) -> TuningRow:
        """Build the report's row for the given command."""
        row = TuningRow(settings="", verdict="undecided", starts=1 + len(self.given.starts))
        row.throughput_ratio = row.first_token_ratio = 1
        failure = next((start.failure for start in self.given.starts if start.failure), None)
        row.detail = f"A restart failed. {failure}" if failure else ""
        doubts = _doubts(self._concluded)
        if self.codes:
            row.verdict = "not_fixed"
        elif self._concluded.symptom.seen or doubts or self.restart.status != "not_seen":
            row.detail = row.detail or next(iter(doubts), "")
        else:
            row.verdict = "fixed"
        return row

    def _row(self, treatment: Treatment) -> TuningRow:
        """Build the report's row for a treatment."""
        row = TuningRow(
            settings=treatment.label,
            verdict="undecided",
            throughput_ratio=self._ratio(treatment, "tokens_per_second"),
            first_token_ratio=self._ratio(treatment, "first_token_seconds"),
            mended=[
                code
                for code in self.faults
                if code in treatment.fixed_codes - {*treatment.new_faults}
            ],
            new=treatment.new_faults,
            starts=len(treatment.starts),
            detail=next((start.failure for start in treatment.starts if start.failure), ""),
        )
        if RESTART.code in self.codes and treatment.differs_by_start is False:
            row.mended.append(RESTART.code)
        shown = [
            recheck for recheck in treatment.rechecks if recheck.verdict in ("not_fixed", "partly")
        ]
        if not treatment.seen:
            row.verdict = "not_started"
        elif shown or treatment.differs_by_start or row.new:
            row.verdict = "partly" if row.mended else "not_fixed"
            row.detail = (
                "Answers change from one start to the next." if treatment.differs_by_start else ""
            )
        elif self.may_hold(treatment) and (
            RESTART.code not in self.codes or self._held_twice(treatment)
        ):
            row.verdict = "fixed"
        else:
            row.detail = treatment.doubt or "No two of its starts were compared."
        return row

    def _ratio(self, treatment: Treatment, name: str) -> float | None:
        """Return the treatment's mean speed over the given command's, for one field of `Speed`."""
        ours, theirs = (getattr(side.speed, name) for side in (treatment, self.given))
        return ours / theirs if ours and theirs else None


def _faults_in(concluded: Conclusions) -> list[str]:
    """Return the codes of failed checks, and of the findings that a launch setting could fix."""
    return [
        *(check.code for check in failed(concluded.checks)),
        *(
            finding.code
            for finding in most_severe(concluded.findings, concluded.checks)
            if cause_named(finding.code).has_a_launch_setting
        ),
    ]


def _doubts(concluded: Conclusions) -> list[str]:
    """Return a diagnosis's blind spots, and the evidence of its inconclusive findings."""
    unsure = [
        finding.evidence for finding in concluded.findings if finding.status == "inconclusive"
    ]
    return [*concluded.symptom.blind_spots, *unsure]


def with_tuning(concluded: Conclusions, run: Run) -> Conclusions:
    """Add the restart finding and the tuning report to a diagnosis's conclusions, in place."""
    assert run.tuning
    results, symptom = Results.of(run), concluded.symptom
    restart = results.restart
    if restart.status == "found":
        symptom.seen, symptom.kind = True, symptom.kind or restart.kind
        symptom.in_text |= bool(restart.reaches_text)
        restart.pair = None if symptom.leaked else restart.pair
    concluded.findings.append(restart)
    concluded.not_tried = [factor for factor in concluded.not_tried if factor != "restarts"]
    concluded.tuning = results.report(run.tuning)
    return concluded
