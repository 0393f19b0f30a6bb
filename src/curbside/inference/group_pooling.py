"""Combines the predictions for each group of photos, such as a listing, into one.

A group's voters are its usable photos, or all that could be read if none is usable. A large group is counted in parts,
and each part's tally has the mean of its voters' probabilities and the counts that let it be merged with the others.
"""

import numpy as np
import polars as pl

_FLAGS = ("out_of_distribution", "unknown_make")


def pool_by_group(photos: pl.DataFrame, probabilities: np.ndarray) -> tuple[pl.DataFrame, np.ndarray]:
    """Return a row for each group, and the mean of its voters' probabilities.

    `photos` has a row for each row of `probabilities`, with `path`, `error`, `group`, `out_of_distribution` and
    optionally `usable`. A photo with no group is a group by itself. In the result, `photos` counts the voters' paths, a
    group is `out_of_distribution` if most voters are, and every other column has the first voter's value.
    """
    return _decide(tally_votes(photos, probabilities, pl.coalesce("group", "path")))


def tally_votes(photos: pl.DataFrame, probabilities: np.ndarray, key: pl.Expr) -> pl.DataFrame:
    """Return a tally for each value of `key`, in order of its first voter. Each flag becomes a count of voters."""
    tallies, voters = _aggregate_voters(photos, key, photos=pl.col("path").n_unique(), voters=pl.len())
    means = np.stack([probabilities[rows].mean(0) for rows in voters]) if voters else probabilities
    return tallies.with_columns(probabilities=pl.Series(means))


def pool_tallies(tallies: pl.DataFrame, groups: pl.Series) -> tuple[pl.DataFrame, np.ndarray]:
    """Return what `pool_by_group` does, from the tallies of the groups' parts. `groups` has each tally's group."""
    return _decide(_merge(tallies, groups))


def _merge(tallies: pl.DataFrame, groups: pl.Series) -> pl.DataFrame:
    if groups.n_unique() == len(groups):
        return tallies
    probabilities, weights = tallies["probabilities"].to_numpy(), tallies["voters"].to_numpy().astype(np.float64)
    totals = {name: pl.col(name).sum() for name in ("photos", "voters")}
    merged, parts = _aggregate_voters(tallies.drop("probabilities"), pl.lit(groups), **totals)
    means = [np.average(probabilities[rows], 0, weights[rows]) for rows in parts]
    return merged.with_columns(probabilities=pl.Series(np.array(means, probabilities.dtype)))


def _aggregate_voters(rows: pl.DataFrame, key: pl.Expr, /, **totals: pl.Expr) -> tuple[pl.DataFrame, list[list[int]]]:
    """Return each group's first voter with the `totals` and the sum of each flag, and the indices of its voters."""
    readable = pl.col("error").is_null()
    priority = readable.cast(pl.Int8) + (readable & (pl.col("usable") if "usable" in rows.columns else True))
    rows = rows.with_row_index("_row").with_columns(_key=key)
    voters = rows.filter(priority == priority.max().over("_key")).group_by("_key", maintain_order=True)
    totals |= {flag: pl.col(flag).sum() for flag in _FLAGS if flag in rows.columns}
    groups = voters.agg(pl.exclude("_row", *totals).first(), "_row", **totals)
    return groups.drop("_row", "_key"), groups["_row"].to_list()


def _decide(tallies: pl.DataFrame) -> tuple[pl.DataFrame, np.ndarray]:
    """Turn the counts back into flags. An unknown make is the reason if it is the reason of most flagged voters."""
    flags = {"out_of_distribution": 2 * pl.col("out_of_distribution") > pl.col("voters")}
    if "unknown_make" in tallies.columns:
        flags["unknown_make"] = 2 * pl.col("unknown_make") > pl.col("out_of_distribution")
    groups = tallies.with_columns(**flags).drop("voters", "probabilities")
    return groups, tallies["probabilities"].to_numpy(writable=True)
