"""No run is lost."""

import json
import resource
import signal
import subprocess
from collections import Counter
from pathlib import Path
from subprocess import PIPE

import pytest

import askagain
from askagain.simulator import Behaviour, Simulator
from askagain.store.destination import exclusive
from tests.support.commands import COMMAND, codes
from tests.support.scripted import Scripted, completion, last_text, refusal

JOURNAL = Path("run.json.journal")


def arguments(url, *more):
    Path("prompts.txt").write_text("".join(f"question {number}\n" for number in range(10)))
    return [
        "run",
        "--base-url",
        url,
        "--set",
        "prompts.txt",
        "--n",
        "6",
        "--k",
        "4",
        *map(str, more),
    ]


def stop_after(requests, number, *more, port=0):
    """The server signals as a measured request arrives, so the run cannot have ended."""

    def on_arrival(arrival):
        log.append(arrival)
        if asked([arrival]) and asked(log).total() == requests + 1:
            process.send_signal(number)

    log = []
    with (
        Simulator(Behaviour(seconds=0.01, seed=requests + 1), port, on_arrival) as simulator,
        subprocess.Popen(
            COMMAND + arguments(simulator.url, *more), stdout=PIPE, stderr=PIPE, text=True
        ) as process,
    ):
        out, err = process.communicate()
    assert "Traceback" not in err
    return process.returncode, out, simulator.port


def asked(log):
    return Counter(
        text for arrival in log if (text := last_text(arrival.body)).startswith("question")
    )


def test_a_killed_run_resumes_without_losing_or_resending_a_recorded_response(cli):
    kept, port = [], 0
    for requests in (0, 7, 30, 25):
        code, _, port = stop_after(requests, signal.SIGKILL, "--resume", port=port)
        assert code == -signal.SIGKILL
        responses = askagain.load(JOURNAL).responses
        assert responses[: len(kept)] == kept
        kept = responses
    with JOURNAL.open("ab") as journal:
        journal.write(b'{"response":{"arm":"ma')
    with Simulator(Behaviour(seconds=0), port) as simulator:
        cli(*arguments(simulator.url, "--resume"))
    run = askagain.load("run.json")
    assert (
        run.responses[: len(kept)] == kept
        and len({response.id for response in run.responses}) == 80
    )
    assert asked(simulator.log).total() == 80 - len(kept)
    assert (run.status, len(run.breaks), run.breaks[-1].torn_line) == ("complete", 4, True)
    assert askagain.verify(run).ok and sorted(path.name for path in Path().iterdir()) == [
        "prompts.txt",
        "run.json",
    ]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_first_signal_leaves_a_labelled_partial_run(cli, number):
    code, out, port = stop_after(25, number)
    partial = askagain.load("run.json")
    assert (code, partial.status) == (130, "interrupted") and "[Partial run]" in out
    assert askagain.verify(partial).ok and "partial_run" in codes(askagain.analyse(partial))
    with Simulator(Behaviour(seconds=0), port) as simulator:
        cli(*arguments(simulator.url, "--resume"))
    assert askagain.load("run.json").responses[: len(partial.responses)] == partial.responses


def test_a_full_disk_keeps_what_was_written(cli):
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    with Simulator(Behaviour(seconds=0)) as simulator:
        ended = subprocess.run(
            COMMAND + arguments(simulator.url),
            preexec_fn=small_files,
            capture_output=True,
            text=True,
        )
        assert (
            ended.returncode == 2 and "--resume" in ended.stderr and "Traceback" not in ended.stderr
        )
        assert "--resume" in cli("report", "run.json", code=2).err
        kept = askagain.load(JOURNAL).responses
        cli(*arguments(simulator.url, "--resume"))
    assert kept and askagain.load("run.json").responses[: len(kept)] == kept


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (["--n", 7], "the arms' n"),
        (["--temperature", 0.5], "temperature"),
        (["--system", "x"], "the prompts"),
    ],
)
def test_a_changed_plan_is_refused(cli, change, named):
    with Simulator(Behaviour(seconds=0)) as simulator:
        cli(*arguments(simulator.url, "--max-total-tokens", 900))
        before = Path("run.json").read_bytes()
        assert named in cli(*arguments(simulator.url, "--resume", *change), code=2).err
    assert json.loads(before)["status"] == "stopped" and Path("run.json").read_bytes() == before


def test_an_existing_run_or_journal_is_replaced_only_by_force(cli):
    with Scripted() as server:
        for path in (JOURNAL, Path("run.json")):
            path.write_text("precious")
            assert "--force" in cli(*arguments(server.url), code=2).err
            assert path.read_text() == "precious" and server.paths == []
    cli(*arguments(server.url, "--force"), code=3)
    assert JOURNAL.read_text() == Path("run.json").read_text() == "precious"
    with Scripted() as server:
        cli(*arguments(server.url, "--force"))
        server.bodies.clear()
        cli(*arguments(server.url, "--resume"))
    assert askagain.load("run.json").status == "complete" and server.bodies == []


def test_two_processes_cannot_write_one_run():
    with exclusive(Path("run.json")), Scripted() as server:
        ended = subprocess.run(
            COMMAND + arguments(server.url, "--force"), capture_output=True, text=True
        )
    assert ended.returncode == 2 and "Another askagain process" in ended.stderr


def test_a_server_that_refuses_everything_ends_the_run_early(cli):
    with Scripted(
        lambda _: refusal("quota", 429) if len(server.bodies) > 12 else completion()
    ) as server:
        result = cli(*arguments(server.url), code=3)
    assert "--resume" in result.err and "quota" in result.err
    assert askagain.load("run.json").status == "failed" and len(server.sent("question")) < 24


def test_a_few_bad_prompts_do_not_end_the_run():
    with Scripted(
        lambda body: refusal("too long") if last_text(body) == "bad" else completion()
    ) as server:
        run = askagain.measure(server.url, ["bad", "good"], n=8, k=2, mode="burst", control=False)
    assert (run.status, len(run.responses), len(server.sent('"good"'))) == (
        "complete",
        8 + len(server.sent('"bad"')),
        8,
    )


def test_a_k_above_the_open_file_limit_is_handled_before_the_run():
    def attempt(hard):
        def few_files():
            resource.setrlimit(resource.RLIMIT_NOFILE, (64, hard))

        command = [
            *COMMAND,
            "run",
            "--base-url",
            simulator.url,
            "--prompt",
            "a",
            "--n",
            "2",
            "--k",
            "100",
            "--no-control",
        ]
        return subprocess.run(command, preexec_fn=few_files, capture_output=True, text=True)

    with Simulator(Behaviour(seconds=0.1, chunks=1)) as simulator:
        refused = attempt(100)
        assert refused.returncode == 2 and "ulimit -n" in refused.stderr and simulator.log == []
        assert attempt(1000).returncode == 0
    assert not any(filler.error for filler in askagain.load("run.json").filler)


def test_the_token_limit_holds_across_resumes_without_usage_and_for_images():
    image = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]
    settings = {
        "k": 8,
        "mode": "burst",
        "max_total_tokens": 10_000,
        "out": "run.json",
        "resume": True,
    }
    with Scripted(lambda _: completion(usage=None)) as server:
        sizes = [len(askagain.measure(server.url, [image], **settings).responses) for _ in range(2)]
        with pytest.raises(askagain.InputError, match="the endpoint"):
            askagain.measure(askagain.Endpoint(f"{server.url}/other", "m"), [image], **settings)
    assert sizes == [2, 2]


def test_a_forced_comparison_never_resumes_with_the_older_second_run():
    settings = {"n": 2, "k": 1, "out": "run.json"}
    with Scripted() as a, Scripted() as b:
        askagain.measure_both(a.url, b.url, ["mine"], **settings)
        askagain.measure_both(a.url, b.url, ["mine"], force=True, max_total_tokens=1, **settings)
        askagain.measure_both(a.url, b.url, ["mine"], resume=True, **settings)
    assert len(a.sent("mine")) == len(b.sent("mine")) == 4
