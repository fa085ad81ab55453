import askagain
from tests.support.commands import found, simulate_command


def test_load_that_begins_at_44_in_flight_is_found_with_one_prompt():
    options = [
        "--plant",
        "load",
        "--load-from",
        "44",
        "--flip",
        "0.6",
        "--seconds",
        "0.1",
        "--chunks",
        "1",
    ]
    with simulate_command(*options) as (_, url):
        report = askagain.analyse(askagain.diagnose(url, ["one prompt"], k=64, logprobs=False))
    (load,) = [finding for finding in report.findings if finding.code == "load"]
    assert found(report) == {"load"}
    assert load.from_k == 64 and "not seen at K=32" in load.evidence
