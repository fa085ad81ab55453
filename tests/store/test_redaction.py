import itertools
import json
from pathlib import Path

import askagain
from tests.support.scripted import Scripted, completion, refusal

MARKER = "zebrafish"
RATES = (
    "rate",
    "ci",
    "ci_bootstrap",
    "ci_fixed",
    "prompts_disagreeing",
    "censored_pairs",
    "rate_without_first",
    "outcome_classes",
)


def test_a_redacted_run_holds_no_marker_and_gives_the_same_rates(cli):
    counter = itertools.count()

    def respond(body):
        number = next(counter)
        if "top_k" in body or number == 20:
            return refusal(f"top_k and {MARKER}")
        reply = completion(
            f"{MARKER} {number % 2}", "length" if number % 5 else MARKER, id=MARKER + str(number)
        )
        call = {"function": {"name": MARKER, "arguments": json.dumps({MARKER: number % 3})}}
        reply["choices"][0]["message"] |= {"reasoning": MARKER * (number % 4), "tool_calls": [call]}
        reply["choices"][0]["logprobs"] = {"content": [{"token": MARKER, "logprob": -(number % 7)}]}
        return reply

    tools = [{"type": "function", "function": {"name": MARKER}}]
    bodies = [
        {
            "id": f"{MARKER}{n}",
            "family": f"{MARKER}{n // 2}",
            "messages": [{"role": "user", "content": f"{MARKER} {n}"}],
            "tools": tools,
            "stop": [MARKER],
            MARKER: 1,
        }
        for n in range(12)
    ]
    Path(f"{MARKER}.json").write_text(json.dumps(bodies))
    with Scripted(respond) as server:
        cli(
            *(
                "run",
                "--base-url",
                server.url,
                "--set",
                f"{MARKER}.json",
                "--n",
                4,
                "--k",
                1,
                "--top-k",
                1,
                "--logprobs",
            ),
            *(
                "--outcome",
                f"regex:{MARKER} .",
                "--system",
                MARKER,
                "--extra-body",
                json.dumps({"user": MARKER}),
            ),
        )
    cli("redact", "run.json", "--out", "shared.json")
    assert (
        MARKER not in Path("shared.json").read_text()
        and askagain.load("shared.json").responses[18].error
    )
    cli("verify", "shared.json")
    before, after = cli.report(), cli.report("shared.json")
    assert len(before["arms"]["main"]["levels"]) == 4
    for arm, level in itertools.product(before["arms"], before["arms"]["main"]["levels"]):
        ours, theirs = (report["arms"][arm]["levels"][level] for report in (before, after))
        assert [ours[key] for key in RATES] == [theirs[key] for key in RATES]
    assert [c["p_value"] for c in before["contrasts"]] == [c["p_value"] for c in after["contrasts"]]
    assert "can no longer be shown" in cli("report", "shared.json", "--similarity").out
    assert (
        after["forks"] == []
        and "redacted" in cli("report", "shared.json", "--outcome", "json", code=2).err
    )
    cli("redact", "run.json", "--out", "run.json", "--force", code=2)
