"""The `askagain` fixture: it sends a prompt N times, and gives a test the answers to assert on."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, Generic, NoReturn, TypeVar, Unpack, cast, overload

import pytest
from pydantic import BaseModel, ValidationError

from askagain.analysis.warnings.registry import WARNINGS
from askagain.api.analysing import analyse
from askagain.api.gating import check, pin
from askagain.api.repeating import repeated
from askagain.api.running import measure
from askagain.endpoint.target import Endpoint
from askagain.errors import AskagainError, InputError
from askagain.options import Settings
from askagain.pytest_plugin.models import NO_ENDPOINT, ModelSpec
from askagain.render.blocks import one_line
from askagain.render.screen import example_lines
from askagain.schema.base import Json, Level, short_digest
from askagain.schema.formatting import clipped
from askagain.schema.response import Response
from askagain.schema.run import Run
from askagain.store.baselines import read_baseline
from askagain.tracing.function_target import FunctionTarget
from askagain.wording.rates import divergence_example, divergence_text

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)
PromptValue = str | Json | list[Json]

# Exactly N requests: a test should not pay for a control or for filler unless it asks.
_DEFAULTS: Settings = {"mode": "burst", "control": False}
_VARIANTS_SHOWN = 6
_SHOWN_CHARACTERS = 400
_NONE_HINT = (
    "The predicate returned None every time, which counts as a failure. Have it return true or"
    " false; an assert in it is not enough."
)


def fail(lines: list[str]) -> NoReturn:
    """Fail the test with these lines as its message."""
    # Without a traceback, which would print the arguments that led here.
    raise pytest.fail.Exception("\n".join(map(one_line, lines)), pytrace=False) from None


def _checked(work: Callable[[], T]) -> T:
    """Call `work`, and fail the test if it raises an askagain error."""
    try:
        return work()
    except AskagainError as error:
        fail([str(error)])


class Sample(Generic[T]):
    """The N answers to one prompt, or of one function, with assertions on them.

    Making one fails the test if a response is an error, empty, replayed or unparsable.
    """

    def __init__(
        self,
        run: Run,
        schema: type[BaseModel] | None,
        pin_path: Path,
        update_pin: bool,
        scores: list[str],
        returned: list[T] | None = None,
    ) -> None:
        self.run = run
        self.report = analyse(run, details=False)
        self.responses = sorted(
            (response for response in run.responses if response.arm == run.headline_arm),
            key=lambda response: response.repeat,
        )
        self.texts = [response.text for response in self.responses]
        self._pin_path, self._update_pin, self._scores = pin_path, update_pin, scores
        if unsound := [
            f"{warning.code}: {warning.message}"
            for warning in self.report.warnings
            # A test may well want the answer that the server gives to everything.
            if (warning.blocks == "gates" and warning.code != "false_answers")
            or WARNINGS[warning.code].is_error
        ]:
            fail(unsound)
        self.values = cast(
            list[T],
            [self._parsed(response, schema) for response in self.responses]
            if schema
            else returned or self.texts,
        )
        """The parsed objects if a schema was given; else a function's own values, or the texts."""

    def assert_stable(self, level: Level | None = None) -> None:
        """Assert that no two responses differ. That bounds the rate; it does not prove it zero."""
        result = _checked(lambda: check(self.run, max_rate=0, level=level))
        if result.status != "pass":
            figures = self.report.arms[result.arm].levels.get(result.level)
            variants = figures.per_prompt[0].variants if figures and figures.per_prompt else 1
            what = "answers" if result.level == "text" else f"variants of the {result.level}"
            detail = f"{variants} different {what} in {len(self.texts)} tries."
            doubts = [gate.message for gate in result.gates if gate.status not in ("pass", "fail")]
            head = "The responses are not stable" + (f": {detail}" if variants > 1 else ".")
            counted, *listing = self._variants()
            fail([head, *doubts, *([] if counted[:-1] in head else [counted]), *listing])

    def assert_matches_pin(self, level: Level | None = None, *, exact: bool = True) -> None:
        """Assert that every response is one of the pinned answers.

        Without `exact`, assert only that the answers have neither changed nor become noisier. With
        `--askagain-update`, write the pin first.
        """
        if not self._update_pin and not self._pin_path.exists():
            fail([f"There is no pin {self._pin_path.name}. Write it with --askagain-update."])
        if self._update_pin:
            _checked(lambda: pin(self.run, self._pin_path, force=True, with_text=True))
        baseline = _checked(lambda: read_baseline(self._pin_path))
        result = _checked(lambda: check(self.run, baseline=baseline, exact=exact, level=level))
        if result.status == "pass":
            return
        old = baseline.prompts[0].texts
        lines = [f"{count:>5}×  {clipped(text, _SHOWN_CHARACTERS)}" for text, count in old.items()]
        new = set(self.texts) - old.keys() if old and result.level == "text" else set()
        fail(
            [
                "The responses do not match their pin. If the change is intended, pass"
                " --askagain-update.",
                *(gate.message for gate in result.gates if gate.status != "pass"),
                "Pinned:" if old else "This pin holds only digests, so it cannot show its answer.",
                *lines[:_VARIANTS_SHOWN],
                *self._variants(new),
            ]
        )

    def assert_passes(self, predicate: Callable[[T], object], at_least: int | None = None) -> None:
        """Assert that the predicate holds for `at_least` values, or by default for all."""
        total = len(self.values)
        needed = total if at_least is None else at_least
        if not 1 <= needed <= total:
            fail([f"at_least is {needed}, and must be from 1 to the sample's {total}."])
        verdicts = [predicate(value) for value in self.values]
        passed = sum(map(bool, verdicts))
        self._scores.append(f"{passed}/{total}")
        if passed < needed:
            failing = {text for text, ok in zip(self.texts, verdicts, strict=True) if not ok}
            hint = [_NONE_HINT] if all(verdict is None for verdict in verdicts) else []
            message = f"{passed} of {total} responses passed, and {needed} must."
            fail([message, *hint, *self._variants(failing)])

    def _parsed(self, response: Response, schema: type[BaseModel]) -> BaseModel:
        """Parse a response with the schema, or fail the test."""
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

    def _variants(self, failing: Collection[str] = ()) -> list[str]:
        """List the distinct answers and where they diverge. The failing ones come first, marked."""
        counts = Counter(self.texts).most_common()
        counts.sort(key=lambda item: item[0] not in failing)
        answers = "The same answer" if len(counts) == 1 else f"{len(counts)} different answers"
        lines = [f"{answers} in {len(self.texts)} tries:"]
        lines += [
            f"{'✗' if text in failing else ' '}{count:>4}×  {clipped(text, _SHOWN_CHARACTERS)}"
            for text, count in counts[:_VARIANTS_SHOWN]
        ]
        for divergence in self.report.forks[:1]:
            lines.append(f"Fork: {divergence_text(divergence)}")
            lines += (
                example_lines(divergence_example(divergence))
                if divergence.reading != "drift_only"
                else []
            )
        return lines


class Asker:
    """The `askagain` fixture's value: call it with a prompt or a function to get a `Sample`."""

    def __init__(
        self, model: ModelSpec, test_file: Path, test_name: str, update_pins: bool
    ) -> None:
        self.model = model
        self.scores: list[str] = []
        self._update_pins = update_pins
        readable = re.sub(r"[^\w.-]+", "_", test_name)[:80].strip("_")
        self._pin_stem = (
            test_file.parent
            / "askagain_pins"
            / test_file.stem
            / f"{readable}-{short_digest(test_name)[:6]}"
        )
        self._asked = 0

    @overload
    def __call__(
        self, prompt: Callable[[], object], schema: None = None, **settings: Unpack[Settings]
    ) -> Sample[Any]: ...

    @overload
    def __call__(
        self, prompt: PromptValue, schema: None = None, **settings: Unpack[Settings]
    ) -> Sample[str]: ...

    @overload
    def __call__(
        self, prompt: PromptValue, schema: type[M], **settings: Unpack[Settings]
    ) -> Sample[M]: ...

    def __call__(
        self,
        prompt: PromptValue | Callable[[], object],
        schema: type[M] | None = None,
        **settings: Unpack[Settings],
    ) -> Sample[Any]:
        """Send a prompt, or call a function, N times and return the sample.

        `prompt` is a text, a list of messages or a request body; `settings` are `measure`'s.

        With a pydantic model as `schema`, that JSON schema is requested and the values are parsed.
        A function needs no endpoint, and takes `n`, `k`, `outcome` and `grader`.
        """
        __tracebackhide__ = True
        if callable(prompt):
            return self._sample_function(prompt, schema, settings)
        settings = _DEFAULTS | settings
        if schema:
            name = re.sub(r"[^\w-]", "_", schema.__name__, flags=re.ASCII)
            wanted = {
                "type": "json_schema",
                "json_schema": {"name": name, "schema": schema.model_json_schema()},
            }
            settings["extra_body"] = {"response_format": wanted} | settings.get("extra_body", {})
            if "grader" not in settings:
                settings.setdefault("outcome", "json")
        model = self.model
        if model.base_url is None:
            pytest.skip(NO_ENDPOINT)
        try:
            endpoint = Endpoint(model.base_url, model.name, model.api, model.api_key_env)
            run = measure(endpoint, [prompt], **settings)
        except AskagainError as error:
            fail([str(error)])
        return self._sample(run, schema, None)

    def _sample_function(
        self, function: Callable[[], object], schema: type[M] | None, settings: Settings
    ) -> Sample[Any]:
        """Call a function N times. If any call raised, raise the first such exception again."""
        options: Json = dict(settings)
        if others := options.keys() - {"n", "k", "outcome", "grader"}:
            fail([f"A function sends its own requests, so {min(others)} would do nothing."])
        target = FunctionTarget(function)
        try:
            run = repeated(target, **options)
        except InputError as error:
            if not target.errors:
                fail([str(error)])
        for number, raised in sorted(target.errors.items())[:1]:
            raised.add_note(f"That was try {number + 1}; {len(target.errors)} raised in all.")
            raise raised
        return self._sample(run, schema, [value for _, value in sorted(target.values.items())])

    def _sample(self, run: Run, schema: type[M] | None, values: list[Any] | None) -> Sample[Any]:
        """Wrap a run in a sample. Each sample of a test gets a pin file of its own."""
        self._asked += 1
        number = f"-{self._asked}" if self._asked > 1 else ""
        pin = self._pin_stem.with_name(f"{self._pin_stem.name}{number}.json")
        return Sample(run, schema, pin, self._update_pins, self.scores, values)
