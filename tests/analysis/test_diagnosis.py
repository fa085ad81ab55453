import gzip
import random
import re
from collections import Counter, deque
from pathlib import Path

import pytest

import askagain
from askagain.analysis.arm_results import results_by_arm
from askagain.analysis.diagnosis.findings import findings_of
from askagain.analysis.report import arm_report
from askagain.experiments.diagnosis import Diagnosis, default_prompts
from askagain.measuring.planning import with_first_step
from askagain.schema.response import Response
from askagain.simulator import Behaviour
from askagain.store.journal import parse_journal
from tests.support.clock import simulated
from tests.support.commands import ROOT, found
from tests.support.runs import traced
from tests.support.scripted import Scripted, completion, last_text, refusal

UNDER_LOAD = Behaviour(["load"], flip=0.5, chunks=2)


def diagnose(plant, prompts=None, behaviour=None, **settings):
    run, _ = simulated(
        Behaviour(plant, **{"seconds": 0.03, "chunks": 2, "flip": 0.5} | (behaviour or {})),
        lambda url: askagain.diagnose_async(url, prompts, **settings),
    )
    assert askagain.verify(run).problems == []
    return askagain.analyse(run)


def finding(report, code):
    return next(each for each in report.findings if each.code == code)


@pytest.mark.parametrize(
    "plant",
    [
        "",
        "alone",
        "load",
        "cache",
        "stream",
        "seed_ignored",
        "temperature_ignored",
        "backends",
        "replayed",
        "queued",
        "load,cache",
    ],
)
def test_each_planted_behaviour_gives_exactly_its_findings(plant):
    planted = set(filter(None, plant.split(",")))
    report = diagnose(planted)
    assert found(report) == planted
    untested = {each.code for each in report.findings if each.status == "untested"}
    others = {each.code for each in report.findings} - planted
    assert untested == {
        "temperature_ignored": {"seed_ignored"},
        "replayed": others,
        "queued": {"load"},
    }.get(plant, set())
    assert all(each.advice and each.command for each in report.findings if each.status == "found")
    assert "caused by" not in report.model_dump_json()
    if not plant:
        assert 0 < finding(report, "load").upper_bound < 0.2
    if plant == "load":
        assert (finding(report, "load").from_k, finding(report, "load").reaches_text) == (2, True)


def test_a_rare_difference_gets_one_larger_second_stage():
    def rarely(body):
        is_plain = not body["stream"] and body["temperature"] == 0 and last_text(body) == "mine"
        counter[is_plain] += 1
        odd = is_plain and counter[True] % 4 == 0
        return completion(f"{last_text(body)} {odd} {body['temperature'] and body.get('seed')}")

    counter = Counter()
    with Scripted(rarely) as server:
        run = askagain.diagnose(server.url, ["mine"], k=2)
    assert [arm.name for arm in run.arms if arm.stage == 2] == [
        "reference,stage=2",
        "stream,stage=2",
    ]
    assert found(askagain.analyse(run)) == {"stream"}


def test_without_a_switch_the_cache_is_judged_by_first_responses_and_not_called_alone():
    def cold_at_first(body):
        seen[last_text(body)] += 1
        return completion(
            f"{last_text(body)} {seen[last_text(body)] == 1}"
            f" {body['temperature'] and body.get('seed')}"
        )

    seen = Counter()
    with Scripted(cold_at_first) as server:
        report = askagain.analyse(askagain.diagnose(server.url, ["mine"], k=2, n=8))
    assert found(report) == {"cache"} and "weaker" in finding(report, "cache").evidence


def test_a_cache_that_counts_nothing_and_a_refused_seed_are_untested():
    def strict(body):
        usage = {"completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": 0}}
        text = str(random.random()) if body["temperature"] else last_text(body)
        return refusal("Unknown name 'seed'") if "seed" in body else completion(text, usage=usage)

    with Scripted(strict, routes={"/props": {"total_slots": 4}}) as server:
        report = askagain.analyse(askagain.diagnose(server.url, ["mine"], k=2, n=8))
    statuses = [
        finding(report, code).status for code in ("cache", "seed_ignored", "temperature_ignored")
    ]
    assert statuses == ["untested", "untested", "not_seen"]


def test_a_diagnosis_resumes_into_its_later_stages():
    async def in_two_parts(url):
        first = await askagain.diagnose_async(url, k=4, out="d.json", max_total_tokens=3000)
        assert first.status == "stopped"
        return await askagain.diagnose_async(url, k=4, out="d.json", resume=True)

    run, _ = simulated(UNDER_LOAD, in_two_parts)
    assert run.arms[-1].role == "ladder" and askagain.verify(run).ok
    assert found(askagain.analyse(run)) == {"load"}


def test_a_server_that_is_noisy_alone_is_rarely_blamed_on_anything_else():

    run = askagain.plan("localhost:1", diagnosing=True).run
    run.server.cache_switch, run.server.logprobs = "cache_prompt", True
    run = with_first_step(Diagnosis(default_prompts(), {}), run)
    variants = [traced(word) for word in "abc"]
    chance, blamed, arms = random.Random(0), 0, None

    def respond(arm, prompt, repeat, flip):
        fields = chance.choice(variants[1:]) if chance.random() < flip else variants[0]
        fields = {"content": str(repeat)} if arm.vary_seed else fields
        return Response(**fields, arm=arm.name, prompt_id=prompt.id, repeat=repeat)

    for _ in range(200):
        flip = chance.choice([0.05, 0.2, 0.5])
        run.responses = [
            respond(a, p, r, flip) for a in run.arms for p in run.prompts_of(a) for r in range(a.n)
        ]
        by_arm = results_by_arm(run)
        arms = arms or {"load": arm_report(by_arm["load"], None)}
        named = {each.code for each in findings_of(run, by_arm, arms, []) if each.status == "found"}
        blamed += bool(named - {"alone"})
        assert "alone" in named or flip == 0.05
    assert blamed <= 6


@pytest.mark.parametrize("counts", [True, False])
def test_prompts_that_load_evicts_from_the_cache_are_not_blamed_on_load(counts):
    def small_cache(body):
        text = last_text(body)
        is_warm = text in recent
        recent.append(text)
        reply = completion(f"{text} {is_warm} {body['temperature'] and body.get('seed')}")
        reply["choices"][0]["logprobs"] = {"content": [{"token": "a", "logprob": -1 - is_warm}]}
        reply["usage"] |= (
            {"prompt_tokens_details": {"cached_tokens": 4 * is_warm}} if counts else {}
        )
        return reply

    recent = deque(maxlen=4)
    with Scripted(small_cache) as server:
        assert found(askagain.analyse(askagain.diagnose(server.url, ["a", "b"], n=6))) == {"cache"}


def test_what_was_not_measured_is_not_cleared():
    assert finding(diagnose(["empty", "stream"], ["a"], n=4, k=2), "stream").status == "untested"
    run, _ = simulated(
        UNDER_LOAD, lambda url: askagain.diagnose_async(url, ["a"], k=4, logprobs=False)
    )

    def without(dropped):
        kept = [response for response in run.responses if not dropped(response)]
        return askagain.analyse(run.model_copy(update={"responses": kept}))

    assert finding(without(lambda r: ",k=" in r.arm), "load").from_k is None
    cut = without(lambda r: r.arm != "reference" and r.repeat > 1)
    statuses = [finding(cut, code).status for code in ("alone", "load", "temperature_ignored")]
    assert statuses == ["not_seen", "untested", "untested"]


@pytest.mark.parametrize("prompt_id", ["askagain/mine", "askagain/sampling-1"])
def test_a_prompt_may_have_an_id_like_those_of_askagains_own(prompt_id):
    report = diagnose(["load"], [{"id": prompt_id, "prompt": "Name a river."}], k=2)
    assert found(report) == {"load"}
    assert [prompt.id for prompt in report.lead.per_prompt] == [prompt_id]


def test_deciding_a_step_reads_no_journal_and_builds_no_report(monkeypatch):
    reads = []
    monkeypatch.setattr("askagain.analysis.report.Report", None)
    monkeypatch.setattr(
        "askagain.store.journal.parse_journal",
        lambda *given: reads.append(1) or parse_journal(*given),
    )
    run, _ = simulated(UNDER_LOAD, lambda url: askagain.diagnose_async(url, ["a"], k=4))
    assert len(run.steps) > 1
    assert len(reads) == 1


def test_a_diagnosis_journalled_in_version_1_resumes_into_its_ladder():
    frozen = ROOT / "tests" / "store" / "frozen" / "diagnosis-journal-v1.jsonl.gz"
    stored = gzip.decompress(frozen.read_bytes())

    def resume(url):
        # The run is tied to the host that it was measured on, and this port is a free one.
        host_hash = askagain.Endpoint(url).address(False).host_hash.encode()
        journal = re.sub(rb'(?<="host_hash":")\w+', host_hash, stored)
        Path("d.json.journal").write_bytes(journal)
        return askagain.diagnose_async(
            url, ["Name a river."], k=4, logprobs=False, out="d.json", resume=True
        )

    run, _ = simulated(Behaviour(["load"], flip=0.5, tokens=12), resume)
    earlier = askagain.load(frozen).responses
    assert run.responses[: len(earlier)] == earlier
    assert {response.arm for response in run.responses[len(earlier) :]} == {"load,stage=2,k=2"}
    assert askagain.verify(run).problems == []
    assert finding(askagain.analyse(run), "load").from_k == 2
