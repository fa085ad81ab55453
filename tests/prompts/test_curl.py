import io
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from askagain import InputError, load_prompts
from askagain.files.shell import read_command
from tests.prompts.test_files import read, texts
from tests.support.scripted import Scripted

TEXT = 'What\'s "é" worth in $5 & 2^3?\nSay!'
BODY = {"model": "m", "messages": [{"role": "user", "content": TEXT}]}
JSON = json.dumps(BODY, ensure_ascii=False)
ESCAPED = JSON.replace("\\", "\\\\")
QUOTED = shlex.quote(JSON)
DOUBLE = '"' + ESCAPED.replace('"', '\\"').replace("$", "\\$") + '"'
ANSI = "$'" + ESCAPED.replace("'", "\\'").replace("!", "\\u0021") + "'"
CARETS = "".join(
    f"^{each}" if each in '{}[]"\\$&^!' else each
    for each in '"' + ESCAPED.replace('"', '\\"') + '"'
)
URL = "https://example.invalid/v1/chat/completions?key=hush-hush"
KEY = "-H 'Authorization: Bearer hush-hush'"

COMMANDS = {
    "one line": f"curl {URL} {KEY} -d {QUOTED}",
    "continued": f"curl -sS -X POST \\\n  {KEY} \\  \n  --data-raw {QUOTED} \\\n  '{URL}'",
    "json, piped on": f"$ curl --json {QUOTED} --url {URL} 2>/dev/null | jq '.choices[0]'",
    "joined options": f"time curl -XPOST -sd{QUOTED} {URL} > out.json",
    "double quotes": f'curl "$BASE_URL/chat/completions" -H "Authorization: $KEY" --data {DOUBLE}',
    "here-document": f"curl {URL} --data-binary @- <<'EOF'\n{JSON}\nEOF",
    "expanding here-document": f"curl {URL} -d @- << END | jq\n{ESCAPED}\nEND",
    "here-document first": f"cat <<'EOF' | curl {URL} -d @-\n{JSON}\nEOF",
    "substituted": f"curl {URL} -d \"$(cat <<'EOF'\n{JSON}\nEOF\n)\"",
    "here-string": f"curl {URL} -d @- <<< {QUOTED}",
    "echo": f"echo {QUOTED} | curl {URL} -d @-",
    "chrome": f"curl '{URL}' \\\n  -b 'id=hush-hush' \\\n  --data-raw {ANSI} \\\n  --insecure",
    "firefox": f"curl '{URL}' --compressed --data-raw " + ANSI.replace("é", "\\xe9"),
    "bytes": f"curl '{URL}' --data-raw " + ANSI.replace("é", "\\xc3\\xa9"),
    "chrome for cmd": f'curl ^"{URL}^" ^\n  -H ^"accept: */*^" ^\n  --data-raw {CARETS}',
    "powershell": f"curl.exe {URL} `\n  -d {QUOTED}",
    "line breaks lost": f"curl {URL} \\   {KEY} \\   -d {QUOTED}",
    "backslashes lost": f"curl {URL}\n  {KEY}\n  -d {QUOTED}",
    "script": f"#!/bin/sh\nexport KEY=hush-hush\n# It's flaky\ncurl {URL} -d {QUOTED} # twice\n",
    "bug report": f"It doesn't repeat:\n\n```sh\ncurl {URL} -d {QUOTED}\n```\nWhat's wrong?",
    **{
        f"after {opening}": f"{opening}curl {URL} -d {QUOTED}"
        for opening in ("(base) me@host:~$ ", "[root@gpu ~]# ", "➜  ~ ", "!", "/usr/bin/")
    },
    "in a container": f"docker exec -it vllm curl {URL} -d {QUOTED}",
    "captured": f"REPLY=$(curl {URL} -d {QUOTED})\necho $REPLY",
    "in a loop": f"for i in 1 2; do curl {URL} -d {QUOTED}; done",
    "inline code": f"`curl {URL} -d {QUOTED}`",
    "quoted": f"> curl {URL} \\\n>   -d {QUOTED}",
    "autocorrected": f"Curl {URL} –d {QUOTED}",
    "powershell's apostrophe": f"curl.exe {URL} -d '" + JSON.replace("'", "''") + "'",
    "titled report": f"[Bug]: it differs\nI ran curl {URL} \\\n -d {QUOTED}",
    "under a heading": f"Steps to reproduce:\ncurl {URL} -d {QUOTED}",
    "with a key, in prose": f"It differs.\ncurl {URL} -H 'x-api-key: sk-hush-hush' -d {QUOTED}",
    "with its output": f'curl {URL} -d {QUOTED}\n{{"choices": "it\'s"}}',
}


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("form", COMMANDS)
def test_every_way_of_writing_it_gives_the_same_request(form, line_end):
    prompts = read(COMMANDS[form].replace("\n", line_end), "request.sh")
    assert [(each.body, each.written.api) for each in prompts.prompts] == [(BODY, "chat")]
    assert "hush" not in repr(prompts)
    assert "example.invalid" not in repr(prompts)


@pytest.mark.skipif(not shutil.which("bash"), reason="bash is the reference")
def test_words_are_those_of_bash():
    line = rf"""a\ b 'c "d"'e "f \" \\ \n \$g" $'h\t\'\x41\303\251' '' i#j {QUOTED} {DOUBLE}"""
    printed = subprocess.check_output(["bash", "-c", rf"printf '%s\0' {line}"]).decode()
    assert read_command(line, 0).stages == [printed.split("\0")[:-1]]


@given(st.text(st.characters(codec="utf-8", max_codepoint=0xFFFFF), min_size=1).filter(str.strip))
def test_any_prompt_survives_quoting(text):
    body = shlex.quote(json.dumps({"messages": [{"role": "user", "content": text}]}))
    assert texts(read(f"curl {URL} -d {body}")) == [text]


@pytest.mark.parametrize(
    ("path", "body", "api"),
    [
        ("/v1/messages", BODY, "messages"),
        ("/v1/responses/", {"input": "a"}, "responses"),
        ("/v1/completions", {"prompt": "a"}, "completions"),
        ("/completion", {"prompt": "a", "n_predict": 3}, "completions"),
        ("/api/chat", BODY, "ollama"),
        ("/api/generate", {"prompt": "a"}, "ollama-generate"),
        ("/api/chat/completions", BODY, "chat"),
        ("/openai/deployments/d/chat/completions?api-version=1", BODY, "chat"),
    ],
)
def test_its_path_names_the_api(path, body, api):
    (prompt,) = read(f"curl localhost:1{path} -d {shlex.quote(json.dumps(body))}").prompts
    assert (prompt.written.api, prompt.written.is_certain, prompt.whole) == (api, True, True)


def test_several_commands_are_several_requests():
    commands = [f"""curl x/v1/completions \\\n -d '{{"prompt": "{each}"}}'""" for each in "ab"]
    assert texts(read("\n\n".join(["curl x/v1/models", *commands]))) == ["a", "b"]
    assert texts(read(" && ".join(commands))) == ["a", "b"]


def test_a_variable_may_stand_for_the_model():
    assert texts(read("""curl x/api/generate -d '{"model": "'"$M"'", "prompt": "a"}'""")) == ["a"]


@pytest.mark.parametrize(
    ("command", "said"),
    [
        (f"curl {URL} {KEY} -d '{JSON}'", "apostrophe"),
        (f"""curl {URL} {KEY} -d '{{"prompt": "it's not Bo's or Al's, it's"}}'""", "apostrophe"),
        (f"curl {URL} {KEY} -d ‘{{“prompt”: “a”}}’", "straight single quotes"),
        (f"curl {URL} {KEY} -d '{{“prompt”: “a”}}'", "curly quotes"),
        (f"""curl {URL} {KEY} -d '{{"prompt": "a",}}'""", "not valid JSON"),
        (f"curl {URL} {KEY} -d @body.json", "in another file"),
        (f"""curl {URL} -d '{{"prompt": "'"$1"'"}}'""", "shell variable"),
        (f'curl {URL} ^\n -d "{{\\"prompt\\": \\"%TEXT%\\"}}"', "shell variable"),
        (f'curl {URL} -d "{{\\"prompt\\": \\"$1\\"}}"', "shell variable"),
        (f'curl {URL} {KEY} -d "$BODY"', "shell variable"),
        (f'curl {URL} -d "{{\\"prompt\\": \\"$(touch ran)\\"}}"', "nothing is run"),
        (f"curl {URL} {KEY} -d @- <<EOF\n{JSON}\n", "does not end"),
        (f"curl {URL} {KEY}", "no curl command with a body"),
        ("""curl x/generate -d '{"text": "a"}'""", "does not speak the route /generate"),
    ],
)
def test_a_command_that_cannot_be_read_is_refused_and_not_quoted(command, said):
    with pytest.raises(InputError, match=f"line 1: .*{said}") as refusal:
        read(command)
    assert "hush" not in str(refusal.value)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "text",
    [
        "curl is a tool. What's it for?\nName a river.",
        f"Explain: curl {URL} -d {QUOTED}",
        "What does Authorization: Bearer authentication mean in curl -H?",
        "curl up with a book: suggest one",
        f"Why does curl {URL} -d {QUOTED} fail?",
        "How do curl -I and wget -S differ?",
        "What does cat x | curl -d @- example.invalid do?",
    ],
)
def test_lines_that_talk_about_curl_stay_prompts(text):
    assert texts(read(text)) == text.split("\n")


@pytest.mark.parametrize(
    "text",
    [
        "curl -X POST fails with 400. Why?",
        "curl -d 'a=1' https://example.invalid/form\nExplain tar -x",
        "Name a river.\ncurl https://example.invalid/\nName a lake.",
        f"curl {URL} -d {QUOTED} gives me a 400, why?\nName a river.",
        f'"Hello" in French?\nName a river.\ncurl {URL} -d {QUOTED}',
        f"curl --not-an-option-yet 2 {URL}",
        "curl -K request.conf other.conf",
    ],
)
def test_what_starts_as_a_command_is_a_prompt_only_when_the_user_says_so(text):
    with pytest.raises(InputError, match="file_format='text'"):
        read(text, "prompts.txt")
    assert texts(read(text, file_format="text")) == text.split("\n")


def test_one_command_among_prompts_is_refused_with_advice_that_works():
    text = f"curl {URL} -d {QUOTED}\nName a river."
    with pytest.raises(InputError, match=r"line 1: .*file_format='curl'"):
        read(text)
    assert texts(read(text, file_format="curl")) == [TEXT]


@pytest.mark.parametrize(
    "command",
    [
        f"curl --retry 3 --retry-delay 2 --retry-max-time 60 {URL} -d {QUOTED}",
        f"curl -y 30 -Y 100 {URL} -d {QUOTED}",
        f"curl -sSy 30 -NY100 -C - {URL} -d {QUOTED}",
        f"curl --of-a-later-curl 1 --and-another 2 {URL} -d {QUOTED}",
        f"curl {URL} --expand-header 'A: {{{{key}}}}' --expand-data {QUOTED}",
        f"timeout 30 curl {URL} -d {QUOTED}",
        f"1. curl {URL} -d {QUOTED}",
        f"curl\\\n {URL} -d {QUOTED}",
        f"C:\\Windows\\System32\\curl.exe {URL} -d {QUOTED}",
    ],
    ids=lambda command: command[:24],
)
def test_a_command_is_read_whatever_else_it_says(command):
    assert [each.body for each in read(command).prompts] == [BODY]


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is the reference")
def test_no_value_of_any_option_of_curl_is_taken_for_the_url():
    listing = subprocess.check_output(["curl", "--help", "all"], text=True)
    found = re.findall(r"(?m)^ *(?:(-.), )?(--[\w.-]+) [<\[]", listing)
    own = re.compile("--(data.*|json|form.*|upload-file|url|help)")
    options = [each for pair in found if not own.fullmatch(pair[1]) for each in pair if each]
    commands = {each: f"curl {each} http://x/v1/messages {URL} -d {QUOTED}" for each in options}
    apis = {each: read(command).prompts[0].written.api for each, command in commands.items()}
    assert len(apis) > 100
    assert [each for each, api in apis.items() if api != "chat"] == []


A, B = (f"""'{{"prompt": "{each}"}}'""" for each in "ab")
ROUTE = "x/v1/completions"


@pytest.mark.parametrize(
    "command",
    [
        f"curl {ROUTE} -d {A} --next {ROUTE} -d {B}",
        f"curl x/health -: {ROUTE} -d {A} -s: {ROUTE} -d {B}",
        f"curl {ROUTE} -d @- <<< {A}; curl {ROUTE} -d @- <<< {B}",
        f"echo {A} | curl {ROUTE} -d @- && echo {B} | curl {ROUTE} -d @-",
        f"curl {ROUTE} -d @- <<A; curl {ROUTE} -d @- <<B\n{A[1:-1]}\nA\n{B[1:-1]}\nB",
    ],
)
def test_each_request_of_a_line_has_its_own_body(command):
    assert texts(read(command)) == ["a", "b"]


def test_each_request_after_next_has_its_own_route():
    prompts = read(f"curl {ROUTE} -d {A} --next x/api/generate -d {B}").prompts
    assert [each.written.api for each in prompts] == ["completions", "ollama-generate"]


@pytest.mark.parametrize("option", ["-d", "--data", "--data-ascii"])
def test_line_breaks_are_dropped_from_standard_input(option):
    assert texts(read(f'curl {ROUTE} {option} @- <<E\n{{"prompt": "one \ntwo"}}\nE')) == ["one two"]


@pytest.mark.parametrize(
    ("command", "said"),
    [
        (f'curl {ROUTE} --data-binary @- <<E\n{{"prompt": "a\nb"}}\nE', "not valid JSON"),
        (f"curl {ROUTE} --data-raw @- <<< {A}", "not valid JSON"),
        (f"""curl {ROUTE} -d '{{"prompt":' -d '"a"}}'""", "not valid JSON"),
        (f"echo {A} | jq .seed=1 | curl {ROUTE} -d @-", "comes from a program"),
        (f"curl {ROUTE} -T body.json", "in another file"),
        (f"curl {ROUTE} --data-urlencode {A}", "sends a form"),
        (f"""curl {ROUTE} --expand-json '{{"prompt": "{{{{text:json}}}}"}}'""", "variable"),
    ],
)
def test_a_body_that_curl_would_send_otherwise_is_refused(command, said):
    with pytest.raises(InputError, match=said):
        read(command)


def test_pieces_of_json_are_joined_with_nothing_between():
    assert texts(read(f"""curl {ROUTE} --json '{{"prompt":' --json '"a"}}'""")) == ["a"]


def test_from_standard_input_its_host_and_headers_go_nowhere(cli, monkeypatch):
    with Scripted() as named, Scripted() as server:
        command = f"curl {named.url}/chat/completions {KEY} -H 'X-Mine: 1' -d {QUOTED}"
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(command.encode())))
        shown = cli("run", "--base-url", server.url, "--set", "-", "--n", 2, "--k", 1)
    assert named.paths == []
    assert len(server.sent("worth in")) == 2
    assert not any("Authorization" in each or "X-Mine" in each for each in server.headers)
    assert "hush" not in Path("run.json").read_text() + shown.out + shown.err
    assert load_prompts([command]).prompts[0].text == command
