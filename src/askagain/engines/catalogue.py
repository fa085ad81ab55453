"""How to recognise each engine, what it accepts, and what to advise for it.

Advice is keyed by the code of a finding, which names one cause of differences, such as "load".
"""

import re
from dataclasses import dataclass, field

from askagain.engines.request_fields import CONTINUING, TOKEN_IDS_FIELD
from askagain.schema.base import Json
from askagain.schema.readings import Way
from askagain.schema.run import Server

SIMULATOR = "askagain simulator"
SIMULATED_HOST = "askagain-simulator-as-a-host"
"""The owner of the simulator's model where it stands in for a hosted API, and so is no engine."""
OLLAMA = "Ollama"
LLAMA_CPP = "llama.cpp"

# vLLM reserves memory to sample 256 sequences at once, which is about what 256 scored tokens take.
_SCORED_AT_ONCE, _SCORED_IN_CHUNKS = 256, 4096
_OLLAMA_IGNORES = ("max_completion_tokens", "top_k", "min_p", "tool_choice", "num_ctx")


@dataclass(frozen=True)
class ModelList:
    """An engine's own list of models, if that says more about each than /v1/models does."""

    path: str
    facts: dict[str, tuple[str, ...]]
    """The allowlist: our name for a fact, and the keys that lead to it in a model's entry."""


@dataclass(frozen=True)
class Engine:
    """What is known about one inference engine."""

    name: str
    owned_by: str | None = None
    """The value of `owned_by` in the engine's entries at /v1/models."""
    port: int = 8000
    """The engine's default port."""
    fingerprint: str | None = None
    """A regular expression that matches the fingerprint in the engine's responses."""
    metadata_path: str | None = None
    """The route at which the engine describes itself."""
    signature: str | None = None
    """A key at `metadata_path` that identifies the engine by itself."""
    metadata: dict[str, str] = field(default_factory=dict)
    """The allowlist: our name for a fact, and its key. Paths and launch commands stay behind."""
    model_list: ModelList | None = None
    counts_exactly: bool = False
    """Whether its count of prompt tokens is the tokenizer's own, with the template in it."""
    cache_switch: str | None = None
    """The request field that bypasses the prompt cache."""
    cache_block: str = ""
    """A sentence on how long a prompt must be for any of it to be cached."""
    token_ids_field: str | None = None
    """The request field that asks for token ids."""
    ignored_fields: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """By API, the request fields that are accepted with status 200 but have no effect."""
    penalises_before: tuple[int, ...] = ()
    """The first version that has no repetition penalty by default."""
    tempers_logprobs: bool = False
    """Whether logprobs are taken after the temperature and the penalties are applied."""
    rereads_by: tuple[Way, ...] = ()
    """The engine's own ways to reread an answer, the best first. Any server may continue a turn."""
    scores_in_chunks_since: tuple[int, ...] | None = None
    """The first version in which scoring a prompt takes a bounded amount of memory."""
    scores_wrongly_in: tuple[tuple[int, int], ...] = ()
    """The versions that can give wrong prompt logprobs with status 200."""
    continuing: Json = field(default_factory=lambda: CONTINUING)
    """The request fields that make the engine continue a last assistant turn."""
    preempts: bool = True
    """Whether the engine may set a request aside when the tokens held outgrow its memory."""
    preemption_counter: str | None = None
    """The name of the counter of preempted requests at /metrics."""
    speculation_off: str = "turn it off"
    """How to turn speculative decoding off, as a clause."""
    advice: dict[str, str] = field(default_factory=dict)
    """By finding code, the advice that replaces the general advice on this engine."""
    workarounds: dict[str, str] = field(default_factory=dict)
    """By finding code, a workaround for a bug. A setting for rounding keeps the faulty path."""
    advice_by_api: dict[tuple[str, str], str] = field(default_factory=dict)
    """By finding code and API, the advice for an API on which `advice` does not work."""

    def ignores(self, name: str, api: str | None) -> bool:
        """Tell whether the engine silently ignores this request field on this API."""
        return name in self.ignored_fields.get(api or "", ())

    def penalises(self, version: str | None) -> bool:
        """Tell whether this version applies a repetition penalty by default."""
        return _version_numbers(version) < self.penalises_before

    def max_scored_tokens(self, version: str | None) -> int:
        """Return how many prompt tokens this version can safely be asked to score in one request.

        Each scored token takes a whole vocabulary of logprobs. An engine that holds them all at
        once has not reserved that memory, and running out of it ends the engine.
        """
        numbers = _version_numbers(version)
        if numbers[:2] in self.scores_wrongly_in:
            return 0
        since = self.scores_in_chunks_since
        return _SCORED_IN_CHUNKS if since and numbers >= since else _SCORED_AT_ONCE


def _version_numbers(version: str | None) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d{1,9}", version or "")[:3])


GENERAL_ADVICE = {
    "alone": "Nothing in the request will steady it. Store the answers that must not change, repeat"
    " each case of an evaluation, and tell whoever runs the server.",
    "generation": "If the server quantises its KV cache, turn that off.",
    "tools": "Or turn the server's tool calling on.",
    "first": "Send one request after each start, and discard its answer.",
    "template": "The models were not given the same input. Compare their templates and default"
    " system prompts.",
    "lasting": "Restart the server, and keep from it what came before the change. Report it with"
    " issue.md.",
    "load": "Use the engine's batch-invariant mode if it has one, or send one request at a time.",
    "cache": "Turn the server's prompt (prefix) cache off.",
    "stream": "Use one of streamed or plain requests throughout, and report it to the engine.",
    "seed_ignored": "Check that this server takes a seed and that no proxy drops it (LiteLLM: "
    "drop_params; OpenRouter: provider.require_parameters).",
    "temperature_ignored": "Check that the temperature reaches the sampler: a proxy may drop it, "
    "a thinking mode may ignore it, and a default of top_k 1 overrides it.",
    "backends": "Pin one backend (OpenRouter: provider.only with allow_fallbacks false; LiteLLM: "
    "one deployment per alias), or give all replicas the same weights and settings. Diagnose each"
    " by its own URL.",
    "replayed": "Turn the response cache off (LiteLLM: --extra-body "
    """'{"cache": {"no-cache": true, "no-store": true}}'; OpenRouter: X-OpenRouter-Cache).""",
    "queued": "Lower --k to the number that the server works on at once, or have that raised.",
}

_TELL_THE_PROVIDER = "Send issue.md to the provider."
_STORE = "Store the answers that must not change, and repeat each case of an evaluation."
HOSTED_ADVICE = {
    "generation": _TELL_THE_PROVIDER,
    "tools": "Or choose a model that takes tools.",
    "first": f"That happened once, and may be the provider's prompt cache. {_STORE}",
    "lasting": f"The model has changed. Ask for a dated snapshot. {_TELL_THE_PROVIDER}",
    "alone": f"Nothing in the request will steady it. {_STORE}",
    "load": f"Other customers' requests are load too, so no setting of yours avoids it. {_STORE}",
    "cache": f"The provider's prompt cache may not be yours to turn off. {_STORE}",
    "backends": "Ask for a dated snapshot of the model, or on a router for one provider, with"
    " --provider.",
    "queued": "Lower --k to the number of requests that your plan allows at once.",
}
"""What replaces the general advice for the customer of an API, who cannot change the server."""

ENGINES = (
    Engine(
        LLAMA_CPP,
        owned_by="llamacpp",
        port=8080,
        fingerprint=r"b\d+-[0-9a-f]{7,}",
        metadata_path="/props",
        signature="total_slots",
        metadata={
            "version": "build_info",
            "slots": "total_slots",
            "quantisation": "model_ftype",
            "repeat_penalty": "default_generation_settings.params.repeat_penalty",
        },
        counts_exactly=True,
        rereads_by=("token_steps",),
        preempts=False,
        workarounds={
            "rows": "send each item alone, or start llama-server with -np 1",
            "load": "start llama-server with -np 1",
            "cache": "start llama-server with --no-cache-prompt",
            "generation": "try -fa off, and if you pass -ctk or -ctv, leave them out",
        },
        cache_switch="cache_prompt",
        speculation_off="start llama-server with --spec-type none",
        advice={
            "alone": "Start llama-server with -np 1, in case other clients share it.",
            "tools": "Or start llama-server with --jinja.",
            "load": "Start llama-server with -np 1, at a cost in throughput. It has no known "
            "batch-invariant mode.",
            "cache": "Start llama-server with --no-cache-prompt, or send cache_prompt: false.",
            "template": "Give both --jinja, or both --no-jinja, and any same --chat-template-file.",
            "reuse": "Drop --cache-reuse, and keep the cache: it reuses text that stood after"
            " other words.",
            "queued": "Start llama-server with -np as high as --k (the default is 4), or lower it.",
        },
        advice_by_api={("cache", "messages"): "Start llama-server with --no-cache-prompt."},
    ),
    Engine(
        OLLAMA,
        port=11434,
        fingerprint="fp_ollama",
        metadata_path="/api/version",
        signature="version",
        metadata={"version": "version"},
        model_list=ModelList(
            "/api/tags", {"weights": ("digest",), "quantisation": ("details", "quantization_level")}
        ),
        ignored_fields={
            "chat": _OLLAMA_IGNORES,
            "completions": _OLLAMA_IGNORES,
            "responses": (*_OLLAMA_IGNORES, "seed"),
            "messages": ("min_p", "num_ctx", "tool_choice", "output_config.format"),
            "ollama": ("tool_choice",),
        },
        penalises_before=(0, 32, 10),
        counts_exactly=True,
        rereads_by=("raw_steps",),
        preempts=False,
        workarounds={
            "load": "start Ollama with OLLAMA_NUM_PARALLEL=1",
            "generation": "start Ollama with OLLAMA_KV_CACHE_TYPE=f16 and OLLAMA_FLASH_ATTENTION=0",
        },
        advice={
            "load": "Start Ollama with OLLAMA_NUM_PARALLEL=1.",
            "tools": "Or use a model that supports tools.",
            "cache": "Ollama has no setting for its prompt cache. Send each request twice and "
            "keep the second answer, so that all are warm.",
            "queued": "Start Ollama with OLLAMA_NUM_PARALLEL as high as --k. The default is 1,"
            " and "
            "some models are held to 1.",
            "template": "Compare “ollama show --modelfile”, and set its TEMPLATE and SYSTEM.",
            "seed_ignored": "Try --api ollama, which sends the seed in options.",
            "temperature_ignored": "Check the Modelfile for top_k 1, and try --api ollama.",
        },
    ),
    Engine(
        "vLLM",
        owned_by="vllm",
        fingerprint=r"vllm-.*",
        metadata_path="/version",
        metadata={"version": "version"},
        cache_switch="cache_salt",
        cache_block="On vLLM's hybrid models, a block is 528 to 2,096 tokens.",
        counts_exactly=True,
        token_ids_field=TOKEN_IDS_FIELD,
        preemption_counter="vllm:num_preemptions",
        rereads_by=("prompt_logprobs", "token_steps"),
        scores_in_chunks_since=(0, 36),
        # With MTP speculation, which the server does not tell of.
        scores_wrongly_in=((0, 26), (0, 27)),
        workarounds={
            "load": "start vLLM with --max-num-seqs 1",
            "cache": "start vLLM with --no-enable-prefix-caching",
            "generation": "try --enforce-eager, and if you pass --kv-cache-dtype, leave it out",
        },
        ignored_fields={"responses": (TOKEN_IDS_FIELD,), "messages": (TOKEN_IDS_FIELD,)},
        advice={
            "alone": "If vLLM runs several replicas, pin one with the header X-data-parallel-rank.",
            "tools": "Or start vLLM with --enable-auto-tool-choice and a --tool-call-parser.",
            "load": "Start vLLM with VLLM_BATCH_INVARIANT=1 (beta; NVIDIA compute capability 8.0 "
            "or later, AMD Instinct or XPU). It does not cover speculative decoding. Of "
            "Mamba-type models it runs Qwen's GDN hybrids on CUDA, and refuses most others.",
            "cache": "Start vLLM with --no-enable-prefix-caching, or send a fresh cache_salt.",
            "template": "Give both the same --chat-template.",
            "queued": "Raise vLLM's --max-num-seqs or its KV cache size, or lower --k.",
        },
    ),
    Engine(
        "SGLang",
        owned_by="sglang",
        port=30000,
        metadata_path="/server_info",
        metadata={"version": "version"},
        cache_switch="cache_salt",
        counts_exactly=True,
        ignored_fields={"responses": ("seed",)},
        preemption_counter="sglang:num_retracted_requests",
        tempers_logprobs=True,
        rereads_by=("prompt_logprobs", "token_steps"),
        scores_in_chunks_since=(1, 0),
        # Its /tokenize refuses add_generation_prompt beside this.
        continuing={"continue_final_message": True},
        workarounds={
            "load": "start SGLang with --max-running-requests 1",
            "cache": "start SGLang with --disable-radix-cache",
            "generation": "if you pass --kv-cache-dtype, leave it out. A penalty among the"
            " model's defaults shows like this too, and --sampling-defaults openai removes it",
        },
        advice={
            "alone": "Start SGLang with --enable-deterministic-inference.",
            "load": "Start SGLang with --enable-deterministic-inference.",
            "cache": "Start SGLang with --disable-radix-cache, or send a fresh cache_salt.",
            "seed_ignored": "Start SGLang with --enable-deterministic-inference; outside that "
            "mode, speculative decoding voids the seed.",
        },
    ),
    Engine(
        # Before TGI, whose signature it has too.
        "TEI",
        metadata_path="/info",
        signature="model_type",
        metadata={
            "version": "version",
            "weights": "model_sha",
            "max_items": "max_client_batch_size",
        },
        preempts=False,
        workarounds={"load": "start TEI with --max-batch-requests 1"},
        advice={"load": "Start TEI with --max-batch-requests 1."},
    ),
    Engine(
        "TGI",
        metadata_path="/info",
        signature="max_concurrent_requests",
        metadata={"version": "version", "weights": "model_sha"},
        tempers_logprobs=True,
        workarounds={
            "load": "start TGI with --max-batch-size 1",
            "cache": "start TGI with PREFIX_CACHING=0",
        },
        advice={
            "alone": "Leave top_p out: with top_p below 1, TGI samples even at temperature 0.",
            "cache": "Start TGI with PREFIX_CACHING=0.",
        },
    ),
    Engine(
        # It imitates llama-server's /props and Ollama's /api/version, and takes neither's options.
        "KoboldCpp",
        owned_by="koboldcpp",
        metadata_path="/props",
        metadata={"slots": "total_slots"},
        advice={"queued": "KoboldCpp reports one slot, so requests take turns. Use --k 1."},
    ),
    Engine("llama-cpp-python", owned_by="me", preempts=False),
    Engine(
        "LM Studio",
        owned_by="organization_owner",
        advice={
            "load": "Set Max Concurrent Predictions to 1.",
            "queued": "Raise Max Concurrent Predictions (the default is 4), or lower --k.",
        },
    ),
    Engine(
        SIMULATOR,
        owned_by="askagain-simulator",
        fingerprint=r"askagain-simulator.*",
        preemption_counter="simulator:preemptions",
        cache_switch="cache_prompt",
    ),
)


def engine_named(name: str | None) -> Engine | None:
    """Return the engine of this name, or None if it is unknown."""
    return next((engine for engine in ENGINES if engine.name == name), None)


def engine_with_fingerprint(fingerprint: str | None) -> Engine | None:
    """Return the engine that gives responses this fingerprint, or None."""
    matching = (
        engine
        for engine in ENGINES
        if engine.fingerprint and re.fullmatch(engine.fingerprint, fingerprint or "")
    )
    return next(matching, None)


def advice_for(code: str, engine_name: str | None, api: str | None = None) -> str:
    """Return the most specific advice for a finding: for the API, the engine, or any server."""
    engine = engine_named(engine_name) or Engine("unknown")
    default = engine.advice.get(code, GENERAL_ADVICE[code])
    return engine.advice_by_api.get((code, api or ""), default)


def advice_to_its_user(code: str, server: Server, api: str | None = None) -> str:
    """Return the advice for a finding that fits whoever uses this server."""
    return (server.is_hosted and HOSTED_ADVICE.get(code)) or advice_for(code, server.engine, api)


def where_to_look(server: Server) -> str:
    """Return the sentence on how to learn why requests failed."""
    if server.is_hosted:
        return "See the provider's status page, and your limits there."
    return "See the server's log."


def speculation_advice(server: Server) -> str:
    """Return the sentence on turning speculative decoding off, or "" if that cannot help."""
    engine = engine_named(server.engine) or Engine("unknown")
    if server.is_hosted:
        return ""
    if server.speculates is None:
        return f"If the server uses speculative decoding, {engine.speculation_off}."
    return f"Speculative decoding is on: {engine.speculation_off}." if server.speculates else ""


def spellings_of_model(name: str) -> tuple[str, ...]:
    """Return the names that a model may be listed under. Ollama adds a tag, and Gemini a prefix."""
    return name, f"{name}:latest", f"models/{name}"


def facts_of_listed_model(entry: Json) -> Json:
    """Return the context length and weights' size from an entry of /v1/models.

    vLLM gives the context length, and llama.cpp gives both.
    """
    meta = entry["meta"] if isinstance(entry.get("meta"), dict) else {}
    return {
        "context": entry.get("max_model_len") or meta.get("n_ctx"),
        "weights": f"{meta['size']} bytes" if isinstance(meta.get("size"), int) else None,
    }
