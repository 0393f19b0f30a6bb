from curbside import Workspace

from pictures import put


def test_the_gallery_shows_every_photo_and_its_box_and_names_stay_text(browser, tmp_path):
    photos = put(tmp_path / "photos #1", "\"><b id=x>'.jpg", "b.ppm", "50% ?.png")
    (tmp_path / "yolo").mkdir()
    (tmp_path / "yolo/b.txt").write_text("0 0.5 0.5 0.5 0.5")
    gallery = Workspace(tmp_path / "w").triage(photos, boxes=tmp_path / "yolo").gallery
    page = browser.new_page(viewport={"width": 1200, "height": 3000})
    page.goto(gallery.as_uri())
    page.wait_for_function("() => [...document.images].every(image => image.naturalWidth > 0)")
    assert page.locator("#x").count() == 0 and "<b id=x>" in page.inner_text("main")
    framed = page.locator(".stage a:has(i)").first
    assert abs(framed.locator("i").bounding_box()["width"] - framed.bounding_box()["width"] / 2) < 2
    page.click("text=see all")
    assert "Not usable" in page.inner_text("h1")
