"""The path and body of a curl command. Its host and headers are never kept or quoted."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from askagain.dialects import api_at
from askagain.files.records import parse_json
from askagain.files.shell import UNKNOWN, Command
from askagain.option_names import either, option
from askagain.prompts.curl_options import options_in
from askagain.schema.base import Json

_PROGRAM = re.compile(r"(?:\S*/)?curl(?:\.exe)?", re.IGNORECASE)
_FORM_OPTIONS = ("data-urlencode", "form", "form-string")
_DATA_OPTIONS = ("data", "data-ascii", "data-binary", "data-raw", "json", *_FORM_OPTIONS)
_MODEL_FIELD = re.compile('"(model|messages|prompt|input|inputs|contents|sampling_params)"')
_UNKNOWN_VALUE = (
    "the body holds a shell variable or a command, and nothing is run. Write its value in its"
    " place."
)


@dataclass
class CurlOptions:
    standard_input: str | None
    operands: list[str] = field(default_factory=list)
    """The URL, and any other word that belongs to no option."""
    data: list[tuple[str, str]] = field(default_factory=list)
    """Each option that adds to the body, and its value."""

    @property
    def path(self) -> str:
        urls = [each for each in self.operands if re.match(rf"\w+://|{UNKNOWN}", each)]
        paths = [re.sub(r"(?s)^(\w+://)?[^/]*|[?#].*", "", url) for url in urls or self.operands]
        path = next((each for each in paths if api_at(each)), paths[0] if paths else "")
        return "" if path.endswith(UNKNOWN) else path

    @property
    def is_for_a_model(self) -> bool:
        is_known = api_at(self.path) or self.path.endswith("/generate")
        return bool(is_known or any(_MODEL_FIELD.search(value) for _, value in self.data))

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
        text = ""
        for name, value in self.data:
            joint = "&" if text and name != "json" else ""
            text += joint + self._piece(name, value)
        return text

    def _piece(self, name: str, value: str) -> str:
        if name in _FORM_OPTIONS:
            raise ValueError(f"--{name} sends a form, and a model takes JSON. Give it with -d.")
        if name == "data-raw" or not value.startswith("@"):
            return value
        if value != "@-" or self.standard_input is None:
            # A command that someone sent must not choose which local file is read.
            raise ValueError(
                "the body is in another file, or comes from a program. Give it as a file to"
                f" {either('--set', 'askagain')}, and name its route with {option('api')}."
            )
        if name in ("data", "data-ascii"):
            return re.sub(r"[\r\n]", "", self.standard_input)
        return self.standard_input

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


def calls_in(command: Command) -> Iterator[CurlOptions]:
    """Those that send a body."""
    for stage, words in enumerate(command.stages):
        starts = [at for at, word in enumerate(words) if _PROGRAM.fullmatch(word)]
        if starts:
            calls = _calls(words[starts[0] + 1 :], command.input_of(stage))
            yield from (call for call in calls if call.data)


def _calls(arguments: list[str], standard_input: str | None) -> list[CurlOptions]:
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
