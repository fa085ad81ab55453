"""Limits far above real use. They turn a runaway input into a quick refusal."""

MIB = 1024 * 1024

INPUT_FILE_BYTES = 256 * MIB
RUN_FILE_BYTES = 4096 * MIB
RESPONSE_MIB = 64
JSON_DEPTH = 64
PROMPTS = 100_000
N = 100_000
K = 10_000
FINGERPRINTED_PROMPTS = 2000
PINNED_RUNS = 10
COMPARED_RUNS = 26
ITEMS = 2048
"""Of one request: its choices, or the texts of its list."""
DIAGNOSED_ITEMS = 64
ALTERNATIVES = 5
PREFILL_BATCH = 64
"""Engines read a few tokens at once with the kernels that generate, and so many with others."""
REREAD_USUALLY, REREAD_ANSWERS, REREAD_TOKENS = 12, 1000, 2048
TRACED_RUNS = 1000
TRACED_CALLS = 10_000
"""Of one run of a program."""
PROGRAM_SECONDS = 600
READY_SECONDS = 900
TRIED_SETTINGS = 20
ARMS = 200
WORDS = 100_000
"""Of text that a diagnosis adds to a prompt."""
REQUESTS = 5_000_000

CONNECT_SECONDS = 10
FIRST_BYTE_SECONDS = 600
IDLE_SECONDS = 300
REQUEST_SECONDS = 3600

WAIT_SECONDS = 120
"""The longest wait that a server's refusal may ask for."""
WAITS_IN_A_ROW = 10
RESENDS = 20
"""Of one request, after a refusal that names a wait or after an outage."""
