"""The options that several commands share."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer


def option(panel: str | None, help_text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=help_text, rich_help_panel=panel, **more)


ENDPOINT, PROMPTS, SCHEDULE = "Endpoint", "Prompts", "Schedule"
REQUEST, FILES, LIMITS = "Request", "Run file", "Limits"

BaseUrl = Annotated[
    str | None,
    option(
        ENDPOINT,
        "The server, such as localhost:8080. Falls back to OPENAI_BASE_URL.",
        metavar="URL",
    ),
]
Model = Annotated[str | None, option(ENDPOINT, "Needed only when the server has several.")]
Api = Annotated[
    Literal["chat", "completions", "ollama"],
    option(ENDPOINT, "Chat completions, legacy completions, or Ollama's /api/chat."),
]
ApiKeyEnv = Annotated[
    str, option(ENDPOINT, "The environment variable that holds the key.", metavar="VAR")
]
Header = Annotated[
    list[str] | None, option(ENDPOINT, "Send 'Name: value'. Never stored. Repeatable.")
]
CaBundle = Annotated[Path | None, option(ENDPOINT, "Trust the certificates in this PEM file.")]

Set = Annotated[
    str | None,
    option(
        PROMPTS, "A built-in set, a file, or - for standard input.", "--set", metavar="NAME_OR_FILE"
    ),
]
Prompt = Annotated[list[str] | None, option(PROMPTS, "One prompt, in place of a set. Repeatable.")]
System = Annotated[str | None, option(PROMPTS, "The system message of every prompt.")]
Limit = Annotated[int | None, option(PROMPTS, "Take a seeded sample of this many prompts.")]
Column = Annotated[str | None, option(PROMPTS, "The column or key that holds the prompts.")]
Format = Annotated[
    Literal["json", "csv", "text"] | None,
    option(PROMPTS, "The file's format, where its content misleads.", "--format"),
]
Encoding = Annotated[
    str | None, option(PROMPTS, "The file's encoding, if not UTF-8, UTF-16 or Windows-1252.")
]

Temperature = Annotated[
    str | None,
    option(
        REQUEST,
        "0 unless a body sets it; none omits the field. In run, a list makes a grid.",
        metavar="T",
    ),
]
Seed = Annotated[
    str | None,
    option(REQUEST, "The sampling seed, or none. In run, a list makes a grid.", metavar="S"),
]
MaxTokens = Annotated[
    str | None,
    option(
        REQUEST,
        "The token cap; none omits it. By default the body's, the set's, or 256 (32 in diagnose).",
        metavar="T",
    ),
]
TopP = Annotated[float | None, option(REQUEST, "Sent only if given.")]
TopK = Annotated[int | None, option(REQUEST, "Sent only if given.")]
MinP = Annotated[float | None, option(REQUEST, "Sent only if given.")]
NumCtx = Annotated[int | None, option(REQUEST, "The context size, with --api ollama.")]
Stream = Annotated[
    bool | None, option(REQUEST, "On unless a body turns it off.", "--stream/--no-stream")
]
Logprobs = Annotated[
    bool | None,
    option(
        REQUEST,
        "Ask for the top two. On, except with whole request bodies.",
        "--logprobs/--no-logprobs",
    ),
]
ExtraBody = Annotated[
    str | None, option(REQUEST, "Fields to set in every request; null removes one.", metavar="JSON")
]

Out = Annotated[Path, option(FILES, "Where the run file goes.")]
Resume = Annotated[bool, option(FILES, "Send only what has no recorded result.", "--resume")]
Force = Annotated[bool, option(FILES, "Replace an existing file.", "--force")]
DryRun = Annotated[
    bool,
    option(
        FILES, "Print the requests and the most that they can cost. Contacts nothing.", "--dry-run"
    ),
]
RecordBaseUrl = Annotated[
    bool, option(FILES, "Store the URL, less credentials and query.", "--record-base-url")
]
ShuffleSeed = Annotated[
    int, option(SCHEDULE, "Seeds the order of requests and the --limit sample.")
]

MaxRps = Annotated[
    float | None, option(LIMITS, "Start at most this many requests a second, filler included.")
]
MaxTotalTokens = Annotated[
    int | None, option(LIMITS, "Stop, resumably, before spending more tokens than this.")
]
ConnectTimeout = Annotated[float, option(LIMITS, "Seconds to connect.")]
FirstByteTimeout = Annotated[
    float, option(LIMITS, "Seconds until a response begins, queueing included.")
]
IdleTimeout = Annotated[float, option(LIMITS, "Seconds of silence within a response.")]
Timeout = Annotated[float, option(LIMITS, "Seconds for a whole request.")]
MaxResponseMib = Annotated[float, option(LIMITS, "A larger response is unscorable.")]

RunFile = Annotated[Path, typer.Argument(metavar="RUN", help="A run file or a journal.")]
Outcome = Annotated[
    str | None,
    option(
        None,
        "tool_call, tool_calls, number, choice, json, json:PATH, regex:PATTERN or none.",
        metavar="NAME",
    ),
]
Grader = Annotated[Path | None, option(None, "A Python file that defines outcome(response).")]
Arm = Annotated[str | None, option(None, "Use this arm in place of the headline arm.")]
Embedder = Annotated[
    str | None,
    option(
        None,
        "For cosine similarity: a hub name, a folder or an embeddings URL. Alone, it is"
        " Xenova/all-MiniLM-L6-v2.",
    ),
]
EmbedderModel = Annotated[str | None, option(None, "The model at an embeddings URL.")]
EmbedderApiKeyEnv = Annotated[
    str | None,
    option(None, "The variable with that URL's key. By default none is sent.", metavar="VAR"),
]
