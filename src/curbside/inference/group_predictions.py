"""Predicts for groups of rows, such as listings, in bounded memory however large or scattered the groups are."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

from curbside.inference.group_pooling import pool_tallies, tally_votes
from curbside.inference.prediction_run import PredictionRun, answers_by_row
from curbside.out_of_core.batches import AnyTable, iter_whole_runs, rebatch_into_whole_runs
from curbside.out_of_core.keys import first_equal_rows
from curbside.out_of_core.positions import select_rows
from curbside.out_of_core.queries import collect_column
from curbside.sources.folders import parent_folder
from curbside.sources.photo_table import FIELD_PREFIX, field_column, field_names

PHOTOS_PER_UNIT = 1024  # A larger group is tallied, and saved for resuming, in parts of this size.
_MIN_VOTERS_PER_TALLY = 256  # Each tally costs several queries, so small groups wait for each other.
_TALLIED_COLUMNS = ["path", "error", "out_of_distribution", "unknown_make"]


def group_key(rows: AnyTable, group: str) -> pl.Expr:
    """Return an expression for each row's value of `--group`, as text."""
    if group == "folder":
        return parent_folder(pl.col("path"))
    return pl.col(field_column(rows.lazy(), group, "--group")).cast(pl.String)


def number_groups(rows: pl.LazyFrame, key: pl.Expr) -> np.ndarray:
    """Number each row's group from 0, in order of first appearance. A photo or row with no key is a group by itself."""
    keys = rows.with_row_index("_row").select(key=pl.coalesce(key, "path"), _row="_row")
    first = first_equal_rows(keys.with_columns(pl.when(pl.col("key").is_null()).then("_row")))
    return np.asarray(np.cumsum(first == np.arange(len(first)), dtype=np.uint32)[first] - 1)


def describe_groups(rows: pl.LazyFrame, groups: np.ndarray) -> pl.DataFrame:
    """Return each group's `group` and `error` from its first row, and the fields that no group has two values of."""
    is_first = np.diff(np.maximum.accumulate(groups), prepend=-1) > 0
    columns = select_rows(rows.select("group", "error"), is_first).collect().get_columns()
    for name in field_names(rows):  # Only one field is in memory at a time.
        values = collect_column(rows, pl.selectors.by_name(FIELD_PREFIX + name))
        filled = values.is_not_null().arg_true().to_numpy()
        first_filled = np.full(len(columns[0]), len(values), np.uint32)
        np.minimum.at(first_filled, groups[filled], filled)
        first_values = values.gather(pl.Series(first_filled).replace(len(values), None))
        if values.drop_nulls().equals(first_values.gather(groups[filled])):
            columns.append(first_values)
    return pl.DataFrame(columns)


def predict_groups(
    run: PredictionRun, rows: pl.LazyFrame, groups: np.ndarray
) -> tuple[np.ndarray, Iterator[tuple[pl.DataFrame, np.ndarray]]]:
    """Return the numbers of the groups that have a photo, and an iterator over their pooled predictions, in order."""
    samples = rows.select(run.sample_columns).collect()
    voters = _order_voters(samples, groups)
    run.total = len(voters)
    group_of_unit = voters.filter(pl.col("unit").is_first_distinct())["group"].to_numpy()
    blocks = (samples[block["row"]].with_columns(block["unit"]) for block in iter_whole_runs(voters, "unit"))
    tallies = (batch for block in blocks for batch in run.resume(block, partial(_tally_units, run)))
    whole_groups = rebatch_into_whole_runs(tallies, group_of_unit)
    pooled = (pool_tallies(batch, pl.Series(group_of_unit[units])) for units, batch in whole_groups)
    return np.unique(group_of_unit), pooled


def _order_voters(samples: pl.DataFrame, groups: np.ndarray) -> pl.DataFrame:
    """Return the `row` of each group's distinct samples, in order of `group`, with the `unit` that it is tallied in."""
    keys = samples.with_columns(group=groups)
    is_voter = (first_equal_rows(keys) == np.arange(len(keys))) & keys["path"].is_not_null().to_numpy()
    voters = pl.DataFrame({"group": groups, "photo": first_equal_rows(keys["group", "path"])}).with_row_index("row")
    # All the boxes of a photo are in one unit, so that the photo is counted once.
    ordered = [
        block.with_columns(part=(pl.col("photo").rank("dense").over("group") - 1) // PHOTOS_PER_UNIT)
        .sort("group", "part", "row")
        .select("row", "group", starts_unit=pl.struct("group", "part").is_first_distinct())
        for block in iter_whole_runs(voters.filter(is_voter).sort("group"), "group")
    ]
    return pl.concat(ordered).select("row", "group", unit=pl.col("starts_unit").cum_sum())


def _tally_units(run: PredictionRun, voters: pl.DataFrame) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """Yield the voters of a few whole units at a time, with a tally for each unit."""
    columns = _TALLIED_COLUMNS + (["usable", "unusable_reason"] if run.model.triages else [])
    samples, sample_of_voter = run.find_samples(voters)
    batches = (photos[columns].with_columns(probabilities=pl.Series(rows)) for photos, rows in run.predict(samples))
    answers = (batch for _, batch in answers_by_row(voters, sample_of_voter, batches))
    for positions, photos in rebatch_into_whole_runs(answers, voters["unit"].to_numpy(), _MIN_VOTERS_PER_TALLY):
        finished = voters[positions].with_columns(photos["error"])
        yield finished, tally_votes(photos[columns], photos["probabilities"].to_numpy(), pl.lit(finished["unit"]))
