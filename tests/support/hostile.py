from askagain.schema.sealing import seal
from tests.support.runs import make_run, steady, traced

HOSTILE = (
    "\x1b]0;title\x07\x9b2J\u202e [bold red]x[/] [/oops] </script><img src=x onerror=alert(1)>"
    " ![p](http://evil.example/p.png) <http://evil.example> www.evil.example @someone #12 **b** _i_"
    " |\n# head\n```\n"
)


def hostile_run():
    """Hostile text in every place where a user, a model or a server can put some."""
    answers = [traced("a", HOSTILE), traced("a", "b" + HOSTILE), traced("a", HOSTILE)]
    failed = {"error": {"reason": "server_error", "message": HOSTILE}}
    run = make_run(
        [[*answers, failed], *steady(6)[1:]],
        families=[HOSTILE] * 2 + list("abcd"),
        model=HOSTILE,
        set_name=HOSTILE,
        notes=[HOSTILE, "1. item", "- item"],
    )
    run.prompts[0].id = run.prompts[0].body["messages"][0]["content"] = HOSTILE
    for response in run.responses[:4]:
        response.prompt_id = HOSTILE
    seal(run)
    return run
