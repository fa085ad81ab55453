"""What to do about each way in which a check can fail, on each engine.

askagain cannot see a server's command line. So advice names a flag to remove only as a thing to
look for, unless the fault itself shows that the flag is there.
"""

from typing import NamedTuple

from askagain.engines.catalogue import LLAMA_CPP, OLLAMA
from askagain.schema.checks import FaultKind
from askagain.schema.run import Server

_MIN_CONTEXT = 4096
_REPORT = "If nothing helps, report it with issue.md and repro.py."


class Advice(NamedTuple):
    """What to do, and the launch setting that does it, if one is sure to."""

    text: str
    setting: str | None = None


_OWN_TEMPLATE = "Give the server this model's own chat template."
_LLAMA_TEMPLATE = (
    "Start llama-server with --jinja, so that it uses the template in the model's file. If you pass"
    " --chat-template, leave it out. If the file has none, give one with --chat-template-file."
)
_OLLAMA_TEMPLATE = (
    "Put the model's chat template in its Modelfile as TEMPLATE, and run “ollama create” again."
    " “ollama show --template” prints the one in use."
)
_END_OF_TURN = (
    "The template or the list of end tokens is not this model's. Use the model's own, and until"
    " then send its end-of-turn marker in “stop”."
)
_TOOL_PARSER = f"The server's tool-call parser does not fit this model or this output. {_REPORT}"
_REASONING_PARSER = (
    f"The server's reasoning parser does not fit this model or this request. {_REPORT}"
)
_SEE_THE_LOG = (
    "See what the server's log has at those requests, and report it with issue.md and repro.py."
)
_WRONG_NUMBERS = (
    "The model is computed wrongly, or its file is damaged. Check the file's checksum, and try one"
    f" GPU, another backend or an earlier build. {_REPORT}"
)

_GENERAL: dict[FaultKind, Advice] = {
    "no_template": Advice(_OWN_TEMPLATE),
    "text_dropped": Advice(_OWN_TEMPLATE),
    "one_answer": Advice(
        "Read that answer, since it may be an error sent as an answer. If it is not, the chat"
        " template drops the prompt: give the server this model's own."
    ),
    "prompt_cut": Advice("Give the server a context of {tokens} tokens or more, or send less."),
    "context_shift": Advice(
        "Give the server a context of {tokens} tokens or more, or lower the token cap."
    ),
    "answer_cut": Advice("Give the server a context of {tokens} tokens or more, or send less."),
    "marker": Advice(_END_OF_TURN),
    "runs_on": Advice(_END_OF_TURN),
    "call_as_text": Advice(_TOOL_PARSER),
    "broken_call": Advice(_TOOL_PARSER),
    "only_reasoning": Advice(_REASONING_PARSER),
    "reasoning_as_text": Advice(_REASONING_PARSER),
    "not_json": Advice(
        "The server does not enforce the response format, so validate its answers. Check that it"
        f" supports that format, and that no proxy drops the field. {_REPORT}"
    ),
    "empty": Advice(
        "The model ends its answer at once. Check its chat template and its stop tokens, and see"
        f" the server's log. {_REPORT}"
    ),
    "flat": Advice(_WRONG_NUMBERS),
    "collapse": Advice(_WRONG_NUMBERS),
    "forgets": Advice(
        "The model's attention is wrong. Check that the server uses the model's own rope settings"
        f" and template, and a KV cache of full precision. {_REPORT}"
    ),
    "overflow": Advice(
        "The requests share one context, and together they overflow it. Raise it to {tokens} tokens"
        " or more, or send fewer at once."
    ),
    "stream_cut": Advice(_SEE_THE_LOG),
    "failure": Advice(_SEE_THE_LOG),
}

_BY_ENGINE: dict[str, dict[FaultKind, Advice]] = {
    LLAMA_CPP: {
        "no_template": Advice(_LLAMA_TEMPLATE),
        "text_dropped": Advice(_LLAMA_TEMPLATE),
        "prompt_cut": Advice("Start llama-server with -c {tokens}, or send less.", "-c {tokens}"),
        "answer_cut": Advice("Start llama-server with -c {tokens}, or send less.", "-c {tokens}"),
        "context_shift": Advice(
            "Start llama-server with -c {tokens} and --no-context-shift, so that an answer stops"
            " at the end of the context.",
            "-c {tokens} --no-context-shift",
        ),
        "marker": Advice(f"{_END_OF_TURN} If llama-server has --special, leave that out."),
        "call_as_text": Advice(
            "Start llama-server with --jinja and a template that knows this model's tool calls."
            f" {_REPORT}"
        ),
        "only_reasoning": Advice(
            "Start llama-server with --reasoning-format none, and split the text yourself."
            f" {_REPORT}"
        ),
        "flat": Advice(
            "The model is computed wrongly, or its file is damaged. Check the file's checksum, and"
            f" try -sm none (one GPU), -fa off and -ngl 0 (no GPU), in turn. {_REPORT}"
        ),
        "forgets": Advice(
            "The model's attention is wrong. If llama-server has any --rope or --yarn flag, or -ctk"
            f" or -ctv, leave it out, so that the model's own values hold. {_REPORT}"
        ),
        "overflow": Advice(
            "Start llama-server with -c {tokens}: its slots share that context, and together the"
            " requests overflow it.",
            "-c {tokens}",
        ),
    },
    OLLAMA: {
        "no_template": Advice(_OLLAMA_TEMPLATE),
        "text_dropped": Advice(_OLLAMA_TEMPLATE),
        "marker": Advice(f"{_OLLAMA_TEMPLATE} Add the end-of-turn marker as PARAMETER stop."),
        "runs_on": Advice(f"{_OLLAMA_TEMPLATE} Add the end-of-turn marker as PARAMETER stop."),
    },
    "vLLM": {
        "no_template": Advice("Start vLLM with this model's own --chat-template."),
        "text_dropped": Advice("Start vLLM with this model's own --chat-template."),
        "call_as_text": Advice(
            "Start vLLM with --enable-auto-tool-choice and this model's --tool-call-parser."
            f" {_REPORT}"
        ),
        "only_reasoning": Advice(
            "Check that --reasoning-parser is this model's. Without that flag, vLLM leaves all the"
            f" text in the content. {_REPORT}"
        ),
        "collapse": Advice(
            f"That is often an overflow in float16: try --dtype bfloat16. {_REPORT}"
        ),
    },
    "SGLang": {
        "no_template": Advice("Start SGLang with this model's own --chat-template."),
        "text_dropped": Advice("Start SGLang with this model's own --chat-template."),
        "call_as_text": Advice(f"Start SGLang with this model's --tool-call-parser. {_REPORT}"),
        "only_reasoning": Advice(f"Check that --reasoning-parser is this model's. {_REPORT}"),
    },
    "llama-cpp-python": {
        "stream_cut": Advice(
            "Start llama_cpp.server with --interrupt_requests false. By default, each new request"
            " ends the stream before it.",
            "--interrupt_requests false",
        ),
    },
}


def advice_on(kind: FaultKind, server: Server, *, tokens: int = 0, num_ctx: bool = False) -> Advice:
    """Return the advice on a fault for this server's engine.

    `tokens` is the context that the requests need, and `num_ctx` says that they set their own.
    """
    if server.is_hosted:
        return Advice("Only the provider can fix this. Send it issue.md and repro.py.")
    advice = _BY_ENGINE.get(server.engine or "", {}).get(kind, _GENERAL[kind])
    if server.engine == OLLAMA and kind in ("prompt_cut", "context_shift", "answer_cut"):
        advice = _on_ollamas_context(server, is_in_the_request=num_ctx)
    size = max(1 << (tokens - 1).bit_length(), _MIN_CONTEXT)
    return Advice(
        advice.text.format(tokens=size), advice.setting and advice.setting.format(tokens=size)
    )


def _on_ollamas_context(server: Server, *, is_in_the_request: bool) -> Advice:
    """Name the place that sets Ollama's context: the request, the model, or else the server."""
    if is_in_the_request:
        return Advice(
            "Raise num_ctx in the request to {tokens}. It overrides OLLAMA_CONTEXT_LENGTH."
        )
    if server.is_context_the_models:
        return Advice(
            "Set PARAMETER num_ctx {tokens} in the Modelfile, and run “ollama create” again. The"
            " model's own num_ctx overrides OLLAMA_CONTEXT_LENGTH."
        )
    return Advice(
        "Start Ollama with OLLAMA_CONTEXT_LENGTH={tokens}, or set num_ctx in the Modelfile. Its /v1"
        " routes ignore a num_ctx in the request.",
        "OLLAMA_CONTEXT_LENGTH={tokens}",
    )
