"""Reading one shell command into words. Nothing is run, and nothing is expanded."""

import codecs
import re
from dataclasses import dataclass, field

UNKNOWN = "\U0010fffd"
"""Stands where the shell would put a variable's value or a command's output."""

# Text that was copied from a page may have lost its line breaks, or its backslashes.
_GAP = re.compile(r"[^\S\n]+|[\\^`][^\S\n]*\n+|\\[^\S\n]+(?=-)|\n(?=[^\S\n]*--?[A-Za-z])")
_CONTINUATION = re.compile(r"\\[^\S\n]*\n")
_OPERATOR = re.compile(r"(?:\|\|?|&&)\s*|[;&)`]")
_REDIRECTION = re.compile(r"\d?>>?&?|&>|<<<|<(?!<)")
_DOCUMENT = r"""<<-?[ \t]*(?P<quote>['"\\]?)(?P<end>[\w-]+)['"]?"""
_DOCUMENT_START = re.compile(_DOCUMENT)
_SUBSTITUTED_DOCUMENT = re.compile(
    rf'"?\$\(\s*cat\s*{_DOCUMENT}[ \t]*\n(?P<text>.*?)\n[ \t]*(?P=end)\s*\)"?', re.DOTALL
)
# `$1` counts only as a whole value, since `$5` in a sentence is a price.
_VARIABLE = r"\$(?:[A-Za-z_]\w*|\{[^{}\n]*\}|\([^()\n]*\))|`[^`\n]+`|(?<=\x22)\$\d(?=\\?\x22)"
_PIECE = re.compile(
    r"""(?P<argument>"\$\d"|\$\d)"""
    r"|'(?P<single>[^']*+)'"
    r"|\$'(?P<ansi>(?:[^'\\]|\\.)*+)'"
    r'|"(?P<double>(?:[^"\\]|\\.)*+)"'
    r"|\\(?P<escaped>[^\n])"
    rf"|(?P<variable>(?=\$)(?:{_VARIABLE}))"
    r"""|(?P<bare>[^\s'"\\$|&;<>)`]++|\$)""",
    re.DOTALL,
)
_ANSI_ESCAPES = re.compile(
    r"""(?:\\(?:x[0-9a-fA-F]{2}|[0-3][0-7]{2}))+|\\(u[0-9a-fA-F]{4}|[\\'"nrt])"""
)


@dataclass
class Command:
    stages: list[list[str]] = field(default_factory=lambda: [[]])
    """The words of each program in a pipeline or a list."""
    inputs: dict[int, str] = field(default_factory=dict)
    """By stage: its here-document or here-string."""
    end: int = 0
    """Where it ends in the text."""

    def input_of(self, stage: int) -> str | None:
        """None where only running a program would tell."""
        if stage in self.inputs or stage == 0:
            return self.inputs.get(stage)
        match self.stages[stage - 1]:
            case ["echo", text] | ["echo", "-n", text]:
                return text
            case ["cat"] | ["cat", "-"]:
                return self.input_of(stage - 1)
        return None


def read_command(text: str, position: int, *, expands: bool = True) -> Command:
    """The command that starts there. Raises ValueError with the cause and the remedy."""
    command, documents, redirection = Command(), {}, None
    while position < len(text):
        if match := _GAP.match(text, position):
            position = match.end()
        elif text[position] == "\n":
            break
        elif text[position] == "#":
            position = _end_of_line(text, position)
        elif match := _DOCUMENT_START.match(text, position):
            documents[len(command.stages) - 1], position = match, match.end()
        elif match := _REDIRECTION.match(text, position):
            redirection, position = match[0], match.end()
        elif match := _OPERATOR.match(text, position):
            command.stages.append([])
            position = match.end()
        else:
            word, position = _word(text, position, expands=expands)
            if redirection is None:
                command.stages[-1].append(word)
            elif redirection == "<<<":
                command.inputs[len(command.stages) - 1] = word
            redirection = None
    for stage, document in documents.items():
        last = re.compile(rf"\n[ \t]*{document['end']}[ \t]*$", re.MULTILINE).search(text, position)
        if last is None:
            raise ValueError(f"the here-document does not end. Add the line {document['end']}.")
        command.inputs[stage] = _document(text[position + 1 : last.start()], document["quote"])
        position = last.end()
    command.end = position
    return command


def in_bash_form(text: str) -> tuple[str, bool]:
    """Text for cmd.exe or PowerShell, or from a quotation, as for bash; and whether $ expands."""
    if re.search(r"\n>[ \t]*[-\"{]", text):
        text = re.sub(r"(?m)^> ?", "", text)
    if re.search(r"curl\.exe | `\n", text):
        # PowerShell doubles an apostrophe.
        text = re.sub(r"(?<=\w)''(?=\w)", r"'\\''", text)
    has_carets = re.search(r'(?:curl(?:\.exe)?|\s--?[\w-]+) \^"', text)
    if not has_carets and " ^\n" not in text:
        return text, True
    text = re.sub(r"(?<!\^)%[A-Za-z_]\w*%", UNKNOWN, text)
    return re.sub(r"\^(.)", r"\1", text.replace("^\n\n", "\n")) if has_carets else text, False


def _word(text: str, position: int, *, expands: bool) -> tuple[str, int]:
    pieces = []
    while True:
        if match := _SUBSTITUTED_DOCUMENT.match(text, position):
            pieces.append(_document(match["text"], match["quote"]))
        elif not _CONTINUATION.match(text, position) and (match := _PIECE.match(text, position)):
            pieces.append(_unquoted(match, expands=expands))
        else:
            break
        position = match.end()
    if not pieces or text.startswith(("'", '"'), position):
        raise ValueError(
            "a quote is not closed. Inside single quotes, write an apostrophe as '\\''."
        )
    return "".join(pieces), position


def _unquoted(piece: re.Match[str], *, expands: bool) -> str:
    kind = str(piece.lastgroup)
    if kind == "double":
        return (
            _expanded(piece[kind], '$`"\\') if expands else re.sub(r'\\(["\\])', r"\1", piece[kind])
        )
    if kind == "ansi":
        return _ANSI_ESCAPES.sub(_ansi_character, piece[kind])
    return UNKNOWN if kind in ("variable", "argument") else piece[kind]


def _document(text: str, quote: str) -> str:
    return text if quote else _expanded(text, "$`\\")


def _expanded(text: str, escapable: str) -> str:
    pattern = rf"\\(?:\n|(?P<kept>[{re.escape(escapable)}]))|(?P<variable>{_VARIABLE})"
    return re.sub(
        pattern, lambda found: UNKNOWN if found["variable"] else found["kept"] or "", text
    )


def _ansi_character(escape: re.Match[str]) -> str:
    """A run of bytes is UTF-8 to a shell. Firefox means one character by each."""
    characters = codecs.decode(escape[0], "unicode_escape")
    try:
        return characters if escape[1] else characters.encode("latin-1").decode()
    except UnicodeError:
        return characters


def _end_of_line(text: str, position: int) -> int:
    end = text.find("\n", position)
    return len(text) if end < 0 else end
