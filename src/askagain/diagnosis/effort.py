"""Every sample size, length and cap of a diagnosis, each with its reason.

`depth.py` chooses an `Effort` by the server's speed and the budget. It changes later only if a
check shows that the server is broken. What does not depend on that choice is a constant below.
Answers are measured in tokens, and added text in words, which are about one token each.
"""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Effort:
    """How much a search sends at one depth."""

    responses: int
    """Screened for a factor that has no figure of its own."""
    load_responses: int
    """Screened under load. That is the commonest cause, and a batch measures many at once."""
    tokens_held: tuple[int, ...]
    """The totals in flight to climb through, since an engine preempts when its cache is full."""
    neighbour_responses: int
    neighbour_words: int
    """In a long neighbour. Chunked prefill begins at 512 to 2,048 tokens."""
    cache_opening_words: int
    """Put before a prompt too short to be cached: past a block of vLLM, or of its hybrid models."""
    prefix_words: tuple[int, ...]
    """Engines cache whole blocks, of 16 to 256 tokens. Doubling meets one block of each size."""
    tries_of_a_prefix: int
    long_prompt_repeats: int
    """Of the cold long prompt. Each costs a long prefill, so there are few."""
    long_tries: int
    """Of a long prompt under each other condition."""
    long_k: int
    """The load beside a long prompt or a long answer."""
    lists: int
    """Screened alone. Each stands for all of its items."""
    busy_lists: int
    """Screened under load. A list is one request, so it takes a whole batch."""
    twins: int
    """Each near twin costs one try."""
    combined_responses: int
    """Screened with several factors at once."""
    combined_tries_of_a_prefix: int
    reread_positions: int
    """So many of a long answer are read again, where each costs a request."""
    goes_further_at_length: bool
    """A long prompt is also asked cached under load, and its answer is read again."""
    sizing_rounds: int
    """At most so many rounds of further answers are spent on learning one size."""
    is_light: bool = False
    """Several factors share one screen, and what is seldom at fault is left out."""

    # The reach. These are the least, which `depth.py` raises as far as the server's speed allows.
    prompt_tokens: int = 2000
    """The longest prompt. Many faults begin past a block, a chunk or a window."""
    answer_tokens: int = 256
    """The longest answer."""
    max_k: int = 8


LIGHT = Effort(
    responses=2,
    load_responses=12,
    tokens_held=(),
    neighbour_responses=2,
    neighbour_words=100,
    cache_opening_words=200,
    prefix_words=(128,),
    tries_of_a_prefix=1,
    long_prompt_repeats=0,
    long_tries=1,
    long_k=2,
    lists=1,
    busy_lists=4,
    twins=8,
    combined_responses=2,
    combined_tries_of_a_prefix=1,
    reread_positions=32,
    goes_further_at_length=False,
    sizing_rounds=4,
    is_light=True,
)
BROKEN = replace(LIGHT, prompt_tokens=0, answer_tokens=64)
"""For a server that has failed a check. How far it reaches can wait until that is fixed."""
DEEP = Effort(
    responses=8,
    load_responses=16,
    tokens_held=(8000,),
    neighbour_responses=12,
    neighbour_words=1500,
    cache_opening_words=200,
    prefix_words=(256, 128, 64, 32, 16, 4),
    tries_of_a_prefix=2,
    long_prompt_repeats=1,
    long_tries=2,
    long_k=8,
    lists=3,
    busy_lists=8,
    twins=20,
    combined_responses=16,
    combined_tries_of_a_prefix=8,
    reread_positions=64,
    goes_further_at_length=True,
    sizing_rounds=4,
)
MODERATE = replace(
    DEEP,
    tokens_held=(),
    neighbour_responses=6,
    neighbour_words=600,
    tries_of_a_prefix=1,
    long_tries=1,
    long_k=4,
    twins=12,
    combined_tries_of_a_prefix=2,
    reread_positions=32,
    goes_further_at_length=False,
)
THOROUGH = Effort(
    responses=24,
    load_responses=32,
    tokens_held=(8000, 64_000, 256_000),
    neighbour_responses=36,
    neighbour_words=4000,
    cache_opening_words=2400,
    prefix_words=(2048, 1024, 512, 256, 128, 64, 32, 16, 4),
    tries_of_a_prefix=6,
    long_prompt_repeats=4,
    long_tries=3,
    long_k=8,
    lists=8,
    busy_lists=24,
    twins=80,
    combined_responses=32,
    combined_tries_of_a_prefix=12,
    reread_positions=256,
    goes_further_at_length=True,
    sizing_rounds=10,
    prompt_tokens=1_000_000,
    answer_tokens=1000,
    max_k=64,
)

# Choosing the effort. Times are in seconds.
FAR_PROMPT_TOKENS, FAR_ANSWER_TOKENS = 16_000, 1000
"""The reach on a fast server of the user's own."""
UNKNOWN_CONTEXT_TOKENS = 32_000
"""How far `--thorough` goes on a server that does not tell its context."""
USUAL_SECONDS = 60
"""What the next four are meant to add up to. `--max-time` scales them."""
SCREEN_SECONDS, PREFILL_SECONDS, ANSWER_SECONDS, BATCH_SECONDS = 30, 4, 15, 5
"""For all the screens, and for one long prompt, one long answer and one batch under load."""
SLOW_SCREEN_SECONDS, SHARED_SCREEN_SECONDS = 120, 600
"""The screens may take so long before they are made light: on one's own server, and on another."""
MIN_LONG_PROMPT_TOKENS = 400
"""The checks have already sent about this much."""


@dataclass(frozen=True)
class Patience:
    """For how many trials a sequential test goes on while nothing shows."""

    at_first: int
    after_a_win: int
    """A fault that has shown twice is rare and not absent, so it is given longer."""
    at_most: int


DEFAULT_PATIENCE = Patience(at_first=14, after_a_win=25, at_most=60)
THOROUGH_PATIENCE = Patience(at_first=40, after_a_win=60, at_most=200)

# The length of answers.
DEFAULT_CAP = 32
"""For a prompt with no cap of its own. Logprobs show most differences well within it."""
MAX_REFERENCE_TOKENS = 256
"""A longer cap is cut to this, unless the request is seen to diverge later."""
THOROUGH_ANSWER_TOKENS = 512
"""What `--thorough` raises a cap to, where answers are cut by it."""
TOKENS_PAST_A_WRITTEN_DIVERGENCE = 16
"""Added to where the request as written diverged, with a quarter more, to set the first cap."""
TOKENS_PAST_HIDDEN_REASONING = 64
"""So that an answer has some visible text after reasoning that the server does not show."""
SLACK_TOKENS = 4
"""Added to a divergence point that is only estimated from characters."""
SCREEN_CAPS = (256, 64, 32, 16, 8)
"""The screens get the highest of these that there is time for."""
SHORT_CAP_WITHOUT_LOGPROBS, SHORT_CAP_AS_WRITTEN = 32, 64
"""They get no less than this where only text can show a difference, and for a whole request."""
LONG_PROMPT_CAP = 32
"""Enough for the key words of a long prompt."""

# The checks of whether the server works.
GREETING_TOKENS = 12
"""Enough to tell a reply from a continuation, where the count of prompt tokens is what matters."""
QUESTION_TOKENS = 32
"""Enough for a sentence, or for six words to be repeated after a short preamble."""
WHOLE_ANSWER_TOKENS, REASONING_TOKENS = 256, 2048
"""The caps of a plain question whose answer must end: in general, and if the model reasons."""
ORDINARY_PROMPT_WORDS, ORDINARY_CONTEXT = 300, 512
"""A page of text, and the context that holds it with an answer. No server may silently cut it."""
RECALL_TRIES = 6
"""A 135M model at 4 bits misses about one line in eight, so it does not miss five in a row."""
LONG_RECALL_TOKENS = 48
"""Enough for the key words of a long prompt, each on a line of its own."""
LINES_FOR_A_CONTRAST = 4
"""Rounding can tip a small model's answer to one line, but not to so many in the same direction."""
CHECK_K = 4
"""The load of the checks. It is llama.cpp's default number of slots. The search goes higher."""
CHECK_LOAD_TOKENS = 64
"""The cap of the requests in that load, unless the user's is lower: a short, ordinary answer."""
TRIES_OF_A_SURE_FAULT, TRIES_OF_A_RARE_FAULT = 3, 24
"""A fault in one response of five escapes the second number with a chance of 0.5%."""
MAX_FIELDS_NARROWED = 8
RARE_FAULT_BATCHES = 6
"""Of traffic in which a fault was seen once, to see whether it comes again."""
BATCHES_TO_CLEAR_A_LOAD, MAX_FAILING_BATCHES = 2, 12
"""A lower load works once so many batches succeed. A failing one is sent at most so often."""
MAX_FAILURES_FOLLOWED = 4
"""On a server that fails at random, only so many kinds of traffic are tested as the cause."""

# The reference.
MIN_WRITTEN_REPEATS = 3
"""The first answer may be cold, and it takes two more to see whether the rest agree."""
RESPONSES_TO_SEE_AN_OUTLIER = 6
"""Idle responses over all prompts, before the server is taken to be steady."""
REFERENCE_CANDIDATES = 5
"""The reference is the commonest of so many first answers. A later one could follow a drift."""
NOISY_REFERENCE_ANSWERS = 3
"""Where idle answers vary, one answer is too little to call the reference."""
STEADYING_TRIALS = 4
"""A quick look at whether a factor's removal steadies answers, before a test is spent on it."""
STEADIED_PROMPTS = 2
"""So many are asked twice under a steadier setup, to see whether anything still varies."""
STEADYING_PROMPT_CHARACTERS, LONG_PROMPT_CHARACTERS = 200, 1000
"""A prompt that is longer than the second is cut to the first, to see whether that steadies it."""

# Load.
DEFAULT_K, HIGH_K, TOP_K = 8, 32, 64
"""Load starts at the first, and climbs on the user's own server. Only plain load gets the last."""
MAX_COPIES = 16
"""Of one measured request in a batch. More would only repeat what these show."""

# Screening and confirming.
MAX_PROMPTS_COVERED = 24
"""Where only text can show a difference, each prompt has a turn, up to so many."""
BATCHES_BETWEEN_IDLE_REQUESTS = 3
"""A deep screen adds an idle request to every third batch, so that noise is measured meanwhile."""
DRY_TRIALS_BEFORE_A_CHANGE = 3
"""After so many trials with no win, a test takes the next prompt, and more copies of it."""
COMMON_SHARE = 0.7
"""A slight difference in this share of a screen is tested on the least traffic that may show it."""
K_FOR_ROUNDING = 4
"""That traffic's load. With two at once, llama.cpp often gives the very logprobs of one alone."""
CONTROLS, CHEAP_CONTROLS = 2, 5
"""In one trial. A win against more says more, and idle controls are cheap beside a busy batch."""
RESPONSES_FOR_RARE_FAULTS = 300
"""With no fault in so many, one in a hundred is ruled out. Only `--thorough` sends them."""
LONG_ANSWER_PROMPTS, LONG_ANSWER_REPEATS, LONG_ANSWER_RESPONSES = 2, 6, 8
"""For the long answers of `--thorough`: idle repeats of each prompt, and responses of a screen."""
TRIES_AFTER_OTHER_REQUESTS = 4
"""Of one prompt, to tell whether the request before matters or merely evicts it."""
FIRST_TURN_TOKENS = 48
"""The cap of a conversation's first turn. It asks for one sentence, which ends well within that."""
TRIES_TO_REFUTE = 10
"""So many trials with no win put a lone hit of a screen down to another cause."""

# The detectors.
DRIFT_CHECK_TOKENS = 2
"""Logprobs show a lasting change at once, so the reference is asked again only this briefly."""
REPEATS_OF_A_CHANGE = 3
"""A new answer must come so often in a row to be called lasting."""
REPEATS_AFTER_AN_OUTLIER = 12
"""Where a change began among idle answers. Noise often gives a shorter run of one answer."""
BACKEND_REPEATS = 12
"""Of one request in a row: enough for three answers from each of four backends."""
BACKEND_TOKENS = 16
"""The cap of those, where logprobs can tell backends apart."""
OTHER_BACKEND_PROMPTS, OTHER_BACKEND_REPEATS = 3, 4
"""Asked only if the first prompt's answers fall into groups, to see whether others do too."""
MAX_PROVIDERS, PROMPTS_FOR_PROVIDERS = 8, 18
"""Each of a router's providers is asked so many prompts, which is enough for one to stand apart."""
SAMPLER_CAPS = (10, 64, 256, 2048)
"""Tried in turn, since answers may share their opening. The last is for a model that reasons."""
SAMPLES_TO_CLEAR, SAMPLES_TO_FIND = 3, 8
"""Three different answers show that sampling works. It takes more to show that it does not."""

# Measuring a size.
REREAD_STRIDE = 4
"""Where each position costs a request, at most every fourth is read."""
SIZING_TOKENS, REREAD_TOKENS = 32, 64
"""The cap of the answers that are sent to measure a size, and how much of one is read again."""
LONG_SIZING_ROUNDS = 2
"""Where a round takes a long prompt or a long answer."""
PROMPTS_A_SIZING_ROUND = 4
"""From four prompts on, the interval of a size is taken over prompts."""
FLOOR_POSITIONS, FLOOR_TOKENS, FLOOR_K = 32, 16, 6
"""A path that is taken only for its rounding needs so many positions, from answers of that cap. The
load leaves room for one round of prompts."""
REREAD_A_SIZING_ROUND = 2
"""The answers that diverged furthest are read again, for their positions past that point."""
TIMED_DEFAULT_TOKENS = 8
"""The built-in prompts stand for nobody's traffic, so a few tokens will do to time them."""

# Shrinking.
SHRINK_MISS_RATE = 0.05
"""A smaller setup is tried until a fault as common as the confirmed one is missed this seldom."""
MIN_SHRINK_TRIES, MAX_SHRINK_TRIES = 3, 30
SHORT_PROMPT_CHARACTERS = (100, 400, 1600, 6400)
SHORT_ANSWER_TOKENS = (8, 16, 32, 64, 128)
LENGTH_STEPS = 32
"""A prompt's length is bisected in so many steps, which takes five tries."""
MIN_REHEARSAL_HITS, REHEARSAL_HITS = 2, 3
"""One hit may be luck, so shrunken traffic must show it twice more, and a bug three times."""
MAX_REHEARSED = 3
"""A failed rehearsal goes back one step of shrinking, at most so often."""
PROMPTS_TO_SHOW_TEXT = 6
"""Where only logprobs moved, so many whole answers are tried for one that differs to the eye."""

# Checking a fix, and repro.py.
MIN_RECHECK_TRIES, MAX_RECHECK_TRIES = 12, 200
"""Twelve clean tries bound a rate at 22%. A rarer fault takes more, up to the second."""
HITS_TO_SETTLE = 3
"""With no control differing, so many show that the fault is still there."""
WHOLE_ANSWER_EVERY = 4
"""A fix for the first token may leave the later ones, so every fourth try has the whole cap."""
LONG_ANSWERS_FOR_A_SURE_FAULT = 3
"""So many clear a fault that showed in every long answer that was read again."""
REREADINGS_TO_CLEAR = 2
"""So many answers must be read again past where the fault began."""
IDENTIFYING_ANSWERS = 3
"""Kept from a diagnosis, so that the check of a fix can tell whether the same model answers."""
SCRIPT_MISS_RATE, MAX_SCRIPT_ROUNDS = 0.002, 300
"""repro.py has rounds enough to miss the fault this seldom, since `git bisect` runs it often."""
SANITY_TOKENS = 24
"""Of the two unrelated answers by which repro.py checks that the server works at all."""

# The budget.
MAX_REQUESTS, MAX_OTHER_REQUESTS = 1400, 6000
"""The measured ones, of which a noisy server takes about 1,000, and all the rest."""
SHARED_TOKENS, THOROUGH_SHARED_TOKENS = 100_000, 3_000_000
"""For an endpoint that may be paid for, unless `--max-total-tokens` gives more."""
OWN_TOKENS = 3_000_000
"""Enough to confirm and shrink a fault in the longest prompt. Short requests come on top."""
THOROUGH_BUDGET_TIMES = 12
SEARCH_SHARE = 0.8
"""What screening may use of the budget. The rest is kept to confirm and shrink what it finds."""
