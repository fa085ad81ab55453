"""How far a reassuring verdict reaches."""

from askagain.schema.formatting import counted
from askagain.schema.sizes import Reach


def reach_sentence(reach: Reach | None) -> str:
    """With a space before it. Empty where the server counted no tokens."""
    if reach is None or not (reach.answer_tokens and reach.prompt_tokens):
        return ""
    tools = ", with a tool call" if reach.has_tool_call else ""
    return (
        f" It covers answers of up to {counted(reach.answer_tokens, 'token')} and prompts of up to"
        f" {reach.prompt_tokens:,}{tools}."
    )
