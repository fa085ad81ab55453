"""Request bodies as logs, tables and recordings of traffic hold them."""

import json
import re
from pathlib import Path

import pytest

from askagain import InputError, load_prompts
from tests.prompts.test_files import lines, read, texts, user

BODY = {"model": "gpt-4", "messages": [user("Hi")], "seed": 1}
HELD = json.dumps(BODY)
CELL = '"' + HELD.replace('"', '""') + '"'
ENTRIES = [{"request": {"postData": {"text": HELD}}}]
RECORDINGS = {
    "tiny.har": json.dumps({"log": {"entries": ENTRIES}}),
    "browser.json": json.dumps(
        {"log": {"version": "1.2", "creator": {"name": "x"}, "entries": ENTRIES}}, indent=2
    ),
    "tape.json": json.dumps({"version": 1, "interactions": [{"request": {"body": HELD}}]}),
    "tape.yaml": f"interactions:\n- request:\n    body: '{HELD}'\n    method: POST\nversion: 1\n",
}


@pytest.mark.parametrize(
    ("name", "content", "column"),
    [
        ("a.har", RECORDINGS["tiny.har"], "log.entries[0].request.postData.text"),
        ("a.jsonl", lines([{"request": HELD, "status": 200}]), "request"),
        ("a.jsonl", lines([{"input": HELD, "status": 200}]), None),
        ("a.jsonl", lines([{"url": "/v1/chat/completions", "body": HELD}]), None),
        ("a.jsonl", lines([HELD]), None),
        ("a.csv", f"id,request\n1,{CELL}\n", "request"),
        ("a.csv", f"id,prompt\n1,{CELL}\n", None),
    ],
    ids=["har", "column", "named key", "batch", "string", "table's column", "table"],
)
def test_a_body_held_in_a_string_is_a_body(name, content, column):
    assert [each.body for each in read(content, name, column=column).prompts] == [BODY]


def test_a_held_body_keeps_its_api():
    held = json.dumps({"model": "m", "input": "Hi", "max_output_tokens": 9})
    assert read(lines([{"text": held}])).prompts[0].written.api == "responses"


def test_a_conversation_held_in_a_string_is_a_conversation():
    turns = [{"role": "system", "content": "Be brief."}, user("Hi")]
    assert read(lines([{"prompt": json.dumps(turns)}])).prompts[0].body == {"messages": turns}


@pytest.mark.parametrize("held", [HELD[:-20], repr(BODY)], ids=["cut short", "Python's"])
def test_a_held_body_that_is_no_json_is_refused(held):
    with pytest.raises(InputError, match=r"line 1: .*cut short or is not valid JSON"):
        read(lines([{"request": held}]), column="request")


@pytest.mark.parametrize(
    "text",
    ['{"name": "Bo", "model": "T"}', '[{"role": "admin"}]', "[1, 2]", f"{HELD} fails. Why?"],
)
def test_other_json_in_a_prompt_stays_text(text):
    assert texts(read(lines([{"prompt": text}]))) == [text]


def test_a_body_that_is_said_to_be_the_prompt_stays_text():
    assert texts(read(lines([{"model": "m", "prompt": HELD}]))) == [HELD]
    assert texts(read(lines([{"messages": [user(HELD)]}]))) == [HELD]
    assert texts(load_prompts([HELD])) == [HELD]


@pytest.mark.parametrize("name", RECORDINGS)
@pytest.mark.parametrize("command", ["run --dry-run --set", "import", "report"])
def test_a_recording_is_named(cli, command, name):
    Path(name).write_text(RECORDINGS[name])
    kind = "a vcrpy cassette" if name.startswith("tape") else "a HAR file"
    assert f"{name} is {kind}" in cli(*command.split(), name, code=2).err


@pytest.mark.parametrize("name", ["tiny.har", "tape.json"])
def test_the_column_advised_for_a_recording_gives_its_body(name):
    with pytest.raises(InputError) as refusal:
        read(RECORDINGS[name], name)
    (column,) = re.findall("column='(.*)'", str(refusal.value))
    assert read(RECORDINGS[name], name, column=column).prompts[0].body == BODY
