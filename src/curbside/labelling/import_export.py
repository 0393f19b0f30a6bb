"""Labels in from a table or class folders, and out to the same."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from curbside.datasets.build import draft_without_required_labels
from curbside.datasets.labels import FROM_FOLDERS, label_field, with_labels
from curbside.datasets.model_labels import is_model_labelled
from curbside.errors import TaskError
from curbside.formatting import abbreviate_list
from curbside.labelling.browse import confidences
from curbside.labelling.corpus import Corpus
from curbside.labelling.label_store import IMPORTED, MODEL, SOURCES
from curbside.labelling.tasks import UNUSABLE, Task
from curbside.models.triage_classes import SPELLINGS
from curbside.names import match_field, normalise_name
from curbside.settings import Settings
from curbside.sources.class_folders import GROUP_FIELD, folder_names, write_manifest
from curbside.sources.photo_table import IS_USED, LABEL_SOURCE_FIELD, Source, concat_photo_tables, field_names
from curbside.storage import atomic_write


def read_labels(scanned: pl.DataFrame, task: Task, field: str | None, origin: str) -> tuple[Task, pl.DataFrame]:
    """The task with any new classes, and `task`, `content`, `value` and `source` of each label."""
    fields = field_names(scanned)
    found = label_field(scanned, field or match_field(task.name, fields))
    files = with_labels(scanned, found)[0].filter(IS_USED)
    # A table that lacks the column is a mistake: the folders that hold its photos may be anything.
    if files.is_empty() or (found == FROM_FOLDERS != field and scanned["rows"].is_not_null().any()):
        raise TaskError(
            f"{origin} has no labels. Give class folders, or a table with a column {task.name!r} or `label`."
        )
    if len(twice := files.filter(pl.col("label").n_unique().over("content") > 1)):
        raise TaskError(
            f"{origin} gives one picture several labels: {abbreviate_list(twice.sort('content')['path'].to_list(), 2)}."
        )
    by_model = is_model_labelled(files)
    files = files.select(
        "content", "label", source=pl.when(by_model).then(pl.lit("model")).otherwise(pl.lit("imported"))
    )
    typed = files["label"].unique().sort().to_list()
    if not task.is_triage:
        task = task.covering(typed)
        value = pl.col("label").replace(task.spellings(typed))
        return task, files.select("content", "source", task=pl.lit(task.name), value=value)
    views = {word: SPELLINGS["view"].get(normalise_name(word)) for word in typed}
    verdicts = {word: "yes" if views[word] else SPELLINGS["usable"].get(normalise_name(word)) for word in typed}
    if wrong := [word for word in typed if verdicts[word] is None]:
        raise TaskError(f"{origin}: {wrong[0]!r} is neither a view nor {UNUSABLE!r}, yes or no.")
    parts = [
        files.select(
            "content", "source", task=pl.lit(name), value=pl.col("label").replace_strict(values, return_dtype=pl.String)
        )
        for name, values in (("usable", verdicts), ("view", views))
    ]
    return task, pl.concat(parts).drop_nulls("value")


def labels_table(corpus: Corpus, task: Task, with_model: bool) -> pl.DataFrame:
    labels = corpus.label_store.labels(task)
    table = corpus.pool.photos.select(
        "path",
        labels.values().alias("label"),
        pl.Series(LABEL_SOURCE_FIELD, SOURCES)[labels.sources],
        confidence=pl.when(pl.Series(labels.sources == MODEL)).then(pl.Series(confidences(corpus, task, labels))),
    )
    return table.filter(labels.sources >= (MODEL if with_model else IMPORTED)).sort("path")


def with_group_ids(table: pl.DataFrame, sources: Sequence[Source]) -> pl.DataFrame:
    """Add `group_id` where the photos come in listings or tracks, so that a run on the export keeps those together."""
    if table.is_empty():
        return table
    draft = draft_without_required_labels(
        Source("", concat_photo_tables(*(source.files for source in sources))), Settings()
    )
    if not draft.grouping.keys:
        return table
    groups = draft.files.select("path", draft.grouping.keys[0].alias(GROUP_FIELD)).unique("path", keep="last")
    return table.join(groups, on="path", how="left", maintain_order="left")


def write_class_folders(table: pl.DataFrame, target: Path) -> None:
    """Copies, so that editing one can't change the original."""
    folders, model_labelled, groups = folder_names(table["label"].unique()), [], {}
    with atomic_write(target) as draft:
        draft.mkdir()
        taken: set[str] = set()
        for number, photo in enumerate(table.iter_rows(named=True)):
            (folder := draft / folders[photo["label"]]).mkdir(exist_ok=True)
            name = Path(photo["path"]).name
            # Names are unique across the folders, so a photo can be moved to another class and keep its group.
            name = f"{number}-{name}" if name.casefold() in taken else name
            taken.add(name.casefold())
            shutil.copyfile(photo["path"], folder / name)
            if photo[LABEL_SOURCE_FIELD] == "model":
                model_labelled.append(f"{folder.name}/{name}")
            if group := photo.get(GROUP_FIELD):
                groups[name] = group
        write_manifest(draft, folders, 0, model_labelled, groups)
