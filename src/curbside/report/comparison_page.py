"""Builds the page, the table and the summary that `compare` gives."""

from collections.abc import Mapping, Sequence

import polars as pl

from curbside.evaluation.comparison import BETTER, TIED, WORSE, ComparedModel
from curbside.evaluation.scoring import Evaluation
from curbside.formatting import abbreviate_list, format_duration, pluralise
from curbside.metrics import Measure, Score
from curbside.report.components import Section, render_page
from curbside.report.glossary import score_terms
from curbside.report.plots import plot_score_against_cost
from curbside.sources.objects import sample_noun

_MAX_MODELS_NAMED = 4
# Each study's two models are described in the order in which the study trains them.
_STUDY_VARIANTS = {
    "crop": ("cropping each photo to its subject", "using the whole photo"),
    "architecture": ("the convolutional network (CNN)", "the vision transformer (ViT)"),
    "views": ("one model for all views", "a model for each view"),
}
_COST_LABELS = {
    "training_seconds": "training time, seconds (less is better)",
    "megabytes": "size, MB (less is better)",
    "photos_per_second": "photos a second (more is better)",
}


def render_comparison_page(
    models: Sequence[ComparedModel],
    table: pl.DataFrame,
    study: str | None,
    basis: str,
    matrices: Mapping[str, Evaluation],
) -> str:
    """Return the HTML of the comparison page.

    `table` comes from `comparison_table`, and `basis` from `describe_score_basis`. `matrices` maps a heading to each
    evaluation whose confusion matrix is to be drawn.
    """
    measure = models[0].test.scores.measure
    sections = [_ranking_section(table, measure), _cost_section(table, measure)]
    if matrices:
        names = models[0].model.display_names
        text = f"Each heading gives the test {measure}, with its 95% interval."
        if study == "crop":
            text += " Both models are tested twice: on photos cropped to their subject, and on whole photos."
        titled = [(f"{heading}: {test.scores.accuracy}", test.scores, names) for heading, test in matrices.items()]
        sections.append(Section("Confusion matrices", text, matrices=titled))
    answer, details = comparison_summary(models, table, study, basis)
    return render_page(f"The {study} study" if study else "Comparison", answer, sections, details)


def comparison_rows(table: pl.DataFrame) -> list[list[str]]:
    """Format a `comparison_table` as a header and rows of text, for the page and the terminal."""
    rows = [["Model", "Validation", "Test", "Against the first", "p", "Verdict", "Training", "MB", "Photos/s"]]
    for rank, row in enumerate(table.iter_rows(named=True), 1):
        validation = "–" if row["validation"] is None else f"{row['validation']:.2%}"
        against_first = ["", "", ""]
        if row["p"] is not None:
            value, low, high = (100 * row[column] for column in ("difference", "difference_low", "difference_high"))
            against_first = [f"{value:+.2f} ({low:+.2f} to {high:+.2f})", f"{max(row['p'], 0.001):.3f}", row["verdict"]]
        seconds, megabytes, speed = (row[column] for column in _COST_LABELS)
        costs = [format_duration(seconds), f"{megabytes:,.1f}", f"{speed:,.0f}"]
        rows.append([f"{rank}. {row['model']}", validation, f"{row['test']:.2%}", *against_first, *costs])
    return rows


def comparison_summary(
    models: Sequence[ComparedModel], table: pl.DataFrame, study: str | None, basis: str
) -> tuple[str, str]:
    """Return two texts: which model is better, if the data can tell, and the scores that this rests on."""
    scores = models[0].test.scores
    results = [f"{test:.1%} for {name}" for name, test in table.select("model", "test").iter_rows()]
    listed = abbreviate_list(results, _MAX_MODELS_NAMED)
    noun = sample_noun(models[0].test.photos)
    details = f"On the same {pluralise(scores.accuracy.n, noun)}, {scores.measure} is {listed}. {basis}"
    if study is None or len(models) > 2:
        return describe_winner(table), details
    descriptions = dict(zip((entry.name for entry in models), _STUDY_VARIANTS[study], strict=True))
    table = table.with_columns(pl.col("model").replace(descriptions))
    first, second = table["model"]
    answers = {
        TIED: f"The data can't tell {first} apart from {second}: their difference on the test set may be chance.",
        WORSE: f"On the test set, {first} is clearly better than {second}.",
        BETTER: describe_winner(table),
    }
    return answers[table["verdict"][1]], details


def describe_winner(table: pl.DataFrame) -> str:
    """Say which model in a `comparison_table` is best. It names one only if that one clearly beats all the others."""
    first = table["model"][0]
    names = (table.filter(verdict=verdict)["model"].to_list() for verdict in (TIED, WORSE, BETTER))
    tied, worse, better = (abbreviate_list(models, _MAX_MODELS_NAMED) for models in names)
    if not worse and not better:
        return f"The data can't tell these {len(table)} models apart: their differences on the test set may be chance."
    if better:
        position = "is listed first" if table["validation"].is_null().all() else "comes first on validation"
        return f"The data names no single winner: {first} {position}, but the test set clearly favours {better}."
    if tied:
        return f"The data can't tell {first} apart from {tied}. It is clearly better than {worse}."
    return f"{first} is the best: on the test set it is clearly better than {worse}."


def _ranking_section(table: pl.DataFrame, measure: Measure) -> Section:
    text = "The models are ranked on validation photos, so that the test photos play no part in the choice."
    if table["validation"].is_null().all():
        text = "The models are listed as they were given, because they share no validation photos."
    terms = {
        **score_terms(measure),
        "Validation": f"This is the {measure} on the photos that were held out of training to choose settings.",
        "Test": f"This is the {measure} on photos that were used only for this score.",
        "Against the first": f"This is the model's test {measure} minus the first model's, in percentage points, with "
        "its 95% interval.",
        "p": "This is the chance of so large a difference between equally good models. It comes from a paired test "
        "that keeps photos of one thing together, and is corrected for the number of models. It covers the choice of "
        "test photos, but not the variation between two runs of the same training.",
        "Verdict": "A difference is clear if p is under 0.05. “No clear difference” is a tie: these photos can't "
        "show which model is better.",
        "Training": "This is the time that training took, without any work that an earlier run had cached.",
        "MB": "This is the size of the model's folder, in megabytes.",
        "Photos/s": "The model classified this many photos a second, on the computer that ran the comparison.",
    }
    return Section("Ranking", text, table=comparison_rows(table), terms=terms)


def _cost_section(table: pl.DataFrame, measure: Measure) -> Section:
    scores = [Score(value, low, high, 0) for value, low, high in table.select("test", "test_low", "test_high").rows()]
    return Section(
        f"{measure.capitalize()} against cost",
        "Each blue point is a model, numbered by its place in the ranking. Its grey line is the 95% interval. Points "
        "that coincide or lie close together share one label, which lists them from left to right.",
        plots=[
            # A logarithmic axis can't show a cost of zero.
            plot_score_against_cost(f"Test {measure}", label, table[column].clip(0.01).to_list(), scores)
            for column, label in _COST_LABELS.items()
        ],
    )
