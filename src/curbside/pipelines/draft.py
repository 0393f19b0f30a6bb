"""Reading the sources of a run, and choosing their labels and groups. A run and a dry run share these steps."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, islice

import numpy as np
import polars as pl

from curbside.datasets.draft import DatasetDraft, draft_dataset
from curbside.datasets.labels import label_field
from curbside.datasets.model_labels import CORRECTED
from curbside.names import match_field
from curbside.out_of_core.queries import collect_column
from curbside.pipelines.store import Store
from curbside.settings import Settings
from curbside.sources.combine import (
    apply_renames,
    check_renamed_fields,
    describe_partial_splits,
    merge_sources,
    with_roles_from_names,
    with_shared_label_field,
)
from curbside.sources.label_fields import formula_fields
from curbside.sources.photo_table import LISTED_COLUMNS, Source, concat_photo_tables, set_label_source
from curbside.sources.read import SourceLike, merge_file_arguments
from curbside.storage import is_workspace


def read_sources(store: Store, sources: Sequence[SourceLike], settings: Settings) -> Source:
    """Read the sources to train on, or take all added sources if none is given, and combine them into one."""
    listed = [store.read(source, settings) for source in merge_file_arguments(sources)] or store.added_sources()
    check_renamed_fields(listed, settings)
    listed = [apply_renames(source, settings) for source in listed]
    if sources and len(listed) == 1:
        return listed[0]
    if sources:  # Added sources are exempt, because they often hold photos that are still to be labelled.
        all_columns = concat_photo_tables(*(source.files.clear() for source in listed))
        listed = with_roles_from_names(listed)
        label = settings.label or label_field(all_columns, None)
        for field in dict.fromkeys([label, *formula_fields(label)]):
            listed = with_shared_label_field(listed, field)
    merged = merge_sources(listed)
    return replace(merged, notes=[*merged.notes, *describe_partial_splits(listed)])


def label_sources(store: Store, source: Source, test: "SourceLike | None", settings: Settings) -> DatasetDraft:
    """Read the test source, choose every photo's label and group, and print those choices."""
    held_out = None
    if test is not None:
        held_out = apply_renames(store.read_beside(test, source, settings, is_test=True), settings)
        held_out = _with_task_labels(store, held_out, settings)
    draft = draft_dataset(_with_task_labels(store, source, settings), held_out, settings)
    for note in (*draft.notes, *draft.describe_choices()):
        store.progress.note(note)
    return draft


def _with_task_labels(store: Store, source: Source, settings: Settings) -> Source:
    """Fill in the labels from the catalog, if the label field is a labelling task with labels or renamed classes."""
    if not is_workspace(store.root):
        return source
    # This loads SQLAlchemy, which a dry run outside a workspace doesn't need.
    from curbside.labelling.tasks import stored_tasks

    tasks = stored_tasks(store.catalog)
    if (name := match_field(settings.label or label_field(source.files, None), tasks)) is None:
        return source
    from curbside.labelling.content_keys import CONTENT_KEY, content_keys, find_keys
    from curbside.labelling.label_store import MODEL, SOURCES, iter_history, with_task_labels
    from curbside.listings.corrections import edited_in_csv

    history = filter(len, iter_history(store.catalog, tasks[name], SOURCES[MODEL:]))
    if not (first_batches := list(islice(history, 1))) and not tasks[name].renamed:
        return source
    # Labels belong to contents, so every file is checked first: one that was replaced must not keep the old label.
    scanned = store.scan(source.files.select(*LISTED_COLUMNS), quiet=True)
    keys = collect_column(scanned, CONTENT_KEY).to_numpy()
    labelled = with_task_labels(source, keys, tasks[name], chain(first_batches, history))
    corrected = content_keys(edited_in_csv(store.catalog.history(task=name, source="person")).to_frame())
    is_correction = pl.Series(find_keys(np.sort(corrected), keys) >= 0)
    return replace(labelled, files=set_label_source(labelled.files, pl.lit(is_correction), CORRECTED))
