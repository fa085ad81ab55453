"""Which API a body was written for, and its prompt where that API has a form of its own."""

from askagain import limits
from askagain.dialects import all_dialects, api_at, dialect_named
from askagain.prompts.drafts import Draft, NoPromptError
from askagain.schema.base import Json
from askagain.schema.plan import Written

_ALIASES = {"embedding": "embeddings", "reranking": "rerank"}
"""llama.cpp's other names for these routes."""
_ROUTES_READ = ", ".join(dialect.usual_path for dialect in all_dialects().values())

MAYBE_EMBEDDINGS = (
    "A body with a model and an input may be an embeddings call or a Responses body. Unless"
    " the API is chosen, its input is sent as a chat's prompt."
)


def written_for(fields: Json, path: str) -> tuple[Written | None, list[str]]:
    """And notes. `path` is a batch line's or a curl command's. Raises ValueError with a remedy."""
    last = path.rstrip("/").rpartition("/")[2][:60]
    _refuse_what_cannot_repeat(fields)
    if path and (api := api_at(path)):
        return Written(api=api), []
    if last in _ALIASES:
        if "content" in fields:
            fields["input"] = fields.pop("content")
        api = _ALIASES[last]
        return Written(api=api), [f"/{last} goes to {dialect_named(api).usual_path}, its equal."]
    written = _by_fields(fields)
    if not last:
        return written, []
    if "messages" not in fields and "prompt" not in fields:
        raise ValueError(
            f"askagain does not speak the route /{last}. Write the request for one of"
            f" {_ROUTES_READ}."
        )
    # llama.cpp's /completion, for one, takes the body of /v1/completions.
    api = written.api if written else "chat" if "messages" in fields else "completions"
    note = f"askagain does not speak the route /{last}, so the body's fields chose its API."
    return Written(api=api), [note]


def own_form_draft(fields: Json, written: Written) -> Draft | None:
    """None if that API's bodies are in the neutral form."""
    dialect = dialect_named(written.api)
    dialect.check_items(fields)
    if dialect.item_count(fields) > limits.ITEMS:
        raise ValueError(f"the body asks for over {limits.ITEMS:,} answers at once. Shorten it.")
    try:
        neutral = dialect.neutral(fields)
    except (LookupError, TypeError, AttributeError):
        raise ValueError(
            f"this is not a whole request for {dialect.usual_path}. Mend it, or check its route."
        ) from None
    if neutral is None:
        return None
    said = [m.get("content") for m in neutral["messages"] if m["role"] != "system"]
    if not any(each.strip() if isinstance(each, str) else each for each in said):
        raise NoPromptError("the prompt is empty")
    return Draft(neutral, written.model_copy(update={"body": fields}))


def _by_fields(fields: Json) -> Written | None:
    said = {api: dialect.recognises(fields) for api, dialect in all_dialects().items()}
    # Later dialects are the more particular: a body with Ollama's options has a prompt too.
    found = [api for api, certainty in said.items() if certainty]
    return Written(api=found[-1], is_certain=said[found[-1]] == "certain") if found else None


def _refuse_what_cannot_repeat(fields: Json) -> None:
    if "input" not in fields or "model" not in fields:
        return
    if fields.get("conversation"):
        raise ValueError(
            "each request would add to the conversation, so no two would be the same. Put its"
            " turns in the input, or use previous_response_id."
        )
    if fields.get("background") is True:
        raise ValueError("a background response has no answer to read. Remove background.")
