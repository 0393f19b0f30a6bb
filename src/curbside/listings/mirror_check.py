"""Noticing from the photos that a class is one side of a car, whatever it is called."""

from dataclasses import replace

import polars as pl

from curbside.datasets.dataset import Dataset
from curbside.formatting import abbreviate_list
from curbside.progress import Progress
from curbside.settings import Settings

_ONE_SIDED_SHARE = 0.8
_SIGNIFICANCE = 0.01


def with_safe_mirror_map(dataset: Dataset, settings: Settings, progress: Progress) -> Settings:
    """Stop mirroring by default if a class that mirroring would keep goes with the side that triage sees."""
    if "*" not in settings.mirror_keeps:
        return settings
    mirrored = settings.mirror_map(dataset.classes)
    kept = [name for position, name in enumerate(dataset.classes) if mirrored[position] == position]
    if not (one_sided := _one_sided(dataset.photos("train").filter(pl.col("label").is_in(kept)))):
        return settings
    progress.note(
        f"Nothing is mirrored, because these classes show mostly one side of the car: {abbreviate_list(one_sided)}."
    )
    return replace(settings, mirror_keeps=[name for name in settings.mirror_keeps if name != "*"])


def _one_sided(photos: pl.DataFrame) -> list[str]:
    """The classes whose photos show one side clearly more often than those of the other classes do."""
    from scipy.special import bdtrc

    sided = photos.filter(pl.col("view").str.contains("left|right")).with_columns(
        left=pl.col("view").str.contains("left")
    )
    classes = sided.group_by("label").agg(pl.col("left").sum(), pl.len()).sort("label")
    all_left, found = sided["left"].sum(), []
    for name, left, size in classes.iter_rows():
        left_elsewhere = (all_left - left + 1) / (len(sided) - size + 2)
        commoner, expected = (left, left_elsewhere) if 2 * left > size else (size - left, 1 - left_elsewhere)
        # This is a one-sided binomial test, with Bonferroni's correction for the number of classes.
        if commoner >= _ONE_SIDED_SHARE * size and bdtrc(commoner - 1, size, expected) < _SIGNIFICANCE / len(classes):
            found.append(name)
    return found
