"""The `bias` command."""

from dataclasses import replace

import polars as pl

from curbside.datasets.dataset import Dataset
from curbside.datasets.labels import FILTERED_OUT, apply_where, parse_condition
from curbside.datasets.model_labels import IS_TRAINING_ONLY
from curbside.datasets.split import assign_splits
from curbside.errors import DatasetError, SettingsError
from curbside.evaluation.exclusions import count_unscored_photos
from curbside.evaluation.scoring import evaluate_test
from curbside.pipelines.compare import train_variants
from curbside.pipelines.fit import PreparedJob, fit_to_training_split, resplit
from curbside.pipelines.robustness import measure_robustness
from curbside.pipelines.store import Store
from curbside.report.bias_page import (
    BiasExperiment,
    SliceScores,
    bias_summary,
    corruption_rows,
    render_bias_page,
    slice_rows,
)
from curbside.results import Bias
from curbside.settings import Settings
from curbside.sources.photo_table import FIELD_PREFIX, IS_USED, field_column


def bias(store: Store, prepared: PreparedJob, on: str | None, sample: int | None) -> Bias:
    """Train without and with corruptions, on all photos or on the slice `on`, and score both models outside it."""
    settings = prepared.job.settings
    if settings.folds:
        raise SettingsError("The bias experiment needs a test set. Leave out --folds.")
    other_slices: dict[str, pl.DataFrame] = {}
    if on:
        dataset, other_slices = _restrict_to_slice(prepared.job.dataset, on, settings)
        prepared = fit_to_training_split(replace(prepared.job, dataset=dataset), bool(prepared.locator), prepared.name)
    dataset = prepared.job.dataset
    variants = {"plain": {"robust": False}, "robust": {"robust": True}}
    plain, robust = models = train_variants(store, prepared, variants)

    slice_scores = []
    for name, photos in other_slices.items():
        test_set = replace(dataset, files=photos.with_columns(split=pl.lit("test")).lazy())
        scores = (evaluate_test(compared.model, test_set, store.feature_cache).scores for compared in models)
        slice_scores.append(SliceScores(name, *scores))
    # The photos outside the slice are scored in rows of their own, so they aren't reported as left out.
    left_out = {reason: n for reason, n in count_unscored_photos(dataset).items() if reason != f"{FILTERED_OUT} {on}"}
    corrupted = {
        name: replace(
            measure_robustness(compared.model, dataset, sample, settings.seed, store.progress), left_out=left_out
        )
        for name, compared in zip(variants, models, strict=True)
    }

    experiment = BiasExperiment(
        SliceScores(on or "clean", plain.test.scores, robust.test.scores), slice_scores, corrupted
    )
    table = pl.DataFrame(
        [*slice_rows(experiment), *corruption_rows(experiment)], ["Test photos", *variants], orient="row"
    )
    report = store.write_report("bias", {"report.html": render_bias_page(experiment)})
    return Bias(table, " ".join(bias_summary(experiment)), plain.folder, robust.folder, report)


def _restrict_to_slice(dataset: Dataset, condition: str, settings: Settings) -> tuple[Dataset, dict[str, pl.DataFrame]]:
    """Return the dataset of the photos that meet a condition, and the other photos by their value of its field.

    A photo outside the slice is dropped if its group is used for training or validation.
    """
    rule = Settings(where=[condition])

    def split_slice(photos: pl.DataFrame) -> pl.DataFrame:
        photos = apply_where(photos, rule)
        if photos["given_split"].is_null().all():  # The old test split may lie wholly outside the slice.
            unassigned = photos.filter(IS_USED).with_columns(split=pl.lit(None, pl.String))
            splits = assign_splits(unassigned, list(settings.shares), settings).rename({"assigned_split": "split"})
            photos = photos.drop("split").join(splits, on="split_unit", how="left", maintain_order="left")
        return photos.with_columns(split=pl.when(IS_USED).then("split"))

    inside = resplit(dataset, split_slice)
    inside = replace(inside, files=apply_where(inside.files.collect(), rule).lazy())
    outside = inside.files.filter(pl.col("reason").str.starts_with(FILTERED_OUT), ~IS_TRAINING_ONLY).collect()
    outside = outside.with_columns(status=pl.lit("used")).join(
        inside.photos("train", "validation").collect(), "split_unit", "anti"
    )
    if (
        inside.photos("train").collect()["label"].n_unique() < 2
        or inside.photos("test").collect().is_empty()
        or outside.is_empty()
    ):
        raise DatasetError(
            f"--on {condition} must leave two classes to learn, test photos, and groups outside it. "
            "With few groups, try --group none."
        )
    column = field_column(dataset.files.collect(), parse_condition(condition)[0], "--on")
    outside = outside.with_columns(slice=f"{column.removeprefix(FIELD_PREFIX)}=" + pl.col(column).fill_null("(none)"))
    return inside, {
        name: photos for (name,), photos in outside.sort("slice").partition_by("slice", as_dict=True).items()
    }
