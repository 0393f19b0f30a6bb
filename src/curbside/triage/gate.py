"""Triage before training: learn from usable crops only, and crop test photos as `predict` will."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import polars as pl

from curbside.datasets.dataset import Dataset
from curbside.features.cache import outputs_of
from curbside.ingest.source import BOX, CORRECTION, USED, complete, left_out
from curbside.models.model import Locator
from curbside.names import bare
from curbside.progress import Progress
from curbside.triage.corrections import corrected, latest, refit_to
from curbside.triage.network import read_photos, shipped_network, with_crops, with_location
from curbside.triage.vocabulary import CORRECTED_TASKS, SPELLINGS

REMOVED = "removed by triage"
_ABOUT_USABILITY = {"usable", "unusable", "usability", "reason", "junk", "interior", "thumbnail", "showscar"}


def with_corrections(dataset: Dataset, by_person: pl.DataFrame) -> Dataset:
    """Store a person's triage corrections in the dataset, except those on test photos, which nothing may learn from."""
    columns = {
        CORRECTION + task: pl.when(pl.col("split").ne_missing("test")).then(values)
        for task in CORRECTED_TASKS
        if (values := latest(by_person, task, dataset.files["content"])).count()
    }
    return replace(dataset, files=dataset.files.with_columns(**columns))


def is_about_usability(dataset: Dataset, cache: Path, progress: Progress) -> bool:
    """Whether the label is usability itself: by its name, or because it explains most of triage's verdicts."""
    if _ABOUT_USABILITY & {bare(name) for name in (dataset.label, *dataset.classes)}:
        return True
    photos = dataset.photos("train", "validation").drop_nulls("label").filter(pl.len().over("label") >= 10)
    if photos.is_empty():
        return False
    verdicts = read_photos(photos, {}, cache, progress).verdicts()
    usable = pl.lit(corrected(verdicts, photos["content"], _corrections(photos))["usable"]) | pl.col("cropped")
    usable = usable.fill_null(False).cast(pl.Float64)
    photos = photos.select("label", usable=usable)
    return bool(photos.select(pl.col("usable").mean().over("label").var() > pl.col("usable").var() / 2).item())


def filter_and_crop(dataset: Dataset, cache: Path, progress: Progress) -> tuple[Dataset, Locator]:
    """Refit triage to the training side's corrections, crop every photo, and keep unusable ones out of training."""
    photos, training = dataset.photos(), dataset.photos("train").drop_nulls("label")
    refits = refit_to(training, _corrections(training), cache, progress)
    verdicts = read_photos(photos, refits, cache, progress).verdicts()
    # A person's verdict and box serve for learning. A test photo is cropped as `predict` would crop it.
    kept = corrected(verdicts, photos["content"], _corrections(dataset.photos("train", "validation")))
    photos = with_crops(photos, verdicts.with_columns(kept.select(*BOX, "view", "view_confidence")))
    photos = photos.with_columns(keep=kept["usable"] | photos["cropped"].fill_null(False), why=kept["why"])
    # A class whose training photos are all unusable keeps them, since it could not be learned otherwise.
    learnable = (pl.col("keep") & (pl.col("split") == "train")).any().over("label")
    unusable = ~pl.col("keep") & (pl.col("split") != "test")
    photos = left_out(photos, unusable & (learnable | pl.col("label").is_null()), f"{REMOVED}: " + pl.col("why"))
    photos = photos.drop("keep").with_columns(split=pl.when(USED).then("split"))
    return replace(dataset, files=complete(photos, dataset.files.filter(~USED))), Locator(shipped_network(), refits)


def triage_labels(dataset: Dataset, photos: pl.DataFrame, cache: Path, progress: Progress) -> pl.Series:
    """Triage's answers in the dataset's classes, once it is refitted to the labels of the training side."""
    task, training = bare(dataset.label), dataset.photos("train")
    values = {name: SPELLINGS[task][bare(name)] for name in dataset.classes}
    labels = training.select(task=pl.lit(task), content="content", value=pl.col("label").replace(values))
    refits = refit_to(pl.concat([training, photos]), labels, cache, progress)
    verdicts = read_photos(photos, refits, cache, progress).verdicts()
    usable = pl.when("usable")
    answer = usable.then("view") if task == "view" else usable.then(pl.lit("yes")).otherwise(pl.lit("no"))
    classes = {value: name for name, value in values.items()}
    return verdicts.select(answer.replace_strict(classes, default=None, return_dtype=pl.String)).to_series()


def is_triage_task(label: str, classes: Iterable[str]) -> bool:
    """Whether triage's network can give these classes."""
    return bare(label) in SPELLINGS and all(bare(name) in SPELLINGS[bare(label)] for name in classes)


def _corrections(photos: pl.DataFrame) -> pl.DataFrame:
    """The `task`, `content` and `value` of the corrections that are stored with these photos."""
    stored = photos.select("content", pl.selectors.starts_with(CORRECTION))
    rows = stored.unpivot(index="content", variable_name="task").cast(pl.String).drop_nulls()
    return rows.with_columns(pl.col("task").str.strip_prefix(CORRECTION))


def located(photos: pl.DataFrame, locator: Locator | None, cache: Path, progress: Progress) -> pl.DataFrame:
    """Photos with the `crop`, and any verdict, that a saved model gives them."""
    if locator is None:
        return photos.drop("crop", strict=False)
    return with_location(photos, outputs_of(photos, locator.network, cache, progress), locator)
