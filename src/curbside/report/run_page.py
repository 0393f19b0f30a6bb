"""Assembles `report.html` for a run or an evaluation: the headline scores, and then the sections in order."""

from collections.abc import Callable

from curbside.evaluation.run_evaluation import RunEvaluation
from curbside.report import run_sections
from curbside.report.components import Section
from curbside.report.templating import render_template
from curbside.summary import describe_score_basis

# The page shows these sections from top to bottom. A function returns None if its section doesn't apply to the run.
SECTIONS: tuple[Callable[[RunEvaluation], Section | None], ...] = (
    run_sections.findings,
    run_sections.files,
    run_sections.split,
    run_sections.cross_validation,
    run_sections.training,
    run_sections.balancing,
    run_sections.added_samples,
    run_sections.ensemble,
    run_sections.classes,
    run_sections.confusion_matrix,
    run_sections.commonest_mistakes,
    run_sections.slices,
    run_sections.confidence,
    run_sections.confident_mistakes,
    run_sections.random_predictions,
    run_sections.layers,
)


def render_run_page(run: RunEvaluation, title: str) -> str:
    """Return the HTML of the run's report."""
    return render_template(
        "run_page.html",
        title=title,
        noun=run.noun,
        summary=run.summary,
        basis=describe_score_basis(run.summary.headline.measure, run.summary.left_out, run.noun),
        class_count=len(run.model.classes),
        sections=[section for build in SECTIONS if (section := build(run))],
    )
