"""Every page and slide of the site, in Chromium. `make check-site` runs this, and CI does not."""

import re
import runpy
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).parents[1]
LECTURES = [f"lectures/{path.stem}.html" for path in sorted(ROOT.glob("slides/lecture*.md"))]
PHONE = {"viewport": {"width": 390, "height": 664}, "has_touch": True}
PROJECTOR = {"viewport": {"width": 1024, "height": 768}}

# What reaches past the screen's edge or is cut off by its box, unless that box has a sign.
CUT_OFF = """() => [...document.querySelectorAll("article *:not(svg *)")].filter((element) => {
    if (!element.checkVisibility() || element.closest(".scroll-sign + *")) return false;
    const clips = getComputedStyle(element).overflowX !== "visible";
    return element.getBoundingClientRect().right > document.documentElement.clientWidth + 1
        || (clips && element.scrollWidth > element.clientWidth + 1);
}).map((element) => element.outerHTML.slice(0, 100))"""

UNFOLD = """(summary) => summary.parentElement.open || new Promise((done) => {
    summary.parentElement.ontoggle = () => done();
    summary.click();
})"""

# What leaves the slide, its picture or the screen, lies under an arrow, or is a small label.
SLIDE_FAULTS = """() => {
    const slide = Reveal.getCurrentSlide();
    const box = (element) => element.getBoundingClientRect();
    const isInside = (a, b) =>
        a.left > b.left - 1 && a.right < b.right + 1
        && a.top > b.top - 1 && a.bottom < b.bottom + 1;
    const arrows = box(document.querySelector(".navigate-right"));
    const screen = new DOMRect(0, 0, innerWidth, arrows.top);
    const body = DOMRect.fromRect(box(slide));
    body.height -= 20 * Reveal.getScale();  // the line that names a figure's source
    const textSize = parseFloat(getComputedStyle(slide).fontSize) * Reveal.getScale();
    const faults = [];
    for (const part of slide.querySelectorAll("h1, h2, p:not(.source), table, img, svg, text")) {
        if (!part.checkVisibility() || !box(part).width) continue;
        const name = part.textContent.trim().slice(0, 40) || part.tagName;
        const frame = part.ownerSVGElement ? box(part.ownerSVGElement) : body;
        if (!isInside(box(part), frame) || !isInside(box(part), screen)) faults.push(name);
        if (part.tagName === "text") {
            const { a, b } = part.getScreenCTM();
            const size = parseFloat(getComputedStyle(part).fontSize) * Math.hypot(a, b);
            if (size < 0.95 * textSize) faults.push(`small: ${name}`);
        }
    }
    return faults;
}"""

# The position of each picture that a knob's slider shows.
SHOWN = """(knob) => [...knob.closest("div").querySelectorAll("img, .frame")]
    .flatMap((picture, i) => (picture.checkVisibility() ? [i] : []))"""

# WebKit keeps a page for Back, but puts its inputs back to their first values.
RESET = """(knob) => {
    dispatchEvent(new PageTransitionEvent("pageshow", { persisted: true }));
    knob.value = knob.defaultValue;
}"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    runpy.run_path(str(ROOT / "notebooks/publish.py"))["site"](folder, answers=True)
    return folder


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.fail("No chromium is on PATH. On Debian: apt install chromium", pytrace=False)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(site, browser):
    """Opens a page. The test fails at a script's error, or a request for anything but a file."""
    context = None
    faults = []

    def refuse(route):
        faults.append(f"asked for {route.request.url}")
        route.abort()

    def open_page(name, screen=PHONE):
        nonlocal context
        if context is None:
            context = browser.new_context(**screen)
            context.route(re.compile("^https?:"), refuse)
            context.on("weberror", lambda error: faults.append(str(error.error)))
            context.new_page()
        page = context.pages[0]
        page.goto((site / name).as_uri())
        if name in LECTURES:
            page.wait_for_function("Reveal.isReady()")
        return page

    yield open_page
    context.close()
    assert faults == []


def pages_of(site):
    names = [path.relative_to(site).as_posix() for path in sorted(site.rglob("*.html"))]
    return [name for name in names if not name.startswith(("lectures/", "_"))]


def slide_number(page):
    return page.evaluate("Reveal.getSlidePastCount()") + 1


def go_to_slider(page):
    """The first slider's knob. In a lecture, turn to its slide."""
    if "/lectures/" not in page.url:
        return page.locator("[type=range]").first
    page.wait_for_function("Reveal.isReady()")
    while not page.locator("section.present:not(.stack) input").count():
        assert not page.evaluate("Reveal.isLastSlide()")
        page.keyboard.press("ArrowRight")
    return page.locator("section.present:not(.stack) input")


def test_no_page_is_cut_off_on_a_phone(site, visit):
    cut_off = {}
    for name in pages_of(site):
        page = visit(name)
        for folded in page.locator("article summary").all():
            folded.evaluate(UNFOLD)
        cut_off[name] = page.evaluate(CUT_OFF)
    assert len(cut_off) > 40
    assert {name: parts for name, parts in cut_off.items() if parts} == {}


def test_the_first_screen_leads_to_lesson_1_and_the_code(site, visit):
    page = visit("index.html")
    for name in ("Start with lesson 1", "Download the code"):
        link = page.get_by_role("link", name=name)
        expect(link).to_be_in_viewport(ratio=1)
        assert (site / link.get_attribute("href")).exists()


@pytest.mark.parametrize("screen", [PHONE, PROJECTOR], ids=["phone", "projector"])
@pytest.mark.parametrize("lecture", LECTURES)
def test_every_slide_fits_and_has_large_labels(visit, lecture, screen):
    page = visit(lecture, screen)
    faults = {}
    for _ in range(page.evaluate("Reveal.getTotalSlides()")):
        faults[slide_number(page)] = page.evaluate(SLIDE_FAULTS)
        page.keyboard.press("ArrowRight")
    assert len(faults) > 20
    assert {number: parts for number, parts in faults.items() if parts} == {}


def test_a_knob_and_its_picture_agree_after_back(site, visit):
    names = [*pages_of(site), *LECTURES]
    names = [name for name in names if '<input type="range"' in (site / name).read_text("utf-8")]
    assert len(names) >= 4
    for name in names:
        page = visit(name)
        knob = go_to_slider(page)
        for event in ("Back", "a reset"):
            knob.fill("1")
            assert knob.evaluate(SHOWN) == [1], name
            if event == "Back":
                visit("index.html").go_back()
                go_to_slider(page)
            else:
                knob.evaluate(RESET)
            knob.evaluate("() => new Promise((done) => setTimeout(done, 100))")
            assert knob.evaluate(SHOWN) == [int(knob.input_value())], f"{name}, after {event}"


def test_up_and_down_move_a_slider_and_right_goes_on(visit):
    page = visit(LECTURES[1], PROJECTOR)
    knob = go_to_slider(page)
    number = slide_number(page)
    knob.click()
    start = int(knob.input_value())
    for key in ("ArrowDown", "ArrowDown", "ArrowUp"):
        page.keyboard.press(key)
    assert knob.evaluate(SHOWN) == [start - 1] and slide_number(page) == number
    page.keyboard.press("ArrowRight")
    assert slide_number(page) == number + 1


def test_a_swipe_turns_a_slide_and_a_pinch_or_a_drag_of_its_slider_does_not(visit):
    page = visit(LECTURES[1])
    knob = go_to_slider(page)
    number = slide_number(page)
    screen = page.context.new_cdp_session(page)

    def touch(y, *fingers):
        """Each finger is (x at first, x at last)."""
        for tenths in range(11):
            points = [{"x": a + (b - a) * tenths / 10, "y": y} for a, b in fingers]
            kind = "touchMove" if tenths else "touchStart"
            screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        screen.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    track = knob.bounding_box()
    touch(track["y"] + track["height"] / 2, (track["x"] + track["width"] - 5, track["x"]))
    assert knob.input_value() == "0" and slide_number(page) == number
    touch(400, (100, 180), (300, 220))
    assert slide_number(page) == number
    touch(400, (300, 100))
    assert slide_number(page) == number + 1


def test_the_speakers_notes_start_at_their_top_and_close_with_their_lecture(visit):
    page = visit(LECTURES[0], PROJECTOR)
    with page.expect_popup() as opened:
        page.keyboard.press("s")
    speaker = opened.value
    speaker.set_viewport_size({"width": 700, "height": 300})
    notes = speaker.locator("#speaker-controls")
    expect(notes).to_contain_text("This lecture goes with", timeout=30_000)
    assert notes.evaluate("(box) => (box.scrollTop = 50, box.scrollTop)") == 50
    page.keyboard.press("ArrowRight")
    expect(notes).to_have_js_property("scrollTop", 0)
    with speaker.expect_event("close"):
        visit(LECTURES[1])


def test_a_printed_page_has_no_link_over_its_text(visit):
    page = visit("slides/lecture1.html", PROJECTOR)
    page.emulate_media(media="print")
    expect(page.get_by_text("Skip to content")).to_be_hidden()
