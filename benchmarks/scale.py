"""Time the stages that must bear millions of photos. Each job is a process of its own, so that its memory is its own.

Usage: scale.py DATA split|copies|altered|again|ray
Run `ray` only inside a network namespace with no outside route, as in
unshare --net --map-root-user sh -c 'ip link set lo up && python scale.py DATA ray'
"""

import os
import resource
import socket
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from alterations import cropped_and_rotated
from PIL import Image

from curbside import Settings
from curbside.datasets.balancing import plan_balancing
from curbside.datasets.split import split_photos
from curbside.images.altered_copies import altered_duplicate_pairs
from curbside.images.near_duplicates import duplicate_pairs
from curbside.images.signature import inspect_shard, stack_signatures
from curbside.models.triage_classes import VIEWS

from piles import variations
from synthetic import PHOTOS_PER_LISTING, signatures
from timing import CURBSIDE, timed
from triage import listings


def split(data, scratch, rows=15_000_000):
    """The split and the plan alone, on the columns that they use."""
    row, nothing = pl.int_range(rows), pl.lit(None, pl.String)
    unit, brands = row // PHOTOS_PER_LISTING, [f"brand {number}" for number in range(60)]
    photos = pl.select(
        content=pl.format("{}{}", row.hash(1), row.hash(2)).str.head(32),
        label=pl.lit(pl.Series(brands)).gather(((unit.hash() / 2**64) ** 3 * len(brands)).cast(pl.Int64)),
        view=pl.lit(pl.Series(VIEWS)).gather(row.hash(3) % len(VIEWS)),
        view_confidence=pl.lit(1, pl.Float32),
        split_unit=unit,
        duplicate_id=row,
        status=pl.lit("used"),
        from_test_source=False,
        **dict.fromkeys(["reason", "given_split", "placed"], nothing),
    )
    settings, started = Settings.load("cars", per_cell=10_000, balance_by=["label", "view"]), time.perf_counter()
    photos = split_photos(photos, settings)
    middle, photos = (
        time.perf_counter(),
        photos.select("content", "label", "view", "view_confidence", "split").filter(split="train"),
    )
    plan = plan_balancing(photos, "brand", brands, settings)
    print(
        f"{rows:,} rows: split {middle - started:.0f} s, a plan of {len(plan.samples):,} samples "
        f"{time.perf_counter() - middle:.0f} s"
    )
    print(f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB")


def copies(data, scratch):
    for number in (100_000, 1_000_000):
        random = np.random.default_rng(0)
        sketches = np.concatenate([signatures(50_000, random) for _ in range(number // 50_000)])
        planted = number // 100
        sketches[-planted:] = (
            (sketches[:planted] + random.normal(0, 0.6, sketches[:planted].shape)).round().clip(0, 255)
        )
        started = time.perf_counter()
        pairs = duplicate_pairs(sketches, np.full(number, 250))
        found = np.unique(pairs.min(1)[np.abs(pairs[:, 0] - pairs[:, 1]) == number - planted])
        print(
            f"{number:,} signatures: "
            f"{time.perf_counter() - started:.1f} s, {len(found) / planted:.1%} of planted copies found"
        )


def altered(data, scratch, planted=1000):
    """Real photos and an altered copy of each, among synthetic signatures that all name one file."""
    random, originals = np.random.default_rng(0), list(map(str, listings(data)["path"][:planted]))
    paths = [*originals, *(str(scratch / f"{index}.jpg") for index in range(planted))]
    for original, copy in zip(originals, paths[planted:], strict=True):
        cropped_and_rotated(Image.open(original).convert("RGB"), random).save(copy, quality=85)
    Image.new("RGB", (380, 250)).save(blank := scratch / "blank.jpg")
    real = stack_signatures([inspection[3] for inspection in inspect_shard(paths)])
    for number in (100_000, 1_000_000):
        sketches = np.concatenate([real, *(signatures(50_000, random) for _ in range(number // 50_000))])[:number]
        started, cpu_started = time.perf_counter(), time.process_time()
        pairs = altered_duplicate_pairs(
            sketches, paths + [str(blank)] * (number - len(paths)), np.arange(number, dtype=np.int32)
        )
        print(
            f"{number:,} signatures: {time.perf_counter() - started:.1f} s ({time.process_time() - cpu_started:.1f} s "
            f"of CPU), {(pairs[:, 1] - pairs[:, 0] == planted).sum() / planted:.1%} of planted copies found"
        )


def again(data, scratch):
    folder = variations(listings(data)["path"][:1000], scratch / "photos", 100_000, (128, 84))
    for name, command in (("add", ["add", folder]), ("add again", ["add", folder]), ("status", ["status"])):
        run = timed(CURBSIDE, *command, "-w", scratch / "w")
        print(f"{name}, 100,000 files: {run.seconds:.2f} s, {run.gigabytes:.2f} GB")


def ray(data, scratch, photos=30_000):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], __doc__
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    from ray.cluster_utils import Cluster

    (folder := scratch / "photos").mkdir()
    originals = [path.read_bytes() for path in sorted((data / "dealer").glob("*/*.jpg"))]
    for number in range(photos):  # a byte after the picture's end makes each file another content
        (folder / f"{number}.jpg").write_bytes(originals[number % len(originals)] + str(number).encode())
    local, cluster = timed(CURBSIDE, "triage", folder, "-w", scratch / "local"), Cluster()
    try:
        for _ in range(2):
            cluster.add_node(num_cpus=1, node_ip_address="127.0.0.1", include_dashboard=False)
        os.environ["CURBSIDE_CLUSTER"] = cluster.address
        spread = timed(CURBSIDE, "triage", folder, "-w", scratch / "ray")
    finally:
        cluster.shutdown()
    print(
        f"triage of {photos:,} photos: {local.seconds:.0f} s locally, {spread.seconds:.0f} s on Ray: "
        f"{local.seconds / spread.seconds:.0%}"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        {job.__name__: job for job in (split, copies, altered, again, ray)}[sys.argv[2]](
            Path(sys.argv[1]).resolve(), Path(temporary)
        )
