"""Run every GPU test and benchmark, and print the targets for an H100 with 16 cores beside what is measured.

    gpu.py pack DATA PACK     Repack GTSRB and some car photos from the shared sets as one file of under 64 MiB.
    gpu.py run PACK           Run everything on the first GPU. It needs no network.

To try the script without a GPU, give `pack` a `--share 0.02`, and `run` a `--device torch-cpu --seconds 2`.
"""

import argparse
import io
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from itertools import cycle, islice, repeat
from pathlib import Path

import polars as pl
from PIL import Image

from curbside import Progress, Workspace
from curbside.cli.output import show_diagnosis
from curbside.images.decode import FULL_BOX
from curbside.images.framing import crop_batch
from curbside.inference.triage_network import triage_network
from curbside.listings.triage_scan import decode_batch, scan_and_infer
from curbside.models.backbone import Backbone
from curbside.models.device_choice import CPU, choose_device
from curbside.models.hub import cached_models
from curbside.parallel import call_in_process, map_in_threads
from curbside.progress import SILENT
from curbside.settings import DEFAULT_BACKBONE

TESTS = Path(__file__).parents[1] / "tests"
MAX_PACK_BYTES = 52 * 2**20  # With the repository, that is under 64 MiB.
SIGN_SIDE, SIGN_QUALITY, NUM_CARS = 48, 92, 400
TEST_SECONDS = 300


def pack(data, file, share):
    """Write one Parquet file with a row for each photo. Signs are re-saved smaller, and their boxes become shares."""
    tables = []
    for name in ("train", "test"):
        signs = pl.read_csv(data / f"gtsrb/{name}.csv", schema_overrides={"sign": pl.String})
        signs = signs.sample(fraction=share, seed=0).sort("path")
        sizes, photos = zip(*(shrink(data / "gtsrb" / path) for path in signs["path"]), strict=True)
        width, height = (pl.Series(sides) for sides in zip(*sizes, strict=True))
        boxes = pl.col("x1", "x2") / width, pl.col("y1", "y2") / height
        tables.append(signs.with_columns(*boxes, set=pl.lit(f"signs-{name}"), jpeg=pl.Series(photos)))
    cars = pl.read_csv(data / "brands/train.csv").sample(max(40, round(share * NUM_CARS)), seed=0)
    photos = [(data / "brands" / path).read_bytes() for path in cars["path"]]
    tables.append(cars.select("path", "brand", set=pl.lit("cars"), jpeg=pl.Series(photos)))
    file.parent.mkdir(parents=True, exist_ok=True)
    pl.concat(tables, how="diagonal").write_parquet(file, compression_level=12, statistics=False)
    print(f"{file}: {file.stat().st_size / 2**20:.1f} MiB")
    assert file.stat().st_size < MAX_PACK_BYTES


def shrink(path):
    """Return a sign's original size, and its JPEG at no more than the size that training reads."""
    with Image.open(path) as image:
        size, stream = image.size, io.BytesIO()
        image.thumbnail((SIGN_SIDE, SIGN_SIDE), Image.Resampling.BICUBIC)
        image.save(stream, "JPEG", quality=SIGN_QUALITY)
    return size, stream.getvalue()


def unpack(file, folder):
    """Write the photos as files, and return the table of each set by its name."""
    tables = {}
    for (name,), table in pl.read_parquet(file).partition_by("set", as_dict=True, include_key=False).items():
        table = table.with_columns(path=f"{folder / name}/" + pl.col("path"))
        for path, jpeg in table.select("path", "jpeg").iter_rows():
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).write_bytes(jpeg)
        tables[name] = table.drop("jpeg", *(column.name for column in table if column.is_null().all()))
    return tables


class TrainingClock(Progress):
    """Measures the seconds from the note that describes the network to the end of its last epoch."""

    def note(self, text):
        if "trained from scratch" in text:
            self.started = time.perf_counter()
        elif text.startswith("Epoch"):
            self.seconds = time.perf_counter() - self.started


def report(what, measured, target):
    print(f"{what:<34}{measured:<66}target: {target}", flush=True)


def report_agreement(what, answer_on, device):
    """Print the share of photos for which `answer_on(device)` has the CPU's row."""
    on_device, on_cpu = answer_on(device).rows(), answer_on(CPU).rows()
    same = sum(first == second for first, second in zip(on_device, on_cpu, strict=True))
    report(f"Same labels as the CPU: {what}", f"{same / len(on_cpu):.2%} of {len(on_cpu):,} photos", "99.9%")


def benchmark_signs(tables, scratch, device, epochs):
    clock, test = TrainingClock(), tables["signs-test"]
    workspace = Workspace(scratch / "signs", clock)
    for effort in ["quick"] if epochs else ["quick", "standard"]:
        options = {"preset": "gtsrb", "method": "scratch", "effort": effort, "epochs": epochs, "device": device}
        result = workspace.run(tables["signs-train"], test=test, label="sign", **options)
        measured = f"{result.scores.accuracy} in {clock.seconds:.1f} s of training"
        report(f"GTSRB at {SIGN_SIDE} pixels, {effort}", measured, "99.5% in 20 s")
    report_agreement("signs", lambda on: workspace.predict(result, test["path"], device=on).select("label"), device)


def photos_per_second(shard_sizes, seconds):
    """Time an endless stream of finished shards, after a third of that time for processes to start."""
    with closing(shard_sizes):
        for duration in (seconds / 3, seconds):
            started, photos = time.perf_counter(), 0
            while (elapsed := time.perf_counter() - started) < duration:
                photos += next(shard_sizes)
    return photos / elapsed


def report_speed(what, decode_shard, run_shards, shard, seconds):
    """Print the rate of decoding and running a network, as a share of the rate of decoding alone on every core."""
    decoding = (len(shard) for _ in map_in_threads(partial(call_in_process, decode_shard), repeat(shard)))
    limit = photos_per_second(decoding, seconds)
    rate = photos_per_second((len(shard) for _ in run_shards(repeat(shard))), seconds)
    report(what, f"{rate:,.0f} photos a second, {rate / limit:.0%} of decoding's {limit:,.0f}", "80% of decoding")


def benchmark_triage(cars, scratch, device, seconds):
    network = triage_network(device)
    paths = list(islice(cycle(cars["path"]), network.shard_size))
    decode = partial(decode_batch, side=network.side, min_decoded_side=network.min_decoded_side, with_thumbnails=False)
    scan = scan_and_infer(network, scratch / "scan")
    report_speed("Triage's scan", decode, lambda shards: scan(shards, photo_count=sys.maxsize), paths, seconds)
    workspace, verdict = Workspace(scratch / "triage"), ["usable", "reason", "view"]
    report_agreement("triage", lambda on: workspace.triage(cars["path"], device=on).table[verdict], device)


def benchmark_backbone(cars, scratch, device, seconds, backbone):
    workspace = Workspace(scratch / "cars")
    network = Backbone(backbone, workspace.root / "cache/backbones", SILENT, device=device).network
    crops = list(zip(islice(cycle(cars["path"]), network.shard_size), repeat(FULL_BOX), strict=False))
    decode, run = partial(crop_batch, side=network.side), partial(map_in_threads, network.run_shard)
    report_speed("Backbone features", decode, run, crops, seconds)
    options = {"backbone": backbone, "regions": False, "group": "none", "device": device}
    model = workspace.run(cars[::2], label="brand", **options)
    report_agreement(
        "brands", lambda on: workspace.predict(model, cars["path"][1::2], device=on).select("label"), device
    )


def default_or_random_backbone(folder):
    """Return the default backbone if it is on disk, and otherwise a SigLIP of its size with random weights."""
    if DEFAULT_BACKBONE in cached_models():
        return DEFAULT_BACKBONE
    sys.path.append(str(TESTS))
    from pictures import tiny_siglip

    print(f"{DEFAULT_BACKBONE} isn't cached, so its weights are random. That changes the labels but not the speed.")
    sizes = {"num_hidden_layers": 12, "num_attention_heads": 12, "intermediate_size": 3072}
    return tiny_siglip(folder, 768, image_size=224, patch_size=16, **sizes)


def run(file, device, seconds, epochs, skip_tests):
    """Run everything, and return the exit status, which is 0 if the device's check and the tests passed."""
    started, diagnosis = time.perf_counter(), Workspace().doctor(device=device)
    show_diagnosis(diagnosis)
    if not diagnosis.works or (device := choose_device(device)) == CPU:
        sys.exit("There is no working GPU. To try this script on the CPU, add --device torch-cpu.")
    with tempfile.TemporaryDirectory() as folder:
        tables = unpack(file, scratch := Path(folder))
        benchmark_triage(tables["cars"], scratch, device, seconds)
        benchmark_backbone(tables["cars"], scratch, device, seconds, default_or_random_backbone(scratch / "siglip"))
        benchmark_signs(tables, scratch, device, epochs)
    tests = [sys.executable, "-m", "pytest", "-q", TESTS / "test_gpu.py"]
    status = 0 if skip_tests else subprocess.run(tests, timeout=TEST_SECONDS).returncode
    report("This script", f"{time.perf_counter() - started:.0f} s", "600 s")
    return status


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    steps = parser.add_subparsers(required=True)
    packing, running = steps.add_parser("pack"), steps.add_parser("run")
    packing.add_argument("data", type=Path)
    packing.add_argument("--share", type=float, default=1, help="the share of the photos to pack")
    running.add_argument("--device", default="auto")
    running.add_argument("--seconds", type=float, default=9, help="the time to measure each rate for")
    running.add_argument("--epochs", type=int, help="train one sign model, for this many epochs")
    running.add_argument("--skip-tests", action="store_true")
    for step, function in ((packing, pack), (running, run)):
        step.add_argument("file", type=Path)
        step.set_defaults(step=function)
    arguments = vars(parser.parse_args())
    sys.exit(arguments.pop("step")(**arguments))
