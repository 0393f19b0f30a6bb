"""Combines the triage network's output with a user's rules, boxes and corrections into each photo's final verdict."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from curbside.datasets.grouping import Grouping
from curbside.datasets.groups import find_placeholders
from curbside.images.signature import sketch_luma, stack_signatures
from curbside.inference.feature_cache import FeatureCache
from curbside.inference.triage_network import TriageOutput, triage_network
from curbside.listings import corrections, rules
from curbside.models.backbone import Backbone
from curbside.models.model import LinearHead
from curbside.models.triage_classes import PLACEHOLDER
from curbside.out_of_core.batches import Table, iter_batches, iter_with_progress, spill, with_row_ranges
from curbside.out_of_core.positions import attach_columns, gather_lazily, indices_at, take_rows
from curbside.out_of_core.queries import collect_column, count_rows
from curbside.parallel import chunked
from curbside.sources.photo_table import BOX_COLUMNS, column_types

_MIN_HIGHLIGHT = 60  # A photo is flagged as dark if the 95th percentile of its brightness is below this, out of 255.
_MIN_SIDE = 120  # A photo is flagged as tiny if a side has fewer pixels.
_PHOTO_COLUMNS = ["path", "url", "content", "width", "height", "duplicate_id"]
_USER_BOX_COLUMNS = [f"user_{name}" for name in BOX_COLUMNS]
_USER_BOX_NAMES = dict(zip(BOX_COLUMNS, _USER_BOX_COLUMNS, strict=True))
NO_VERDICTS = pl.LazyFrame(
    schema=column_types([*_PHOTO_COLUMNS, "usable", "unusable_reason", "view", *BOX_COLUMNS])
    | dict.fromkeys(["usable_probability", "reason_confidence", "view_confidence"], pl.Float32)
    | {"flags": pl.String, "duplicate_of": pl.String, "copies": pl.UInt32}
)


@dataclass(frozen=True)
class TriageOptions:
    """A user's additions to the triage network: rules in words or by example, and boxes from files or a detector."""

    reject: Sequence[str] = ()
    # Each reason has a table of scanned examples.
    reject_like: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    boxes: Path | None = None
    detector: str | None = None
    device: str = "auto"  # The `--device` of the detector, which runs on this machine even with a cluster.


def decide_verdicts(
    photos: pl.LazyFrame,
    grouping: Grouping,
    by_person: pl.DataFrame,
    options: TriageOptions,
    backbone: Backbone,
    feature_cache: FeatureCache,
) -> pl.LazyFrame:
    """Return a row with the columns of `NO_VERDICTS` for each of the used, scanned photos, in their order.

    Placeholders and the user's rules override the network, and the corrections in `by_person` override everything. The
    box columns hold the car's box. `copies` is the number of other photos that have the same `duplicate_id`.
    """
    refits = corrections.fit_correction_heads(photos, by_person, feature_cache)
    verdicts = spill(_network_verdicts(photos, grouping, refits, feature_cache), feature_cache.folder)
    if options.reject or options.reject_like:
        verdicts = _apply_rules(verdicts, options, backbone, feature_cache)
    if options.boxes:
        from curbside.listings.box_files import read_boxes

        verdicts = attach_columns(verdicts, read_boxes(options.boxes, verdicts).rename(_USER_BOX_NAMES))
    if options.detector:
        verdicts = _with_detected_boxes(verdicts, options, feature_cache)
    if options.boxes or options.detector:
        verdicts = verdicts.with_columns(
            pl.coalesce(given, name).alias(name) for name, given in _USER_BOX_NAMES.items()
        )
    batches = iter_with_progress(_with_duplicates(verdicts), feature_cache.progress, "Applying corrections")
    corrected = (corrections.apply_corrections(batch, batch["content"], by_person) for batch in batches)
    return spill((batch.select(NO_VERDICTS.collect_schema().names()) for batch in corrected), feature_cache.folder)


def _network_verdicts(
    photos: pl.LazyFrame, grouping: Grouping, refits: Mapping[str, LinearHead], feature_cache: FeatureCache
) -> Iterator[pl.DataFrame]:
    """Yield batches of the photos with the network's verdicts and their flags. Placeholders are rejected."""
    is_placeholder = find_placeholders(photos, grouping)
    outputs = feature_cache.lazy_outputs(photos, triage_network(feature_cache.device))
    inputs = photos.select(*_PHOTO_COLUMNS, "signature")
    for batch, rows in with_row_ranges(iter_with_progress(inputs, feature_cache.progress, "Judging photos")):
        verdicts = TriageOutput.from_outputs(outputs[rows], refits).verdicts()
        verdicts = _reject(verdicts, pl.lit(is_placeholder[rows].cast(pl.Float32)), PLACEHOLDER)
        flags = _flags(batch["signature"], is_placeholder[rows])
        yield batch.select(_PHOTO_COLUMNS).with_columns(verdicts).with_columns(flags=flags)


def _flags(signatures: pl.Series, is_placeholder: pl.Series) -> pl.Expr:
    """Return an expression for each photo's flags, separated by spaces, which is null if it has none."""
    sketches = (sketch_luma(stack_signatures(batch.to_list())) for batch in chunked(signatures, 2**12))
    highlights = np.concatenate([np.quantile(batch, 0.95, axis=(1, 2)) for batch in sketches])
    conditions = {
        "placeholder": pl.lit(is_placeholder),
        "blurred": pl.col("blurred"),
        "dark": pl.lit(pl.Series(highlights < _MIN_HIGHLIGHT)),
        "tiny": pl.min_horizontal("width", "height") < _MIN_SIDE,
    }
    names = (pl.when(condition).then(pl.lit(name)) for name, condition in conditions.items())
    return pl.concat_str(names, separator=" ", ignore_nulls=True).replace("", None)


def _reject(verdicts: Table, chance: pl.Expr, reason: str) -> Table:
    """Mark as unusable, for the given reason, each photo whose `chance` of matching it is over a half."""
    if_rejected = pl.when(chance > 0.5)
    return verdicts.with_columns(
        usable=pl.col("usable") & (chance <= 0.5),
        unusable_reason=if_rejected.then(pl.lit(reason)).otherwise("unusable_reason"),
        reason_confidence=if_rejected.then(chance).otherwise("reason_confidence"),
        usable_probability=if_rejected.then(1 - chance).otherwise("usable_probability"),
    )


def _apply_rules(
    verdicts: pl.LazyFrame, options: TriageOptions, backbone: Backbone, feature_cache: FeatureCache
) -> pl.LazyFrame:
    """Reject the photos that match one of the user's rules.

    The backbone is twenty times slower than triage, so it sees only the photos that are still usable.
    """
    is_usable, progress = collect_column(verdicts, "usable").to_numpy(), feature_cache.progress
    if not is_usable.any():
        return verdicts
    embeddings = feature_cache.lazy_outputs(verdicts.filter("usable"), backbone.network)
    matches = {rule: rules.matches_words(embeddings, rule, backbone, progress) for rule in options.reject}
    for name, examples in options.reject_like.items():
        matches[name] = rules.matches_examples(embeddings, feature_cache.outputs(examples, backbone.network), progress)
    for reason, chances in matches.items():
        probability = np.zeros(len(is_usable), np.float32)
        probability[is_usable] = chances
        verdicts = _reject(attach_columns(verdicts, pl.DataFrame({"chance": probability})), pl.col("chance"), reason)
    return verdicts


def _with_detected_boxes(verdicts: pl.LazyFrame, options: TriageOptions, feature_cache: FeatureCache) -> pl.LazyFrame:
    """Fill the user's box columns from their detector, wherever their files gave no box."""
    from curbside.listings.detector import Detector
    from curbside.models.hub import download_model

    progress = feature_cache.progress
    detector = Detector(download_model(str(options.detector), "--detector", progress), options.device)
    # The detector sees only photos of a car's exterior, because detectors call a steering wheel a car.
    needs_box = pl.col("view").is_not_null() & (pl.col(_USER_BOX_COLUMNS[0]).is_null() if options.boxes else True)
    total, counter = count_rows(verdicts.filter(needs_box)), itertools.count(1)

    def detect(batch: pl.DataFrame) -> pl.DataFrame:
        boxes = batch[_USER_BOX_COLUMNS].to_numpy(writable=True) if options.boxes else np.full((len(batch), 4), np.nan)
        rows = batch.select(needs_box).to_series().arg_true()
        for row, found in zip(rows, detector.find_main_cars(batch["path"][rows]), strict=True):
            boxes[row] = found[:4]
            progress.advance("Detecting", next(counter), total)
        return batch.with_columns(pl.DataFrame(boxes, _USER_BOX_COLUMNS, orient="row").fill_nan(None))

    return spill(map(detect, iter_batches(verdicts)), feature_cache.folder)


def _with_duplicates(photos: pl.LazyFrame) -> pl.LazyFrame:
    """Add `copies`, and `duplicate_of`, which is the path of the first photo with the same id if that is another."""
    ids = collect_column(photos, "duplicate_id").to_numpy()
    repeated = np.flatnonzero(np.bincount(ids)[ids] > 1)
    _, firsts, pictures, sizes = np.unique(ids[repeated], return_index=True, return_inverse=True, return_counts=True)
    originals = take_rows(photos.select("path"), pl.Series(repeated[firsts])).to_series().rechunk()
    columns = pl.DataFrame(
        {
            "copies": indices_at(repeated, sizes[pictures] - 1, len(ids)).fill_null(0),
            "original": indices_at(np.delete(repeated, firsts), np.delete(pictures, firsts), len(ids)),
        }
    )
    return attach_columns(photos, columns).with_columns(duplicate_of=gather_lazily(originals, "original"))


def verdicts_as_labels(judged: pl.LazyFrame) -> pl.LazyFrame:
    """Return the verdicts as labels for the tasks `usable` and `view`: `task`, `content`, `value` and `confidence`."""
    table = verdicts_as_table(judged, "content")
    return pl.concat(
        table.select(task=pl.lit(task), content="content", value=task, confidence=f"{task}_confidence")
        for task in ("usable", "view")
    )


def verdicts_as_table(judged: pl.LazyFrame, key: str = "path") -> pl.LazyFrame:
    """Return the result of `decide_verdicts` in the columns of `triage --csv`, with `key` first and boxes in pixels."""
    usable = pl.when("usable").then(pl.lit("yes")).otherwise(pl.lit("no"))
    return judged.select(
        key,
        usable.alias("usable"),
        pl.col("unusable_reason").alias("reason"),
        "view",
        *(
            (pl.col(name) * pl.col(side)).round().cast(pl.Int64)
            for name, side in zip(BOX_COLUMNS, ["width", "height"] * 2, strict=True)
        ),
        duplicate_of="duplicate_of",
        error=pl.lit(None, pl.String),
        usable_confidence=pl.max_horizontal("usable_probability", 1 - pl.col("usable_probability")),
        reason_confidence=pl.when(~pl.col("usable")).then("reason_confidence"),
        view_confidence="view_confidence",
        flags="flags",
        url="url",
        usable_probability="usable_probability",
        original_usable=usable,
        original_view="view",
    )
