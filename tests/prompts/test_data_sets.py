"""Data sets as they are published, and files that are none."""

import re
from pathlib import Path

import pytest

import askagain
from askagain import InputError
from tests.prompts.test_files import lines, read, texts, user

HARNESS = lines({"doc_id": 1, "arguments": {"gen_args_0": {"arg_0": text}}} for text in "ab")


@pytest.mark.parametrize(
    ("content", "column"),
    [
        (HARNESS, "arguments.gen_args_0.arg_0"),
        (lines({"turns": ["x", text]} for text in "ab"), "turns[1]"),
        (lines({"Turns": ["x", text]} for text in "ab"), "turns[-1]"),
        (lines({"a.b": text, "a": {"b": "x"}} for text in "ab"), "a.b"),
        (lines({"chat": [user(text)]} for text in "ab"), "chat"),
        (lines({"log": {"model": "m", "messages": [user(text)]}} for text in "ab"), "log"),
        (lines(["x", text] for text in "ab"), "[1]"),
        (lines({"turns": [{"content": text}]} for text in "ab"), None),
        (lines({"prompt": [user(text)], "reward": 1} for text in "ab"), None),
        (lines({"input": [user(text)], "ideal": "x"} for text in "ab"), None),
        (lines({"question": text, "options": {"A": "x"}} for text in "ab"), None),
        (lines({"model": "m", "question": t, "options": {"A": "x"}} for t in "ab"), None),
        (lines({"custom_id": t, "params": {}, "prompt": t} for t in "ab"), None),
        ('```json\n[\n  "a",\n  "b"\n]\n```\n', None),
        (lines({"question": text, "options": ["x"]} for text in "ab"), None),
        (lines({"instructions": "x", "input": text, "target": 1} for text in "ab"), None),
        ('{"id": {"0": 7, "1": 8}, "q": {"0": "a", "1": "b"}}', "q"),
        ('{"0": {"prompt": "a"}, "1": {"prompt": "b"}}', None),
        ('{"columns": ["n", "prompt"], "index": [0, 1], "data": [[1, "a"], [2, "b"]]}', None),
        ('{"question": ["a", "b"], "answer": [1, 2]}', None),
    ],
)
def test_a_data_set_gives_its_prompts_for_chat(content, column):
    run = askagain.plan("localhost", read(content, column=column)).run
    assert ([prompt.text for prompt in run.prompts], run.api) == (["a", "b"], "chat")


@pytest.mark.parametrize("column", [None, "arguments.nope"])
def test_the_path_that_a_refusal_advises_works(column):
    with pytest.raises(InputError) as refusal:
        read(HARNESS, column=column)
    (advised,) = re.findall(r"there is text at (\S+)\.$", str(refusal.value))
    assert texts(read(HARNESS, column=advised)) == ["a", "b"]


@pytest.mark.parametrize(
    "content",
    [
        '{"prompt": "a"}\n{"prompt": ""}',
        '{"prompt": "a"}\n{"prompt": null}',
        '{"prompt": "a"}\n{"title": "b"}',
        '{"prompt": "a"}\n{"messages": []}',
        '{"prompt": "a"}\n{"model": "m", "prompt": " "}',
        "id,prompt\n1,\n2,a",
    ],
)
def test_a_row_with_no_prompt_is_skipped_with_its_line(content):
    prompts = read(content)
    assert texts(prompts) == ["a"]
    assert prompts.notes[0].startswith("Skipped 1 of 2 rows, with no prompt: line 2 (")


def test_a_value_in_python_with_no_prompt_is_refused():
    with pytest.raises(InputError, match="Prompt 2: the prompt is empty"):
        askagain.load_prompts(["a", ""])


def test_a_system_key_beside_an_examples_messages_is_its_system_message():
    (prompt,) = read(lines([{"system": "s", "messages": [user("a")]}])).prompts
    assert prompt.body == {"messages": [{"role": "system", "content": "s"}, user("a")]}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('prompt\n"a, b"\nc, d, 1,000\n"e\nf"\n', ["a, b", "c, d, 1,000", "e\nf"]),
        ("prompt,\na, b,\n", ["a, b"]),
        ("```csv\nprompt\na, b\n```\n", ["a, b"]),
        ('prompt\n"Hello", she said\n', ['"Hello", she said']),
        ('n\tprompt\n1\t"Hi"\n2\t"Hello" or "Bye"\n', ['"Hi"', '"Hello" or "Bye"']),
        ('n\tprompt\n1\t"Say ""hi"""\n2\t"a\nb"\n', ['Say "hi"', "a\nb"]),
    ],
)
def test_commas_and_quotes_are_text_where_nothing_else_can_be_meant(content, expected):
    assert texts(read(content, "prompts.csv")) == expected


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a", 'model = "m"\n\n[[prompts]]\ntext = "Why?"', "is TOML"),
        ("a.csv", '"prompt"\n"left"," right"\n', "line 2: 2 cells"),
        ("a.toml", "[prompts]", "is TOML"),
        ("a", "---\n- prompt: Why?\n  id: 1\n", "is YAML"),
        ("a", "model: m\nprompt: Why?\n", "is YAML"),
        ("a.yml", "- Why?\n- How?", "is YAML"),
        ("a", "```python\nimport openai\nprint(openai.ask('Why?'))\n```", "is source code"),
        ("a", "client.responses.create(model='m', input='Why?')", "is source code"),
        ("a", "const r = await ask({\n  model: 'm',\n  input: 'Why?',\n});", "is source code"),
        ("a", ">>> ollama.chat(model='m', messages=turns)", "is source code"),
        ("a", 'Invoke-WebRequest -Uri "x" `\n-Body "{}"', "is a PowerShell command"),
        ("a", "POST /v1/responses HTTP/1.1\nHost: x\n\n{}", "is an HTTP request"),
        ("a.txt", "{'model': 'm', 'messages': [{'role': 'user'}]}", "body inside other text"),
        ("a.txt", 'I sent\n{"messages": [{"role": "user"}]}\nand it broke', "inside other text"),
        ("a", "http x/v1/chat\nAuthorization:Bearer sk-12345678", "line 2: this holds a key"),
        ("a.ipynb", '{"cells": []}', "is source code.*askagain trace"),
        ("a", "<!DOCTYPE html>\n<p>Why?</p>", "is HTML"),
        ("a.xlsx", b"PK\x03\x04\x14\x00", "a spreadsheet.*as CSV"),
        ("a.csv", b"\xd0\xcf\x11\xe0\xa1", "a spreadsheet.*as CSV"),
        ("a", b"PAR1\x15\x04\x15", "a Parquet file.*to_json"),
        ("a.txt", b"{\\rtf1\\ansi Why?}", "rich text"),
    ],
)
def test_another_kind_of_file_is_named(name, content, said):
    with pytest.raises(InputError, match=said):
        read(content, name)


@pytest.mark.parametrize(
    "text",
    [
        "What does import os do?\nExplain print(len(x))\nIs x = 5 valid Python?",
        "Translate: hello\nSummarise: the day",
        "- Name a river.\n- Name a lake.",
        "Topics:\n- Explain gravity\n- Explain tides",
        "x = 5\ny = 7",
        "def fib(n):\nclass Stack:\nfor i in range(3):",
        "print(1 + 1)\nsorted([3, 1])",
        "import duties\nWhy?",
        "Hello\nWorld",
        "Fix this: f(x));\nWhat is {a, b}",
        "[INST] hello [/INST]",
    ],
)
def test_lines_that_only_resemble_code_stay_prompts(text):
    assert texts(read(text, "prompts.txt")) == text.split("\n")


def test_the_advised_format_reads_any_text_as_lines():
    assert texts(read("a:\n  - b", "a.yaml", file_format="text")) == ["a:", "- b"]


@pytest.mark.parametrize(
    "data",
    [b"Be brief.\nCaf\xc3\xa9.\n", "Be brief.\r\nCafé.\r\n".encode("utf-16")],
)
def test_a_system_file_is_the_system_message(data):
    Path("system.md").write_bytes(data)
    run = askagain.plan("localhost", ["a"], system_file="system.md").run
    assert run.prompts[0].body["messages"][0] == {"role": "system", "content": "Be brief.\nCafé."}
    assert run.spec.settings == {"system_file": "system.md"}


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--system-file", "none.md"], "Cannot read none.md"),
        (["--system-file", "empty.md"], "holds no system message"),
        (["--system-file", "empty.md", "--system", "a"], "Use one"),
    ],
)
def test_a_system_file_that_cannot_be_used_is_refused(cli, options, said):
    Path("empty.md").write_text("\n")
    assert said in cli("run", "--dry-run", *options, code=2).err
