"""Whether a server works at all: each fault that a check finds, and what is no fault."""

import random
from itertools import count

import pytest

import askagain
from askagain.reporting.summaries import summary_of
from tests.support.clock import on_test_clock
from tests.support.commands import check, failed_checks, finding
from tests.support.scripted import Reply, refusal
from tests.support.working_server import TEMPLATE_TOKENS, working_server

CODES = ["template", "truncation", "special_tokens", "parsing", "nonsense", "recall", "errors"]
PLAN = {"type": "object", "properties": {"goal": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "create_plan", "parameters": PLAN}}]
ESSAY = " ".join(f"Shelf {number} holds rope." for number in range(200))


def chat(*texts, **fields):
    roles = ["user", "assistant"] * len(texts)
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
    return {"model": "m", "messages": messages, "temperature": 0, "max_tokens": 40} | fields


def diagnosed(server, body=None, **options):
    """The checks alone, unless the options say otherwise."""
    with on_test_clock(server):
        run = askagain.diagnose(server.url, body and [body], **{"only": ["errors"]} | options)
    return askagain.analyse(run)


def test_a_server_that_works_passes_every_check():
    report = diagnosed(working_server())
    assert [(result.code, result.status) for result in report.checks] == [
        (code, "passed") for code in CODES
    ]


def test_the_checks_are_heard_before_any_factor_is_tried():
    events = []
    diagnosed(working_server(), on_event=events.append, only=["stream"])
    heard = [index for index, event in enumerate(events) if isinstance(event, askagain.Checked)]
    activities = [getattr(event, "activity", "") for event in events]
    assert sorted(events[index].check.code for index in heard) == sorted(CODES)
    assert max(heard) < activities.index("trying streaming")


# The template.


def lose_the_prompt(turn):
    turn.prompt_tokens, turn.words = 3, "The function should return a list of tuples".split()


def continue_the_text(turn):
    turn.prompt_tokens -= TEMPLATE_TOKENS
    turn.words = [",", *"and so the story went on for a good long while after that day".split()]


@pytest.mark.parametrize("engine", [None, "llama.cpp"])
def test_a_template_that_drops_the_prompt(engine):
    report = diagnosed(working_server(lose_the_prompt, engine=engine))
    assert failed_checks(report) == {"template"}
    assert "became 3 tokens" in check(report, "template").evidence


def test_one_answer_to_everything_with_no_token_counts():
    def canned(turn):
        turn.prompt_tokens, turn.words = None, "Sorry, the model is still loading.".split()

    report = diagnosed(working_server(canned))
    assert failed_checks(report) == {"template"}
    assert "still loading" in check(report, "template").evidence


@pytest.mark.parametrize("engine", [None, "Ollama"])
def test_no_template(engine):
    report = diagnosed(working_server(continue_the_text, engine=engine))
    assert failed_checks(report) == {"template"}
    assert ("Modelfile" in check(report, "template").advice) == (engine == "Ollama")


def test_a_template_that_drops_the_system_message():
    def drop_it(turn):
        turn.prompt_tokens = len(turn.body["messages"][-1]["content"].split()) + TEMPLATE_TOKENS

    rendering = {
        "/apply-template": lambda body: {"prompt": f"<u>{body['messages'][-1]['content']}"}
    }
    body = chat("Describe a boat.")
    body["messages"].insert(0, {"role": "system", "content": "Always answer like a pirate."})
    report = diagnosed(working_server(drop_it, engine="llama.cpp", posts=rendering), body)
    assert (
        check(report, "template").summary == "The chat template drops the request's system message."
    )


@pytest.mark.parametrize(
    "counted",
    [
        lambda turn: None,
        lambda turn: 0,
        lambda turn: 10,
        lambda turn: len(turn.prompt) // 4,
        lambda turn: len(turn.prompt.split()),
    ],
    ids=["absent", "zero", "constant", "by characters", "without the template"],
)
def test_counts_that_are_absent_or_estimated_accuse_nobody(counted):
    server = working_server(lambda turn: setattr(turn, "prompt_tokens", counted(turn)))
    report = diagnosed(server, chat(ESSAY))
    assert failed_checks(report) == set()
    assert check(report, "template").status == "untested"


# Truncation.


def cut_to(context):
    return lambda turn: setattr(turn, "prompt_tokens", min(turn.prompt_tokens, context))


@pytest.mark.parametrize("engine", [None, "Ollama"])
def test_the_users_prompt_is_cut_to_a_context_that_the_server_does_not_tell(engine):
    report = diagnosed(working_server(cut_to(700), engine=engine), chat(ESSAY))
    result = check(report, "truncation")
    assert (result.status, result.from_tokens) == ("failed", 700)
    assert result.setting == ("OLLAMA_CONTEXT_LENGTH=4096" if engine else None)


def test_a_context_that_the_modelfile_sets_is_not_fixed_by_a_variable():
    shown = {"/api/show": lambda _: {"parameters": "num_ctx     128"}}
    report = diagnosed(working_server(cut_to(128), engine="Ollama", posts=shown))
    result = check(report, "truncation")
    assert (result.status, result.setting) == ("failed", None)
    assert "PARAMETER num_ctx 4096" in result.advice


def test_early_turns_that_are_dropped_whole():
    def drop_old_turns(turn):
        if turn.prompt_tokens > 700:
            turn.prompt_tokens = len(turn.body["messages"][-1]["content"].split()) + TEMPLATE_TOKENS

    report = diagnosed(
        working_server(drop_old_turns), chat(ESSAY * 2, "Noted.", "What is on shelf 3?")
    )
    assert failed_checks(report) == {"truncation"}


@pytest.mark.parametrize(
    "texts",
    [["架子上有绳子和钉子" * 400], ["Shelf one holds some rope and a few old nails."] * 201],
    ids=["no spaces", "short turns"],
)
def test_a_cut_is_found_in_any_long_request(texts):
    def by_characters(turn):
        turn.prompt_tokens = min(len(turn.prompt) // 2 + TEMPLATE_TOKENS, 900)

    assert failed_checks(diagnosed(working_server(by_characters), chat(*texts))) == {"truncation"}


def test_an_estimate_of_the_last_turn_alone_is_no_truncation():
    def last_only(turn):
        turn.prompt_tokens = len(turn.body["messages"][-1]["content"].split()) + TEMPLATE_TOKENS

    report = diagnosed(working_server(last_only), chat(ESSAY, "Noted.", "What is on shelf 3?"))
    assert check(report, "truncation").status == "untested"


def test_an_estimate_and_a_leading_space_are_no_missing_template():
    def spaced(turn):
        turn.prompt_tokens, turn.words = max(len(turn.prompt) // 4, 1), ["", *turn.words]

    assert failed_checks(diagnosed(working_server(spaced))) == set()


def test_an_answer_that_passes_the_context():
    body = chat(ESSAY)
    report = diagnosed(working_server(engine="llama.cpp", context=815), body)
    assert check(report, "truncation").kind == "context_shift"
    assert "--no-context-shift" in check(report, "truncation").setting


def test_a_prompt_that_is_refused_is_not_truncated():
    def refuse_long(turn):
        return refusal("exceeds the context size") if turn.prompt_tokens > 200 else None

    assert check(diagnosed(working_server(refuse_long)), "truncation").status == "passed"


def test_what_only_our_own_long_prompts_overflow_is_no_fault():
    report = diagnosed(working_server(cut_to(600), engine="Ollama"), only=["length", "prefix"])
    assert failed_checks(report) == set()


def test_a_count_that_leaves_out_cached_tokens_is_no_truncation():
    seen = {ESSAY}

    def count_only_new_tokens(turn):
        turn.prompt_tokens = 20 if turn.prompt in seen else turn.prompt_tokens
        seen.add(turn.prompt)

    report = diagnosed(working_server(count_only_new_tokens, engine="Ollama"), chat(ESSAY))
    assert failed_checks(report) == set()


# Special tokens.


def test_a_marker_that_ends_answers_longer_than_the_default_cap():
    def ramble(turn):
        turn.words = [*turn.words, *(f"word{number}" for number in range(70)), "<|eot_id|>"]

    report = diagnosed(working_server(ramble))
    assert failed_checks(report) == {"special_tokens"}
    assert "<|eot_id|>" in check(report, "special_tokens").evidence


def test_an_answer_that_runs_on_into_another_turn():
    report = diagnosed(working_server(lambda turn: turn.words.append("\nuser\nThanks!")))
    assert check(report, "special_tokens").kind == "runs_on"


def test_a_marker_is_narrowed_to_the_field_that_brings_it():
    def with_min_p(turn):
        turn.words += ["<|im_end|>"] if "typical_p" in turn.body else []

    report = diagnosed(working_server(with_min_p), chat("Go on.", typical_p=0.9, mirostat=1))
    assert check(report, "special_tokens").only_when == ["with typical_p"]


def test_a_marker_is_narrowed_to_long_prompts():
    def when_long(turn):
        turn.words += ["<|im_end|>"] if turn.prompt_tokens > 600 else []

    result = check(diagnosed(working_server(when_long), chat(ESSAY)), "special_tokens")
    assert (result.only_when, result.from_tokens) == (["in a long prompt"], 809)


@pytest.mark.parametrize(
    "body",
    [
        chat("Go on.", ignore_eos=True),
        chat("Go on.", skip_special_tokens=False),
        chat("What does <|im_end|> mean?"),
        chat("Which special token ends a turn in ChatML?"),
    ],
)
def test_a_marker_that_the_request_calls_for_is_no_fault(body):
    def on_the_users(turn):
        turn.words += [] if turn.is_ours else ["<|im_end|>"]

    assert failed_checks(diagnosed(working_server(on_the_users), body)) == set()


def test_options_that_constrain_answers_stay_out_of_our_questions():
    def obey(turn):
        turn.words = ["yes", "<|im_end|>"] * 9 if turn.body.get("ignore_eos") else turn.words

    report = diagnosed(working_server(obey), extra_body={"ignore_eos": True})
    assert {result.status for result in report.checks} == {"passed"}


@pytest.mark.parametrize(
    "answer",
    [
        "orders\nuser\nproduct",
        "It was <s>$20</s>",
        "A fine hotel, with a good view of the old port: " * 2 + "★" * 8,
    ],
)
def test_an_ordinary_answer_that_looks_like_a_fault_is_none(answer):
    server = working_server(
        lambda turn: None if turn.is_ours else setattr(turn, "words", answer.split(" "))
    )
    assert failed_checks(diagnosed(server, chat("Go on."))) == set()


# Parsing.


def test_an_example_of_a_call_is_no_call():
    def show(turn):
        turn.words = turn.words if turn.is_ours else ['{"name": "create_plan", "arguments": {}}']

    body = chat("Show an example of a call.", tools=TOOLS)
    assert failed_checks(diagnosed(working_server(show), body)) == set()


def call_as_text_once_in(period):
    calls = count()

    def call(turn):
        if turn.body.get("tools"):
            is_text = period and next(calls) % period == period - 1
            turn.words = ['<tool_call>{"name": "create_plan"}</tool_call>'] if is_text else []
            turn.tool_calls = [] if is_text else [("create_plan", "{}")]

    return call


def test_one_sampled_tool_call_in_five_comes_as_text():
    body = chat("Plan a trip.", tools=TOOLS, temperature=0.7)
    result = check(diagnosed(working_server(call_as_text_once_in(5)), body), "parsing")
    assert (result.status, result.kind, result.only_when) == ("failed", "call_as_text", [])
    assert 0.15 < result.hits / result.tries < 0.25


def test_tool_calls_that_all_parse_pass():
    body = chat("Plan a trip.", tools=TOOLS, temperature=0.7)
    assert (
        check(diagnosed(working_server(call_as_text_once_in(0)), body), "parsing").status
        == "passed"
    )


@pytest.mark.parametrize("stream", [True, False])
def test_a_streamed_answer_arrives_as_reasoning_when_thinking_is_off(stream):
    def misplace(turn):
        if turn.body.get("stream") and "chat_template_kwargs" in turn.body:
            turn.reasoning, turn.words = " ".join(turn.words), []

    body = chat(
        "What is 17 plus 25?", stream=stream, chat_template_kwargs={"enable_thinking": False}
    )
    report = diagnosed(working_server(misplace), body)
    assert failed_checks(report) == {"parsing"}
    assert check(report, "parsing").only_when == ["when streamed", "with chat_template_kwargs"]


def test_reasoning_arrives_in_the_content_when_streamed():
    def think(turn):
        thoughts = "First I should think about what is being asked here"
        if turn.body.get("stream"):
            turn.words = thoughts.split() + turn.words
        else:
            turn.reasoning = thoughts

    result = check(diagnosed(working_server(think), chat("Go on.")), "parsing")
    assert (result.kind, result.only_when) == ("reasoning_as_text", ["when streamed"])


def test_a_model_that_reasons_at_length_passes():
    report = diagnosed(
        working_server(lambda turn: setattr(turn, "reasoning", "Hmm, let me see. " * 100))
    )
    assert failed_checks(report) == set()
    assert {check(report, code).status for code in ("parsing", "recall")} == {"passed"}


def test_reasoning_that_the_cap_cuts_is_no_fault_though_the_server_says_stop():
    def as_transformers_does(turn):
        cap = turn.body["max_tokens"]
        if cap < 100:
            turn.reasoning, turn.words, turn.prompt_tokens = (
                " ".join(["hmm", "so"] * cap)[: 3 * cap],
                [],
                None,
            )

    assert check(diagnosed(working_server(as_transformers_does)), "parsing").status != "failed"


# Nonsense and recall.


def rubbish(turn):
    turn.words, turn.logprob = (
        random.Random(turn.prompt).choices(["qz", "vx", "kw", "jj", "pf"], k=40),
        -6,
    )


def test_rubbish_with_flat_logprobs_ends_the_diagnosis():
    report = diagnosed(working_server(rubbish), only=[])
    assert failed_checks(report) == {"nonsense"}
    assert finding(report, "load").status == "untested"


def test_rubbish_without_logprobs():
    def jumble(turn):
        turn.words, turn.logprob = (
            random.Random(turn.prompt).sample("éta ще 的是 ال απ 한국".split(), 6),
            None,
        )

    assert failed_checks(diagnosed(working_server(jumble))) == {"nonsense"}


def test_rubbish_only_in_a_long_prompt():
    server = working_server(lambda turn: rubbish(turn) if turn.prompt_tokens > 256 else None)
    assert check(diagnosed(server), "nonsense").only_when == ["in a long prompt"]


def forget(turn):
    turn.words = (
        "The words are in the list".split()
        if "Repeat" in turn.prompt or "My list" in turn.prompt
        else turn.words
    )


def test_a_model_that_answers_and_cannot_recall():
    report = diagnosed(working_server(forget))
    assert failed_checks(report) == {"recall"}


def test_recall_that_is_lost_under_load():
    server = working_server(lambda turn: forget(turn) if turn.in_flight > 1 else None)
    result = check(diagnosed(server), "recall")
    assert (result.status, result.only_when) == ("failed", ["under load"])


def test_recall_that_is_lost_in_the_cache():
    seen = set()

    def when_cached(turn):
        if turn.prompt in seen and turn.prompt_tokens > 256:
            forget(turn)
        seen.add(turn.prompt)

    result = check(diagnosed(working_server(when_cached)), "recall")
    assert (result.status, result.only_when) == ("failed", ["when the prompt is cached"])


def test_forgetting_far_words_is_reported_and_is_no_fault():
    server = working_server(lambda turn: forget(turn) if turn.prompt_tokens > 256 else None)
    result = check(diagnosed(server), "recall")
    assert result.status == "passed"
    assert "but not from 300 words back" in result.evidence


@pytest.mark.parametrize(
    "answer", ["I am sorry, I can only help with orders.", "Das geht hier leider nicht.", "safe"]
)
def test_a_refusal_or_a_label_leaves_recall_untested(answer):
    def on_ours(turn):
        turn.words = answer.split() if turn.is_ours or answer == "safe" else turn.words

    report = diagnosed(working_server(on_ours))
    assert failed_checks(report) == set()
    assert check(report, "recall").status == "untested"


def test_a_model_that_refuses_temperature_0_is_still_checked():
    server = working_server(
        lambda turn: refusal("temperature") if turn.body.get("temperature") == 0 else None
    )
    body = {name: value for name, value in chat("Go on.").items() if name != "temperature"}
    assert check(diagnosed(server, body), "recall").status == "passed"


# Errors.


def failing_from(k, reply):
    return lambda turn: reply if turn.in_flight >= k else None


@pytest.mark.parametrize("k", [2, 4, 7, 20])
def test_the_least_load_that_fails_is_found_with_the_servers_own_error(k):
    server = working_server(
        failing_from(k, refusal("CUDA out of memory. Total capacity 24 GiB", 500))
    )
    report = diagnosed(server, only=["load"])
    result = check(report, "errors")
    assert (result.status, result.from_k) == ("failed", k)
    assert "CUDA out of memory" in result.evidence
    assert report.status == "complete"


def test_load_stops_rising_once_it_fails():
    server = working_server(failing_from(4, refusal("broken", 500)))
    assert max(arm.k for arm in diagnosed(server, only=[]).arms.values()) == 4


def test_streams_that_are_cut_beside_each_other():
    def interrupt(turn):
        if turn.in_flight > 1 and turn.body.get("stream"):
            turn.words, turn.ends_its_stream = [], False

    result = check(diagnosed(working_server(interrupt)), "errors")
    assert (result.kind, result.from_k) == ("stream_cut", 2)


def test_answers_that_come_back_empty_under_load():
    server = working_server(lambda turn: turn.words.clear() if turn.in_flight > 2 else None)
    assert "came back empty" in check(diagnosed(server), "errors").evidence


@pytest.mark.parametrize(
    "limit",
    [
        refusal("slow down", 429),
        Reply({}, 503),
        refusal("Concurrency limit exceeded", 500),
        refusal("server busy, maximum pending requests", 503),
    ],
)
def test_a_rate_limit_is_no_fault(limit):
    assert failed_checks(diagnosed(working_server(failing_from(3, limit)))) == set()


def test_failures_that_do_not_go_with_load_are_not_put_down_to_it():
    chance = random.Random(0)
    server = working_server(lambda turn: Reply({}, 502) if chance.random() < 0.15 else None)
    assert check(diagnosed(server, only=["load"]), "errors").status == "untested"


def test_a_server_that_load_breaks_for_good(cli):
    broken = []

    def for_good(turn):
        broken.extend([True] if turn.in_flight > 2 else [])
        return refusal("EngineDeadError", 500) if broken else None

    with on_test_clock(working_server(for_good)) as server:
        said = cli("diagnose", "--base-url", server.url)
    assert "stayed broken" in said.out
    assert "stopped answering" not in said.out + said.err


def test_a_request_that_always_fails_is_narrowed_to_its_length():
    server = working_server(
        lambda turn: refusal("index error", 500) if turn.prompt_tokens > 600 else None
    )
    result = check(diagnosed(server, chat(ESSAY)), "errors")
    assert (result.status, result.only_when) == ("failed", ["in a long prompt"])


def test_a_refusal_that_only_load_brings_is_a_fault():
    server = working_server(failing_from(2, refusal("Already borrowed")))
    assert failed_checks(diagnosed(server)) == {"errors"}


# What a failed check does to the rest.


@pytest.mark.parametrize(
    ("fault", "body", "later", "options"),
    [
        (lambda turn: forget(turn) if turn.in_flight > 1 else None, None, None, {"k": 1}),
        (
            cut_to(700),
            chat(ESSAY),
            lambda turn: refusal("wait", 429) if turn.prompt_tokens > 700 else None,
            {},
        ),
    ],
    ids=["the load is not tried", "the request is turned away"],
)
def test_a_fault_that_could_not_have_shown_again_is_not_fixed(fault, body, later, options):
    with on_test_clock(working_server(fault)) as server:
        before = askagain.diagnose(server.url, body and [body], only=["errors"])
    with on_test_clock(working_server(later or fault)) as server:
        after = askagain.diagnose(server.url, against=before, **options)
    assert askagain.analyse(after).against.verdict == "undecided"


def test_a_failed_check_leads_and_rounding_is_not_offered():
    def forget_and_round(turn):
        forget(turn)
        turn.logprob -= 0.03 * (turn.in_flight > 1)

    report = diagnosed(working_server(forget_and_round, engine="llama.cpp"), only=["load"])
    summary = summary_of(report)
    assert finding(report, "load").status == "found"
    assert summary.verdict == "The model cannot repeat a few words from its prompt."
    assert "-np 1" not in " ".join(step.line for step in summary.steps)


def test_a_redacted_run_keeps_its_checks_and_quotes_nothing(cli):
    with on_test_clock(working_server(failing_from(2, refusal("at /srv/private", 500)))) as server:
        cli("diagnose", "--base-url", server.url, "--only", "errors")
    cli("redact", "diagnosis.json", "--out", "shared.json")
    report = askagain.analyse("shared.json")
    assert failed_checks(report) == {"errors"}
    assert "/srv/private" not in report.model_dump_json()


def test_the_card_quotes_no_answer():
    summary = summary_of(diagnosed(working_server(lose_the_prompt)))
    assert "tuples" in summary.checks[0].text
    assert "tuples" not in summary.checks[0].unquoted + summary.verdict


def test_a_failed_check_stands_when_replicas_then_end_the_search():
    turns = count()

    def two_replicas_that_leak_a_marker(turn):
        if "boat" in turn.prompt and next(turns) % 2:
            turn.words, turn.prompt_tokens = ["Another", *turn.words], turn.prompt_tokens + 3
        turn.words = [*turn.words, "<|im_end|>"]

    server = working_server(two_replicas_that_leak_a_marker)
    report = diagnosed(server, chat("Describe a boat."), only=["backends"])
    assert finding(report, "backends").status == "found"
    assert failed_checks(report) == {"special_tokens"}
    assert check(report, "recall").status == "untested"


def test_a_missing_template_that_only_the_rendering_shows_is_not_said_to_continue_text():
    rendering = {"/apply-template": lambda body: {"prompt": body["messages"][-1]["content"]}}
    server = working_server(engine="llama.cpp", posts=rendering)
    result = check(diagnosed(server, chat("Describe a boat in a few words.")), "template")
    assert result.status == "failed"
    assert "continued" not in result.evidence
