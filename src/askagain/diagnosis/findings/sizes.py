"""The size of each difference in a diagnosis, with the server's other paths as its floor."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from askagain.diagnosis.findings.evidence import Evidence, Result
from askagain.difference.size import BEYOND, Series, size_of
from askagain.schema.sizes import Size

GENERATION = "generation"
# Factors that take one path through the engine are no witnesses for each other.
_PATHS = (("cache", "prefix", "previous"), ("load", "neighbours", "rows"))
_CACHED = _PATHS[0]


@dataclass
class Sizes:
    evidence: Evidence
    compared: list[Result]
    """The results that have a usual answer."""
    calm: list[Result]

    def of(self, codes: Collection[str]) -> Size | None:
        series = [each for _, each in self.measured(codes)]
        others = [self._series(path) for path in _PATHS if set(path).isdisjoint(codes)]
        size = size_of(series, [*others, self._generation_series])
        is_by_a_stretch = size and not (size.ci and size.ci[0] > BEYOND * size.floor)
        if size and size.kind == "corruption" and is_by_a_stretch and self.is_faulty_alone:
            size.kind, size.why = "unknown", "the fault that shows even alone may explain it"
        return size

    def alone(self, results: Iterable[Result]) -> Size | None:
        """What varies alone is in every path, so none can witness."""
        return size_of(filter(None, map(self._before_fork, results)))

    @cached_property
    def overall(self) -> Size | None:
        read = [result for result in self._reread if result.difference is None]
        series = filter(None, map(self.series_of, [*self.compared, *read]))
        return size_of(series, [*map(self._series, _PATHS), self._generation_series])

    @cached_property
    def generation(self) -> Size | None:
        """Of calm answers against their own rereading."""
        paths = [
            list(filter(None, map(self._before_fork, self._tried_for(path)))) for path in _PATHS
        ]
        return size_of(self._generation_series, paths)

    @cached_property
    def generated(self) -> list[tuple[Result, Series]]:
        calm = (r for r in self._reread if r.side == "anchor" or r.is_tried_for([GENERATION]))
        # The first token is read just as it was generated.
        return [
            (result, replace(series, gaps=tuple(gap for gap in series.gaps if gap[0])))
            for result in calm
            if (series := self.evidence.reread_series(result))
        ]

    @cached_property
    def is_reading_spoiled(self) -> bool:
        """Reading step by step goes through the prompt cache, and that is at fault."""
        is_stepwise = any(each.way != "prompt_logprobs" for each in self.evidence.readings.values())
        size = size_of(filter(None, map(self._before_fork, self._tried_for(_CACHED))))
        return is_stepwise and size is not None and size.kind == "corruption"

    @cached_property
    def trusts_readings(self) -> bool:
        """Only if a calm answer agrees with its rereading can another's gap be a factor's doing."""
        is_sound = self.generation is not None and self.generation.kind == "rounding"
        return is_sound and not self.is_reading_spoiled

    def measured(self, codes: Collection[str]) -> list[tuple[Result, Series]]:
        return [(r, series) for r in self._tried_for(codes) if (series := self.series_of(r))]

    def series_of(self, result: Result) -> Series | None:
        """Against the usual answer as far as the fork, and against its rereading from there."""
        early = self._before_fork(result)
        late = self.evidence.reread_series(result) if self.trusts_readings else None
        if not (early and early.gaps and late):
            return late or early
        rest = (gap for gap in late.gaps if gap[0] > early.gaps[-1][0])
        return replace(early, gaps=(*early.gaps, *rest))

    @cached_property
    def is_faulty_alone(self) -> bool:
        size = self.alone(self.calm)
        return size is not None and size.kind == "corruption"

    @cached_property
    def _reread(self) -> list[Result]:
        return [r for r in self.evidence.results if r.response.key in self.evidence.readings]

    @cached_property
    def _generation_series(self) -> list[Series]:
        return [series for _, series in self.generated]

    def _series(self, codes: Collection[str]) -> list[Series]:
        return [series for _, series in self.measured(codes)]

    def _tried_for(self, codes: Collection[str]) -> list[Result]:
        read = [result for result in self._reread if result.difference is None]
        return [result for result in [*self.compared, *read] if result.is_tried_for(codes)]

    @staticmethod
    def _before_fork(result: Result) -> Series | None:
        return result.difference.series if result.difference else None
