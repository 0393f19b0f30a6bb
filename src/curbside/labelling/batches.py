"""Going through every photo of a workspace, and working out changes to any number of labels, in bounded memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
import polars as pl

from curbside.catalog.catalog import Catalog
from curbside.catalog.content_order import content_ranges
from curbside.catalog.history import label_changes
from curbside.labelling.content_keys import CONTENT_KEY, content_keys, find_keys
from curbside.labelling.corpus import Corpus
from curbside.labelling.inventory import PhotoFilter
from curbside.labelling.label_store import iter_history, table_column
from curbside.labelling.tasks import Task
from curbside.out_of_core.batches import fits_in_one_batch, iter_whole_runs, spill
from curbside.out_of_core.queries import count_rows
from curbside.progress import SILENT, Progress

LABEL_SCHEMA = pl.Schema(dict.fromkeys(["task", "content", "source", "value"], pl.String) | {"confidence": pl.Float64})


def iter_corpora(
    catalog: Catalog, corpus: Corpus, progress: Progress, stage: str, keep: PhotoFilter | None = None
) -> Iterator[Corpus]:
    """Yield corpora that have every photo of the workspace once: `corpus` itself, unless it is only a working set.

    `keep` spares the work on photos that the caller has no use for. Such photos may still be yielded.
    """
    if not corpus.is_working_set:
        yield corpus
        return
    for pool in corpus.require_inventory().iter_pools(corpus.pool.group_key, progress, stage, keep):
        yield corpus.for_batch(pool, catalog.partial_reads.history_of(pool.photos["content"]))


def iter_labelled_corpora(
    catalog: Catalog, corpus: Corpus, task: Task, sources: Sequence[str], progress: Progress = SILENT
) -> Iterator[Corpus]:
    """Do as `iter_corpora` does, for the photos that may have a label in the task from one of these sources."""
    stage = "Reading labels"
    if not corpus.is_working_set:
        return iter_corpora(catalog, corpus, progress, stage)
    corpus.require_inventory()
    keys = np.concatenate([content_keys(labels) for labels in iter_history(catalog, task, sources)])
    keys.sort()

    def may_be_labelled(photos: pl.DataFrame) -> np.ndarray:
        mask = find_keys(keys, content_keys(photos)) >= 0
        for column in filter(None, (table_column(photos, name) for name in task.storage_names)):
            mask |= photos[column].is_not_null().to_numpy()
        return mask

    return iter_corpora(catalog, corpus, progress, stage, may_be_labelled)


def find_label_changes(
    catalog: Catalog,
    task: Task,
    candidates: Iterable[pl.DataFrame],
    decide: Callable[[pl.DataFrame, pl.DataFrame], pl.DataFrame],
    progress: Progress = SILENT,
) -> pl.LazyFrame:
    """Return the rows to append to the label history, in the form of `label_changes`.

    `candidates` have `content` and any other columns of `LABEL_SCHEMA`. For one batch of photos at a time, `decide` is
    given their candidate rows and their history in the task, and returns the labels that they should have.
    """

    def iter_changes(table: pl.LazyFrame) -> Iterator[pl.DataFrame]:
        done, total = 0, count_rows(table)
        for rows in content_ranges(table, catalog.root):
            for batch in iter_whole_runs(rows.with_columns(CONTENT_KEY).sort("key", maintain_order=True), "key"):
                history = catalog.partial_reads.history_of(batch["content"])
                history = history.filter(pl.col("task").is_in(task.storage_names))
                yield label_changes(_as_labels(decide(batch, history)), history)
                if not fits_in_one_batch(total):
                    progress.advance("Comparing labels", done := done + len(batch), total)

    tables = map(_as_labels, chain([pl.DataFrame(schema=LABEL_SCHEMA)], candidates))
    return spill(iter_changes(spill(tables, catalog.root)), catalog.root)


def _as_labels(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the rows with exactly the columns of `LABEL_SCHEMA`. A missing column is null."""
    return pl.concat([pl.DataFrame(schema=LABEL_SCHEMA), rows], how="diagonal_relaxed").select(LABEL_SCHEMA.names())
