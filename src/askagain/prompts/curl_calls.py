"""The path and body of a curl command. Its host and headers are never kept or quoted."""

import json
import re
from dataclasses import dataclass, field

from askagain.dialects import api_at
from askagain.files.records import parse_json
from askagain.files.shell import UNKNOWN, Command
from askagain.option_names import either, option
from askagain.schema.base import Json

_PROGRAM = re.compile(r"(?:\S*/)?curl(?:\.exe)?", re.IGNORECASE)
_DATA_OPTIONS = ("--data", "--data-raw", "--data-binary", "--data-ascii", "--json")
_VALUE_OPTIONS = (
    "--header --request --user --output --user-agent --referer --cookie --cookie-jar --max-time"
    " --write-out --proxy --proxy-user --proxy-header --noproxy --connect-timeout --retry --cacert"
    " --cert --key --pass --resolve --oauth2-bearer --unix-socket --dump-header --form --aws-sigv4"
    " --trace --trace-ascii"
).split()
_SHORT_WITH_VALUE = re.compile(r"-[a-zA-Z#0-9]*?([dHXuoAebcmwxEDFTU])(.*)", re.DOTALL)
_MODEL_FIELD = re.compile('"(model|messages|prompt|input|inputs|contents|sampling_params)"')
_UNKNOWN_VALUE = (
    "the body holds a shell variable or a command, and nothing is run. Write its value in its"
    " place."
)


@dataclass
class Call:
    command: Command
    operands: list[str] = field(default_factory=list)
    """The URL, and any other word that belongs to no option."""
    data: list[str] = field(default_factory=list)

    @property
    def path(self) -> str:
        urls = [each for each in self.operands if re.match(rf"\w+://|{UNKNOWN}", each)]
        paths = [re.sub(r"(?s)^(\w+://)?[^/]*|[?#].*", "", url) for url in urls or self.operands]
        path = next((each for each in paths if api_at(each)), paths[0] if paths else "")
        return "" if path.endswith(UNKNOWN) else path

    @property
    def is_for_a_model(self) -> bool:
        if not self.data or not self.data[0].lstrip().startswith(("{", "@", "‘", "“", UNKNOWN)):
            return False
        is_known = api_at(self.path) or self.path.endswith("/generate")
        return bool(is_known or _MODEL_FIELD.search(self.data[0]))

    @property
    def is_in_a_sentence(self) -> bool:
        """More words follow a whole body."""
        return len(self.operands) > 1 and (
            self.operands[-1].endswith("?") or (len(self.operands) > 2 and _is_json(self.data[0]))
        )

    def body(self) -> Json:
        """Raises ValueError with the cause and the remedy."""
        text = self._text()
        try:
            body = parse_json(text)
        except json.JSONDecodeError as error:
            raise ValueError(_UNKNOWN_VALUE if UNKNOWN in text else self._fault(error)) from None
        if not isinstance(body, dict):
            raise ValueError("the body is not a JSON object. Mend it.")
        if UNKNOWN in str(body.get("model")):
            # The server's own model takes its place.
            body["model"] = None
        if UNKNOWN in json.dumps(body, ensure_ascii=False):
            raise ValueError(_UNKNOWN_VALUE)
        return body

    def _text(self) -> str:
        text, first = "".join(self.data), self.command.stages[0]
        if text == "@-":
            echoed = first[-1] if first[:1] == ["echo"] else None
            text = self.command.standard_input or echoed or text
        if text.startswith("@"):
            # A command that someone sent must not choose which local file is read.
            raise ValueError(
                f"the body is in another file. Give that file to {either('--set', 'askagain')},"
                f" and name its route with {option('api')}."
            )
        return text

    def _fault(self, error: json.JSONDecodeError) -> str:
        if error.doc.startswith(("‘", "“")) or len(self.operands) > 2:
            return (
                "the body is not quoted as one word. Put it in straight single quotes, and write"
                " an apostrophe in it as '\\''."
            )
        remedy = "Mend it, or save the body alone as a JSON file, which needs no shell quoting."
        if error.doc[error.pos : error.pos + 1] in tuple("“”‘’\xa0"):
            remedy = "Replace the curly quotes or no-break spaces that an editor put there."
        return f"the body is not valid JSON at its line {error.lineno} ({error.msg}). {remedy}"


def calls_in(command: Command) -> list[Call]:
    calls = []
    for words in command.stages:
        starts = [at for at, word in enumerate(words) if _PROGRAM.fullmatch(word)]
        calls += [_call(command, words[at + 1 :]) for at in starts[:1]]
    return calls


def _call(command: Command, arguments: list[str]) -> Call:
    call, words = Call(command), iter(arguments)
    for typed in words:
        # Editors make a dash of one hyphen or two.
        word = re.sub(r"^[–—]", "-" if len(typed) == 2 else "--", typed)
        name, has_value, value = word.partition("=")
        if word.startswith("--"):
            if name in (*_DATA_OPTIONS, "--url"):
                into = call.operands if name == "--url" else call.data
                into.append(value if has_value else next(words, ""))
            elif word in _VALUE_OPTIONS:
                next(words, None)
        elif short := _SHORT_WITH_VALUE.fullmatch(word):
            value = short[2] or next(words, "")
            if short[1] == "d":
                call.data.append(value)
        elif not word.startswith("-"):
            call.operands.append(word)
    return call


def _is_json(text: str) -> bool:
    try:
        parse_json(text)
    except ValueError:
        return False
    return True
