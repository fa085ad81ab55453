"""Choosing the settings for the server's next start.

The order is: the command as given, each candidate setting alone, several together, and the best
again. A treatment is the setting or settings of one start. It holds if no fault shows under it.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from askagain.diagnosis.detectors.restart import RESTART
from askagain.engines.settings import SETTINGS, Setting
from askagain.tuning.commands import Command
from askagain.tuning.results import Results

# The diagnosis, one or two restarts unchanged, and the original again at the end.
_STARTS_AS_GIVEN = 4
# The most combinations that are tried, treatments that get a second start (unless restarts change
# the answers), and treatments that add one more setting to an earlier one.
_MAX_COMBINATIONS, _MAX_CONFIRMED, _MAX_EXTENSIONS = 2, 3, 4


@dataclass(frozen=True)
class Wanted:
    """A start of the server that the search asks for."""

    settings: tuple[Setting, ...]
    """The settings to apply. With none, the command is started as given."""
    is_whole: bool = True
    """Whether it is meant to fix every finding, and not only those that its settings bear on."""


class Search:
    """The search for the cheapest settings under which the server's answers repeat."""

    def __init__(self, command: Command, users: Sequence[Setting], results: Results) -> None:
        self.command, self._users, self.results = command, users, results

    @property
    def candidates(self) -> list[Setting]:
        """List the settings that bear on the first diagnosis's findings."""
        return self._candidates_for(self.results.codes)

    def _candidates_for(self, codes: Collection[str]) -> list[Setting]:
        """List the settings that may fix these findings: the narrowest first, the user's last."""
        known = SETTINGS.get(self.results.diagnosis.evidence.run.server.engine or "", ())
        useful = [
            setting
            for setting in known
            if not set(setting.fixes).isdisjoint(codes) and self.command.takes(setting)
        ]
        by_change = {
            self.command.changed([setting]): setting for setting in [*useful, *self._users]
        }
        return list(by_change.values()) if codes else []

    @property
    def all_candidates(self) -> list[Setting]:
        """List the settings that bear on the findings of the first diagnosis or of a later one."""
        later = (
            code for treatment in self.results.treatments.values() for code in treatment.new_faults
        )
        return self._candidates_for({*self.results.codes, *later})

    def labels(self, settings: Sequence[Setting]) -> tuple[str, ...]:
        """Return the label of each setting. Together they identify a treatment in the results."""
        return tuple(map(self._label, settings))

    def _label(self, setting: Setting) -> str:
        """Return a setting's label, numbered if another differs only in a folder or a key."""
        label = self.command.label(setting)
        alike = [
            candidate for candidate in self.all_candidates if self.command.label(candidate) == label
        ]
        return f"{label} ({alike.index(setting) + 1})" if alike[1:] else label

    def next(self) -> Wanted | None:
        """Return the next start to make, or None if the search is over.

        It depends on the results alone, so a resumed search goes on as the first would have.
        """
        results, given = self.results, self.results.given
        if results.is_broken:
            return None
        if not given.starts or (results.restart.status == "inconclusive" and not given.starts[1:]):
            return Wanted(())
        for wanted in self._first_tries():
            if self.labels(wanted.settings) not in results.treatments:
                return wanted
        if results.best is None:
            for wanted in self._extensions():
                treatment = results.treatments.get(self.labels(wanted.settings))
                if treatment is None or (results.may_hold(treatment) and not treatment.starts[1:]):
                    return wanted
            unconfirmed = (
                treatment for treatment in results.cheapest_first() if not treatment.starts[1:]
            )
            confirmed = sum(bool(treatment.starts[1:]) for treatment in results.treatments.values())
            is_allowed = confirmed < _MAX_CONFIRMED or RESTART.code in results.codes
            if is_allowed and (treatment := next(unconfirmed, None)):
                return Wanted(self.settings_named(treatment.parts))
        # Timings wander, so the original is timed again after the others.
        return None if results.last_was_given else Wanted(())

    def settings_named(self, labels: Sequence[str]) -> tuple[Setting, ...]:
        """Return the candidate settings that have these labels."""
        by_label = dict(zip(self.labels(self.all_candidates), self.all_candidates, strict=True))
        return tuple(by_label[label] for label in labels)

    def _extensions(self) -> Iterator[Wanted]:
        """Add one more setting to any that held until a whole diagnosis found something else.

        A bug hides rounding, so fixing the bug often uncovers a finding that needs a setting too.
        """
        treatments = self.results.treatments
        extended = 0
        for treatment in treatments.values():
            base = treatments.get(treatment.parts[:-1])
            if base and set(base.new_faults) == set(treatment.new_faults):
                # Its last setting fixed nothing more, so the others are added without it.
                continue
            settings = self.settings_named(treatment.parts)
            for setting in self._candidates_for(treatment.new_faults):
                if setting not in settings and (extended := extended + 1) <= _MAX_EXTENSIONS:
                    yield Wanted((*settings, setting))

    def _first_tries(self) -> Iterator[Wanted]:
        """Yield each candidate alone, and then combinations if none has held.

        This must be consumed lazily, since each depends on the results of the earlier ones.
        """
        results, faults = self.results, set(self.results.faults)
        fixed_codes: set[str] = set()
        useful: list[Setting] = []
        running: list[Setting] = []
        for setting in self.candidates:
            # A narrower one has done all that this one could.
            is_needless = setting.fixes and fixed_codes >= set(setting.fixes) & set(results.codes)
            if is_needless:
                continue
            yield Wanted((setting,), is_whole=not setting.fixes)
            treatment = results.treatments[self.labels([setting])]
            running += [setting] if treatment.seen else []
            useful += [setting] if treatment.fixed_codes - fixed_codes else []
            fixed_codes |= treatment.fixed_codes
        for together in (_needed(useful, self), running) if faults else (running,):
            if together[1:] and not results.cheapest_first():
                yield Wanted(tuple(together))


def _needed(useful: list[Setting], search: Search) -> list[Setting]:
    """Return the useful settings without any that later ones make needless."""
    fixes = [search.results.treatments[search.labels([setting])].fixed_codes for setting in useful]
    return [
        setting
        for index, setting in enumerate(useful)
        if fixes[index] - set().union(*fixes[index + 1 :])
    ]


def max_starts(settings: int, *, may_differ_by_start: bool = True) -> int:
    """Return the most starts that a search plans for, with this many settings to try alone."""
    treatments = settings + (_MAX_COMBINATIONS if settings > 1 else 0)
    return (
        _STARTS_AS_GIVEN
        + treatments
        + (treatments if may_differ_by_start else min(treatments, _MAX_CONFIRMED))
    )
