"""Applies triage before training, so that a model learns from usable crops and is tested on the crops of `predict`."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import polars as pl

from curbside.datasets.dataset import Dataset
from curbside.inference.feature_cache import FeatureCache
from curbside.inference.triage_network import TriageOutput, run_triage_network, triage_network, with_crops
from curbside.listings.corrections import MAX_FITTED_PHOTOS, apply_corrections, fit_correction_heads, latest_labels
from curbside.models.model import Locator
from curbside.models.triage_classes import CORRECTED_TASKS, LABEL_SPELLINGS
from curbside.names import normalise_name
from curbside.out_of_core.batches import AnyTable, iter_batches, iter_with_progress, spill
from curbside.out_of_core.positions import attach_columns, index_among_selected, sample_rows, with_copied_text
from curbside.out_of_core.queries import collect_column, distinct_values
from curbside.sources.photo_table import BOX_COLUMNS, CORRECTION_PREFIX, IS_USED, exclude

REMOVED_BY_TRIAGE = "removed by triage"
_USABILITY_NAMES = {"usable", "unusable", "usability", "reason", "junk", "interior", "thumbnail", "showscar"}
_USABILITY_SAMPLE_SIZE = 50_000
_CORRECTION_COLUMNS = pl.selectors.starts_with(CORRECTION_PREFIX)


def store_corrections(dataset: Dataset, by_person: pl.DataFrame) -> Dataset:
    """Store a person's triage corrections in the dataset, except those on test photos, which nothing may learn from."""
    by_person = by_person.filter(pl.col("task").is_in(CORRECTED_TASKS))
    if by_person.is_empty():
        return dataset
    contents = dataset.files.select("content").filter(pl.col("content").is_in(by_person["content"].implode()))
    corrected = contents.unique().collect().to_series()
    columns = {
        CORRECTION_PREFIX + task: pl.when(pl.col("split").ne_missing("test")).then(
            pl.col("content").replace_strict(corrected, values, default=None)
        )
        for task in CORRECTED_TASKS
        if (values := latest_labels(by_person, task, corrected)).count()
    }
    return replace(dataset, files=dataset.files.with_columns(**columns))


def is_about_usability(dataset: Dataset, feature_cache: FeatureCache) -> bool:
    """Return whether the label is usability itself, by its name or because it explains most of triage's verdicts.

    Removing unusable photos would then remove a class.
    """
    if _USABILITY_NAMES & {normalise_name(name) for name in (dataset.label, *dataset.classes)}:
        return True
    labelled = dataset.photos("train", "validation").select("path", "content", "cropped", "label", _CORRECTION_COLUMNS)
    photos = sample_rows(labelled.drop_nulls("label"), _USABILITY_SAMPLE_SIZE).filter(pl.len().over("label") >= 10)
    if photos.is_empty():
        return False
    verdicts = run_triage_network(photos, {}, feature_cache).verdicts()
    verdicts = apply_corrections(verdicts, photos["content"], _stored_corrections(photos.lazy()))
    photos = photos.select("label", usable=(verdicts["usable"] | photos["cropped"]).fill_null(False).cast(pl.Float64))
    return bool(photos.select(pl.col("usable").mean().over("label").var() > pl.col("usable").var() / 2).item())


def filter_and_crop(dataset: Dataset, feature_cache: FeatureCache) -> tuple[Dataset, Locator]:
    """Refit triage to the training split's corrections, crop every photo, and exclude unusable ones from training.

    Unusable test photos stay. Returns the new dataset and the locator with which the model will crop when it predicts.
    """
    training = dataset.photos("train").drop_nulls("label")
    refits = fit_correction_heads(training, _stored_corrections(training), feature_cache)
    # A person's verdicts and boxes are used for learning only. A test photo is cropped as `predict` would crop it.
    corrections = _stored_corrections(dataset.photos("train", "validation"))
    outputs = feature_cache.lazy_outputs(dataset.photos(), triage_network(feature_cache.device))

    def crop_batches() -> Iterator[pl.DataFrame]:
        end = 0
        for batch in iter_with_progress(dataset.files.select("content", "status", "cropped"), progress, "Cropping"):
            start, end = end, end + len(batch.filter(IS_USED))
            yield _crop_batch(batch, TriageOutput.from_outputs(outputs[start:end], refits).verdicts(), corrections)

    scratch, progress = feature_cache.folder, feature_cache.progress
    crops = spill(crop_batches(), scratch)
    files = attach_columns(dataset.files, crops)

    # A class whose training photos are all unusable keeps them, since it could not be learned otherwise.
    learnable = distinct_values(files.filter("keep", split="train"), "label")
    is_removable = pl.col("label").is_in(learnable) | pl.col("label").is_null()
    unusable = ~pl.col("keep") & (pl.col("split") != "test")
    excluded = exclude(files, unusable & is_removable, f"{REMOVED_BY_TRIAGE}: " + pl.col("unusable_reason"))
    # These columns are stored too, because nearly every later query filters on them.
    statuses = excluded.select("status", "reason", split=pl.when(IS_USED | pl.col("keep").is_null()).then("split"))
    files = attach_columns(files.drop("keep"), spill(iter_batches(statuses), scratch))
    return replace(dataset, files=files), Locator(triage_network(), refits)


def _crop_batch(files: pl.DataFrame, verdicts: pl.DataFrame, corrections: pl.DataFrame) -> pl.DataFrame:
    """Return the triage columns, and `keep` for whether to learn from the photo, given the used rows' verdicts.

    Every column is null for an excluded row.
    """
    photos = files.filter(IS_USED)
    corrected = apply_corrections(verdicts, photos["content"], corrections)
    crops = with_crops(photos, verdicts.with_columns(corrected.select(*BOX_COLUMNS, "view", "view_confidence")))
    crops = crops.drop(files.columns).with_columns(
        keep=corrected["usable"] | photos["cropped"].fill_null(False), unusable_reason=corrected["unusable_reason"]
    )
    photo_of_row = index_among_selected(collect_column(files, IS_USED))
    return crops.select(pl.all().gather(photo_of_row))


def triage_labels(dataset: Dataset, photos: AnyTable, feature_cache: FeatureCache) -> pl.Series:
    """Return triage's answer for each photo as one of the dataset's classes, or null if no class matches it.

    Triage is first refitted to the labels of the training split. The dataset must pass `is_triage_task`.
    """
    task, columns = normalise_name(dataset.label), ["path", "content"]
    training = sample_rows(dataset.photos("train").select(*columns, "label"), MAX_FITTED_PHOTOS)
    values = {name: LABEL_SPELLINGS[task][normalise_name(name)] for name in dataset.classes}
    labels = training.select(task=pl.lit(task), content="content", value=pl.col("label").replace(values))
    unlabelled = photos.lazy().select(columns)
    refits = fit_correction_heads(pl.concat([training.lazy().select(columns), unlabelled]), labels, feature_cache)
    if_usable = pl.when("usable")
    answer = if_usable.then("view") if task == "view" else if_usable.then(pl.lit("yes")).otherwise(pl.lit("no"))
    classes = {value: name for name, value in values.items()}
    label = answer.replace_strict(classes, default=None, return_dtype=pl.String)
    return pl.concat(
        run_triage_network(batch, refits, feature_cache).verdicts().select(label).to_series()
        for batch in iter_with_progress(unlabelled, feature_cache.progress, "Labelling by triage")
    )


def is_triage_task(label: str, classes: Iterable[str]) -> bool:
    """Return whether the label is `usable` or `view` and every class is an answer that triage can give."""
    spellings = LABEL_SPELLINGS.get(normalise_name(label))
    return spellings is not None and all(normalise_name(name) in spellings for name in classes)


def _stored_corrections(photos: pl.LazyFrame) -> pl.DataFrame:
    """Return the `task`, `content` and `value` of the corrections that `store_corrections` stored with these photos."""
    if not photos.select(_CORRECTION_COLUMNS).collect_schema():
        return pl.DataFrame(schema=dict.fromkeys(["task", "content", "value"], pl.String))
    is_corrected = pl.any_horizontal(_CORRECTION_COLUMNS.is_not_null())
    stored = with_copied_text(photos.select("content", _CORRECTION_COLUMNS).filter(is_corrected)).collect()
    rows = stored.unpivot(index="content", variable_name="task").cast(pl.String).drop_nulls()
    return rows.with_columns(pl.col("task").str.strip_prefix(CORRECTION_PREFIX))
