from pathlib import Path

import pytest

import askagain
from tests.support.commands import codes
from tests.support.runs import make_run
from tests.support.scripted import Scripted


def grader(body):
    Path("grader.py").write_text(body)
    return "grader.py"


def test_a_shared_run_needs_no_grader():
    path = grader("def outcome(response):\n    print('noise')\n    return len(response.content)\n")
    with Scripted() as server:
        askagain.measure(server.url, ["a", "bb"], n=2, k=1, grader=path, out="run.json")
    Path(path).unlink()
    run = askagain.load("run.json")
    assert len(run.outcome.sha256) == 64
    assert {response.outcome for response in run.responses} == {"7", "8"}
    assert askagain.analyse(run).headline.level == "outcome"
    assert askagain.verify(run).ok


def test_a_grader_that_raises_loses_no_response_and_gives_no_agreement():
    with Scripted() as server:
        run = askagain.measure(
            server.url, ["a"], n=4, k=1, grader=grader("def outcome(r):\n    raise SystemExit\n")
        )
    report = askagain.analyse(run)
    assert [response.content for response in run.responses] == ["about a"] * 4
    assert report.arms["main"].levels["outcome"].rate is None
    assert report.headline.level == "text"
    assert "grader_errors" in codes(report)
    assert askagain.analyse(run, grader=grader("def outcome(r):\n    return 1\n")).lead.rate == 0


@pytest.mark.parametrize(
    "body",
    [
        "def outcome(:",
        "x = 1",
        "def outcome(a, b): pass",
        "async def outcome(r): pass",
        "def outcome(r): return r['content']",
        "import absent",
    ],
)
def test_a_broken_grader_is_refused_before_any_request(body):
    with Scripted() as server, pytest.raises(askagain.InputError, match=r"grader\.py"):
        askagain.measure(server.url, ["a"], grader=grader(body))
    assert server.paths == []


def test_a_grader_may_return_numpy_values_and_is_told_of_others():
    run = make_run([["a", "b"]])
    numpy = grader("import numpy\ndef outcome(r):\n    return numpy.bool_(r.content == 'a')\n")
    assert askagain.analyse(run, grader=numpy).lead.rate == 1
    report = askagain.analyse(run, grader=grader("def outcome(r):\n    return object()\n"))
    assert "its object is not a JSON value" in report.warnings[0].message
