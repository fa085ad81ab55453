import gzip
import json
from pathlib import Path

import pytest

import askagain

TABLE = 'prompt_id,repeat,response\nq1,1,"a\nb"\nq1,0,"a\nb"\nq1,2,"a\nb "\nq2,0,c\nq2,1,c\n'
RECORDS = [
    {"Prompt ID": p, "Response": r}
    for p, r in [(1, "a\nb"), (1, "a\nb"), (1, "a\nb "), (2, "c"), (2, "c")]
]


@pytest.mark.parametrize(
    "data",
    [
        TABLE.encode(),
        TABLE.replace(",", ", ").encode(),
        gzip.compress(TABLE.replace("\n", "\r\n").encode("utf-16"), mtime=0),
        ("Results\n\n" + TABLE.replace(",", ";").replace("prompt_id", "PROMPT_ID")).encode(),
        "\n".join(map(json.dumps, RECORDS)).encode(),
    ],
)
def test_an_import_gives_the_rate_and_leaves_conditions_unknown(cli, data):
    Path("repeats").write_bytes(data)
    cli("import", "repeats", "--out", "run.json")
    cli("verify", "run.json")
    assert "conditions unknown" in cli("report", "run.json", "-v").out
    report = cli.report()
    arm = report["arms"]["main"]
    assert (arm["levels"]["text"]["rate"], arm["levels"]["text"]["prompts_disagreeing"]) == (
        1 / 3,
        1,
    )
    assert (
        arm["k"],
        arm["mode"],
        arm["in_flight_mean"],
        arm["parameters"],
        report["conditions"]["model"],
    ) == (None, None, None, {}, None)


def test_a_total_row_is_named_and_is_in_no_rate():
    Path("r.csv").write_text(TABLE + "Total,4,\n")
    report = askagain.analyse(askagain.import_responses("r.csv"))
    assert report.lead.prompts == 2 and "Total" in report.notes[0]


def test_other_columns_outcomes_and_missing_responses(cli):
    rows = [
        {"q": "a", "said": f"text {n}", "label": "yes", "family": "f", "prompt": "Is it?"}
        for n in range(20)
    ]
    Path("r.jsonl").write_text(
        "\n".join(map(json.dumps, [*rows, {"q": "a", "said": None, "label": None}]))
    )
    cli(
        "import",
        "r.jsonl",
        "--prompt-id-column",
        "q",
        "--response-column",
        "said",
        "--outcome-column",
        "label",
    )
    report = askagain.analyse("run.json")
    assert (report.headline.level, report.lead.rate, report.arms["main"].unscorable) == (
        "outcome",
        0,
        1,
    )
    assert (report.arms["main"].levels["text"].rate, report.forks[0].prompt) == (1, "Is it?")


@pytest.mark.parametrize(
    ("table", "said"),
    [
        (
            "id,response\n1,a\n1,b\n",
            (
                "line 1: there is no prompt_id among id, response. Name the right one with"
                " --prompt-id-column"
            ),
        ),
        (
            "prompt_id,repeat,response\n1,0,a\n1,0,a\n",
            "line 3: repeat 0 of this prompt is given twice",
        ),
        ("prompt_id,prompt,response\n1,x,a\n1,y,a\n", "line 3: prompt 1 has another prompt"),
        ("prompt_id,response\n1,a\n1\n", "line 3: the row ends before"),
        ("prompt_id,response\n1,a\n2,b\n", "has two responses"),
    ],
)
def test_a_doubtful_import_is_refused(cli, table, said):
    Path("r.csv").write_text(table)
    assert said in cli("import", "r.csv", code=2).err
    assert not Path("run.json").exists()


def test_a_blank_outcome_is_no_agreement():
    rows = [f"{p},text {r},{'yes' if p else ''}" for p in range(3) for r in range(8)]
    Path("r.csv").write_text("\n".join(["prompt_id,response,outcome", *rows]))
    report = askagain.analyse(askagain.import_responses("r.csv"))
    assert (report.headline.level, report.arms["main"].levels["outcome"].rate) == ("text", None)


def test_a_table_may_be_in_a_code_fence():
    Path("r.csv").write_text(f"```csv\n{TABLE}```\n")
    assert len(askagain.import_responses("r.csv").responses) == 5
