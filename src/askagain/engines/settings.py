"""The launch settings of each engine that bear on whether its answers repeat."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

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
    """Flags to take away, with * as a wildcard. With no `text`, the command must have one."""
    is_advised: bool = False
    """A diagnosis names it for the first of those findings, where that is rounding."""

    def replaces_flag(self, flag: str) -> bool:
        """Tell whether this setting takes the flag away, in any spelling that an engine accepts."""
        # vLLM sets one key of a JSON option as --option.key.
        spellings = {plain_flag(flag), plain_flag(flag).partition(".")[0]}
        return any(
            fnmatchcase(spelling, plain_flag(pattern))
            for spelling in spellings
            for pattern in self.replaces
        )


def plain_flag(word: str) -> str:
    """Spell a long flag with dashes. vLLM and llama.cpp take underscores in their place."""
    return word.replace("_", "-") if word.startswith("--") else word


def _without(flags: str, mends: tuple[str, ...]) -> Setting:
    return Setting("", mends, tuple(flags.split()))


SETTINGS: dict[str, tuple[Setting, ...]] = {
    "llama.cpp": (
        _without("--cache-reuse", ("previous", "prefix")),
        _without(
            "--spec-* --draft --draft-* --*-draft -md -hfd -hfrd -ngld -devd -cd -ctkd -ctvd",
            (*_KERNELS, "load", "previous"),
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
        Setting("--no-enable-flashinfer-autotune", ("restart",), ("--enable-flashinfer-autotune",)),
        _without(
            "--speculative-* --spec-* -sc --num-speculative-tokens --ngram-prompt-lookup-*",
            (*_KERNELS, "load"),
        ),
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
        _without("--speculative-*", (*_KERNELS, "load")),
        _without("--kv-cache-dtype", (*_KERNELS, "cache")),
        # SGLang refuses to start with both.
        Setting(
            "--disable-radix-cache", _CACHING, ("--enable-hierarchical-cache",), is_advised=True
        ),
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
