"""A sound engine with a toy model, behind the routes by which vLLM, SGLang and Ollama reread.

Its tokens are words and markers, and every next token depends on all that came before. So a reader
that changes the prompt in any way sees another distribution, as on a real model.
"""

import random
import re
from dataclasses import dataclass, field

from tests.support.scripted import Scripted, refusal

END = "<|end|>"
_TOKEN = re.compile(r"<[^<> ]+>| ?[^\s<]+|\s|<")
_WORDS = [f" {word}" for word in "amber brook cedar dune ember fjord grove heath inlet".split()]
_LOGPROBS = (-0.05, -3.5, -4.5, -5.5, -6.5)
_VERSIONS = {"vllm": "/version", "sglang": "/server_info", "ollama": "/api/version"}


@dataclass
class ToyEngine:
    name: str = "vllm"
    version: str = "0.36.0"
    answer_tokens: int = 30
    inserts: str = ""
    """What the template puts before a last assistant turn, and not before a new one."""
    tells_prompt_ids: bool = True
    scored: list = field(default_factory=list)
    """The length of each prompt that it was asked to score."""
    _vocabulary: list = field(default_factory=list)

    def server(self):
        listing = {"data": [{"id": "m", "owned_by": self.name}]}
        routes = {"/v1/models": listing, _VERSIONS[self.name]: {"version": self.version}}
        self._server = Scripted(self._respond, routes=routes)
        return self._server

    def render(self, body):
        """Apply the chat template, which reads every field that a real one may."""
        think = body.get("think", body.get("reasoning_effort", "medium"))
        effort = "off" if think in (False, "none") else think
        head = f"<|system|> {body.get('chat_template', 'usual')} {effort}"
        head += "".join(f" {document['text']}" for document in body.get("documents", ()))
        text = head + "".join(f"<|{m['role']}|>{m['content']}{END}" for m in body["messages"])
        if not body.get("continue_final_message"):
            return f"{text}<|assistant|>"
        before, _, last = text.removesuffix(END).rpartition("<|assistant|>")
        return f"{before}<|assistant|>{self.inserts}{last}"

    def top_after(self, tokens):
        words = random.Random("".join(tokens)).sample(_WORDS, len(_LOGPROBS))
        if len(tokens[::-1][: tokens[::-1].index("<|assistant|>")]) >= self.answer_tokens:
            words[0] = END
        return dict(zip(words, _LOGPROBS, strict=True))

    def generate(self, tokens, cap=None):
        """Return each generated token with its alternatives, and the finish reason."""
        made = []
        while len(made) < (cap or 999):
            top = self.top_after([*tokens, *(token for token, _ in made)])
            if next(iter(top)) == END:
                return made, "stop"
            made.append((next(iter(top)), top))
        return made, "length"

    def chat(self, body):
        prompt = _TOKEN.findall(self.render(body))
        made, ending = self.generate(prompt, body.get("max_tokens"))
        choice = {"message": {"content": "".join(t for t, _ in made)}, "finish_reason": ending}
        if body.get("logprobs"):
            choice["logprobs"] = {"content": _entries(made)}
        choices = [choice | {"index": index} for index in range(body.get("n", 1))]
        reply = {"choices": choices, "usage": _usage(prompt, made)}
        if body.get("return_token_ids") and self.tells_prompt_ids:
            reply["prompt_token_ids"] = self._ids(prompt)
        return reply

    def _respond(self, body):
        path = self._server.paths[-1]
        if self.name == "ollama" and path.startswith("/api/"):
            return self._ollama(body)
        if path == "/tokenize":
            return self._tokenize(body)
        return self._completion(body) if path == "/v1/completions" else self.chat(body)

    def _tokenize(self, body):
        if self.name == "sglang" and {"continue_final_message", "add_generation_prompt"} <= {*body}:
            return refusal("continue_final_message needs no add_generation_prompt")
        # As on vLLM, the route knows nothing of the reasoning effort.
        known = {name: value for name, value in body.items() if name != "reasoning_effort"}
        text = body["prompt"] if "prompt" in body else self.render(known)
        return {"tokens": self._ids(_TOKEN.findall(text))}

    def _completion(self, body):
        prompt = [self._vocabulary[number] for number in body["prompt"]]
        made, ending = self.generate(prompt, body["max_tokens"])
        listed = made
        if body.get("echo"):
            self.scored.append(len(prompt))
            start = prompt.index("<|assistant|>") + 1
            read = [
                (t, self.top_after(prompt[:at]) if at >= start else {})
                for at, t in enumerate(prompt)
            ]
            listed = read + made
        logprobs = {
            "tokens": [token for token, _ in listed],
            "token_logprobs": [top.get(token, -12.0) for token, top in listed],
            "top_logprobs": [top for _, top in listed],
        }
        choice = {
            "text": "".join(logprobs["tokens"]),
            "logprobs": logprobs,
            "finish_reason": ending,
        }
        return {"choices": [choice], "usage": _usage(prompt, made)}

    def _ollama(self, body):
        text = body["prompt"] if body.get("raw") else self.render(body)
        if body.get("_debug_render_only"):
            return {"_debug_info": {"rendered_template": text}}
        prompt = _TOKEN.findall(text)
        made, ending = self.generate(prompt, body["options"].get("num_predict"))
        said = "".join(token for token, _ in made)
        return {
            **({"response": said} if "prompt" in body else {"message": {"content": said}}),
            "logprobs": _entries(made) if body.get("logprobs") else None,
            "done": True,
            "done_reason": ending,
            "prompt_eval_count": len(prompt),
            "eval_count": len(made),
        }

    def _ids(self, tokens):
        self._vocabulary += [t for t in dict.fromkeys(tokens) if t not in self._vocabulary]
        return list(map(self._vocabulary.index, tokens))


def _entries(made):
    def entry(token, logprob):
        return {"token": token, "logprob": logprob}

    return [
        entry(token, top[token]) | {"top_logprobs": [entry(*pair) for pair in top.items()]}
        for token, top in made
    ]


def _usage(prompt, made):
    return {"prompt_tokens": len(prompt), "completion_tokens": len(made)}
