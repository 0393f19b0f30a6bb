"""Time `run` beside its peers, one whole process at a time, and print a Markdown table.

Usage: main_job.py DATA [--only start brands few signs]. Needs `keras`.
"""

import argparse
import csv
import json
import sys
import tempfile
from pathlib import Path

import polars as pl

from piles import PHONE, variations
from timing import CURBSIDE, PEERS, timed


def row(work, run, accuracy="", comparison=""):
    print(f"| {work} | {accuracy} | {run.seconds:.2f} s | {run.gigabytes:.2f} GB | {comparison} |", flush=True)


def trained(data, workspace, name, *options):
    run = timed(
        CURBSIDE, "run", data / "train.csv", "--test", data / "test.csv", "--name", name, "-w", workspace, *options
    )
    test = json.loads((workspace / "reports" / name / "metrics.json").read_text())["test"]
    return run, "{:.2%} ({:.2%} to {:.2%})".format(test["accuracy"], *test["intervals"]["accuracy"])


def signs(data, scratch):
    data = data / "gtsrb"
    epoch = float(timed(sys.executable, PEERS / "keras_epoch.py", data / "train.csv").output)
    truth = {Path(photo["path"]).name: photo["sign"] for photo in csv.DictReader((data / "test.csv").open())}
    for effort in ("quick", "standard"):
        options = ["--label", "sign", "--group", "track", "--preset", "gtsrb", "--effort", effort]
        run, accuracy = trained(data, scratch / effort, effort, *options)
        row(f"GTSRB, {effort}", run, accuracy, f"{run.seconds / epoch:.2f} Keras epochs of {epoch:.0f} s")
        run = timed(CURBSIDE, "predict", effort, data / "test", "-w", scratch / effort, repeats=3)
        right = sum(
            truth[Path(photo["path"]).name] == photo["label"] for photo in csv.DictReader(run.output.splitlines())
        )
        row("predict with that model", run, f"{right / len(truth):.2%}", f"{len(truth) / run.seconds:,.0f} images/s")


def brands(data, scratch):
    from huggingface_hub import snapshot_download

    from curbside import Settings

    for name in (Settings().backbone_name, "google/siglip-base-patch16-224"):
        snapshot_download(name, allow_patterns=["*.json", "*.safetensors", "*.model"])
    peer = timed(sys.executable, PEERS / "siglip_probe.py", data / "brands")
    row("brands, the plain SigLIP probe", peer, f"{float(peer.output):.2%}")
    options = ["--label", "brand", "--preset", "cars"]
    first, accuracy = trained(data / "brands", scratch / "brands", "first", *options)
    row("brands", first, accuracy, f"{peer.seconds / first.seconds:.2f}× the probe's speed")
    second, accuracy = trained(data / "brands", scratch / "brands", "second", *options, "--balance", "1")
    row("again, with `--balance 1`", second, accuracy, f"{second.seconds / first.seconds:.1%} of the first run")


def few(data, scratch):
    """Two brands, from 20 photos as they are and from 200 at a phone's size."""
    table = pl.read_csv(data / "brands/train.csv").filter(pl.col("brand").is_in(["Audi", "Ford"]))
    table = table.sample(fraction=1, shuffle=True, seed=0).with_columns(path=f"{data}/brands/" + pl.col("path"))
    for number, size in ((20, None), (200, PHONE)):
        folder = variations(table["path"].to_list(), scratch / f"few{number}", number, size, quality=92)
        photos = [(str(path), table["brand"][int(path.parent.name)]) for path in sorted(folder.rglob("*.jpg"))]
        rows = pl.DataFrame(photos, ["path", "brand"], orient="row")
        rows.tail(-number // 5).write_csv(folder / "train.csv")
        rows.head(number // 5).write_csv(folder / "test.csv")
        peer = timed(sys.executable, PEERS / "siglip_probe.py", folder)
        run, _ = trained(folder, scratch / f"few{number}-workspace", "few", "--label", "brand", "--preset", "cars")
        row(f"{number} photos of {size or 'listings'}", run, "", f"{peer.seconds / run.seconds:.2f}× the probe's speed")


def start(data, scratch):
    row("`curbside --help`", timed(CURBSIDE, "--help", repeats=9))
    row("`curbside demo`", timed(CURBSIDE, "demo", "-w", scratch / "demo"))


def main():
    jobs = {job.__name__: job for job in (start, brands, few, signs)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds gtsrb/ and brands/, each with train.csv and test.csv")
    parser.add_argument("--only", nargs="+", choices=jobs, default=list(jobs))
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the workspaces in this new folder")
    arguments = parser.parse_args()
    print("| work | test accuracy (95% interval) | time | memory | against the peer |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.only:
            jobs[name](arguments.data.resolve(), arguments.keep or Path(scratch))


if __name__ == "__main__":
    main()
