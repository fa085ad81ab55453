"""The `askagain` fixture's value: it sends a prompt N times."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, Unpack, overload

import pytest
from pydantic import BaseModel

from askagain.api.repeating import repeated
from askagain.api.running import measure
from askagain.endpoint.target import Endpoint
from askagain.errors import AskagainError, InputError
from askagain.options import Settings
from askagain.pytest_plugin.models import NO_ENDPOINT, ModelSpec
from askagain.pytest_plugin.sample import Sample, fail
from askagain.schema.base import Json, short_digest
from askagain.schema.run import Run
from askagain.tracing.function_target import FunctionTarget

M = TypeVar("M", bound=BaseModel)
PromptValue = str | Json | list[Json]

# Exactly N requests: a test should not pay for a control or for filler unless it asks.
_DEFAULTS: Settings = {"mode": "burst", "control": False}


class Asker:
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
        """`prompt` is a text, a list of messages or a request body; `settings` are `measure`'s.

        With a pydantic model as `schema`, that JSON schema is requested and the values are parsed.
        A function needs no endpoint, and takes `n`, `k`, `outcome` and `grader`.
        """
        __tracebackhide__ = True
        if callable(prompt):
            return self._of_a_function(prompt, schema, settings)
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

    def _of_a_function(
        self, function: Callable[[], object], schema: type[M] | None, settings: Settings
    ) -> Sample[Any]:
        how: Json = dict(settings)
        if others := how.keys() - {"n", "k", "outcome", "grader"}:
            fail([f"A function sends its own requests, so {min(others)} would do nothing."])
        calls = FunctionTarget(function)
        try:
            run = repeated(calls, **how)
        except InputError as error:
            if not calls.errors:
                fail([str(error)])
        for number, raised in sorted(calls.errors.items())[:1]:
            raised.add_note(f"That was try {number + 1}; {len(calls.errors)} raised in all.")
            raise raised
        return self._sample(run, schema, [value for _, value in sorted(calls.values.items())])

    def _sample(self, run: Run, schema: type[M] | None, values: list[Any] | None) -> Sample[Any]:
        self._asked += 1
        number = f"-{self._asked}" if self._asked > 1 else ""
        pin = self._pin_stem.with_name(f"{self._pin_stem.name}{number}.json")
        return Sample(run, schema, pin, self._update_pins, self.scores, values)
