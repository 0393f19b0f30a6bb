"""Reads a person's corrections to triage, refits triage to them, and overrides verdicts with them.

A table of corrections or labels has `task`, `content` (the hash of the photo's bytes) and `value`, the oldest first.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from curbside.errors import SourceError
from curbside.formatting import pluralise
from curbside.inference.feature_cache import FeatureCache
from curbside.inference.triage_network import TriageOutput, run_triage_network
from curbside.metrics import softmax
from curbside.models.model import LinearHead
from curbside.models.triage_classes import BOX_TASK, LABEL_SPELLINGS, REASON_TASK, TASKS, VIEWS
from curbside.names import match_field, normalise_name
from curbside.out_of_core.batches import iter_batches
from curbside.out_of_core.positions import sample_mask, select_rows, with_copied_text
from curbside.out_of_core.queries import collect_column
from curbside.sources.photo_table import BOX_COLUMNS, FIELD_PREFIX, IS_USED, field_names
from curbside.storage import fingerprint

if TYPE_CHECKING:
    from curbside.catalog.catalog import Catalog

_EDITED_CSV_PREFIX = "csv:"  # A label from an edited CSV has this and a hash of the file's path as its `screen`.
MAX_FITTED_PHOTOS = 20_000  # This bounds the memory of a refit, whose heads have only a thousand weights each.
_MAX_ANCHORS = 1000
_NEIGHBOURS_PER_MISTAKE = 8
_CORRECTION_WEIGHT = 10
_PENALTY = 0.1


def read_corrections(scanned: pl.LazyFrame, origin: str, catalog: "Catalog") -> pl.DataFrame:
    """Return the corrections in a table that has a `usable` or `view` field, such as an edited triage CSV.

    `scanned` is that table as a photo table, and `origin` is its name. In triage's own CSV only the edited cells count,
    and their corrections have a `screen` that identifies the file.
    """
    by_person, this_file = catalog.history(source="person"), _EDITED_CSV_PREFIX + fingerprint(origin)[:4]
    fields = field_names(scanned)
    columns = {task: FIELD_PREFIX + name for task in LABEL_SPELLINGS if (name := match_field(task, fields))}
    if not columns:
        raise SourceError(f"{origin} needs a column `usable` or `view` beside the paths.")
    corrections = []
    for task, column in columns.items():
        filled = scanned.filter(IS_USED, pl.col(column).is_not_null())
        spellings, texts = LABEL_SPELLINGS[task], filled.select(column).unique(maintain_order=True).collect()[column]
        canonical = {text: spellings.get(normalise_name(text)) for text in texts}
        if unknown := [text for text, value in canonical.items() if value is None]:
            choices = ", ".join(dict.fromkeys(spellings.values()))
            raise SourceError(f"{origin}: {task} can't be {unknown[0]!r}. Use {choices}.")
        label = [pl.col("path"), pl.lit(task).alias("task"), pl.col("content")]
        label.append(pl.col(column).replace(canonical).alias("value"))
        if original := match_field(f"original_{task}", fields):
            batches = iter_batches(filled.select(*label, verdict=FIELD_PREFIX + original))
        elif match_field("usable_confidence", fields):
            batches = (_with_stored_verdicts(batch, task, catalog) for batch in iter_batches(filled.select(label)))
        else:
            corrections.append(_agreed_values(filled.select(label).collect()))
            continue
        earlier_edits = by_person.filter(task=task).unique("content", keep="last").filter(screen=this_file)["content"]
        corrections.append(_agreed_values(_edited_rows(batches, earlier_edits)).with_columns(screen=pl.lit(this_file)))
    return pl.concat(corrections, how="diagonal")


def _with_stored_verdicts(labels: pl.DataFrame, task: str, catalog: "Catalog") -> pl.DataFrame:
    by_model = catalog.history_of(labels["content"]).filter(source="model")
    return labels.with_columns(verdict=latest_labels(by_model, task, labels["content"]))


def _edited_rows(batches: Iterable[pl.DataFrame], earlier_edits: pl.Series) -> pl.DataFrame:
    """Return the rows of triage's own file whose `value` a person has set. `earlier_edits` holds content hashes."""
    # An unchanged cell is the model's `verdict`, unless it takes back an edit to that file.
    changed = pl.col("value").ne_missing(pl.col("verdict"))
    is_edit = changed | pl.col("content").is_in(earlier_edits.implode())
    rows = pl.concat(with_copied_text(batch.filter(is_edit)) for batch in batches)
    # A photo may have several rows or exact copies, of which a person edits only one.
    return rows.filter(changed == changed.any().over("content")).drop("verdict")


def _agreed_values(labels: pl.DataFrame) -> pl.DataFrame:
    """Return one label for each `path`, or none if its rows disagree."""
    return labels.filter(pl.col("value").n_unique().over("path") == 1).unique("path", maintain_order=True).drop("path")


def edited_in_csv(history: pl.DataFrame) -> pl.Series:
    """Return the content hashes of photos whose current label is a cell that a person changed in triage's CSV."""
    current = history.filter(source="person").unique("content", keep="last")
    return current.filter(pl.col("screen").str.starts_with(_EDITED_CSV_PREFIX))["content"]


def latest_labels(labels: pl.DataFrame, task: str, contents: pl.Series) -> pl.Series:
    """Return the most recent value in a task for each content hash, or null where there is none."""
    current = labels.filter(task=task).unique("content", keep="last")
    return contents.to_frame().join(current, on="content", how="left", maintain_order="left")["value"]


def fit_correction_heads(
    photos: pl.LazyFrame, corrections: pl.DataFrame, feature_cache: FeatureCache
) -> dict[str, LinearHead]:
    """Fit a linear head for each task that has corrections among these photos.

    A head's output is added to the triage network's logits, so that photos like the corrected ones change too.
    """
    corrections = corrections.filter(pl.col("task").is_in(TASKS))
    if corrections.is_empty():
        return {}
    sample = _sample_for_fitting(photos.select("path", "content"), corrections["content"])
    by_task = {task: latest_labels(corrections, task, sample["content"]) for task in TASKS}
    by_task = {task: values for task, values in by_task.items() if values.count()}
    if not by_task:
        return {}
    is_corrected = pl.any_horizontal(values.is_not_null() for values in by_task.values())
    count = sample.filter(is_corrected)["content"].n_unique()
    feature_cache.progress.note(f"Triage is refitted to {pluralise(count, 'corrected photo')}.")
    output = run_triage_network(sample, {}, feature_cache)
    return {task: _fit_correction_head(output, task, values) for task, values in by_task.items()}


def _sample_for_fitting(photos: pl.LazyFrame, corrected_contents: pl.Series) -> pl.DataFrame:
    """Return up to `MAX_FITTED_PHOTOS` corrected photos, and as many others from which the anchors are chosen."""
    is_corrected = collect_column(photos, pl.col("content").is_in(corrected_contents.implode())).to_numpy()
    is_sampled = np.zeros(len(is_corrected), bool)
    for kind in (is_corrected, ~is_corrected):
        is_sampled[kind] = sample_mask(int(kind.sum()), MAX_FITTED_PHOTOS)
    return select_rows(photos, is_sampled).collect()


def _fit_correction_head(output: TriageOutput, task: str, corrections: pl.Series) -> LinearHead:
    """Fit one task's head. `corrections` has a value or a null for each row of `output`."""
    # These are imported here so that triage with no corrections starts without SciPy.
    from scipy.spatial.distance import cdist

    from curbside.training.linear_head import HeadRecipe, fit_head

    logits, embedding = output.logits[task], output.embedding
    corrected = corrections.is_not_null().arg_true().to_numpy()
    targets, values = logits.argmax(1), corrections.drop_nulls()
    if task == "usable":
        # Class 0 is usable. A photo that was corrected to unusable takes the network's likeliest reason.
        targets[corrected] = np.where((values == "yes").to_numpy(), 0, 1 + logits[corrected, 1:].argmax(1))
    else:
        targets[corrected] = values.replace_strict(VIEWS, range(len(VIEWS))).to_numpy()
    # Photos that the network is sure of are anchors: they keep its answers, so the head changes little elsewhere.
    anchors = np.flatnonzero((softmax(logits).max(1) > 0.9) & (output.shows_exterior | (task == "usable")))
    anchors = np.random.default_rng(0).permutation(np.setdiff1d(anchors, corrected))[:_MAX_ANCHORS]
    # The photos most like a corrected mistake are free to change, however sure of them the network is.
    mistakes = embedding[corrected[targets[corrected] != logits[corrected].argmax(1)]]
    near_mistakes = np.argsort(cdist(mistakes, embedding[anchors]), axis=1)[:, :_NEIGHBOURS_PER_MISTAKE]
    anchors = np.delete(anchors, near_mistakes.ravel())
    rows = np.concatenate([np.repeat(corrected, _CORRECTION_WEIGHT), anchors])
    initial_weights = np.zeros((embedding.shape[1], logits.shape[1]), np.float32)
    return fit_head(embedding[rows], targets[rows], HeadRecipe(initial_weights, _PENALTY, 0), offsets=logits[rows])


def apply_corrections(verdicts: pl.DataFrame, contents: pl.Series, corrections: pl.DataFrame) -> pl.DataFrame:
    """Override the verdicts with any corrected usability, reason, view and box. `contents` names each row's photo."""
    usable, view, reason, box = (
        pl.lit(latest_labels(corrections, task, contents)) for task in ("usable", "view", REASON_TASK, BOX_TASK)
    )
    edges = box.str.split(" ").cast(pl.List(pl.Float64)).list
    changed = (usable == "yes") != pl.col("usable")
    return verdicts.with_columns(
        *(pl.coalesce(edges.get(index), name).alias(name) for index, name in enumerate(BOX_COLUMNS)),
        usable=pl.coalesce(usable == "yes", "usable"),
        unusable_reason=pl.when((usable == "no") & reason.is_not_null())
        .then(reason)
        .when(changed)
        .then(pl.when(usable == "no").then(pl.lit("your correction")))
        .otherwise("unusable_reason"),
        usable_probability=pl.coalesce((usable == "yes").cast(pl.Float32), "usable_probability"),
        view=pl.coalesce(view, "view"),
        view_confidence=pl.when(view.is_not_null()).then(1).otherwise("view_confidence"),
    )
