"""The queries behind the Browse and Review screens: filters, similarity search, text search and suspect labels."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from curbside.errors import TaskError
from curbside.labelling.corpus import Corpus
from curbside.labelling.label_store import MODEL, SOURCES, Labels
from curbside.labelling.tasks import UNUSABLE, Task
from curbside.sources.photo_table import field_column

_MAX_FIELD_VALUES = 300


@dataclass(frozen=True)
class Filters:
    """The conditions of a search in Browse. A condition that is left at its default matches every photo.

    - `file_name` is any part of a file's name, with or without the folders before it.
    - `field` names a column of the user's table, which must equal `value`, ignoring case.
    - `verdict` and `view` are the labels in triage's tasks, and `split` is that of the latest run.
    - `label` and `source` are the label in the current task and where it came from.
    - `lowest` and `highest` bound the model's confidence.
    - `like` is the content hash of a photo to rank by similarity to, and `words` is a text to rank by.
    """

    file_name: str = ""
    field: str = ""
    value: str = ""
    verdict: str = ""
    view: str = ""
    split: str = ""
    source: str = ""
    label: str = ""
    lowest: float = 0
    highest: float = 1
    like: str = ""
    words: str = ""


def find_photos(corpus: Corpus, task: Task, filters: Filters) -> np.ndarray:
    """Return the rows that match the filters, best first in a similarity or text search and otherwise by path."""
    photos, labels = corpus.pool.photos, corpus.label_store.labels(task)
    matches = np.ones(len(photos), bool)
    if file_name := filters.file_name.strip():
        pattern = rf"(?im){pl.escape_regex(file_name)}[^/\\\n]*$"
        matches &= photos.select(pl.coalesce("all_paths", "path").str.contains(pattern)).to_series().to_numpy()
    if filters.field and (value := filters.value.strip()):
        cells = photos[field_column(photos, filters.field, "The filter")]
        matches &= cells.str.contains(f"(?i)^{pl.escape_regex(value)}$").fill_null(False).to_numpy()
    for task_name, class_name in (("usable", filters.verdict), ("view", filters.view)):
        if class_name:
            matches &= corpus.label_store.stored_labels(Task(task_name)).is_class(class_name)
    if filters.split:
        matches &= corpus.splits.eq_missing(filters.split).to_numpy()
    if filters.source in SOURCES:
        matches &= labels.sources == SOURCES.index(filters.source)
    if filters.label:
        matches &= labels.is_class(filters.label)
    if filters.lowest > 0 or filters.highest < 1:
        confidences = model_confidences(corpus, task, labels)
        matches &= (confidences >= filters.lowest) & (confidences <= filters.highest)
    if filters.like:
        return _search_by_photo(corpus, task, filters.like, matches)
    if filters.words.strip():
        return _search_by_text(corpus, filters.words, matches)
    return np.asarray(corpus.rows_by_path[matches[corpus.rows_by_path]])


def model_confidences(corpus: Corpus, task: Task, labels: Labels) -> np.ndarray:
    """Return for each photo the confidence of its stored model label, or else of its suggestion, or else NaN."""
    current = np.full(1, np.nan, np.float32)
    if learner := corpus.learner(task):
        current = np.where(learner.suggestions.available, learner.suggestions.confidences[:, 0], np.nan)
    stored = corpus.label_store.stored_confidences("view" if task.is_triage else task.name)
    if task.is_triage:
        stored = np.where(labels.is_class(UNUSABLE), corpus.label_store.stored_confidences("usable"), stored)
    return np.where(labels.sources == MODEL, stored, current)


def rows_to_review(corpus: Corpus, task: Task) -> np.ndarray:
    """Return labelled rows, the likeliest to be wrong first, except those reviewed or relabelled since the last fit."""
    if (learner := corpus.learner(task)) is None:
        return np.empty(0, np.int64)
    labels, reviewed = corpus.label_store.labels(task), corpus.label_store.answered_on(task, "review")
    pending = labels.trusted & (labels.targets == learner.labels.targets) & ~reviewed
    return np.asarray(learner.suspect_rows[pending[learner.suspect_rows]])


def common_values(corpus: Corpus, field: str) -> list[str]:
    """Return a field's commonest values, sorted. Only the first rows are counted, which are a random sample."""
    cells = corpus.pool.photos[field_column(corpus.pool.photos, field, "The filter")].head(50_000).drop_nulls()
    return cells.value_counts(sort=True)[:_MAX_FIELD_VALUES, 0].sort().to_list()


def _search_by_photo(corpus: Corpus, task: Task, content: str, mask: np.ndarray) -> np.ndarray:
    rows = corpus.pool.require_rows([content])
    if not corpus.embeddings:
        raise TaskError("Similar photos can be found once the backbone is ready. Try again in a moment.")
    index = corpus.similarity_index(task)
    index.compute(rows)
    if not index.computed[rows[0]]:
        raise TaskError("That photo can no longer be read. Put the file back, or add it from its new location.")
    return index.nearest(index[rows][0], mask)


def _search_by_text(corpus: Corpus, text: str, mask: np.ndarray) -> np.ndarray:
    for backbone, index in corpus.embeddings:
        if encode_text := backbone.text_encoder():
            return index.nearest(encode_text([f"a photo of {text.strip()}."])[0], mask)
    raise TaskError("Text search needs a backbone with a text encoder, such as SigLIP, and none is ready.")
