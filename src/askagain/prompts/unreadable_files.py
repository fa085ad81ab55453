"""Refusing text files in formats that askagain does not read, such as YAML or source code.

Without these checks, each line of such a file would be sent as a prompt. Each error names the kind
of file and a remedy.
"""

import ast
import re
import textwrap
import tomllib
import warnings
from itertools import pairwise

from askagain.errors import InputError
from askagain.files import recordings
from askagain.files.text import Source, with_plain_breaks
from askagain.option_names import format_at, option_with_value

_CODE_SUFFIXES = ".py .ipynb .js .mjs .ts .go .rs .java .kt .rb .php .cs .c .cpp .sh .ps1".split()
_KIND_BY_SUFFIX = {".yaml": "YAML", ".yml": "YAML", ".toml": "TOML", ".xml": "XML", ".html": "HTML"}
_KIND_BY_SUFFIX |= dict.fromkeys(_CODE_SUFFIXES, "source code")
_MAX_PARSED_CHARACTERS = 100_000

KEY_HEADER = re.compile(
    r"""(?i)(?:authorization|api-key)["']?\s*[:=]\s*["']?(?:bearer +)?"""
    r"(?=[\w./+-]*\d|sk-)[\w./+-]{8}"
)

_POWERSHELL = re.compile(r"(?m)^\s*(?:\$\w+ = )?\(?Invoke-(?:WebRequest|RestMethod) +[-\"'$]")
_HTTP = re.compile(r"POST \S*/\S+(?: HTTP/[\d.]+)?$")
_BODY = re.compile(r"""(?m)^\s*(?:\{.*)?["']messages["']\s*:\s*\[(?:.*[}\],])?\s*$""")
_WRAPPED_BODY = "a request body inside other text"
_REMEDIES = {
    "source code": "`askagain trace` runs a program and records its requests. Or save the request"
    " it sends as a JSON body or a curl command.",
    "a PowerShell command": "Save its body as a JSON file, or copy the request as cURL.",
    "an HTTP request": "Save its body alone as a JSON file.",
    _WRAPPED_BODY: "Save the body alone, as JSON with double quotes.",
}
_DEFAULT_REMEDY = (
    "Save the prompts as JSON, JSON Lines, CSV, TSV, a curl command, or text with one a line."
)
_FIRST_BODY_PATHS = {
    recordings.HAR: "log.entries.0.request.postData.text",
    recordings.JSON_CASSETTE: "interactions.0.request.body",
}
_YAML_KEY = re.compile(r"(?:- +)?[\w.-]+:(?: |$)")
_YAML_LINE = re.compile(rf"{_YAML_KEY.pattern}|- |\s")
_CLOSING_LINE = re.compile(r"\s*[)\]}]+[;,]?$")
_CODE_LINE = re.compile(r".*[{(\[,;)\]}]$|\s*(?://|import\b)")
_SDK_CALL = re.compile(r"\s*(?:(?:const|let|var) )?(?:\w+ = )?(?:await )?[\w.]+\(.*\bmodel\b.*\);$")


def refuse_recording(source: Source) -> None:
    """Raise InputError if the file is a recording of HTTP traffic, such as a HAR file."""
    if not (kind := recordings.recording_kind(source)):
        return
    remedy = "Save a request's body as a JSON file"
    if path := _FIRST_BODY_PATHS.get(kind):
        remedy += f", or take the first with {option_with_value('column', path)}"
    raise InputError(f"{source.name} is {kind}, a recording of HTTP traffic. {remedy}.")


def refuse_by_name(source: Source) -> None:
    """Raise InputError if the file's suffix shows a format that is not read."""
    _refuse(source, _KIND_BY_SUFFIX.get(source.suffix))


def refuse_by_content(source: Source) -> None:
    """Raise InputError if the text looks like markup, configuration, code or a wrapped request."""
    text = with_plain_breaks(source.text[:_MAX_PARSED_CHARACTERS])
    unfenced = textwrap.dedent(re.sub(r"(?m)^(?:```.*$|>>> |\.\.\. )", "", text)).strip()
    lines = [line.rstrip() for line in unfenced.split("\n") if line.strip()]
    lines = [line for line in lines if not line.lstrip().startswith("#") and line != "---"]
    if not lines:
        return
    kinds = {
        "XML": unfenced.startswith("<?xml "),
        "HTML": unfenced[:14].lower() == "<!doctype html",
        "TOML": _is_toml(unfenced),
        "YAML": _is_yaml(lines),
        "a PowerShell command": _POWERSHELL.search(unfenced),
        "an HTTP request": _HTTP.match(lines[0]),
        "source code": unfenced[0] != "{" and (_is_python(unfenced) or _is_other_code(lines)),
        _WRAPPED_BODY: _BODY.search(unfenced),
    }
    _refuse(source, next((kind for kind, is_match in kinds.items() if is_match), None))


def refuse_keys(source: Source) -> None:
    """Raise InputError if the text holds a header with an API key.

    A prompt is sent and stored, so a pasted header must not become one.
    """
    if header := KEY_HEADER.search(source.text):
        raise source.error(
            source.text.count("\n", 0, header.start()) + 1,
            "this holds a key, and would be sent and stored as a prompt. Save the request's body"
            f" alone as a JSON file, or pass {format_at('text')} if each line really is a prompt.",
        )


def _refuse(source: Source, kind: str | None) -> None:
    """Raise the InputError for this kind of file, unless `kind` is None."""
    if kind is None:
        return
    remedy = _REMEDIES.get(kind, _DEFAULT_REMEDY)
    raise InputError(
        f"{source.name} is {kind}, which askagain does not read. {remedy} If each line really is a"
        f" prompt, pass {format_at('text')}."
    )


def _is_toml(text: str) -> bool:
    """Tell whether the text is TOML with a string, list or table that is not empty.

    `x = 5` is TOML too, but is more likely arithmetic.
    """
    try:
        return any(
            isinstance(value, str | list | dict) and value for value in tomllib.loads(text).values()
        )
    except (ValueError, RecursionError):
        return False


def _is_yaml(lines: list[str]) -> bool:
    """Tell whether the lines are YAML with nesting or with the fields of a request.

    It takes one of those, since `Translate: hello` is YAML too.
    """
    if lines[0][0].isupper():
        # A heading above a list.
        return False
    if not (_YAML_KEY.match(lines[0]) and all(map(_YAML_LINE.match, lines))):
        return False
    is_nested = any(
        (above.endswith((":", ": |", ": >", ": |-")) and below.startswith((" ", "- ")))
        or (below.startswith(" ") and _YAML_KEY.match(below.lstrip()))
        for above, below in pairwise(lines)
    )
    fields = [line for line in lines if re.match(r"(model|messages|prompt): |- prompt: ", line)]
    return is_nested or len(fields) > 1


def _is_python(text: str) -> bool:
    """Tell whether the text is Python code, and not merely something that parses as Python.

    A word or a sum alone parses too, and so may a line that asks about a call. So it takes a
    `model=` argument, an import among other statements, or a statement over several lines.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    if any(isinstance(node, ast.keyword) and node.arg == "model" for node in ast.walk(module)):
        return True
    return any(
        (isinstance(statement, ast.Import | ast.ImportFrom) and len(module.body) > 1)
        or statement.end_lineno != statement.lineno
        for statement in module.body
    )


def _is_other_code(lines: list[str]) -> bool:
    """Tell whether most lines look like code, and one is an SDK call or only closing brackets.

    No prompt is only a closing bracket.
    """
    is_call = any(_CLOSING_LINE.match(line) or _SDK_CALL.match(line[:2000]) for line in lines)
    return is_call and 2 * sum(bool(_CODE_LINE.match(line)) for line in lines) > len(lines)
