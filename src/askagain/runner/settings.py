"""Checking the settings of a run, and reading them.

Some settings can make a grid: they take several values, and the run has an arm for each.
"""

from collections.abc import Collection, Sequence
from typing import Any, cast

from pydantic import ConfigDict, TypeAdapter, ValidationError

from askagain.dialects import all_dialects, dialect_named
from askagain.engines.prices import given_price
from askagain.errors import InputError
from askagain.files.records import check_value
from askagain.option_names import cli_or_python, option, option_with_value
from askagain.options import DeclaredOption, Settings, declared_in, sent_settings
from askagain.schema.base import Json


def checked(given: Settings) -> Settings:
    """Return the settings validated and converted to their declared types, or raise InputError."""
    declared = declared_in(Settings)
    if unknown := given.keys() - declared.keys():
        raise InputError(f"There is no setting {min(unknown)}. Check its spelling.")
    settings = {name: _validated(declared[name], value) for name, value in given.items()}
    if settings.get("extra_body", {}).get("n") not in (None, 1):
        raise InputError(
            f"{option('extra_body')} asks for several choices. Put n in the request itself, as a"
            f" body or a curl command, or repeat with {option('n')}."
        )
    if "price" in settings:
        given_price(settings["price"])
    if "control_n" in settings and settings.get("control") is False:
        raise InputError(
            f"{option('control_n')} and {option_with_value('control', False)}"
            " contradict each other. Give"
            " one."
        )
    return cast(Settings, settings)


def with_defaults(settings: Settings) -> Settings:
    """Return the settings with the default of each one that was left out."""
    defaults = {
        name: declared.option.default
        for name, declared in declared_in(Settings).items()
        if declared.option.default is not None
    }
    return cast(Settings, defaults) | settings


def for_apis(settings: Settings, apis: list[str]) -> list[Settings]:
    """Return the settings that each API takes. Raise InputError for one that none takes."""
    dialects = [dialect_named(api) for api in apis]
    content = [field for dialect in dialects for field in dialect.content_fields]
    for field in ("model", *content):
        if field in settings.get("extra_body", {}):
            where = cli_or_python(
                "with --model or in the prompt file", "in the Endpoint or the prompts"
            )
            raise InputError(f"{option('extra_body')} cannot set {field}. Give it {where}.")
    specific = [name for name in settings if declared_in(Settings)[name].option.is_api_specific]
    for name in specific:
        if not any(name in dialect.own_settings for dialect in dialects):
            better_api = next(
                api for api, other in all_dialects().items() if name in other.own_settings
            )
            raise InputError(
                f"{option_with_value('api', apis[0])} does not take {option(name)}. Use"
                f" {option_with_value('api', better_api)}, or leave it out."
            )
    return [
        cast(
            Settings,
            {k: v for k, v in settings.items() if k not in specific or k in dialect.own_settings},
        )
        for dialect in dialects
    ]


def values_of(settings: Settings, name: str) -> list[Any]:
    """Return the distinct values of a setting that can make a grid, or none if it was left out."""
    given: Json = dict(settings)
    if name not in given:
        return []
    return list(dict.fromkeys(given[name] if isinstance(given[name], Sequence) else [given[name]]))


def common_overrides(settings: Settings) -> Json:
    """Return the request fields that the options set for every arm."""
    given: Json = dict(settings)
    return settings.get("extra_body", {}) | {
        name: given[name]
        for name, declared in sent_settings().items()
        if name in given and not declared.makes_grid
    }


def single_overrides(settings: Settings) -> Json:
    """Return the request fields that the options set, for an experiment that makes no grid."""
    sampling = {n: v[0] for n in ("temperature", "seed") if (v := values_of(settings, n))}
    return common_overrides(settings) | sampling


def check_single(given: Settings, reserved: Collection[str], who: str) -> None:
    """Raise InputError if a setting has several values, or is one that the experiment sets itself.

    `reserved` names the settings that the experiment sets, and `who` names it in the message.
    """
    for name, declared in declared_in(Settings).items():
        if name in given and name in reserved:
            raise InputError(f"{who} sets {option(name)} itself. Leave it out.")
        if declared.makes_grid and len(values_of(given, name)) > 1:
            raise InputError(
                f"{who} takes one value for {option(name)}. For a grid, use"
                f" {cli_or_python('askagain run', 'measure()')}."
            )


def _validated(declared: DeclaredOption, value: Any) -> Any:
    name = option(declared.name)
    adapter: TypeAdapter[Any] = TypeAdapter(
        declared.annotation, config=ConfigDict(allow_inf_nan=False)
    )
    try:
        value = adapter.validate_python(value)
        if isinstance(value, dict | str):
            check_value(value)
    except ValidationError as error:
        problems = error.errors()
        bounds = [p for p in problems if "than" in p["type"] or p["type"] == "finite_number"]
        message = (bounds or problems)[0]["msg"]
        raise InputError(f"{name}: {message.replace('Input', 'the value')}.") from None
    except ValueError as error:
        raise InputError(f"{name}: {error}") from None
    if declared.makes_grid and isinstance(value, Sequence) and not value:
        raise InputError(f"{name} is an empty list. Give it a value.")
    return value
