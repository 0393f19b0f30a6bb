"""From the network's reading of a pile to its final verdicts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from curbside.datasets.groups import Grouping, find_placeholders
from curbside.images.signature import brightness, stack_signatures
from curbside.inference.feature_cache import FeatureCache
from curbside.inference.triage_network import run_triage_network
from curbside.listings import corrections, rules
from curbside.models.backbone import Backbone
from curbside.models.triage_classes import PLACEHOLDER
from curbside.parallel import chunked
from curbside.progress import Progress
from curbside.sources.photo_table import BOX_COLUMNS, IS_USED

_DARKEST = 60  # of 255, for the brightest twentieth of the photo
_SMALLEST_SIDE = 120
NO_VERDICTS = pl.DataFrame(
    schema=dict.fromkeys(["path", "url", "why", "view", "flags"], pl.String)
    | dict.fromkeys([*BOX_COLUMNS, "usable_probability", "why_confidence", "view_confidence"], pl.Float32)
    | {"usable": pl.Boolean, "picture": pl.Int64, "width": pl.Int64, "height": pl.Int64}
)


@dataclass(frozen=True)
class TriageOptions:
    """What a user may add to the shipped model's judgement."""

    reject: Sequence[str] = ()
    reject_like: Mapping[str, pl.DataFrame] = field(default_factory=dict)  # scanned examples, by the reason's name
    boxes: Path | None = None
    detector: str | None = None


def decide_verdicts(
    files: pl.DataFrame,
    grouping: Grouping,
    by_person: pl.DataFrame,
    wishes: TriageOptions,
    backbone: Backbone,
    feature_cache: FeatureCache,
) -> pl.DataFrame:
    """The used photos, with their verdicts and `flags`. Their box is now the car's."""
    photos = files.filter(IS_USED)
    refits = corrections.fit_correction_heads(photos, by_person, feature_cache)
    verdicts = run_triage_network(photos, refits, feature_cache).verdicts()
    recurs = find_placeholders(photos, grouping)
    verdicts = _rejecting(verdicts, recurs.cast(pl.Float32).to_numpy(), PLACEHOLDER)
    if wishes.reject or wishes.reject_like:
        verdicts = _with_rules(photos, verdicts, wishes, backbone, feature_cache)
    if wishes.boxes or wishes.detector:
        own = _own_boxes(photos, verdicts, wishes, feature_cache.progress)
        verdicts = verdicts.with_columns(
            pl.coalesce(pl.Series(edge).fill_nan(None), name).alias(name)
            for name, edge in zip(BOX_COLUMNS, own.T, strict=True)
        )
    verdicts = corrections.apply_corrections(verdicts, photos["content"], by_person)
    dark = np.concatenate(
        [
            np.quantile(brightness(stack_signatures(some.to_list())), 0.95, axis=(1, 2)) < _DARKEST
            for some in chunked(photos["signature"], 2**14)
        ]
    )
    flags = {
        "placeholder": pl.lit(recurs),
        "blurred": pl.col("blurred"),
        "dark": pl.lit(pl.Series(dark)),
        "tiny": pl.min_horizontal("width", "height") < _SMALLEST_SIDE,
    }
    flagged = pl.concat_str(
        (pl.when(holds).then(pl.lit(name)) for name, holds in flags.items()), separator=" ", ignore_nulls=True
    )
    return photos.with_columns(verdicts).with_columns(flags=flagged.replace("", None))


def _rejecting(verdicts: pl.DataFrame, probability: np.ndarray, reason: str) -> pl.DataFrame:
    chance = pl.lit(pl.Series(probability, dtype=pl.Float32))
    rejected = pl.when(chance > 0.5)
    return verdicts.with_columns(
        usable=pl.col("usable") & (chance <= 0.5),
        why=rejected.then(pl.lit(reason)).otherwise("why"),
        why_confidence=rejected.then(chance).otherwise("why_confidence"),
        usable_probability=rejected.then(1 - chance).otherwise("usable_probability"),
    )


def _with_rules(
    photos: pl.DataFrame,
    verdicts: pl.DataFrame,
    wishes: TriageOptions,
    backbone: Backbone,
    feature_cache: FeatureCache,
) -> pl.DataFrame:
    """The backbone is twenty times slower than triage, so it sees only the photos that are still usable."""
    if not len(standing := verdicts["usable"].arg_true().to_numpy()):
        return verdicts
    features = feature_cache.outputs(photos[standing], backbone.network)
    matches = {rule: rules.matches_words(features, rule, backbone) for rule in wishes.reject}
    for name, examples in wishes.reject_like.items():
        matches[name] = rules.matches_examples(features, feature_cache.outputs(examples, backbone.network))
    for reason, chances in matches.items():
        probability = np.zeros(len(photos))
        probability[standing] = chances
        verdicts = _rejecting(verdicts, probability, reason)
    return verdicts


def _own_boxes(photos: pl.DataFrame, verdicts: pl.DataFrame, wishes: TriageOptions, progress: Progress) -> np.ndarray:
    from curbside.listings.box_files import read_boxes

    boxes = read_boxes(wishes.boxes, photos) if wishes.boxes else np.full((len(photos), 4), np.nan)
    if wishes.detector:
        from curbside.listings.detector import Detector
        from curbside.models.hub import download_model

        detector = Detector(download_model(wishes.detector, "--detector", progress))
        # Only where a car's outside is seen: a detector calls a steering wheel a car.
        wanted = np.flatnonzero(verdicts["view"].is_not_null().to_numpy() & np.isnan(boxes[:, 0]))
        for done, (row, found) in enumerate(
            zip(wanted, detector.main_cars(photos["path"][wanted].to_list()), strict=True)
        ):
            boxes[row] = found[:4]
            progress.advance("Detecting", done + 1, len(wanted))
    return boxes


def verdicts_as_labels(judged: pl.DataFrame) -> pl.DataFrame:
    """The verdicts as labels for the tasks `usable` and `view`."""
    table = verdicts_as_table(judged)
    return pl.concat(
        table.select(task=pl.lit(task), content=judged["content"], value=task, confidence=f"{task}_confidence")
        for task in ("usable", "view")
    )


def verdicts_as_table(judged: pl.DataFrame) -> pl.DataFrame:
    """The columns of `triage --csv`."""
    first = pl.col("path").first().over("picture")
    usable = pl.when("usable").then(pl.lit("yes")).otherwise(pl.lit("no"))
    return judged.select(
        "path",
        usable.alias("usable"),
        pl.col("why").alias("reason"),
        "view",
        *(
            (pl.col(name) * pl.col(side)).round().cast(pl.Int64)
            for name, side in zip(BOX_COLUMNS, ["width", "height"] * 2, strict=True)
        ),
        duplicate_of=pl.when(first != pl.col("path")).then(first),
        error=pl.lit(None, pl.String),
        usable_confidence=pl.max_horizontal("usable_probability", 1 - pl.col("usable_probability")),
        reason_confidence=pl.when(~pl.col("usable")).then("why_confidence"),
        view_confidence="view_confidence",
        flags="flags",
        url="url",
        usable_probability="usable_probability",
        original_usable=usable,
        original_view="view",
    )
