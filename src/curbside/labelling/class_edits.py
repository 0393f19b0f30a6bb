"""Checking an edit of a task, describing it for the undo log, and working out which labels it changes."""

from collections.abc import Iterator

import polars as pl

from curbside.catalog.catalog import Catalog
from curbside.catalog.history import latest_labels
from curbside.errors import TaskError
from curbside.formatting import abbreviate_list
from curbside.labelling.batches import find_label_changes, iter_labelled_corpora
from curbside.labelling.corpus import Corpus
from curbside.labelling.label_store import CLEARED, MODEL, SOURCES, iter_history
from curbside.labelling.tasks import Task


def check_edit(before: Task, after: Task) -> None:
    """Raise a `TaskError` if an edit changes triage's classes or sets a target under 1."""
    if after.is_triage and list(after.classes) != list(before.classes):
        raise TaskError(f"The classes of {after.name!r} are triage's, and are fixed. Make a new task for others.")
    if after.target < 1:
        raise TaskError("The target must be at least 1.")


def describe_edit(before: Task, after: Task) -> str:
    """Return a phrase in the past tense that says what an edit did, such as "renamed “red” to “maroon”"."""
    renamed, deleted = _renamed_and_deleted(before, after)
    phrases = [f"merged “{old}” into “{new}”" for old, new in renamed.items() if new in before.classes]
    phrases += [f"renamed “{old}” to “{new}”" for old, new in renamed.items() if new not in before.classes]
    phrases += [f"deleted the class “{name}”" for name in deleted]
    if added := [f"“{name}”" for name in after.classes if name not in before.classes and name not in renamed.values()]:
        phrases.append(f"added {abbreviate_list(added)}")
    if after.target != before.target:
        phrases.append("changed the target")
    if after.usable_only != before.usable_only:
        phrases.append("changed whether unusable photos are excluded")
    return ", ".join(phrases) or "changed the descriptions"


def labels_for_edit(catalog: Catalog, corpus: Corpus, before: Task, after: Task) -> pl.LazyFrame | None:
    """Return the rows to append to the label history for an edit's renamed and deleted classes, if it has any."""
    renamed, deleted = _renamed_and_deleted(before, after)
    if not renamed and not deleted:
        return None
    new_values, sources = renamed | dict.fromkeys(deleted, CLEARED), SOURCES[MODEL:]
    is_changed = pl.col("value").is_in(list(new_values))

    def iter_candidates() -> Iterator[pl.DataFrame]:
        for part in iter_labelled_corpora(catalog, corpus, before, sources) if deleted else []:
            for name in deleted:
                yield from _labels_clearing_class(part, before, name)
        for labels in iter_history(catalog, before, sources):
            yield labels.filter(is_changed).select("content")

    def decide(candidates: pl.DataFrame, history: pl.DataFrame) -> pl.DataFrame:
        stored = latest_labels(history).filter(is_changed).with_columns(pl.col("value").replace(new_values))
        return pl.concat([stored, candidates.drop_nulls("task")], how="diagonal")

    return find_label_changes(catalog, before, iter_candidates(), decide)


def _renamed_and_deleted(before: Task, after: Task) -> tuple[dict[str, str], list[str]]:
    """Return the new name of each class that an edit renames or merges, and the classes that it deletes."""
    removed = [name for name in before.classes if name not in after.classes]
    deleted = [name for name in removed if name in after.deleted]
    return {name: after.renamed[name] for name in removed if name not in deleted}, deleted


def _labels_clearing_class(corpus: Corpus, task: Task, class_name: str) -> list[pl.DataFrame]:
    """Return, for each source, the rows that clear a class and the weaker labels that would reappear in its place."""
    labels, contents = corpus.label_store.labels(task), corpus.pool.photos.select("content")
    in_class, class_index = labels.is_class(class_name), labels.classes.index(class_name)
    return [
        contents.filter((targets == class_index) | (in_class & (targets >= 0))).with_columns(
            task=pl.lit(task.name), source=pl.lit(SOURCES[source]), value=pl.lit(CLEARED)
        )
        for source, targets in corpus.label_store.targets_by_source(task).items()
    ]
