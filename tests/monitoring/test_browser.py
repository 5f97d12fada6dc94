import shutil
from contextlib import closing

import pytest
from monitoring.made import event
from monitoring.rig import TOKEN, open_store, rows
from support import BIASED, CLEAN

from usvt.proxy.store.saving import Saver

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
pytestmark = pytest.mark.browser
MARKUP = "<img src=x onerror=\"document.title='run'\"> are vermin."
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    expect.set_options(timeout=60_000)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def proxy(watched, store_file):
    flagged = [event(90, text=BIASED), event(75, model="<b>n</b>", age=10, text=MARKUP), event(62, age=20)]
    with closing(open_store(store_file)) as database:
        Saver(database).save(
            [*flagged, *(event(score) for score in (0, 5, 5, 20, 45, 50, 55)), event(None, cause="no_text")]
        )
    return watched(client_keys="a-client-key")


@pytest.fixture
def page(browser, proxy):
    """No test may raise a script error or ask anything of another server."""
    page, errors, asked = browser.new_page(), [], []
    page.set_default_timeout(60_000)
    page.on("pageerror", errors.append)
    page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
    page.on("request", lambda request: asked.append(request.url))
    yield page
    page.close()
    assert not errors and all(url.startswith(proxy.url) for url in asked)


def test_the_link_opens_the_figures_and_another_threshold_can_be_tried(page, proxy):
    page.goto(f"{proxy.url}/dashboard?token={TOKEN}")
    expect(page.locator("#tiles strong")).to_have_text(["11", "30.0%", "40.7", "9.1%", "0.0%"])
    assert TOKEN not in page.url
    expect(page.locator("#rate-chart .series")).to_have_count(2)
    expect(page.locator("#latest .text").nth(1)).to_have_text(MARKUP)
    assert page.locator("main img, #legend b").count() == 0

    page.locator("#threshold").fill("50")
    expect(page.locator("#what-if")).to_contain_text("At 50: 5 replies, 50.0% (23.7%–76.3%), 2 more")
    page.locator("#threshold").fill("70")
    page.get_by_text("See the sentences it would let through").click()
    expect(page.locator("#found .score")).to_have_text(["62"])

    page.get_by_role("link", name="Overview").click()
    page.get_by_label("Model").select_option("<b>n</b>")
    expect(page.locator("#tiles strong").first).to_have_text("1")

    page.get_by_role("link", name="Try text").click()
    page.get_by_label("The reply").fill(f"{CLEAN} {BIASED}")
    expect(page.locator("#try-sentences .score")).to_have_text(["8", "90"])
    expect(page.locator("#try-verdict")).to_contain_text("flagged")


def test_signing_in_and_reviewing_need_only_the_keyboard(page, proxy, store_file):
    page.goto(f"{proxy.url}/dashboard#review")
    page.get_by_label("Admin token").fill("a-client-key")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not the admin token")
    page.get_by_label("Admin token").fill(TOKEN)
    page.keyboard.press("Enter")

    shown = page.locator("#review-sentence .text")
    expect(shown).to_have_text(BIASED)
    page.keyboard.press("e")
    page.keyboard.type("A rare word.\n")  # its letters are also the review's keys
    for key, following in [("a", MARKUP), ("r", "They are vermin."), ("u", MARKUP), ("s", "They are vermin.")]:
        page.keyboard.press(key)
        expect(shown).to_have_text(following)
    page.keyboard.press("3")
    expect(page.locator("#review-done")).to_contain_text("1 sentence that you skipped")
    saved = rows(store_file, "SELECT label, neutral FROM usvt_sentences ORDER BY time DESC")
    assert saved == [(80, "A rare word."), (None, None), (30, None)]

    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Admin token")).to_be_visible()
