"""A pin replaces no other prompts, and a check leaves no earlier verdict for CI to read."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support.scripted import Scripted

MINE = ["--prompt", "One.", "--prompt", "Two."]


@pytest.fixture
def server(cli):
    with Scripted() as server:
        cli("pin", "--base-url", server.url, *MINE)
        yield server


@pytest.mark.parametrize("options", [[], ["--set", "math40", "--limit", 2]])
def test_a_second_pin_does_not_replace_the_users_prompts(cli, server, options):
    before, sent = Path("baseline.json").read_bytes(), len(server.paths)
    assert "--renew" in cli("pin", "--base-url", server.url, *options, code=2).err
    assert (Path("baseline.json").read_bytes(), len(server.paths)) == (before, sent)


def test_nor_those_of_a_baseline_of_digests(cli, server):
    cli("run", "--base-url", server.url, *MINE, "--n", 2, "--k", 1)
    cli("pin", "run.json", "--force")
    assert "2 prompts would be lost" in cli("pin", "--base-url", server.url, code=2).err


@pytest.mark.parametrize(
    "options", [MINE, ["--prompt", "One.", "--prompt", "Three."], ["--force", "--limit", 2]]
)
def test_the_same_prompts_or_an_edit_of_them_or_force_replace_it(cli, server, options):
    before = Path("baseline.json").read_bytes()
    cli("pin", "--base-url", server.url, *options, "--label", "again")
    assert Path("baseline.json").read_bytes() != before


@pytest.mark.parametrize(("baseline", "code"), [("baseline.json", 3), ("missing.json", 2)])
def test_a_check_that_cannot_run_says_so_in_its_summaries(cli, baseline, code):
    summaries = ["--junit", "junit.xml", "--markdown", "check.md"]
    with Scripted() as server:
        cli("pin", "--base-url", server.url, *MINE)
        cli("check", "--base-url", server.url, "--baseline", "baseline.json", *summaries)
    cli("check", "--base-url", server.url, "--baseline", baseline, *summaries, code=code)
    assert ElementTree.parse("junit.xml").find("testsuite").get("errors") == "1"
    assert "Unusable" in Path("check.md").read_text()


def test_an_earlier_pass_is_gone_before_the_first_request(cli):
    seen = []
    with Scripted() as server:
        cli("pin", "--base-url", server.url, *MINE)
        check = ["check", "--base-url", server.url, "--baseline", "baseline.json", "--junit", "j"]
        cli(*check)
        answer = server._respond
        server._respond = lambda body: seen.append(Path("j").read_text()) or answer(body)
        cli(*check)
    assert 'errors="1"' in seen[0]
