"""A workspace whose catalog describes far more photos than there are files."""

import os

import numpy as np
import polars as pl
from scipy.fft import idctn

from curbside import Settings
from curbside.catalog.catalog import Catalog
from curbside.inference.feature_cache import FeatureCache
from curbside.inference.triage_network import triage_network
from curbside.models.triage_classes import VIEWS
from curbside.pipelines.label import labelling_backbones
from curbside.pipelines.store import Store
from curbside.progress import SILENT
from curbside.sources.photo_table import concat_photo_tables

PHOTOS_PER_LISTING = 19


def signatures(number, random):
    """Sketches whose detail fades with frequency as a photo's does."""
    fade = (1 / (1 + np.hypot(*np.mgrid[:16, :16])) ** 1.3).astype(np.float32)
    light = idctn(random.standard_normal((number, 16, 16), np.float32) * fade * 600, axes=(1, 2), norm="ortho") + 120
    return np.hstack([light.reshape(number, -1), random.normal(128, 6, (number, 32))]).clip(0, 255).astype(np.uint8)


def synthetic_workspace(folder, number, pictures, features):
    """Each row's path is another spelling of one of `pictures`, so that it can be shown."""
    if folder.exists():
        return folder
    catalog, random, store = Catalog(folder), np.random.default_rng(0), Store(folder, SILENT)
    networks = [triage_network(), *(backbone.network for backbone in labelling_backbones(store, Settings()))] * features
    samples = [network.run_shard([(path, (0, 0, 1, 1)) for path in pictures[:200]])[0] for network in networks]
    for start in range(0, number, 100_000):
        rows = np.arange(start, min(start + 100_000, number))
        spellings = (f"{row // 200:b}".replace("0", "/").replace("1", "/.") for row in rows)
        files = pl.DataFrame(
            {
                "path": [
                    os.path.dirname(pictures[row % 200]) + f"{own}/" + os.path.basename(pictures[row % 200])
                    for row, own in zip(rows, spellings, strict=True)
                ],
                "content": [random.bytes(16).hex() for _ in rows],
                "signature": [row.tobytes() for row in signatures(len(rows), random)],
            }
        )
        catalog.record_files(files.with_columns(bytes=1, modified=1, width=380, height=250, sharpness=1))
        listing = pl.Series(rows // PHOTOS_PER_LISTING)
        fields = {"field:listing": listing.cast(pl.String), "field:brand": "brand " + (listing % 40).cast(pl.String)}
        catalog.record_source(f"part {start}", concat_photo_tables(files.select("path", **fields)), [])
        views = files.select(
            "content",
            task=pl.lit("view"),
            value=pl.Series(VIEWS)[rows % 8],
            confidence=pl.Series(random.random(len(rows))),
        )
        verdicts = views.with_columns(task=pl.lit("usable"), value=pl.Series(["yes", "no", "no"])[rows % 3])
        catalog.append_labels(pl.concat([views, verdicts]).with_columns(source=pl.lit("model")))
        catalog.append_labels(views[:200].with_columns(source=pl.lit("imported")))
        for network, sample in zip(networks, samples, strict=True):
            outputs = sample[rows % 200] + 0.01 * random.standard_normal((len(rows), sample.shape[1]), np.float32)
            FeatureCache(store.cache).store_outputs(files["content"].to_list(), outputs, network)
    return folder
