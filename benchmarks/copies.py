"""Measure how the searches for duplicates, video frames and altered copies scale, and how many copies they find.

Usage: copies.py DATA duplicates|frames|altered [--photos N...] [--sketches KIND]
The table is a Parquet file of made-up sketches, about 300 bytes a row, among which 1,000 real photos and a copy of each
are planted. Each search runs in a process of its own, so that its memory is its own. Needs Linux.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
from alterations import cropped_and_rotated
from photo_sets import reported_sets
from PIL import Image
from pyarrow.parquet import ParquetWriter

from curbside.datasets.grouping import Grouping
from curbside.datasets.groups import with_split_units
from curbside.images.signature import inspect_shard, stack_signatures
from curbside.out_of_core.batches import ROWS_PER_BATCH
from curbside.sources.duplicates import with_duplicate_ids

from synthetic import PHOTOS_PER_LISTING, signatures

PLANTED = 1000
FRAMES_PER_VIDEO = 50
BACKDROP = np.append(np.pad(np.zeros((8, 10), bool), [(5, 3), (3, 3)], constant_values=True), np.ones(32, bool))


def noise(cars, count, random):
    """Sketches that have nothing in common."""
    return signatures(count, random)


def blends(cars, count, random):
    """Mixtures of three photos of cars, which are more alike than real photos are."""
    weights = random.dirichlet([4, 4, 4], count).astype(np.float32)
    return np.einsum("nk,nkb->nb", weights, cars[random.integers(len(cars), size=(count, 3))]).round().astype(np.uint8)


def studio(cars, count, random):
    """Blends on one backdrop. Every tenth is instead the same placeholder, as if only its metadata differed."""
    sketches = np.where(BACKDROP, cars[0], blends(cars, count, random))
    sketches[::10] = cars[1]
    return sketches


def video(cars, count, random):
    """Short recordings, each of which fades from one scene to another."""
    first, last = signatures(2 * -(-count // FRAMES_PER_VIDEO), random).astype(np.float32).reshape(2, -1, 1, 288)
    fade = np.linspace(0, 1, FRAMES_PER_VIDEO, dtype=np.float32)[:, None]
    return (first + fade * (last - first)).reshape(-1, 288)[:count].round().astype(np.uint8)


SKETCHES = {kind.__name__: kind for kind in (noise, blends, studio, video)}


def signatures_of(paths):
    return stack_signatures([inspection[3] for inspection in inspect_shard(paths)])


def write_table(file, data, search, count, kind):
    """The first rows are the real photos, and then their copies. Every other row names one blank file."""
    random, sets = np.random.default_rng(0), reported_sets(data)
    originals = sets["listings"]["path"][:PLANTED].to_list()
    copies = [str(file.with_name(f"{index}.jpg")) for index in range(PLANTED)]
    for original, copy in zip(originals, copies, strict=True):
        image = Image.open(original).convert("RGB")
        if search == "altered":
            cropped_and_rotated(image, random).save(copy, quality=85)
        else:
            image.resize((image.width * 2 // 3, image.height * 2 // 3)).save(copy, quality=60)
    Image.new("RGB", (380, 250)).save(blank := file.with_name("blank.jpg"))
    cars, writer = signatures_of(sets["cars196, test"]["path"].to_list()), None
    for start in range(0, count, ROWS_PER_BATCH):
        size = min(ROWS_PER_BATCH, count - start)
        row, sketches = pl.int_range(start, start + size), SKETCHES[kind](cars, size, random)
        # Each path is another spelling of the blank file's, so that the rows count as different photos.
        spellings = (f"{number:024b}".replace("0", "/").replace("1", "/.") for number in range(start, start + size))
        paths = [f"{blank.parent}{spelling}/{blank.name}" for spelling in spellings]
        if search == "frames":
            paths = [
                f"/photos/drive {n // FRAMES_PER_VIDEO}/{n % FRAMES_PER_VIDEO}.jpg" for n in range(start, start + size)
            ]
        if not start:
            sketches[: 2 * PLANTED], paths[: 2 * PLANTED] = signatures_of(originals + copies), originals + copies
        batch = pl.select(
            path=pl.Series(paths),
            content=pl.Series([random.bytes(16).hex() for _ in range(size)]),
            signature=pl.Series([sketch.tobytes() for sketch in sketches]),
            listing=(row // PHOTOS_PER_LISTING).cast(pl.String),
            duplicate_id=row,
            width=380,
            height=250,
            status=pl.lit("used"),
            label=pl.lit("any"),
            given_split=pl.lit(None, pl.String),
            from_test_source=False,
        ).to_arrow()
        writer = writer or ParquetWriter(file, batch.schema, compression="lz4")
        writer.write_table(batch)
    writer.close()


def measure(file, search):
    """Return the cells for one search, and for the same search again once it is cached."""
    table, cache = pl.scan_parquet(file), file.with_name("cache")

    def run():
        if search == "duplicates":
            return with_duplicate_ids(table, cache).select("duplicate_id").collect().to_series()
        if search == "frames":  # No photos of a test source are compared for altered copies, which isolates the frames.
            photos = with_split_units(table.with_columns(from_test_source=True), Grouping(""), cache)
            return photos.select("group").collect().to_series()
        photos = with_split_units(table, Grouping("", (pl.col("listing"),)), cache)
        return photos.select("original_id").collect().to_series()

    started, cpu_started = time.perf_counter(), time.process_time()
    ids = run()
    seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_started
    megabytes, cpu_started = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3, time.process_time()
    assert run().equals(ids)
    cached_seconds, found = time.process_time() - cpu_started, (ids[:PLANTED] == ids[PLANTED : 2 * PLANTED]).mean()
    return (
        f"{seconds:.1f} s | {cpu_seconds:.1f} s | {megabytes:,.0f} MB | {cached_seconds:.1f} s | {found:.1%} | "
        f"{ids[2 * PLANTED :].n_unique():,}"
    )


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("search", choices=["duplicates", "frames", "altered"])
    parser.add_argument("--photos", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--sketches", choices=SKETCHES, default="blends")
    options = parser.parse_args()
    columns = ["photos", "time", "CPU time", "peak memory", "CPU time again", "copies found", "sets of other photos"]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for count in options.photos:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder) / "photos.parquet"
            in_new_process(write_table, file, options.data.resolve(), options.search, count, options.sketches)
            print(f"| {count:,} | {in_new_process(measure, file, options.search)} |", flush=True)
