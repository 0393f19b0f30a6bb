"""Recording a person's answers. An answer is refused if the label or box has changed since the page showed it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from curbside.catalog.actions import Action
from curbside.errors import TaskError
from curbside.formatting import pluralise
from curbside.labelling.corpus import Corpus
from curbside.labelling.label_store import LABEL_SCREEN
from curbside.labelling.session import LabellingSession
from curbside.labelling.tasks import UNUSABLE, Task
from curbside.models.triage_classes import BOX_TASK, REASON_TASK, USABILITY_CLASSES
from curbside.storage import fingerprint

NO_VERSION = ""  # This is the version of a photo that has no trusted label, or no drawn box.


class ConflictError(TaskError):
    """A change was refused because it would overwrite work that its author has not seen.

    `contents` are the content hashes of the photos concerned, where they are known.
    """

    def __init__(self, message: str, contents: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.contents = list(contents)


@dataclass(frozen=True)
class Answer:
    """One label that a person gave on `screen` to one or more `photos`, which are content hashes.

    - `reason` says why the photos are unusable, in triage's tasks.
    - `versions` has each photo's version (see `label_versions`) as the page showed it, and may omit unlabelled photos.
    - `shown` lists all of a grid's photos, including those that the person deselected.
    """

    photos: Sequence[str]
    label: str
    screen: str
    reason: str | None = None
    versions: Mapping[str, str] = field(default_factory=dict)
    shown: Sequence[str] = ()


def label_versions(corpus: Corpus, task: Task, rows: np.ndarray) -> dict[str, str]:
    """Map each row's content hash to a token that changes whenever its trusted label does.

    Model labels don't affect the token, since any answer overrides them.
    """
    labels, contents = corpus.label_store.labels(task, rows), corpus.pool.photos["content"].gather(rows)
    reasons = corpus.label_store.person_values(REASON_TASK, rows) if task.is_triage else [None] * len(rows)
    return {
        content: fingerprint(labels.classes[target], reason) if trusted else NO_VERSION
        for content, target, trusted, reason in zip(contents, labels.targets, labels.trusted, reasons, strict=True)
    }


def record_answer(session: LabellingSession, task_name: str, answer: Answer, tab: str | None = None) -> None:
    """Commit an answer as one action. If any photo's version is out of date, nothing is saved: see `ConflictError`."""
    if not answer.photos:
        raise TaskError("No photo is selected.")
    if answer.reason not in (None, *USABILITY_CLASSES[1:]):
        raise TaskError(f"{answer.reason!r} is not one of triage's reasons.")
    with session.writing(task_name) as task:
        if answer.label not in task.classes:
            raise TaskError(f"{task.name!r} has no class {answer.label!r}. It may have been renamed: choose again.")
        corpus, photos = session.corpus, list(dict.fromkeys(answer.photos))
        versions = label_versions(corpus, task, corpus.pool.require_rows(photos))
        if stale := [photo for photo in photos if versions[photo] != answer.versions.get(photo, NO_VERSION)]:
            raise ConflictError(f"Not saved: {_describe_conflict(corpus, task, stale)}.", stale)
        session.save_task(task)
        details = {"screen": answer.screen, "photos": photos, "label": answer.label, "shown": list(answer.shown)}
        description = f"labelled {pluralise(len(photos), 'photo')} as “{answer.label}”"
        _commit(session, Action(task.name, tab, description, details), _values_to_store(task, answer))


def record_box(
    session: LabellingSession,
    task_name: str,
    photo: str,
    box: Sequence[float],
    version: str = NO_VERSION,
    screen: str = LABEL_SCREEN,
    tab: str | None = None,
) -> str:
    """Commit a box that a person drew, and return its new version. A box's version is the text that it is stored as."""
    x1, y1, x2, y2 = box
    if not (0 <= x1 < x2 <= 1 and 0 <= y1 < y2 <= 1):
        raise TaskError("Give a box as left, top, right and bottom, in fractions of the photo's width and height.")
    text = " ".join(f"{edge:.4f}" for edge in box)
    with session.writing(task_name) as task:
        (previous,) = session.corpus.label_store.person_values(BOX_TASK, session.corpus.pool.require_rows([photo]))
        if (previous or NO_VERSION) != version:
            raise ConflictError("Not saved: this photo's box has been changed elsewhere, to the one shown.", [photo])
        action = Action(task.name, tab, "corrected a box", {"screen": screen, "photos": [photo]})
        _commit(session, action, {BOX_TASK: text})
    return text


def record_skip(session: LabellingSession, task: Task, photos: Sequence[str], tab: str | None) -> None:
    """Log that photos were skipped on the Label screen. No label changes, but the skip can be undone."""
    details = {"screen": LABEL_SCREEN, "photos": list(photos), "skipped": True}
    session.catalog.actions.record(Action(task.name, tab, f"skipped {pluralise(len(photos), 'photo')}", details))


def record_grid_skip(session: LabellingSession, task: Task, grid: Answer, tab: str | None) -> None:
    """Log that a grid was left unconfirmed. No label changes, but undo can show the grid again as it was."""
    details = {"screen": grid.screen, "photos": list(grid.photos), "label": grid.label, "shown": list(grid.shown)}
    description = f"skipped a grid of {pluralise(len(grid.shown), 'photo')}"
    session.catalog.actions.record(Action(task.name, tab, description, details))


def count_replaced_labels(corpus: Corpus, task: Task, photos: Sequence[str], label: str) -> int:
    """Count the photos whose trusted label would change if they were all given `label`."""
    labels = corpus.label_store.labels(task, corpus.pool.existing_rows(photos))
    return int((labels.trusted & ~labels.is_class(label)).sum())


def _values_to_store(task: Task, answer: Answer) -> dict[str, str | None]:
    """Map each task name that an answer writes under to the value to store. None withdraws an earlier value."""
    if not task.is_triage:
        return {task.name: answer.label}
    if answer.label != UNUSABLE:
        return {"usable": "yes", "view": answer.label, REASON_TASK: None}
    # An answer that gives no reason leaves the photo's stored reason in place.
    return {"usable": "no", "view": None} | ({REASON_TASK: answer.reason} if answer.reason else {})


def _describe_conflict(corpus: Corpus, task: Task, photos: list[str]) -> str:
    if len(photos) > 1:
        return f"the labels of {len(photos):,} photos have been changed elsewhere"
    labels = corpus.label_store.labels(task, corpus.pool.require_rows(photos))
    change = f"been labelled “{labels.class_names()[0]}”" if labels.trusted[0] else "lost its label"
    return f"a photo has {change} elsewhere since it was shown here"


def _commit(session: LabellingSession, action: Action, values: Mapping[str, str | None]) -> None:
    """Record an action that gives each of its photos a person's value under each of the task names in `values`."""
    photos, rows = action.details["photos"], session.corpus.pool.require_rows(action.details["photos"])
    labels = [
        (task_name, photo, value, previous, "person", action.details["screen"])
        for task_name, value in values.items()
        for photo, previous in zip(photos, session.corpus.label_store.person_values(task_name, rows), strict=True)
    ]
    schema = dict.fromkeys(["task", "content", "value", "previous_value", "source", "screen"], pl.String)
    session.catalog.actions.record(action, pl.DataFrame(labels, schema, orient="row"))
