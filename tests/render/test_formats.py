import io
import re
from html.parser import HTMLParser
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from PIL import Image, ImageChops

import askagain
from askagain.render.card import PAPER, card_png, fitted
from askagain.reporting.summaries import summary_of
from askagain.schema.formatting import percent
from tests.support.hostile import hostile_run
from tests.support.runs import ERROR, make_run, steady
from tests.support.summaries import verdict_of, without_its_own_script

CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]")


def tags(html):
    parser, seen = HTMLParser(), []
    parser.handle_starttag = lambda tag, _: seen.append(tag)
    parser.feed(html)
    return seen


def test_hostile_text_stays_text_everywhere(cli):
    askagain.save(hostile_run(), "run.json")
    outputs = [
        cli("report", "run.json", *options).out for options in (["--similarity"], ["--json"])
    ]
    outputs.append(cli("check", "run.json", "--max-rate", 0, "--markdown", "check.md", code=1).out)
    markdown, html = (Path("run.report", name).read_text() for name in ("report.md", "report.html"))
    assert not any(CONTROLS.search(text) for text in [*outputs, markdown, html])
    assert "[bold red]x[/]" in outputs[0]
    assert not {"script", "img"} & set(tags(without_its_own_script(html)))
    assert all(link.startswith("#") for link in re.findall('<a href="([^"]*)', html))
    for text in (markdown.rpartition("![")[0], Path("check.md").read_text()):
        seen = tags(MarkdownIt("commonmark").enable("table").render(text))
        assert set(seen) <= {
            "h1",
            "h2",
            "p",
            "strong",
            "pre",
            "code",
            "table",
            "thead",
            "tbody",
            "tr",
            "th",
            "td",
        }
        assert seen.count("h1") == 1
        assert not re.search(
            r"http://|www\.|@someone|#12", re.sub(r"(?ms)^(`{3,})text$.*?^\1$", "", text)
        )


@pytest.mark.parametrize(
    ("responses", "line"),
    [
        (
            steady(40),
            (
                "No difference was seen on 40 prompts, though on prompts like these two identical"
                " requests may still differ up to 8.8% of the time."
            ),
        ),
        ([list("aaab")], "Answers vary: 1 of 4 was not the usual one."),
        (
            [["a"] * 15],
            "No difference was seen in 15 tries, though up to 18.1% of answers may still be"
            " unusual.",
        ),
        (
            [["a", ERROR]],
            "No rate can be given: 1 of 2 responses failed, which is over 5%.",
        ),
    ],
)
def test_the_verdict_is_a_sentence_and_nothing_is_called_deterministic(cli, responses, line):
    askagain.save(make_run(responses), "run.json")
    out = cli("report", "run.json").out
    assert line in out.splitlines()[-4:]
    assert not any(
        b"determinis" in data.lower()
        for data in [out.encode(), *map(Path.read_bytes, Path("run.report").iterdir())]
    )


def test_a_false_zero_is_doubted_in_the_verdict():
    assert "But some responses were empty" in verdict_of(
        askagain.analyse(make_run([["", ""], ["a", "a"]]))
    )


@pytest.mark.parametrize(
    ("share", "text"),
    [(0, "0%"), (0.00004, "0.004%"), (0.99996, "99.996%"), (1, "100%"), (0.125, "12.5%")],
)
def test_rounding_never_makes_a_zero_or_a_hundred(share, text):
    assert percent(share) == text


@pytest.mark.parametrize("name", ["m", "org/" + "Very-Long-Model-Name-" * 8, "W" * 3000])
def test_no_model_name_runs_off_the_card(name):
    run = make_run([list("aab"), *steady(5)], steady(6, 2))
    for report in (
        askagain.analyse(run, model_label=name),
        askagain.compare(run, run, model_label=name, compare_model_label=name),
    ):
        card = Image.open(io.BytesIO(card_png(summary_of(report))))
        left, _, right, bottom = ImageChops.difference(
            card, Image.new("RGB", card.size, PAPER)
        ).getbbox()
        assert card.size == (2400, 1350) and left >= 110 and right <= 2290 and bottom <= 1330
    assert len(name) > 200 or "".join(fitted(name, 28, True, 1080, 68)[1]) == name


def test_the_card_shows_no_prompt_text_or_url(drawn):
    report = askagain.analyse(
        make_run(
            [list("aab")],
            model="https://private.example/m",
            endpoint={"scheme": "http", "host_hash": "0", "base_url": "http://private.example"},
        )
    )
    card_png(summary_of(report))
    assert not re.search("private|question", " ".join(drawn))
    assert f"run {report.run_sha256[:12]}" in drawn


def test_a_large_run_shows_its_least_stable_prompts_and_says_so():
    askagain.write_report(askagain.analyse(make_run([*steady(99, 2), ["a", "b"]])), "out")
    html = Path("out/report.html").read_text()
    assert "The first 60 of 100 prompts" in html and html.count('class="prompt"') == 60
    assert re.search(r'class="name">(\w+)', html)[1] == "p99"
