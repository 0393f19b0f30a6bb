"""A person's answers. Each is given against the version of the label that was on screen, and refused if that is old."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from curbside.catalog.actions import Action
from curbside.errors import TaskError
from curbside.formatting import pluralise
from curbside.labelling.conflicts import ConflictError
from curbside.labelling.corpus import Corpus
from curbside.labelling.session import LabellingSession
from curbside.labelling.tasks import UNUSABLE, Task
from curbside.models.triage_classes import BOX_TASK, REASON_TASK, USABILITY_CLASSES
from curbside.storage import fingerprint

UNLABELLED = ""  # the version of a photo that has no label from a person or an import, or no drawn box

_Entry = tuple[str, str, str | None, str | None]  # task, content, value and previous value


@dataclass(frozen=True)
class Answer:
    """One label for one or more photos."""

    photos: Sequence[str]  # their contents
    label: str
    screen: str
    reason: str | None = None  # why they are unusable
    versions: Mapping[str, str] = field(default_factory=dict)  # as shown; a photo not listed was unlabelled
    shown: Sequence[str] = ()  # a grid's photos, including those that were unpicked


def label_versions(corpus: Corpus, task: Task, rows: np.ndarray) -> list[str]:
    """A token for each photo's trusted label. Model labels don't count, since any answer outranks them."""
    labels = corpus.label_store.labels(task, rows)
    reasons = corpus.label_store.by_person(REASON_TASK, rows) if task.is_triage else [None] * len(rows)
    return [
        fingerprint(labels.classes[target], reason) if trusted else UNLABELLED
        for target, trusted, reason in zip(labels.targets, labels.trusted, reasons, strict=True)
    ]


def record_answer(session: LabellingSession, name: str, answer: Answer, tab: str | None = None) -> None:
    if not answer.photos:
        raise TaskError("No photo is picked.")
    if answer.reason not in (None, *USABILITY_CLASSES[1:]):
        raise TaskError(f"{answer.reason!r} is not one of triage's reasons.")
    with session.writing(name) as task:
        if answer.label not in task.classes:
            raise TaskError(f"{task.name!r} has no class {answer.label!r}. It may have been renamed: choose again.")
        corpus, photos = session.corpus, list(dict.fromkeys(answer.photos))
        rows = corpus.pool.required_rows(photos)
        versions = zip(photos, label_versions(corpus, task, rows), strict=True)
        if stale := [photo for photo, version in versions if version != answer.versions.get(photo, UNLABELLED)]:
            raise _conflict(corpus, task, stale)
        session.store_task(task)
        entries = [
            (label_task, photo, value, previous)
            for label_task, value in _stored_values(task, answer).items()
            for photo, previous in zip(photos, corpus.label_store.by_person(label_task, rows), strict=True)
        ]
        details = {"screen": answer.screen, "photos": photos, "label": answer.label, "shown": list(answer.shown)}
        description = f"labelled {pluralise(len(photos), 'photo')} as “{answer.label}”"
        _commit(session, Action(task.name, tab, description, details), entries, answer.screen)


def record_box(
    session: LabellingSession,
    name: str,
    photo: str,
    box: Sequence[float],
    version: str = UNLABELLED,
    screen: str = "queue",
    tab: str | None = None,
) -> str:
    """Commit a corrected box. Its version is its stored text, and the new one is returned."""
    x1, y1, x2, y2 = box
    if not (0 <= x1 < x2 <= 1 and 0 <= y1 < y2 <= 1):
        raise TaskError("A box is left, top, right and bottom, as shares of the photo.")
    text = " ".join(f"{edge:.4f}" for edge in box)
    with session.writing(name) as task:
        (previous,) = session.corpus.label_store.by_person(BOX_TASK, session.corpus.pool.required_rows([photo]))
        if (previous or UNLABELLED) != version:
            raise ConflictError("Not saved: this photo's box has been changed elsewhere, to the one shown.", [photo])
        action = Action(task.name, tab, "corrected a box", {"screen": screen, "photos": [photo]})
        _commit(session, action, [(BOX_TASK, photo, text, previous)], screen)
    return text


def record_skip(session: LabellingSession, task: Task, photos: Sequence[str], tab: str | None) -> None:
    """A skip changes no label. It is logged so that undo meets it in its turn."""
    details = {"screen": "queue", "photos": list(photos), "skipped": True}
    session.catalog.actions.record(Action(task.name, tab, f"skipped {pluralise(len(photos), 'photo')}", details))


def record_passed_grid(
    session: LabellingSession, task: Task, picked: Sequence[str], shown: Sequence[str], label: str, tab: str | None
) -> None:
    """Like a skip, asking for another grid changes no label and is logged for undo."""
    details = {"screen": "grid", "photos": list(picked), "label": label, "shown": list(shown)}
    session.catalog.actions.record(
        Action(task.name, tab, f"passed over a grid of {pluralise(len(shown), 'photo')}", details)
    )


def count_replaced(corpus: Corpus, task: Task, photos: Sequence[str], label: str) -> int:
    """How many of these photos have another label than `label` from a person or an import."""
    labels = corpus.label_store.labels(task, corpus.pool.known_rows(photos))
    return int((labels.trusted & ~labels.are(label)).sum())


def _stored_values(task: Task, answer: Answer) -> dict[str, str | None]:
    if not task.is_triage:
        return {task.name: answer.label}
    if answer.label != UNUSABLE:
        return {"usable": "yes", "view": answer.label, REASON_TASK: None}
    # An answer that gives no reason says nothing against the reason that the photo has.
    return {"usable": "no", "view": None} | ({REASON_TASK: answer.reason} if answer.reason else {})


def _conflict(corpus: Corpus, task: Task, photos: list[str]) -> ConflictError:
    if len(photos) > 1:
        return ConflictError(f"Not saved: the labels of {len(photos):,} photos have been changed elsewhere.", photos)
    labels = corpus.label_store.labels(task, corpus.pool.required_rows(photos))
    change = f"been labelled “{labels.values()[0]}”" if labels.trusted[0] else "lost its label"
    return ConflictError(f"Not saved: a photo has {change} elsewhere since it was shown here.", photos)


def _commit(session: LabellingSession, action: Action, entries: list[_Entry], screen: str) -> None:
    schema = dict.fromkeys(["task", "content", "value", "previous_value", "source", "screen"], pl.String)
    labels = pl.DataFrame([(*entry, "person", screen) for entry in entries], schema, orient="row")
    session.catalog.actions.record(action, labels)
