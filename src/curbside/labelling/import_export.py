"""Importing labels from a table or class folders, and exporting them to either."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from curbside.datasets.draft import draft_without_required_labels
from curbside.datasets.labels import FROM_FOLDERS, label_field, with_labels
from curbside.datasets.model_labels import is_model_labelled
from curbside.errors import TaskError
from curbside.formatting import abbreviate_list, pluralise
from curbside.labelling.browse import model_confidences
from curbside.labelling.corpus import Corpus
from curbside.labelling.label_store import IMPORTED, MODEL, SOURCES
from curbside.labelling.tasks import UNUSABLE, Task
from curbside.names import match_field
from curbside.progress import Progress
from curbside.settings import Settings
from curbside.sources.class_folders import GROUP_FIELD, folder_names, write_manifest
from curbside.sources.combine import merge_sources
from curbside.sources.photo_table import (
    FIELD_PREFIX,
    IS_USED,
    LABEL_SOURCE_FIELD,
    Source,
    concat_photo_tables,
    field_names,
)
from curbside.storage import atomic_write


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
    if len(conflicting := files.filter(pl.col("label").n_unique().over("content") > 1)):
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
        return labels.drop_nulls("value").unique(["content", "source"], keep="last", maintain_order=True)

    if not task.is_triage:
        task = task.with_classes_for(values)
        return task, labels_under(task.name, task.match_values(values))
    views = Task("view").match_table_values(values)
    verdicts = Task("usable").match_table_values(values) | dict.fromkeys(views, "yes")
    if unknown := [value for value in values if value not in verdicts]:
        raise TaskError(f"{origin}: {unknown[0]!r} is neither a view nor {UNUSABLE!r}, yes or no.")
    return task, pl.concat([labels_under("usable", verdicts), labels_under("view", views)])


def note_mixed_photos(table: pl.DataFrame, task: Task, sources: Sequence[Source], progress: Progress) -> None:
    """Say how many photos are missing from a `labels_table` because their boxes have different classes."""
    files = merge_sources(sources).files.filter(IS_USED, ~pl.col("path").is_in(table["path"].implode()))
    field = match_field(task.name, field_names(files))
    if field and len(mixed := _mixed_photos(files, FIELD_PREFIX + field)):
        progress.note(_describe_mixed_photos(mixed))


def _mixed_photos(files: pl.DataFrame, column: str) -> pl.Series:
    """Return the paths whose rows have different values in a column."""
    return files.filter(pl.col(column).drop_nulls().n_unique().over("path") > 1)["path"].unique(maintain_order=True)


def _describe_mixed_photos(paths: pl.Series) -> str:
    return (
        f"A task has one label for each photo, so it leaves out {pluralise(len(paths), 'photo')} with boxes of "
        f"different classes, such as {paths[0]}. To keep the boxes, give the source to `run` or `export-dataset`."
    )


def labels_table(corpus: Corpus, task: Task, with_model: bool) -> pl.DataFrame:
    """Return `path`, `label`, `label_source` and `confidence` for the trusted labels, and optionally model labels."""
    labels = corpus.label_store.labels(task)
    confidences = pl.Series(model_confidences(corpus, task, labels), nan_to_null=True)
    table = corpus.pool.photos.select(
        "path",
        labels.class_names().alias("label"),
        pl.Series(LABEL_SOURCE_FIELD, SOURCES)[labels.sources],
        confidence=pl.when(pl.Series(labels.sources == MODEL)).then(confidences),
    )
    return table.filter(labels.sources >= (MODEL if with_model else IMPORTED)).sort("path")


def with_group_ids(table: pl.DataFrame, sources: Sequence[Source]) -> pl.DataFrame:
    """Add `group_id` if the photos come in listings or tracks, so that a run on the export keeps those together."""
    if table.is_empty():
        return table
    files = concat_photo_tables(*(source.files for source in sources))
    draft = draft_without_required_labels(Source("", files), Settings())
    if not draft.grouping.keys:
        return table
    groups = draft.files.collect().select("path", draft.grouping.keys[0].alias(GROUP_FIELD)).unique("path", keep="last")
    return table.join(groups, on="path", how="left", maintain_order="left")


def write_class_folders(table: pl.DataFrame, target: Path) -> None:
    """Copy the photos of a `labels_table` into a folder for each class. Links would let an edit change an original."""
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
