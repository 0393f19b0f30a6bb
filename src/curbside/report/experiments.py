"""The sections and pages about comparisons, ensembles and balancing."""

from collections.abc import Mapping, Sequence

import polars as pl

from curbside.datasets.balancing import BalancingPlan
from curbside.datasets.dataset import Dataset
from curbside.evaluation.comparison import ComparedModel
from curbside.evaluation.scoring import Evaluation
from curbside.formatting import abbreviate_list, format_duration, pluralise
from curbside.images.framing import crop_keeping_aspect
from curbside.inference.feature_cache import crop_boxes
from curbside.metrics import Measure, Score
from curbside.report import plots
from curbside.report.glossary import score_terms
from curbside.report.sheet import Section, Strip, picture, sheet

_CELLS_LISTED = 1000
_ORIGINALS, _VARIANTS, _SHOWN_SIDE = 8, 6, 200
# In the order in which each study trains its two models.
_STUDY_SIDES = {
    "crop": ("cropping each photo to its subject", "using the whole photo"),
    "architecture": ("the convolutional network (CNN)", "the vision transformer (ViT)"),
    "views": ("one model for all views", "a model for each view"),
}


def comparison_rows(table: pl.DataFrame) -> list[list[str]]:
    rows = [["Model", "Validation", "Test", "Against the first", "p", "Verdict", "Training", "MB", "Photos/s"]]
    for place, row in enumerate(table.iter_rows(named=True), 1):
        gap = [100 * (row[f"difference{end}"] or 0) for end in ("", "_low", "_high")]
        rows.append(
            [
                f"{place}. {row['model']}",
                "–" if row["validation"] is None else f"{row['validation']:.2%}",
                f"{row['test']:.2%}",
                *(
                    ["", "", ""]
                    if row["p"] is None
                    else ["{:+.2f} ({:+.2f} to {:+.2f})".format(*gap), f"{max(row['p'], 0.001):.3f}", row["verdict"]]
                ),
                format_duration(row["training_seconds"]),
                f"{row['megabytes']:,.1f}",
                f"{row['photos_per_second']:,.0f}",
            ]
        )
    return rows


def comparison_summary(
    entries: Sequence[ComparedModel], table: pl.DataFrame, study: str | None, basis: str
) -> tuple[str, str]:
    """Say which model is better, if the data can tell. Return that, and then the scores that it rests on."""
    scores = entries[0].test.scores
    listed = abbreviate_list([f"{test:.1%} for {name}" for name, test in table.select("model", "test").iter_rows()], 4)
    details = f"On the same {pluralise(scores.accuracy.n, 'photo')}, {scores.measure} is {listed}. {basis}"
    if study is None or len(entries) > 2:
        return comparison_lead(table), details
    sides = dict(zip((entry.name for entry in entries), _STUDY_SIDES[study], strict=True))
    (first, second), verdict = (sides[name] for name in table["model"]), table["verdict"][1]
    if verdict == "no clear difference":
        answer = f"The data can't tell {first} apart from {second}: their difference on the test set may be chance."
    elif verdict == "worse":
        answer = f"On the test set, {first} is clearly better than {second}."
    else:
        answer = comparison_lead(table.with_columns(pl.col("model").replace(sides)))
    return answer, details


def comparison_page(
    entries: Sequence[ComparedModel],
    table: pl.DataFrame,
    study: str | None,
    basis: str,
    matrices: Mapping[str, Evaluation],
) -> str:
    measure = entries[0].test.scores.measure
    found = [
        Score(value, low, high, 0) for value, low, high in table.select("test", "test_low", "test_high").iter_rows()
    ]
    costs = {
        "training_seconds": "training time, seconds (less is better)",
        "megabytes": "size, MB (less is better)",
        "photos_per_second": "photos a second (more is better)",
    }
    numbers = [str(place + 1) for place in range(len(table))]
    sections = [
        Section(
            "Ranking",
            "The models are listed as they were given, because they share no validation photos."
            if table["validation"].is_null().all()
            else "The models are ranked on validation photos, so that the test photos play no part in the choice.",
            table=comparison_rows(table),
            terms=_comparison_terms(measure),
        ),
        Section(
            f"{measure.capitalize()} against cost",
            "Each blue point is a model, numbered by its place in the ranking. Its grey line is the 95% interval.",
            plots=[
                plots.scores(f"Test {measure}", across, table[cost].clip(0.01).to_list(), found, numbers)
                for cost, across in costs.items()
            ],
        ),
    ]
    if matrices:
        names = entries[0].model.display_names
        drawn = [(f"{name}: {test.scores.accuracy}", test.scores, names) for name, test in matrices.items()]
        text = f"Each heading gives the test {measure}, with its 95% interval."
        if study == "crop":
            text += " Both models are tested twice: on photos cropped to their subject, and on whole photos."
        sections.append(Section("Confusion matrices", text, matrices=drawn))
    answer, details = comparison_summary(entries, table, study, basis)
    return sheet(f"The {study} study" if study else "Comparison", answer, sections, details)


def _comparison_terms(measure: Measure) -> dict[str, str]:
    return {
        **score_terms(measure),
        "Validation": f"The {measure} on the photos that were held out of training to choose settings.",
        "Test": f"The {measure} on photos that were used only for this score.",
        "Against the first": f"This model's test {measure} minus the first model's, in percentage points, with its "
        "95% interval.",
        "p": "The chance of so large a difference between equally good models. It comes from a paired test that keeps "
        "photos of one thing together, and is corrected for the number of models. It covers the choice of test "
        "photos, but not the variation between two runs of the same training.",
        "Verdict": "A difference is clear if p is under 0.05. “No clear difference” is a tie: these photos can't "
        "show which model is better.",
        "Training": "The time that training took, less any work that an earlier run had cached.",
        "MB": "The size of the model's folder, in megabytes.",
        "Photos/s": "The photos that the model classified in a second, on the computer that ran the comparison.",
    }


def comparison_lead(table: pl.DataFrame) -> str:
    """The answer in plain words. A model is named as best only if the test set shows that against every other."""
    first = table["model"][0]
    tied, worse, better = (
        table.filter(verdict=verdict)["model"].to_list()
        for verdict in ("no clear difference", "worse", "better on test")
    )
    if not worse and not better:
        return f"The data can't tell these {len(table)} models apart: their differences on the test set may be chance."
    if better:
        ranked = "is listed first" if table["validation"].is_null().all() else "comes first on validation"
        return f"The data names no single winner: {first} {ranked}, but the test set clearly favours {abbreviate_list(better, 4)}."
    if tied:
        return f"The data can't tell {first} apart from {abbreviate_list(tied, 4)}. It is clearly better than {abbreviate_list(worse, 4)}."
    return f"{first} is the best: on the test set it is clearly better than {abbreviate_list(worse, 4)}."


def members_section(by_members: Sequence[Score], measure: Measure) -> Section:
    plot = plots.scores(f"Test {measure}", "networks", range(1, len(by_members) + 1), by_members)
    text = "The plot gives the score of the first network, the first two, and so on. Grey lines are 95% intervals."
    return Section("The ensemble", text, plots=[plot])


def balancing_section(plan: BalancingPlan) -> Section:
    cells = plan.cells.with_columns(after=pl.sum_horizontal("kept", "mirrored", "warped"))
    rows = [("All", *cells.drop("cell").sum().row(0)), *cells.head(_CELLS_LISTED).rows()]
    return Section(
        "Balancing",
        "Balancing applies to the training photos only. A cell is a set of photos that is brought to the target size, "
        "such as one class. A large cell keeps only some of its photos. A small one is filled with mirror images, and "
        "then with warped copies.",
        table=[
            [name.capitalize() for name in cells.columns],
            *([cell, *(f"{size:,}" for size in sizes)] for cell, *sizes in rows),
        ],
    )


def plan_section(dataset: Dataset) -> Section:
    assert dataset.plan
    samples = dataset.plan.samples.filter(pl.col("mirrored") | pl.col("seed").is_not_null())
    chosen = samples.unique("cell", keep="last", maintain_order=True)["content"].unique(maintain_order=True)
    strips = []
    for content in chosen.gather_every(max(1, len(chosen) // _ORIGINALS)).head(_ORIGINALS):
        photo = dataset.photos("train").filter(content=content).head(1)
        made = dataset.plan.applied(photo, samples.filter(content=content).head(_VARIANTS))
        captions = [
            "original",
            *(
                f"{'mirrored' if mirrored else 'warped'}: {cell}"
                for mirrored, cell in made.select("mirrored", "cell").rows()
            ),
        ]
        shown = [
            picture(crop_keeping_aspect(photo["path"][0], photo.select("width", "height").row(0), box, _SHOWN_SIDE))
            for box in (*crop_boxes(photo), *crop_boxes(made))
        ]
        strips.append(Strip(photo["label"][0], list(zip(shown, captions, strict=True))))
    return Section("Samples that the plan adds", "" if strips else "The plan adds no samples.", strips=strips)


def layers_section(layers: Sequence[tuple[str, str, str, int]]) -> Section:
    rows = [[f"{name} {kind}", shape, f"{size:,}" if size else ""] for name, kind, shape, size in layers]
    return Section("Layers", table=[["Layer", "Output", "Parameters"], *rows])
