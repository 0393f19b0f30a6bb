"""Applies triage before training, so that a model learns from usable crops and is tested on the crops of `predict`."""

from collections.abc import Iterable
from dataclasses import replace

import polars as pl

from curbside.datasets.dataset import Dataset
from curbside.inference.feature_cache import FeatureCache
from curbside.inference.triage_network import run_triage_network, triage_network, with_crops
from curbside.listings.corrections import apply_corrections, fit_correction_heads, latest_labels
from curbside.models.model import Locator
from curbside.models.triage_classes import CORRECTED_TASKS, LABEL_SPELLINGS
from curbside.names import normalise_name
from curbside.sources.photo_table import BOX_COLUMNS, CORRECTION_PREFIX, IS_USED, concat_photo_tables, exclude

REMOVED_BY_TRIAGE = "removed by triage"
_USABILITY_NAMES = {"usable", "unusable", "usability", "reason", "junk", "interior", "thumbnail", "showscar"}


def store_corrections(dataset: Dataset, by_person: pl.DataFrame) -> Dataset:
    """Store a person's triage corrections in the dataset, except those on test photos, which nothing may learn from."""
    columns = {
        CORRECTION_PREFIX + task: pl.when(pl.col("split").ne_missing("test")).then(values)
        for task in CORRECTED_TASKS
        if (values := latest_labels(by_person, task, dataset.files.collect()["content"])).count()
    }
    return replace(dataset, files=dataset.files.collect().with_columns(**columns).lazy())


def is_about_usability(dataset: Dataset, feature_cache: FeatureCache) -> bool:
    """Return whether the label is usability itself, by its name or because it explains most of triage's verdicts.

    Removing unusable photos would then remove a class.
    """
    if _USABILITY_NAMES & {normalise_name(name) for name in (dataset.label, *dataset.classes)}:
        return True
    photos = dataset.photos("train", "validation").collect().drop_nulls("label").filter(pl.len().over("label") >= 10)
    if photos.is_empty():
        return False
    verdicts = run_triage_network(photos, {}, feature_cache).verdicts()
    verdicts = apply_corrections(verdicts, photos["content"], _stored_corrections(photos))
    photos = photos.select("label", usable=(verdicts["usable"] | photos["cropped"]).fill_null(False).cast(pl.Float64))
    return bool(photos.select(pl.col("usable").mean().over("label").var() > pl.col("usable").var() / 2).item())


def filter_and_crop(dataset: Dataset, feature_cache: FeatureCache) -> tuple[Dataset, Locator]:
    """Refit triage to the training split's corrections, crop every photo, and exclude unusable ones from training.

    Unusable test photos stay. Returns the new dataset and the locator with which the model will crop when it predicts.
    """
    photos, training = dataset.photos().collect(), dataset.photos("train").collect().drop_nulls("label")
    refits = fit_correction_heads(training, _stored_corrections(training), feature_cache)
    verdicts = run_triage_network(photos, refits, feature_cache).verdicts()
    # A person's verdicts and boxes are used for learning only. A test photo is cropped as `predict` would crop it.
    corrections = _stored_corrections(dataset.photos("train", "validation").collect())
    corrected = apply_corrections(verdicts, photos["content"], corrections)
    photos = with_crops(photos, verdicts.with_columns(corrected.select(*BOX_COLUMNS, "view", "view_confidence")))
    photos = photos.with_columns(
        keep=corrected["usable"] | photos["cropped"].fill_null(False), unusable_reason=corrected["unusable_reason"]
    )
    # A class whose training photos are all unusable keeps them, since it could not be learned otherwise.
    learnable = (pl.col("keep") & (pl.col("split") == "train")).any().over("label")
    unusable = ~pl.col("keep") & (pl.col("split") != "test")
    reason = f"{REMOVED_BY_TRIAGE}: " + pl.col("unusable_reason")
    photos = exclude(photos, unusable & (learnable | pl.col("label").is_null()), reason)
    photos = photos.drop("keep").with_columns(split=pl.when(IS_USED).then("split"))
    files = concat_photo_tables(photos, dataset.files.collect().filter(~IS_USED))
    return replace(dataset, files=files.lazy()), Locator(triage_network(), refits)


def triage_labels(dataset: Dataset, photos: pl.DataFrame, feature_cache: FeatureCache) -> pl.Series:
    """Return triage's answer for each photo as one of the dataset's classes, or null if no class matches it.

    Triage is first refitted to the labels of the training split. The dataset must pass `is_triage_task`.
    """
    task, training = normalise_name(dataset.label), dataset.photos("train").collect()
    values = {name: LABEL_SPELLINGS[task][normalise_name(name)] for name in dataset.classes}
    labels = training.select(task=pl.lit(task), content="content", value=pl.col("label").replace(values))
    refits = fit_correction_heads(pl.concat([training, photos]), labels, feature_cache)
    verdicts = run_triage_network(photos, refits, feature_cache).verdicts()
    if_usable = pl.when("usable")
    answer = if_usable.then("view") if task == "view" else if_usable.then(pl.lit("yes")).otherwise(pl.lit("no"))
    classes = {value: name for name, value in values.items()}
    return verdicts.select(answer.replace_strict(classes, default=None, return_dtype=pl.String)).to_series()


def is_triage_task(label: str, classes: Iterable[str]) -> bool:
    """Return whether the label is `usable` or `view` and every class is an answer that triage can give."""
    spellings = LABEL_SPELLINGS.get(normalise_name(label))
    return spellings is not None and all(normalise_name(name) in spellings for name in classes)


def _stored_corrections(photos: pl.DataFrame) -> pl.DataFrame:
    """Return the `task`, `content` and `value` of the corrections that `store_corrections` stored with these photos."""
    stored = photos.select("content", pl.selectors.starts_with(CORRECTION_PREFIX))
    rows = stored.unpivot(index="content", variable_name="task").cast(pl.String).drop_nulls()
    return rows.with_columns(pl.col("task").str.strip_prefix(CORRECTION_PREFIX))
