"""What the starts so far say of each setting. The search and the report both read this."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from statistics import geometric_mean

from askagain.diagnosis.conclusions import conclusions_of
from askagain.diagnosis.detectors.restart import RESTART, moved_between
from askagain.diagnosis.registry import cause_named, state_of
from askagain.diagnosis.sizing import speed_of
from askagain.diagnosis.state import DiagnosisState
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
from askagain.wording.conditions import NOTABLE


@dataclass
class Tried:
    """One setting, or several together, and its starts."""

    parts: tuple[str, ...]
    starts: list[Start] = field(default_factory=list)
    seen: list[DiagnosisState] = field(default_factory=list)
    """Of the starts that were answered."""
    rechecks: list[Recheck] = field(default_factory=list)
    diagnosed: Conclusions | None = None
    """A setting may bring a fault of its own, so the best is diagnosed afresh."""

    @property
    def label(self) -> str:
        return " ".join(self.parts).replace(" without ", ", without ")

    @property
    def speeds(self) -> list[Speed]:
        return [speed_of(each.evidence) for each in self.seen]

    @property
    def mended(self) -> set[str]:
        """On every start."""
        failed = {each.code for each in self.rechecks if each.verdict != "fixed"}
        return {each.code for each in self.rechecks} - failed

    @property
    def new_faults(self) -> list[str]:
        return _faults_in(self.diagnosed) if self.diagnosed else []

    @property
    def doubt(self) -> str:
        """Why it cannot be called steady, though nothing showed."""
        failures = (each.failure for each in self.starts if each.failure)
        open_ = (each.evidence for each in self.rechecks if each.verdict == "undecided")
        return next(chain(failures, open_, _doubts(self.diagnosed) if self.diagnosed else ()), "")

    @property
    def differs_by_start(self) -> bool | None:
        """None until two starts could be compared."""
        moved, compared = moved_between(self.seen[0], self.seen[1]) if self.seen[1:] else ([], 0)
        return bool(moved) if compared else None


class Results:
    def __init__(self, diagnosis: DiagnosisState, concluded: Conclusions) -> None:
        self.diagnosis, self._concluded = diagnosis, concluded
        self.given = Tried(())
        self.last_was_given = True
        self.tried: dict[tuple[str, ...], Tried] = {}

    @classmethod
    def of(cls, run: Run) -> "Results":
        state = state_of(run)
        results = cls(state, conclusions_of(state))
        for start in run.tuning.starts if run.tuning else ():
            results.add(start)
        return results

    def add(self, start: Start) -> None:
        parts = tuple(start.settings)
        tried = self.tried.setdefault(parts, Tried(parts)) if parts else self.given
        tried.starts.append(start)
        self.last_was_given = not parts
        if start.run:
            tried.seen.append(state_of(start.run))
            against = conclusions_of(tried.seen[-1]).against
            tried.rechecks += against.findings if against else []
        self.add_diagnosis(start)

    def add_diagnosis(self, start: Start) -> None:
        if start.diagnosis:
            concluded = conclusions_of(state_of(start.diagnosis))
            self.tried[tuple(start.settings)].diagnosed = concluded

    def wants_a_diagnosis(self, start: Start) -> bool:
        """Whether that start, the last, has left nothing else to check."""
        tried = self.tried.get(tuple(start.settings))
        return bool(tried and self.may_hold(tried) and self._held_twice(tried))

    @cached_property
    def faults(self) -> list[str]:
        """The diagnosis's findings that a setting could fix."""
        return _faults_in(self._concluded)

    @property
    def restart(self) -> Finding:
        return RESTART.conclude_from_starts(self.diagnosis, self.given.seen)

    @property
    def codes(self) -> list[str]:
        return self.faults + ([RESTART.code] if self.restart.status == "found" else [])

    def may_hold(self, tried: Tried) -> bool:
        """Nothing has shown again under it so far."""
        has_shown = tried.differs_by_start or tried.new_faults or tried.doubt
        return not has_shown and tried.mended >= set(self.faults)

    def cheapest_first(self) -> list[Tried]:
        """Of those that may hold. Within the noise, the one that changes less goes first."""
        holding = list(filter(self.may_hold, self.tried.values()))
        rates = {each.parts: self._ratio(each, "tokens_per_second") or 0 for each in holding}
        fastest = max(rates.values(), default=0)

        def rank(tried: Tried) -> tuple[float, int]:
            rate = rates[tried.parts]
            return 0 if rate * self.noise >= fastest else -rate + fastest, len(tried.parts)

        return sorted(holding, key=rank)

    @property
    def best(self) -> Tried | None:
        return next((each for each in self.cheapest_first() if each.diagnosed), None)

    @property
    def noise(self) -> float:
        return self._noise_of("tokens_per_second")

    def report(self, tuning: Tuning) -> TuningReport:
        best, given = self.best, self._as_given()
        command = best.starts[0].command if best else None
        return TuningReport(
            best=best.label if best else "" if given.verdict == "fixed" else None,
            command=tuning.command if given.verdict == "fixed" else command,
            rows=[given, *map(self._row, self.tried.values())],
            codes=self.codes,
            noise=self.noise,
            first_token_noise=self._noise_of("first_token_seconds"),
            is_finished=tuning.is_finished,
        )

    def _noise_of(self, name: str) -> float:
        values = [value for each in self.given.speeds if (value := getattr(each, name))]
        return max(NOTABLE, max(values) / min(values)) if values else NOTABLE

    def _held_twice(self, tried: Tried) -> bool:
        return bool(tried.seen[1:]) and (
            RESTART.code not in self.codes or tried.differs_by_start is False
        )

    def _as_given(self) -> TuningRow:
        row = TuningRow(settings="", verdict="undecided", starts=1 + len(self.given.starts))
        row.throughput_ratio = row.first_token_ratio = 1
        failure = next((each.failure for each in self.given.starts if each.failure), None)
        row.detail = f"A restart failed. {failure}" if failure else ""
        doubts = _doubts(self._concluded)
        if self.codes:
            row.verdict = "not_fixed"
        elif self._concluded.symptom.seen or doubts or self.restart.status != "not_seen":
            row.detail = row.detail or next(iter(doubts), "")
        else:
            row.verdict = "fixed"
        return row

    def _row(self, tried: Tried) -> TuningRow:
        row = TuningRow(
            settings=tried.label,
            verdict="undecided",
            throughput_ratio=self._ratio(tried, "tokens_per_second"),
            first_token_ratio=self._ratio(tried, "first_token_seconds"),
            mended=[code for code in self.faults if code in tried.mended - {*tried.new_faults}],
            new=tried.new_faults,
            starts=len(tried.starts),
            detail=next((each.failure for each in tried.starts if each.failure), ""),
        )
        if RESTART.code in self.codes and tried.differs_by_start is False:
            row.mended.append(RESTART.code)
        shown = [each for each in tried.rechecks if each.verdict in ("not_fixed", "partly")]
        if not tried.seen:
            row.verdict = "not_started"
        elif shown or tried.differs_by_start or row.new:
            row.verdict = "partly" if row.mended else "not_fixed"
            row.detail = (
                "Answers change from one start to the next." if tried.differs_by_start else ""
            )
        elif self.may_hold(tried) and (RESTART.code not in self.codes or self._held_twice(tried)):
            row.verdict = "fixed"
        else:
            row.detail = tried.doubt or "No two of its starts were compared."
        return row

    def _ratio(self, tried: Tried, name: str) -> float | None:
        ours, theirs = (
            [v for s in e.speeds if (v := getattr(s, name))] for e in (tried, self.given)
        )
        return geometric_mean(ours) / geometric_mean(theirs) if ours and theirs else None


def _faults_in(concluded: Conclusions) -> list[str]:
    return [
        each.code
        for each in most_severe(concluded.findings)
        if cause_named(each.code).has_a_launch_setting
    ]


def _doubts(concluded: Conclusions) -> list[str]:
    unsure = [each.evidence for each in concluded.findings if each.status == "inconclusive"]
    return [*concluded.symptom.blind_spots, *unsure]


def with_tuning(concluded: Conclusions, run: Run) -> Conclusions:
    """The diagnosis's conclusions, with what the restarts add to them."""
    assert run.tuning
    results, symptom = Results.of(run), concluded.symptom
    restart = results.restart
    if restart.status == "found":
        symptom.seen, symptom.kind = True, symptom.kind or restart.kind
        symptom.in_text |= bool(restart.reaches_text)
        restart.pair = None if symptom.leaked else restart.pair
    concluded.findings.append(restart)
    concluded.not_tried = [each for each in concluded.not_tried if each != "restarts"]
    concluded.tuning = results.report(run.tuning)
    return concluded
