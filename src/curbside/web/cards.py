"""Photos and tasks as the labelling page is told of them."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import PurePath
from typing import Any

import numpy as np

from curbside.inference.triage_network import TriageOutput
from curbside.labelling.answers import UNLABELLED, label_versions
from curbside.labelling.corpus import Corpus
from curbside.labelling.label_store import MODEL, SOURCES
from curbside.labelling.session import LabellingSession
from curbside.labelling.tasks import UNUSABLE, Task
from curbside.models.triage_classes import BOX_TASK, REASON_TASK, USABILITY_CLASSES
from curbside.settings import DEFAULT_WORKSPACE
from curbside.sources.photo_table import BOX_COLUMNS, FIELD_PREFIX, field_names

PAGE_SIZE = 48
_FIELDS_SHOWN = 6


def cards(corpus: Corpus, task: Task, rows: Sequence[int] | np.ndarray, asking: bool = False) -> list[dict[str, Any]]:
    """When `asking`, a photo that is kept apart comes without a suggestion, which would sway the answer."""
    rows = np.asarray(rows, np.int64)
    # Versions are read first. If a label changes meanwhile, an answer is then refused rather than wrongly accepted.
    versions, labels = label_versions(corpus, task, rows), corpus.label_store.labels(task, rows)
    drawn_boxes, learner, shown = corpus.label_store.by_person(BOX_TASK, rows), corpus.learner(task), []
    stored_reasons = corpus.label_store.by_person(REASON_TASK, rows)
    for index, (row, photo) in enumerate(zip(rows, corpus.pool.photos[rows].iter_rows(named=True), strict=True)):
        box, reason = [photo[edge] for edge in BOX_COLUMNS] if photo["x1"] is not None else None, None
        if corpus.triage.known[row]:
            reading = TriageOutput.of(corpus.triage[np.array([row])], {})
            box = box or (reading.boxes[0].tolist() if reading.outside_seen[0] else None)
            reason = USABILITY_CLASSES[1 + reading.logits["usable"][0, 1:].argmax()]
        blind, drawn = asking and bool(corpus.pool.kept_apart[row]), drawn_boxes[index]
        guesses = zip(learner.guesses[row], learner.confidences[row], strict=True) if learner and not blind else ()
        fields = [
            (name.removeprefix(FIELD_PREFIX), value[:60])
            for name, value in photo.items()
            if name.startswith(FIELD_PREFIX) and value
        ]
        label = labels.classes[labels.targets[index]] if labels.sources[index] and not blind else None
        stored_reason = stored_reasons[index] if task.is_triage and label == UNUSABLE else None
        shown.append(
            {
                "id": photo["content"],
                "name": "/".join(PurePath(photo["path"]).parts[-2:]),
                "size": [photo["width"], photo["height"]],
                "box": [float(edge) for edge in drawn.split()] if drawn else box,
                "box_version": drawn or UNLABELLED,
                "label": label,
                "source": SOURCES[labels.sources[index]],
                "version": versions[index],
                "suggestions": [
                    {"label": labels.classes[target], "confidence": float(confidence)}
                    for target, confidence in guesses
                    if target >= 0
                ],
                "stored_reason": stored_reason,
                "reason": None if blind else stored_reason or reason,  # what accepting "unusable" saves
                "blind": blind,
                "fields": fields[:_FIELDS_SHOWN],
            }
        )
    return shown


def versions_by_content(corpus: Corpus, task: Task, rows: np.ndarray) -> dict[str, str]:
    return dict(zip(corpus.pool.photos["content"].gather(rows), label_versions(corpus, task, rows), strict=True))


def state(session: LabellingSession, task: Task) -> dict[str, Any]:
    corpus = session.corpus
    labels, learner, wanted = corpus.label_store.labels(task), corpus.learner(task), corpus.wanted(task)
    counts, model_counts = (
        np.bincount(labels.targets[given], minlength=len(labels.classes)).tolist()
        for given in (labels.trusted, labels.sources == MODEL)
    )
    accuracy = learner.accuracy() if learner else None
    return {
        "task": task.name,
        "tasks": session.task_names(),
        # The commands that the page shows need `-w` for any workspace but the default one.
        "workspace": None if session.catalog.root == DEFAULT_WORKSPACE.absolute() else str(session.catalog.root),
        "views": task.is_triage,
        "reasons": USABILITY_CLASSES[1:],
        "classes": [
            {"name": name, "description": description, "count": labelled, "by_model": by_model}
            for (name, description), labelled, by_model in zip(task.classes.items(), counts, model_counts, strict=True)
        ],
        "target": task.target,
        "usable_only": task.usable_only,
        "photos": len(corpus.pool),
        "wanted": int(wanted.sum()),
        "seen": int((corpus.seen & wanted).sum()),
        "by_model": sum(model_counts),
        "accuracy": asdict(accuracy) if accuracy else None,
        "fields": field_names(corpus.pool.photos),
        "problems": list(session.problems.copy().values()),
    }
