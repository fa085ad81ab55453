"""Runs made without a server."""

from askagain.api.storing import with_figures
from askagain.schema.plan import Arm, Prompt, RequestGroup
from askagain.schema.response import Response
from askagain.schema.run import Run
from askagain.schema.sealing import seal
from askagain.schema.tokens import Tokens


def make_run(main, control=None, *, families=None, temperature=0, sealed=True, **fields):
    """Each arm is a list, by prompt, of responses: a text, or the fields of a Response."""
    given = {"main": main} | ({"control": control} if control else {})
    group = RequestGroup(
        parameters={"model": "m", "temperature": temperature, "max_tokens": 48}, cap=48
    )
    arms, responses = [], []
    for name, prompts in given.items():
        reference = "control" if control and name == "main" else None
        n = max(map(len, prompts))
        arms.append(
            Arm(
                name=name,
                role=name,
                n=n,
                k=1,
                mode="sweep",
                cache="asis",
                reference=reference,
                requests=[group],
            )
        )
        for number, answers in enumerate(prompts):
            for repeat, answer in enumerate(answers):
                own = {"content": answer} if isinstance(answer, str) else answer
                responses.append(
                    Response(
                        **{"finish_reason": "stop"} | own,
                        arm=name,
                        prompt_id=f"p{number}",
                        repeat=repeat,
                    )
                )
    prompts = [
        Prompt(
            id=f"p{number}",
            family=families[number] if families else f"p{number}",
            body={"messages": [{"role": "user", "content": f"question {number}"}]},
        )
        for number in range(len(main))
    ]
    basics = {
        "tool_version": "0",
        "kind": "audit",
        "status": "complete",
        "api": "chat",
        "model": "m",
        "set_name": "made",
    }
    run = Run(
        **basics | fields, headline_arm="main", arms=arms, prompts=prompts, responses=responses
    )
    if sealed:
        seal(with_figures(run))
    return run


def steady(prompts, n=4):
    return [[f"answer {number}"] * n for number in range(prompts)]


def traced(*words, logprob=-0.5, margin=2.0, rival="other", **fields):
    """The fields of a response whose every token is known."""
    top = [[(word, logprob), (rival, logprob - margin)] for word in words]
    tokens = Tokens(text=list(words), logprob=[logprob] * len(words), top=top)
    return {"content": "".join(words), "tokens": tokens, "completion_tokens": len(words)} | fields


ERROR = {
    "error": {"reason": "http_error", "status": 500, "message": "broken"},
    "finish_reason": None,
}
