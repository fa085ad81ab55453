"""Secrets are planted through every way in, and looked for in all that any command writes."""

import csv
import itertools
import json
import shlex
from pathlib import Path

import askagain
from tests.support.commands import COMMANDS
from tests.support.scripted import Scripted, completion, last_text, refusal
from tests.tracing.programs import program
from tests.tuning.test_tune import ENGINE

# Each has this in it, so one search finds any of them, whole or in part.
MARK = "s3cr3t"
ENVIRONMENT = {
    "OPENAI_API_KEY": f"sk-{MARK}-openai-api",
    "OPENAI_KEY": f"sk-{MARK}-openai",
    "GITHUB_PAT": f"pat-{MARK}-0123",
    "DATABASE_URL": f"postgres://app:{MARK}%2Fpassword@db.internal/app",
    "DB_PASSWORD": f"{MARK}7",
    "STORAGE": f"AccountName=a;AccountKey={MARK}-storage==",
}
QUOTED = f"{ENVIRONMENT['OPENAI_KEY']} {ENVIRONMENT['DATABASE_URL']} {MARK}-storage=="
QUOTED += f" mysql://app:{ENVIRONMENT['DB_PASSWORD']}@other"
ARGUMENTS = [
    *("-H", f"Authorization: Bearer {MARK}-argument", "--connect-code", f"{MARK}-code"),
    *("--config", json.dumps({"store": {"password": f"{MARK}-json"}})),
]
BODY = {
    "model": "m",
    "messages": [
        {
            "role": "user",
            "content": [
                {"type": "text", "text": f"Is this safe? {QUOTED}"},
                {"type": "image_url", "image_url": {"url": f"https://x.test/a?sig={MARK}-signed"}},
            ],
        }
    ],
    "temperature": 0,
    "user": f"{MARK}@example.com",
    "api_key": f"{MARK}-top-level",
    "tools": [
        {
            "type": "mcp",
            "server_url": f"https://mcp.test/s/{MARK}0123456789abcdefghijk/mcp",
            "authorization": f"{MARK}-mcp-token",
            "headers": {"X-Tenant": f"Bearer {MARK}-mcp-header"},
        }
    ],
    "data_sources": [{"parameters": {"authentication": {"type": "api_key", "key": f"{MARK}-az"}}}],
}
EXTRA = json.dumps({"aws_secret_access_key": f"{MARK}-extra-body"})


def gossip(varies):
    """A server that repeats all that it was sent, in its text and in its tokens."""
    numbers = itertools.count()

    def reply(body):
        if "fail" in str(last_text(body)):
            return refusal(f"bad key {ENVIRONMENT['OPENAI_API_KEY']} for {body.get('user')}")
        told = {name: body[name] for name in body.keys() & BODY.keys() - {"user", "temperature"}}
        told["header"] = server.headers[-1]["X-Team"] or server.headers[-1]["X-Api-Key"]
        text = f"{next(numbers) % 2 * varies} {json.dumps(told, sort_keys=True)}"
        tokens = [text[at : at + 7] for at in range(0, len(text), 7)]
        answer = completion(text)
        answer["choices"][0]["logprobs"] = {
            "content": [
                {"token": t, "logprob": -1, "top_logprobs": [{"token": t, "logprob": -1}]}
                for t in tokens
            ]
        }
        return answer

    server = Scripted(reply)
    return server


def test_no_secret_reaches_any_file_or_line(cli, monkeypatch, tmp_path_factory):
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    inputs = tmp_path_factory.mktemp("inputs")
    (inputs / "body.json").write_text(json.dumps(BODY))
    (inputs / "broken.csv").write_text(f"prompt_id,response,repeat\na,b,{QUOTED[:16]}\n")
    with (inputs / "results.csv").open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["prompt_id", "prompt", "response", "outcome", "error", "model"])
        model = f"m {ENVIRONMENT['GITHUB_PAT']}"
        rows.writerows([[QUOTED, QUOTED, f"{n} {QUOTED}", QUOTED, "", model] for n in range(40)])
        rows.writerow([QUOTED, QUOTED, "", "", f"401: {ENVIRONMENT['OPENAI_API_KEY']}", model])
    (inputs / "answer.txt").write_text(f"It is {QUOTED}.")
    (inputs / "server.sh").write_text(f'exec {shlex.join(ENGINE[:2])} --port "$1"\n')
    lines, covered = [], set()

    def command(*words, code=0):
        covered.add(words[0])
        result = cli(*words, code=code)
        lines.append(result.out + result.err)

    given = ["--header", f"X-Team: {MARK}-header-1", "--set", inputs / "body.json"]
    given += ["--extra-body", EXTRA, "--label", QUOTED, "-v"]
    with gossip(varies=True) as varying, gossip(varies=False) as steady:
        command("run", "--base-url", varying.url, *given, "--dry-run")
        command("run", "--base-url", varying.url, *given, "--n", 4, "--k", 1)
        command("diagnose", "--base-url", varying.url, *given, "--max-total-tokens", 200_000)
        command("pin", "--base-url", steady.url, *given)
        summaries = ["--junit", "junit.xml", "--markdown", "check.md", "--out", "check.json"]
        command("check", "--base-url", varying.url, *given, "--max-rate", 0, *summaries, code=1)
        command("compare", steady.url, *given, f"{varying.url},label=b")
        failing = json.dumps({"user": BODY["user"]})
        options = ["--prompt", "fail", "--extra-body", failing, "--out", "failed.json"]
        command("run", "--base-url", steady.url, *options, "--n", 2, "--k", 1, code=3)
        agent = f"""
        post({BODY}, headers={{"X-Api-Key": "{MARK}-header-1"}}).read()
        if turn() == 39: sys.exit(os.environ["DATABASE_URL"] + os.environ["OPENAI_KEY"])
        """
        traced = ["--", *program(agent), *ARGUMENTS]
        command("trace", "--base-url", varying.url, "--n", 40, "-v", *traced)
        command("replay", "trace.json", *traced)
        command(
            "replay", "trace.json", "--live-from", 1, "--base-url", varying.url, "--n", 2, *traced
        )
        Path("agent.py").unlink()
        answer = ["--answer", inputs / "answer.txt", "--header", f"X-Team: {MARK}-header-1", "-v"]
        command("reread", inputs / "body.json", *answer, "--base-url", steady.url)
    server = [f"MODEL_TOKEN={MARK}-variable", "sh", inputs / "server.sh", "{port}", *ARGUMENTS]
    command("tune", "--prompt", QUOTED, "--k", 1, "--only", "cache", "-v", "--", *server)
    command("import", inputs / "results.csv", "--out", "import.json", "-v")
    command("import", inputs / "broken.csv", "--out", "none.json", code=2)
    answers = itertools.cycle([QUOTED, {"key": ENVIRONMENT["OPENAI_API_KEY"]}])
    askagain.repeat(lambda: next(answers), out="function.json", grader=lambda each: each.text)
    for name in (
        "run",
        "diagnosis",
        "check",
        "failed",
        "trace",
        "import",
        "function",
        "replay",
        "reread",
        "tune",
    ):
        command("report", f"{name}.json", "-v")
        command("verify", f"{name}.json", "--report", f"{name}.report/report.json")
        command("redact", f"{name}.json", "--out", f"{name}.shared.json")

    files = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    # These three take no input that could hold a secret.
    assert COMMANDS.keys() - covered == {"demo", "sets", "simulate"}
    assert Path("diagnosis.report/repro.py") in files
    assert [path for path, data in files.items() if MARK.encode() in data] == []
    assert [line for text in lines for line in text.splitlines() if MARK in line] == []
    assert {name: steady.sent("Is this safe?")[0][name] for name in BODY} == BODY
