"""The queries behind the Browse and Review screens: filters, similarity search, text search and suspect labels."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from curbside.catalog.catalog import Catalog
from curbside.errors import TaskError
from curbside.formatting import pluralise
from curbside.labelling.batches import iter_corpora
from curbside.labelling.content_keys import content_keys
from curbside.labelling.corpus import Corpus
from curbside.labelling.label_store import MODEL, SOURCES, Labels
from curbside.labelling.tasks import UNUSABLE, Task
from curbside.progress import Progress
from curbside.sources.photo_table import field_column

_MAX_FIELD_VALUES = 300
_MAX_RANKED_RESULTS = 1500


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

    @property
    def is_ranked(self) -> bool:
        """Whether the matches are ranked by their similarity to a photo or a text."""
        return bool(self.like or self.words.strip())

    @property
    def bounds_confidence(self) -> bool:
        """Whether the search depends on the model's confidence."""
        return self.lowest > 0 or self.highest < 1


def find_photos(corpus: Corpus, task: Task, filters: Filters) -> np.ndarray:
    """Return the rows that match the filters, best first in a similarity or text search and otherwise by path."""
    matches = _match_photos(corpus, task, filters)
    if filters.is_ranked:
        block, query = _query_vector(corpus, task, filters)
        return corpus.embeddings[block][1].nearest(query, matches)
    return np.asarray(corpus.rows_by_path[matches[corpus.rows_by_path]])


def search_workspace(
    catalog: Catalog, corpus: Corpus, task: Task, filters: Filters, limit: int, progress: Progress
) -> tuple[list[int], str]:
    """Search all of a large workspace. Return the content keys of the results, and a sentence that describes them.

    A ranked search returns the best of the photos that have been embedded. Any other stops at `limit` matches.
    """
    ranking, learner = _query_vector(corpus, task, filters) if filters.is_ranked else None, corpus.learner(task)

    def keep(photos: pl.DataFrame) -> np.ndarray:
        matches = _match_table(photos, filters)
        return matches & corpus.has_stored_embeddings(photos) if ranking else matches

    found, match_count, unscored_count = pl.DataFrame(schema={"key": pl.UInt64, "score": pl.Float32}), 0, 0
    for part in iter_corpora(catalog, corpus, progress, "Searching", keep):
        if ranking or filters.bounds_confidence:
            part.load_embeddings([backbone for backbone, _ in corpus.embeddings])
        if learner and filters.bounds_confidence:
            part.adopt(task, learner)
        if filters.bounds_confidence:
            confidences = model_confidences(part, task, part.label_store.labels(task))
            meets_other_conditions = _match_photos(part, task, replace(filters, lowest=0, highest=1))
            unscored_count += int(np.isnan(confidences[meets_other_conditions]).sum())
        rows = np.flatnonzero(_match_photos(part, task, filters))
        match_count += len(rows)
        scores = part.embeddings[ranking[0]][1][rows] @ ranking[1] if ranking else np.zeros(len(rows))
        found = pl.concat(
            [found, pl.DataFrame([content_keys(part.pool.photos)[rows], scores], found.schema, orient="col")]
        )
        if ranking:
            found = found.top_k(_MAX_RANKED_RESULTS, by="score")
        elif match_count > limit:
            return found["key"][:limit].to_list(), f"Over {limit:,} photos match, and the search stopped at that many."
    total = pluralise(corpus.require_inventory().photo_count, "photo")
    if ranking:
        summary = f"Of {total}, the search ranked the {match_count:,} that match and that the model has processed."
        return found["key"].to_list(), summary
    summary = f"The search went through all {total}, and found {match_count:,}."
    if unscored_count:
        summary += f" It left out {pluralise(unscored_count, 'photo')} that the model has given no confidence yet."
    return found["key"].to_list(), summary


def _match_table(photos: pl.DataFrame, filters: Filters) -> np.ndarray:
    """Return the mask of the photos that meet the conditions on file names and fields."""
    matches = np.ones(len(photos), bool)
    if file_name := filters.file_name.strip():
        pattern = rf"(?im){pl.escape_regex(file_name)}[^/\\\n]*$"
        matches &= photos.select(pl.coalesce("all_paths", "path").str.contains(pattern)).to_series().to_numpy()
    if filters.field and (value := filters.value.strip()):
        cells = photos[field_column(photos, filters.field, "The filter")]
        matches &= cells.str.contains(f"(?i)^{pl.escape_regex(value)}$").fill_null(False).to_numpy()
    return matches


def _match_photos(corpus: Corpus, task: Task, filters: Filters) -> np.ndarray:
    """Return the mask of the photos that meet every condition."""
    matches, labels = _match_table(corpus.pool.photos, filters), corpus.label_store.labels(task)
    for task_name, class_name in (("usable", filters.verdict), ("view", filters.view)):
        if class_name:
            matches &= corpus.label_store.stored_labels(Task(task_name)).is_class(class_name)
    if filters.split:
        matches &= corpus.splits.eq_missing(filters.split).to_numpy()
    if filters.source in SOURCES:
        matches &= labels.sources == SOURCES.index(filters.source)
    if filters.label:
        matches &= labels.is_class(filters.label)
    if filters.bounds_confidence:
        confidences = model_confidences(corpus, task, labels)
        matches &= (confidences >= filters.lowest) & (confidences <= filters.highest)
    return matches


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


def _query_vector(corpus: Corpus, task: Task, filters: Filters) -> tuple[int, np.ndarray]:
    """Return the index of a backbone in `corpus.embeddings`, and its embedding of the photo or text to rank by."""
    if not filters.like:
        for block, (backbone, _) in enumerate(corpus.embeddings):
            if encode_text := backbone.text_encoder():
                return block, encode_text([f"a photo of {filters.words.strip()}."])[0]
        raise TaskError("Text search needs a backbone with a text encoder, such as SigLIP, and none is ready.")
    rows = corpus.pool.require_rows([filters.like])
    if not corpus.embeddings:
        raise TaskError("Similar photos can be found once the backbone is ready. Try again in a moment.")
    _, index = corpus.embeddings[block := corpus.similarity_block(task)]
    index.compute(rows)
    if not index.computed[rows[0]]:
        raise TaskError("That photo can no longer be read. Put the file back, or add it from its new location.")
    return block, index[rows][0]
