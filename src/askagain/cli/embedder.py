"""The flags of `report` and `verify` that choose an embedder."""

from typing import Any

from typer.core import TyperOption

from askagain.cli.arguments import Flags
from askagain.cli.command import Command
from askagain.cli.options import own_option
from askagain.endpoint.target import Endpoint
from askagain.errors import InputError

SIMILARITY = "Similarity"
EMBEDDER_OPTIONS = (
    own_option(
        "embedder",
        SIMILARITY,
        "For cosine similarity: a hub name, a folder or an embeddings URL. Alone, it is"
        " Xenova/all-MiniLM-L6-v2.",
        "[EMBEDDER]",
    ),
    own_option("embedder_model", SIMILARITY, "The model at an embeddings URL.", "MODEL"),
    own_option(
        "embedder_api_key_env",
        SIMILARITY,
        "The variable with that URL's key. By default none is sent.",
        "VAR",
    ),
)


class CommandWithEmbedder(Command):
    """A command whose --embedder option may be given without a value."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Give a bare --embedder a value, since Typer has no option whose value is optional."""
        options = [parameter for parameter in self.params if isinstance(parameter, TyperOption)]
        with_value = {flag for option in options if not option.is_flag for flag in option.opts}
        words, rest = [], list(args)
        while rest and rest[0] != "--":
            word = rest.pop(0)
            words.append(word)
            if word == "--embedder" and (not rest or _is_a_flag(rest[0])):
                words.append("default")
            elif word in with_value and rest:
                words.append(rest.pop(0))
        return super().parse_args(ctx, words + rest)


def embedder_from(flags: Flags) -> str | Endpoint | None:
    """Return the embedder that the flags choose: a local model's name, an endpoint or None."""
    embedder: str | None = flags["embedder"]
    model, api_key_env = flags["embedder_model"], flags["embedder_api_key_env"]
    if embedder and "://" in embedder:
        return Endpoint(embedder, model, api_key_env=api_key_env)
    if model or api_key_env:
        raise InputError(
            "--embedder-model and --embedder-api-key-env need an --embedder that starts with"
            " http:// or https://."
        )
    return embedder


def _is_a_flag(word: str) -> bool:
    return word.startswith("-") and word != "-"
