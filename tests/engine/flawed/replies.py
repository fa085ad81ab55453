"""The replies of vLLM's two routes, whole and in chunks, less the fields that are always null."""

import time
import uuid

MODEL_NAME = "smol"


class Reply:
    """An answer as it grows. Subclasses give it the shape of their route."""

    def __init__(self, body, request, vocabulary):
        self.request = request
        self.vocabulary = vocabulary
        self.with_ids = body.get("return_token_ids")
        self.echoes = body.get("echo")
        self.header = {
            "id": f"{self.id_prefix}-{uuid.uuid4().hex[:16]}",
            "created": int(time.time()),
            "model": MODEL_NAME,
        }
        self.tokens = []
        self.scores = []  # For each token, pairs of a spelling and a logprob. Its own is first.
        self.finish_reason = None
        self.text_sent = ""

    def add(self, place):
        self.scores.append(
            [
                (self.vocabulary.spell(token, self.tokens), logprob)
                for token, (logprob, _) in place.scores.items()
            ]
        )
        self.tokens.append(place.token)
        self.finish_reason = place.finish_reason

    def whole(self):
        choice = self.choice(0) | self.said(self.vocabulary.text(self.tokens))
        return self.header | {"object": self.kind, "choices": [choice], "usage": self.usage()}

    def opening_chunks(self):
        return []

    def latest_chunk(self):
        text = self.vocabulary.text(self.tokens)
        new, self.text_sent = text[len(self.text_sent) :], text
        return self.chunk([self.choice(len(self.tokens) - 1) | self.delta(new)])

    def usage_chunk(self):
        return self.chunk([]) | {"usage": self.usage()}

    def chunk(self, choices):
        return self.header | {"object": self.chunk_kind, "choices": choices}

    def choice(self, start):
        return {
            "index": 0,
            "logprobs": None if self.request.top is None else self.logprobs(start),
            "finish_reason": self.finish_reason,
            "token_ids": self.tokens[start:] if self.with_ids else None,
        }

    def usage(self):
        return {
            "prompt_tokens": len(self.request.prompt),
            "total_tokens": len(self.request.prompt) + len(self.tokens),
            "completion_tokens": len(self.tokens),
            "prompt_tokens_details": {"cached_tokens": self.request.cached},
        }

    def prompt_ids(self):
        return {"prompt_token_ids": self.request.prompt if self.with_ids else None}

    def prompt_logprobs(self):
        if self.request.prompt_top is None:
            return {"prompt_logprobs": None}
        listed = [None]
        for position, place in enumerate(self.request.prompt_places, start=1):
            before = self.request.prompt[:position]
            listed.append(
                {
                    str(token): {
                        "logprob": logprob,
                        "rank": rank,
                        "decoded_token": self.vocabulary.spell(token, before),
                    }
                    for token, (logprob, rank) in place.scores.items()
                }
            )
        return {"prompt_logprobs": listed}


class ChatReply(Reply):
    id_prefix = "chatcmpl"
    kind = "chat.completion"
    chunk_kind = "chat.completion.chunk"

    def whole(self):
        return super().whole() | self.prompt_logprobs() | self.prompt_ids()

    def opening_chunks(self):
        delta = {"role": "assistant", "content": ""}
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": None}
        return [self.chunk([choice]) | self.prompt_ids()]

    def said(self, text):
        return {"message": {"role": "assistant", "content": text}}

    def delta(self, text):
        return {"delta": {"content": text} if text else {}}

    def logprobs(self, start):
        def entry(spelling, logprob):
            return {"token": spelling, "logprob": logprob, "bytes": list(spelling.encode())}

        # As in vLLM, the chosen token leads the top list, even when it is not among the best.
        content = []
        for pairs in self.scores[start:]:
            top = [entry(*pair) for pair in pairs[: self.request.top]]
            content.append(entry(*pairs[0]) | {"top_logprobs": top})
        return {"content": content}


class CompletionReply(Reply):
    id_prefix = "cmpl"
    kind = chunk_kind = "text_completion"

    def said(self, text):
        return {"text": text} | self.prompt_logprobs() | self.prompt_ids()

    def delta(self, text):
        return {"text": text} | (self.prompt_ids() if len(self.tokens) == 1 else {})

    def logprobs(self, start):
        scores = self.echoed_scores() + self.scores
        spellings = [pairs[0][0] for pairs in scores]
        return {
            "text_offset": [len("".join(spellings[:at])) for at in range(start, len(spellings))],
            "token_logprobs": [pairs[0][1] for pairs in scores[start:]],
            "tokens": spellings[start:],
            "top_logprobs": [
                None if pairs[0][1] is None else dict(pairs) for pairs in scores[start:]
            ],
        }

    def echoed_scores(self):
        """The first token of a prompt has no logprob."""
        if not self.echoes:
            return []
        prompt, spell = self.request.prompt, self.vocabulary.spell
        return [[(spell(prompt[0], []), None)]] + [
            [(spell(token, prompt[:at]), logprob) for token, (logprob, _) in place.scores.items()]
            for at, place in enumerate(self.request.prompt_places, start=1)
        ]
