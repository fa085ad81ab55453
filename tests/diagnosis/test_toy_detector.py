"""A whole detector in one class, which one entry in a list adds to every diagnosis."""

import pytest

import askagain
from askagain.diagnosis import registry
from askagain.diagnosis.detector import Detector
from askagain.diagnosis.planner import PlannedBatch
from askagain.diagnosis.prober import Hypothesis
from tests.support.commands import finding
from tests.support.scripted import Scripted, completion
from tests.support.working_server import known_answer


class CapIgnored(Detector):
    """The server generates more tokens than it was asked for."""

    code = "cap_ignored"
    title = "Ignored cap"
    aside = "The token cap is ignored."
    is_fixed_when_not_seen = True

    def investigate(self, search):
        setup = search.reference.but(cap=3)
        probe = search.prober.probe(Hypothesis.of_one_setup(self.code, setup), "show")
        yield from search.planner.send([PlannedBatch("follow", setup, search.prompts[:1])], probe)

    def conclude(self, state):
        counts = [
            result.response.completion_tokens for result in state.evidence.results_of(self.code)
        ]
        if not counts:
            return self.finding("untested", "It was not asked.")
        return self.finding(
            "found" if counts[0] > 3 else "not_seen", f"Asked for 3, it gave {counts[0]}."
        )

    def retry(self, search, claim, before):
        return self.investigate(search)


@pytest.fixture(autouse=True)
def listed():
    registry.DETECTORS.append(CapIgnored())
    yield
    registry.DETECTORS.pop()


def server(*, obeys):
    def reply(body):
        tokens = min(body.get("max_tokens") or 9, 9) if obeys else 9
        text = " ".join([str(len(str(body["messages"]))), *"abcdefgh"[: tokens - 1]])
        text = " ".join(known_answer(body["messages"][-1]["content"]) or [text])
        return completion(text, usage={"prompt_tokens": 5, "completion_tokens": tokens})

    return Scripted(reply)


def test_it_is_tried_reported_and_rechecked(cli):
    with server(obeys=False) as broken:
        out = cli(
            "diagnose",
            "--base-url",
            broken.url,
            "--only",
            "cap_ignored",
            "--out",
            "a.json",
        ).out
    assert "The token cap is ignored." in " ".join(out.split())
    report = askagain.analyse("a.json")
    assert report.findings[-1] is finding(report, "cap_ignored")
    assert report.findings[-1].status == "found"
    assert report.findings[-1].advice
    for obeys, verdict in [(False, "not_fixed"), (True, "fixed")]:
        with server(obeys=obeys) as later:
            check = askagain.diagnose(later.url, against="a.json")
        assert askagain.analyse(check).against.verdict == verdict
