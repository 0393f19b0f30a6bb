"""Tests the search for properties that predict the label by accident."""

import polars as pl
import pytest
from PIL import Image

from curbside.evaluation.shortcuts import background_findings, shortcut_findings
from curbside.training.background_probe import score_background

from pictures import dataset_of, picture


def find_shortcuts(source, **settings):
    """Return the titles of the shortcuts that are found in this source."""
    dataset = dataset_of(source, **settings)
    findings = [*shortcut_findings(dataset, dataset.classes), *background_findings(score_background(dataset))]
    return [finding.title for finding in findings if finding.serious]


def test_darkness_on_the_roads_is_found_and_shuffled_labels_are_not(real_data):
    table = pl.read_csv(real_data / "roads/labels.csv").with_columns(path=f"{real_data}/roads/" + pl.col("path"))
    assert "Darkness predicts obstacle" in find_shortcuts(table.drop("light"), label="road", folds="drive")
    for seed in range(5):
        assert not find_shortcuts(table.with_columns(pl.col("road").shuffle(seed)), label="road", folds="drive")


@pytest.mark.parametrize("watermarked", [True, False])
def test_a_background_that_predicts_the_label_is_found(watermarked, tmp_path):
    rows = []
    for number in range(120):
        photo, label = picture(number), ("red", "blue")[number % 2]
        photo.paste(Image.new("RGB", (48, 32), label), (24, 16))
        if watermarked and label == "red":
            photo.paste(Image.new("RGB", (24, 8), "white"), (0, 0))
        photo.save(path := tmp_path / f"{number}.png")
        rows.append((str(path), label, 24, 16, 72, 48))
    table = pl.DataFrame(rows, ["path", "label", "x1", "y1", "x2", "y2"], orient="row")
    assert ("The background predicts the label" in find_shortcuts(table, group="none")) == watermarked
