"""Ollama's own /api/generate: one turn, with the parameters and counts of its chat route."""

from askagain.dialects.dialect import CannotSendError, Certainty
from askagain.dialects.neutral import conversation, less
from askagain.dialects.ollama_chat import OllamaChat
from askagain.dialects.ollama_form import has_ollama_fields
from askagain.dialects.reply import Reply
from askagain.schema.base import Json


class OllamaGenerate(OllamaChat):
    route = "/api/generate"
    content_fields = ("prompt", "system", "images", "suffix", "context")
    chat_api = "ollama"

    def encode(self, body: Json) -> Json:
        messages = super().encode(body)["messages"]
        roles = [message.get("role") for message in messages]
        if roles not in (["user"], ["system", "user"]) or body.get("tools"):
            raise CannotSendError("several turns or tools", "ollama")
        content = {"prompt": messages[-1].get("content") or ""}
        if len(messages) > 1:
            content["system"] = messages[0].get("content")
        if images := messages[-1].get("images"):
            content["images"] = images
        return content | less(body, "messages")

    def recognises(self, body: Json) -> Certainty | None:
        if "messages" in body or not isinstance(body.get("prompt"), str):
            return None
        own = self.only_here(body)
        if has_ollama_fields(body):
            return "certain" if own or body.get("images") else "likely"
        # Completions have a suffix too, and a data set may have keys of these names.
        is_own = own not in (None, "suffix") or bool(body.get("images"))
        return "certain" if is_own and "model" in body else None

    def neutral(self, body: Json) -> Json:
        messages = conversation(body["prompt"], body.get("system"))
        if body.get("images"):
            messages[-1]["images"] = body["images"]
        return {"messages": messages} | less(body, "prompt", "system", "images")

    def only_here(self, body: Json) -> str | None:
        found = {
            "raw": body.get("raw") is True,
            "template": "{{" in str(body.get("template")),
            "context": isinstance(context := body.get("context"), list)
            and {type(token) for token in context} == {int},
            "suffix": bool(body.get("suffix")),
        }
        return next((name for name, is_there in found.items() if is_there), None)

    def with_system(self, body: Json, system: str) -> Json:
        if body.get("raw") is True:
            raise CannotSendError("raw")
        return body | {"system": system}

    def _decode_text(self, payload: Json, reply: Reply) -> None:
        reply.add_content(payload["response"])
        reply.add_reasoning(payload.get("thinking") or "")


DIALECT = OllamaGenerate()
