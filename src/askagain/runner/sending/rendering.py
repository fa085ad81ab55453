"""A prompt as the engine's chat template renders it, where the engine will tell."""

from typing import Any

from askagain.endpoint.client import Client
from askagain.engines.catalogue import OLLAMA
from askagain.schema.base import Json, canonical
from askagain.schema.plan import Prompt
from askagain.schema.run import Run

_SECONDS = 30
_LONGEST = 20_000


async def rendered(client: Client, run: Run, prompt: Prompt) -> str | None:
    body: Json = {k: v for k, v in prompt.neutral_body.items() if k in ("messages", "tools")}
    is_chat = client.dialect.gives == "text" and "prompt" not in prompt.body
    if not is_chat or len(canonical(body)) > _LONGEST:
        return None
    body["model"] = run.model

    async def at(path: str, sent: Json, *keys: str) -> Any:
        found = await client.fetch(client.root_path + path, sent, seconds=_SECONDS)
        for key in keys:
            found = found.get(key) if isinstance(found, dict) else None
        return found

    text = None
    if run.server.engine == "llama.cpp":
        text = await at("/apply-template", body, "prompt")
    elif run.server.engine == OLLAMA:
        only = {"_debug_render_only": True, "stream": False, "options": {"num_predict": 1}}
        text = await at("/api/chat", body | only, "_debug_info", "rendered_template")
    elif run.server.engine in ("vLLM", "SGLang") and (ids := await at("/tokenize", body, "tokens")):
        text = await at("/detokenize", {"model": run.model, "tokens": ids}, "prompt")
    return client.scrubber.text(text[:_LONGEST]) if isinstance(text, str) else None
