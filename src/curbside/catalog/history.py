"""Calculations on rows of the label history."""

import polars as pl

LABEL_KEY = ["task", "content", "source"]  # The latest row with these three in common is the one that counts.
_CONFIDENCE_TOLERANCE = 1e-4  # Exported tables round a confidence to four decimals.


def latest_labels(history: pl.DataFrame) -> pl.DataFrame:
    """Return the last row for each task, photo and source in a history that is ordered from oldest to newest."""
    return history.unique(LABEL_KEY, keep="last", maintain_order=True)


def label_changes(labels: pl.DataFrame, history: pl.DataFrame) -> pl.DataFrame:
    """Return the labels that differ from the latest in `history`, with `previous_value` and `previous_confidence`.

    Confidences are compared only if `labels` has that column.
    """
    stored = latest_labels(history).select(*LABEL_KEY, "id", previous_value="value", previous_confidence="confidence")
    compared = latest_labels(labels).join(stored, on=LABEL_KEY, how="left", maintain_order="left")
    changed = pl.col("id").is_null() | pl.col("value").ne_missing(pl.col("previous_value"))
    if "confidence" in labels.columns:
        new, old = (pl.col(name).cast(pl.Float64).fill_nan(None) for name in ("confidence", "previous_confidence"))
        changed |= ((new - old).abs() > _CONFIDENCE_TOLERANCE).fill_null(new.is_null() != old.is_null())
    return compared.filter(changed).drop("id")
