"""Reading one shell command into words. Nothing is run, and nothing is expanded."""

import codecs
import re
from dataclasses import dataclass, field

UNKNOWN = "\U0010fffd"
"""A placeholder for where the shell would put a variable's value or a command's output."""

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
    """One shell command, split into stages: the programs of a pipeline or a list."""

    stages: list[list[str]] = field(default_factory=lambda: [[]])
    """The words of each program in a pipeline or a list."""
    inputs: dict[int, str] = field(default_factory=dict)
    """The here-document or here-string of each stage that has one, by the stage's index."""
    end: int = 0
    """The position in the text at which the command ends."""

    def input_of(self, stage: int) -> str | None:
        """Return a stage's standard input, or None if only running a program would tell."""
        if stage in self.inputs or stage == 0:
            return self.inputs.get(stage)
        match self.stages[stage - 1]:
            case ["echo", text] | ["echo", "-n", text]:
                return text
            case ["cat"] | ["cat", "-"]:
                return self.input_of(stage - 1)
        return None


def read_command(text: str, position: int, *, expands: bool = True) -> Command:
    """Read the command that starts at `position`.

    `expands` says whether `$` and backticks are special inside double quotes. Raise ValueError with
    the cause and the remedy if a quote or a here-document is not closed.
    """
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
            word, position = _read_word(text, position, expands=expands)
            if redirection is None:
                command.stages[-1].append(word)
            elif redirection == "<<<":
                command.inputs[len(command.stages) - 1] = word
            redirection = None
    for stage, document in documents.items():
        last = re.compile(rf"\n[ \t]*{document['end']}[ \t]*$", re.MULTILINE).search(text, position)
        if last is None:
            raise ValueError(f"the here-document does not end. Add the line {document['end']}.")
        command.inputs[stage] = _here_document_text(
            text[position + 1 : last.start()], document["quote"]
        )
        position = last.end()
    command.end = position
    return command


def in_bash_form(text: str) -> tuple[str, bool]:
    """Rewrite text for cmd.exe or PowerShell, or from a `>` quotation, as bash would take it.

    Return the text, and whether `$` expands in it.
    """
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


def _read_word(text: str, position: int, *, expands: bool) -> tuple[str, int]:
    """Read one word, and return it without its quoting and with the position after it."""
    pieces = []
    while True:
        if match := _SUBSTITUTED_DOCUMENT.match(text, position):
            pieces.append(_here_document_text(match["text"], match["quote"]))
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
    """Return the text of one piece of a word, with UNKNOWN for a variable or an argument."""
    kind = str(piece.lastgroup)
    if kind == "double":
        return (
            _expanded(piece[kind], '$`"\\') if expands else re.sub(r'\\(["\\])', r"\1", piece[kind])
        )
    if kind == "ansi":
        return _ANSI_ESCAPES.sub(_ansi_character, piece[kind])
    return UNKNOWN if kind in ("variable", "argument") else piece[kind]


def _here_document_text(text: str, quote: str) -> str:
    """Return a here-document's text, which is literal only if its delimiter was quoted."""
    return text if quote else _expanded(text, "$`\\")


def _expanded(text: str, escapable: str) -> str:
    """Resolve backslash escapes, and put UNKNOWN in place of variables and commands."""
    pattern = rf"\\(?:\n|(?P<kept>[{re.escape(escapable)}]))|(?P<variable>{_VARIABLE})"
    return re.sub(
        pattern, lambda found: UNKNOWN if found["variable"] else found["kept"] or "", text
    )


def _ansi_character(escape: re.Match[str]) -> str:
    """Decode one escape, or a run of byte escapes, from a `$'...'` string.

    A shell reads a run of bytes as UTF-8, but Firefox means one character by each byte. So bytes
    that are not valid UTF-8 are read as Firefox means them.
    """
    characters = codecs.decode(escape[0], "unicode_escape")
    try:
        return characters if escape[1] else characters.encode("latin-1").decode()
    except UnicodeError:
        return characters


def _end_of_line(text: str, position: int) -> int:
    end = text.find("\n", position)
    return len(text) if end < 0 else end
