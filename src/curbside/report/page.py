"""The report: one HTML file that needs no network and runs no script."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from curbside.evaluation.findings import conflicting_copies, removed_by_triage
from curbside.evaluation.outcome import RunEvaluation
from curbside.metrics import top_k_classes
from curbside.report.experiments import balancing_section, layers_section, members_section, plan_section
from curbside.report.plots import learning_curve
from curbside.report.sheet import thumbnail
from curbside.report.templating import template
from curbside.report.trust import confidence_section, slices_section
from curbside.sources.photo_table import IS_USED
from curbside.storage import relative_to
from curbside.summary import describe_score_basis

_PICTURES = 12
_FILES_LISTED = 200


@dataclass(frozen=True)
class _Card:
    path: str
    picture: str | None
    true_class: int
    likeliest: list[tuple[int, float]]


def render(outcome: RunEvaluation, name: str) -> str:
    dataset, test, trained = outcome.dataset, outcome.headline, outcome.trained
    photos = dataset.photos()
    sides = photos.group_by("split").agg(photos=pl.len(), groups=pl.col("unit").n_unique())
    conflicts = _with_short_paths(conflicting_copies(dataset, outcome.settings)).head(_FILES_LISTED)
    mistakes = [cell for cell in test.scores.confusion if cell[0] != cell[1]]
    return template("report.html").render(
        title=name,
        outcome=outcome,
        dataset=dataset,
        names=outcome.model.display_names,
        scores=test.scores,
        sides={side: (size, units) for side, size, units in sides.iter_rows()},
        class_sizes={(label, side): size for label, side, size in photos.group_by("label", "split").len().iter_rows()},
        largest_class=photos["label"].value_counts()["count"].max(),
        removed=removed_by_triage(dataset),
        fates=_fates(dataset.files),
        conflicts=[part.select("path", "label").rows() for part in conflicts.partition_by("picture")],
        summary=outcome.summary,
        basis=describe_score_basis(test.scores.measure, outcome.summary.left_out),
        curves=[
            learning_curve(trained.curve, plotted, title, trained.step_name)
            for plotted, title in (("accuracy", test.scores.measure), ("loss", "loss"))
            if trained
        ],
        confusions=sorted(mistakes, key=lambda cell: -cell[2])[:10],
        folds=_fold_scores(outcome),
        of_training=[
            *([balancing_section(dataset.plan), plan_section(dataset)] if dataset.plan else []),
            *([members_section(outcome.by_members, test.scores.measure)] if outcome.by_members else []),
        ],
        of_trust=[*([slices_section(outcome)] if outcome.slices else []), confidence_section(outcome)],
        of_network=[layers_section(trained.layers)] if trained and trained.layers else [],
        mistakes=_cards(outcome, _worst_mistakes(outcome)),
        samples=_cards(outcome, np.random.default_rng(0).permutation(len(test.photos))[:_PICTURES].tolist()),
    )


def _with_short_paths(files: pl.DataFrame) -> pl.DataFrame:
    return files.with_columns(relative_to(Path.cwd(), pl.col("path")))


def _fates(files: pl.DataFrame) -> list[tuple[str, str, int, list[str]]]:
    """Status, reason, count and the first files, for those that weren't used."""
    reason, detail = (pl.col("reason").str.splitn(": ", 2).struct[part] for part in (0, 1))
    listed = pl.concat_str("path", "(" + detail + ")", separator=" ", ignore_nulls=True)
    unused = _with_short_paths(files.filter(~IS_USED))
    fates = unused.group_by("status", reason.alias("kind")).agg(pl.len(), listed.head(_FILES_LISTED))
    return fates.sort("status", "len", "kind", descending=[False, True, False]).rows()


def _fold_scores(outcome: RunEvaluation) -> list[tuple[str, int, float]]:
    if not (folds := outcome.folds):
        return []
    marked = folds.photos.select("fold", right=pl.Series(folds.probabilities.argmax(1) == folds.targets))
    return marked.group_by("fold", maintain_order=True).agg(pl.len(), pl.col("right").mean()).rows()


def _worst_mistakes(outcome: RunEvaluation) -> list[int]:
    """The surest wrong answers, with no more than two of one confusion so that one track can't fill the page."""
    test = outcome.headline
    answers = pl.DataFrame(
        {"true": test.targets, "guess": test.probabilities.argmax(1), "confidence": test.probabilities.max(1)}
    )
    wrong = answers.with_row_index().filter(pl.col("true") != pl.col("guess")).sort("confidence", descending=True)
    repeat = pl.int_range(pl.len()).over("true", "guess") >= 2
    return wrong.sort(repeat, maintain_order=True)["index"].head(_PICTURES).to_list()


def _cards(outcome: RunEvaluation, rows: list[int]) -> list[_Card]:
    test = outcome.headline
    shown = _with_short_paths(test.photos[rows])["path"]
    return [
        _Card(
            path,
            thumbnail(test.photos["path"][row]),
            test.targets[row],
            [(at, test.probabilities[row, at]) for at in likeliest],
        )
        for row, path, likeliest in zip(rows, shown, top_k_classes(test.probabilities[rows], 5), strict=True)
    ]
