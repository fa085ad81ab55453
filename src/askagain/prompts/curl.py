"""Finding the curl commands in a script or a bug report, and telling those from prompts."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from askagain.files.shell import in_bash_form, read_command
from askagain.files.text import Source, with_plain_breaks
from askagain.option_names import format_at
from askagain.prompts.bodies import request_draft
from askagain.prompts.curl_calls import CurlOptions, calls_in
from askagain.prompts.drafts import Draft, Skipped, row_of
from askagain.prompts.other_kinds import KEY_HEADER
from askagain.schema.base import Json

_LINE_WITH_CURL = re.compile(
    r"^(?P<before>[^\n]{0,2000}?)(?<![\w.-])(?P<curl>curl)(?:\.exe)?(?=\s|\\\n)",
    re.MULTILINE | re.IGNORECASE,
)
_FEEDING = re.compile(r"\b(?:cat|echo) .*\|\s*$")
_SHELL_OPENING = re.compile(
    r"\s*(?:[-*] |\d+[.)] )?`?$|.*(?:[$#%>❯!(|&;]\s*|[/\\]|\bdo )$|➜"
    r"|\s*(?:time|timeout|watch|env|exec|nohup|xargs|sudo|docker|kubectl|ssh|\w+=\S*) "
)
_SENTENCE = re.compile(r"\s*[A-Z][a-z']*[,:]? ")
_OPTION_OR_URL = re.compile(r"""[\s\\^`]*(?:[-–—]\S|['"‘“$%<\[{]|localhost|[\w-]+[.:/]\S)""")
_HAS_BODY = re.compile(r"\s[-–—]+(?:\w*d|data[\w-]*|json)[\s=]*(?:\$?['\"‘“^]+\s*[{$@]|@)")
_CONTINUED = re.compile(r"(?:[^\n]*[\\^`{][^\S\n]*\n+)*[^\n]*")
_SCAFFOLD = re.compile(r"\s*(?:$|#|```|~~~|(?:export |set )?\w+=|set -|done\b)")
_NO_PROMPT = re.compile(r"""\s*(?:[{}\[\]"]|data:|(?:echo|cat|sleep|cd) |[A-Z]+$)|.*:\s*$""")


@dataclass
class _Found:
    line: int
    start: int
    end: int
    calls: list[CurlOptions]
    """Those that ask a model."""
    fault: str | None = None


def read_curl(source: Source, *, is_certain: bool) -> list[Draft | Skipped]:
    """Empty if no line is a command. `is_certain` if the user has said that the file holds some."""
    if not is_certain and not re.search("(?i)curl", source.text):
        return []
    text, expands = in_bash_form(with_plain_breaks(source.text))
    found = list(_commands(text, is_certain=is_certain, expands=expands))
    if not found and not is_certain:
        return []
    asking = [each for each in found if each.fault or each.calls]
    unused = _other_lines(text, found)
    or_prompts = f"pass {format_at('text')} if each line is a prompt"
    if not asking:
        raise source.error(
            found[0].line if found else 1,
            "there is no curl command with a body for a model. Give it one with -d,"
            f" or {or_prompts}.",
        )
    if not is_certain and _may_be_prompts(text, asking, unused):
        raise source.error(
            asking[0].line,
            f"this is a curl command, and other lines may be prompts. Pass {format_at('curl')} to"
            f" send only its request, or {or_prompts}.",
        )
    notes = ["Of a curl command, only the path and the body are used: no host, header or key."]
    if left := len(unused) + len(found) - len(asking):
        notes.append(f"Lines with no request in them were not used: {left}.")
    requests = [(each.line, *request) for each in asking for request in _requests(source, each)]
    return [row_of(source, line, _draft, body, path, notes) for line, body, path in requests]


def _commands(text: str, *, is_certain: bool, expands: bool) -> Iterator[_Found]:
    """Whatever starts as a command, or asks a model. Talk about curl is passed over."""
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
    opening = _SHELL_OPENING.match(match["before"])
    if not is_certain and not opening:
        return None
    is_sentence = _SENTENCE.match(match["before"])
    starts_as_one = opening and not is_sentence and _OPTION_OR_URL.match(text, match.end())
    try:
        command = read_command(text, start, expands=expands)
    except ValueError as error:
        is_meant = starts_as_one or (_HAS_BODY.search(lines) and not lines.rstrip().endswith("?"))
        end = match.start() + len(lines)
        return _Found(line, match.start(), end, [], str(error)) if is_meant else None
    asking = [call for call in calls_in(command) if is_certain or call.is_for_a_model]
    return _Found(line, match.start(), command.end, asking) if asking or starts_as_one else None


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


def _requests(source: Source, found: _Found) -> list[tuple[Json, str]]:
    try:
        if found.fault:
            raise ValueError(found.fault)
        return [(call.body(), call.path) for call in found.calls]
    except ValueError as error:
        raise source.error(found.line, f"in the curl command, {error}") from None


def _draft(body: Json, path: str, notes: list[str]) -> Draft:
    draft = request_draft(body, path)
    draft.is_command, draft.notes = True, notes + draft.notes
    return draft
