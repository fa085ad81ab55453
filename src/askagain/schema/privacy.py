"""Which stored fields may be shared, and which may hold words from a server.

A field that is not listed here is private: redaction drops it, and a response's is searched for API
keys. A test asks for every field to be listed, so that someone has decided.
"""

from functools import cache
from typing import NamedTuple

from askagain.schema.base import Model
from askagain.schema.batches import Batch, Probe, Setup
from askagain.schema.checks import HealthCheck
from askagain.schema.comparisons import ConditionDifference
from askagain.schema.findings import (
    Against,
    Claim,
    Conclusions,
    Earlier,
    Finding,
    Pair,
    Recheck,
    Speed,
    Symptom,
    TimedLoad,
    TuningReport,
    TuningRow,
)
from askagain.schema.plan import Arm, Prompt, RequestGroup, Spec, StepTaken, Written
from askagain.schema.rates import ProviderDistance, Providers
from askagain.schema.readings import Continuation, Reading, Reread, RereadAnswer
from askagain.schema.response import Exchange, Failure, Response, ToolCall
from askagain.schema.run import (
    Address,
    Break,
    Change,
    Figure,
    Figures,
    OutcomeFunction,
    Price,
    Run,
    Server,
    Start,
    Tuning,
)
from askagain.schema.sizes import PathGap, Reach, Retrieval, Size, Stretch
from askagain.schema.tokens import Tokens
from askagain.schema.traces import Call, ProgramRun, RawReply, Replayed, Trace


class Fields(NamedTuple):
    """One model's field names, sorted by privacy. Each string holds names separated by spaces."""

    plain: str = ""
    """Numbers, switches and askagain's own words. Redaction keeps them."""
    metadata: str = ""
    """What a server calls itself. It is searched for API keys, and redaction keeps it."""
    parts: str = ""
    """Fields that hold other models, whose own entries in `FIELDS` decide."""
    private: str = ""
    """Text of a user or a model. Redaction drops it, or puts a number in its place."""


# Plain fields that two models share.
_EXCHANGE = (
    "arm part turn start first_token end lag pause prompt_tokens completion_tokens cost company"
)
_REREAD = "arm repeat stride batch most"

FIELDS: dict[type[Model], Fields] = {
    Run: Fields(
        plain="format version tool_version kind status simulated redacted started_at ended_at api"
        " shuffle_seed default_max_tokens headline_arm ending sha256",
        metadata="model provider",
        parts="endpoint server price spec outcome preflight breaks figures steps arms prompts"
        " responses resent filler earlier conclusions trace",
        private="status_detail set_name notes whole_floats readings tuning secret_checksums",
    ),
    Tuning: Fields(plain="is_finished", private="command starts"),
    Start: Fields(private="settings command failure run diagnosis"),
    TuningReport: Fields(
        plain="best codes noise first_token_noise is_finished comparisons",
        parts="rows reach speed_as_given timed_load",
        private="command",
    ),
    TuningRow: Fields(
        plain="settings verdict throughput_ratio first_token_ratio mended new starts",
        private="detail",
    ),
    Address: Fields(plain="scheme host_hash path_hash is_loopback is_private", private="base_url"),
    Server: Fields(
        plain="engine slots context model_listed cache_switch logprobs refuses repeat_penalty"
        " reuses_ids unsteady max_items min_cap is_context_the_models speculates"
        " trial_requests trial_tokens trial_cost is_hosted reasoning_tokens reasoning_room",
        metadata="version quantisation weights model providers",
        private="trial_answer rendered",
    ),
    Price: Fields(plain="input output cached_input source"),
    OutcomeFunction: Fields(plain="source sha256", private="name"),
    Change: Fields(plain="field action to", private="shape reason"),
    Break: Fields(plain="resumed_at responses torn_line"),
    Figures: Fields(plain="method_version", parts="rates"),
    Figure: Fields(plain="arm level rate ci ci_fixed prompts prompts_disagreeing"),
    Arm: Fields(
        plain="name n k mode cache filler stream logprobs vary_seed reference role stage"
        " one_token series",
        parts="requests setup",
        private="overrides prompts",
    ),
    RequestGroup: Fields(plain="added cap nested_in", private="prompts parameters"),
    Spec: Fields(private="settings prompts connection header_names out nonce"),
    StepTaken: Fields(plain="repeats turn", parts="volleys probe", private="rereads"),
    Reread: Fields(plain=_REREAD, private="prompt_id"),
    Reading: Fields(
        plain=f"{_REREAD} way why_not positions offsets prompt_tokens requests tokens_spent end",
        private="prompt_id tokens continuation",
    ),
    Continuation: Fields(plain="has_ended", private="text top"),
    RereadAnswer: Fields(
        plain="repeat kind basis evidence wrong_from near_tie",
        parts="size",
        private="prompt_id prompt shown",
    ),
    Size: Fields(
        plain="kind gap ci floor is_floor_measured resolution places responses why unit"
        " has_other_length ratio ratio_ci kl limit is_floor_firm",
        parts="stretch paths",
        private="by_position",
    ),
    PathGap: Fields(plain="name gap ci places outlier unit is_narrow is_occasional uses_the_cache"),
    Reach: Fields(plain="answer_tokens prompt_tokens has_tool_call"),
    Retrieval: Fields(plain="of items changed"),
    Stretch: Fields(plain="begins_at gap responses"),
    Setup: Fields(
        metadata="provider",
        plain="cap cache stream logprobs sampling vary_seed k company in_turn long_words before"
        " fresh openings kept twin rows checks without",
    ),
    Batch: Fields(plain="arm side is_led_in", private="requests"),
    Probe: Fields(plain="number factor purpose anchors floor alpha only_with steadies covers"),
    Earlier: Fields(
        plain="run_sha256 tokens_per_second advised unsure",
        metadata="conditions",
        parts="claims speed paths",
        private="file answers",
    ),
    Speed: Fields(plain="tokens_per_second first_token_seconds request_seconds cached_share"),
    TimedLoad: Fields(plain="at_once prompt_tokens answer_tokens cached_share"),
    Claim: Fields(
        plain="code hits tries varied_alone begins_at gap at_once needs_logprobs is_in_state"
        " is_shared_answer only_when answer_tokens",
        private="sound_answer",
    ),
    Conclusions: Fields(
        plain="not_tried",
        parts="symptom checks findings against retrieval tuning",
        private="reread",
    ),
    Symptom: Fields(
        plain="seen kind in_text responses leaked has_collapsed layer blind_spots has_no_answers"
        " cut_short",
        parts="size reach",
        private="pair",
    ),
    Finding: Fields(
        plain="code status evidence advice p_value upper_bound from_k reaches_text summary kind"
        " only_with from_tokens setting layer twin tokens_held shares is_in_state blind_spot",
        parts="size providers",
        private="command pair how_sure",
    ),
    Providers: Fields(parts="each"),
    ProviderDistance: Fields(
        plain="responses prompts differs others_differ gap others_gap p_value is_apart",
        metadata="name",
    ),
    HealthCheck: Fields(
        plain="code status advice summary kind setting only_when hits tries from_k from_tokens",
        private="evidence command",
    ),
    Pair: Fields(plain="usual_label odd_label fork margin", private="prompt usual odd responses"),
    Against: Fields(
        plain="run_sha256 verdict tokens_per_second_before tokens_per_second_now throughput_ratio"
        " advised first_token_ratio first_token_seconds request_seconds unsure held_to",
        parts="findings differences timed_load",
        private="file",
    ),
    ConditionDifference: Fields(plain="name", metadata="a b"),
    Recheck: Fields(plain="code verdict evidence hits tries upper_bound"),
    Prompt: Fields(
        plain="own verbatim rows",
        private="id family body whole neutral written source tag primer siblings expected",
    ),
    Written: Fields(plain="api is_certain", private="body"),
    Exchange: Fields(plain=_EXCHANGE, parts="error"),
    Response: Fields(
        plain=f"{_EXCHANGE} repeat tokens_as cached_tokens reasoning_tokens created cache_hit"
        " outcome_class grade vectors_as preemptions",
        metadata="model fingerprint provider",
        parts="error",
        private="prompt_id content tool_calls reasoning finish_reason tokens id outcome"
        " call_ids opaque rows vectors headers",
    ),
    Trace: Fields(plain="suspect", parts="runs", private="ignored set_aside replayed"),
    Replayed: Fields(plain="run live_from sense", private="end"),
    ProgramRun: Fields(plain="repeat end exit_code", parts="steps failed", private="printed"),
    Call: Fields(plain="api gist is_parallel", parts="response", private="name action reply"),
    RawReply: Fields(plain="status should_retry is_cut", private="content_type body"),
    Failure: Fields(plain="reason status retry_after is_not_finite", private="message"),
    ToolCall: Fields(private="name arguments"),
    Tokens: Fields(private="text logprob packed_top ids"),
}


@cache
def shared_fields(model: type[Model]) -> list[str]:
    """Return the names of the model's fields that redaction keeps."""
    fields = FIELDS.get(model, Fields())
    return f"{fields.plain} {fields.metadata} {fields.parts}".split()


@cache
def fields_to_scrub(model: type[Model]) -> list[str]:
    """Return the names of the model's fields that must be searched for API keys."""
    plain = FIELDS.get(model, Fields()).plain.split()
    return [name for name in model.model_fields if name not in plain]
