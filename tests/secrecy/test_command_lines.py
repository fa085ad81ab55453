"""No secret of a command line is stored or printed, whatever its length."""

import shlex

import pytest

from askagain.secrecy.command_lines import without_secrets
from askagain.secrecy.scrubber import Scrubber
from askagain.tuning.commands import Command

LINES = [
    """s --kv-transfer-config '{"extra": {"password": "hush"}, "role": "both"}'""",
    """s '--config={"headers": {"X-Team": "hush"}}'""",
    """s --config '{"urls": ["redis://:hush@cache"]}'""",
    """s --config "{'api_key': 'hush'}\"""",
    "s --kv-transfer-config.extra.password hush",
    "s -H 'Authorization: Bearer hush'",
    "s '--header=Authorization: Bearer hush'",
    "s --upstream 'Authorization: Basic hush'",
    "s --header 'X-Team: hush'",
    "s --forward 'Bearer hush'",
    "s --connect-code hush",
    "s --url 'https://example.test/a?x=1&token=hush&y=2'",
    "s --dsn 'host=db password=hush'",
    "s -u ann:hush",
    "MODEL_TOKEN=hush s",
    "MODEL_KEY=hush s",
    "CACHE_PASSWORD=hush s",
    "SECRETKEY=hush s",
    "docker run -e CACHE_PASSWORD=hush image",
    """sh -c "curl -H 'Authorization: Bearer hush' localhost\"""",
]


@pytest.mark.parametrize("index", range(len(LINES)))
def test_a_secret_is_hidden_by_its_position(index):
    command = Command(tuple(shlex.split(LINES[index])))
    assert "hush" not in " ".join([*command.shareable(), *command.without_keys()])
    assert "hush" not in command.scrubbed("Could not log in with hush.")


def test_a_secret_of_the_environment_is_hidden_wherever_the_shell_put_it(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "k7Qm2xVb9LpW4z")
    assert "k7Qm" not in " ".join(Command(("agent", "k7Qm2xVb9LpW4z")).without_keys())


@pytest.mark.parametrize(
    "line",
    [
        """vllm serve org/name:main --speculative-config '{"num_speculative_tokens":3}'""",
        "llama-server --override-kv tokenizer.ggml.add_bos_token=bool:false --port {port}",
        "docker run -u 1000:1000 -p {port}:8000 --api-key-file keys image:tag",
        "agent -H 'Content-Type: application/json' --question 'Which is it: red or blue?'",
    ],
    ids=["JSON", "metadata", "container", "header"],
)
def test_the_rest_is_left_as_it_is(line):
    assert Command(tuple(shlex.split(line))).without_keys() == shlex.split(line)


@pytest.mark.parametrize(
    ("words", "secret"),
    [
        (["--db", "postgres://app:ab/cd12@db/x"], "cd12"),
        (["--api-key", "-Xk29fjs8Qp1zz"], "Xk29"),
        (["-u", "bob:84736251"], "84736251"),
        (["--config", '{"args": ["--api-key", "Zq81kfLL02"]}'], "Zq81"),
        (["sh", "-c", "curl -H 'Authorization: Token Zq81kfLL02' x"], "Zq81"),
    ],
)
def test_an_oddly_spelled_secret_is_hidden(words, secret):
    assert secret not in " ".join(without_secrets(["server", *words]))


@pytest.mark.parametrize(
    "words",
    [
        ["-u", "1000:1000"],
        ["--url", "http://host:8080/users/@me"],
        ["--auth", "-O3", "-np", "8", "--ctx-size", "9"],
    ],
)
def test_what_only_looks_like_a_login_stays(words):
    assert without_secrets(words) == words


@pytest.mark.parametrize(
    "text", ["postgres://app:ab/cd12@db/x", "curl -u app:hunterx", "mysql -phunterx"]
)
def test_a_short_password_is_hidden_wherever_it_logs_in(text, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "hunterx")
    monkeypatch.setenv("DATABASE_URL", "postgres://app:ab/cd12@other/y")
    hidden = Scrubber.of_environment().text(text)
    assert "cd12" not in hidden
    assert "hunterx" not in hidden
