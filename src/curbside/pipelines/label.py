"""The labelling commands: `label`, `task`, `apply`, `import-labels` and `export-labels`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce

import polars as pl

from curbside.errors import TaskError, WorkspaceError
from curbside.formatting import pluralise
from curbside.labelling import auto_labels
from curbside.labelling.auto_labels import apply_model_labels, check_confidence
from curbside.labelling.class_edits import check_edit
from curbside.labelling.content_keys import content_keys
from curbside.labelling.import_export import (
    iter_csv,
    iter_label_tables,
    note_mixed_photos,
    read_labels,
    write_class_folders,
)
from curbside.labelling.label_store import table_column
from curbside.labelling.session import LabellingSession
from curbside.labelling.tasks import Task
from curbside.models.backbone import Backbone
from curbside.out_of_core.queries import count_distinct
from curbside.pipelines.store import PathLike, Store
from curbside.progress import Progress
from curbside.results import Applied
from curbside.settings import DEFAULT_BACKBONE, Settings
from curbside.sources.class_folders import GROUP_FIELD
from curbside.sources.combine import merge_sources
from curbside.sources.photo_table import FIELD_PREFIX, IS_USED
from curbside.sources.read import SourceLike, merge_file_arguments
from curbside.storage import absolute_path, is_occupied

# DINOv2 reaches 91% on the views of cars, where SigLIP, which barely tells left from right, reaches 69%.
_POSE_BACKBONE = "facebook/dinov2-small"


def labelling_backbones(store: Store, settings: Settings) -> list[Backbone]:
    """Return the backbones whose embeddings the labelling model learns from."""
    names = [settings.backbone] if settings.backbone else [_POSE_BACKBONE, DEFAULT_BACKBONE]
    return [Backbone(name, store.cache / "backbones", store.progress, device=store.device) for name in names]


def open_session(store: Store, settings: Settings) -> LabellingSession:
    """Open a labelling session on the photos that have been added. In a large workspace it has only a first sample."""
    store.cache.mkdir(parents=True, exist_ok=True)
    return LabellingSession(
        store.catalog, store.cache, labelling_backbones(store, settings), settings.prompt, store.device
    )


def prepare_labelling(
    store: Store,
    name: str,
    sources: Sequence[SourceLike],
    classes: Sequence[str] | Mapping[str, str],
    settings: Settings,
) -> tuple[LabellingSession, Task]:
    """Add and scan the sources, open a session, and add any new classes to the task."""
    for source in merge_file_arguments(sources):
        store.scan(store.record_source(store.read(source, settings)).files)
    session = open_session(store, settings)
    return session, edit_task(session, name, classes) if classes else session.task(name)


def open_for_editing(store: Store, name: str, changes_labels: bool) -> LabellingSession:
    """Open a session for the command `task`. It goes through a large workspace only if that is needed."""
    session = open_session(store, Settings())
    if changes_labels or table_column(session.corpus.pool.photos, name):
        _load_task(session, name, store.progress)
    return session


def edit_task(
    session: LabellingSession,
    name: str,
    classes: Sequence[str] | Mapping[str, str],
    rename: Mapping[str, str] | None = None,
    delete: Sequence[str] = (),
    target: int | None = None,
    describe: Mapping[str, str] | None = None,
) -> Task:
    """Rename classes, then delete classes, then add classes. The app can undo each rename and deletion separately."""
    if isinstance(classes, str) or isinstance(delete, str):
        raise TaskError("Give the classes as a list.")

    def add_classes(task: Task) -> Task:
        task = task.with_classes(classes if isinstance(classes, Mapping) else dict.fromkeys(classes, ""))
        task = task.with_descriptions(describe or {})
        return task if target is None else replace(task, target=target)

    changes: list[Callable[[Task], Task]] = [
        *(partial(Task.with_renamed, old=old, new=new) for old, new in (rename or {}).items()),
        *(partial(Task.without_class, name=unwanted) for unwanted in delete),
        add_classes,
    ]
    with session.writing(name) as task:
        # A dry run comes first, so that a mistake in any of the changes leaves the task as it was.
        check_edit(task, reduce(lambda draft, change: change(draft), changes, task))
        for change in changes:
            task = session.edit(name, change)
    return task


def clear_model_labels(session: LabellingSession, name: str, progress: Progress) -> None:
    """Remove a task's model labels, and say how many there were."""
    progress.note(
        f"Cleared {pluralise(auto_labels.clear_model_labels(session, name, progress=progress), 'model label')}."
    )


def apply(store: Store, name: str, above: float, settings: Settings) -> Applied:
    """Embed every photo, and store the predictions that reach the confidence `above` as model labels."""
    session = open_session(store, settings)
    check_confidence(above)  # This is checked now because the next steps are slow.
    task = _existing_task(session, name, store.progress)
    session.embed_all(store.progress)
    labelled = apply_model_labels(session, name, above, progress=store.progress)
    return Applied(labelled, session.corpus.learners[task.name].accuracy(above))


def import_labels(store: Store, name: str, source: SourceLike, settings: Settings) -> int:
    """Record a source's labels for a task, and add the source if it has new photos.

    Labels are stored by content hash, so they also reach the same photos under other paths.
    """
    listed = store.read(source, settings)
    contents = store.scan(listed.files).select("status", "content").collect()
    scanned, session = listed.files.with_columns(contents), open_session(store, settings)
    task = _load_task(session, name, store.progress)
    covering, labels = read_labels(scanned, task, settings.label, listed.location, store.progress)
    session.edit(name, lambda task: task.with_classes_for(covering.classes))
    corpus, readable = session.corpus, contents.drop_nulls("content")
    is_known = (
        corpus.inventory.contains(content_keys(readable))
        if corpus.inventory
        else corpus.pool.find_rows(readable["content"]) >= 0
    )
    for (kind,), rows in labels.partition_by("source", as_dict=True).items():
        store.catalog.record_labels(str(kind), rows.drop("source"))
        if kind == "model":
            count = count_distinct(rows, "content")
            store.progress.note(
                f"{count:,} of these are a model's answers, and are stored as model labels. "
                "If you have checked them, give the table a column label_source that says person."
            )
    if not is_known.all():
        store.record_source(listed)
    return count_distinct(labels, "content")


def export_labels(store: Store, name: str, target: PathLike | None, with_model: bool, overwrite: bool) -> pl.DataFrame:
    """Return a task's labels, and write them to `target`: a .csv file, or a new folder of class folders."""
    target = absolute_path(target) if target else None
    session = open_session(store, Settings())
    task = _existing_task(session, name, store.progress)
    table = pl.concat(iter_label_tables(store.catalog, session.corpus, task, with_model, store.progress))
    column, inventory = table_column(session.corpus.pool.photos, task.name), session.corpus.inventory
    if column and column.startswith(FIELD_PREFIX):
        files = (
            inventory.rows_sharing_a_path(column)
            if inventory
            else merge_sources(store.added_sources()).files.filter(IS_USED)
        )
        note_mixed_photos(table["path"], files, table_column(files, task.name) or column, store.progress)
    if target and target.suffix.lower() == ".csv":
        header = b"path,label,label_source,confidence"
        with store.outputs.open(target, header, "discard" if overwrite else "refuse") as stream:
            for part in iter_csv([table]):
                stream.write(part)
    elif target:
        if is_occupied(target):
            raise WorkspaceError(f"{target} exists. Give a new folder, or a .csv file.")
        write_class_folders(table, target)
    return table.drop(GROUP_FIELD, strict=False)


def _load_task(session: LabellingSession, name: str, progress: Progress) -> Task:
    """Open a task, and wait until the session knows of every photo and has the task's labelled ones."""
    session.task(name)
    if session.corpus.is_working_set:
        session.reload_corpus(progress)
    return session.task(name)


def _existing_task(session: LabellingSession, name: str, progress: Progress) -> Task:
    if not (task := _load_task(session, name, progress)).classes:
        raise TaskError(f"{task.name!r} has no classes yet. Give some with `curbside task {task.name} --classes a,b`.")
    return task
