import shutil
from pathlib import Path

import pytest

import askagain
from tests.support.commands import ROOT
from tests.support.hostile import hostile_run
from tests.support.mechanisms import MECHANISMS
from tests.support.runs import make_run
from tests.support.scripted import Scripted
from tests.tracing.programs import AGENT, desk, program

pytestmark = pytest.mark.browser

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
PHONE = {"width": 375, "height": 700}


@pytest.fixture
def opened():
    """Shows a report on a dark phone, which must fetch nothing else and need no sideways scroll."""
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = (
        shutil.which("chromium")
        or shutil.which("google-chrome")
        or pytest.skip("chromium is not on PATH")
    )
    url, requests, complaints, shown = Path("out/report.html").resolve().as_uri(), [], [], []

    def open_report(report):
        askagain.write_report(report, "out")
        # Started only now, since its event loop would get in the way of a measurement.
        driver = playwright.sync_playwright().start()
        browser = driver.chromium.launch(executable_path=chromium, args=OFFLINE)
        page = browser.new_page(viewport=PHONE, color_scheme="dark")
        shown.extend([driver, page])
        page.on("request", lambda request: requests.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda seen: complaints.append(seen))
        page.goto(url)
        return page

    yield open_report
    driver, page = shown
    width = page.evaluate("document.documentElement.scrollWidth")
    driver.stop()
    assert (requests, complaints, width) == ([url], [], PHONE["width"])


def facing(page):
    """The names and texts of the first two answers, which must stand side by side."""
    sides = [page.locator(".facing").first.locator(".side").nth(at) for at in range(2)]
    left, right = (side.bounding_box() for side in sides)
    assert left["y"] == right["y"] and left["x"] + left["width"] <= right["x"]
    return [
        (side.locator(".condition").inner_text(), side.locator(".text").first.inner_text())
        for side in sides
    ]


def test_the_page_opens_a_prompt_by_keyboard_and_keeps_markup_as_text(opened):
    page = opened(askagain.analyse(hostile_run(), similarity=True))
    first, second = page.locator("details.prompt").nth(0), page.locator("details.prompt").nth(1)
    assert not first.locator(".tree").is_visible()
    first.locator(".name").click()
    assert "</script><img src=x onerror=alert(1)>" in first.locator(".tree").inner_text()
    assert "the top two tokens are 2 apart" in first.locator(".tree").inner_text()
    second.locator("summary").first.press("Enter")
    assert second.locator(".tree").is_visible()
    assert page.locator("main script, img").count() == 0


def test_a_cold_answer_stands_beside_its_warm_one(opened):
    report = askagain.analyse(MECHANISMS["cache"].diagnose()[0])
    cold, warm = next(f.pair for f in report.findings if f.pair).responses
    page = opened(report)
    assert facing(page) == [("cold", cold.text), ("warm", warm.text)]
    assert (cold.cached_tokens, bool(warm.cached_tokens)) == (0, True)


def test_the_answer_of_a_stands_beside_that_of_b(opened):
    page = opened(askagain.compare(make_run([["it is old"] * 2]), make_run([["it is new"] * 2])))
    assert facing(page) == [("A", "it is old"), ("B", "it is new")]
    assert page.locator(".facing").first.locator("del, ins").all_inner_texts() == [" old", " new"]


def test_an_answer_of_2000_words_opens_whole(opened):
    long = " ".join(f"word{number}" for number in range(2000))
    page = opened(askagain.analyse(make_run([[long, long, long.replace("word900 ", "other ")]])))
    for whole in (page.locator("h2 ~ .facing .whole").first, page.locator(".prompt .whole").first):
        page.locator("details.prompt").first.evaluate("row => row.open = true")
        whole.locator("summary").press("Enter")
        assert whole.locator(".text").inner_text() == long


def test_a_button_copies_each_command(opened):
    page = opened(askagain.analyse(make_run([list("ab")])))
    assert page.locator(".command button").count() == page.locator(".command").count()
    page.locator(".command button").first.click()
    page.evaluate(
        "document.body.append(Object.assign(document.createElement('input'), {id: 'to'}))"
    )
    page.locator("#to").press("Control+v")
    assert page.locator("#to").input_value() == page.locator("textarea").first.input_value()


@pytest.mark.parametrize("name", ["issue.md", "repro.py"])
def test_the_files_of_a_bug_report_can_be_saved_from_the_page(opened, name):
    page = opened(askagain.analyse(ROOT / "examples" / "runs" / "llama-diagnosis.json"))
    with page.expect_download() as download:
        page.get_by_text(f"Save {name}").click()
    assert Path(download.value.path()).read_bytes() == Path("out", name).read_bytes()


@pytest.mark.parametrize("name", ["llama-tune", "llama-diagnosis", "ollama-grid"])
def test_on_a_phone_no_figure_or_legend_is_cut_off(opened, name):
    page = opened(askagain.analyse(ROOT / "examples" / "runs" / f"{name}.json"))
    ends = page.locator("header td, header .rate > *, svg text").evaluate_all(
        """all => all.map(each => [
            each.getBoundingClientRect().right,
            each.closest("svg")?.getBoundingClientRect().right ?? innerWidth,
        ])"""
    )
    assert ends and [(end, edge) for end, edge in ends if end > edge + 1] == []


def test_a_command_can_be_focused_and_selected(opened):
    page = opened(askagain.analyse(make_run([list("ab")])))
    page.keyboard.press("Tab")
    page.keyboard.press("Control+a")
    assert page.evaluate("getSelection().toString()").startswith("askagain diagnose --base-url")


def test_a_trace_shows_its_paths_as_a_tree(opened):
    with Scripted(desk({1})) as server:
        run = askagain.trace(server.url, program(AGENT), n=3)
    page = opened(askagain.analyse(run))
    assert page.locator("main > .tree > li > ul > li").all_inner_texts() == [
        "2× step 2: refund → step 3: (answer)",
        "1× step 2: get_policy → step 3: refund → step 4: (answer)",
    ]
