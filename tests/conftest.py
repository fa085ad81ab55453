import importlib
import itertools
import os
import pkgutil
import signal
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, settings

import askagain
from askagain.diagnosis import effort
from tests.support.commands import Cli

# pytester forgets modules that are first imported inside it, which would leave two of each class.
for module in pkgutil.walk_packages(askagain.__path__, "askagain."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)

# nohup and background jobs hand these down as ignored, and tests send them to their children. A
# handler that does nothing protects pytest just as well, and a child does not inherit it.
for name in ("SIGHUP", "SIGINT"):
    if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_IGN:
        signal.signal(getattr(signal, name), lambda *_: None)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="count a skipped test as a failure")


def pytest_collection_modifyitems(items):
    """These files are long and mostly wait, so they go first and the others run beside them."""
    items.sort(key=lambda item: item.path.name not in ("test_tune.py", "test_contract.py"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("no_skips"):
        report.outcome, report.longrepr = "failed", f"skipped under --no-skips: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def own_environment(request, monkeypatch, tmp_path):
    """No test sees the developer's server or key, or writes into the checkout."""
    downloads = any(request.node.get_closest_marker(name) for name in ("model", "packaging"))
    for name in list(os.environ):
        is_proxy = name.lower().endswith("_proxy") and not downloads
        if (
            is_proxy
            or name.startswith(("OPENAI_", "ANTHROPIC_", "OLLAMA_", "ASKAGAIN_"))
            or name in ("FORCE_COLOR", "NO_COLOR", "TTY_COMPATIBLE")
        ):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def seeded_diagnoses(request, monkeypatch):
    """A diagnosis's fresh prompts are random, unless a real engine's cache may have met them."""
    if not request.node.get_closest_marker("engine"):
        numbers = map(str, itertools.count())
        monkeypatch.setattr("askagain.diagnosis.experiment.new_nonce", numbers.__next__)


@pytest.fixture(autouse=True)
def moderate_depth(request, monkeypatch):
    """A mock answers at once, so it would get the far reach, which doubles the time of most tests.

    They get the depth of a slower server, unless they are marked `full_depth` or use a real one.
    """
    if not any(map(request.node.get_closest_marker, ("full_depth", "engine"))):
        moderate = replace(effort.MODERATE, tokens_held=effort.DEEP.tokens_held)
        monkeypatch.setattr(effort, "DEEP", moderate)
        monkeypatch.setattr(effort, "FAR_PROMPT_TOKENS", moderate.prompt_tokens)
        monkeypatch.setattr(effort, "FAR_ANSWER_TOKENS", moderate.answer_tokens)
        monkeypatch.setattr(effort, "TOP_K", effort.HIGH_K)


@pytest.fixture
def cli(capsys):
    return Cli(capsys)
