"""The path and body of each curl command in a file. Hosts and headers are never kept or quoted."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from askagain.dialects import api_at
from askagain.files.records import parse_json
from askagain.files.shell import UNKNOWN, Command, read_command, without_carets
from askagain.files.text import Source
from askagain.option_names import either, option

_START = re.compile(
    r"^[^\S\n]*(?:(?:\S*[$%>]|PS [^>\n]*>) )?"
    r"(?P<command>(?:(?:time|sudo|\w+=\S*) +)*(?:(?:cat|echo) [^\n]*\|\s*)?curl(?:\.exe)?[^\S\n])",
    re.MULTILINE,
)
_FOR_CMD = re.compile(r'(?:curl(?:\.exe)?|\s--?[\w-]+) \^"')
_SCAFFOLD = re.compile(r"\s*(?:$|#|```|~~~|(?:export |set )?\w+=|set -)")
_LOOKS_LIKE_REQUEST = re.compile(r"\s(?:-d|--data[\w-]*|--json)[\s=]*(?:\$?['\"‘“^]+\s*[{$@]|@)")
_MODEL_FIELD = re.compile('"(model|messages|prompt|input|inputs|contents)"')
_DATA_OPTIONS = ("--data", "--data-raw", "--data-binary", "--data-ascii", "--json")
_VALUE_OPTIONS = (
    "--header --request --user --output --user-agent --referer --cookie --cookie-jar --max-time"
    " --write-out --proxy --noproxy --connect-timeout --retry --cacert --cert --key --resolve"
    " --oauth2-bearer --unix-socket --dump-header --form --aws-sigv4 --trace --trace-ascii"
).split()
_SHORT_WITH_VALUE = re.compile(r"-[a-zA-Z#0-9]*?([dHXuoAebcmwxEDFTU])(.*)", re.DOTALL)


@dataclass
class _Call:
    urls: list[str] = field(default_factory=list)
    data: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class CurlRequest:
    line: int
    path: str
    body: Any


@dataclass
class CurlFile:
    requests: list[CurlRequest] = field(default_factory=list)
    """Empty if the file is something else, such as prompts that mention curl."""
    notes: list[str] = field(default_factory=list)


def read_curl(source: Source, *, is_certain: bool) -> CurlFile:
    """`is_certain` if the user has said that the file holds curl commands."""
    if "curl" not in source.text and not is_certain:
        return CurlFile()
    text = re.sub(r"\r\n?", "\n", source.text)
    is_for_cmd = bool(_FOR_CMD.search(text))
    text = without_carets(text) if is_for_cmd else text
    found, position, line, unused = [], 0, 1, 0
    bodiless = None
    while start := _START.search(text, position):
        unused += _count_unused(text[position : start.start()])
        line += text.count("\n", position, start.start())
        whole = _extent(text, start.start())
        # One line among other prompts may be a prompt too.
        is_apart = is_certain or not unused or "\n" in whole or "```" in text
        position = start.start() + len(whole)
        try:
            command = read_command(text, start.start("command"), expands=not is_for_cmd)
            call = _call(command)
            is_request = _is_request(call, is_certain=is_certain or "\n" in whole)
            if is_request and not is_apart:
                return CurlFile(notes=[_sent_as_prompt(line)])
            if is_request:
                found.append(CurlRequest(line, _path(call.urls), _body(call.data, command)))
                position = command.end
            elif not call.data and len(call.urls) == 1 and "/" in call.urls[0]:
                bodiless = bodiless or line
            else:
                unused += 1
        except ValueError as error:
            if is_certain or (is_apart and _LOOKS_LIKE_REQUEST.search(whole) and whole[-1] != "?"):
                raise source.error(line, f"in the curl command, {error}") from None
            unused += 1
        line += text.count("\n", start.start(), position)
    unused += _count_unused(text[position:])
    if not found and (is_certain or (bodiless and not unused)):
        raise source.error(
            bodiless or 1, "there is no curl command with a body. Give it one with -d '{…}'."
        )
    return CurlFile(found, _notes(unused, bodiless) if found else [])


def _extent(text: str, start: int) -> str:
    """The line that starts here with those that continue it, going by their ends alone."""
    lines = re.compile(r"(?:[^\n]*[\\^`{][^\S\n]*\n+)*[^\n]*").match(text, start)
    return lines[0].rstrip() if lines else ""


def _count_unused(text: str) -> int:
    return sum(not _SCAFFOLD.match(line) for line in text.split("\n"))


def _call(command: Command) -> _Call:
    stage = next((each for each in command.stages if {"curl", "curl.exe"} & set(each)), ["curl"])
    words = iter(stage[stage.index("curl" if "curl" in stage else "curl.exe") + 1 :])
    call = _Call()
    for word in words:
        name, has_value, value = word.partition("=")
        if word.startswith("--"):
            if name in (*_DATA_OPTIONS, "--url"):
                into = call.urls if name == "--url" else call.data
                into.append(value if has_value else next(words, ""))
            elif word in _VALUE_OPTIONS:
                next(words, None)
        elif short := _SHORT_WITH_VALUE.fullmatch(word):
            value = short[2] or next(words, "")
            if short[1] == "d":
                call.data.append(value)
        elif not word.startswith("-"):
            call.urls.append(word)
    return call


def _is_request(call: _Call, *, is_certain: bool) -> bool:
    if not call.data:
        return False
    body, has_more_words = call.data[0], len(call.urls) > 2
    if body.startswith(("‘", "“")) or (has_more_words and not _is_json(body)):
        raise ValueError(
            "the body is not quoted as one word. Put it in straight single quotes, and write an"
            " apostrophe in it as '\\''."
        )
    is_json = body.lstrip().startswith(("{", "@", UNKNOWN))
    is_for_a_model = api_at(_path(call.urls)) or _MODEL_FIELD.search(body)
    # More words after it make it a sentence about a command.
    return is_certain or bool(is_json and is_for_a_model and not has_more_words)


def _path(urls: list[str]) -> str:
    paths = [re.sub(r"^(\w+://)?[^/]*|[?#].*", "", url, flags=re.DOTALL) for url in urls]
    path = next((each for each in paths if api_at(each)), paths[0] if paths else "")
    return "" if path.endswith(UNKNOWN) else path


def _body(data: list[str], command: Command) -> Any:
    text = "".join(data)
    if text == "@-":
        echoed = command.stages[0][-1] if command.stages[0][:1] == ["echo"] else None
        text = command.standard_input or echoed or text
    if text.startswith("@"):
        # A command that someone sent must not choose which local file is read.
        raise ValueError(
            f"the body is in another file. Give that file to {either('--set', 'askagain')}, and"
            f" name its route with {option('api')}."
        )
    try:
        body = parse_json(text)
    except json.JSONDecodeError as error:
        raise ValueError(_UNKNOWN_VALUE if UNKNOWN in text else _not_json(error)) from None
    if not isinstance(body, dict):
        raise ValueError("the body is not a JSON object. Mend it.")
    if UNKNOWN in str(body.get("model")):
        # The server's own model takes its place.
        body["model"] = None
    if UNKNOWN in json.dumps(body, ensure_ascii=False):
        raise ValueError(_UNKNOWN_VALUE)
    return body


def _not_json(error: json.JSONDecodeError) -> str:
    at = error.doc[error.pos : error.pos + 1]
    remedy = "Mend it, or its quoting."
    if at and at in "“”‘’\xa0":
        remedy = "Replace the curly quotes or no-break spaces that an editor put there."
    return f"the body is not valid JSON at its line {error.lineno} ({error.msg}). {remedy}"


def _is_json(text: str) -> bool:
    try:
        parse_json(text)
    except ValueError:
        return False
    return True


def _sent_as_prompt(line: int) -> str:
    as_curl = either("--format curl", "file_format='curl'")
    return f"Line {line} is a curl command, sent as a prompt. {as_curl} reads it as a request."


def _notes(unused: int, bodiless: int | None) -> list[str]:
    notes = ["Of the curl command, only the path and the body are used: no host, header or key."]
    if unused:
        notes.append(f"Lines outside the curl command were not used: {unused}.")
    if bodiless:
        notes.append(f"The curl command on line {bodiless} has no body, and was skipped.")
    return notes


_UNKNOWN_VALUE = (
    "the body holds a shell variable or a command, and nothing is run. Write its value in its"
    " place."
)
