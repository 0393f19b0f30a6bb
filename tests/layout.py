"""Checks that an HTML page works offline and can be read on a phone."""

import os

PHONE_WIDTHS = (360, 390)

# This script lists text that is cut off, that only sideways scrolling would reach, or that is too small to read.
_FIND_LAYOUT_FAULTS = """() => {
  const faults = [], width = document.documentElement.clientWidth;
  for (const element of document.querySelectorAll("html, body, body *")) {
    if (!element.checkVisibility()) continue;
    const describe = (fault) => faults.push(`${fault}: ${element.outerHTML.slice(0, 120)}`);
    const box = element.getBoundingClientRect();
    if (box.right > width + 1 || box.left < -1) describe("off the page");
    if (element instanceof SVGTextElement) {
      const { a, b } = element.getScreenCTM();
      if (parseFloat(getComputedStyle(element).fontSize) * Math.hypot(a, b) < 8.9) describe("too small");
    } else if (element.tagName !== "INPUT" && element.clientWidth && element.scrollWidth > element.clientWidth + 1) {
      describe("overflows");
    }
  }
  return faults.slice(0, 5);
}"""


def assert_fits_phones(page, name):
    """Check a Playwright page at phone widths. If CURBSIDE_SCREENSHOTS names a folder, save a screenshot there."""
    for width in PHONE_WIDTHS:
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(_FIND_LAYOUT_FAULTS) == []
    if folder := os.environ.get("CURBSIDE_SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}-phone.png", full_page=True)


def open_offline(browser, file):
    """Open a report and return its page, after checking that it has no script and needs no other file."""
    page, requests = browser.new_page(viewport={"width": 1200, "height": 900}), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(file.as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [file.as_uri()]
    assert page.locator("script").count() == 0
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 1200
    return page
