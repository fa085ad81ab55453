"""An option is declared once, and an error names it as its caller would write it."""

import ast
import re

import pytest

import askagain
from askagain.options import Settings, declared_in
from tests.support.commands import COMMANDS, ROOT
from tests.support.scripted import Scripted, completion, ollama_completion

SOURCE = ROOT / "src" / "askagain"


def test_every_setting_is_a_flag_of_run():
    flags = {flag for parameter in COMMANDS["run"].params for flag in parameter.opts}
    assert {each.flag for each in declared_in(Settings).values()} <= flags


def texts_of(node):
    """Its strings, without those that `cli_or_python` keeps for the command line."""
    if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "cli_or_python":
        return texts_of(node.args[1])
    if isinstance(node, ast.Constant):
        return [str(node.value)]
    return [text for child in ast.iter_child_nodes(node) for text in texts_of(child)]


def test_no_error_of_the_library_spells_out_a_flag():
    spelled = [
        f"{path.name}:{node.lineno}"
        for path in SOURCE.rglob("*.py")
        if path.parent.name not in ("cli", "pytest_plugin")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Raise) and re.search("--[a-z]", " ".join(texts_of(node)))
    ]
    assert spelled == []


def test_one_mistake_is_named_for_each_way_in(cli):
    with pytest.raises(askagain.InputError, match=r"^`max_tokens`: "):
        askagain.measure("localhost:1", max_tokens=0)
    assert (
        "--max-tokens: " in cli("run", "--base-url", "localhost:1", "--max-tokens", 0, code=2).err
    )


@pytest.mark.parametrize("function", [askagain.measure, askagain.diagnose, askagain.plan])
def test_a_setting_of_another_api_is_refused_in_python_too(function):
    with pytest.raises(askagain.InputError, match=r"does not take `num_ctx`. Use api='ollama'"):
        function("localhost:1", num_ctx=4096)


def test_in_a_comparison_such_a_setting_goes_only_where_it_is_taken():
    with Scripted(lambda _: completion()) as a, Scripted(lambda _: ollama_completion()) as b:
        native = askagain.Endpoint(b.url, api="ollama")
        askagain.measure_both(a.url, native, ["mine"], n=2, k=1, num_ctx=4096)
    assert a.sent("num_ctx") == []
    assert b.sent("mine")[0]["options"]["num_ctx"] == 4096
