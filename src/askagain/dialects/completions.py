"""OpenAI's legacy completions: one text, with no chat template. Its replies read as chat's do."""

from askagain.dialects.chat import Chat
from askagain.dialects.dialect import CannotSendError, Certainty
from askagain.dialects.neutral import conversation, less
from askagain.schema.base import Json


class Completions(Chat):
    route = "/completions"
    list_fields = ("prompt",)

    def encode(self, body: Json) -> Json:
        body = super().encode(body)
        messages = body["messages"]
        is_text = all(isinstance(message.get("content"), str) for message in messages)
        roles = [message.get("role") for message in messages]
        if not is_text or roles not in (["user"], ["system", "user"]) or body.get("tools"):
            raise CannotSendError("several turns, images or tools")
        prompt = "\n\n".join(message["content"] for message in messages)
        return {"prompt": prompt} | less(body, "messages")

    def recognises(self, body: Json) -> Certainty | None:
        is_chat = not {"messages", "system", "tools"}.isdisjoint(body)
        if is_chat or "model" not in body or not _is_prompt(body.get("prompt")):
            return None
        is_own = self.only_here(body) or type(body.get("logprobs")) is int
        return "certain" if is_own else "likely"

    def neutral(self, body: Json) -> Json:
        prompt = body["prompt"]
        if isinstance(prompt, list):
            prompt = "\n\n".join(prompt) if isinstance(prompt[0], str) else str(prompt)
        fields = less(body, "prompt")
        if type(count := fields.get("logprobs")) is int:
            fields |= {"logprobs": True, "top_logprobs": count}
        return {"messages": conversation(prompt)} | fields

    def only_here(self, body: Json) -> str | None:
        if isinstance(body["prompt"], list) and not isinstance(body["prompt"][0], str):
            return "token ids"
        if isinstance(body["prompt"], list) and body["prompt"][1:]:
            return "a list of prompts"
        return next((name for name in ("suffix", "echo") if body.get(name)), None)

    def with_system(self, body: Json, system: str) -> Json:
        if not isinstance(body["prompt"], str):
            raise CannotSendError("a list for its prompt")
        return body | {"prompt": f"{system}\n\n{body['prompt']}"}

    def wire_form(self, fields: Json) -> Json:
        if fields.get("logprobs") is not True:
            return fields
        counted = fields | {"logprobs": fields.get("top_logprobs", 2)}
        counted.pop("top_logprobs", None)
        return counted


def _is_prompt(value: object) -> bool:
    """A text, a list of texts, or token ids."""
    if isinstance(value, list):
        # An item of another type is named when the list is checked.
        return any(type(item) in (str, int) for item in value) and dict not in map(type, value)
    return isinstance(value, str)


DIALECT = Completions()
