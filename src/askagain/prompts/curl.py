"""Finding the curl commands in a script or a bug report, and telling those from prompts."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from askagain.files.shell import in_bash_form, read_command
from askagain.files.text import Source, with_plain_breaks
from askagain.option_names import format_at
from askagain.prompts.curl_calls import Call, calls_in
from askagain.prompts.other_kinds import KEY_HEADER
from askagain.schema.base import Json

_LINE_WITH_CURL = re.compile(
    r"^(?P<before>[^\n]{0,2000}?)(?<![\w.-])(?P<curl>curl)(?:\.exe)?[^\S\n][^\n]*",
    re.MULTILINE | re.IGNORECASE,
)
_FEEDING = re.compile(r"\b(?:cat|echo) .*\|\s*$")
_SHELL_OPENING = re.compile(
    r"\s*`?$|.*(?:[$#%>❯!(|&;]\s*|/|\bdo )$|➜|\s*(?:time|sudo|docker|kubectl|ssh|\w+=\S*) "
)
_HAS_BODY = re.compile(r"\s[-–—]+(?:\w*d|data[\w-]*|json)[\s=]*(?:\$?['\"‘“^]+\s*[{$@]|@)")
_CONTINUED = re.compile(r"(?:[^\n]*[\\^`{][^\S\n]*\n+)*[^\n]*")
_SCAFFOLD = re.compile(r"\s*(?:$|#|```|~~~|(?:export |set )?\w+=|set -|done\b)")
_NO_PROMPT = re.compile(r"""\s*(?:[{}\[\]"]|data:|(?:echo|cat|sleep|cd) |[A-Z]+$)|.*:\s*$""")


@dataclass(frozen=True)
class CurlRequest:
    line: int
    path: str
    body: Json


@dataclass
class CurlFile:
    requests: list[CurlRequest] = field(default_factory=list)
    """Empty if the file is something else, such as prompts that mention curl."""
    notes: list[str] = field(default_factory=list)


@dataclass
class _Found:
    line: int
    start: int
    end: int
    calls: list[Call]
    """Those that send a body."""
    fault: str | None = None


def read_curl(source: Source, *, is_certain: bool) -> CurlFile:
    """`is_certain` if the user has said that the file holds curl commands."""
    if not is_certain and not re.search("(?i)curl", source.text):
        return CurlFile()
    text, expands = in_bash_form(with_plain_breaks(source.text))
    found = list(_commands(text, is_certain=is_certain, expands=expands))
    asking = [each for each in found if each.fault or each.calls]
    unused = _other_lines(text, found)
    if not asking:
        if is_certain or (found and not unused):
            line = found[0].line if found else 1
            raise source.error(line, "there is no curl command with a body. Give it one with -d.")
        return CurlFile()
    if not is_certain and _may_be_prompts(text, asking, unused):
        as_curl = format_at("curl")
        note = f"Line {asking[0].line} is a curl command, sent as a prompt. {as_curl} reads it."
        return CurlFile(notes=[note])
    notes = ["Of a curl command, only the path and the body are used: no host, header or key."]
    if left := len(unused) + len(found) - len(asking):
        notes.append(f"Lines with no request in them were not used: {left}.")
    return CurlFile([request for each in asking for request in _requests(source, each)], notes)


def _commands(text: str, *, is_certain: bool, expands: bool) -> Iterator[_Found]:
    """Those that ask a model, can't be read, or send nothing. Talk about curl is passed over."""
    position, line = 0, 1
    while match := _LINE_WITH_CURL.search(text, position):
        line += text.count("\n", position, match.start())
        lines = _CONTINUED.match(text, match.start()) or match
        found = _command(text, match, lines[0], line, is_certain=is_certain, expands=expands)
        position = found.end if found else lines.end()
        line += text.count("\n", match.start(), position)
        if found:
            yield found


def _command(
    text: str, match: re.Match[str], lines: str, line: int, *, is_certain: bool, expands: bool
) -> _Found | None:
    """`lines` is the matched line with those that continue it."""
    feeding = _FEEDING.search(match["before"])
    start = match.start() + feeding.start() if feeding else match.start("curl")
    is_certain |= "\n" in lines.strip()
    if not is_certain and not _SHELL_OPENING.match(match["before"]):
        return None
    try:
        command = read_command(text, start, expands=expands)
    except ValueError as error:
        is_meant = _HAS_BODY.search(lines) and not lines.rstrip().endswith("?")
        end = match.start() + len(lines)
        return _Found(line, match.start(), end, [], str(error)) if is_meant else None
    calls = calls_in(command)
    asking = [
        call
        for call in calls
        if call.data and (is_certain or (call.is_for_a_model and not call.is_in_a_sentence))
    ]
    only_fetches = calls and all(not c.data and len(c.operands) == 1 and c.path for c in calls)
    return _Found(line, match.start(), command.end, asking) if asking or only_fetches else None


def _other_lines(text: str, found: list[_Found]) -> list[str]:
    starts, ends = [0, *(each.end for each in found)], [*(each.start for each in found), None]
    between = "\n".join(text[start:end] for start, end in zip(starts, ends, strict=True))
    return [line for line in between.split("\n") if not _SCAFFOLD.match(line)]


def _may_be_prompts(text: str, asking: list[_Found], others: list[str]) -> bool:
    """A command on one line, among sentences, may be a prompt like them."""
    commands = [text[each.start : each.end].strip() for each in asking]
    if "```" in text or any("\n" in each or KEY_HEADER.search(each) for each in commands):
        return False
    return not all(map(_NO_PROMPT.match, others))


def _requests(source: Source, found: _Found) -> list[CurlRequest]:
    try:
        if found.fault:
            raise ValueError(found.fault)
        return [CurlRequest(found.line, call.path, call.body()) for call in found.calls]
    except ValueError as error:
        raise source.error(found.line, f"in the curl command, {error}") from None
