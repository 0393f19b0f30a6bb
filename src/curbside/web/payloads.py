"""The JSON that describes photos and tasks to the labelling page."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import PurePath
from typing import Any

import numpy as np

from curbside.inference.triage_network import TriageOutput
from curbside.labelling.answers import NO_VERSION, label_versions
from curbside.labelling.corpus import Corpus
from curbside.labelling.jobs import Job
from curbside.labelling.label_store import MODEL, SOURCES
from curbside.labelling.session import LabellingSession
from curbside.labelling.tasks import UNUSABLE, Task
from curbside.models.triage_classes import BOX_TASK, REASON_TASK, USABILITY_CLASSES, VIEWS
from curbside.settings import DEFAULT_WORKSPACE
from curbside.sources.photo_table import BOX_COLUMNS, FIELD_PREFIX, field_names

Json = dict[str, Any]

PAGE_SIZE = 48
_MAX_FIELDS_SHOWN = 6


def describe_photos(corpus: Corpus, task: Task, rows: Sequence[int] | np.ndarray, blind: bool = False) -> list[Json]:
    """Describe each photo with its label, box, suggestions and fields.

    `stored_reason` is why a person found the photo unusable, and `reason` is what accepting "unusable" would save.
    With `blind`, held-out photos have no label or suggestion, since seeing one would bias the live accuracy.
    """
    rows = np.asarray(rows, np.int64)
    # Versions are read first. If a label changes meanwhile, an answer is then refused rather than wrongly accepted.
    versions, labels = label_versions(corpus, task, rows), corpus.label_store.labels(task, rows)
    drawn_boxes, learner = corpus.label_store.person_values(BOX_TASK, rows), corpus.learner(task)
    stored_reasons = corpus.label_store.person_values(REASON_TASK, rows)
    all_fields, descriptions = field_names(corpus.pool.photos), []
    for index, (row, photo) in enumerate(zip(rows, corpus.pool.photos[rows].iter_rows(named=True), strict=True)):
        is_blind, drawn_box = blind and bool(corpus.pool.held_out[row]), drawn_boxes[index]
        box, triage_reason = [photo[edge] for edge in BOX_COLUMNS] if photo["x1"] is not None else None, None
        if corpus.triage.computed[row]:
            triage = TriageOutput.from_outputs(corpus.triage[np.array([row])], {})
            box = box or (triage.boxes[0].tolist() if triage.shows_exterior[0] else None)
            triage_reason = USABILITY_CLASSES[1 + triage.logits["usable"][0, 1:].argmax()]
        suggestions = []
        if learner and not is_blind:
            ranked = zip(learner.suggestions.classes[row], learner.suggestions.confidences[row].tolist(), strict=True)
            suggestions = [{"label": labels.classes[target], "confidence": p} for target, p in ranked if target >= 0]
        fields = [(name, value[:60]) for name in all_fields if (value := photo[FIELD_PREFIX + name])]
        label = labels.classes[labels.targets[index]] if labels.sources[index] and not is_blind else None
        stored_reason = stored_reasons[index] if task.is_triage and label == UNUSABLE else None
        description = {
            "id": photo["content"],
            "name": "/".join(PurePath(photo["path"]).parts[-2:]),
            "size": [photo["width"], photo["height"]],
            "box": [float(edge) for edge in drawn_box.split()] if drawn_box else box,
            "box_version": drawn_box or NO_VERSION,
            "label": label,
            "source": SOURCES[labels.sources[index]],
            "version": versions[photo["content"]],
            "suggestions": suggestions,
            "stored_reason": stored_reason,
            "reason": None if is_blind else stored_reason or triage_reason,
            "blind": is_blind,
            "fields": fields[:_MAX_FIELDS_SHOWN],
        }
        descriptions.append(description)
    return descriptions


def describe_task(session: LabellingSession, task: Task) -> Json:
    """Describe a task's classes, settings and progress.

    `views` says whether it is one of triage's tasks. `wanted` counts the photos that it applies to, and `seen` those of
    them that have been embedded. `workspace` is null for the default workspace, whose commands need no `-w`.
    Every count is of the pool. `working_set` is null if that has every photo.
    """
    corpus = session.corpus
    labels, learner, in_scope = corpus.label_store.labels(task), corpus.learner(task), corpus.in_scope(task)
    counts = labels.class_counts(labels.trusted).tolist()
    model_counts = labels.class_counts(labels.sources == MODEL).tolist()
    accuracy = learner.accuracy() if learner else None
    return {
        "task": task.name,
        "tasks": session.task_names(),
        "workspace": None if session.catalog.root == DEFAULT_WORKSPACE.absolute() else str(session.catalog.root),
        "views": task.is_triage,
        "view_names": VIEWS,
        "reasons": USABILITY_CLASSES[1:],
        "classes": [
            {"name": name, "description": description, "count": count, "by_model": model_count}
            for (name, description), count, model_count in zip(task.classes.items(), counts, model_counts, strict=True)
        ],
        "target": task.target,
        "usable_only": task.usable_only,
        "photos": len(corpus.pool),
        "wanted": int(in_scope.sum()),
        "seen": int((corpus.embedded & in_scope).sum()),
        "by_model": sum(model_counts),
        "accuracy": asdict(accuracy) if accuracy else None,
        "fields": field_names(corpus.pool.photos),
        "problems": list(session.background_errors.copy().values()),
        "working_set": _describe_working_set(session, corpus) if corpus.is_working_set else None,
        "job": _describe_job(session.job) if session.job else None,
    }


def _describe_working_set(session: LabellingSession, corpus: Corpus) -> Json:
    """Give the workspace's `total` of photos, and say whether another working set is being loaded, and how far."""
    return {
        "total": corpus.inventory.photo_count if corpus.inventory else sum(session.catalog.source_sizes().values()),
        "is_first_sample": corpus.inventory is None,
        "is_loading": session.is_corpus_outdated(),
        "progress": session.loading.latest,
    }


def _describe_job(job: Job) -> Json:
    return {"number": job.number, "title": job.title, "progress": job.progress.latest, "outcome": job.outcome}
