"""Finding curl commands in a text file, and reading the requests that they send.

Only a command's path and body are used, never its host or headers, and nothing is run. `UNKNOWN`
stands where the shell would put a variable's value or a command's output.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from askagain.dialects import api_at
from askagain.files.records import parse_json
from askagain.files.shell import UNKNOWN, Command, in_bash_form, read_command
from askagain.files.text import Source, with_plain_breaks
from askagain.option_names import cli_or_python, format_at, option
from askagain.prompts.bodies import Draft, Skipped, draft_or_skipped, request_draft
from askagain.prompts.unreadable_files import KEY_HEADER
from askagain.schema.base import Json

# From `curl --help all`, of curl 8.23.
_LETTERS_WITH_VALUE = "ACDEFHKPQTUXYbcdemortuwxyz"
_NAMES_WITH_VALUE = (
    "abstract-unix-socket alt-svc aws-sigv4 cacert capath cert cert-type ciphers config"
    " connect-timeout connect-to continue-at cookie cookie-jar create-file-mode crlfile curves"
    " data data-ascii data-binary data-raw data-urlencode delegation dns-interface dns-ipv4-addr"
    " dns-ipv6-addr dns-servers doh-url dump-header ech egd-file engine etag-compare etag-save"
    " expect100-timeout form form-string ftp-account ftp-alternative-to-user ftp-method ftp-port"
    " ftp-ssl-ccc-mode happy-eyeballs-timeout-ms haproxy-clientip header hostpubmd5 hostpubsha256"
    " hsts interface ip-tos ipfs-gateway json keepalive-cnt keepalive-time key key-type knownhosts"
    " krb libcurl limit-rate local-port login-options mail-auth mail-from mail-rcpt max-filesize"
    " max-redirs max-time netrc-file noproxy oauth2-bearer output output-dir parallel-max"
    " parallel-max-host pass pinnedpubkey preproxy proto proto-default proto-redir proxy"
    " proxy-cacert proxy-capath proxy-cert proxy-cert-type proxy-ciphers proxy-crlfile"
    " proxy-header proxy-key proxy-key-type proxy-pass proxy-pinnedpubkey proxy-service-name"
    " proxy-tls13-ciphers proxy-tlsauthtype proxy-tlspassword proxy-tlsuser proxy-user proxy1.0"
    " pubkey quote random-file range rate referer request request-target resolve retry retry-delay"
    " retry-max-time sasl-authzid service-name sigalgs socks4 socks4a socks5 socks5-gssapi-service"
    " socks5-hostname speed-limit speed-time ssl-sessions stderr telnet-option tftp-blksize"
    " time-cond tls-max tls13-ciphers tlsauthtype tlspassword tlsuser trace trace-ascii"
    " trace-config unix-socket upload-file upload-flags url url-query user user-agent variable"
    " vlan-priority write-out"
).split()
_NAMES_OF_LETTERS = {"d": "data", "F": "form", "T": "upload-file", ":": "next"}
_EXPANDED = re.compile(r"\{\{[\w:]+\}\}")

_PROGRAM = re.compile(r"(?:\S*/)?curl(?:\.exe)?", re.IGNORECASE)
_FORM_OPTIONS = ("data-urlencode", "form", "form-string")
_DATA_OPTIONS = ("data", "data-ascii", "data-binary", "data-raw", "json", *_FORM_OPTIONS)
_MODEL_FIELD = re.compile('"(model|messages|prompt|input|inputs|contents|sampling_params)"')
_UNKNOWN_VALUE = (
    "the body holds a shell variable or a command, and nothing is run. Write its value in its"
    " place."
)

_LINE_WITH_CURL = re.compile(
    r"^(?P<before>[^\n]{0,2000}?)(?<![\w.-])(?P<curl>curl)(?:\.exe)?(?=\s|\\\n)",
    re.MULTILINE | re.IGNORECASE,
)
_PIPED_INPUT = re.compile(r"\b(?:cat|echo) .*\|\s*$")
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


def options_in(arguments: list[str]) -> Iterator[tuple[str, str]]:
    """Yield the name, without dashes, and the value of each of curl's options.

    A word that belongs to no option is yielded under the name `url`.
    """
    words = iter(arguments)
    for typed in words:
        # Editors make a dash of one hyphen or two.
        word = re.sub(r"^[–—]", "-" if len(typed) == 2 else "--", typed)
        if word.startswith("--"):
            yield _long_option(word, words)
        elif word.startswith("-"):
            yield from _short_options(word, words)
        else:
            yield "url", word


def _long_option(word: str, following: Iterator[str]) -> tuple[str, str]:
    """Return a long option's name and value, taking the next word if the value needs it."""
    spelled, has_value, value = word.removeprefix("--").partition("=")
    name = spelled.removeprefix("expand-")
    if name in _NAMES_WITH_VALUE and not has_value:
        value = next(following, "")
    return name, value if name == spelled else _EXPANDED.sub(UNKNOWN, value)


def _short_options(word: str, following: Iterator[str]) -> Iterator[tuple[str, str]]:
    """Yield the name and value of each option in a group of letters, such as `-sd`."""
    for end, letter in enumerate(word[1:], 2):
        name = _NAMES_OF_LETTERS.get(letter, letter)
        if letter in _LETTERS_WITH_VALUE:
            yield name, word[end:] or next(following, "")
            return
        yield name, ""


@dataclass
class CurlOptions:
    """The URL and the body options of one request in a curl command."""

    standard_input: str | None
    operands: list[str] = field(default_factory=list)
    """The URL, and any other word that belongs to no option."""
    data: list[tuple[str, str]] = field(default_factory=list)
    """Each option that adds to the body, and its value."""

    @property
    def path(self) -> str:
        """Return the URL's path, preferring a known route, or "" if it ends in a variable."""
        urls = [word for word in self.operands if re.match(rf"\w+://|{UNKNOWN}", word)]
        paths = [re.sub(r"(?s)^(\w+://)?[^/]*|[?#].*", "", url) for url in urls or self.operands]
        path = next(
            (candidate for candidate in paths if api_at(candidate)), paths[0] if paths else ""
        )
        return "" if path.endswith(UNKNOWN) else path

    @property
    def is_for_a_model(self) -> bool:
        """Tell whether the path or the body's fields show that the request is for a model."""
        is_known = api_at(self.path) or self.path.endswith("/generate")
        return bool(is_known or any(_MODEL_FIELD.search(value) for _, value in self.data))

    def body(self) -> Json:
        """Parse the body as a JSON object, or raise ValueError with the cause and the remedy."""
        text = self._text()
        try:
            body = parse_json(text)
        except json.JSONDecodeError as error:
            raise ValueError(_UNKNOWN_VALUE if UNKNOWN in text else self._fault(error)) from None
        if not isinstance(body, dict):
            raise ValueError("the body is not a JSON object. Fix it.")
        if UNKNOWN in str(body.get("model")):
            # The server's own model takes its place.
            body["model"] = None
        if UNKNOWN in json.dumps(body, ensure_ascii=False):
            raise ValueError(_UNKNOWN_VALUE)
        return body

    def _text(self) -> str:
        """Join the values of the data options into a body, as curl does."""
        text = ""
        for name, value in self.data:
            separator = "&" if text and name != "json" else ""
            text += separator + self._piece(name, value)
        return text

    def _piece(self, name: str, value: str) -> str:
        """Return what one data option adds to the body. Refuse forms and local files."""
        if name in _FORM_OPTIONS:
            raise ValueError(f"--{name} sends a form, and a model takes JSON. Give it with -d.")
        if name == "data-raw" or not value.startswith("@"):
            return value
        if value != "@-" or self.standard_input is None:
            # A command that someone sent must not choose which local file is read.
            raise ValueError(
                "the body is in another file, or comes from a program. Give it as a file to"
                f" {cli_or_python('--set', 'askagain')}, and name its route with {option('api')}."
            )
        if name in ("data", "data-ascii"):
            return re.sub(r"[\r\n]", "", self.standard_input)
        return self.standard_input

    def _fault(self, error: json.JSONDecodeError) -> str:
        """Explain why the body is not valid JSON, with the likely remedy."""
        if error.doc.startswith(("‘", "“")) or len(self.operands) > 2:
            return (
                "the body is not quoted as one word. Put it in straight single quotes, and write"
                " an apostrophe in it as '\\''."
            )
        remedy = "Fix it, or save the body alone as a JSON file, which needs no shell quoting."
        if error.doc[error.pos : error.pos + 1] in tuple("“”‘’\xa0"):
            remedy = "Replace the curly quotes or no-break spaces that an editor put there."
        return f"the body is not valid JSON at its line {error.lineno} ({error.msg}). {remedy}"


def calls_in(command: Command) -> Iterator[CurlOptions]:
    """Yield the curl requests in a shell command that send a body."""
    for stage, words in enumerate(command.stages):
        starts = [index for index, word in enumerate(words) if _PROGRAM.fullmatch(word)]
        if starts:
            calls = _parse_calls(words[starts[0] + 1 :], command.input_of(stage))
            yield from (call for call in calls if call.data)


def _parse_calls(arguments: list[str], standard_input: str | None) -> list[CurlOptions]:
    """Parse curl's arguments into one request, and another after each `--next`."""
    calls = [CurlOptions(standard_input)]
    for name, value in options_in(arguments):
        if name == "next":
            calls.append(CurlOptions(standard_input))
        elif name == "url":
            calls[-1].operands.append(value)
        elif name == "upload-file":
            calls[-1].data.append(("data-binary", f"@{value}"))
        elif name in _DATA_OPTIONS:
            calls[-1].data.append((name, value))
    return calls


@dataclass
class _FoundCommand:
    """A curl command that was found in the text, with its line and its span."""

    line: int
    start: int
    end: int
    calls: list[CurlOptions]
    """The command's requests that are for a model."""
    fault: str | None = None
    """Why the command could not be parsed, if it could not."""


def read_curl(source: Source, *, is_certain: bool) -> list[Draft | Skipped]:
    """Read the requests of a file's curl commands, or return an empty list if it has no command.

    `is_certain` means that the user has said that the file holds commands, so that finding none is
    an error.
    """
    if not is_certain and not re.search("(?i)curl", source.text):
        return []
    text, expands = in_bash_form(with_plain_breaks(source.text))
    found = list(_find_commands(text, is_certain=is_certain, expands=expands))
    if not found and not is_certain:
        return []
    model_commands = [command for command in found if command.fault or command.calls]
    unused = _other_lines(text, found)
    or_prompts = f"pass {format_at('text')} if each line is a prompt"
    if not model_commands:
        raise source.error(
            found[0].line if found else 1,
            "there is no curl command with a body for a model. Give it one with -d,"
            f" or {or_prompts}.",
        )
    if not is_certain and _may_be_prompts(text, model_commands, unused):
        raise source.error(
            model_commands[0].line,
            f"this is a curl command, and other lines may be prompts. Pass {format_at('curl')} to"
            f" send only its request, or {or_prompts}.",
        )
    notes = ["Of a curl command, only the path and the body are used: no host, header or key."]
    if unused_count := len(unused) + len(found) - len(model_commands):
        notes.append(f"Lines with no request in them were not used: {unused_count}.")
    requests = [
        (command.line, *request)
        for command in model_commands
        for request in _requests(source, command)
    ]
    return [
        draft_or_skipped(source, line, _draft, body, path, notes) for line, body, path in requests
    ]


def _find_commands(text: str, *, is_certain: bool, expands: bool) -> Iterator[_FoundCommand]:
    """Yield whatever starts like a curl command or calls a model. Skip prose about curl."""
    position, line = 0, 1
    while match := _LINE_WITH_CURL.search(text, position):
        line += text.count("\n", position, match.start())
        lines = _CONTINUED.match(text, match.start()) or match
        found = _command_at(text, match, lines[0], line, is_certain=is_certain, expands=expands)
        position = found.end if found else lines.end()
        line += text.count("\n", match.start(), position)
        if found:
            yield found


def _command_at(
    text: str, match: re.Match[str], lines: str, line: int, *, is_certain: bool, expands: bool
) -> _FoundCommand | None:
    """Read the command at a mention of curl, or return None if it does not seem to be one.

    `lines` is the matched line with those that continue it.
    """
    feeding = _PIPED_INPUT.search(match["before"])
    start = match.start() + feeding.start() if feeding else match.start("curl")
    is_certain |= "\n" in lines.strip()
    opening = _SHELL_OPENING.match(match["before"])
    if not is_certain and not opening:
        return None
    is_sentence = _SENTENCE.match(match["before"])
    starts_as_command = opening and not is_sentence and _OPTION_OR_URL.match(text, match.end())
    try:
        command = read_command(text, start, expands=expands)
    except ValueError as error:
        is_meant = starts_as_command or (
            _HAS_BODY.search(lines) and not lines.rstrip().endswith("?")
        )
        end = match.start() + len(lines)
        return _FoundCommand(line, match.start(), end, [], str(error)) if is_meant else None
    model_calls = [call for call in calls_in(command) if is_certain or call.is_for_a_model]
    return (
        _FoundCommand(line, match.start(), command.end, model_calls)
        if model_calls or starts_as_command
        else None
    )


def _other_lines(text: str, found: list[_FoundCommand]) -> list[str]:
    """Return the lines outside the commands, without blanks, comments and shell scaffolding."""
    starts, ends = (
        [0, *(command.end for command in found)],
        [*(command.start for command in found), None],
    )
    between = "\n".join(text[start:end] for start, end in zip(starts, ends, strict=True))
    return [line for line in between.split("\n") if not _SCAFFOLD.match(line)]


def _may_be_prompts(text: str, model_commands: list[_FoundCommand], others: list[str]) -> bool:
    """Tell whether the file may be a list of prompts, some of which are curl commands.

    A command on one line, among sentences, may be a prompt like them.
    """
    commands = [text[found.start : found.end].strip() for found in model_commands]
    if "```" in text or any("\n" in command or KEY_HEADER.search(command) for command in commands):
        return False
    return not all(map(_NO_PROMPT.match, others))


def _requests(source: Source, found: _FoundCommand) -> list[tuple[Json, str]]:
    """Return the body and path of each of a command's requests, or raise InputError."""
    try:
        if found.fault:
            raise ValueError(found.fault)
        return [(call.body(), call.path) for call in found.calls]
    except ValueError as error:
        raise source.error(found.line, f"in the curl command, {error}") from None


def _draft(body: Json, path: str, notes: list[str]) -> Draft:
    """Build the draft for one request, marked as coming from a command."""
    draft = request_draft(body, path)
    draft.is_command, draft.notes = True, notes + draft.notes
    return draft
