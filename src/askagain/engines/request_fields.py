"""What some request fields do, on the engines that take them."""

from askagain.schema.base import Json
from askagain.schema.plan import FRESH_SALT

CACHE_SWITCHES: Json = {"cache_prompt": False, "cache_salt": FRESH_SALT}
"""The fields that keep one request from reading the prompt cache, with the values that do so."""

TOKEN_IDS_FIELD = "return_token_ids"
"""The field that asks vLLM to return token ids."""

PROMPT_BOUND = frozenset(
    "tool_choice parallel_tool_calls functions function_call response_format format stop grammar"
    " json_schema structured_outputs guided_json guided_regex guided_choice guided_grammar"
    " continue_final_message add_generation_prompt id_slot n top_n".split()
)
"""Fields that bind the answer to one prompt or cut it short. Background requests omit them."""

PENALTIES: Json = {
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "repeat_penalty": 1,
    "repetition_penalty": 1,
    "logit_bias": {},
}
"""Fields that change which token wins after the logprobs are taken, with their neutral values."""

CONTINUING: Json = {"continue_final_message": True, "add_generation_prompt": False}
"""The fields that make vLLM and SGLang continue a last assistant turn."""

CONSTRAINTS = frozenset(
    "response_format format grammar json_schema structured_outputs guided_json guided_regex"
    " guided_choice guided_grammar ignore_eos min_tokens bad_words".split()
)
"""Fields that rule tokens out after the logprobs are taken."""

ORDINARY = frozenset(
    "model stream stream_options max_tokens max_completion_tokens logprobs top_logprobs temperature"
    " top_p top_k min_p seed random_seed n user metadata store encoding_format keep_alive".split()
).union(CACHE_SWITCHES, [TOKEN_IDS_FIELD])
"""Fields that no cache's key needs. Any other field may be one that a key has missed."""

TOOL_FIELDS = ("tools", "tool_choice", "parallel_tool_calls")
"""The tools of a request, and the fields that a server refuses without them."""

SERVING = frozenset(
    "num_ctx num_gpu num_thread num_batch keep_alive provider chat_template_kwargs reasoning"
    " reasoning_effort think".split()
)
"""Fields that choose how the model is loaded, routed or prompted, whatever the question is."""

KEEP_MARKERS: Json = {
    "ignore_eos": True,
    "skip_special_tokens": False,
    "include_stop_str_in_output": True,
    "no_stop_trim": True,
}
"""Fields that ask for a model's special tokens in its answer, with the value that does so."""


def only_provider(name: str) -> dict[str, object]:
    """Return the value of `provider` that holds a router's request to this one."""
    return {"only": [name], "allow_fallbacks": False}
