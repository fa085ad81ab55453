"""The makers' own clients, with strict validation, accept what the simulator says."""

import anthropic
import openai
import pytest

from askagain.simulator import Behaviour, Simulator
from askagain.simulator.server import MODEL

SCHEMA = {"type": "object", "properties": {"days": {"type": "integer"}}}
TURNS = [{"role": "user", "content": "Name a river."}]
STRICT = {"api_key": "none", "max_retries": 0, "_strict_response_validation": True}


@pytest.fixture
def clients(request):
    with (
        Simulator(Behaviour(seconds=0, **getattr(request, "param", {}))) as simulator,
        openai.OpenAI(base_url=simulator.url, **STRICT) as one,
        anthropic.Anthropic(base_url=simulator.url.removesuffix("/v1"), **STRICT) as other,
    ):
        yield one, other


def responses(client, **fields):
    fields |= {"model": MODEL, "input": TURNS, "temperature": 0}
    with client.responses.stream(**fields) as stream:
        *_, last = stream
    return client.responses.create(**fields), last.response


def messages(client, **fields):
    fields = {"model": MODEL, "messages": TURNS, "max_tokens": 99} | fields
    fields["extra_body"] = {"temperature": 0}
    with client.messages.stream(**fields) as stream:
        return client.messages.create(**fields), stream.get_final_message()


def test_one_prompt_gets_one_text_through_every_api(clients):
    one, other = clients
    chat = one.chat.completions.create(model=MODEL, messages=TURNS, temperature=0)
    asked = {"model": MODEL, "prompt": "Name a river.", "temperature": 0, "logprobs": 2}
    legacy = one.post("/completions", body=asked, cast_to=openai.types.Completion)
    texts = [each.output_text for each in responses(one, include=["message.output_text.logprobs"])]
    texts += [each.content[0].text for each in messages(other)]
    assert [*texts, legacy.choices[0].text] == [chat.choices[0].message.content] * 5


def test_a_tool_call(clients):
    tool = {"type": "function", "name": "forecast", "parameters": SCHEMA, "strict": False}
    plain, streamed = (each.output[0] for each in responses(clients[0], tools=[tool]))
    assert (streamed.name, streamed.arguments) == ("forecast", plain.arguments)
    tool = {"name": "forecast", "input_schema": SCHEMA}
    plain, streamed = messages(clients[1], tools=[tool])
    assert (streamed.stop_reason, streamed.content[0].input) == ("tool_use", plain.content[0].input)
    assert list(plain.content[0].input) == ["days"]


@pytest.mark.parametrize("clients", [{"plant": ["empty"]}], indirect=True)
def test_reasoning_that_meets_the_cap(clients):
    for each in responses(clients[0], max_output_tokens=16):
        assert (each.status, each.output[0].type) == ("incomplete", "reasoning")
        assert each.usage.output_tokens_details.reasoning_tokens == 16
    for each in messages(clients[1], max_tokens=16):
        assert (each.stop_reason, each.usage.output_tokens) == ("max_tokens", 16)
        assert len(each.content[0].thinking.split()) == 16


@pytest.mark.parametrize("clients", [{"fault": "429", "fault_every": 1}], indirect=True)
def test_an_error(clients):
    with pytest.raises(openai.RateLimitError, match="simulated fault"):
        responses(clients[0])
    with pytest.raises(anthropic.RateLimitError, match="simulated fault"):
        messages(clients[1])
