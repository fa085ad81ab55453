import gzip
import hashlib
import json
import os
import resource
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import askagain
from tests.support.commands import COMMAND
from tests.support.runs import ERROR, make_run, traced

RUN = make_run(
    [[traced("é", "a", start=0, first_token=1, end=2), traced("é", "a"), traced("é", "b")]],
    [["a", "b"]],
)


def test_a_run_survives_its_file_and_stores_identical_tokens_once():
    askagain.save(RUN, "run.json")
    Path("run.json.gz").write_bytes(gzip.compress(Path("run.json").read_bytes()))
    assert askagain.load("run.json") == askagain.load("run.json.gz") == RUN
    assert Path("run.json").read_text().count('"tokens":') == 2


def test_the_digest_is_as_documented():
    askagain.save(make_run([["é", ERROR] * 600]), "run.json")
    document = json.loads(Path("run.json").read_bytes())
    stored = document.pop("sha256")
    assert (
        stored
        == hashlib.sha256(
            json.dumps(document, sort_keys=True, separators=(",", ":")).encode()
        ).hexdigest()
    )


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda text: text[:500], "damaged or is not JSON"),
        (lambda text: "[" * 100_000, "damaged or is not JSON"),
        (lambda text: text + "{}", "damaged or is not JSON"),
        (lambda text: text.replace("{", '{"responses": [],', 1), "'responses' is given twice"),
        (lambda text: text.replace('"tokens_as":0', '"tokens_as":0,"tokens_as":0'), "given twice"),
        (lambda text: text.replace('"tokens_as":0', '"tokens_as":NaN'), "damaged or is not JSON"),
        (lambda text: text.replace('"p0"', '"\\ud800"'), "damaged or is not JSON"),
        (lambda text: "[]", "not written by askagain"),
        (lambda text: '{"format": "askagain-report"}', "it is an askagain report file"),
        (lambda text: text.replace('"version": 4', '"version": 99'), "newer askagain"),
        (lambda text: text.replace('"k":1', '"k":"many"'), "damaged at arms.0.k"),
        (lambda text: text.replace('"tokens_as":0', '"tokens_as":9'), "no earlier response"),
        (lambda text: text.replace('"prompt_id":"p0"', '"prompt_id":"x"'), "not in the run"),
    ],
)
def test_a_damaged_run_file_is_refused_with_its_cause(cli, damage, said):
    askagain.save(RUN, "run.json")
    Path("run.json").write_text(damage(Path("run.json").read_text()))
    for command in ("report", "verify", "pin"):
        assert said in cli(command, "run.json", code=2).err


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


@given(
    st.data(), st.sampled_from([None, -1, 0, 10**400, 1e308, "", "\ud800", "main", [], {}, True])
)
def test_any_one_wrong_value_gives_a_result_or_our_own_error(data, value):
    askagain.save(RUN, "run.json", force=True)
    document = holder = json.loads(Path("run.json").read_bytes())
    *path, last = data.draw(st.sampled_from(list(places(document))[1:]))
    for key in path:
        holder = holder[key]
    is_edit = holder[last] != value or isinstance(holder[last], bool) != isinstance(value, bool)
    holder[last] = value
    Path("run.json").write_text(json.dumps(document))
    try:
        assert askagain.verify("run.json").ok != is_edit
        assert askagain.analyse("run.json").model_dump_json()
    except askagain.InputError as error:
        assert "run.json" in str(error)


@pytest.mark.parametrize("piece", [1, 2, 3, 7, 64])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_reads_the_same_in_pieces_of_any_size(monkeypatch, piece, encoding):
    askagain.save(RUN, "run.json")
    document = json.loads(Path("run.json").read_bytes())
    Path("run.json").write_text(json.dumps(document, indent=1, sort_keys=True), encoding)
    monkeypatch.setattr("askagain.store.parsing._PIECE", piece)
    run = askagain.load("run.json")
    assert run.intact
    assert run.model_dump() == RUN.model_dump()


def test_a_file_too_large_for_the_memory_is_refused_at_once():
    def two_gigabytes():
        resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))

    with Path("run.json").open("wb") as file:
        file.truncate(700 * 2**20)
    ended = subprocess.run(
        [*COMMAND, "report", "run.json"],
        preexec_fn=two_gigabytes,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 2
    assert "the limit of 616 MiB" in ended.stderr


def test_running_out_of_memory_is_an_error_with_a_remedy(cli, monkeypatch):
    def exhausted(*_):
        raise MemoryError

    askagain.save(RUN, "run.json")
    monkeypatch.setattr("askagain.store.runfile.parse_run", exhausted)
    assert "not enough memory" in cli("report", "run.json", code=2).err
