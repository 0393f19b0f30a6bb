"""Which label counts for each photo: a person's beats an imported one, which beats a model's."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import polars as pl

from curbside.datasets.model_labels import is_model_labelled
from curbside.labelling.tasks import UNUSABLE, Task
from curbside.models.triage_classes import SPELLINGS
from curbside.names import match_field, normalise_name
from curbside.sources.photo_table import FIELD_PREFIX, Source, field_names, label_source_column_name

SOURCES = ("none", "model", "imported", "person")
NONE, MODEL, IMPORTED, PERSON = range(4)
# A stored null only withdraws the source's stored label. This value also hides that source's label in the user's table.
CLEARED = ""
REVIEW_UNDONE = "undo"  # the `screen` of the rows that undo an answer in Review

Rows = np.ndarray | slice
_ALL_ROWS = slice(None)
_HIDDEN = -2
_FEW_VALUES = 100  # Up to this many, as after a key press, a loop is quicker than calls into Polars.


@dataclass(frozen=True)
class Labels:
    """An entry for each photo."""

    classes: list[str]
    targets: np.ndarray  # the index of its class, or -1
    sources: np.ndarray

    @property
    def trusted(self) -> np.ndarray:
        return np.asarray(self.sources >= IMPORTED)

    def values(self) -> pl.Series:
        return pl.Series([*self.classes, None], dtype=pl.String)[self.targets.astype(np.int64)]

    def are(self, name: str) -> np.ndarray:
        return np.asarray(self.targets == (self.classes.index(name) if name in self.classes else -2))


class LabelStore:
    """Replays the catalog's history into arrays, so that a million photos' labels are at hand in milliseconds."""

    def __init__(self, photos: pl.DataFrame) -> None:
        self._photos = photos
        contents = photos["content"].fill_null("")
        self._contents = contents.unique().sort()
        self._content_of = self._contents.search_sorted(contents).to_numpy()
        # Each task numbers its own values, with 0 for none.
        self._values: dict[str, dict[str | None, int]] = defaultdict(lambda: {None: 0})
        self._codes: dict[tuple[str, str], np.ndarray] = defaultdict(lambda: np.zeros(len(self._contents), np.int32))
        self._fields: dict[tuple[str, bool], np.ndarray] = {}
        self._screens: dict[tuple[str, str], np.ndarray] = defaultdict(lambda: np.zeros(len(self._contents), bool))
        self._confidence: dict[str, np.ndarray] = defaultdict(lambda: np.full(len(self._contents), np.nan, np.float32))
        self.last_id = 0

    def replay(self, history: pl.DataFrame) -> None:
        if history.is_empty():
            return
        self.last_id = history["id"][-1]
        if self._contents.is_empty():
            return
        places = self._contents.search_sorted(history["content"]).clip(upper_bound=len(self._contents) - 1)
        history = history.with_columns(place=places).filter(self._contents[places] == history["content"])
        for (task, source), rows in history.partition_by("task", "source", as_dict=True).items():
            # Of two entries for one place, NumPy assigns the later.
            position = rows["place"].to_numpy()
            self._codes[task, source][position] = self._coded(task, rows["value"])
            if source == "model":
                self._confidence[task][position] = rows["confidence"].to_numpy()
            if source == "person":
                self._mark_screens(task, position, np.array(rows["screen"].to_list(), object))

    def _mark_screens(self, task: str, places: np.ndarray, screens: np.ndarray) -> None:
        self._screens[task, "queue"][places[screens == "queue"]] = True
        # Undoing an answer in Review puts the photo up for review again.
        in_review = (screens == "review") | (screens == REVIEW_UNDONE)
        self._screens[task, "review"][places[in_review]] = screens[in_review] == "review"

    def by_person(self, task: str, rows: Iterable[int]) -> list[str | None]:
        values, codes = list(self._values[task]), self._codes[task, "person"]
        return [values[codes[self._content_of[row]]] for row in rows]

    def answered_on(self, task: Task, screen: Literal["queue", "review"]) -> np.ndarray:
        """Whether a person has answered for each photo on that screen of the app."""
        return np.asarray(self._screens["usable" if task.is_triage else task.name, screen][self._content_of])

    def model_confidence(self, task: str) -> np.ndarray:
        return np.asarray(self._confidence[task][self._content_of])

    def complete(self, task: Task) -> Task:
        """With a class for each value in the user's own field. A stored label always has one already."""
        if task.is_triage or (codes := self._field(task.name)) is None:
            return task
        codes = np.append(codes, self._field(task.name, by_model=True))  # type: ignore[arg-type]
        values = list(self._values[task.name])
        return task.covering_table(filter(None, (values[code] for code in np.flatnonzero(np.bincount(codes)))))

    def labels(self, task: Task, rows: Rows = _ALL_ROWS) -> Labels:
        """As the app sees them: for triage's tasks, the eight views and `unusable` in one."""
        if not task.is_triage:
            return self.plain(task, rows)
        usable, view = self.of_triage("usable", rows), self.of_triage("view", rows)
        junk = usable.are("no") & (usable.sources >= view.sources)
        return Labels(
            [*view.classes, UNUSABLE],
            np.where(junk, np.int16(len(view.classes)), view.targets),
            np.where(junk, usable.sources, view.sources),
        )

    def of_triage(self, name: str, rows: Rows = _ALL_ROWS) -> Labels:
        return self.plain(stored_form(Task(name)), rows)

    def plain(self, task: Task, rows: Rows = _ALL_ROWS) -> Labels:
        size = len(self._content_of[rows])
        targets, sources = np.full(size, -1, np.int16), np.zeros(size, np.int8)
        for source, given in self.targets_by_source(task, rows).items():
            np.copyto(targets, given, where=given >= 0)
            np.copyto(sources, source, where=given >= 0)
        return Labels(list(task.classes), targets, sources)

    def targets_by_source(self, task: Task, rows: Rows = _ALL_ROWS) -> dict[int, np.ndarray]:
        """The class that each source gives to each photo, or a negative number. The weakest source comes first."""
        index = {name: position for position, name in enumerate(task.classes)}
        fields = {MODEL: self._field(task.name, by_model=True), IMPORTED: self._field(task.name)}
        values = list(self._values[task.name])
        if task.is_triage:
            typed = {value: SPELLINGS[task.name].get(normalise_name(value), "") for value in values if value}
        else:
            typed = task.table_spellings(filter(None, values))
        as_stored = np.array(
            [_HIDDEN if value == CLEARED else index.get(value or "", -1) for value in values], np.int16
        )
        as_typed = np.array([index.get(typed.get(value or "", ""), -1) for value in values], np.int16)
        targets = {}
        for source in (MODEL, IMPORTED, PERSON):
            if (field := fields.get(source)) is not None:
                targets[source] = as_typed[field[rows]]
            if (key := (task.name, SOURCES[source])) in self._codes:
                stored = as_stored.take(self._codes[key][self._content_of[rows]], mode="clip")
                targets[source] = np.where(stored == -1, targets[source], stored) if source in targets else stored
        return targets

    def _column(self, task: str) -> str | None:
        field_name = match_field(task, field_names(self._photos))
        return FIELD_PREFIX + field_name if field_name else "class_folder" if task == "folder" else None

    def _field(self, task: str, by_model: bool = False) -> np.ndarray | None:
        """The codes of the values in the user's field of that name: either the trusted ones or a model's."""
        if (task, by_model) not in self._fields and (column := self._column(task)):
            wanted = is_model_labelled(self._photos, task) == by_model
            values = self._photos.select(pl.when(wanted).then(column)).to_series()
            self._fields[task, by_model] = self._coded(task, values)
        return self._fields.get((task, by_model))

    def _coded(self, task: str, values: pl.Series) -> np.ndarray:
        known = self._values[task]
        if len(values) <= _FEW_VALUES:
            return np.array([known.setdefault(value, len(known)) for value in values.to_list()], np.int32)
        found = values.drop_nulls().unique().to_list()
        codes = [known.setdefault(value, len(known)) for value in found]
        return values.replace_strict(found, codes, default=0, return_dtype=pl.Int32).to_numpy()


def stored_form(task: Task) -> Task:
    """A task with the classes that its labels are stored as, which for triage's tasks differ from the app's."""
    return Task(task.name, dict.fromkeys(SPELLINGS[task.name].values(), "")) if task.is_triage else task


def with_task_labels(source: Source, scanned: pl.DataFrame, task: Task, history: pl.DataFrame) -> Source:
    """Make a task a field of the source, with the source of each label beside it."""
    label_store = LabelStore(scanned)
    label_store.replay(history)
    labels = label_store.of_triage(task.name) if task.is_triage else label_store.plain(label_store.complete(task))
    values, field_name = labels.values(), match_field(task.name, field_names(scanned))
    if task.name == "view":
        usable = label_store.of_triage("usable")
        overruled = usable.are("no") & ((usable.sources > labels.sources) | ~labels.trusted)
        values = values.set(pl.Series(overruled), None)
    if field_name and task.is_triage:
        if any(
            normalise_name(typed) not in SPELLINGS[task.name]
            for typed in scanned[FIELD_PREFIX + field_name].drop_nulls().unique()
        ):
            return source  # the user's own classes, which only share the name
        values = values.set(pl.Series(~labels.trusted) & scanned[FIELD_PREFIX + field_name].is_null(), None)
        # The classes stay as the user spells them.
        spelled = {
            SPELLINGS[task.name][normalise_name(typed)]: typed
            for typed in scanned[FIELD_PREFIX + field_name].drop_nulls().unique().sort()
        }
        values = values.replace(spelled)
    sources = pl.Series(label_source_column_name(scanned), SOURCES)
    return replace(
        source,
        files=source.files.with_columns(
            values.alias(FIELD_PREFIX + (field_name or task.name)), sources[labels.sources]
        ),
    )
