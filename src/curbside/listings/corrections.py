"""A person's corrections: reading them, fitting the network's answers to them, and letting them win."""

import numpy as np
import polars as pl

from curbside.errors import SourceError
from curbside.formatting import pluralise
from curbside.inference.feature_cache import FeatureCache
from curbside.inference.triage_network import TriageOutput, run_triage_network
from curbside.metrics import softmax
from curbside.models.model import LinearHead
from curbside.models.triage_classes import BOX_TASK, REASON_TASK, SPELLINGS, TASKS, VIEWS
from curbside.names import match_field, normalise_name
from curbside.sources.photo_table import BOX_COLUMNS, FIELD_PREFIX, IS_USED, field_names
from curbside.storage import fingerprint

_FROM_EDITED_CSV = "csv:"  # in a label's `screen`, before a short hash of the file's path
_ANCHORS = 1000
_NEIGHBOURS_FREED = 8
_CORRECTION_WEIGHT = 10
_PENALTY = 0.1


def read_corrections(scanned: pl.DataFrame, origin: str, history: pl.DataFrame) -> pl.DataFrame:
    """`task`, `content`, `value` and `screen` from a table with `usable` or `view`, such as an edited triage CSV."""
    by_model, by_person = (history.filter(source=source) for source in ("model", "person"))
    this_file = _FROM_EDITED_CSV + fingerprint(origin)[:4]
    fields = field_names(scanned)
    columns = {task: FIELD_PREFIX + name for task in SPELLINGS if (name := match_field(task, fields))}
    if not columns:
        raise SourceError(f"{origin} needs a column `usable` or `view` beside the paths.")
    parts = []
    for task, column in columns.items():
        given = scanned.filter(IS_USED, pl.col(column).is_not_null())
        values = {
            typed: SPELLINGS[task].get(normalise_name(typed)) for typed in given[column].unique(maintain_order=True)
        }
        if wrong := [typed for typed, value in values.items() if value is None]:
            raise SourceError(
                f"{origin}: {task} can't be {wrong[0]!r}. Use {', '.join(dict.fromkeys(SPELLINGS[task].values()))}."
            )
        labels = given.select(task=pl.lit(task), content="content", value=pl.col(column).replace(values))
        if original := match_field(f"original_{task}", fields):
            verdicts = given[FIELD_PREFIX + original]
        elif match_field("usable_confidence", fields):
            verdicts = latest(by_model, task, given["content"])
        else:
            parts.append(labels)
            continue
        # In triage's own file, an unchanged cell is the model's verdict, unless it takes back an edit to that file.
        standing = by_person.filter(task=task).unique("content", keep="last").filter(screen=this_file)["content"]
        edited = labels["value"].ne_missing(verdicts) | labels["content"].is_in(standing.implode())
        parts.append(labels.filter(edited).with_columns(screen=pl.lit(this_file)))
    return pl.concat(parts, how="diagonal")


def edited_in_csv(history: pl.DataFrame) -> pl.Series:
    """The contents whose current label in this history is a cell that a person changed in triage's CSV."""
    current = history.filter(source="person").unique("content", keep="last")
    return current.filter(pl.col("screen").str.starts_with(_FROM_EDITED_CSV))["content"]


def latest(labels: pl.DataFrame, task: str, contents: pl.Series) -> pl.Series:
    """The current label of each content, or null."""
    own = labels.filter(task=task).unique("content", keep="last")
    return contents.to_frame().join(own, on="content", how="left", maintain_order="left")["value"]


def fit_correction_heads(
    photos: pl.DataFrame, corrections: pl.DataFrame, feature_cache: FeatureCache
) -> dict[str, LinearHead]:
    """For each corrected task, a change to its logits that follows the corrections among these photos."""
    given = {task: values for task in TASKS if (values := latest(corrections, task, photos["content"])).count()}
    if not given:
        return {}
    corrected_photos = photos.filter(pl.any_horizontal(values.is_not_null() for values in given.values()))[
        "content"
    ].n_unique()
    feature_cache.progress.note(f"Triage is refitted to {pluralise(corrected_photos, 'corrected photo')}.")
    reading = run_triage_network(photos, {}, feature_cache)
    return {task: _refitted(reading, task, values) for task, values in given.items()}


def _refitted(reading: TriageOutput, task: str, given: pl.Series) -> LinearHead:
    # Here, so that triage with no corrections starts without SciPy.
    from scipy.spatial.distance import cdist

    from curbside.training.linear_head import HeadRecipe, fit_head

    logits, embedding, corrected = reading.logits[task], reading.embedding, given.is_not_null().arg_true().to_numpy()
    targets, values = logits.argmax(1), given.drop_nulls()
    if task == "usable":
        targets[corrected] = np.where((values == "yes").to_numpy(), 0, 1 + logits[corrected, 1:].argmax(1))
    else:
        targets[corrected] = values.replace_strict(VIEWS, range(len(VIEWS))).to_numpy()
    # Photos that the network is sure of hold the rest in place; those it doubts are free to follow.
    sure = np.flatnonzero((softmax(logits).max(1) > 0.9) & (reading.outside_seen | (task == "usable")))
    sure = np.random.default_rng(0).permutation(np.setdiff1d(sure, corrected))[:_ANCHORS]
    # So are those most like a photo that it got wrong, however sure it is of them.
    changed = embedding[corrected[targets[corrected] != logits[corrected].argmax(1)]]
    sure = np.delete(sure, np.argsort(cdist(changed, embedding[sure]), axis=1)[:, :_NEIGHBOURS_FREED].ravel())
    rows = np.concatenate([np.repeat(corrected, _CORRECTION_WEIGHT), sure])
    start = np.zeros((embedding.shape[1], logits.shape[1]), np.float32)
    return fit_head(embedding[rows], targets[rows], HeadRecipe(start, _PENALTY, 0), offsets=logits[rows])


def apply_corrections(verdicts: pl.DataFrame, contents: pl.Series, corrections: pl.DataFrame) -> pl.DataFrame:
    usable, view, reason, box = (
        pl.lit(latest(corrections, task, contents)) for task in ("usable", "view", REASON_TASK, BOX_TASK)
    )
    edges = box.str.split(" ").cast(pl.List(pl.Float64)).list
    changed = (usable == "yes") != pl.col("usable")
    return verdicts.with_columns(
        *(pl.coalesce(edges.get(at), name).alias(name) for at, name in enumerate(BOX_COLUMNS)),
        usable=pl.coalesce(usable == "yes", "usable"),
        why=pl.when((usable == "no") & reason.is_not_null())
        .then(reason)
        .when(changed)
        .then(pl.when(usable == "no").then(pl.lit("your correction")))
        .otherwise("why"),
        usable_probability=pl.coalesce((usable == "yes").cast(pl.Float32), "usable_probability"),
        view=pl.coalesce(view, "view"),
        view_confidence=pl.when(view.is_not_null()).then(1).otherwise("view_confidence"),
    )
