"""Which start comes next: the command as given, settings alone, together, and the best again."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from askagain.diagnosis.detectors.restart import RESTART
from askagain.engines.settings import SETTINGS, Setting
from askagain.tuning.commands import Command
from askagain.tuning.results import Results

# The diagnosis, one or two restarts unchanged, and the original again at the end.
_AS_GIVEN = 4
_TOGETHER, _CONFIRMED, _EXTENSIONS = 2, 3, 4


@dataclass(frozen=True)
class Wanted:
    settings: tuple[Setting, ...]
    """None of them: the command as given."""
    is_whole: bool = True
    """It is meant to fix everything, and not only what its settings bear on."""


class Search:
    def __init__(self, command: Command, users: Sequence[Setting], results: Results) -> None:
        self.command, self._users, self.results = command, users, results

    @property
    def candidates(self) -> list[Setting]:
        """List the settings that bear on the first diagnosis's findings."""
        return self._candidates_for(self.results.codes)

    def _candidates_for(self, codes: Collection[str]) -> list[Setting]:
        """List the settings that may fix these findings: the narrowest first, the user's last."""
        known = SETTINGS.get(self.results.diagnosis.evidence.run.server.engine or "", ())
        useful = [s for s in known if not set(s.fixes).isdisjoint(codes) and self.command.takes(s)]
        by_change = {self.command.changed([s]): s for s in [*useful, *self._users]}
        return list(by_change.values()) if codes else []

    @property
    def all_candidates(self) -> list[Setting]:
        """List those too that bear on what a later diagnosis found."""
        later = (code for tried in self.results.tried.values() for code in tried.new_faults)
        return self._candidates_for({*self.results.codes, *later})

    def labels(self, settings: Sequence[Setting]) -> tuple[str, ...]:
        return tuple(map(self._label, settings))

    def _label(self, setting: Setting) -> str:
        """Two that differ only in a folder or a key are numbered."""
        label = self.command.label(setting)
        alike = [each for each in self.all_candidates if self.command.label(each) == label]
        return f"{label} ({alike.index(setting) + 1})" if alike[1:] else label

    def next(self) -> Wanted | None:
        """It depends on the results alone, so a resumed search goes on as the first would have."""
        results, given = self.results, self.results.given
        if not given.starts or (results.restart.status == "inconclusive" and not given.starts[1:]):
            return Wanted(())
        for wanted in self._first_tries():
            if self.labels(wanted.settings) not in results.tried:
                return wanted
        if results.best is None:
            for wanted in self._extensions():
                tried = results.tried.get(self.labels(wanted.settings))
                if tried is None or (results.may_hold(tried) and not tried.starts[1:]):
                    return wanted
            unconfirmed = (each for each in results.cheapest_first() if not each.starts[1:])
            confirmed = sum(bool(each.starts[1:]) for each in results.tried.values())
            is_allowed = confirmed < _CONFIRMED or RESTART.code in results.codes
            if is_allowed and (tried := next(unconfirmed, None)):
                return Wanted(self.settings_named(tried.parts))
        # Timings wander, so the original is timed again after the others.
        return None if results.last_was_given else Wanted(())

    def settings_named(self, labels: Sequence[str]) -> tuple[Setting, ...]:
        by_label = dict(zip(self.labels(self.all_candidates), self.all_candidates, strict=True))
        return tuple(by_label[label] for label in labels)

    def _extensions(self) -> Iterator[Wanted]:
        """Add one more setting to any that held until a whole diagnosis found something else.

        A bug hides rounding, so fixing the bug often uncovers a finding that needs a setting too.
        """
        all_tried = self.results.tried
        extended = 0
        for tried in all_tried.values():
            base = all_tried.get(tried.parts[:-1])
            if base and set(base.new_faults) == set(tried.new_faults):
                # Its last setting mended nothing more, so the others are added without it.
                continue
            settings = self.settings_named(tried.parts)
            for setting in self._candidates_for(tried.new_faults):
                if setting not in settings and (extended := extended + 1) <= _EXTENSIONS:
                    yield Wanted((*settings, setting))

    def _first_tries(self) -> Iterator[Wanted]:
        """Lazily, since each depends on what the earlier ones gave."""
        results, faults = self.results, set(self.results.faults)
        mended: set[str] = set()
        useful: list[Setting] = []
        running: list[Setting] = []
        for setting in self.candidates:
            # A narrower one has done all that this one could.
            is_needless = setting.fixes and mended >= set(setting.fixes) & set(results.codes)
            if is_needless:
                continue
            yield Wanted((setting,), is_whole=not setting.fixes)
            tried = results.tried[self.labels([setting])]
            running += [setting] if tried.seen else []
            useful += [setting] if tried.mended - mended else []
            mended |= tried.mended
        for together in (_needed(useful, self), running) if faults else (running,):
            if together[1:] and not results.cheapest_first():
                yield Wanted(tuple(together))


def _needed(useful: list[Setting], search: Search) -> list[Setting]:
    """Less any that a later, wider one makes needless."""
    fixes = [search.results.tried[search.labels([each])].mended for each in useful]
    return [each for at, each in enumerate(useful) if fixes[at] - set().union(*fixes[at + 1 :])]


def max_starts(settings: int, *, may_differ_by_start: bool = True) -> int:
    """With so many settings to try alone."""
    tried = settings + (_TOGETHER if settings > 1 else 0)
    return _AS_GIVEN + tried + (tried if may_differ_by_start else min(tried, _CONFIRMED))
