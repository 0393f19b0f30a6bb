"""Working out which label counts for each photo. A person's overrides an imported one, which overrides a model's."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from curbside.datasets.model_labels import is_model_labelled
from curbside.labelling.tasks import UNUSABLE, Task
from curbside.names import match_field
from curbside.sources.photo_table import FIELD_PREFIX, Source, field_names, label_source_column_name

SOURCES = ("none", "model", "imported", "person")
NONE, MODEL, IMPORTED, PERSON = range(4)
# A stored null only withdraws the source's stored label. This value also hides that source's label in the user's table.
CLEARED = ""
LABEL_SCREEN = "queue"  # Stored labels and actions have this `screen` if they were made on the app's Label screen.
REVIEW_UNDONE = "undo"  # The stored labels that undo an answer in Review have this `screen`.

Rows = np.ndarray | slice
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

    The history is replayed into arrays, so that the labels of a million photos can be read in milliseconds. Each array
    has one slot for each distinct content hash. It holds codes, which number a task's label strings, with 0 for none.
    `last_id` is the id of the last row of history that has been replayed.
    """

    def __init__(self, photos: pl.DataFrame) -> None:
        contents = photos["content"].fill_null("")
        self._photos, self._contents = photos, contents.unique().sort()
        self._slots, size = self._contents.search_sorted(contents).to_numpy(), len(self._contents)
        self._vocabularies: dict[str, dict[str | None, int]] = defaultdict(lambda: {None: 0})
        self._codes: dict[tuple[str, str], np.ndarray] = defaultdict(lambda: np.zeros(size, np.int32))
        self._answered: dict[tuple[str, str], np.ndarray] = defaultdict(lambda: np.zeros(size, bool))
        self._confidences: dict[str, np.ndarray] = defaultdict(lambda: np.full(size, np.nan, np.float32))
        self._table_codes_cache: dict[str, dict[int, np.ndarray]] = {}
        self.last_id = 0

    def replay(self, history: pl.DataFrame) -> None:
        """Apply rows of the catalog's label history, given oldest first. Rows about other photos are ignored."""
        if history.is_empty():
            return
        self.last_id = history["id"][-1]
        if self._contents.is_empty():
            return
        nearest_slots = self._contents.search_sorted(history["content"]).clip(upper_bound=len(self._contents) - 1)
        history = history.with_columns(slot=nearest_slots).filter(self._contents[nearest_slots] == history["content"])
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
        if task.is_triage or not (table_codes := self._table_codes(task.name)):
            return task
        used_codes = np.flatnonzero(np.bincount(np.concatenate(list(table_codes.values()))))
        values = list(self._vocabularies[task.name])
        return task.with_classes_for(task.drop_deleted(filter(None, (values[code] for code in used_codes))))

    def labels(self, task: Task, rows: Rows = _ALL_ROWS) -> Labels:
        """Return the labels as the app shows them. Triage's two tasks are combined into the views and `unusable`."""
        if not task.is_triage:
            return self.stored_labels(task, rows)
        usable, view = self.stored_labels(Task("usable"), rows), self.stored_labels(Task("view"), rows)
        is_unusable = usable.is_class("no") & (usable.sources >= view.sources)
        targets = np.where(is_unusable, np.int16(len(view.classes)), view.targets)
        return Labels([*view.classes, UNUSABLE], targets, np.where(is_unusable, usable.sources, view.sources))

    def stored_labels(self, task: Task, rows: Rows = _ALL_ROWS) -> Labels:
        """Return each photo's label from the highest source in `SOURCES`, keeping `usable` and `view` separate."""
        size = len(self._slots[rows])
        targets, sources = np.full(size, -1, np.int16), np.zeros(size, np.int8)
        for source, source_targets in self.targets_by_source(task, rows).items():
            np.copyto(targets, source_targets, where=source_targets >= 0)
            np.copyto(sources, source, where=source_targets >= 0)
        return Labels(task.stored_classes, targets, sources)

    def targets_by_source(self, task: Task, rows: Rows = _ALL_ROWS) -> dict[int, np.ndarray]:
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

        The task `folder` reads the class folders. If there is no such field, the result is empty.
        """
        if task_name not in self._table_codes_cache:
            field = match_field(task_name, field_names(self._photos))
            if not field and task_name != "folder":
                return {}
            column = FIELD_PREFIX + field if field else "class_folder"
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


def with_task_labels(source: Source, scanned: pl.DataFrame, task: Task, history: pl.DataFrame) -> Source:
    """Return the source with a task's current labels as a field, and a column that says where each label came from.

    `scanned` is the source's table with content hashes, and `history` is the catalog's label history.
    """
    label_store = LabelStore(scanned)
    label_store.replay(history)
    labels = label_store.stored_labels(label_store.with_table_classes(task))
    values, field = labels.class_names(), match_field(task.name, field_names(scanned))
    if task.name == "view":
        usable = label_store.stored_labels(Task("usable"))
        is_overridden = usable.is_class("no") & ((usable.sources > labels.sources) | ~labels.trusted)
        values = values.set(pl.Series(is_overridden), None)
    if field and task.is_triage:
        cells = scanned[FIELD_PREFIX + field]
        distinct_cells = cells.drop_nulls().unique().sort().to_list()
        classes = task.match_table_values(distinct_cells)
        if len(classes) < len(distinct_cells):
            return source  # The user's field has classes of its own, and only shares its name with triage's task.
        values = values.set(pl.Series(~labels.trusted) & cells.is_null(), None)
        values = values.replace({name: cell for cell, name in classes.items()})  # The user's spellings are kept.
    label_sources = pl.Series(label_source_column_name(scanned), SOURCES)[labels.sources]
    columns = [values.alias(FIELD_PREFIX + (field or task.name)), label_sources]
    files = source.files.with_columns(columns)
    if field:
        # A task's label is for the whole photo, so it can't replace the labels of boxes that have different classes.
        is_mixed = scanned.select(pl.col(FIELD_PREFIX + field).drop_nulls().n_unique().over("path") > 1).to_series()
        files = files.with_columns(
            column.zip_with(~is_mixed, source.files.get_column(column.name, default=column.clear(len(column))))
            for column in columns
        )
    return replace(source, files=files)
