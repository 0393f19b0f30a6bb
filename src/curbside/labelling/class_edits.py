"""What a change to a task means for its labels, and how it is described to a person."""

import polars as pl

from curbside.catalog.catalog import Catalog
from curbside.catalog.history import label_changes, latest_labels
from curbside.errors import TaskError
from curbside.formatting import abbreviate_list
from curbside.labelling.corpus import Corpus
from curbside.labelling.label_store import CLEARED, SOURCES
from curbside.labelling.tasks import Task


def check_edit(before: Task, after: Task) -> None:
    if after.is_triage and list(after.classes) != list(before.classes):
        raise TaskError(f"The classes of {after.name!r} are triage's, and are fixed. Make a new task for others.")
    if after.target < 1:
        raise TaskError("A target is at least 1.")


def describe_edit(before: Task, after: Task) -> str:
    moved, deleted = _moved_and_deleted(before, after)
    added = [f"“{name}”" for name in after.classes if name not in before.classes and name not in moved.values()]
    phrases = [
        *(f"merged “{old}” into “{new}”" for old, new in moved.items() if new in before.classes),
        *(f"renamed “{old}” to “{new}”" for old, new in moved.items() if new not in before.classes),
        *(f"deleted the class “{name}”" for name in deleted),
        *([f"added {abbreviate_list(added)}"] if added else []),
        *(["changed the target"] if after.target != before.target else []),
        *(["changed whether unusable photos are passed over"] if after.usable_only != before.usable_only else []),
    ]
    return ", ".join(phrases) or "changed the descriptions"


def labels_for_edit(catalog: Catalog, corpus: Corpus, before: Task, after: Task) -> pl.DataFrame | None:
    """New rows for the labels of renamed and deleted classes. The old rows stay, as their history."""
    moved, deleted = _moved_and_deleted(before, after)
    if not moved and not deleted:
        return None
    history = catalog.history(task=before.name)
    new_values = moved | dict.fromkeys(deleted, CLEARED)
    stored = latest_labels(history).filter(pl.col("value").is_in(list(new_values))).drop("id")
    cleared = [rows for name in deleted for rows in _cleared_labels(corpus, before, name)]
    labels = pl.concat([stored.with_columns(pl.col("value").replace(new_values)), *cleared], how="diagonal")
    return label_changes(labels, history)


def _moved_and_deleted(before: Task, after: Task) -> tuple[dict[str, str], list[str]]:
    gone = [name for name in before.classes if name not in after.classes]
    deleted = [name for name in gone if name in after.deleted]
    return {name: after.renamed[name] for name in gone if name not in deleted}, deleted


def _cleared_labels(corpus: Corpus, task: Task, name: str) -> list[pl.DataFrame]:
    """Clear a class wherever it is given, and also the weaker labels that it overruled, which would show again."""
    labels, contents = corpus.label_store.labels(task), corpus.pool.photos.select("content")
    counts_now, target = labels.are(name), labels.classes.index(name)
    return [
        contents.filter((given == target) | (counts_now & (given >= 0))).with_columns(
            task=pl.lit(task.name), source=pl.lit(SOURCES[source]), value=pl.lit(CLEARED)
        )
        for source, given in corpus.label_store.targets_by_source(task).items()
    ]
