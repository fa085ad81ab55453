"""The launch settings of each engine that bear on whether its answers repeat.

A finding is a diagnosis's conclusion about one cause of differences. It is named by a code, such as
"load" or "cache".
"""

from dataclasses import dataclass
from fnmatch import fnmatchcase

# The codes of findings, grouped by the part of an engine that may cause them.
_BATCHING = ("load", "neighbours", "rows")
_CACHING = ("cache", "prefix", "previous")
_KERNELS = ("alone", "generation", "length", "restart")


@dataclass(frozen=True)
class Setting:
    """One change to an engine's launch command."""

    text: str = ""
    """Flags and NAME=value variables to add, as a shell would split them."""
    fixes: tuple[str, ...] = ()
    """The codes of the findings that the setting may fix."""
    replaces: tuple[str, ...] = ()
    """Flags to remove, with * as a wildcard. If `text` is empty, the command must have one."""
    is_advised: bool = False
    """Whether a diagnosis advises it for the first finding in `fixes`, if that is rounding."""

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


def _without(flags: str, fixes: tuple[str, ...]) -> Setting:
    """Return a setting that only removes flags."""
    return Setting("", fixes, tuple(flags.split()))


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
"""The settings of each engine, by its name, with the narrowest change first."""

NO_REUSE = {"llama.cpp": "--cache-reuse 0"}
"""By engine, the flag that keeps the cache but stops it reusing text that followed other words."""


def advised_setting(engine: str | None, code: str) -> str | None:
    """Return the flags or variables to advise for a finding on this engine, if there are any."""
    advised = (setting for setting in SETTINGS.get(engine or "", ()) if setting.is_advised)
    return next((setting.text for setting in advised if setting.fixes[0] == code), None)
