"""Working out which label counts for each photo. A person's overrides an imported one, which overrides a model's."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from curbside.catalog.catalog import Catalog
from curbside.datasets.model_labels import is_model_labelled
from curbside.labelling.content_keys import content_keys, find_keys
from curbside.labelling.tasks import UNUSABLE, Task
from curbside.names import match_field
from curbside.out_of_core.batches import AnyTable
from curbside.out_of_core.queries import distinct_values
from curbside.sources.photo_table import FIELD_PREFIX, Source, field_names, label_source_column_name

SOURCES = ("none", "model", "imported", "person")
NONE, MODEL, IMPORTED, PERSON = range(4)
# A stored null only withdraws the source's stored label. This value also hides that source's label in the user's table.
CLEARED = ""
LABEL_SCREEN = "queue"  # Stored labels and actions have this `screen` if they were made on the app's Label screen.
REVIEW_UNDONE = "undo"  # The stored labels that undo an answer in Review have this `screen`.

RowSelection = np.ndarray | slice
_ALL_ROWS = slice(None)
_CLEARED_TARGET = -2
_MAX_VALUES_TO_LOOP = 100  # For this few values, as after a key press, a loop is quicker than calls into Polars.


@dataclass(frozen=True)
class Labels:
    """One task's labels for some photos.

    For each photo, `targets` has an index into `classes` (-1 if unlabelled) and `sources` an index into `SOURCES`.
    """

    classes: list[str]
    targets: np.ndarray
    sources: np.ndarray

    @property
    def trusted(self) -> np.ndarray:
        """The mask of the photos whose label came from a person or from the user's files, and not from a model."""
        return np.asarray(self.sources >= IMPORTED)

    def class_names(self) -> pl.Series:
        """Return the name of each photo's class, or null if it has no label."""
        return pl.Series([*self.classes, None], dtype=pl.String)[self.targets.astype(np.int64)]

    def is_class(self, name: str) -> np.ndarray:
        """Return the mask of the photos that have this label."""
        return self.targets == self.classes.index(name) if name in self.classes else np.zeros(len(self.targets), bool)

    def class_counts(self, mask: np.ndarray) -> np.ndarray:
        """Count the photos of each class among those in `mask`, all of which must be labelled."""
        return np.bincount(self.targets[mask], minlength=len(self.classes))


class LabelStore:
    """The current labels of a table of photos, from the catalog's label history and the fields of the user's tables.

    The history is replayed into arrays, so that the labels of a million photos can be read in milliseconds. In each
    array, the rows that have the same content share the slot of the first. It holds a code, which numbers a task's
    label strings, with 0 for none. `last_id` is the id of the last row of history that has been replayed.

    `keys` are the photos' content keys, for a table that has no `content`. `all_photos` is the whole table that
    `photos` is a part of, whose values give a task its classes.
    """

    def __init__(
        self, photos: pl.DataFrame, keys: np.ndarray | None = None, all_photos: pl.LazyFrame | None = None
    ) -> None:
        keys, size = content_keys(photos) if keys is None else keys, len(photos)
        self._photos, self._all_photos = photos, photos.lazy() if all_photos is None else all_photos
        self._keys, self._slot_of_key, key_indices = np.unique(keys, return_index=True, return_inverse=True)
        self._slots = self._slot_of_key[key_indices]
        self._vocabularies: dict[str, dict[str | None, int]] = defaultdict(lambda: {None: 0})
        self._codes: dict[tuple[str, str], np.ndarray] = defaultdict(lambda: np.zeros(size, np.int32))
        self._answered: dict[tuple[str, str], np.ndarray] = defaultdict(lambda: np.zeros(size, bool))
        self._confidences: dict[str, np.ndarray] = defaultdict(lambda: np.full(size, np.nan, np.float32))
        self._table_codes_cache: dict[str, dict[int, np.ndarray]] = {}
        self._table_values_cache: dict[str, list[str]] = {}
        self.last_id = 0

    def replay(self, history: pl.DataFrame) -> None:
        """Apply rows of the catalog's label history, given oldest first. Rows about other photos are ignored."""
        if history.is_empty():
            return
        self.last_id = history["id"][-1]
        key_indices = find_keys(self._keys, content_keys(history))
        history = history.filter(key_indices >= 0).with_columns(slot=self._slot_of_key[key_indices[key_indices >= 0]])
        for (task_name, source), labels in history.partition_by("task", "source", as_dict=True).items():
            slots = labels["slot"].to_numpy()  # Where a slot is repeated, NumPy assigns the last value.
            self._codes[task_name, source][slots] = self._encode(task_name, labels["value"])
            if source == "model":
                self._confidences[task_name][slots] = labels["confidence"].to_numpy()
            if source == "person":
                screens = np.array(labels["screen"].to_list(), object)
                self._answered[task_name, LABEL_SCREEN][slots[screens == LABEL_SCREEN]] = True
                # Undoing an answer in Review puts the photo up for review again.
                in_review = (screens == "review") | (screens == REVIEW_UNDONE)
                self._answered[task_name, "review"][slots[in_review]] = screens[in_review] == "review"

    def person_values(self, task_name: str, rows: Iterable[int]) -> list[str | None]:
        """Return the string that a person has stored for each row, or None. It need not be a class, as for a box."""
        values, codes = list(self._vocabularies[task_name]), self._codes[task_name, "person"]
        return [values[codes[self._slots[row]]] for row in rows]

    def answered_on(self, task: Task, screen: str) -> np.ndarray:
        """Return the mask of the photos that a person has labelled on a screen, either `LABEL_SCREEN` or "review"."""
        return np.asarray(self._answered["usable" if task.is_triage else task.name, screen][self._slots])

    def stored_confidences(self, task_name: str) -> np.ndarray:
        """Return the confidence of each photo's stored model label, or NaN."""
        return np.asarray(self._confidences[task_name][self._slots])

    def with_table_classes(self, task: Task) -> Task:
        """Return the task with a class for each value in the user's field of that name, except for deleted classes."""
        if task.is_triage or not (column := table_column(self._photos, task.name)):
            return task
        if column not in self._table_values_cache:
            self._table_values_cache[column] = list(filter(None, distinct_values(self._all_photos, column)))
        return task.with_classes_for(task.drop_deleted(self._table_values_cache[column]))

    def labels(self, task: Task, rows: RowSelection = _ALL_ROWS) -> Labels:
        """Return the labels as the app shows them. Triage's two tasks are combined into the views and `unusable`."""
        if not task.is_triage:
            return self.stored_labels(task, rows)
        usable, view = self.stored_labels(Task("usable"), rows), self.stored_labels(Task("view"), rows)
        is_unusable = usable.is_class("no") & (usable.sources >= view.sources)
        targets = np.where(is_unusable, np.int16(len(view.classes)), view.targets)
        return Labels([*view.classes, UNUSABLE], targets, np.where(is_unusable, usable.sources, view.sources))

    def stored_labels(self, task: Task, rows: RowSelection = _ALL_ROWS) -> Labels:
        """Return each photo's label from the highest source in `SOURCES`, keeping `usable` and `view` separate."""
        size = len(self._slots[rows])
        targets, sources = np.full(size, -1, np.int16), np.zeros(size, np.int8)
        for source, source_targets in self.targets_by_source(task, rows).items():
            np.copyto(targets, source_targets, where=source_targets >= 0)
            np.copyto(sources, source, where=source_targets >= 0)
        return Labels(task.stored_classes, targets, sources)

    def targets_by_source(self, task: Task, rows: RowSelection = _ALL_ROWS) -> dict[int, np.ndarray]:
        """Map each source, weakest first, to the index in `task.stored_classes` of each photo's label from it.

        The index is negative where the source gives no label. A stored label overrides the value in the user's table.
        """
        class_indices = {name: index for index, name in enumerate(task.stored_classes)}
        table_codes, values = self._table_codes(task.name), list(self._vocabularies[task.name])
        table_classes = task.match_table_values(filter(None, values))
        # These arrays map a code to a class index, for a stored label and for a value in the user's table.
        target_if_stored, target_if_in_table = np.full((2, len(values)), -1, np.int16)
        for code, value in enumerate(values):
            if value is not None:
                target_if_stored[code] = _CLEARED_TARGET if value == CLEARED else class_indices.get(value, -1)
                target_if_in_table[code] = class_indices.get(table_classes.get(value, ""), -1)
        targets = {}
        for source in (MODEL, IMPORTED, PERSON):
            if source in table_codes:
                targets[source] = target_if_in_table[table_codes[source][rows]]
            if (key := (task.name, SOURCES[source])) in self._codes:
                # Another thread may have added a code since `values` was read, and clipping keeps that in range.
                stored = target_if_stored.take(self._codes[key][self._slots[rows]], mode="clip")
                targets[source] = np.where(stored == -1, targets[source], stored) if source in targets else stored
        return targets

    def _table_codes(self, task_name: str) -> dict[int, np.ndarray]:
        """Return the code of each row's value in the user's field of this name, for the sources MODEL and IMPORTED.

        If there is no such field, the result is empty.
        """
        if task_name not in self._table_codes_cache:
            if not (column := table_column(self._photos, task_name)):
                return {}
            is_from_model = is_model_labelled(self._photos, task_name)
            self._table_codes_cache[task_name] = {
                source: self._encode(task_name, self._photos.select(pl.when(condition).then(column)).to_series())
                for source, condition in ((MODEL, is_from_model), (IMPORTED, ~is_from_model))
            }
        return self._table_codes_cache[task_name]

    def _encode(self, task_name: str, values: pl.Series) -> np.ndarray:
        """Return the code of each label string, adding new strings to the task's vocabulary."""
        vocabulary = self._vocabularies[task_name]
        if len(values) <= _MAX_VALUES_TO_LOOP:
            return np.array([vocabulary.setdefault(value, len(vocabulary)) for value in values.to_list()], np.int32)
        distinct = values.drop_nulls().unique().to_list()
        codes = [vocabulary.setdefault(value, len(vocabulary)) for value in distinct]
        return values.replace_strict(distinct, codes, default=0, return_dtype=pl.Int32).to_numpy()


def iter_history(catalog: Catalog, task: Task, sources: Sequence[str]) -> Iterator[pl.DataFrame]:
    """Yield a task's labels from these sources in one or more batches. Those of each source come oldest first."""
    for name in task.storage_names:
        for source in sources:
            yield from catalog.history_batches(task=name, source=source)


def table_column(photos: AnyTable, task_name: str) -> str | None:
    """Return the column of the user's field that is named after a task. The task `folder` reads the class folders."""
    if field := match_field(task_name, field_names(photos)):
        return FIELD_PREFIX + field
    return "class_folder" if task_name == "folder" else None


def with_task_labels(source: Source, keys: np.ndarray, task: Task, history: Iterable[pl.DataFrame]) -> Source:
    """Return the source with a task's current labels as a field, and a column that says where each label came from.

    `keys` has the content key of each of its rows, and `history` has the task's label history in batches.
    """
    listed = source.files
    label_store = LabelStore(listed, keys)
    for batch in history:
        label_store.replay(batch)
    labels = label_store.stored_labels(label_store.with_table_classes(task))
    values, field = labels.class_names(), match_field(task.name, field_names(listed))
    if task.name == "view":
        usable = label_store.stored_labels(Task("usable"))
        is_overridden = usable.is_class("no") & ((usable.sources > labels.sources) | ~labels.trusted)
        values = values.set(pl.Series(is_overridden), None)
    if field and task.is_triage:
        cells = listed[FIELD_PREFIX + field]
        distinct_cells = cells.drop_nulls().unique().sort().to_list()
        classes = task.match_table_values(distinct_cells)
        if len(classes) < len(distinct_cells):
            return source  # The user's field has classes of its own, and only shares its name with triage's task.
        values = values.set(pl.Series(~labels.trusted) & cells.is_null(), None)
        values = values.replace({name: cell for cell, name in classes.items()})  # The user's spellings are kept.
    label_sources = pl.Series(label_source_column_name(listed), SOURCES)[labels.sources]
    columns = [values.alias(FIELD_PREFIX + (field or task.name)), label_sources]
    files = listed.with_columns(columns)
    # A task's label is for the whole photo, so it can't replace the labels of boxes that have different classes.
    if field and (is_mixed := has_conflicting_rows(listed, "path", FIELD_PREFIX + field)).any():
        files = files.with_columns(
            column.zip_with(~is_mixed, listed.get_column(column.name, default=column.clear(len(column))))
            for column in columns
        )
    return replace(source, files=files)


def has_conflicting_rows(files: pl.DataFrame, photo: str, column: str) -> pl.Series:
    """Return, for each row, whether the rows that share its `photo` have different non-null values in `column`."""
    hashes = files.select(
        photo=pl.col(photo).hash(), value=pl.col(column).hash(), is_known=pl.col(column).is_not_null()
    )
    repeated = hashes.filter("is_known", pl.col("photo").is_duplicated())
    conflicting = repeated.filter(pl.col("value").min().over("photo") != pl.col("value"))["photo"]
    return hashes["photo"].is_in(conflicting.implode())
