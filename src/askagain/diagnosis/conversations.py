"""A conversation of two turns, for requests that have only one. Most real traffic has several.

A server keeps what it computed for the first turn, its own answer included. The second turn may
hold that answer as it was given, or as a client has edited it, and both must get what a cold
request gets. The text is model-written.
"""

from askagain.diagnosis import effort
from askagain.diagnosis.evidence import is_answer
from askagain.diagnosis.planner import PlannedBatch, Planner, Steps
from askagain.diagnosis.prober import Hypothesis
from askagain.diagnosis.search import Search
from askagain.dialects.neutral import conversation
from askagain.runner.routing import in_dialect
from askagain.runner.twins import TURN_ANSWERED, twins_of
from askagain.schema.base import Json
from askagain.schema.plan import Prompt

_FAMILY = "askagain/conversation"
_FIRST_TURN = "Name one animal that lives in the sea, and describe it in one sentence."
_EDITED_ANSWER = "I would name the narwhal, a grey whale of the far north that has one long tusk."
_SECOND_TURN = "Which animal did you name just now? Tell me one more thing about it."
# Their requests are single texts, with no turns.
_APIS_WITHOUT_TURNS = ("completions", "ollama-generate")


def second_turns(search: Search) -> Steps[list[tuple[Prompt, bool]]]:
    """Return conversations to try, each with whether its earlier answer is not the server's own.

    They are the user's, if there are any. Otherwise a first turn is answered, and continued.
    """
    planner = search.planner
    if not search.generates or planner.run.api in _APIS_WITHOUT_TURNS:
        return []
    if theirs := [p for p in search.prompts if TURN_ANSWERED in twins_of(p, (), planner.dialect)]:
        return [(prompt, True) for prompt in theirs]
    opening = conversation(_FIRST_TURN)
    setup = search.reference.but(cap=effort.FIRST_TURN_TOKENS, cache="asis", before=())
    probe = search.prober.probe(Hypothesis.of_one_setup(_FAMILY, setup), "show")
    results = yield from planner.send(
        [PlannedBatch("follow", setup, [_adopted(planner, "first", opening)])], probe
    )
    answers = [r.response.content for r in results if is_answer(r.response) and r.response.content]
    return [
        (
            _adopted(
                planner,
                name,
                [*opening, {"role": "assistant", "content": answer}, *conversation(_SECOND_TURN)],
            ),
            answer is _EDITED_ANSWER,
        )
        for name, answer in [("edited", _EDITED_ANSWER), *(("answered", text) for text in answers)]
        if results and is_answer(results[0].response)
    ]


def is_a_second_turn(prompt: Prompt) -> bool:
    """Tell whether a prompt is one of these conversations, and not a user's."""
    return prompt.own and prompt.family == _FAMILY


def _adopted(planner: Planner, name: str, messages: list[Json]) -> Prompt:
    """Add a conversation to the run. It has the user's tools, which their parameters may need."""
    tools = {key: value for key, value in planner.prompts[0].neutral_body.items() if key == "tools"}
    own = Prompt(
        id=f"{_FAMILY}-{name}", family=_FAMILY, body={"messages": messages} | tools, own=True
    )
    return planner.adopt(in_dialect(own, planner.run.api or "", planner.settings.get("system")))
