"""OpenAI's legacy completions: one text, with no chat template. Its replies read as chat's do."""

from askagain.dialects.chat import Chat
from askagain.dialects.dialect import CannotSendError
from askagain.schema.base import Json


class Completions(Chat):
    route = "/completions"

    def encode(self, body: Json) -> Json:
        messages = body["messages"]
        is_text = all(isinstance(message.get("content"), str) for message in messages)
        roles = [message.get("role") for message in messages]
        if not is_text or roles not in (["user"], ["system", "user"]) or body.get("tools"):
            raise CannotSendError("several turns, images or tools")
        rest = {key: value for key, value in body.items() if key != "messages"}
        return {"prompt": "\n\n".join(message["content"] for message in messages)} | rest

    def wire_form(self, fields: Json) -> Json:
        if fields.get("logprobs") is not True:
            return fields
        counted = fields | {"logprobs": fields.get("top_logprobs", 2)}
        counted.pop("top_logprobs", None)
        return counted


DIALECT = Completions()
