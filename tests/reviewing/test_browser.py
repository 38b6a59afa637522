"""The main flows of the page, in headless Chromium."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from helpers.files import write_image

CHROMIUM_PATH = shutil.which("chromium") or shutil.which("chromium-browser")
MARKUP = '<img src=x onerror="alert(1)">'

pytestmark = pytest.mark.skipif(CHROMIUM_PATH is None, reason="chromium is not on PATH; .ci/run installs it")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=["--disable-quic"])


@pytest.fixture
def open_page(browser, start_server):
    """A function that shows a review. A script error or a request to another address fails the test."""
    context = browser.new_context(viewport={"width": 1280, "height": 720})
    problems = []

    def open_page(review):
        url = start_server(review).url
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith(url) or problems.append(request.url))
        page.goto(url)
        expect(page.locator(".tile").first).to_be_visible()
        return page

    yield open_page
    context.close()
    assert problems == []


@pytest.fixture
def page(open_page, review):
    return open_page(review)


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def enter_in_dialog(page, key, text, *keys_before_enter):
    page.keyboard.press(key)
    expect(page.locator("#picker-input")).to_be_focused()
    page.keyboard.type(text)
    press_keys(page, *keys_before_enter, "Enter")


def expect_status(page, text):
    expect(page.locator("#edit-status")).to_have_text(text)


def get_corrections(review):
    return {image.id: image.label.name for image in review.list_images("corrected")}


def test_keyboard_confirms_relabels_rejects_and_undoes(page, review):
    images = review.list_images()

    press_keys(page, "Enter", "x", "Shift+ArrowRight", "Shift+ArrowRight")
    expect(page.locator("#selection-count")).to_have_text("3 selected")
    enter_in_dialog(page, "l", "FOX")
    expect_status(page, "Saved 3 images as red fox.")
    press_keys(page, ".")

    expect(page.locator(".tile.is-corrected")).to_have_count(6)
    expected_names = [images[0].label.name, "(none)", *["red fox"] * 4]
    assert get_corrections(review) == {image.id: name for image, name in zip(images, expected_names, strict=False)}

    press_keys(page, "z", "Control+z")
    expect(page.locator(".tile.is-corrected")).to_have_count(2)
    press_keys(page, "Home", "w")
    expect(page.locator(".tile.is-corrected")).to_have_count(1)

    enter_in_dialog(page, "f", "corrected")
    expect(page.locator(".tile .caption")).to_have_text(["(none)✓"])


def test_mouse_correction_shows_changed_labels(page, review):
    page.locator("#pick-order").click()
    page.get_by_role("option", name="By path").click()
    expect(page.locator("#order-name")).to_have_text("By path")
    new_name = next(name for name in review.classes if name != review.get_image("cat/7.png").label.name)

    page.get_by_alt_text("cat/0.png").click()
    page.get_by_alt_text("cat/6.png").click(modifiers=["Shift"])
    page.get_by_role("button", name="Relabel").click()
    page.locator("#picker li", has_text=new_name).click()

    expect(page.locator("#relabel-status")).to_have_text(re.compile(r"\d+ other labels? changed"))
    page.locator("#show-changes").click()
    expect(page.locator(".tile")).to_have_count(len(review.list_images("last_changed")))
    expect(page.locator(".tile .was").first).to_have_text(re.compile("^was "))


def test_names_stay_text_when_classes_are_added_and_renamed(open_page, open_review, labelled_directory):
    write_image(labelled_directory / f"{MARKUP}.png", seed=99)
    review = open_review()
    page = open_page(review)
    enter_in_dialog(page, "f", "new")
    expect(page.locator(".tile")).to_have_count(1)

    enter_in_dialog(page, "l", "owl", "ArrowDown")
    expect(page.locator(".tile .caption")).to_have_text("owl✓")
    enter_in_dialog(page, "f", "owl")
    expect(page.locator("#filter-title")).to_have_text("owl")
    enter_in_dialog(page, "r", MARKUP)

    expect(page.locator("#filter-title")).to_have_text(MARKUP)
    assert review.get_image(f"{MARKUP}.png").label.name == MARKUP
    assert page.locator("img[src=x]").count() == 0
    enter_in_dialog(page, "+", "Cat")
    expect(page.locator("#error")).to_contain_text("are the same class")


def test_full_size_view_labels_and_returns_to_grid(page, review):
    images = review.list_images()

    press_keys(page, "v", "ArrowRight")
    expect(page.locator("#detail-title")).to_have_text("Image 2 of 24")
    expect(page.locator("#detail-image")).to_have_js_property("naturalWidth", 48)
    press_keys(page, "2")
    expect(page.locator("#detail-title")).to_have_text("Image 3 of 24")
    press_keys(page, "Escape", "s")

    expect(page.locator("#filter-title")).to_contain_text("Similar to")
    assert get_corrections(review) == {images[1].id: images[1].label.runners_up[0][0]}


def test_review_next_asks_skips_and_undoes(page, review):
    paths = [image.path.relative_to(review.image_directory).as_posix() for image in review.select_next(3)]

    for key, expected_path in [("n", paths[0]), ("ArrowRight", paths[1]), ("x", paths[2]), ("z", paths[1])]:
        press_keys(page, key)
        expect(page.locator("#detail-path")).to_have_text(expected_path)

    assert get_corrections(review) == {}


def test_audit_reports_accuracy(page, review):
    press_keys(page, "a")
    page.get_by_role("button", name="Start an audit").click()
    for number in range(1, 5):
        expect(page.locator("#detail-title")).to_contain_text(f"Random image {number}:")
        is_error = number == 4
        press_keys(page, "2" if is_error else "Enter")

    expect(page.locator("#detail-report")).to_contain_text("From 1 error in 4 answers, for 24 images.")
    press_keys(page, "f")
    expect(page.locator("#detail-title")).to_have_text("The last audit")
    expect(page.locator(".estimate")).to_have_text("75.0% accuracy")
    assert not review.get_audit_report().is_open


def test_small_window_renders_only_nearby_tiles(page):
    page.set_viewport_size({"width": 640, "height": 400})

    press_keys(page, "End")

    expect(page.locator(".tile.is-current")).to_be_in_viewport()
    expect(page.locator("#confirm")).to_be_in_viewport()
    assert page.locator(".tile").count() < 24


def test_unanswered_edit_is_reported_as_not_saved(page):
    page.route("**/api/**", lambda route: route.abort())

    press_keys(page, "Enter")

    expect(page.locator("#error")).to_contain_text("Not saved. The server does not answer.")
    expect(page.locator(".tile.is-corrected")).to_have_count(0)
