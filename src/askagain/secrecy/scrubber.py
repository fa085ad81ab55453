"""The scrubber, which hides secrets in requests, responses, traces, imports and function values.

It replaces each secret with a placeholder that names an environment variable, such as `[hidden
$ASKAGAIN_API_KEY]`, and puts the value back when a request is sent.
"""

import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any
from urllib.parse import quote, quote_plus

from askagain.errors import InputError
from askagain.schema.base import Json, Model
from askagain.schema.formatting import listed
from askagain.schema.privacy import fields_to_scrub
from askagain.schema.response import Failure, Response, ToolCall
from askagain.schema.text import well_formed
from askagain.schema.tokens import Tokens
from askagain.secrecy import fields, names
from askagain.secrecy.placeholders import (
    OPENING,
    PERSON,
    PLACEHOLDER,
    placeholder,
    variable_for,
    without_user_ids,
)

Span = tuple[int, int, str]
"""Where a secret starts and ends in a text, and its placeholder."""

_LONGEST_MESSAGE = 400
# An answer that its token cap cuts may end with the start of a secret.
_SHORTEST_START = 12
# No figure rests on an error's words, so there a key is hidden by its shape too.
KEY_SHAPE = re.compile(r"\b(?:sk|gsk|hf|xai|gh[pous]|xox[bp])[-_][\w-]{16,}|(?<=Bearer )\S{16,}")
_URL = re.compile(r"\b[a-z][\w+]{,30}://[^\s'\"]+")


def fragments_with_spans_replaced(fragments: Sequence[str], spans: Sequence[Span]) -> list[str]:
    """Replace spans of the joined text, each in the fragment in which it starts."""
    characters = list("".join(fragments))
    for start, end, replacement in spans:
        characters[start:end] = [replacement] + [""] * (end - start - 1)
    ends = accumulate(map(len, fragments), initial=0)
    return ["".join(characters[start:end]) for start, end in pairwise(ends)]


def with_spans_hidden(tokens: Tokens, spans: Sequence[Span]) -> Tokens:
    """Make a secret's first token its placeholder, and the rest of its tokens empty.

    The alternatives there would spell it too, so they keep only their rank. So would the ids.
    """
    texts, tops = fragments_with_spans_replaced(tokens.text, spans), []
    for token, text, top in zip(tokens.text, texts, tokens.top, strict=True):
        ranked = [
            (text if other == token else f"[hidden choice {rank}]", logprob)
            for rank, (other, logprob) in enumerate(top, 1)
        ]
        tops.append(top if text == token else ranked)
    return Tokens(text=texts, logprob=tokens.logprob, top=tops)


class Scrubber:
    """Learns secrets, replaces them with placeholders, and puts them back.

    A secret keeps its first placeholder, whatever is learned later, and shares it with no other. So
    texts that were equal stay equal, those that differed still differ, and no figure moves.
    """

    def __init__(self) -> None:
        self._variables: dict[str, str] = {}
        """The variable for each spelling of a secret that is hidden anywhere in a text."""
        self._positional: dict[str, str] = {}
        """The variable for each spelling that is hidden only where it stands as a credential."""
        self._hidden_in_text: set[str] = set()
        self._private: set[str] = set()
        """The credentials, and any other values, that an error message must not repeat."""
        self._values: dict[str, str] = {}
        """The value of each variable."""
        self._found: dict[str, str] = {}
        """The values that were hidden or that a plan required, by variable. No other is sent."""
        self._named: dict[tuple[str, str], str] = {}
        self._uses: Counter[str] = Counter()

    @classmethod
    def of_environment(cls) -> "Scrubber":
        """Make a scrubber that knows the environment's secrets."""
        scrubber = cls()
        scrubber.learn_environment()
        return scrubber

    def learn_environment(self, *, words_too: bool = True) -> None:
        """Learn the environment's secrets. Without `words_too`, a plain word stays in prose."""
        for name, value in names.environment_secrets():
            if names.is_distinctive(value) and (words_too or not names.is_a_word(value)):
                self.learn(name, value)
            else:
                self._look_for(name, value, self._positional)

    def learn(self, name: str, value: str) -> None:
        """Learn a credential, which may begin with a scheme such as Bearer."""
        bare = names.without_scheme(value)
        self.learn_private(bare, *_spellings(value).values())
        if bare != value and not names.is_a_word(bare):
            self.learn(f"{name}_bare", bare)
        if names.is_distinctive(value):
            self._look_for(name, value, self._variables)
        elif value and not names.is_stock(value):
            self._look_for(name, value, self._positional)

    def hide_as(self, variable: str, text: str, *, anywhere: bool) -> None:
        """Give `text` the placeholder that it has in another run, so that the two compare equal."""
        self._values[variable] = text
        (self._variables if anywhere else self._positional)[text] = variable
        self._forget_patterns()

    def checksums(self) -> dict[str, str]:
        """Return the checksum of each secret that was hidden in a text, by its variable."""
        return {name: checksum_of(self._values[name]) for name in sorted(self._hidden_in_text)}

    def _look_for(self, name: str, value: str, variables: dict[str, str]) -> None:
        """Add each spelling of a secret to `variables`, under the variable that stands for it."""
        for way, spelling in _spellings(value).items():
            if spelling not in variables:
                known = self._positional.get(spelling) or self._variables.get(spelling)
                variables[spelling] = known or self._variable(f"{name}_{way}", spelling)
                self._forget_patterns()

    def learn_private(self, *values: str) -> None:
        """Learn values that are hidden in errors, and left alone in what a model wrote."""
        if new := set(values) - self._private - {""}:
            self._private |= new
            self._forget_patterns()

    def fields(self, body: Json) -> Json:
        """Return a request with placeholders in its credential fields, and learn their values."""
        return fields.with_fields_hidden(body, self._hide_field)

    def text(self, text: str) -> str:
        """Return the text, well formed, with each known secret replaced by its placeholder."""
        text = well_formed(text)
        return with_spans_replaced(text, self.spans(text))

    def without_keys(self, text: str, model_text: str) -> str:
        """Hide the secrets in a program's output, and whatever is shaped or named like a key.

        A value that is only named like a key stays if it is also in `model_text`.
        """
        text = KEY_SHAPE.sub("[hidden]", self.text(text))
        # Python prints a dictionary with single quotes.
        named = {value for _, value in names.secrets_within(text.replace("'", '"'))}
        keys = [
            value
            for value in named
            if names.is_distinctive(value)
            and value not in model_text
            and not value.startswith("[hidden")
        ]
        return _any_of(keys).sub("[hidden]", text)

    def message(self, text: str) -> str:
        """Return an error's text as one line that is safe to store and short enough to show."""
        text = " ".join(self.error_text(text[: 50 * _LONGEST_MESSAGE]).split())
        return text if len(text) <= _LONGEST_MESSAGE else text[:_LONGEST_MESSAGE] + "…"

    def error_text(self, text: str) -> str:
        """Hide secrets, hosts, URLs and whatever is shaped like a key, which errors often quote."""
        text = self._in_messages.sub("[hidden]", well_formed(text))
        credentials = [(start, end, "[hidden]") for start, end, _ in self._credential_spans(text)]
        return _URL.sub("[url]", KEY_SHAPE.sub("[hidden]", with_spans_replaced(text, credentials)))

    def clean(self, model: Model) -> None:
        """Scrub, in place, every field of a model that is not known to be plain."""
        for name in fields_to_scrub(type(model)):
            if (value := getattr(model, name)) and (clean := self.value(value)) is not value:
                setattr(model, name, clean)

    def value(self, value: Any) -> Any:
        """Scrub any value, and return it. JSON and tokens are copied; a model changes in place."""
        match value:
            case str():
                return self.text(value)
            case Failure():
                value.message = self.message(value.message)
                self.clean(value)
            case Tokens():
                spans = self.spans("".join(value.text))
                return with_spans_hidden(value, spans) if spans else value
            case Model():
                self.clean(value)
            case list() | tuple():
                return type(value)(map(self.value, value))
            case dict():
                return {self.value(key): self.value(item) for key, item in value.items()}
        return value

    def require(self, stored: str) -> None:
        """Take from the environment each secret that a stored plan names."""
        missing = []
        for variable in dict.fromkeys(PLACEHOLDER.findall(stored)):
            if variable in self._found:
                continue
            if value := os.environ.get(variable):
                self._found[variable] = value
                self._learn_field(variable, value)
            elif not PERSON.fullmatch(placeholder(variable)):
                missing.append(variable)
        if missing:
            raise InputError(
                "The requests hold secrets, which no file stores. Export each one's value, in:"
                f" {listed(missing)}."
            )

    def revealed(self, text: str, spell: Callable[[str], str] = str) -> str:
        """Put back the secrets that may be sent, each written as `spell` gives it."""
        if OPENING not in text:
            return text
        return PLACEHOLDER.sub(lambda match: spell(self._found.get(match[1], match[0])), text)

    def as_sent(self, body: Json) -> bytes:
        """Serialise a request as JSON, with the secrets back in it."""
        text = json.dumps(body, separators=(",", ":"))
        if OPENING in text:
            body = without_user_ids(body, lambda hidden: self.revealed(hidden) != hidden)
            text = self.revealed(json.dumps(body, separators=(",", ":")), _in_json)
        return text.encode()

    def with_secrets_restored(self, response: Response) -> Response:
        """Return the response with its secrets put back, for the user's own code to read."""
        if OPENING not in response.reasoning + response.text:
            return response

        plain = self.unhidden
        calls = (
            ToolCall(name=call.name, arguments=plain(call.arguments))
            for call in response.tool_calls
        )
        texts = {"content": plain(response.content), "reasoning": plain(response.reasoning)}
        return response.model_copy(update=texts | {"tool_calls": tuple(calls)})

    def unhidden(self, text: str) -> str:
        """Put back every secret whose value is known, for the user's own code to read."""
        return PLACEHOLDER.sub(lambda match: self._values.get(match[1], match[0]), text)

    def _hide_field(self, name: str, value: str) -> str:
        """Learn a field's secret, and return its placeholder.

        The placeholder is named for the field alone, so that two runs of one prompt still match.
        """
        variable = self._variable(name, value)
        self._learn_field(variable, value)
        return self._placeholder(variable)

    def _learn_field(self, variable: str, value: str) -> None:
        """Learn a field's value and the secrets within it. A user id is hidden only in errors."""
        if PERSON.fullmatch(placeholder(variable)):
            self.learn_private(value)
            return
        for name, secret in [("", value), *names.secrets_within(value)]:
            self.learn(f"{variable}_{name}", secret)

    def _placeholder(self, variable: str) -> str:
        """Return a variable's placeholder, and allow its value to be put back in requests."""
        self._found.setdefault(variable, self._values[variable])
        return placeholder(variable)

    def _variable(self, name: str, value: str) -> str:
        """Return the variable for a secret, numbered if another value already has its name."""
        first = variable_for(name)
        if (first, value) not in self._named:
            variable = first
            while self._values.setdefault(variable, value) != value:
                self._uses[first] += 1
                variable = f"{first}_{self._uses[first] + 1}"
            self._named[first, value] = variable
        return self._named[first, value]

    def spans(self, text: str) -> list[Span]:
        """Find the secrets in a text, in order, each with the placeholder that replaces it."""
        found = self._secret_spans(text)
        found += [
            (start, end, variable)
            for start, end, variable in self._credential_spans(text)
            if not any(
                start < other_end and other_start < end for other_start, other_end, _ in found
            )
        ]
        self._hidden_in_text.update(variable for _, _, variable in found)
        return sorted((start, end, self._placeholder(variable)) for start, end, variable in found)

    def _credential_spans(self, text: str) -> list[Span]:
        """Find the positional secrets that stand as a credential, each with its variable."""
        return [
            (*match.span(), self._positional[match[0]])
            for match in (self._in_positions.finditer(text) if self._positional else ())
            if names.is_in_a_credentials_position(text, *match.span())
        ]

    def _secret_spans(self, text: str) -> list[Span]:
        """Find the secrets that are hidden anywhere, including one cut off by the text's end."""
        if not self._variables or not self._starts.search(text):
            return []
        spans = [(*m.span(), self._variables[m[0]]) for m in self._in_text.finditer(text)]
        for match in self._starts.finditer(text, spans[-1][1] if spans else 0):
            rest = text[match.start() :]
            if whole := next(
                (secret for secret in self._variables if secret.startswith(rest)), None
            ):
                variable = self._variable(f"{self._variables[whole]}_first_{len(rest)}", rest)
                return [*spans, (match.start(), len(text), variable)]
        return spans

    @cached_property
    def _in_text(self) -> re.Pattern[str]:
        return _any_of(self._variables)

    @cached_property
    def _in_positions(self) -> re.Pattern[str]:
        return _any_of(self._positional)

    @cached_property
    def _starts(self) -> re.Pattern[str]:
        return _any_of(map(_start_of, self._variables))

    @cached_property
    def _in_messages(self) -> re.Pattern[str]:
        return _any_of(self._private)

    def _forget_patterns(self) -> None:
        for name in ("_in_text", "_in_positions", "_starts", "_in_messages"):
            vars(self).pop(name, None)


def checksum_of(secret: str) -> str:
    """Return one byte of the secret's digest: enough to tell two apart, too little to guess it."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()[:2]


def with_spans_replaced(text: str, spans: Iterable[Span]) -> str:
    """Replace spans of a text, which must be in order and must not overlap."""
    pieces, position = [], 0
    for start, end, replacement in spans:
        pieces += [text[position:start], replacement]
        position = end
    return "".join([*pieces, text[position:]])


def _start_of(secret: str) -> str:
    """Return the start of a secret by which it is recognised when it is cut off.

    How a URL or a document begins is no secret, so only all of one counts.
    """
    return secret if re.search(r"[\s:{]", secret) else secret[:_SHORTEST_START]


def _spellings(secret: str) -> dict[str, str]:
    """Return the ways in which a secret may be escaped or encoded, by the name of each."""
    return {
        "": secret,
        "in_json": _in_json(secret),
        "in_a_path": quote(secret, errors="replace"),
        "in_a_url": quote(secret, safe="", errors="replace"),
        "in_a_form": quote_plus(secret, errors="replace"),
        "escaped": secret.replace("/", "\\/"),
    }


def _in_json(text: str) -> str:
    return json.dumps(text)[1:-1]


def _any_of(secrets: Iterable[str]) -> re.Pattern[str]:
    """Compile a pattern for any of the secrets, longest first.

    A short one must be a whole word, or be joined to the `-p` that takes a password.
    """
    alternatives = [
        re.escape(secret)
        if len(secret) >= names.SHORTEST_IN_TEXT
        else rf"(?:(?<!\w)|(?<=\s-p)){re.escape(secret)}(?!\w)"
        for secret in sorted(secrets, key=len, reverse=True)
    ]
    return re.compile("|".join(alternatives) or "(?!)")
