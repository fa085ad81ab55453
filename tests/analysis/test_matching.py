"""A prompt is the same prompt through any API, and in files of any version."""

from pathlib import Path

import pytest

import askagain
from tests.support.scripted import Scripted, completion, ollama_completion

FROZEN = Path(__file__).parents[1] / "store" / "frozen"
APIS = ("chat", "completions", "ollama")


def measured(api, system="Be brief."):
    """The plan of the frozen runs."""
    answer = ollama_completion("the same") if api == "ollama" else completion("the same")
    trial = ollama_completion("a cork") if api == "ollama" else completion("a cork")
    with Scripted(lambda body: trial if "connection test" in str(body) else answer) as server:
        endpoint = askagain.Endpoint(server.url, api=api)
        return askagain.measure(endpoint, ["What is a tide?", "Name a river."], n=2, system=system)


def exact_gates(run, baseline):
    result = askagain.check(run, baseline=baseline, exact=True)
    return [(gate.name, gate.status) for gate in result.gates]


def test_completions_can_be_compared_with_chat(cli):
    with Scripted(lambda _: completion()) as server:
        both = ["--base-url", server.url, "--compare-endpoint", server.url]
        cli("run", *both, "--compare-api", "completions", "--prompt", "a", "--system", "Hi.")
    assert cli.report("run.json", "--compare", "run.compare.json")["comparison"]["prompts"] == 1


@pytest.mark.parametrize("api", APIS)
def test_version_1_files_match_new_ones_of_their_own_api_and_of_chat(api):
    run, old_run = measured(api), FROZEN / f"{api}-run-v1.json"
    assert exact_gates(run, FROZEN / f"{api}-baseline-v1.json") == [("exact", "pass")]
    assert exact_gates(run, FROZEN / "chat-baseline-v1.json") == [("exact", "pass")]
    assert exact_gates(old_run, FROZEN / f"{api}-baseline-v1.json") == [("exact", "pass")]
    assert exact_gates(old_run, askagain.pin(run)) == [("exact", "pass")]
    assert askagain.compare(old_run, run).comparison.prompts == 2


@pytest.mark.parametrize("api", APIS)
def test_another_system_message_makes_another_prompt(api):
    with pytest.raises(askagain.InputError, match="no prompt in common"):
        askagain.compare(measured("chat"), measured(api, "Be long."))
