"""Exporting a model, and checking the export against `predict`."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from curbside.errors import DatasetError, ModelError, WorkspaceError
from curbside.evaluation.scoring import measure_name
from curbside.images.drawn_signs import draw_signs
from curbside.images.framing import crop_batch
from curbside.inference.feature_cache import crop_boxes
from curbside.inference.onnx_export import build_export_graph
from curbside.inference.onnx_runtime import quantise, run_exported_model
from curbside.inference.predictor import Predictor
from curbside.models.model import Model
from curbside.models.saved_model import MANIFEST, load_model
from curbside.parallel import chunked, map_in_threads
from curbside.pipelines.store import Store
from curbside.pipelines.train import dataset_of
from curbside.results import Exported
from curbside.settings import Settings
from curbside.sources.photo_table import IS_USED
from curbside.sources.read import SourceLike
from curbside.storage import atomic_write

_CHECKED_FOR_SMALL_NETWORKS, _CHECKED_FOR_BACKBONES = 2000, 100
_CALIBRATED_ON = 200
_LARGEST_FILE = 2**31 - 2**24
# `predict` decodes a large JPEG at reduced size and may compute in bfloat16, so a close call can go either way.
_CLEAR_LEAD, _MOST_CLEAR_MISMATCHES, _MOST_DRIFT = 0.3, 0.01, 0.05
_INT8_ALLOWANCE = 10


def export(
    store: Store, folder: Path, file: Path, check: "SourceLike | None", sample: int | None, int8: bool, overwrite: bool
) -> Exported:
    model = load_model(folder)
    if file.suffix.lower() != ".onnx" or file.is_dir() or (file.parent / MANIFEST).exists():
        raise WorkspaceError(f"{file} must be a .onnx file outside any model's folder.")
    if file.exists() and not overwrite:
        raise WorkspaceError(f"{file} exists. Choose another name, or add --overwrite.")
    if sum(own.stat().st_size for own in folder.glob("*.onnx")) > _LARGEST_FILE * (3 if int8 else 1):
        raise ModelError(f"{folder} is over ONNX's limit of 2 GB for one file. Try --int8, or `distil` it.")
    with tempfile.TemporaryDirectory() as scratch, atomic_write(file) as draft:
        photos, learned, origin = _photos(store, folder, model, check, Path(scratch))
        photos = photos.sample(fraction=1, shuffle=True, seed=0).head(
            max(sample or 0, 0) or (_CHECKED_FOR_SMALL_NETWORKS if model.is_small else _CHECKED_FOR_BACKBONES)
        )
        photos, wanted = _predicted(model, photos)
        draft.write_bytes(
            build_export_graph(model, _quantised(model, learned, Path(scratch)) if int8 else {}).SerializeToString()
        )
        found = run_exported_model(draft, photos["path"].to_list())
        lead = wanted.max(1) - wanted[np.arange(len(wanted)), found.argmax(1)]
        allowance, drift = _INT8_ALLOWANCE if int8 else 1, np.abs(found - wanted).max(1).mean()
        if not ((lead > _CLEAR_LEAD).mean() <= allowance * _MOST_CLEAR_MISMATCHES and drift <= allowance * _MOST_DRIFT):
            raise ModelError(
                f"The export disagrees with `predict` on {(lead > 0).sum()} of {len(lead)} photos, such as "
                f"{photos['path'][int(lead.argmax())]}, so it wasn't written.{' Try without --int8.' if int8 else ''}"
            )
    labelled = "label" in photos.columns
    before, after = (
        float((pl.Series(model.classes)[own.argmax(1)] == photos["label"]).to_numpy().mean()) if labelled else None
        for own in (wanted, found)
    )
    return Exported(file, len(photos), origin, float((lead == 0).mean()), before, after)


def _photos(
    store: Store, folder: Path, model: Model, check: "SourceLike | None", scratch: Path
) -> tuple[pl.DataFrame, pl.DataFrame, str]:
    """Photos to check on, photos to calibrate int8 on, and what the first are."""
    if check is not None:
        photos = store.read(check, Settings()).files.filter(IS_USED)
        return photos, photos, "photos"
    try:
        dataset = dataset_of(store, folder, model)
        test, train = dataset.photos("test"), dataset.photos("train")
        if Path((test if len(test) else train)["path"][0]).is_file():
            if len(test) and measure_name(test) == "agreement":
                test = test.drop("label")  # A model's labels can't give an accuracy.
            return (test, train, "test photos") if len(test) else (train.drop("label"), train, "training photos")
    except DatasetError:
        pass
    store.progress.note(
        "The model's photos aren't at hand, so it is checked on drawn ones. Give real ones with --check."
    )
    draw_signs(scratch / "drawn", tracks=4, frames=1)
    drawn = store.read(scratch / "drawn", Settings()).files
    return drawn, drawn.clear(), "drawn pictures"


def _predicted(model: Model, photos: pl.DataFrame) -> tuple[pl.DataFrame, np.ndarray]:
    """Those that can be read, taken as raw photos, and `predict`'s probabilities for them."""
    asked = photos.select(
        "path", pl.selectors.by_name("label", require_all=False), cropped=False, error=pl.lit(None, pl.String)
    )
    shards = list(map_in_threads(Predictor(model).predict, chunked(asked, model.shard_size)))
    if not shards or not (read := (photos := pl.concat(part.photos for part in shards))["error"].is_null()).any():
        raise DatasetError("None of the photos to check the export on can be read. Give others with --check.")
    return photos.filter(read), np.concatenate([part.probabilities for part in shards])[read.to_numpy()]


def _quantised(model: Model, photos: pl.DataFrame, scratch: Path) -> dict[Path, Path]:
    if photos.is_empty():
        raise DatasetError("--int8 needs real photos, to set its ranges and measure its cost. Give some with --check.")
    photos, _ = _predicted(
        model,
        photos.sample(fraction=1, shuffle=True, seed=1).head(_CALIBRATED_ON if model.is_small else 24),
    )
    pictures = list(zip(photos["path"], crop_boxes(photos), strict=True))
    files = {}
    for network in {member.network for member in model.members}:
        files[network.file] = scratch / network.file.name
        quantise(network.file, files[network.file], crop_batch(pictures, network.side)[0])
    return files
