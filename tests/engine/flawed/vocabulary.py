"""Text to token ids, and back as vLLM spells them."""

from tokenizers import Tokenizer

INCOMPLETE = "\N{REPLACEMENT CHARACTER}"
DEFAULT_SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"


class Vocabulary:
    def __init__(self, folder):
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.size = self.tokenizer.get_vocab_size()

    def encode(self, text):
        return self.tokenizer.encode(text).ids

    def text(self, tokens):
        """An answer so far: no special tokens, and no half of a character at its end."""
        return self.tokenizer.decode(tokens).rstrip(INCOMPLETE)

    def spell(self, token, before):
        """A token in a list of logprobs. A character in several tokens goes whole to the last."""
        alone = self._decode([token])
        if not alone.endswith(INCOMPLETE):
            return alone
        pieces = [token]
        for earlier in reversed(before[-4:]):
            pieces.insert(0, earlier)
            if not (together := self._decode(pieces)).endswith(INCOMPLETE):
                return together
        return ""

    def _decode(self, tokens):
        return self.tokenizer.decode(tokens, skip_special_tokens=False)


def chat_text(messages, *, continue_final_message, add_generation_prompt):
    """The model's own template."""
    if messages and messages[0]["role"] != "system":
        messages = [{"role": "system", "content": DEFAULT_SYSTEM}, *messages]
    text = "".join(
        f"<|im_start|>{message['role']}\n{words(message.get('content'))}<|im_end|>\n"
        for message in messages
    )
    if continue_final_message:
        return text.removesuffix("<|im_end|>\n")
    return text + "<|im_start|>assistant\n" if add_generation_prompt else text


def words(content):
    if isinstance(content, str):
        return content
    return "\n".join(part.get("text", "") for part in content or [])
