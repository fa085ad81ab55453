"""A rereading accuses or passes an answer only after the same prompt, and by its own tokens."""

import json
from pathlib import Path

import pytest
from openai.types.chat import ChatCompletion

import askagain
from askagain.difference.alignment import is_spelled_by_its_tokens
from askagain.schema.response import Response
from askagain.schema.tokens import Tokens
from tests.support.toy_engine import ToyEngine

TURN = {"role": "user", "content": "Name some places."}
REQUEST = {"model": "m", "temperature": 0, "messages": [TURN]}
WITH_LOGPROBS = {"logprobs": True, "top_logprobs": 5}
PREFILLED = {
    "messages": [TURN, {"role": "assistant", "content": "Well:"}],
    "continue_final_message": True,
    "add_generation_prompt": False,
}


def text_of(reply):
    return reply["choices"][0]["message"]["content"]


def reread(engine, request, saved):
    Path("answer").write_text(saved if isinstance(saved, str) else json.dumps(saved))
    with engine.server() as server:
        run = askagain.reread(server.url, [request], answer=Path("answer"))
    assert askagain.verify(run).problems == []
    return askagain.analyse(run), run


def kinds(report):
    return [answer.kind for answer in report.reread]


def spoiled(text):
    words = text.split(" ")
    return " ".join([*words[:9], "zebra", "crossing", *words[11:]])


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("ollama", {"think": False}),
        ("ollama", {"think": "high"}),
        ("ollama", {"reasoning_effort": "none"}),
        ("ollama", {"reasoning_effort": "low"}),
        ("vllm", PREFILLED),
        ("sglang", PREFILLED),
        ("vllm", {"documents": [{"title": "a", "text": "Dunes move."}]}),
        ("vllm", {"chat_template": "mine"}),
        ("vllm", {"reasoning_effort": "low"}),
    ],
)
def test_a_field_that_changes_the_prompt_is_kept(name, fields):
    engine, request = ToyEngine(name), REQUEST | fields
    answer = text_of(engine.chat(request))
    assert kinds(reread(engine, request, answer)[0]) == ["rounding"]
    assert reread(engine, request, spoiled(answer))[0].reread[0].wrong_from == 9


def test_a_prompt_that_cannot_be_tokenized_alike_is_read_on_its_own_route():
    engine, request = ToyEngine(tells_prompt_ids=False), REQUEST | {"reasoning_effort": "a b c"}
    report, run = reread(engine, request, text_of(engine.chat(request)))
    assert (kinds(report), run.readings[-1].way) == (["rounding"], "text_steps")


@pytest.mark.parametrize("inserts", ["<think>\n\n</think>\n\n", "<|channel|>final<|message|>"])
def test_tokens_that_the_template_inserts_are_not_scored(inserts):
    engine = ToyEngine(inserts=inserts)
    answer = text_of(engine.chat(REQUEST))
    report, run = reread(engine, REQUEST, answer)
    assert (kinds(report), "".join(run.readings[-1].tokens.text)) == (["rounding"], answer)


def test_a_reply_to_another_prompt_is_not_accused():
    engine = ToyEngine()
    reply = engine.chat(REQUEST | WITH_LOGPROBS | {"documents": [{"text": "Dunes move."}]})
    report, _ = reread(engine, REQUEST, reply)
    assert kinds(report) == ["unknown"]
    assert "prompt tokens" in report.reread[0].evidence


@pytest.mark.parametrize("asked", [{"n": 2}, {}])
def test_each_choice_of_a_reply_is_read_by_itself(asked):
    engine = ToyEngine()
    reply = json.loads(json.dumps(engine.chat(REQUEST | {"n": 2})))
    assert kinds(reread(engine, REQUEST | asked, reply)[0]) == ["rounding"] * 2
    reply["choices"][1]["message"]["content"] = spoiled(text_of(reply))
    wrong = reread(engine, REQUEST | asked, reply)[0].reread[0]
    assert (wrong.kind, wrong.repeat, wrong.wrong_from) == ("corruption", 1, 9)


def test_an_empty_choice_is_not_passed_over():
    engine = ToyEngine()
    reply = json.loads(json.dumps(engine.chat(REQUEST | {"n": 2})))
    reply["choices"][1]["message"]["content"] = ""
    with pytest.raises(askagain.InputError, match="Choice 2 of that reply is empty"):
        reread(engine, REQUEST | {"n": 2}, reply)


@pytest.mark.parametrize(
    ("tokens", "content", "is_spelled"),
    [
        ("Да|,| это| маяк|.", "Да, это маяк.", True),
        ("Да| это| маяк", "Да это", False),
        ("Да| это", "Да это маяк", False),
        ("灯|\ufffd|\ufffd|很|高", "灯塔很高", True),
        ("灯|\ufffd|\ufffd|很|高", "灯塔", False),
        ("çģ¯|å¡Ķ|é«ĺ", "灯塔高", True),
        ("Да| это| стоп", "Да это ", True),
    ],
)
def test_the_spelling_of_other_scripts_is_checked_as_far_as_tokens_hold_it(
    tokens, content, is_spelled
):
    pieces = tokens.split("|")
    listed = Tokens(text=pieces, logprob=[-0.1] * len(pieces), top=[[(t, -0.1)] for t in pieces])
    response = Response(content=content, tokens=listed, completion_tokens=len(pieces))
    assert is_spelled_by_its_tokens(response, ["стоп"]) == is_spelled


def test_the_choices_of_a_run_are_read_by_themselves():
    with ToyEngine().server() as server:
        audit = askagain.measure(server.url, [REQUEST | {"n": 2}], n=2, k=1, control=False)
        assert kinds(askagain.analyse(askagain.reread(server.url, audit))) == ["rounding"]


def test_our_own_joining_of_choices_is_refused():
    with pytest.raises(askagain.InputError, match="several answers"):
        askagain.reread("localhost:1", [REQUEST | {"n": 2}], answer="[1] amber\n\n[2] brook")


def as_an_object(reply):
    named = {"id": "a", "created": 1, "model": "m", "object": "chat.completion"}
    return repr(ChatCompletion.construct(**reply, **named))


@pytest.mark.parametrize(
    "save",
    [
        lambda reply: f"```json\n{json.dumps(reply, indent=2)}\n```\n",
        lambda reply: f"~~~\n{reply}\n~~~",
        str,
        lambda reply: str(json.dumps(reply).encode()),
        as_an_object,
    ],
    ids=["fence", "fenced dict", "dict", "bytes", "object"],
)
def test_a_reply_reads_the_same_however_it_was_printed(save):
    engine = ToyEngine()
    report, _ = reread(engine, REQUEST, save(engine.chat(REQUEST | WITH_LOGPROBS)))
    assert [(answer.kind, answer.basis) for answer in report.reread] == [("rounding", "logprobs")]


@pytest.mark.parametrize(
    ("saved", "said"),
    [
        ('It gave: {"choices": [{"message": {"content": "a"}}]}', "other text around it"),
        ("ChatCompletionMessage(content='amber', role='assistant')", "as Python prints it"),
        ("content='amber' additional_kwargs={} response_metadata={}", "as Python prints it"),
        ("{'role': 'assistant', 'content': 'amber'}", "one message of a reply"),
        ("' amber\\n brook'", "one quoted string"),
        ("[TextBlock(citations=None, text='amber', type='text')]", "as Python prints it"),
        ("['amber brook']", "a list of one quoted string"),
    ],
)
def test_a_reply_that_cannot_be_read_is_not_taken_for_the_models_words(saved, said):
    with pytest.raises(askagain.InputError, match=said):
        reread(ToyEngine(), REQUEST, saved)


def test_a_fence_around_plain_text_is_named_and_not_accused():
    engine = ToyEngine()
    report, _ = reread(engine, REQUEST, f"```\n{text_of(engine.chat(REQUEST))}\n```")
    assert kinds(report) == ["unknown"]
    assert "Markdown fence" in report.reread[0].evidence


@pytest.mark.parametrize("change", [lambda text: text[40:], lambda text: text[:-12], str.upper])
def test_a_text_that_its_logprobs_do_not_spell_is_not_passed(change):
    engine = ToyEngine()
    reply = engine.chat(REQUEST | WITH_LOGPROBS)
    reply["choices"][0]["message"]["content"] = change(text_of(reply))
    assert kinds(reread(engine, REQUEST, reply)[0]) != ["rounding"]


@pytest.mark.parametrize("name", ["vllm", "sglang", "ollama"])
@pytest.mark.parametrize("as_text", [True, False])
def test_an_answer_that_was_cut_is_neither_passed_nor_accused(name, as_text):
    engine = ToyEngine(name, answer_tokens=60)
    reply = engine.chat(REQUEST | WITH_LOGPROBS | {"max_tokens": 7})
    reply["choices"][0]["finish_reason"] = "stop"
    report, _ = reread(engine, REQUEST, text_of(reply) if as_text else reply)
    assert kinds(report) == ["unknown"]
    assert "would have gone on after token 7" in report.reread[0].evidence


def test_a_cut_that_the_request_explains_is_passed():
    engine = ToyEngine(answer_tokens=60)
    words = text_of(engine.chat(REQUEST)).split(" ")
    answer = " ".join(words[:21])
    for explaining in ({"max_tokens": 20}, {"stop": [" ".join(words[21:23])]}):
        assert kinds(reread(engine, REQUEST | explaining, answer)[0]) == ["rounding"]


def test_sglang_scores_an_answer_in_one_request():
    engine = ToyEngine("sglang", "1.0.1", answer_tokens=150)
    report, run = reread(engine, REQUEST, text_of(engine.chat(REQUEST)))
    assert (kinds(report), run.readings[-1].way) == (["rounding"], "prompt_logprobs")
    assert run.readings[-1].requests <= 3


@pytest.mark.parametrize(("version", "most"), [("0.19.1", 256), ("0.26.0", 0), ("0.36.0", 4096)])
def test_an_engine_is_asked_to_score_only_what_it_has_memory_for(version, most):
    engine = ToyEngine(version=version)
    request = REQUEST | {"messages": [{"role": "user", "content": "Some more words. " * 300}]}
    assert kinds(reread(engine, request, text_of(engine.chat(request)))[0]) == ["rounding"]
    assert max(engine.scored, default=0) <= most
    assert bool(engine.scored) == (most > 900)
