"""Choosing the photos that the app holds in memory, when the workspace is too large for one pool.

The working set is a random sample, together with the labelled photos, the results of searches, and their groups.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from curbside.catalog.catalog import Catalog
from curbside.labelling.content_keys import CONTENT_KEY
from curbside.labelling.inventory import Inventory
from curbside.labelling.label_store import iter_history, table_column
from curbside.labelling.pool import Pool, build_pool, draft_pool, latest_row_of_each_path, with_stable_hold_out
from curbside.labelling.tasks import Task
from curbside.out_of_core.batches import iter_batches

MAX_PHOTOS_IN_ONE_POOL = 1_000_000
_MAX_ROWS_PER_FILE_IN_ONE_POOL = 4

_RUN_LENGTH = 64  # The sample is drawn in runs of neighbouring rows, which are quick to read and mostly whole groups.
_FIRST_SAMPLE_SIZE, _SAMPLE_SIZE = 5_000, 50_000
_MAX_PERSON_LABELS = 200_000
_MAX_IMPORTED_LABELS = 10_000  # The head is fitted to no more labels than this.
_MAX_GROUP_SIZE, _MAX_GROUP_ROWS = 200, 300_000  # These bound the rows that are added to make groups whole.
_MAX_ROWS_PER_CONTENT = 200  # A placeholder picture may occur in any number of listings.


@dataclass(frozen=True)
class Selection:
    """Everything that decides which photos a pool has. When any of it changes, the pool is loaded again.

    - `revision` is the catalog's. A pool of every photo depends on nothing else.
    - `tasks` are the names of the tasks whose labelled photos are included.
    - `draw` numbers the random sample.
    - `found` has the content keys of the photos that searches of the whole workspace have found.
    - `outside_label_id` is the latest trusted label that was given to a photo outside the working set.
    """

    revision: int
    tasks: frozenset[str] = frozenset()
    draw: int = 0
    found: tuple[int, ...] = ()
    outside_label_id: int = 0


def fits_one_pool(catalog: Catalog) -> bool:
    """Return whether the workspace is small enough for the app to hold every photo."""
    listed = sum(catalog.source_sizes().values())
    if listed <= MAX_PHOTOS_IN_ONE_POOL:
        return True
    # Several sources may list the same files, such as a folder and a table that describes it.
    is_few_rows = listed <= _MAX_ROWS_PER_FILE_IN_ONE_POOL * MAX_PHOTOS_IN_ONE_POOL
    return is_few_rows and not catalog.partial_reads.has_more_files_than(MAX_PHOTOS_IN_ONE_POOL)


def load_first_sample(catalog: Catalog) -> Pool:
    """Return a small part of the first draw's sample. It needs no inventory, so it is quick at any size."""
    runs = _draw_runs(catalog, _FIRST_SAMPLE_SIZE, draw=0).sort().to_numpy()
    positions = (runs[:, None] * _RUN_LENGTH + np.arange(_RUN_LENGTH)).ravel()
    return _build_pool(catalog, pl.concat(catalog.partial_reads.iter_rows(positions)))


def load_working_set(catalog: Catalog, inventory: Inventory, selection: Selection) -> Pool:
    """Return the pool of the photos that `selection` describes."""
    keys = [pl.Series("key", selection.found, pl.UInt64)]
    for task in map(Task, selection.tasks):
        keys += [_person_labelled_keys(catalog, task), _imported_keys(catalog, inventory, task, selection.draw)]
    runs = _draw_runs(catalog, _SAMPLE_SIZE, selection.draw)
    is_drawn = (pl.col("position") // _RUN_LENGTH).cast(pl.Int64).is_in(runs.implode())
    chosen = inventory.rows.filter(is_drawn | pl.col("key").is_in(pl.concat(keys).implode()))
    rows = _last_rows_of_each_content(inventory, chosen.select("key").collect()["key"])
    if len(rows):
        rows = _last_rows_of_each_content(inventory, pl.concat([rows["key"], _keys_of_groups(inventory, rows)]))
    return _build_pool(catalog, rows.drop("content", "key", "width", "height"))


def _draw_runs(catalog: Catalog, size: int, draw: int) -> pl.Series:
    """Return the numbers of random runs that have `size` rows in all. A larger size gives these runs and more."""
    run_count = -(-catalog.partial_reads.row_count() // _RUN_LENGTH)
    priorities = np.random.default_rng(draw).random(run_count)
    return pl.Series(np.argsort(priorities)[: -(-size // _RUN_LENGTH)], dtype=pl.Int64)


def _build_pool(catalog: Catalog, rows: pl.DataFrame) -> Pool:
    return with_stable_hold_out(build_pool(catalog, rows.partition_by("source") or [rows]))


def _person_labelled_keys(catalog: Catalog, task: Task) -> pl.Series:
    labels = pl.concat(labels.select("id", CONTENT_KEY) for labels in iter_history(catalog, task, ["person"]))
    return labels.sort("id", descending=True)["key"].unique(maintain_order=True).head(_MAX_PERSON_LABELS)


def _imported_keys(catalog: Catalog, inventory: Inventory, task: Task, draw: int) -> pl.Series:
    """Draw from the photos that an import or the user's table labels, as evenly over the classes as their sizes let."""
    imported = (labels.with_columns(CONTENT_KEY) for labels in iter_history(catalog, task, ["imported"]))
    sources: list[Iterable[pl.DataFrame]] = [imported]
    for name in task.storage_names:
        if column := table_column(inventory.rows, name):
            sources.append(iter_batches(inventory.rows.select("key", value=column).drop_nulls()))
    kept = pl.DataFrame(schema={"key": pl.UInt64, "value": pl.String})
    priority = pl.col("key").hash(draw)
    for batches in sources:
        for batch in batches:
            kept = pl.concat([kept, batch.select(kept.columns)]).unique("key", keep="last")
            kept = kept.bottom_k(_MAX_IMPORTED_LABELS, by=[priority.rank("ordinal").over("value"), priority])
    return kept["key"]


def _keys_of_groups(inventory: Inventory, rows: pl.DataFrame) -> pl.Series:
    """Return the keys of the photos that share a group with these rows, wherever in the catalog they are.

    A car that was listed twice is recognised by any photo that the listings share, so the groups must be whole.
    """
    keys = [rows["key"].clear()]
    for group_key in _infer_group_keys(rows) or _infer_group_keys(_with_similar_names(inventory, rows)):
        groups = rows.select(group_key.drop_nulls().hash().unique()).to_series()
        members = inventory.rows.select("key", group=group_key.hash()).filter(pl.col("group").is_in(groups.implode()))
        small = members.collect().filter(pl.len().over("group") <= _MAX_GROUP_SIZE)
        keys.append(small.sort("group")["key"])
    return pl.concat(keys).head(_MAX_GROUP_ROWS)


def _infer_group_keys(rows: pl.DataFrame) -> tuple[pl.Expr, ...]:
    return draft_pool(latest_row_of_each_path(rows.partition_by("source"))).grouping.keys


def _with_similar_names(inventory: Inventory, rows: pl.DataFrame) -> pl.DataFrame:
    """Return the rows whose paths differ from one of these only in a final counter, up to a limit.

    A sample of a shuffled table has one photo of each group, which is no evidence that file names give the groups.
    """
    stem = pl.col("path").str.replace(r"\d+\)?\.\w+$", "").hash()
    stems = rows.sample(min(len(rows), _FIRST_SAMPLE_SIZE), seed=0).select(stem).to_series()
    return inventory.rows.filter(stem.is_in(stems.implode())).head(_MAX_GROUP_ROWS).collect()


def _last_rows_of_each_content(inventory: Inventory, keys: pl.Series) -> pl.DataFrame:
    """Return the rows of these contents in the catalog's order. A content's rows link the groups that share it."""
    matches = inventory.rows.select("key", "position").filter(pl.col("key").is_in(keys.unique().implode()))
    is_recent = pl.col("position").rank("ordinal", descending=True).over("key") <= _MAX_ROWS_PER_CONTENT
    positions = matches.collect().filter(is_recent)["position"]
    return inventory.rows.filter(pl.col("position").is_in(positions.implode())).collect()
