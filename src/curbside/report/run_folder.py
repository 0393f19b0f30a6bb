"""Writes the report folder of a run: `report.html` for people, and a JSON file and two CSV files for programs."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from curbside.evaluation.exclusions import count_removed_by_triage
from curbside.evaluation.run_evaluation import RunEvaluation
from curbside.evaluation.scoring import Evaluation
from curbside.out_of_core.queries import count_values
from curbside.report.file_lists import write_file_lists
from curbside.report.run_page import render_run_page

REPORT_FILE_NAME = "report.html"


def write_run_report(run: RunEvaluation, name: str, folder: Path) -> None:
    """Create `folder`, and write `report.html`, `metrics.json`, `split.csv` and `files.csv` in it."""
    folder.mkdir()
    (folder / REPORT_FILE_NAME).write_text(render_run_page(run, name), encoding="utf-8")
    (folder / "metrics.json").write_text(json.dumps(_metrics_json(run), indent=2, ensure_ascii=False), encoding="utf-8")
    write_file_lists(run.dataset.files, folder)


def _metrics_json(run: RunEvaluation) -> dict[str, Any]:
    """Return the content of `metrics.json`. Users' programs read it, so its keys must stay as they are."""
    classes = run.dataset.classes
    test_basis = {"cross_validated": run.cross_validated, "left_out": run.summary.left_out}
    metrics: dict[str, Any] = {
        "test": _scores_json(run.test, classes) | test_basis,
        "test_usable": _scores_json(run.usable, classes) if run.usable else None,
        "test_by_group": _scores_json(run.by_group, classes) if run.by_group else None,
        "removed_by_triage": count_removed_by_triage(run.dataset),
        "folds": _scores_json(run.folds, classes) if run.folds else None,
        "curve": [asdict(point) for point in run.trained.curve] if run.trained else None,
        "files": dict(sorted(count_values(run.dataset.files, "status").items())),
        "slices": [asdict(row) for row in run.slices],
        "thresholds": [asdict(row) for row in run.thresholds],
        "by_members": [asdict(score) for score in run.ensemble_curve],
        "sample": run.noun,
        "groups_from": run.dataset.grouping,
        "findings": [asdict(finding) for finding in run.findings],
    }
    if run.test.scores.measure == "agreement":
        metrics |= {key: [_relabel_as_agreement(row) for row in metrics[key] or []] for key in ("curve", "slices")}
    return metrics


def _scores_json(evaluation: Evaluation, classes: list[str]) -> dict[str, Any]:
    """Return one evaluation's entry in `metrics.json`."""
    scores = evaluation.scores
    overall = {"accuracy": scores.accuracy, "balanced_accuracy": scores.balanced_accuracy, "top5": scores.top5}
    values = {key: score.value for key, score in overall.items()}
    intervals = {key: [score.low, score.high] for key, score in overall.items()}
    if scores.measure == "agreement":
        values, intervals = _relabel_as_agreement(values), _relabel_as_agreement(intervals)
    return {
        "measure": scores.measure,
        **values,
        "n": scores.accuracy.n,
        "groups": scores.groups,
        "intervals": intervals,
        "calibration_error": scores.calibration_error,
        "classes": dict(zip(classes, map(asdict, scores.per_class), strict=True)),
        "confusion": [[classes[label], classes[prediction], count] for label, prediction, count in scores.confusion],
    }


def _relabel_as_agreement(figures: dict[str, Any]) -> dict[str, Any]:
    """Move each value from its `accuracy` key to an `agreement` key, so that no program takes it for an accuracy.

    The `accuracy` keys stay, with None.
    """
    keys = [key for key in figures if "accuracy" in key]
    return figures | dict.fromkeys(keys) | {key.replace("accuracy", "agreement"): figures[key] for key in keys}
