import pytest

from askagain.secrecy.names import environment_secrets, names_a_secret
from askagain.secrecy.scrubber import Scrubber


@pytest.mark.parametrize(
    "name",
    "OPENAI_KEY PGPASSWORD SECRET_KEY_BASE API_KEY_2 MODEL_API_KEY HF_TOKEN DB_PASS apiKey"
    " x-api-key Authorization authorization_token connection_string X-Amz-Signature Cookie"
    " MODEL_TOKEN CACHE_PASSWORD SECRETKEY ACCESSKEY DBPASS connect-code SORT_SECRET".split(),
)
def test_these_name_a_secret(name):
    assert names_a_secret(name)


@pytest.mark.parametrize(
    "name",
    "SORT_KEY API_KEY_FILE TOKEN_URL SSH_AUTH_SOCK max_tokens eos_token prompt_cache_key"
    " Idempotency-Key GIT_AUTHOR_NAME KEYBOARD TOKENIZERS_PARALLELISM".split(),
)
def test_these_do_not(name):
    assert not names_a_secret(name)


def test_a_folder_is_no_secret(monkeypatch, tmp_path):
    monkeypatch.setenv("PWD", str(tmp_path))
    assert "PWD" not in dict(environment_secrets())


@pytest.mark.parametrize(
    "body",
    [
        {"tools": [{"function": {"parameters": {"properties": {"api_key": {"type": "string"}}}}}]},
        {"tools": [{"input_schema": {"properties": {"password": {"description": "Theirs."}}}}]},
        {"messages": [{"content": [{"type": "tool_use", "input": {"key": "colour"}}]}]},
        {"messages": [{"content": "https://example.com/?token=abc"}]},
        {"logit_bias": {"token": "1"}, "stop": ["key"], "prompt_cache_key": "a"},
        {"tools": [{"server_url": "https://mcp.example.com/sse"}]},
    ],
)
def test_what_a_model_reads_is_left_as_it_is(body):
    assert Scrubber().fields(body) == body
