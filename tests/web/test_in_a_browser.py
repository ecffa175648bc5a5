"""The page in Chromium, used as a household would."""

import pytest
from PIL import Image

from commands import needs
from fusiond.backends import open_archive
from fusiond.history.labels import Labels
from fusiond_client.testing import ThrowawayDaemon
from rig import program
from web.running import ANY_PORT, MARKUP, SEARCH, come, running

pytestmark = [pytest.mark.slow, needs("chromium")]
sync_api = pytest.importorskip("playwright.sync_api")
expect = sync_api.expect
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture
def door():
    with (
        ThrowawayDaemon(SEARCH) as daemon,
        running("web", "-c", daemon.config, "--snapshots", daemon.folder, *ANY_PORT) as link,
    ):
        yield daemon, link


def labels(daemon):
    with open_archive(daemon.config) as archive:
        return {id_: (own.truth, own.subject) for id_, own in Labels(archive).by_decision.items()}


def test_visits_appear_and_are_labelled_by_keyboard(browser, door):
    daemon, link = door
    page = browser.new_page(viewport={"width": 1200, "height": 800})
    troubles = []
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("console", lambda message: troubles.append(message.text))
    page.goto(link)
    expect(page.get_by_text("Nobody has come yet")).to_be_visible()
    guest = come(daemon, "back/1", "ann", 0.3)
    stranger = come(daemon, "front/1", "ann", 0.3)
    odd = come(daemon, "front/2", MARKUP)
    expect(page.locator(".visit h3")).to_have_text([MARKUP, "Not recognised", "Not recognised"])

    page.get_by_label("Only unlabelled").check()
    # Slowly enough that the answers to the first keys arrive while the name is being typed.
    page.keyboard.type("jysnfifty guys", delay=100)
    page.get_by_role("button", name="A guest").press("Enter")
    expect(page.get_by_text("Every visit is labelled")).to_be_visible()
    assert labels(daemon) == {
        odd: ("genuine", MARKUP),
        stranger: ("impostor", None),
        guest: ("impostor", "fifty guys"),
    }

    page.get_by_label("Only unlabelled").uncheck()
    page.locator("#door").select_option("back")
    expect(page.locator(".visit h3")).to_have_text(["fifty guys"])
    page.locator("h1").click()
    page.keyboard.type("jo")
    expect(page.locator("svg")).to_contain_text("threshold: 0.8")
    page.wait_for_load_state()
    page.keyboard.press("Escape")
    expect(page.locator("#door")).to_have_value("back")
    assert troubles == []
    # The bare address is enough from now on.
    page.goto(link.split("/login")[0])
    expect(page.locator(".visit")).to_have_count(3)


@pytest.mark.parametrize("has_script", [True, False])
def test_on_a_phone(browser, door, has_script):
    daemon, link = door
    come(daemon, "d" * 200, "n" * 200)
    visit = come(daemon, "front", "Ann")
    Image.new("RGB", (640, 480), "teal").save(daemon.folder / f"{visit}.jpg")
    page = browser.new_page(
        viewport={"width": 360, "height": 700},
        has_touch=True,
        is_mobile=True,
        java_script_enabled=has_script,
    )
    page.goto(link)
    card = page.locator(f"#visit-{visit}")
    expect(card.locator("img")).to_have_js_property("naturalWidth", 640)
    expect(card.locator("img")).to_have_css("object-fit", "contain")  # a face may be at the edge
    card.get_by_role("button", name="A stranger").tap()
    expect(card).to_contain_text("Should have been refused")
    assert labels(daemon) == {visit: ("impostor", None)}

    page.get_by_placeholder("Name", exact=True).fill("ann")
    page.get_by_role("button", name="Lock", exact=True).tap()
    expect(page.locator("#shut-out b")).to_have_text("Ann")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.get_by_role("button", name="Unlock").tap()
    expect(page.get_by_text("Nobody is shut out")).to_be_visible()
    card.get_by_role("link", name="Scores").tap()
    expect(page.locator("circle")).to_have_count(2)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
