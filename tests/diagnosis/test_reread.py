"""`askagain reread`, and a diagnosis that acts on sizes."""

import json
import subprocess
import sys
from functools import cache
from pathlib import Path

import httpx
import pytest

import askagain
from askagain.difference.ranks import lags_in
from askagain.rereading.answers import answer_in
from askagain.schema.readings import UNLISTED, Reading
from askagain.schema.tokens import Tokens
from askagain.simulator import Behaviour, Simulator
from askagain.simulator.server import MODEL
from tests.support.clock import simulated
from tests.support.hostile import HOSTILE
from tests.support.scripted import Scripted, completion
from tests.support.summaries import without_its_own_script

PROMPTS = ["Name a river.", "Name a hill.", "Name a town."]
REQUEST = {"model": MODEL, "temperature": 0, "messages": [{"role": "user", "content": "A lake?"}]}


def server(plant="", **changes):
    return Behaviour(plant.split(), **{"seconds": 0.003, "tokens": 54, "flip": 0.9} | changes)


@cache
def audit(plant="", weights="a", **settings):
    def work(url):
        return askagain.measure_async(url, PROMPTS, n=2, k=2, **settings)

    return simulated(server(plant, weights=weights), work)[0]


def reread(source, reader=None, **how):
    run, _ = simulated(reader or server(), lambda url: askagain.reread_async(url, source, **how))
    assert askagain.verify(run).problems == []
    return askagain.analyse(run)


@pytest.mark.parametrize("logprobs", [True, False])
def test_a_servers_own_answers_agree_and_another_models_do_not(logprobs):
    same, other = (reread(audit(weights=each, logprobs=logprobs)) for each in "ab")
    assert (same.symptom.seen, same.symptom.kind) == (False, "rounding")
    assert {each.basis for each in same.reread} == {"logprobs" if logprobs else "ranks"}
    assert (other.symptom.seen, other.symptom.kind) == (True, "corruption")
    assert {(each.kind, each.wrong_from) for each in other.reread} == {("corruption", 1)}


def test_it_shows_the_token_from_which_an_answer_goes_wrong():
    report = reread(audit("generation"))
    assert {each.wrong_from for each in report.reread} == {13}
    assert [each.status for each in report.findings] == ["found", "not_seen"]


def test_a_reader_that_disagrees_with_itself_says_so():
    report = reread(audit("generation"), server("generation"))
    assert [each.status for each in report.findings] == ["found", "found"]


def test_a_sampled_answer_without_logprobs_is_not_accused():
    assert reread(audit(temperature=1, logprobs=False)).symptom.kind == "unknown"


@pytest.mark.parametrize("form", ["text", "notepad", "reply", "stream"])
def test_an_answer_reads_the_same_however_it_was_saved(cli, form):
    Path("request.json").write_text(json.dumps(REQUEST))
    with Simulator(server()) as simulator:
        url = f"{simulator.url}/chat/completions"
        reply = httpx.post(url, json=REQUEST, trust_env=False)
        words = reply.json()["choices"][0]["message"]["content"].split()
        text = " ".join(words)
        saved = {
            "text": f"{text}\n".encode(),
            "notepad": f"{text}\r\n".encode("utf-16"),
            "reply": reply.content,
            "stream": httpx.post(url, json=REQUEST | {"stream": True}, trust_env=False).content,
        }
        Path("answer").write_bytes(saved[form])
        command = ["reread", "request.json", "--answer", "answer", "--base-url", simulator.url]
        assert "could have given that answer" in cli(*command).out
        Path("answer").write_text(" ".join([*words[:9], "zebra", "crossing", *words[11:]]))
        assert "It goes wrong from token 10." in cli(*command, "--force").out


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (None, "--answer"),
        ("  \n", "is empty"),
        ('{"error": {"message": "busy"}}', "no answer"),
        ("HTTP/1.1 200 OK\n\n{}", "HTTP headers"),
        ('{"choices": [{"message": {"content": "Par', "is cut"),
        ('{"choices": [{"message": {"content": ""}, "finish_reason": "stop"}]}', "holds no answer"),
        ('"Paris.\\nIt is big."\n', "without -r"),
    ],
)
def test_bad_input_is_refused_before_any_request(cli, answer, said):
    Path("request.json").write_text(json.dumps(REQUEST))
    Path("answer").write_text(answer or "")
    given = [] if answer is None else ["--answer", "answer"]
    assert said in cli("reread", "request.json", *given, "--base-url", "localhost:1", code=2).err


def test_a_server_that_begins_another_turn_is_not_taken_to_reread():
    def closing(body):
        entry = {"token": "Hi", "logprob": -0.1}
        top = [entry, {"token": "Yes", "logprob": -3}]
        reply = completion("Hi")
        reply["choices"][0]["logprobs"] = {"content": [entry | {"top_logprobs": top}]}
        reply["usage"]["prompt_tokens"] = sum(
            4 + len(m["content"].split()) for m in body["messages"]
        )
        return reply

    with Scripted(closing) as scripted:
        run = askagain.reread(scripted.url, [REQUEST | {"model": "m"}], answer="Hi there my friend")
    report = askagain.analyse(run)
    assert (report.symptom.kind, report.findings[0].status) == ("unknown", "untested")
    assert "does not continue an unfinished answer" in report.findings[0].evidence


@pytest.mark.parametrize("text", ['{"response": "Paris"}', '{"message": {"content": "hi"}}'])
def test_an_answer_that_is_json_stays_whole(text):
    Path("answer").write_text(text)
    assert answer_in(Path("answer")) == text


def test_a_resume_with_another_answer_is_refused():
    with Simulator(server()) as simulator:
        askagain.reread(simulator.url, [REQUEST], answer="river", out="r.json")
        with pytest.raises(askagain.InputError, match="the answers to read"):
            askagain.reread(simulator.url, [REQUEST], answer="stone", out="r.json", resume=True)


def test_a_temperature_is_not_put_in_place_of_the_requests_own():
    with pytest.raises(askagain.InputError, match="temperature of its own"):
        askagain.reread("localhost:1", [REQUEST | {"temperature": 0.8}], answer="a", temperature=0)


def test_a_short_answer_with_logprobs_can_agree():
    assert reread(audit(max_tokens=5)).symptom.kind == "rounding"


def test_an_answer_that_was_read_only_in_part_is_not_cleared():
    run, _ = simulated(server(), lambda url: askagain.reread_async(url, audit(), limit=1))
    whole, tokens = run.readings[-1], run.readings[-1].tokens
    whole.positions, whole.offsets = whole.positions[:20], whole.offsets[:20]
    whole.tokens = Tokens(text=tokens.text[:20], logprob=tokens.logprob[:20], top=tokens.top[:20])
    assert askagain.analyse(run).symptom.kind == "unknown"


def test_an_answer_without_the_reasoning_that_came_first_is_not_accused():
    report = reread([REQUEST], server("empty"), answer="Paris is big")
    assert report.symptom.kind == "unknown"
    assert "reasons first" in report.reread[0].evidence


@pytest.mark.parametrize(
    ("token", "top", "result"),
    [
        (" no", [(" yes", -0.1), (" no", -3.0)], "miss"),
        (" no", [(" yes", -0.6), (" no", -0.8)], "agrees"),
        ("😀", [("\ufffd", -0.1), (".", -7.0)], "agrees"),
        (" cannot", [(" can", -0.1), (" cannot", -12.0)], "unsure"),
        (" junk", [(" a", -2.0), (" b", -2.1)], "unsure"),
    ],
)
def test_a_token_by_its_rank(token, top, result):
    tokens = Tokens(text=["I", token], logprob=[0, dict(top).get(token, UNLISTED)], top=[[], top])
    where = {"arm": "given", "prompt_id": "p", "repeat": 0, "most": 9}
    (lag,) = lags_in(Reading(**where, positions=[0, 1], offsets=[0, 1], tokens=tokens))
    assert ("miss" if lag.is_over(0.5) else "agrees" if lag.is_certain else "unsure") == result


@pytest.mark.parametrize("variable", ["SHOP_API_KEY", "MYTHING"])
def test_an_answer_with_a_secret_is_not_read_again(monkeypatch, variable):
    monkeypatch.setenv(variable, "k7Qm2xVb9LpW4z")
    with Simulator(server()) as simulator:
        endpoint = askagain.Endpoint(
            simulator.url, api_key_env=None if "KEY" in variable else variable
        )
        run = askagain.reread(endpoint, [REQUEST], answer="Use k7Qm2xVb9LpW4z.", out="r.json")
    assert "k7Qm" not in Path("r.json").read_text() + str(simulator.log)
    assert run.readings[-1].why_not == "part of it is hidden as a secret"


def test_a_prompt_that_ollama_puts_into_a_template_is_not_continued():
    def work(url):
        endpoint = askagain.Endpoint(url, api="ollama-generate")
        return askagain.reread_async(endpoint, [REQUEST], answer="river stone lamp")

    assert {each.way for each in simulated(server(), work)[0].readings} == {None}


def test_a_hostile_answer_stays_text_on_the_page():
    askagain.write_report(reread([REQUEST], answer=f"river {HOSTILE}"), "out")
    page = Path("out/report.html").read_text()
    assert 'class="shaded' in page
    assert "<script" not in without_its_own_script(page) and "\x1b" not in page


def test_a_rereading_keeps_to_the_token_limit_and_is_resumed():
    with Simulator(server()) as simulator:
        stopped = askagain.reread(simulator.url, audit(), out="r.json", max_total_tokens=4000)
        done = askagain.reread(simulator.url, audit(), out="r.json", resume=True)
    assert (stopped.status, done.status) == ("stopped", "complete")
    assert askagain.analyse(stopped).symptom.kind == "unknown"
    assert 0 < sum(each.tokens_spent for each in stopped.readings) <= 4000
    assert done.readings[: len(stopped.readings)] == stopped.readings
    assert askagain.analyse(done).symptom.kind == "rounding"


@cache
def diagnosis(plant):
    return simulated(server(plant), lambda url: askagain.diagnose_async(url, k=4))[0]


@pytest.mark.parametrize("bug", ["corruption", "generation"])
@pytest.mark.parametrize("is_mended", [False, True])
def test_a_mended_bug_is_fixed_though_rounding_remains(bug, is_mended):
    before = diagnosis(f"load {bug}")
    now = server("load" if is_mended else f"load {bug}", seconds=0.03)
    after, _ = simulated(now, lambda url: askagain.diagnose_async(url, against=before))
    verdicts = {each.code: each.verdict for each in askagain.analyse(after).against.findings}
    code = "load" if bug == "corruption" else bug
    assert verdicts[code] == ("fixed" if is_mended else "not_fixed")
    askagain.write_report(askagain.analyse(before), "out")
    with Simulator(now) as simulator:
        done = subprocess.run([sys.executable, "out/repro.py", simulator.url], capture_output=True)
    assert done.returncode == (0 if is_mended else 1), done.stdout


def test_a_late_fault_is_not_fixed_by_answers_that_end_before_it():
    def work(url):
        return askagain.diagnose_async(url, against=diagnosis("load generation"), max_tokens=12)

    after, _ = simulated(server("load generation"), work)
    assert askagain.analyse(after).against.verdict != "fixed"


@pytest.mark.parametrize(("plant", "kind"), [("load", "rounding"), ("corruption", "corruption")])
def test_an_audit_and_a_comparison_give_the_size_too(plant, kind):
    def measured(behaviour):
        return simulated(behaviour, lambda url: askagain.measure_async(url, n=4, k=4))[0]

    run = measured(server(plant))
    report = askagain.analyse(run)
    assert report.size.kind == kind
    assert ("corruption" in [each.code for each in report.warnings]) == (kind == "corruption")
    assert askagain.compare(measured(server()), run).comparison.size.kind == kind
