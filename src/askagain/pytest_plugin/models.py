"""The models that a test run is configured with."""

from dataclasses import dataclass, field

import pytest

from askagain.endpoint.target import UNCHOSEN_API

NO_ENDPOINT = (
    "no endpoint: pass --askagain-base-url, or set askagain_base_url in the pytest configuration"
)
_FIELDS = ("base_url", "api_key_env", "api", "id")


@dataclass(frozen=True)
class ModelSpec:
    """A model to test and its endpoint. `id` is its label in test ids and in the results table."""

    id: str
    name: str | None
    base_url: str | None = field(repr=False)
    api_key_env: str | None = field(repr=False)
    api: str = UNCHOSEN_API


def configured_models(config: pytest.Config) -> list[ModelSpec]:
    """Read the models from the command line or the ini file. With none, return one default."""
    base_url = config.getoption("askagain_base_url") or config.getini("askagain_base_url") or None
    lines = config.getoption("askagain_model") or config.getini("askagain_models") or [""]
    models = [_parsed(line, base_url, config.getini("askagain_api_key_env")) for line in lines]
    if len({model.id for model in models}) < len(models):
        raise pytest.UsageError(
            "Two askagain models have the same name. Add ,id=LABEL to tell them apart."
        )
    return models


def _parsed(line: str, base_url: str | None, api_key_env: str) -> ModelSpec:
    """Parse `NAME[,key=value]...` into a model, with the shared URL and key as defaults."""
    name, *parts = (part.strip() for part in line.split(","))
    given = {
        key.strip(): value.strip() for key, _, value in (part.partition("=") for part in parts)
    }
    if not all(key in _FIELDS and value for key, value in given.items()):
        raise pytest.UsageError(
            "Write an askagain model as NAME[,base_url=URL][,api_key_env=VAR][,api=API][,id=LABEL]."
        )
    return ModelSpec(
        id=given.get("id", name or "default"),
        name=name or None,
        base_url=given.get("base_url", base_url),
        # The shared key belongs to the shared URL, and goes to no other.
        api_key_env=given.get("api_key_env", None if "base_url" in given else api_key_env),
        api=given.get("api", UNCHOSEN_API),
    )
