"""Score triage, and measure its memory.

Usage: triage.py DATA [--only accuracy examples memory]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from curbside import Settings, Workspace
from curbside.inference.feature_cache import FeatureCache
from curbside.listings.geometry import box_iou
from curbside.listings.rules import matches_examples
from curbside.metrics import compute_scores
from curbside.models.backbone import Backbone
from curbside.progress import SILENT
from curbside.sources.photo_table import BOX_COLUMNS, concat_photo_tables
from curbside.sources.scan import scan_photos

from piles import variations
from timing import CURBSIDE, timed

HERE = Path(__file__).parent


def listings(data):
    """The labelled photos, with `unseen` for those whose listing the triage model never saw."""
    held_out = (HERE.parent / "scripts/triage_model/test_listings.txt").read_text().split()
    table = pl.read_csv(data / "listings/labels.csv", infer_schema=False)
    return table.with_columns(path=f"{data}/listings/" + pl.col("path"), unseen=pl.col("listing").is_in(held_out))


def share(name, holds, groups):
    holds = np.asarray(holds).astype(int)
    found = compute_scores(np.eye(2)[holds], np.ones(len(holds), int), np.asarray(groups)).accuracy
    print(f"{name}: {found.value:.1%} ({found.low:.1%} to {found.high:.1%}) of {found.n}", flush=True)


def accuracy(data, scratch, arguments):
    workspace = Workspace(scratch / "accuracy")
    dealer = pl.read_csv(HERE / "dealer_model_labels.csv").with_columns(
        listing=pl.col("path").str.split("/").list.first()
    )
    unseen = listings(data).filter("unseen")
    fixes = pl.read_csv(HERE / "listings_model_corrections.csv").with_columns(path=f"{data}/listings/" + pl.col("path"))
    sets = {
        "unseen listings": unseen,
        "the same, corrected": unseen.update(fixes, on="path", include_nulls=True),
        "dealer": dealer.with_columns(path=f"{data}/dealer/" + pl.col("path")),
    }
    for name, truth in sets.items():
        table = truth.hstack(
            workspace.triage(truth.select("path")).table.select(said="usable", seen="view", sure="usable_confidence")
        )
        junk, good = table.filter(usable="no"), table.filter(usable="yes")
        share(f"{name}, usable or not", table["said"] == table["usable"], table["listing"])
        share(f"{name}, junk let through", junk["said"] == "yes", junk["listing"])
        share(f"{name}, view", good["seen"].eq_missing(good["view"]), good["listing"])
        print(f"{name}, mean confidence in usable or not: {table['sure'].mean():.1%}")
    truth = pl.read_csv(data / "boxes/boxes.csv").with_columns(path=f"{data}/boxes/" + pl.col("path"))
    found = workspace.triage(truth.select("path")).table.select(BOX_COLUMNS).fill_null(0)
    print(f"boxes, mean IoU: {box_iou(found.to_numpy(), truth.select(BOX_COLUMNS).to_numpy()).mean():.3f}")


def examples(data, scratch, arguments):
    """A rule by example never uses what triage was trained on, so here it alone must find a reason in a whole pile."""
    table, cache = listings(data), scratch / "examples"
    network = Backbone(Settings().backbone_name, cache, SILENT).network

    def features(photos):
        return FeatureCache(cache, SILENT).outputs(
            scan_photos(concat_photo_tables(photos.select("path")), None, SILENT).collect(), network
        )

    for reason in ("interior", "other"):
        pile = table.filter("unseen", pl.col("reason").is_null() | (pl.col("reason") == reason))
        wanted, others = pile["reason"].is_not_null().to_numpy(), table.filter(~pl.col("unseen"), reason=reason)
        caught = np.array(
            [matches_examples(features(pile), features(others.sample(10, seed=seed))) > 0.5 for seed in range(5)]
        )
        print(
            f"ten examples of {reason!r}, over 5 draws: "
            f"caught {caught[:, wanted].mean():.1%}, good photos lost {caught[:, ~wanted].mean():.1%}"
        )


def memory(data, scratch, arguments):
    for number in (1000, 100_000):
        folder = variations(listings(data)["path"][:1000], scratch / f"small{number}", number, (256, 168))
        run = timed(CURBSIDE, "triage", folder, "-w", scratch / f"memory{number}")
        print(f"{number:,} small photos: {run.gigabytes:.2f} GB, {number / run.seconds:.0f} images/s", flush=True)


def main():
    jobs = {job.__name__: job for job in (memory, accuracy, examples)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds listings/, dealer/ and boxes/")
    parser.add_argument("--only", nargs="+", choices=jobs, default=list(jobs))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        # A child's peak memory starts from this process's, so the jobs that load networks here come last.
        for name in sorted(arguments.only, key=list(jobs).index):
            jobs[name](arguments.data.resolve(), Path(scratch), arguments)


if __name__ == "__main__":
    main()
