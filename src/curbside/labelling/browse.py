"""Finding photos: by their fields and labels, by likeness, in words, or by doubt."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from curbside.errors import TaskError
from curbside.ingest.source import field_column
from curbside.labelling.bench import Bench
from curbside.labelling.ledger import MODEL, SOURCES, Labels
from curbside.labelling.tasks import Task

_MOST_VALUES = 300


@dataclass(frozen=True)
class Filters:
    """An empty one passes everything."""

    field: str = ""
    value: str = ""
    verdict: str = ""
    view: str = ""
    split: str = ""
    source: str = ""
    label: str = ""
    lowest: float = 0
    highest: float = 1
    like: str = ""  # a photo's content
    words: str = ""


def found(bench: Bench, task: Task, filters: Filters) -> np.ndarray:
    """Rows by path or, in a search, the best first."""
    photos, ledger, labels = bench.pool.photos, bench.ledger, bench.ledger.labels(task)
    passes = np.ones(len(photos), bool)
    if filters.field and (value := filters.value.strip()):
        cells = photos[field_column(photos, filters.field, "The filter")]
        passes &= cells.str.contains(f"(?i)^{pl.escape_regex(value)}$").fill_null(False).to_numpy()
    for name, wanted in (("usable", filters.verdict), ("view", filters.view)):
        if wanted:
            passes &= ledger.of_triage(name).are(wanted)
    if filters.split:
        passes &= bench.splits.eq_missing(filters.split).to_numpy()
    if filters.source in SOURCES:
        passes &= labels.sources == SOURCES.index(filters.source)
    if filters.label:
        passes &= labels.are(filters.label)
    if filters.lowest > 0 or filters.highest < 1:
        confidence = confidences(bench, task, labels)
        passes &= (confidence >= filters.lowest) & (confidence <= filters.highest)
    if filters.like:
        return _like(bench, task, filters.like, passes)
    if filters.words.strip():
        return _described(bench, filters.words, passes)
    return np.asarray(bench.by_path[passes[bench.by_path]])


def confidences(bench: Bench, task: Task, labels: Labels) -> np.ndarray:
    """That of a stored model label, or else of the current guess; NaN where there is neither."""
    lesson = bench.lesson(task)
    live = np.where(lesson.guesses[:, 0] >= 0, lesson.confidences[:, 0], np.nan) if lesson else np.float32(np.nan)
    stored = bench.ledger.model_confidence("view" if task.is_triage else task.name)
    if task.is_triage:
        stored = np.where(labels.are(labels.classes[-1]), bench.ledger.model_confidence("usable"), stored)
    return np.where(labels.sources == MODEL, stored, live)


def suspects(bench: Bench, task: Task) -> np.ndarray:
    """Labelled rows, the likeliest to be wrong first, without those that have been reviewed or changed since."""
    if (lesson := bench.lesson(task)) is None:
        return np.empty(0, np.int64)
    labels = bench.ledger.labels(task)
    standing = labels.trusted & (labels.targets == lesson.suspected_label) & ~bench.ledger.answered_on(task, "review")
    return np.asarray(lesson.suspects[standing[lesson.suspects]])


def common_values(bench: Bench, field: str) -> list[str]:
    """From a sample, since the pool's order is a random one."""
    cells = bench.pool.photos[field_column(bench.pool.photos, field, "The filter")].head(50_000).drop_nulls()
    return cells.value_counts(sort=True)[:_MOST_VALUES, 0].sort().to_list()


def _like(bench: Bench, task: Task, content: str, passes: np.ndarray) -> np.ndarray:
    row = bench.pool.rows_of(pl.Series([content]))
    if row[0] < 0:
        raise TaskError("That photo is no longer in the workspace.")
    if not bench.eyes:
        raise TaskError("Similar photos can be found once the backbone is ready. Try again in a moment.")
    looks = bench.telling_looks(task)
    looks.compute(row)
    if not looks.known[row[0]]:
        raise TaskError("That photo can no longer be read. Put it back, or add its new place.")
    return looks.nearest(looks[row][0], passes)


def _described(bench: Bench, words: str, passes: np.ndarray) -> np.ndarray:
    for backbone, looks in bench.eyes:
        if read := backbone.reader():
            return looks.nearest(read([f"a photo of {words.strip()}."])[0], passes)
    raise TaskError("Search in words needs a backbone that reads text, such as SigLIP, and none is ready.")
