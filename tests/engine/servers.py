"""Starting real engines on loopback, with SmolLM2-135M-Instruct."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import pytest

from tests.support.scripted import Reply, Scripted

HERE = Path(__file__).parent
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH; see docs/development.md")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def serving(command, ready_url, log, environment=None):
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdout=output, stderr=output, env=environment) as process,
    ):
        try:
            deadline = time.monotonic() + 90
            while not _answers(ready_url):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.2)
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def llama_server(gguf, *options):
    port = free_port()
    with llama_process(gguf, port, *options):
        yield f"127.0.0.1:{port}"


def llama_process(gguf, port, *options):
    """On one thread, since two test files run at once and llama.cpp's threads spin as they wait."""
    fixed = f"--alias smol --host 127.0.0.1 --port {port} -c 8192 -t 1".split()
    return serving(
        [program("llama-server"), "-m", gguf, *fixed, *options],
        f"http://127.0.0.1:{port}/health",
        gguf.with_name(f"llama-{port}.log"),
    )


@contextlib.contextmanager
def ollama_server(gguf, *more_lines):
    """With its default of one request at a time, and that model under the name `smol`."""
    host, ollama = f"127.0.0.1:{free_port()}", program("ollama")
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("OLLAMA_")
    }
    environment |= {"HOME": str(gguf.parent), "OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1"}
    with serving(
        [ollama, "serve"], f"http://{host}/api/version", gguf.with_name("ollama.log"), environment
    ):
        modelfile = gguf.with_name("Modelfile")
        chat = (HERE / "Modelfile").read_text()
        own = chat if gguf.name in chat else f"FROM ./{gguf.name}\n"
        modelfile.write_text(own + "\n".join(more_lines))
        subprocess.run(
            [ollama, "create", "smol", "-f", modelfile],
            env=environment,
            check=True,
            capture_output=True,
        )
        yield host


@contextlib.contextmanager
def flawed_server(bug):
    """The real model with one of `flawed.bugs.BUGS` planted, on one core."""
    port = free_port()
    with (
        tempfile.TemporaryDirectory() as folder,
        serving(
            [sys.executable, "-m", "tests.engine.flawed", bug, str(port)],
            f"http://127.0.0.1:{port}/health",
            Path(folder, "flawed.log"),
            os.environ | {"PYTHONPATH": str(HERE.parents[1])},
        ),
    ):
        yield f"127.0.0.1:{port}"


@contextlib.contextmanager
def transformers_server():
    """`transformers serve` 4.57.1, which has a bug in its KV cache. Yields the model's name too."""
    from huggingface_hub import snapshot_download

    command, port = program("transformers"), free_port()
    model = snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"])
    options = f"serve --device cpu --host 127.0.0.1 --port {port} --force_model".split()
    with (
        tempfile.TemporaryDirectory() as folder,
        serving(
            [command, *options, model],
            f"http://127.0.0.1:{port}/health",
            Path(folder, "transformers.log"),
            os.environ | {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"},
        ),
    ):
        yield f"127.0.0.1:{port}", model


def proxy_to(first, turns):
    """Each chat request goes to the next of `turns`. It describes itself as `first` does."""

    def forward(body):
        reply = httpx.post(
            f"http://{next(turns)}/v1/chat/completions", json=body, timeout=60, trust_env=False
        )
        return Reply(reply.content, reply.status_code)

    listing = httpx.get(f"http://{first}/v1/models", trust_env=False).json()
    return Scripted(forward, routes={"/v1/models": listing})


def _answers(url):
    try:
        return httpx.get(url, trust_env=False).is_success
    except httpx.HTTPError:
        return False
