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
from curbside.out_of_core.queries import collect_column, count_distinct, distinct_values, has_rows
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
    other_slices: dict[str, pl.LazyFrame] = {}
    if on:
        dataset, other_slices = _restrict_to_slice(prepared.job.dataset, on, settings)
        prepared = fit_to_training_split(replace(prepared.job, dataset=dataset), bool(prepared.locator), prepared.name)
    dataset = prepared.job.dataset
    variants = {"plain": {"robust": False}, "robust": {"robust": True}}
    plain, robust = models = train_variants(store, prepared, variants)

    slice_scores = []
    for name, photos in other_slices.items():
        test_set = replace(dataset, files=photos.with_columns(split=pl.lit("test")))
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


def _restrict_to_slice(dataset: Dataset, condition: str, settings: Settings) -> tuple[Dataset, dict[str, pl.LazyFrame]]:
    """Return the dataset of the photos that meet a condition, and the other photos by their value of its field.

    A photo outside the slice is dropped if its group is used for training or validation.
    """
    rule = Settings(where=[condition])
    column = field_column(dataset.files, parse_condition(condition)[0], "--on")

    def split_slice(photos: pl.DataFrame) -> pl.DataFrame:
        photos = apply_where(photos, rule)
        if photos["given_split"].is_null().all():  # The old test split may lie wholly outside the slice.
            unassigned = photos.filter(IS_USED).with_columns(split=pl.lit(None, pl.String))
            photos = photos.with_columns(split=assign_splits(unassigned, list(settings.shares), settings))
        return photos.with_columns(split=pl.when(IS_USED).then("split"))

    inside = resplit(dataset, settings, split_slice, column)
    inside = replace(inside, files=apply_where(inside.files, rule))
    learned_units = collect_column(inside.photos("train", "validation"), "split_unit").unique()
    outside = inside.files.filter(
        pl.col("reason").str.starts_with(FILTERED_OUT),
        ~IS_TRAINING_ONLY,
        ~pl.col("split_unit").is_in(learned_units.implode()),
    )
    if (
        count_distinct(inside.photos("train"), "label") < 2
        or not has_rows(inside.photos("test"))
        or not has_rows(outside)
    ):
        raise DatasetError(
            f"--on {condition} must leave two classes to learn, test photos, and groups outside it. "
            "With few groups, try --group none."
        )
    name = f"{column.removeprefix(FIELD_PREFIX)}=" + pl.col(column).fill_null("(none)")
    outside = outside.with_columns(status=pl.lit("used"))
    return inside, {value: outside.filter(name == value) for value in distinct_values(outside, name)}
