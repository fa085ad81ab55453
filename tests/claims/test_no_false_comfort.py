"""Each command that gives a verdict, against each way of hiding a difference."""

from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import askagain
from tests.support.clock import on_test_clock
from tests.support.hiding import WAYS, Hiding
from tests.support.summaries import verdict_of

PROMPTS = [f"Question <{number}>: describe a river." for number in range(8)]
CHANGED = ("<2>", "<5>")
COMFORTS = ("No difference was seen", "rounding.", "Fixed", "Identical", "Only rounding")


def on(hiding, work):
    with on_test_clock(hiding.server()) as server:
        return work(server.url)


@cache
def earlier(in_text):
    faulty = Hiding(under_load=True, in_text=in_text)
    return on(faulty, lambda url: askagain.diagnose(url, PROMPTS[:2], k=4))


@cache
def baseline():
    return on(Hiding(), lambda url: askagain.pin_endpoint(url, PROMPTS))


@cache
def baseline_of_a_run():
    return askagain.pin(on(Hiding(), lambda url: askagain.measure(url, PROMPTS, n=4, k=4)))


def is_comforting(report):
    verdict = verdict_of(report)
    return any(words in verdict for words in COMFORTS) and "may be hidden" not in verdict


def audit(way, **how):
    hiding = Hiding(way, under_load=True, **how)
    return on(hiding, lambda url: askagain.measure(url, PROMPTS, n=4, k=4, **hiding.settings))


def run(way, **how):
    report = askagain.analyse(audit(way, **how))
    is_told = any(contrast.changed == "found" for contrast in report.contrasts)
    return is_comforting(report) and not is_told


def diagnose(way, **how):
    hiding = Hiding(way, under_load=True, **how)
    made = on(hiding, lambda url: askagain.diagnose(url, PROMPTS[:2], k=4, **hiding.settings))
    report = askagain.analyse(made)
    return is_comforting(report) or any(
        each.code == "load" and each.status == "not_seen" for each in report.findings
    )


def against(way, **how):
    in_text = way != "no logprobs"
    hiding, before = Hiding(way, under_load=True, in_text=in_text, **how), earlier(in_text)
    made = on(hiding, lambda url: askagain.diagnose(url, against=before, **hiding.settings))
    return askagain.analyse(made).against.verdict == "fixed"


def check_rate(way, **how):
    hiding = Hiding(way, under_load=True, **how)
    limits = {"max_rate": 0, "k": 4, "n": 4, **hiding.settings}
    return on(hiding, lambda url: askagain.check_endpoint(url, PROMPTS, **limits)).exit_code == 0


def check_run(way, **how):
    return askagain.check(audit(way, **how), baseline=baseline_of_a_run()).exit_code == 0


def changed(way, **how):
    return Hiding(way, changed=CHANGED, in_text=way != "no logprobs", **how)


def check_exactly(way, **how):
    hiding, pinned = changed(way, **how), baseline()
    gates = {"baseline": pinned, "exact": True, **hiding.settings}
    return on(hiding, lambda url: askagain.check_endpoint(url, **gates)).exit_code == 0


def compare(way, **how):
    pinned = baseline().runs[0]
    (now,) = on(changed(way, **how), lambda url: askagain.measure_alike([url], like=pinned))
    return askagain.compare(pinned, now).comparison.verdict == "identical"


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "command", [run, diagnose, against, check_rate, check_run, check_exactly, compare]
)
@settings(max_examples=2)
@given(seed=st.integers(0, 1000), share=st.sampled_from([1.0, 0.75]))
def test_a_hidden_difference_gives_no_comfort(command, way, seed, share):
    try:
        has_comforted = command(way, seed=seed, share=share)
    except askagain.EndpointError:
        has_comforted = False
    assert not has_comforted


def test_with_nothing_to_hide_each_is_reassured():
    sound, before, pinned = Hiding(), earlier(True), baseline()
    report = askagain.analyse(on(sound, lambda url: askagain.diagnose(url, PROMPTS[:2], k=4)))
    fixed = askagain.analyse(on(sound, lambda url: askagain.diagnose(url, against=before)))
    gates = {"baseline": pinned, "exact": True, "max_rate": 0, "k": 4}
    assert is_comforting(report)
    assert fixed.against.verdict == "fixed"
    assert on(sound, lambda url: askagain.check_endpoint(url, **gates)).exit_code == 0
