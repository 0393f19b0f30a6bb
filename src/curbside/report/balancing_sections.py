"""Builds the two sections on a balancing plan, which both the run report and the preview page show."""

import polars as pl

from curbside.datasets.balancing import BalancingPlan
from curbside.images.framing import crop_keeping_aspect
from curbside.inference.feature_cache import crop_boxes
from curbside.report.components import ImageRow, Section, image_url

_MAX_CELLS_LISTED = 1000
_ORIGINALS, _SAMPLES_PER_ORIGINAL, _IMAGE_SIDE = 8, 6, 200


def cell_sizes_section(plan: BalancingPlan) -> Section:
    """Return a section with the number of samples in each cell, before and after balancing."""
    cells = plan.cells.with_columns(after=pl.sum_horizontal("kept", "mirrored", "warped"))
    counts = [("All", *cells.drop("cell").sum().row(0)), *cells.head(_MAX_CELLS_LISTED).rows()]
    rows = [[cell, *(f"{size:,}" for size in sizes)] for cell, *sizes in counts]
    return Section(
        "Balancing",
        "Balancing applies to the training photos only. A cell is a set of photos that is brought to the target size, "
        "such as one class. A large cell keeps only some of its photos. A small one is filled with mirror images, and "
        "then with warped copies.",
        table=[[name.capitalize() for name in cells.columns], *rows],
    )


def added_samples_section(plan: BalancingPlan, train: pl.LazyFrame) -> Section:
    """Return a section that shows training photos from several cells, each beside the samples made from it."""
    added = plan.samples.filter(pl.col("mirrored") | pl.col("seed").is_not_null())
    originals = added.unique("cell", keep="last", maintain_order=True).select(plan.key).unique(maintain_order=True)
    originals = originals.gather_every(max(1, len(originals) // _ORIGINALS)).head(_ORIGINALS)
    photos = train.filter(pl.col("content").is_in(originals["content"].implode())).collect()
    image_rows = []
    for original in originals.iter_rows(named=True):
        is_original = [pl.col(name).eq_missing(value) for name, value in original.items()]
        photo = photos.filter(is_original).head(1)
        path, label, width, height = photo.select("path", "label", "width", "height").row(0)
        samples = plan.sample_rows(photo, added.filter(is_original).head(_SAMPLES_PER_ORIGINAL))
        kinds = ["mirrored" if mirrored else "warped" for mirrored in samples["mirrored"]]
        captions = ["original", *(f"{kind}: {cell}" for kind, cell in zip(kinds, samples["cell"], strict=True))]
        boxes = [*crop_boxes(photo), *crop_boxes(samples)]
        urls = [image_url(crop_keeping_aspect(path, (width, height), box, _IMAGE_SIDE)) for box in boxes]
        image_rows.append(ImageRow(label, list(zip(urls, captions, strict=True))))
    text = "" if image_rows else "Balancing adds no samples."
    return Section("Samples that balancing adds", text, image_rows=image_rows)
