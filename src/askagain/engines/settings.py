"""The launch settings of each engine that bear on whether its answers repeat."""

from dataclasses import dataclass

_BATCHING = ("load", "neighbours", "rows")
_CACHING = ("cache", "prefix", "previous")
_KERNELS = ("alone", "generation", "length", "restart")


@dataclass(frozen=True)
class Setting:
    text: str = ""
    """Flags and NAME=value variables to add, as a shell would split them."""
    mends: tuple[str, ...] = ()
    """The findings that it may mend."""
    replaces: tuple[str, ...] = ()
    """Flags to take away. With no `text`, it is of use only where the command has one."""
    is_advised: bool = False
    """A diagnosis names it for the first of those findings, where that is rounding."""


def _without(flags: str, mends: tuple[str, ...]) -> Setting:
    return Setting("", mends, tuple(flags.split()))


SETTINGS: dict[str, tuple[Setting, ...]] = {
    "llama.cpp": (
        _without("--cache-reuse", ("previous", "prefix")),
        _without(
            "--spec-type --spec-draft-model --model-draft -md", (*_KERNELS, "load", "previous")
        ),
        _without("-ctk -ctv --cache-type-k --cache-type-v", (*_KERNELS, "cache")),
        Setting("--fit off", ("restart",), ("-fit", "--fit")),
        Setting("-fa off", _KERNELS, ("-fa", "--flash-attn")),
        Setting("--no-cache-prompt", _CACHING, ("--cache-prompt",), is_advised=True),
        Setting("-np 1", (*_BATCHING, "alone"), ("-np", "--parallel"), is_advised=True),
    ),
    "Ollama": (
        Setting("OLLAMA_KV_CACHE_TYPE=f16", _KERNELS),
        Setting("OLLAMA_FLASH_ATTENTION=0", _KERNELS),
        Setting("OLLAMA_NUM_PARALLEL=1", _BATCHING, is_advised=True),
    ),
    "vLLM": (
        _without("--speculative-config", (*_KERNELS, "load")),
        _without("--kv-cache-dtype", (*_KERNELS, "cache")),
        Setting("--enforce-eager", _KERNELS),
        Setting(
            "--no-enable-prefix-caching", _CACHING, ("--enable-prefix-caching",), is_advised=True
        ),
        Setting("VLLM_BATCH_INVARIANT=1", (*_BATCHING, "cache", "restart"), is_advised=True),
        Setting("--max-num-seqs 1", _BATCHING, ("--max-num-seqs",)),
    ),
    "SGLang": (
        Setting("--disable-flashinfer-autotune", ("restart",)),
        _without(
            "--speculative-algorithm --speculative-draft-model-path --speculative-num-steps"
            " --speculative-eagle-topk --speculative-num-draft-tokens",
            (*_KERNELS, "load"),
        ),
        _without("--kv-cache-dtype", (*_KERNELS, "cache")),
        Setting("--disable-radix-cache", _CACHING, is_advised=True),
        Setting(
            "--enable-deterministic-inference", (*_BATCHING, *_KERNELS, "cache"), is_advised=True
        ),
        Setting("--max-running-requests 1", _BATCHING, ("--max-running-requests",)),
    ),
    "TGI": (
        _without("--speculate", (*_KERNELS, "load")),
        Setting("PREFIX_CACHING=0", _CACHING, is_advised=True),
        Setting("--max-batch-size 1", _BATCHING, ("--max-batch-size",)),
    ),
    "TEI": (
        Setting("--max-batch-requests 1", _BATCHING, ("--max-batch-requests",), is_advised=True),
    ),
}
"""By engine, the narrowest first."""

NO_REUSE = {"llama.cpp": "--cache-reuse 0"}
"""What keeps the cache from reusing text that stood after other words, and keeps the rest."""


def advised_setting(engine: str | None, code: str) -> str | None:
    advised = (each for each in SETTINGS.get(engine or "", ()) if each.is_advised)
    return next((each.text for each in advised if each.mends[0] == code), None)
