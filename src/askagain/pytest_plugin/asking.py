"""The `askagain` fixture's value: it sends a prompt N times."""

import re
from pathlib import Path
from typing import Any, TypeVar, Unpack, overload

import pytest
from pydantic import BaseModel

from askagain.api.running import measure
from askagain.endpoint.target import Endpoint
from askagain.errors import AskagainError
from askagain.options import Settings
from askagain.pytest_plugin.models import ModelSpec
from askagain.pytest_plugin.sample import Sample, fail
from askagain.schema.base import Json, short_digest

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
        self, prompt: PromptValue, schema: None = None, **settings: Unpack[Settings]
    ) -> Sample[str]: ...

    @overload
    def __call__(
        self, prompt: PromptValue, schema: type[M], **settings: Unpack[Settings]
    ) -> Sample[M]: ...

    def __call__(
        self, prompt: PromptValue, schema: type[M] | None = None, **settings: Unpack[Settings]
    ) -> Sample[Any]:
        """`prompt` is a text, a list of messages or a request body; `settings` are `measure`'s.

        With a pydantic model as `schema`, that JSON schema is requested and the values are parsed.
        """
        __tracebackhide__ = True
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
            pytest.skip("no endpoint")
        try:
            endpoint = Endpoint(model.base_url, model.name, model.api, model.api_key_env)
            run = measure(endpoint, [prompt], **settings)
        except AskagainError as error:
            fail([str(error)])
        self._asked += 1
        number = f"-{self._asked}" if self._asked > 1 else ""
        pin = self._pin_stem.with_name(f"{self._pin_stem.name}{number}.json")
        return Sample(run, schema, pin, self._update_pins, self.scores)
