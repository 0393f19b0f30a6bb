"""Run the commands as whole processes on large inputs, and print each one's time and peak memory.

Usage: scale.py files DATA FOLDER PHOTOS MODEL [cold]
       scale.py workspace DATA FOLDER PHOTOS

`files` writes small JPEGs to FOLDER/photos unless it exists, and runs `add`, `predict` with the MODEL, and `triage` on
them. The triage network takes half an hour for a million photos on two cores, so unless `cold` is given, the cache is
first filled with its outputs for other photos. `workspace` builds a synthetic workspace in FOLDER unless it exists, as
large_workspace.py describes, and runs `status` and `train` there.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from PIL import Image

from curbside.images.decode import FULL_BOX
from curbside.inference.triage_network import triage_network
from curbside.out_of_core.batches import iter_batches
from curbside.pipelines.store import Store
from curbside.progress import SILENT

import large_workspace
from synthetic import PHOTOS_PER_LISTING
from timing import CURBSIDE, timed


def write_photos(pictures, folder, count):
    """Write distinct 96×64 photos, each a blend of crops of two real ones, as brand/listing/number.jpg."""
    random, images = np.random.default_rng(0), [Image.open(path).convert("RGB").resize((128, 84)) for path in pictures]

    def crop():
        index, left, top = random.integers([len(images), 33, 21]).tolist()
        return images[index].crop((left, top, left + 96, top + 64))

    for photo in range(count):
        listing, number = divmod(photo, PHOTOS_PER_LISTING)
        (parent := folder / f"brand-{listing % 40:02}" / str(30_000_000 + listing)).mkdir(parents=True, exist_ok=True)
        Image.blend(crop(), crop(), random.uniform(0.3, 0.7)).save(parent / f"{number:02}.jpg", quality=70)


def fill_triage_cache(workspace, pictures):
    """Store the triage network's output for one of the pictures under each added photo's hash."""
    store, outputs = Store(workspace, SILENT), triage_network().run_shard([(path, FULL_BOX) for path in pictures])[0]
    for batch in iter_batches(store.added_sources()[0].files):
        contents = store.catalog.known_files(batch["path"])["content"].to_list()
        store.feature_cache.store_outputs(contents, outputs[np.arange(len(contents)) % len(outputs)], triage_network())


def report(name, *command):
    run = timed(CURBSIDE, *command)
    print(f"{name}: {run.seconds:.1f} s, {run.gigabytes:.2f} GB, {run.total_gigabytes:.2f} GB with workers", flush=True)


def files(data, folder, count, model, cold=None):
    pictures = [str(data / "listings" / path) for path in pl.read_csv(data / "listings/labels.csv")["path"]]
    if not (photos := folder / "photos").exists():
        write_photos(pictures, photos, count)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        workspace = Path(scratch, "workspace")
        report("add", "add", photos, "-w", workspace)
        report("add again", "add", photos, "-w", workspace)
        report("predict", "predict", model, photos, "--csv", Path(scratch, "answers.csv"), "-w", workspace)
        fill_triage_cache(workspace, pictures[:500])
        report("triage, with the network's outputs cached", "triage", photos, "-w", workspace)
        if cold:
            report("triage in a new workspace", "triage", photos, "-w", Path(scratch, "new"))


def workspace(data, folder, count):
    if not folder.exists():
        # A process of its own builds it, so that this one holds no memory while the commands run.
        timed(sys.executable, large_workspace.__file__, data, folder, count)
    options = ["--preset", "cars", "--label", "brand", "--backbone", folder / "backbone"]
    report("status", "status", "-w", folder / "workspace")
    report("train", "train", *options, "-w", folder / "workspace")


if __name__ == "__main__":
    job, data, folder, count, *others = sys.argv[1:]
    {"files": files, "workspace": workspace}[job](Path(data).resolve(), Path(folder).resolve(), int(count), *others)
