"""A run whose tables are on disk, in many batches, gives what a run in memory gives."""

import json
import shutil

import polars as pl
import pytest

from curbside import Workspace

from pictures import tinted


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Listings of three photos, with a duplicate, a missing file, a missing label and model labels."""
    folder = tmp_path_factory.mktemp("photos")
    rows = tinted(folder, each=36).sort("truth", maintain_order=True).with_columns(listing=pl.row_index() // 3)
    copy = shutil.copy(rows["path"][0], folder / "copy.png")
    others = {"path": [str(copy), str(folder / "gone.png")], "truth": ["blue", "red"], "listing": [5, 99]}
    rows = pl.concat([rows, pl.DataFrame(others)], how="vertical_relaxed")
    return rows.with_columns(
        truth=pl.when(pl.row_index() != 40).then("truth"),
        label_source=pl.when(pl.col("listing") % 12 == 7).then(pl.lit("model")),
    )


def outputs(folder):
    metrics = json.loads((folder / "metrics.json").read_text())
    scores = {key: metrics["test"][key] for key in ("accuracy", "n", "groups", "confusion", "left_out")}
    findings = [finding["text"] for finding in metrics["findings"]]
    return (folder / "split.csv").read_text(), (folder / "files.csv").read_text(), scores, findings, metrics["files"]


@pytest.mark.parametrize("options", [{}, {"folds": 2, "per_cell": 30}])
def test_reports_do_not_depend_on_the_batch_size(table, backbone, tmp_path, monkeypatch, options):
    unseen = tinted(tmp_path / "unseen", each=6, first_seed=500).vstack(table["path", "truth"][:20])

    def run_and_evaluate(name):
        workspace = Workspace(tmp_path / name)
        result = workspace.run(table, label="truth", backbone=backbone, regions=False, **options)
        return outputs(result.report.parent), outputs(workspace.evaluate(result, unseen).report.parent)

    in_memory = run_and_evaluate("memory")
    monkeypatch.setattr("curbside.out_of_core.batches.ROWS_PER_BATCH", 16)
    monkeypatch.setattr("curbside.report.file_lists._BATCHES_PER_PART", 2)
    assert run_and_evaluate("disk") == in_memory
    files = pl.read_csv(in_memory[0][1].encode())
    assert files["path"].is_sorted() and len(files) == len(table) and files["duplicate_of"].count() == 1
