"""Limits far above real use, with default timeouts and a few shared sizes.

The limits turn a runaway input into a quick refusal.
"""

MIB = 1024 * 1024

INPUT_FILE_BYTES = 256 * MIB
RUN_FILE_BYTES = 4096 * MIB
RESPONSE_MIB = 64
JSON_DEPTH = 64
PROMPTS = 100_000
N = 100_000
"""The maximum number of repeats of one prompt."""
K = 10_000
"""The maximum number of requests in flight."""
FINGERPRINTED_PROMPTS = 2000
PINNED_RUNS = 10
COMPARED_RUNS = 26
ITEMS = 2048
"""The maximum number of items in one request: its choices, or the texts of its list."""
DIAGNOSED_ITEMS = 64
"""The maximum number of items in a request that a diagnosis sends."""
TOP_LOGPROBS = 5
"""How many top logprobs are asked for and kept at a position, where more than two are needed."""
PREFILL_BATCH = 64
"""A number of tokens that an engine reads at once with its prefill kernels.

Engines read only a few tokens at once with the same kernels that generate.
"""
DEFAULT_REREAD_ANSWERS, REREAD_ANSWERS, REREAD_TOKENS = 12, 1000, 2048
"""For `reread`: the default and maximum number of answers, and the maximum tokens of each."""
TRACED_RUNS = 1000
TRACED_CALLS = 10_000
"""The maximum number of model calls in one run of a traced program."""
PROGRAM_SECONDS = 600
READY_SECONDS = 900
TRIED_SETTINGS = 20
ARMS = 200
WORDS = 100_000
"""The maximum number of words that a diagnosis adds to a prompt."""
REQUESTS = 5_000_000

CONNECT_SECONDS = 10
FIRST_BYTE_SECONDS = 600
IDLE_SECONDS = 300
REQUEST_SECONDS = 3600

WAIT_SECONDS = 120
"""The longest wait that a server's refusal may ask for."""
WAITS_IN_A_ROW = 10
RESENDS = 20
"""How many times one request may be resent, after a refusal that names a wait or an outage."""
