"""The terminal, the Markdown, the page and the card say the same."""

import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import askagain
from askagain.reporting.summaries import summary_of
from askagain.simulator import Behaviour
from tests.support.clock import on_test_clock, simulated
from tests.support.commands import EXAMPLE_RUNS, ROOT, rows_taken
from tests.support.scripted import Scripted, completion
from tests.support.working_server import known_answer

COMPARISONS = [
    "llama-baseline.json llama-fa-off.json",
    "llama-baseline.json llama-q4.json",
    "llama-baseline.json llama-fa-off.json llama-q4.json",
    "side-by-side.json side-by-side.compare.json",
]
FORMATS = ["terminal", "markdown", "page", "card"]


def words(text):
    """Without what a format adds: line breaks, a command's backslashes, and full stops."""
    text = text.replace("\\\n", " ").replace("\u2060", "")
    return " ".join(re.sub(r"\.(?=\s|$)", "", text).split())


def text_of(html):
    parser, seen = HTMLParser(), []
    parser.handle_data = seen.append
    parser.feed(html)
    return " ".join(seen)


@pytest.fixture
def told(cli, drawn):
    """Reports on some files. Gives the summary, and the words of each format."""
    shutil.copytree(ROOT / "examples" / "runs", ".", dirs_exist_ok=True)

    def tell(*files):
        is_one = len(files) == 1
        out = cli("report" if is_one else "compare", *files, "--out-dir", "out").out
        markdown = MarkdownIt("commonmark").render(Path("out/report.md").read_text())
        header = re.search("(?s)<header>.*</header>", Path("out/report.html").read_text())[0]
        texts = [out, text_of(markdown.partition("<h2>")[0]), text_of(header), " ".join(drawn)]
        report = askagain.analyse(*files) if is_one else askagain.compare(*files)
        return summary_of(report), dict(zip(FORMATS, map(words, texts), strict=True))

    return tell


def lacking(formats, *texts):
    return [
        (name, text) for name, said in formats.items() for text in texts if words(text) not in said
    ]


def diagnosed(out, plant, **how):
    behaviour = Behaviour(plant, seconds=0.03, chunks=2, flip=0.9)
    run, _ = simulated(behaviour, lambda url: askagain.diagnose_async(url, **how))
    askagain.save(run, out)


@pytest.mark.parametrize("files", [*(path.name for path in EXAMPLE_RUNS), *COMPARISONS])
def test_every_format_gives_the_same_verdict_caveats_and_next_step(told, files):
    summary, formats = told(*files.split())
    assert lacking(formats, summary.verdict) == []
    assert lacking(formats, *(caveat.text for caveat in summary.caveats)) == []
    # The terminal says where the files are, and the files are there already.
    steps = [step for step in summary.steps if step.title != "To report it"]
    assert lacking(formats, *(step.line for step in steps)) == []


def test_a_fix_checked_by_release_0_2_says_that_the_change_is_unknown(told):
    shutil.copy(ROOT / "tests" / "store" / "frozen" / "examples" / "v2-recheck.run.json.gz", "a.gz")
    assert lacking(told("a.gz")[1], "Unknown, as is what was advised") == []


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ("llama-audit.json", "The ranges are too wide to say that load is the cause."),
        ("llama-audit.json", 'askagain diagnose --base-url "$BASE_URL" --set llama-audit.json'),
        ("llama-trace.json", "--set llama-trace.json"),
        ("vllm-diagnosis.json", "--against vllm-diagnosis.json --out after.json"),
        (COMPARISONS[1], "The check was sure after 5 of the 42 prompts planned."),
        (COMPARISONS[3], "another chat template or tokenizer"),
    ],
)
def test_what_bears_on_a_verdict_is_beside_it_in_every_format(told, files, said):
    assert lacking(told(*files.split())[1], said) == []


@pytest.mark.parametrize(
    ("plant", "verdict"), [(["load", "cache"], "Not fixed"), (["cache"], "Partly fixed")]
)
def test_a_fix_that_fell_short_keeps_the_advice_and_the_next_command(cli, told, plant, verdict):
    diagnosed("my first.json", ["load", "cache"], prompts=["A river?"])
    diagnosed("second.json", plant, against="my first.json")
    _, formats = told("second.json")
    assert lacking(formats, verdict, "Send each request twice", "--against 'my first.json'") == []
    assert lacking(formats, "--out second-2.json") == []
    assert rows_taken(cli("report", "second.json").out) <= 24


def test_a_new_cause_is_named_and_an_old_one_is_not_named_twice():
    diagnosed("first.json", ["load", "cache"], prompts=["A river?"])
    diagnosed("new.json", ["alone"], against="first.json")
    diagnosed("old.json", ["cache"], against="first.json")
    new, old = (summary_of(askagain.analyse(name)).checks for name in ("new.json", "old.json"))
    assert [check.title for check in new if check.text.startswith("New")] == ["Even alone"]
    assert [check.title for check in old if check.text.startswith("New")] == []


def test_a_fix_names_what_was_advised_and_what_changed(told):
    def llama(slots, plant):
        """A pretend llama.cpp, whose cached answers differ if that is planted."""
        seen = set()

        def respond(body):
            if known := known_answer(body["messages"][-1]["content"]):
                return completion(" ".join(known))
            if body.get("temperature"):
                return completion(f"Sampled with seed {body.get('seed')}.")
            is_cached = body.get("cache_prompt", True) and str(body["messages"]) in seen
            seen.add(str(body["messages"]))
            warmth = "warm" if plant and is_cached else "cold"
            return completion(f"A {warmth} answer to {len(str(body['messages']))}.")

        props = {"total_slots": slots, "build_info": "b1", "default_generation_settings": {}}
        return on_test_clock(Scripted(respond, routes={"/props": props}))

    with llama(8, plant=True) as server:
        askagain.diagnose(server.url, ["A river?"], out="first.json")
    with llama(1, plant=False) as server:
        askagain.diagnose(server.url, against="first.json", out="second.json")
    summary, formats = told("second.json")
    formats["page"] = words(text_of(Path("out/report.html").read_text()))
    assert summary.verdict.startswith("Fixed")
    assert lacking(formats, "--no-cache-prompt", "slots 8 → 1") == []
    askagain.write_report(askagain.analyse(askagain.redact("second.json")), "shared")
    assert "slots 8 → 1" in Path("shared/report.md").read_text()
