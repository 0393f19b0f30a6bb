"""Triage before training: learn from usable crops only, and crop test photos as `predict` will."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from curbside.datasets.dataset import Dataset
from curbside.features.cache import outputs_of
from curbside.ingest.source import BOX, USED, complete, left_out
from curbside.models.model import Locator
from curbside.names import bare
from curbside.progress import Progress
from curbside.triage.corrections import corrected
from curbside.triage.judge import read_photos
from curbside.triage.network import shipped_network, with_crops, with_location

REMOVED = "removed by triage"
_ABOUT_USABILITY = {"usable", "unusable", "usability", "reason", "junk", "interior", "thumbnail", "showscar"}


def gated(dataset: Dataset, by_person: pl.DataFrame, cache: Path, progress: Progress) -> tuple[Dataset, Locator | None]:
    photos = dataset.photos()
    unchanged = replace(
        dataset, notes=[*dataset.notes, "The label is about usability itself, so triage removes and crops nothing."]
    )
    if _ABOUT_USABILITY & {bare(name) for name in (dataset.label, *dataset.classes)}:
        return unchanged, None
    verdicts, refits = read_photos(photos, by_person, cache, progress)
    kept = corrected(verdicts, photos["content"], by_person)
    # A person's box serves for learning. A test photo is cropped as `predict` would crop it.
    learned = pl.when(photos["split"] != "test")
    photos = with_crops(
        photos,
        verdicts.with_columns(learned.then(kept[edge]).otherwise(edge) for edge in (*BOX, "view", "view_confidence")),
    )
    photos = photos.with_columns(keep=kept["usable"] | photos["cropped"].fill_null(False), why=kept["why"])
    if _explains_usability(photos):
        return unchanged, None
    # A class whose training photos are all unusable keeps them, since it could not be learned otherwise.
    learnable = (pl.col("keep") & (pl.col("split") == "train")).any().over("label")
    photos = left_out(photos, ~pl.col("keep") & (pl.col("split") != "test") & learnable, f"{REMOVED}: " + pl.col("why"))
    photos = photos.drop("keep").with_columns(split=pl.when(USED).then("split"))
    return replace(dataset, files=complete(photos, dataset.files.filter(~USED))), Locator(shipped_network(), refits)


def _explains_usability(photos: pl.DataFrame) -> bool:
    """Under any name, a label about usability accounts for most of the variance in triage's verdicts."""
    keep = pl.col("keep").cast(pl.Float64)
    sizeable = photos.filter(pl.col("split") != "test", pl.len().over("label") >= 10)
    return bool(sizeable.select(keep.mean().over("label").var() > keep.var() / 2).item())


def located(photos: pl.DataFrame, locator: Locator | None, cache: Path, progress: Progress) -> pl.DataFrame:
    """Photos with the `crop`, and any verdict, that a saved model gives them."""
    if locator is None:
        return photos.drop("crop", strict=False)
    return with_location(photos, outputs_of(photos, locator.network, cache, progress), locator)
