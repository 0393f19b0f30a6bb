"""The sections and pages about comparisons, ensembles and balancing."""

from collections.abc import Mapping, Sequence

import polars as pl

from curbside.datasets.balancing import Plan
from curbside.datasets.dataset import Dataset
from curbside.evaluation.scoring import Evaluation
from curbside.features.cache import crops_of
from curbside.images.framing import in_proportion
from curbside.metrics import Measure, Score
from curbside.progress import duration, some
from curbside.report import plots
from curbside.report.sheet import Section, Strip, picture, sheet

_CELLS_LISTED = 1000
_ORIGINALS, _VARIANTS, _SHOWN_SIDE = 8, 6, 200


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
                duration(row["training_seconds"]),
                f"{row['megabytes']:,.1f}",
                f"{row['photos_per_second']:,.0f}",
            ]
        )
    return rows


def comparison_page(
    title: str,
    lead: str,
    measure: Measure,
    table: pl.DataFrame,
    matrices: Mapping[str, Evaluation],
    names: Sequence[str],
) -> str:
    found = [
        Score(value, low, high, 0) for value, low, high in table.select("test", "test_low", "test_high").iter_rows()
    ]
    costs = {"training_seconds": "training, seconds", "megabytes": "size, MB", "photos_per_second": "photos a second"}
    numbers = [str(place + 1) for place in range(len(table))]
    sections = [
        Section(
            "Ranking",
            "Ranked on validation, so that the test set chooses nothing. "
            f"Differences are in points of test {measure}, with "
            "95% intervals. "
            "p is the chance of one as large between equal models, by a paired test over groups and corrected "
            "for the number of models. It covers the luck of the photos, not that of the seed.",
            table=comparison_rows(table),
        ),
        Section(
            f"What {measure} costs",
            "Numbers are places in the ranking. Training time leaves out whatever an earlier run had cached.",
            plots=[
                plots.scores(f"Test {measure}", across, table[cost].clip(0.01).to_list(), found, numbers)
                for cost, across in costs.items()
            ],
        ),
    ]
    if matrices:
        drawn = [(f"{name}: {own.scores.accuracy}", own.scores, names) for name, own in matrices.items()]
        sections.append(
            Section(
                "What is taken for what",
                "Green is right and red is wrong. Point at a cell for its count.",
                matrices=drawn,
            )
        )
    return sheet(title, lead, sections)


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
        return f"The data names no single winner: {first} {ranked}, but the test set clearly favours {some(better, 4)}."
    if tied:
        return f"The data can't tell {first} apart from {some(tied, 4)}. It is clearly better than {some(worse, 4)}."
    return f"{first} is the best: on the test set it is clearly better than {some(worse, 4)}."


def members_section(by_members: Sequence[Score], measure: Measure) -> Section:
    plot = plots.scores(f"Test {measure}", "networks", range(1, len(by_members) + 1), by_members)
    return Section("The ensemble", "With its first network, its first two, and so on.", plots=[plot])


def balancing_section(plan: Plan) -> Section:
    cells = plan.cells.with_columns(after=pl.sum_horizontal("kept", "mirrored", "warped"))
    rows = [("All", *cells.drop("cell").sum().row(0)), *cells.head(_CELLS_LISTED).rows()]
    return Section(
        "Balancing",
        "Training photos only. "
        "A large cell leaves photos out; a small one is filled with mirror images, and then with warped copies.",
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
            picture(in_proportion(photo["path"][0], photo.select("width", "height").row(0), box, _SHOWN_SIDE))
            for box in (*crops_of(photo), *crops_of(made))
        ]
        strips.append(Strip(photo["label"][0], list(zip(shown, captions, strict=True))))
    return Section("Samples that the plan adds", "" if strips else "It adds none.", strips=strips)


def layers_section(layers: Sequence[tuple[str, str, str, int]]) -> Section:
    rows = [[f"{name} {kind}", shape, f"{size:,}" if size else ""] for name, kind, shape, size in layers]
    return Section("Layers", table=[["Layer", "Output", "Parameters"], *rows])
