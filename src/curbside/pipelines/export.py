"""The `export` command: writing a model as one ONNX file, and checking that file against `predict`."""

import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl

from curbside.errors import DatasetError, ModelError, PhotoError, WorkspaceError
from curbside.evaluation.scoring import measure_name
from curbside.images.drawn_signs import draw_signs
from curbside.images.framing import BOX_MARGIN, crop_batch, crop_keeping_aspect
from curbside.inference.feature_cache import crop_boxes
from curbside.inference.onnx_export import build_export_graph
from curbside.inference.onnx_runtime import quantise, run_exported_model
from curbside.inference.predictor import Predictor
from curbside.models.model import Model
from curbside.models.saved_model import MANIFEST
from curbside.out_of_core.positions import sample_rows
from curbside.parallel import chunked, map_in_threads
from curbside.pipelines.saved_datasets import load_dataset
from curbside.pipelines.store import PathLike, SavedModel, Store
from curbside.results import Exported
from curbside.settings import Settings
from curbside.sources.objects import has_box, has_objects, sample_noun, sample_regions
from curbside.sources.photo_table import IS_USED
from curbside.sources.read import SourceLike
from curbside.sources.scan import scan_photos
from curbside.storage import absolute_path, atomic_write

_CHECKED_FOR_SMALL_NETWORKS, _CHECKED_FOR_BACKBONES = 2000, 100
_CALIBRATED_FOR_SMALL_NETWORKS, _CALIBRATED_FOR_BACKBONES = 200, 24
_MAX_CUT_OUT_SIDE = 640
_MAX_FILE_BYTES = 2**31 - 2**24
# `predict` decodes a large JPEG at reduced size and may compute in bfloat16, so a close call can go either way. A
# mismatch counts as clear only if `predict` prefers its own class by this much probability.
_CLEAR_MARGIN = 0.3
_MAX_CLEAR_MISMATCH_RATE, _MAX_MEAN_DIFFERENCE = 0.01, 0.05
_INT8_TOLERANCE_FACTOR = 10


def export(
    store: Store,
    model_name: PathLike,
    target: PathLike,
    check: "SourceLike | None",
    sample: int | None,
    int8: bool,
    overwrite: bool,
) -> Exported:
    """Write the ONNX file, unless its predictions differ too much from those of `predict`."""
    saved, file = store.open_model(model_name), absolute_path(target)
    model = saved.model
    if file.suffix.lower() != ".onnx" or file.is_dir() or (file.parent / MANIFEST).exists():
        raise WorkspaceError(f"{file} must be a .onnx file outside any model's folder.")
    if file.exists() and not overwrite:
        raise WorkspaceError(f"{file} exists. Choose another name, or add --overwrite.")
    if sum(graph.stat().st_size for graph in saved.folder.glob("*.onnx")) > _MAX_FILE_BYTES * (3 if int8 else 1):
        raise ModelError(f"{saved.folder} is over ONNX's limit of 2 GB for one file. Try --int8, or `distil` it.")
    with tempfile.TemporaryDirectory() as scratch, atomic_write(file) as draft:
        size = max(sample or 0, 0) or (_CHECKED_FOR_SMALL_NETWORKS if model.is_small else _CHECKED_FOR_BACKBONES)
        photos, calibration_photos, description = _find_photos(store, saved, check, size, Path(scratch))
        photos, expected = _predict_readable(model, _sample_files(photos, size, 0, Path(scratch)))
        quantised = _quantise_networks(model, calibration_photos, Path(scratch)) if int8 else {}
        draft.write_bytes(build_export_graph(model, quantised).SerializeToString())
        actual = run_exported_model(draft, photos["path"].to_list())
        agreement = _check_agreement(photos["path"], expected, actual, int8)
    if model.learned_from_boxes:
        store.progress.note(
            f"The model learned from boxes. Give the file a cut-out of each box, with a margin of {BOX_MARGIN:.0%} "
            "on every side."
        )

    def accuracy(probabilities: np.ndarray) -> float | None:
        if "label" not in photos.columns:
            return None
        return float((pl.Series(model.classes)[probabilities.argmax(1)] == photos["label"]).to_numpy().mean())

    return Exported(file, len(photos), description, agreement, accuracy(expected), accuracy(actual))


def _check_agreement(paths: pl.Series, expected: np.ndarray, actual: np.ndarray, int8: bool) -> float:
    """Return the share of photos on which the export gives `predict`'s class. Raise if the two differ too much."""
    margins = expected.max(1) - expected[np.arange(len(expected)), actual.argmax(1)]
    factor = _INT8_TOLERANCE_FACTOR if int8 else 1
    classes_agree = (margins > _CLEAR_MARGIN).mean() <= factor * _MAX_CLEAR_MISMATCH_RATE
    probabilities_agree = np.abs(actual - expected).max(1).mean() <= factor * _MAX_MEAN_DIFFERENCE
    if not (classes_agree and probabilities_agree):
        raise ModelError(
            f"The export disagrees with `predict` on {(margins > 0).sum()} of {len(margins)} photos, such as "
            f"{paths[int(margins.argmax())]}, so it wasn't written.{' Try without --int8.' if int8 else ''}"
        )
    return float((margins == 0).mean())


def _find_photos(
    store: Store, saved: SavedModel, check: "SourceLike | None", size: int, scratch: Path
) -> tuple[pl.DataFrame, pl.DataFrame, str]:
    """Return photos to check the export on, photos to calibrate int8 on, and a description of the first."""
    if check is not None:
        photos = store.read(check, Settings()).files.filter(IS_USED)
        if saved.model.learned_from_boxes and len(boxed := photos.filter(has_box(photos))):
            photos = scan_photos(boxed, None, store.progress).collect().filter(IS_USED, ~pl.col("bad_box"))
            photos = photos.with_columns(is_object=True)
        return photos, photos, f"{sample_noun(photos)}s"
    with suppress(DatasetError):
        dataset, limit = load_dataset(store, saved), max(size, _CALIBRATED_FOR_SMALL_NETWORKS)
        test, train = (
            store.relocate_moved_files(sample_rows(dataset.photos(split), limit)) for split in ("test", "train")
        )
        if Path((test if len(test) else train)["path"][0]).is_file():
            if len(test) and measure_name(test) == "agreement":
                test = test.drop("label")  # A model's labels can't give an accuracy.
            if len(test):
                return test, train, f"test {sample_noun(test)}s"
            return train.drop("label"), train, f"training {sample_noun(train)}s"
    store.progress.note(
        "The model's photos can't be found, so it is checked on drawn ones. Give real ones with --check."
    )
    draw_signs(scratch / "drawn", tracks=4, frames=1)
    drawn = store.read(scratch / "drawn", Settings()).files
    return drawn, drawn.clear(), "drawn images"


def _sample_files(photos: pl.DataFrame, size: int, seed: int, scratch: Path) -> pl.DataFrame:
    """Return a random sample of the rows. Objects are cut out to files, since the export takes a whole image."""
    photos = photos.sample(fraction=1, shuffle=True, seed=seed).head(size)
    if not has_objects(photos):
        return photos
    regions = sample_regions(photos)

    def cut_out(index: int) -> str:
        path, width, height = (photos[name][index] for name in ("path", "width", "height"))
        file = scratch / f"{Path(path).stem}-{seed}-{index}.png"
        with suppress(PhotoError):  # The missing file will count as unreadable.
            crop_keeping_aspect(path, (width, height), regions[index], _MAX_CUT_OUT_SIDE).save(file, compress_level=1)
        return str(file)

    return photos.with_columns(path=pl.Series(map_in_threads(cut_out, range(len(photos)))))


def _predict_readable(model: Model, photos: pl.DataFrame) -> tuple[pl.DataFrame, np.ndarray]:
    """Return the photos that can be read and their probabilities. All are taken as uncropped, as the export does."""
    rows = photos.select("path", pl.selectors.by_name("label", require_all=False), cropped=False)
    batches = list(map_in_threads(Predictor(model).predict, chunked(rows, model.shard_size)))
    if not any(batch.photos["error"].has_nulls() for batch in batches):
        raise DatasetError("None of the photos to check the export on can be read. Give others with --check.")
    photos = pl.concat(batch.photos for batch in batches)
    readable = photos["error"].is_null()
    return photos.filter(readable), np.concatenate([batch.probabilities for batch in batches])[readable.to_numpy()]


def _quantise_networks(model: Model, photos: pl.DataFrame, scratch: Path) -> dict[Path, Path]:
    """Write an int8 copy of each classifier network, and return the path of each by the path of its original."""
    if photos.is_empty():
        raise DatasetError("--int8 needs real photos, to set its ranges and measure its cost. Give some with --check.")
    size = _CALIBRATED_FOR_SMALL_NETWORKS if model.is_small else _CALIBRATED_FOR_BACKBONES
    photos, _ = _predict_readable(model, _sample_files(photos, size, 1, scratch))
    crops = list(zip(photos["path"], crop_boxes(photos), strict=True))
    files = {}
    for network in {member.network for member in model.members}:
        files[network.file] = scratch / network.file.name
        quantise(network.file, files[network.file], crop_batch(crops, network.side)[0])
    return files
