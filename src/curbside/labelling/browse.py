"""Finding photos: by their fields and labels, by likeness, in words, or by doubt."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from curbside.errors import TaskError
from curbside.labelling.corpus import Corpus
from curbside.labelling.label_store import MODEL, SOURCES, Labels
from curbside.labelling.tasks import Task
from curbside.sources.photo_table import field_column

_MOST_VALUES = 300


@dataclass(frozen=True)
class Filters:
    """An empty one passes everything."""

    file_name: str = ""  # any part of it, with or without the folders before it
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


def found(corpus: Corpus, task: Task, filters: Filters) -> np.ndarray:
    """Rows by path or, in a search, the best first."""
    photos, label_store, labels = corpus.pool.photos, corpus.label_store, corpus.label_store.labels(task)
    passes = np.ones(len(photos), bool)
    if file_name := filters.file_name.strip():
        pattern = rf"(?im){pl.escape_regex(file_name)}[^/\\\n]*$"
        passes &= photos.select(pl.coalesce("all_paths", "path").str.contains(pattern)).to_series().to_numpy()
    if filters.field and (value := filters.value.strip()):
        cells = photos[field_column(photos, filters.field, "The filter")]
        passes &= cells.str.contains(f"(?i)^{pl.escape_regex(value)}$").fill_null(False).to_numpy()
    for name, wanted in (("usable", filters.verdict), ("view", filters.view)):
        if wanted:
            passes &= label_store.of_triage(name).are(wanted)
    if filters.split:
        passes &= corpus.splits.eq_missing(filters.split).to_numpy()
    if filters.source in SOURCES:
        passes &= labels.sources == SOURCES.index(filters.source)
    if filters.label:
        passes &= labels.are(filters.label)
    if filters.lowest > 0 or filters.highest < 1:
        confidence = confidences(corpus, task, labels)
        passes &= (confidence >= filters.lowest) & (confidence <= filters.highest)
    if filters.like:
        return _like(corpus, task, filters.like, passes)
    if filters.words.strip():
        return _described(corpus, filters.words, passes)
    return np.asarray(corpus.by_path[passes[corpus.by_path]])


def confidences(corpus: Corpus, task: Task, labels: Labels) -> np.ndarray:
    """That of a stored model label, or else of the current guess; NaN where there is neither."""
    learner = corpus.learner(task)
    live = np.where(learner.guesses[:, 0] >= 0, learner.confidences[:, 0], np.nan) if learner else np.float32(np.nan)
    stored = corpus.label_store.model_confidence("view" if task.is_triage else task.name)
    if task.is_triage:
        stored = np.where(labels.are(labels.classes[-1]), corpus.label_store.model_confidence("usable"), stored)
    return np.where(labels.sources == MODEL, stored, live)


def suspects(corpus: Corpus, task: Task) -> np.ndarray:
    """Labelled rows, the likeliest to be wrong first, without those that have been reviewed or changed since."""
    if (learner := corpus.learner(task)) is None:
        return np.empty(0, np.int64)
    labels = corpus.label_store.labels(task)
    standing = (
        labels.trusted & (labels.targets == learner.suspected_label) & ~corpus.label_store.answered_on(task, "review")
    )
    return np.asarray(learner.suspects[standing[learner.suspects]])


def common_values(corpus: Corpus, field: str) -> list[str]:
    """From a sample, since the pool's order is a random one."""
    cells = corpus.pool.photos[field_column(corpus.pool.photos, field, "The filter")].head(50_000).drop_nulls()
    return cells.value_counts(sort=True)[:_MOST_VALUES, 0].sort().to_list()


def _like(corpus: Corpus, task: Task, content: str, passes: np.ndarray) -> np.ndarray:
    row = corpus.pool.required_rows([content])
    if not corpus.embeddings:
        raise TaskError("Similar photos can be found once the backbone is ready. Try again in a moment.")
    index = corpus.similarity_index(task)
    index.compute(row)
    if not index.known[row[0]]:
        raise TaskError("That photo can no longer be read. Put it back, or add its new place.")
    return index.nearest(index[row][0], passes)


def _described(corpus: Corpus, words: str, passes: np.ndarray) -> np.ndarray:
    for backbone, index in corpus.embeddings:
        if read := backbone.reader():
            return index.nearest(read([f"a photo of {words.strip()}."])[0], passes)
    raise TaskError("Search in words needs a backbone that reads text, such as SigLIP, and none is ready.")
