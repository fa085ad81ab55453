"""Files as people bring them, each for a kind. They are model-written."""

import json
from pathlib import Path

import pytest

import askagain
from askagain.runner.requests import distinct_requests

FOLDER = Path(__file__).parent / "requests"
SAVINGS = {
    "as it is": lambda text: text.encode(),
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "no last line break": lambda text: text.rstrip().encode(),
    "blank lines round it": lambda text: f"\n{text}\n\n".encode(),
}


@pytest.fixture(params=SAVINGS)
def saved(request):
    def save(name):
        stored = FOLDER / (f"{name}.txt" if name.endswith(".py") else name)
        Path(name).write_bytes(SAVINGS[request.param](stored.read_text()))
        return name

    return save


def first_body(run):
    return json.loads(next(iter(distinct_requests(run).values()))[0])


@pytest.mark.parametrize(
    ("name", "in_run", "in_diagnose"),
    [
        ("curl.txt", "chat", "chat"),
        ("messages.json", "messages", "messages"),
        ("responses-batch.jsonl", "responses", "responses"),
        ("completions.json", "chat", "completions"),
        ("ollama-chat.json", "ollama", "ollama"),
        ("ollama-generate.json", "ollama", "ollama-generate"),
        ("no-temperature.json", "chat", "chat"),
        ("image.json", "chat", "chat"),
        ("embed.json", "chat", "chat"),
    ],
)
def test_a_request_finds_its_route(saved, name, in_run, in_diagnose):
    run = askagain.plan("localhost", saved(name)).run
    assert (run.api, len(run.prompts)) == (in_run, 1)
    assert askagain.plan("localhost", name, diagnosing=True).run.api == in_diagnose


@pytest.mark.parametrize(
    "name",
    [
        "messages.json",
        "responses-batch.jsonl",
        "completions.json",
        "ollama-chat.json",
        "ollama-generate.json",
        "no-temperature.json",
        "image.json",
    ],
)
def test_a_diagnosis_sends_every_field_as_written_and_names_those_that_it_adds(saved, name):
    written = json.loads((FOLDER / name).read_text())
    written = written.get("body", written)
    run = askagain.plan(askagain.Endpoint("localhost", "m"), saved(name), diagnosing=True).run
    sent = first_body(run)
    written |= written.pop("options", {})
    sent |= sent.pop("options", {})
    assert {key: sent[key] for key in written} == written
    assert sent.keys() - written.keys() - {"stream"} == set(run.arms[0].requests[0].added)


def test_a_curl_command_is_one_request_as_written(saved):
    (prompt,) = askagain.load_prompts(saved("curl.txt")).prompts
    messages = [{"role": "user", "content": "Name three fruits."}]
    assert prompt.body == {"model": "m", "messages": messages}


def test_a_responses_body_gets_no_second_cap(saved):
    sent = first_body(askagain.plan("localhost", saved("responses-batch.jsonl")).run)
    assert [key for key in sent if "tokens" in key] == ["max_output_tokens"]


@pytest.mark.parametrize(
    ("name", "texts", "note"),
    [
        ("completions.json", ["One, two, three,"], "api='completions' sends it as written"),
        ("embed.json", ["A short line to embed."], "may be an embeddings call"),
        ("turns.jsonl", ["Name a tree."], "only the first is sent"),
        ("tune.jsonl", ["Name a tree."], "Skipped 1 of 2 rows"),
        ("one-column.csv", ["Why is the sky blue?", "Name three rivers, briefly."], ""),
        ("quote.tsv", ['"Hello" in French?', "Why?"], "quotes are text"),
        ("pandas.json", ["Why?", "How?"], ""),
    ],
)
def test_a_file_gives_its_prompts_and_its_note(saved, name, texts, note):
    run = askagain.plan("localhost", saved(name)).run
    assert [prompt.text for prompt in run.prompts] == texts
    assert note in " ".join(run.notes)


@pytest.mark.parametrize("renamed", [None, "pasted.txt"])
@pytest.mark.parametrize(
    ("name", "said"),
    [("snippet.py", "is source code.*JSON body or a curl"), ("config.yaml", "is YAML.*JSON Lines")],
)
def test_what_is_not_read_is_named(saved, name, said, renamed):
    path = Path(saved(name)).rename(renamed or name)
    with pytest.raises(askagain.InputError, match=said):
        askagain.load_prompts(path)


@pytest.mark.parametrize(
    ("route", "api"),
    [
        ("/v1/embeddings", "embeddings"),
        ("/api/embed", "ollama-embed"),
        ("/embedding", "embeddings"),
    ],
)
def test_an_embeddings_route_chooses_its_api(route, api):
    body = json.loads((FOLDER / "embed.json").read_text())
    assert askagain.plan("localhost:1", [{"url": route, "body": body}]).run.api == api
