"""The responses to one prompt, and what a test can assert about them."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Generic, NoReturn, TypeVar, cast

import pytest
from pydantic import BaseModel, ValidationError

from askagain.analysis.warnings.registry import WARNINGS
from askagain.api.analysing import analyse
from askagain.api.gating import check, pin
from askagain.errors import AskagainError
from askagain.render.blocks import one_line
from askagain.render.sections import fork_lines
from askagain.render.wording import fork_text
from askagain.schema.base import Level
from askagain.schema.baseline import CheckResult
from askagain.schema.formatting import clipped
from askagain.schema.response import Response
from askagain.schema.run import Run

T = TypeVar("T")

_VARIANTS_SHOWN = 6


def fail(lines: list[str]) -> NoReturn:
    # Without a traceback, which would print the arguments that led here.
    raise pytest.fail.Exception("\n".join(map(one_line, lines)), pytrace=False) from None


class Sample(Generic[T]):
    """Making one fails the test if a response is an error, empty, replayed or unparsable."""

    def __init__(
        self,
        run: Run,
        schema: type[BaseModel] | None,
        pin_path: Path,
        update_pin: bool,
        scores: list[str],
    ) -> None:
        self.run = run
        self.report = analyse(run, details=False)
        self.responses = sorted(
            (r for r in run.responses if r.arm == run.headline_arm), key=lambda r: r.repeat
        )
        self.texts = [response.text for response in self.responses]
        self._pin_path, self._update_pin, self._scores = pin_path, update_pin, scores
        if unsound := [
            f"{w.code}: {w.message}"
            for w in self.report.warnings
            if w.blocks == "gates" or WARNINGS[w.code].is_error
        ]:
            fail(unsound)
        self.values = cast(
            list[T], [self._parsed(r, schema) for r in self.responses] if schema else self.texts
        )
        """The parsed objects if a schema was given, and otherwise the texts."""

    def assert_stable(self, level: Level | None = None) -> None:
        """No two responses differ. That bounds the rate; it does not prove it zero."""
        self._require(
            lambda: check(self.run, max_rate=0, level=level), "The responses are not stable."
        )

    def assert_matches_pin(self, level: Level | None = None, *, exact: bool = True) -> None:
        """Every response is a pinned variant; or, without `exact`, neither changed nor noisier."""
        if not self._update_pin and not self._pin_path.exists():
            fail([f"There is no pin {self._pin_path.name}. Write it with --askagain-update."])
        self._require(
            lambda: check(
                self.run,
                baseline=(
                    pin(self.run, self._pin_path, force=True)
                    if self._update_pin
                    else self._pin_path
                ),
                exact=exact,
                level=level,
            ),
            "The responses do not match their pin. If the change is intended, pass"
            " --askagain-update.",
        )

    def assert_passes(self, predicate: Callable[[T], object], at_least: int | None = None) -> None:
        """The predicate holds for at least so many values; by default, for all."""
        total = len(self.values)
        needed = total if at_least is None else at_least
        if not 1 <= needed <= total:
            fail([f"at_least is {needed}, and must be from 1 to the sample's {total}."])
        passed = sum(bool(predicate(value)) for value in self.values)
        self._scores.append(f"{passed}/{total}")
        if passed < needed:
            fail([f"{passed} of {total} responses passed, and {needed} must.", *self._variants()])

    def _require(self, checked: Callable[[], CheckResult], complaint: str) -> None:
        try:
            result = checked()
        except AskagainError as error:
            fail([complaint, str(error)])
        if result.status != "pass":
            gates = [
                f"{g.name}, {g.status}: {g.message}" for g in result.gates if g.status != "pass"
            ]
            fail([complaint, *gates, *self._variants()])

    def _parsed(self, response: Response, schema: type[BaseModel]) -> BaseModel:
        try:
            return schema.model_validate_json(response.content)
        except ValidationError as error:
            cause = (
                "it hit the token cap; raise max_tokens"
                if response.capped
                else error.errors()[0]["msg"]
            )
            fail(
                [
                    f"Response {response.repeat + 1} is not a valid {schema.__name__}: {cause}.",
                    *self._variants(),
                ]
            )

    def _variants(self) -> list[str]:
        counts = Counter(self.texts)
        lines = [f"Variants ({len(counts)}):"]
        lines += [
            f"{count:>5}×  {clipped(text, 400)}"
            for text, count in counts.most_common(_VARIANTS_SHOWN)
        ]
        for fork in self.report.forks[:1]:
            lines += [f"Fork: {fork_text(fork)}", *fork_lines(fork)]
        return lines
