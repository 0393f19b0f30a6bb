"""Build a workspace of any number of synthetic listing photos, in the state in which `add` and `triage` leave one.

Usage: large_workspace.py DATA FOLDER PHOTOS [WIDTH]

The catalog and the cache are real, and their rows are synthetic. Each listing's folder is a link to a few real photos,
so every path opens, and has the size and time that the catalog records. As in a real scrape, the brands are unbalanced,
a third of the photos are usable, some cars are listed twice with re-saved photos, and some photos are placeholders.
The cached features are WIDTH numbers from a backbone of random weights, because 768 of them take 3 GB a million photos.
"""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import polars as pl

from curbside import Settings
from curbside.images.decode import FULL_BOX
from curbside.inference.feature_cache import crop_boxes, crop_keys
from curbside.inference.triage_network import OUTPUT_SLICES, TriageOutput, triage_network, with_crops
from curbside.models.backbone import Backbone
from curbside.pipelines.store import Store
from curbside.progress import SILENT
from curbside.sources.photo_table import concat_photo_tables

from synthetic import PHOTOS_PER_LISTING, signatures

BRANDS = [f"brand-{number:02}" for number in range(60)]
SOURCES = 4
LISTINGS_PER_PART = 2500
USABLE_SHARE = 5 / 15.8
RELISTED_SHARE, PLACEHOLDER_SHARE = 0.02, 0.003
_ALBUMS = 50


def make_backbone(folder, width):
    """Save a tiny vision transformer with random weights, whose embeddings have `width` numbers."""
    import torch
    from transformers import ViTConfig, ViTImageProcessor, ViTModel

    torch.manual_seed(0)
    config = ViTConfig(
        hidden_size=width, num_hidden_layers=1, num_attention_heads=1, intermediate_size=32, image_size=32
    )
    ViTModel(config).save_pretrained(folder)
    ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)


def make_albums(pictures, folder):
    """Copy real photos into the folders that listings link to. Return their sizes and times, as [album, photo, 2]."""
    stats = []
    for index, picture in enumerate(pictures[: _ALBUMS * PHOTOS_PER_LISTING]):
        album, number = divmod(index, PHOTOS_PER_LISTING)
        (folder / str(album)).mkdir(parents=True, exist_ok=True)
        status = os.stat(shutil.copy(picture, folder / f"{album}/{number:02}.jpg"))
        stats.append((status.st_size, status.st_mtime_ns))
    return np.array(stats).reshape(_ALBUMS, PHOTOS_PER_LISTING, 2)


class Builder:
    def __init__(self, data, folder, width):
        pictures = [str(data / "listings" / path) for path in pl.read_csv(data / "listings/labels.csv")["path"]]
        self.folder, self.store, self.random = folder, Store(folder / "workspace", SILENT), np.random.default_rng(0)
        self.stats = make_albums(pictures, folder / "albums")
        make_backbone(folder / "backbone", width)
        settings = Settings(backbone=str(folder / "backbone"))
        self.backbone = Backbone.from_settings(settings, self.store.cache, SILENT).network
        self.centres = self.random.standard_normal((len(BRANDS), width), np.float32)
        self.triage_outputs = triage_network().run_shard([(path, FULL_BOX) for path in pictures])[0]
        usable = TriageOutput.from_outputs(self.triage_outputs, {}).verdicts()["usable"].to_numpy()
        self.triage_shares = np.where(usable, USABLE_SHARE / usable.sum(), (1 - USABLE_SHARE) / (~usable).sum())
        self.labels = []
        self.placeholder = self.random.bytes(16).hex(), signatures(1, self.random)[0]

    def add_listings(self, first, count):
        """Record the scans, triage outputs and features of some listings. Return their rows of the photo table."""
        random, photos = self.random, count * PHOTOS_PER_LISTING
        brands, sketches = (random.random(count) ** 3 * len(BRANDS)).astype(int), signatures(photos, random)
        if relisted := int(RELISTED_SHARE * count):
            originals = sketches[: relisted * PHOTOS_PER_LISTING]
            brands[-relisted:] = brands[:relisted]
            sketches[-len(originals) :] = (originals + random.normal(0, 0.6, originals.shape)).round().clip(0, 255)
        contents = np.frombuffer(random.bytes(16 * photos).hex().encode(), "S32").astype(str)
        is_placeholder = random.random(photos) < PLACEHOLDER_SHARE
        contents[is_placeholder], sketches[is_placeholder] = self.placeholder

        listings = np.arange(first, first + count)
        for listing, brand in zip(listings, brands, strict=True):
            (parent := self.folder / "photos" / BRANDS[brand]).mkdir(parents=True, exist_ok=True)
            os.symlink(f"../../albums/{listing % _ALBUMS}", parent / str(30_000_000 + listing))
        listing, number = np.repeat(listings, PHOTOS_PER_LISTING), np.arange(photos) % PHOTOS_PER_LISTING
        brands = np.repeat(brands, PHOTOS_PER_LISTING)
        rows = pl.DataFrame({"brand": pl.Series(BRANDS)[brands], "listing": 30_000_000 + listing, "number": number})
        name = pl.col("number").cast(pl.String).str.zfill(2)
        rows = rows.with_columns(
            path=pl.format("{}/{}/{}/{}.jpg", pl.lit(str(self.folder / "photos")), "brand", "listing", name),
            content=contents,
            cropped=False,
        )
        sizes, times = self.stats[listing % _ALBUMS, number].T
        scans = rows.select(
            "path", "content", bytes=sizes, modified=times, width=380, height=250, sharpness=1 + random.random(photos)
        )
        self.store.catalog.record_files(scans.with_columns(signature=pl.Series(sketches.view("V288").ravel().tolist())))
        self.cache_outputs(rows.filter(pl.col("content").is_first_distinct()))
        return rows.select(
            "path",
            class_folder="brand",
            subfolder=pl.col("listing").cast(pl.String),
            **{
                "field:listing": pl.col("listing").cast(pl.String),
                "field:brand": "brand",
                "field:model": pl.format("{} model {}", "brand", pl.col("listing") % 12),
                "field:year": (2005 + pl.col("listing") % 18).cast(pl.String),
            },
        )

    def cache_outputs(self, rows):
        """Store what triage would, and a feature of each photo's crop that lies near the centre of its brand."""
        random, cache = self.random, self.store.feature_cache
        if cache.has_outputs(pl.DataFrame({"content": [self.placeholder[0]]}), triage_network())[0]:
            rows = rows.remove(content=self.placeholder[0])
        outputs = self.triage_outputs[random.choice(len(self.triage_outputs), len(rows), p=self.triage_shares)]
        outputs[:, OUTPUT_SLICES["box"]] += random.normal(0, 0.005, (len(rows), 4))
        cache.store_outputs(rows["content"].to_list(), outputs, triage_network())
        verdicts = TriageOutput.from_outputs(outputs, {}).verdicts()
        labels = verdicts.select(
            rows["content"],
            usable=pl.struct(
                value=pl.col("usable").replace_strict({True: "yes", False: "no"}), confidence="usable_probability"
            ),
            view=pl.struct(value="view", confidence="view_confidence"),
        )
        labels = labels.unpivot(index="content", variable_name="task", value_name="label").unnest("label")
        self.labels.append(labels.cast({"task": pl.Categorical, "value": pl.Categorical}))
        centres = self.centres[rows["brand"].replace_strict(BRANDS, range(len(BRANDS))).to_numpy()]
        noise = np.where(verdicts["usable"], 0.23, 0.6)[:, None] * np.sqrt(centres.shape[1])
        features = (centres + noise * random.standard_normal(centres.shape, np.float32)).astype(np.float32)
        features /= np.linalg.norm(features, axis=1, keepdims=True)
        cache.store_outputs(crop_keys(rows["content"], crop_boxes(with_crops(rows, verdicts))), features, self.backbone)


def build(data, folder, photos, width=64):
    """Write the workspace to `folder/workspace`, and the backbone whose features it holds to `folder/backbone`."""
    builder = Builder(data, folder, width)
    for number, listings in enumerate(np.array_split(np.arange(photos // PHOTOS_PER_LISTING), SOURCES), 1):
        parts = (listings[start : start + LISTINGS_PER_PART] for start in range(0, len(listings), LISTINGS_PER_PART))
        table = pl.concat(builder.add_listings(int(part[0]), len(part)) for part in parts)
        table = table.with_columns(rows=pl.format("{}:0", pl.row_index() + 1))
        builder.store.catalog.record_source(str(folder / f"scrape-{number}.csv"), concat_photo_tables(table), [])
        print(f"Source {number} of {SOURCES}: {len(table):,} photos", flush=True)
    labels = pl.concat(builder.labels).lazy().cast({pl.Categorical: pl.String})
    builder.store.catalog.record_labels("model", labels)


if __name__ == "__main__":
    build(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), *map(int, sys.argv[3:]))
