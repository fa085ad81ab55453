import shutil
from pathlib import Path

import pytest

import askagain
from tests.support.hostile import hostile_run

pytestmark = pytest.mark.browser

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


def test_the_page_opens_a_prompt_offline_and_keeps_markup_as_text():
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = (
        shutil.which("chromium")
        or shutil.which("google-chrome")
        or pytest.skip("chromium is not on PATH")
    )
    askagain.write_report(askagain.analyse(hostile_run(), similarity=True), "out")
    url, requests, complaints = Path("out/report.html").resolve().as_uri(), [], []
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium, args=OFFLINE).new_page(
            viewport={"width": 375, "height": 700}
        )
        page.on("request", lambda request: requests.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda seen: complaints.append(seen))
        page.goto(url)
        first, second = page.locator("details.prompt").nth(0), page.locator("details.prompt").nth(1)
        assert not first.locator(".tree").is_visible()
        first.locator(".name").click()
        assert "</script><img src=x onerror=alert(1)>" in first.locator(".tree").inner_text()
        assert "2 nats apart" in first.locator(".tree").inner_text()
        second.locator("summary").first.press("Enter")
        assert second.locator(".tree").is_visible()
        assert page.locator("script, img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert (requests, complaints) == ([url], [])
