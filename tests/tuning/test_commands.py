"""A server's command line, changed and shown."""

import shlex

import pytest

import askagain
from askagain.engines.settings import SETTINGS
from askagain.tuning.commands import Command, users_setting

LLAMA = {each.text or each.replaces[0]: each for each in SETTINGS["llama.cpp"]}


def changed(line, setting):
    return shlex.join(Command(tuple(shlex.split(line))).changed([setting]).words)


@pytest.mark.parametrize(
    ("line", "setting", "result"),
    [
        ("s -np 8 -c 9", LLAMA["-np 1"], "s -c 9 -np 1"),
        ("s --parallel=8 -c 9", LLAMA["-np 1"], "s -c 9 -np 1"),
        ("s --parallel -1", LLAMA["-np 1"], "s -np 1"),
        ("s --cache-reuse 64 -m a", LLAMA["--cache-reuse"], "s -m a"),
        ("s --cache-prompt -m a", LLAMA["--no-cache-prompt"], "s -m a --no-cache-prompt"),
        ("s -t 8", users_setting("-t 1"), "s -t 1"),
        ("ollama serve", users_setting("A=1"), "A=1 ollama serve"),
        ("env A=4 ollama serve", users_setting("A=1"), "env A=1 ollama serve"),
        ("docker run img -x", users_setting("A=1 -y"), "docker run -e A=1 img -x -y"),
        ("docker run -t img", users_setting("-t 1"), "docker run -t img -t 1"),
        ("taskset -c 0 llama-server -c 9", users_setting("-c 1"), "taskset -c 0 llama-server -c 1"),
        ("docker --context x run img", users_setting("A=1"), "docker --context x run -e A=1 img"),
        ("s --cache-prompt model", LLAMA["--no-cache-prompt"], "s model --no-cache-prompt"),
        ("s --eager model", users_setting("--eager"), "s --eager model --eager"),
        ("python -m vllm", users_setting("-m other"), "python -m vllm -m other"),
    ],
)
def test_a_setting_replaces_its_flag(line, setting, result):
    assert changed(line, setting) == result


def test_a_setting_that_changes_nothing_is_not_taken():
    command = Command(("s", "-np", "1"))
    assert [command.takes(LLAMA[name]) for name in ("-np 1", "--cache-reuse")] == [False, False]


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("/opt/ann/s -m /home/ann/m.gguf", "s -m m.gguf"),
        ("s --model=/home/ann/m.gguf --hf org/name", "s --model=m.gguf --hf org/name"),
        ("s --api-key one two -c 9", "s --api-key [hidden] [hidden] -c 9"),
        ("HF_TOKEN=hush s --api-key=hush", "HF_TOKEN=[hidden] s --api-key=[hidden]"),
        (
            "docker run -v /home/ann/models:/m -e API_KEY=x i",
            "docker run -v models:/m -e API_KEY=[hidden] i",
        ),
        ("docker run --env=HF_TOKEN=hush i/j:k", "docker run --env=HF_TOKEN=[hidden] i/j:k"),
        ("PROXY=http://ann:hush@proxy:80 s", "PROXY=http://[hidden]@proxy:80 s"),
        ("s '--model=/home/ann/My Models/m'", "s --model=m"),
        (
            "s --max-num-batched-tokens 9 -m ann/../m.gguf",
            "s --max-num-batched-tokens 9 -m m.gguf",
        ),
    ],
    # An id goes into the environment, where one that sets a key would be taken for a secret.
    ids=[
        "folders",
        "flag's value",
        "keys",
        "variable",
        "container",
        "env",
        "URL",
        "space",
        "relative",
    ],
)
def test_what_is_stored_has_no_key_and_no_folder(line, shown):
    assert " ".join(Command(tuple(shlex.split(line))).shareable()) == shown


@pytest.mark.parametrize(
    ("command", "more", "said"),
    [
        ([], {}, "Give the server's command"),
        (["s", "--port", "80"], {}, "for its port"),
        (["sh", "-c", "s --port {port}"], {}, "command line in quotes"),
        (["./no/docker", "container", "run", "-td", "i", "{port}"], {}, "Leave -d out"),
        (["./no/docker", "run", "--detach=true", "i", "{port}"], {}, "Leave -d out"),
        (["./no/docker", "compose", "run", "i", "{port}"], {}, "Only a container"),
        (["A={port}"], {}, "Give the server's command"),
        (["./no/docker", "run", "-d", "-p", "{port}:80"], {}, "detached"),
        (["./no/docker", "run", "-it", "i", "{port}"], {}, "Leave -it out"),
        (["./no/docker", "run", "--tty", "--rm", "-i", "i", "{port}"], {}, "Leave -it out"),
        (["./no/docker", "run", "-P", "i", "{port}"], {}, "opens the container"),
        (["s", "{port}"], {"tries": ["'"]}, "quoted as one argument"),
        ("s {port}", {}, "as lists"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(command, more, said):
    with pytest.raises(askagain.InputError, match=said):
        askagain.tune(command, **more)


@pytest.mark.parametrize(
    ("engine", "flags"),
    [
        ("vLLM", "-sc {}"),
        ("vLLM", "--speculative_config={}"),
        ("vLLM", "--speculative-config.method mtp --speculative-config.num_speculative_tokens 2"),
        ("vLLM", "--spec-method ngram --spec-model small --spec-tokens 3"),
        ("SGLang", "--speculative-algo EAGLE --speculative-draft-model small"),
        ("llama.cpp", "-hfd org/small --draft-max 8"),
        ("llama.cpp", "--spec-draft-hf org/small --spec-draft-n-max 8"),
    ],
)
def test_speculation_is_taken_away_in_any_spelling(engine, flags):
    results = {changed(f"s {flags} --special", setting) for setting in SETTINGS[engine]}
    assert "s --special" in results


def test_vllms_autotuning_is_tried_for_a_difference_between_starts():
    line = "vllm serve m --enable_flashinfer_autotune"
    tried = [changed(line, setting) for setting in SETTINGS["vLLM"] if "restart" in setting.fixes]
    assert tried[0] == "vllm serve m --no-enable-flashinfer-autotune"


@pytest.mark.parametrize(
    ("line", "added"),
    [
        ("vllm serve m --port 1", "--host 127.0.0.1"),
        ("uv run /opt/bin/vllm serve m --port 1", "--host 127.0.0.1"),
        ("python -m vllm.entrypoints.openai.api_server --port 1", "--host 127.0.0.1"),
        ("text-embeddings-router --port 1", "--hostname 127.0.0.1"),
        ("docker run --network host vllm/vllm-openai:v1 --port 1", "--host 127.0.0.1"),
        ("vllm serve m --host=0.0.0.0 --port 1", ""),
        ("llama-server --alias vllm --port 1", ""),
    ],
)
def test_an_engine_that_would_listen_everywhere_is_given_loopback(line, added):
    assert shlex.join(Command(tuple(line.split())).on_loopback().words) == f"{line} {added}".strip()


@pytest.mark.parametrize(
    ("given", "started"),
    [
        ("-p {port}:8000", "-p 127.0.0.1:{port}:8000"),
        ("--publish={port}:80/tcp -p 9:9", "--publish=127.0.0.1:{port}:80/tcp -p 127.0.0.1:9:9"),
        ("-p{port}:80", "-p127.0.0.1:{port}:80"),
        ("-p 10.1.1.1:{port}:80", "-p 10.1.1.1:{port}:80"),
    ],
)
def test_a_container_is_published_on_loopback_and_left_alone_inside(given, started):
    line = "docker run --rm {} vllm/vllm-openai -p 5:5"
    words = Command(tuple(line.format(given).split())).on_loopback().words
    assert " ".join(words) == line.format(started)
