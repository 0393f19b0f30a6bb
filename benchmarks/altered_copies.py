"""Plant altered copies among real photos, and count how many a split keeps with their originals.

Usage: altered_copies.py DATA [--development] [--keep DIR]
A photo counts as merged if it is taken for a version of another photo of the set, one that is no plain copy of it.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from alterations import ALTERATIONS
from photo_sets import development_sets, reported_sets
from PIL import Image

from curbside.datasets.grouping import Grouping
from curbside.datasets.groups import with_split_units
from curbside.images.near_duplicates import matches_known_hashes
from curbside.progress import SILENT
from curbside.sources.duplicates import hash_photos, with_duplicate_ids
from curbside.sources.photo_table import concat_photo_tables
from curbside.sources.scan import scan_photos

COPIES = 500


def planted(photos, folder, originals=COPIES):
    """The photos and altered copies of some, saved as JPEG at quality 85. `source` names each one's original."""
    folder.mkdir(parents=True, exist_ok=True)
    sources, rows = np.resize(np.random.default_rng(0).permutation(photos["path"].to_list())[:originals], COPIES), []
    for number, source in enumerate(sources.tolist()):
        alteration, path = ALTERATIONS[number * len(ALTERATIONS) // COPIES], folder / f"{number}.jpg"
        if not path.exists():
            alteration(Image.open(source).convert("RGB"), np.random.default_rng(number)).save(path, quality=85)
        rows.append({"path": str(path), "source": source, "alteration": alteration.__name__})
    files = concat_photo_tables(photos, pl.DataFrame(rows)).with_columns(label=pl.lit("any"), from_test_source=False)
    return with_duplicate_ids(scan_photos(files, None, SILENT).collect())


def measure(name, files, keys):
    started = time.process_time()
    files = with_split_units(files, Grouping("", keys, frames=False))
    seconds = time.process_time() - started
    photos = files.filter(pl.col("source").is_null())
    copies = files.join(photos.select("split_unit", source="path"), on="source")
    kept = copies.group_by("alteration").agg(share=(pl.col("split_unit") == pl.col("split_unit_right")).mean())
    shares = [kept.filter(alteration=alteration.__name__)["share"].item() for alteration in ALTERATIONS]
    merged = pl.col("duplicate_id").n_unique().over("original_id") > 1
    crossing = merged & (pl.col("subject").n_unique().over("original_id") > 1)
    cells = [f"{share:.1%}" for share in (*shares, np.mean(shares))]
    cells += [f"{len(photos.filter(which)):,}" for which in (merged, crossing)]
    print(f"| {name} | {len(photos):,} | {' | '.join(cells)} | {seconds:.1f} s |", flush=True)
    return files


def measure_recognition(name, files):
    """What `evaluate` leaves out, for a model that learned from three quarters of the listings, tracks or photos."""
    photos = files.filter(pl.col("source").is_null()).with_columns(learned=pl.col("subject").rank("dense") % 4 > 0)
    learned = photos.filter("learned")
    parts = (
        learned,
        files.join(learned, left_on="source", right_on="path", how="semi"),
        photos.filter(~pl.col("learned")),
    )
    known, copies, others = map(hash_photos, parts)
    mistaken = (
        matches_known_hashes(others, known)
        & ~parts[2]["duplicate_id"].is_in(learned["duplicate_id"].implode()).to_numpy()
    )
    return f"| {name} | {matches_known_hashes(copies, known).mean():.0%} | {mistaken.sum()} of {len(mistaken):,} |"


def cases(sets):
    """Each set without groups, except that the frames of a sign's track are grouped or all but one left out."""
    for name, photos in sets.items():
        if name.startswith("gtsrb"):
            shuffled = photos.sample(fraction=1, shuffle=True, seed=0)
            yield f"{name}, one frame of each", shuffled.unique("subject", keep="first", maintain_order=True), ()
            yield f"{name}, all frames", photos, (pl.col("subject"),)
        else:
            yield name, photos, ()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--development", action="store_true", help="Measure the sets that are for tuning.")
    parser.add_argument("--keep", type=Path, help="Keep the copies in this folder, for the next run.")
    options = parser.parse_args()
    kinds = [alteration.__name__.replace("_", " ") for alteration in ALTERATIONS]
    columns = ["set", "photos", *kinds, "all", "merged", "with another listing or track", "CPU time"]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    with tempfile.TemporaryDirectory() as temporary:
        folder, recognition = options.keep or Path(temporary), []
        sets = (development_sets if options.development else reported_sets)(options.data.resolve())
        for name, photos, keys in cases(sets):
            files = measure(name, planted(photos, folder / name), keys)
            recognition.append(measure_recognition(name, files))
        for name, photos, keys in cases({name: sets[name] for name in sets if name.startswith(("brands", "gtsrb"))}):
            name += "; 20 copies of each of 25"
            measure(name, planted(photos, folder / name, 25), keys)
    print(
        "\n| set | copies that a model recognises | other photos that it mistakes |\n|---|---|---|",
        *recognition,
        sep="\n",
    )
