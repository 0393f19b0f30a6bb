import codecs

import polars as pl
from playwright.sync_api import expect

from curbside import Workspace
from curbside.labelling.corpus import Corpus

from labelling_page import go_to
from pictures import tinted


def test_apply_waits_for_the_model(workspace, open_app, tmp_path, monkeypatch):
    workspace.add(tinted(tmp_path / "photos", each=2))
    with monkeypatch.context() as paused:
        paused.setattr(Corpus, "embed_next_batch", lambda *_: False)
        with open_app("truth") as page:
            go_to(page, "Apply")
            expect(page.locator("#forecast")).to_contain_text("yet to process 6 photos")
            expect(apply := page.get_by_role("button", name="Apply", exact=True)).to_be_disabled()
            paused.undo()
            expect(apply).to_be_enabled()


def test_the_csv_is_named_for_its_task_is_marked_as_utf_8_and_imports_again(workspace, open_app, tmp_path):
    names = ["Шкода", "丰田", "=1+1"]
    workspace.import_labels("марка", tinted(tmp_path / "photos", each=1).select("path", label=pl.Series(names)))
    with open_app("марка") as page:
        go_to(page, "Apply")
        expect(page.locator("code")).to_contain_text(f"curbside train --label 'марка' -w {workspace.root}")
        with page.expect_download() as started:
            page.get_by_role("link", name="Download a CSV").click()
        started.value.save_as(file := tmp_path / started.value.suggested_filename)
    assert file.name == "марка-labels.csv" and file.read_bytes().startswith(codecs.BOM_UTF8)
    (other := Workspace(tmp_path / "other")).import_labels("марка", file)
    assert other.export_labels("марка").equals(workspace.export_labels("марка"))
