"""The pytest plugin. Every test run loads this module, so it imports nothing heavy."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

from askagain.pytest_plugin.models import NO_ENDPOINT, ModelSpec, configured_models
from askagain.pytest_plugin.table import CaseTable

if TYPE_CHECKING:
    from askagain.pytest_plugin.fixture import Asker

__all__ = ["ModelSpec"]


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add the options and ini settings that choose the models to test."""
    group = parser.getgroup("askagain")
    url = "the endpoint for tests that use the askagain fixture"
    model = "a model to test, as NAME[,base_url=URL][,api_key_env=VAR][,api=API][,id=LABEL]"
    group.addoption("--askagain-base-url", metavar="URL", help=url)
    group.addoption(
        "--askagain-model", action="append", metavar="MODEL", help=f"{model}; repeatable"
    )
    group.addoption("--askagain-update", action="store_true", help="rewrite the pins")
    parser.addini("askagain_base_url", url)
    parser.addini("askagain_models", f"{model}; one to a line", type="linelist")
    parser.addini(
        "askagain_api_key_env",
        "the variable with the key for askagain_base_url",
        default="OPENAI_API_KEY",
    )


def pytest_configure(config: pytest.Config) -> None:
    """Register the marker and the table of results, and reject badly configured models early."""
    config.addinivalue_line(
        "markers", "askagain: asks a model; set on every test that uses the askagain fixture"
    )
    configured_models(config)
    config.pluginmanager.register(CaseTable(), "askagain-table")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Run each test that uses an askagain fixture once for each configured model."""
    if "askagain_configured" in metafunc.fixturenames:
        models = [
            pytest.param(model, id=model.id, marks=pytest.mark.askagain)
            for model in configured_models(metafunc.config)
        ]
        metafunc.parametrize("askagain_configured", models, indirect=True)


def pytest_itemcollected(item: pytest.Item) -> None:
    """Label a test with its model and its case, for the table of results.

    Properties travel with a test's reports, so the table also works under xdist.
    """
    callspec = getattr(item, "callspec", None)
    if (
        callspec
        and isinstance(model := callspec.params.get("askagain_configured"), ModelSpec)
        and model.base_url
    ):
        item.user_properties += [
            ("askagain_model", model.id),
            ("askagain_case", _case_name(item, model)),
        ]


@pytest.fixture
def askagain_configured(request: pytest.FixtureRequest) -> ModelSpec:
    """A model of the configuration, which may have no endpoint."""
    model: ModelSpec = request.param
    return model


@pytest.fixture
def askagain_model(askagain_configured: ModelSpec) -> ModelSpec:
    """The model under test."""
    if not askagain_configured.base_url:
        pytest.skip(NO_ENDPOINT)
    return askagain_configured


@pytest.fixture
def askagain(request: pytest.FixtureRequest, askagain_configured: ModelSpec) -> Iterator["Asker"]:
    """Call it with a prompt or a function, to repeat that N times and get the sample."""
    from askagain.pytest_plugin.fixture import Asker

    asker = Asker(
        askagain_configured,
        request.path,
        request.node.nodeid.partition("::")[2],
        request.config.getoption("askagain_update"),
    )
    yield asker
    request.node.user_properties.append(("askagain_score", ", ".join(asker.scores)))


def _case_name(item: pytest.Item, model: ModelSpec) -> str:
    """Return the test's id without the model's id among its parameters."""
    name, _, parameters = item.nodeid.partition("[")
    shown = model.id.encode("unicode_escape").decode()
    others = f"-{parameters.removesuffix(']')}-".replace(f"-{shown}-", "-", 1).strip("-")
    return f"{name}[{others}]" if others else name
