"""Detects from the photos that a class shows one side of a car, whatever its name, so that it isn't mirrored."""

from dataclasses import replace

import polars as pl

from curbside.datasets.dataset import Dataset
from curbside.formatting import abbreviate_list
from curbside.progress import Progress
from curbside.settings import Settings

_ONE_SIDED_SHARE = 0.8
_SIGNIFICANCE = 0.01


def with_safe_mirror_map(dataset: Dataset, settings: Settings, progress: Progress) -> Settings:
    """Return the settings, less the `*` in `mirror_keeps` if a class that it covers shows mostly one side of the car.

    The `*` assumes that mirroring a photo keeps its class. The check uses triage's views of the training photos.
    """
    if "*" not in settings.mirror_keeps:
        return settings
    mirror_map = settings.mirror_map(dataset.classes)
    kept = [name for position, name in enumerate(dataset.classes) if mirror_map[position] == position]
    if not (one_sided := _one_sided_classes(dataset.photos("train").filter(pl.col("label").is_in(kept)))):
        return settings
    progress.note(
        f"Nothing is mirrored, because these classes show mostly one side of the car: {abbreviate_list(one_sided)}."
    )
    return replace(settings, mirror_keeps=[name for name in settings.mirror_keeps if name != "*"])


def _one_sided_classes(photos: pl.LazyFrame) -> list[str]:
    """Return the classes whose photos show one side of the car significantly more often than other classes' do."""
    from scipy.special import bdtrc

    sided = photos.filter(pl.col("view").str.contains("left|right"))
    sided = sided.with_columns(left=pl.col("view").str.contains("left"))
    classes = sided.group_by("label").agg(pl.col("left").sum(), pl.len()).sort("label").collect()
    total_left, total, one_sided = classes["left"].sum(), classes["len"].sum(), []
    for name, left, size in classes.iter_rows():
        left_elsewhere = (total_left - left + 1) / (total - size + 2)
        majority, expected = (left, left_elsewhere) if 2 * left > size else (size - left, 1 - left_elsewhere)
        # This is a one-sided binomial test, with Bonferroni's correction for the number of classes.
        if majority >= _ONE_SIDED_SHARE * size and bdtrc(majority - 1, size, expected) < _SIGNIFICANCE / len(classes):
            one_sided.append(name)
    return one_sided
