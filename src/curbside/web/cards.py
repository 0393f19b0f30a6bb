"""Photos and tasks as the labelling page is told of them."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import PurePath
from typing import Any

import numpy as np

from curbside.ingest.source import BOX, FIELD, field_names
from curbside.labelling.bench import Bench
from curbside.labelling.desk import Desk
from curbside.labelling.ledger import MODEL, SOURCES
from curbside.labelling.tasks import Task
from curbside.triage.network import Reading
from curbside.triage.vocabulary import BOX_TASK, KINDS

_FIELDS_SHOWN = 6


def cards(bench: Bench, task: Task, rows: Sequence[int], asking: bool = False) -> list[dict[str, Any]]:
    """When `asking`, a photo that is kept apart comes without a suggestion, which would sway the answer."""
    labels, lesson, shown = bench.ledger.labels(task), bench.lesson(task), []
    drawn_boxes = bench.ledger.by_person(BOX_TASK, rows)
    for row, photo, drawn in zip(rows, bench.pool.photos[list(rows)].iter_rows(named=True), drawn_boxes, strict=True):
        box, reason = [photo[edge] for edge in BOX] if photo["x1"] is not None else None, None
        if bench.triage.known[row]:
            reading = Reading.of(bench.triage[np.array([row])], {})
            box = box or (reading.boxes[0].tolist() if reading.outside_seen[0] else None)
            reason = KINDS[1 + reading.logits["usable"][0, 1:].argmax()]
        blind = asking and bool(bench.pool.kept_apart[row])
        guesses = zip(lesson.guesses[row], lesson.confidences[row], strict=True) if lesson and not blind else ()
        fields = [
            (name.removeprefix(FIELD), value[:60]) for name, value in photo.items() if name.startswith(FIELD) and value
        ]
        shown.append(
            {
                "id": photo["content"],
                "name": "/".join(PurePath(photo["path"]).parts[-2:]),
                "size": [photo["width"], photo["height"]],
                "box": [float(edge) for edge in drawn.split()] if drawn else box,
                "label": labels.classes[labels.targets[row]] if labels.sources[row] and not blind else None,
                "source": SOURCES[labels.sources[row]],
                "suggestions": [
                    {"label": labels.classes[at], "confidence": float(sure)} for at, sure in guesses if at >= 0
                ],
                "reason": None if blind else reason,
                "blind": blind,
                "fields": fields[:_FIELDS_SHOWN],
            }
        )
    return shown


def state(desk: Desk, task: Task) -> dict[str, Any]:
    bench = desk.bench
    labels, lesson, wanted = bench.ledger.labels(task), bench.lesson(task), bench.wanted(task)
    counts = np.bincount(labels.targets[labels.trusted], minlength=len(labels.classes)).tolist()
    accuracy = lesson.accuracy() if lesson else None
    return {
        "task": task.name,
        "tasks": desk.task_names(),
        "views": task.is_triage,
        "reasons": KINDS[1:],
        "classes": [
            {"name": name, "description": description, "count": labelled}
            for (name, description), labelled in zip(task.classes.items(), counts, strict=True)
        ],
        "target": task.target,
        "usable_only": task.usable_only,
        "photos": len(bench.pool),
        "wanted": int(wanted.sum()),
        "seen": int((bench.seen & wanted).sum()),
        "by_model": int((labels.sources == MODEL).sum()),
        "accuracy": asdict(accuracy) if accuracy else None,
        "fields": field_names(bench.pool.photos),
        "problems": list(desk.problems.copy().values()),
    }
