"""All that is known about particular engines, as data."""

import re
from dataclasses import dataclass, field

from askagain.schema.base import Json
from askagain.schema.plan import FRESH_SALT

SIMULATOR = "askagain simulator"

CACHE_SWITCHES: Json = {"cache_prompt": False, "cache_salt": FRESH_SALT}
"""Request fields that keep one request from reading the prompt cache, with their values."""

RESPONSE_CACHE_HEADERS = {
    "x-openrouter-cache-status": "hit",
    "x-litellm-cache-key": "",
    "cf-aig-cache-status": "hit",
    "cf-cache-status": "hit",
    "helicone-cache": "hit",
    "x-portkey-cache-status": "hit",
    "x-cache": "hit",
}
"""A response was replayed when one of these headers holds the word."""

DEPLOYMENT_HEADER = "x-litellm-model-id"
"""LiteLLM rewrites `model` to the alias that was asked for, and names the backend here."""

CLOSING_SERVERS = ("llama.cpp",)
"""By their Server header, those that offer keep-alive and then close after a stream."""

FAILED_FINISH_REASONS = frozenset(
    {"abort", "aborted", "error", "server_interrupted", "insufficient_system_resource"}
)


@dataclass(frozen=True)
class Engine:
    name: str
    owned_by: str | None = None
    fingerprint: str | None = None
    metadata_path: str | None = None
    signature: str | None = None
    """A key at `metadata_path` that identifies the engine by itself."""
    metadata: dict[str, str] = field(default_factory=dict)
    """The allowlist: our name for a fact, and its key. Paths and launch commands stay behind."""
    cache_switch: str | None = None
    token_ids_field: str | None = None
    ignored_fields: tuple[str, ...] = ()
    """Accepted with status 200 on the OpenAI-compatible routes, and without effect."""
    advice: dict[str, str] = field(default_factory=dict)


GENERAL_ADVICE = {
    "alone": "Turn off speculative decoding, and check that no proxy changes the sampling values.",
    "load": "Use the engine's batch-invariant mode if it has one, or send one request at a time.",
    "cache": "Turn the server's prompt (prefix) cache off.",
    "stream": "Use one of streamed or plain requests throughout, and report it to the engine.",
    "seed_ignored": "Check that this server takes a seed and that no proxy drops it (LiteLLM: "
    "drop_params; OpenRouter: provider.require_parameters).",
    "temperature_ignored": "Check that the temperature reaches the sampler: a proxy may drop it, "
    "a thinking mode may ignore it, and a default of top_k 1 overrides it.",
    "backends": "Pin one backend (OpenRouter: provider.only with allow_fallbacks false; LiteLLM: "
    "one deployment per alias), or measure each by its own URL.",
    "replayed": "Turn the response cache off (LiteLLM: --extra-body "
    """'{"cache": {"no-cache": true, "no-store": true}}'; OpenRouter: X-OpenRouter-Cache).""",
    "queued": "Raise the server's number of parallel slots to K, or lower --k to match it.",
}

ENGINES = (
    Engine(
        "llama.cpp",
        owned_by="llamacpp",
        fingerprint=r"b\d+-[0-9a-f]{7,}",
        metadata_path="/props",
        signature="total_slots",
        metadata={"version": "build_info", "slots": "total_slots", "quantisation": "model_ftype"},
        cache_switch="cache_prompt",
        advice={
            "alone": "Start llama-server with -np 1 and --spec-type none.",
            "load": "Start llama-server with -np 1, at a cost in throughput. It has no known "
            "batch-invariant mode.",
            "cache": "Start llama-server with --no-cache-prompt, or send cache_prompt: false.",
            "queued": "Start llama-server with -np set to K (the default is 4), or lower --k.",
        },
    ),
    Engine(
        "Ollama",
        fingerprint="fp_ollama",
        metadata_path="/api/version",
        signature="version",
        metadata={"version": "version"},
        ignored_fields=("max_completion_tokens", "top_k", "min_p", "tool_choice", "num_ctx"),
        advice={
            "load": "Start Ollama with OLLAMA_NUM_PARALLEL=1.",
            "cache": "Ollama has no setting for its prompt cache. Send each request twice and "
            "keep the second answer, so that all are warm.",
            "queued": "Start Ollama with OLLAMA_NUM_PARALLEL set to K. The default is 1, and "
            "some models are held to 1.",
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
        token_ids_field="return_token_ids",
        advice={
            "alone": "Turn off speculative decoding, and pin a replica with the header "
            "X-data-parallel-rank.",
            "load": "Start vLLM with VLLM_BATCH_INVARIANT=1 (beta; NVIDIA compute capability 8.0 "
            "or later, or XPU; it does not cover speculative decoding).",
            "cache": "Start vLLM with --no-enable-prefix-caching, or send a fresh cache_salt.",
            "queued": "Raise vLLM's --max-num-seqs or its KV cache size, or lower --k.",
        },
    ),
    Engine(
        "SGLang",
        owned_by="sglang",
        metadata_path="/server_info",
        metadata={"version": "version"},
        cache_switch="cache_salt",
        advice={
            "alone": "Start SGLang with --enable-deterministic-inference.",
            "load": "Start SGLang with --enable-deterministic-inference.",
            "cache": "Start SGLang with --disable-radix-cache, or send a fresh cache_salt.",
            "seed_ignored": "Start SGLang with --enable-deterministic-inference; outside that "
            "mode, speculative decoding voids the seed.",
        },
    ),
    Engine(
        "TGI",
        metadata_path="/info",
        signature="max_concurrent_requests",
        metadata={"version": "version", "weights": "model_sha"},
        advice={
            "alone": "Leave top_p out: with top_p below 1, TGI samples even at temperature 0.",
            "cache": "Start TGI with PREFIX_CACHING=0.",
        },
    ),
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
        cache_switch="cache_prompt",
    ),
)


def engine_named(name: str | None) -> Engine | None:
    return next((engine for engine in ENGINES if engine.name == name), None)


def engine_with_fingerprint(fingerprint: str | None) -> Engine | None:
    matching = (
        e for e in ENGINES if e.fingerprint and re.fullmatch(e.fingerprint, fingerprint or "")
    )
    return next(matching, None)


def advice_for(code: str, engine_name: str | None) -> str:
    engine = engine_named(engine_name)
    return (engine.advice if engine else {}).get(code, GENERAL_ADVICE[code])
