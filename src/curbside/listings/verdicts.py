"""Combines the triage network's output with a user's rules, boxes and corrections into each photo's final verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from curbside.datasets.grouping import Grouping
from curbside.datasets.groups import find_placeholders
from curbside.images.signature import sketch_luma, stack_signatures
from curbside.inference.feature_cache import FeatureCache
from curbside.inference.triage_network import run_triage_network
from curbside.listings import corrections, rules
from curbside.models.backbone import Backbone
from curbside.models.triage_classes import PLACEHOLDER
from curbside.parallel import chunked
from curbside.progress import Progress
from curbside.sources.photo_table import BOX_COLUMNS, IS_USED

_MIN_HIGHLIGHT = 60  # A photo is flagged as dark if the 95th percentile of its brightness is below this, out of 255.
_MIN_SIDE = 120  # A photo is flagged as tiny if a side has fewer pixels.
NO_VERDICTS = pl.DataFrame(
    schema=dict.fromkeys(["path", "url", "unusable_reason", "view", "flags"], pl.String)
    | dict.fromkeys([*BOX_COLUMNS, "usable_probability", "reason_confidence", "view_confidence"], pl.Float32)
    | {"usable": pl.Boolean, "duplicate_id": pl.Int64, "width": pl.Int64, "height": pl.Int64}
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
    files: pl.DataFrame,
    grouping: Grouping,
    by_person: pl.DataFrame,
    options: TriageOptions,
    backbone: Backbone,
    feature_cache: FeatureCache,
) -> pl.DataFrame:
    """Return the photos that aren't excluded, with the columns of `TriageOutput.verdicts` and `flags`.

    Placeholders and the user's rules override the network, and the corrections in `by_person` override everything. The
    box columns now hold the car's box, in place of any that the source gave.
    """
    photos = files.filter(IS_USED)
    refits = corrections.fit_correction_heads(photos.lazy(), by_person, feature_cache)
    verdicts = run_triage_network(photos, refits, feature_cache).verdicts()
    is_placeholder = find_placeholders(photos, grouping)
    verdicts = _reject(verdicts, is_placeholder.cast(pl.Float32).to_numpy(), PLACEHOLDER)
    if options.reject or options.reject_like:
        verdicts = _apply_rules(photos, verdicts, options, backbone, feature_cache)
    if options.boxes or options.detector:
        boxes = _user_boxes(photos, verdicts, options, feature_cache.progress)
        verdicts = verdicts.with_columns(
            pl.coalesce(pl.Series(edge).fill_nan(None), name).alias(name)
            for name, edge in zip(BOX_COLUMNS, boxes.T, strict=True)
        )
    verdicts = corrections.apply_corrections(verdicts, photos["content"], by_person)
    return photos.with_columns(verdicts).with_columns(flags=_flags(photos["signature"], is_placeholder))


def _flags(signatures: pl.Series, is_placeholder: pl.Series) -> pl.Expr:
    """Return an expression for each photo's flags, separated by spaces, which is null if it has none."""
    sketches = (sketch_luma(stack_signatures(batch.to_list())) for batch in chunked(signatures, 2**14))
    highlights = np.concatenate([np.quantile(batch, 0.95, axis=(1, 2)) for batch in sketches])
    conditions = {
        "placeholder": pl.lit(is_placeholder),
        "blurred": pl.col("blurred"),
        "dark": pl.lit(pl.Series(highlights < _MIN_HIGHLIGHT)),
        "tiny": pl.min_horizontal("width", "height") < _MIN_SIDE,
    }
    names = (pl.when(condition).then(pl.lit(name)) for name, condition in conditions.items())
    return pl.concat_str(names, separator=" ", ignore_nulls=True).replace("", None)


def _reject(verdicts: pl.DataFrame, probability: np.ndarray, reason: str) -> pl.DataFrame:
    """Mark as unusable, for the given reason, each photo whose probability is over a half."""
    chance = pl.lit(pl.Series(probability, dtype=pl.Float32))
    if_rejected = pl.when(chance > 0.5)
    return verdicts.with_columns(
        usable=pl.col("usable") & (chance <= 0.5),
        unusable_reason=if_rejected.then(pl.lit(reason)).otherwise("unusable_reason"),
        reason_confidence=if_rejected.then(chance).otherwise("reason_confidence"),
        usable_probability=if_rejected.then(1 - chance).otherwise("usable_probability"),
    )


def _apply_rules(
    photos: pl.DataFrame,
    verdicts: pl.DataFrame,
    options: TriageOptions,
    backbone: Backbone,
    feature_cache: FeatureCache,
) -> pl.DataFrame:
    """Reject the photos that match one of the user's rules.

    The backbone is twenty times slower than triage, so it sees only the photos that are still usable.
    """
    usable_rows = verdicts["usable"].arg_true().to_numpy()
    if not len(usable_rows):
        return verdicts
    embeddings = feature_cache.outputs(photos[usable_rows], backbone.network)
    matches = {rule: rules.matches_words(embeddings, rule, backbone) for rule in options.reject}
    for name, examples in options.reject_like.items():
        matches[name] = rules.matches_examples(embeddings, feature_cache.outputs(examples, backbone.network))
    for reason, chances in matches.items():
        probability = np.zeros(len(photos))
        probability[usable_rows] = chances
        verdicts = _reject(verdicts, probability, reason)
    return verdicts


def _user_boxes(photos: pl.DataFrame, verdicts: pl.DataFrame, options: TriageOptions, progress: Progress) -> np.ndarray:
    """Return [photo, 4] boxes from the user's files or else from their detector, with NaN where neither gives one."""
    from curbside.listings.box_files import read_boxes

    boxes = read_boxes(options.boxes, photos) if options.boxes else np.full((len(photos), 4), np.nan)
    if options.detector:
        from curbside.listings.detector import Detector
        from curbside.models.hub import download_model

        detector = Detector(download_model(options.detector, "--detector", progress), options.device)
        # The detector sees only photos of a car's exterior, because detectors call a steering wheel a car.
        rows = np.flatnonzero(verdicts["view"].is_not_null().to_numpy() & np.isnan(boxes[:, 0]))
        for done, row in enumerate(rows.tolist(), 1):
            boxes[row] = detector.find_main_car(photos["path"][row])[:4]
            progress.advance("Detecting", done, len(rows))
    return boxes


def verdicts_as_labels(judged: pl.DataFrame) -> pl.DataFrame:
    """Return the verdicts as labels for the tasks `usable` and `view`: `task`, `content`, `value` and `confidence`."""
    table = verdicts_as_table(judged)
    return pl.concat(
        table.select(task=pl.lit(task), content=judged["content"], value=task, confidence=f"{task}_confidence")
        for task in ("usable", "view")
    )


def verdicts_as_table(judged: pl.DataFrame) -> pl.DataFrame:
    """Return the result of `decide_verdicts` in the columns of `triage --csv`, with boxes in pixels."""
    first_duplicate = pl.col("path").first().over("duplicate_id")
    usable = pl.when("usable").then(pl.lit("yes")).otherwise(pl.lit("no"))
    return judged.select(
        "path",
        usable.alias("usable"),
        pl.col("unusable_reason").alias("reason"),
        "view",
        *(
            (pl.col(name) * pl.col(side)).round().cast(pl.Int64)
            for name, side in zip(BOX_COLUMNS, ["width", "height"] * 2, strict=True)
        ),
        duplicate_of=pl.when(first_duplicate != pl.col("path")).then(first_duplicate),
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
