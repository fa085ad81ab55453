"""Simulated traces of a program whose every step varies, built with no server and no process."""

import random

from askagain.schema.plan import Arm, Prompt
from askagain.schema.response import Response, ToolCall
from askagain.schema.run import Run
from askagain.schema.traces import Call, ProgramRun, Trace
from askagain.tracing.branchings import branchings_of


def deciding_step(seed, *, steps, runs=10, cause=None):
    """Each step picks one of two arguments. A run fails at random, or by its pick at `cause`."""
    chance, program_runs = random.Random(seed), []
    for repeat in range(runs):
        picks = [chance.random() < 0.5 for _ in range(steps)]
        has_failed = chance.random() < 0.3 if cause is None else picks[cause - 1]
        program_runs.append(
            ProgramRun(
                repeat=repeat,
                end="crashed" if has_failed else "finished",
                exit_code=int(has_failed),
                steps=[_call(step, pick) for step, pick in enumerate(picks)],
            )
        )
    run = Run(
        tool_version="",
        kind="trace",
        set_name="",
        headline_arm="main",
        arms=[Arm(name="main", n=runs)],
        prompts=[Prompt(id=f"request-{step}", family="task", body={}) for step in range(steps)],
        trace=Trace(runs=program_runs),
    )
    deciding = branchings_of(run)[1]
    return deciding if deciding and deciding.follows == "failure" else None


def is_blamed(deciding):
    return deciding is not None and not deciding.may_be_chance


def _call(step, pick):
    tool_call = ToolCall(name="search", arguments=f'{{"page": {int(pick)}}}')
    response = Response(prompt_id=f"request-{step}", tool_calls=(tool_call,))
    action = f"search(page={int(pick)})"
    return Call(api="chat", name="search", action=action, gist=str(step), response=response)
