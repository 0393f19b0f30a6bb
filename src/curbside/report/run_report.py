"""A report's folder: the page for people, and its figures and lists for programs."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import polars as pl

from curbside.datasets.model_labels import label_source_column
from curbside.evaluation.findings import removed_by_triage
from curbside.evaluation.outcome import RunEvaluation
from curbside.evaluation.scoring import Evaluation
from curbside.report.page import render
from curbside.sources.photo_table import IS_USED
from curbside.storage import escape_for_spreadsheets

PAGE = "report.html"


def write_report(outcome: RunEvaluation, name: str, folder: Path) -> None:
    folder.mkdir()
    (folder / PAGE).write_text(render(outcome, name), encoding="utf-8")
    (folder / "metrics.json").write_text(json.dumps(_metrics(outcome), indent=2, ensure_ascii=False), encoding="utf-8")
    files = outcome.dataset.files.sort("path", maintain_order=True)
    split = files.filter(IS_USED).select(
        "path", "split", "label", pl.col("unit").alias("group"), "fold", *label_source_column(files)
    )
    escape_for_spreadsheets(split).write_csv(folder / "split.csv")
    original = pl.col("path").first().over("picture")
    copy_of = pl.when(pl.col("picture").is_not_null() & (original != pl.col("path"))).then(original)
    fates = files.select(
        "path",
        "status",
        pl.when(~IS_USED).then("reason"),
        "label",
        "split",
        copy_of.alias("duplicate_of"),
        *label_source_column(files),
    )
    escape_for_spreadsheets(fates).write_csv(folder / "files.csv")


def _metrics(outcome: RunEvaluation) -> dict[str, Any]:
    classes, files = outcome.dataset.classes, outcome.dataset.files
    metrics: dict[str, Any] = {
        "test": _figures(outcome.test, classes)
        | {"cross_validated": outcome.cross_validated, "left_out": outcome.summary.left_out},
        "test_usable": _figures(outcome.usable, classes) if outcome.usable else None,
        "test_by_group": _figures(outcome.by_group, classes) if outcome.by_group else None,
        "removed_by_triage": removed_by_triage(outcome.dataset),
        "folds": _figures(outcome.folds, classes) if outcome.folds else None,
        "curve": [asdict(point) for point in outcome.trained.curve] if outcome.trained else None,
        "files": dict(files["status"].value_counts().sort("status").iter_rows()),
        "slices": [asdict(own) for own in outcome.slices],
        "thresholds": [asdict(own) for own in outcome.thresholds],
        "by_members": [asdict(own) for own in outcome.by_members],
        "groups_from": outcome.dataset.grouping,
        "findings": [asdict(finding) for finding in outcome.findings],
    }
    if outcome.test.scores.measure == "agreement":
        metrics |= {name: [_as_agreement(row) for row in metrics[name] or []] for name in ("curve", "slices")}
    return metrics


def _as_agreement(figures: dict[str, Any]) -> dict[str, Any]:
    """Move each figure to a key that says `agreement`, so that no program takes it for an accuracy."""
    moved = {key: value for key, value in figures.items() if "accuracy" in key}
    return (
        figures | dict.fromkeys(moved) | {key.replace("accuracy", "agreement"): value for key, value in moved.items()}
    )


def _figures(evaluation: Evaluation, classes: list[str]) -> dict[str, Any]:
    scores = evaluation.scores
    headline = {"accuracy": scores.accuracy, "balanced_accuracy": scores.balanced_accuracy, "top5": scores.top5}
    named = _as_agreement if scores.measure == "agreement" else dict
    return {
        "measure": scores.measure,
        **named({name: score.value for name, score in headline.items()}),
        "n": scores.accuracy.n,
        "groups": scores.groups,
        "intervals": named({name: [score.low, score.high] for name, score in headline.items()}),
        "calibration_error": scores.calibration_error,
        "classes": {name: asdict(own) for name, own in zip(classes, scores.per_class, strict=True)},
        "confusion": [[classes[true], classes[guess], times] for true, guess, times in scores.confusion],
    }
