"""Importing labels from a table or class folders, and exporting them to either."""

import shutil
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import polars as pl

from curbside.catalog.catalog import Catalog
from curbside.datasets.labels import FROM_FOLDERS, label_field, with_labels
from curbside.datasets.model_labels import is_model_labelled
from curbside.errors import TaskError
from curbside.formatting import abbreviate_list, pluralise
from curbside.labelling.batches import iter_labelled_corpora
from curbside.labelling.browse import model_confidences
from curbside.labelling.corpus import Corpus
from curbside.labelling.label_store import IMPORTED, MODEL, SOURCES, has_conflicting_rows
from curbside.labelling.tasks import UNUSABLE, Task
from curbside.names import match_field
from curbside.out_of_core.batches import iter_batches
from curbside.progress import SILENT, Progress
from curbside.sources.class_folders import GROUP_FIELD, folder_names, write_manifest
from curbside.sources.photo_table import FIELD_PREFIX, IS_USED, LABEL_SOURCE_FIELD, field_names
from curbside.storage import atomic_write, escape_for_spreadsheets


def read_labels(
    scanned: pl.DataFrame, task: Task, field: str | None, origin: str, progress: Progress
) -> tuple[Task, pl.DataFrame]:
    """Read a task's labels from a scanned source, which error messages call `origin`.

    The labels are in `field`, or else in the field named after the task, the usual label field or the class folders.
    Returns the task with any new classes added, and a table of `content`, `source`, `task`, `value` and `confidence`.
    """
    used_field = label_field(scanned, field or match_field(task.name, field_names(scanned)))
    files = with_labels(scanned, used_field)[0].filter(IS_USED)
    # A table that lacks the column is a mistake, since the folders that hold its photos need not be classes.
    fell_back_to_folders = used_field == FROM_FOLDERS and field != FROM_FOLDERS
    if files.is_empty() or (fell_back_to_folders and scanned["rows"].is_not_null().any()):
        advice = f"Give class folders, or a table with a column {task.name!r} or `label`."
        raise TaskError(f"{origin} has no labels. {advice}")
    if len(mixed := _mixed_photos(files, "label")):
        files = files.remove(pl.col("path").is_in(mixed.implode()))
        if files.is_empty():
            raise TaskError(_describe_mixed_photos(mixed))
        progress.note(_describe_mixed_photos(mixed))
    if len(conflicting := files.filter(has_conflicting_rows(files, "content", "label"))):
        paths = abbreviate_list(conflicting.sort("content")["path"].to_list(), 2)
        raise TaskError(f"{origin} gives different labels to copies of one photo: {paths}.")
    source = pl.when(is_model_labelled(files)).then(pl.lit("model")).otherwise(pl.lit("imported"))
    confidence = pl.lit(None, pl.Float64)
    if used_field == "label" and "confidence" in field_names(files) and not task.is_triage:
        confidence = pl.col(FIELD_PREFIX + "confidence").cast(pl.Float64, strict=False)
        confidence = pl.when(is_model_labelled(files), confidence.is_between(0, 1)).then(confidence)
    values = files["label"].unique().sort().to_list()

    def labels_under(task_name: str, classes: dict[str, str]) -> pl.DataFrame:
        value = pl.col("label").replace_strict(classes, default=None, return_dtype=pl.String)
        labels = files.select("content", source=source, task=pl.lit(task_name), value=value, confidence=confidence)
        return labels.drop_nulls("value").filter(pl.struct("content", "source").hash().is_last_distinct())

    if not task.is_triage:
        task = task.with_classes_for(values)
        return task, labels_under(task.name, task.match_values(values))
    views = Task("view").match_table_values(values)
    verdicts = Task("usable").match_table_values(values) | dict.fromkeys(views, "yes")
    if unknown := [value for value in values if value not in verdicts]:
        raise TaskError(f"{origin}: {unknown[0]!r} is neither a view nor {UNUSABLE!r}, yes or no.")
    return task, pl.concat([labels_under("usable", verdicts), labels_under("view", views)])


def note_mixed_photos(exported: pl.Series, files: pl.DataFrame, column: str, progress: Progress) -> None:
    """Say how many photos in `files` aren't among the `exported` paths because their boxes have different classes."""
    mixed = _mixed_photos(files, column)
    if len(mixed) and len(missing := mixed.filter(~mixed.hash().is_in(exported.hash().implode()))):
        progress.note(_describe_mixed_photos(missing))


def _mixed_photos(files: pl.DataFrame, column: str) -> pl.Series:
    """Return the paths whose rows have different values in a column."""
    return files.filter(has_conflicting_rows(files, "path", column))["path"].unique(maintain_order=True)


def _describe_mixed_photos(paths: pl.Series) -> str:
    return (
        f"A task has one label for each photo, so it leaves out {pluralise(len(paths), 'photo')} with boxes of "
        f"different classes, such as {paths[0]}. To keep the boxes, give the source to `run` or `export-dataset`."
    )


def iter_label_tables(
    catalog: Catalog, corpus: Corpus, task: Task, with_model: bool, progress: Progress = SILENT
) -> Iterator[pl.DataFrame]:
    """Yield the trusted labels of the whole workspace, and optionally its model labels, in one or more batches.

    The columns are `path`, `label`, `label_source` and `confidence`. If the photos come in listings or tracks, there
    is also `group_id`, so that a run on the export keeps those together. Each batch is sorted by path.
    """
    lowest_source = MODEL if with_model else IMPORTED
    has_groups, is_empty = corpus.pool.photos["group_key"].count() > 0, True
    for part in iter_labelled_corpora(catalog, corpus, task, SOURCES[lowest_source:], progress):
        if len(table := _labels_table(part, task, lowest_source)):
            is_empty = False
            yield table if has_groups else table.drop(GROUP_FIELD)
    if is_empty:
        yield _labels_table(corpus, task, lowest_source).clear().drop(GROUP_FIELD)


def iter_csv(tables: Iterable[pl.DataFrame], include_bom: bool = False) -> Iterator[bytes]:
    """Yield the parts of one CSV file that has the rows of these tables."""
    for index, table in enumerate(chain.from_iterable(map(iter_batches, tables))):
        escaped, is_first = escape_for_spreadsheets(table, relative=False), index == 0
        yield escaped.write_csv(
            float_precision=4, include_header=is_first, include_bom=include_bom and is_first
        ).encode()


def _labels_table(corpus: Corpus, task: Task, lowest_source: int) -> pl.DataFrame:
    labels = corpus.label_store.labels(task)
    confidences = pl.Series(model_confidences(corpus, task, labels), nan_to_null=True)
    table = corpus.pool.photos.select(
        "path",
        labels.class_names().alias("label"),
        pl.Series(LABEL_SOURCE_FIELD, SOURCES)[labels.sources],
        pl.when(pl.Series(labels.sources == MODEL)).then(confidences).alias("confidence"),
        pl.col("group_key").alias(GROUP_FIELD),
    )
    return table.filter(labels.sources >= lowest_source).sort("path")


def write_class_folders(table: pl.DataFrame, target: Path) -> None:
    """Copy the photos of a table of labels into a folder for each class. Links would let an edit change an original."""
    folders, model_labelled, groups = folder_names(table["label"].unique()), [], {}
    used_names: set[str] = set()
    with atomic_write(target) as temporary_root:
        temporary_root.mkdir()
        for row, photo in enumerate(table.iter_rows(named=True)):
            folder, name = temporary_root / folders[photo["label"]], Path(photo["path"]).name
            folder.mkdir(exist_ok=True)
            # Names are unique across the folders, so a photo can be moved to another class and keep its group.
            name = f"{row}-{name}" if name.casefold() in used_names else name
            used_names.add(name.casefold())
            shutil.copyfile(photo["path"], folder / name)
            if photo[LABEL_SOURCE_FIELD] == "model":
                model_labelled.append(f"{folder.name}/{name}")
            if group := photo.get(GROUP_FIELD):
                groups[name] = group
        write_manifest(temporary_root, folders, 0, model_labelled, groups)
