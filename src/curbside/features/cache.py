"""A row of numbers for each picture, kept by content in shard files, so that no pass is done twice."""

import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from curbside.errors import DatasetError
from curbside.images.decode import WHOLE, Box
from curbside.images.framing import frame_shard
from curbside.models.runtime import Network
from curbside.progress import Progress
from curbside.shards import in_parallel, shard_size, sliced
from curbside.storage import fingerprint, staged

Pictures = list[tuple[str, Box]]
Pass = Callable[[Pictures], Iterable[tuple[np.ndarray, list[str | None]]]]

_SECONDS_AT_RISK = 5  # the most work that a crash loses
_SHARD_BYTES = 2**25


def crops_of(photos: pl.DataFrame) -> list[Box]:
    """What a model is shown of each photo: its `crop`, if triage gave it one, or all of it."""
    return list(map(tuple, photos["crop"].to_list())) if "crop" in photos.columns else [WHOLE] * len(photos)


def frames_of(
    photos: pl.DataFrame, side: int, cache: Path, progress: Progress, boxes: list[Box] | None = None
) -> np.ndarray:
    """uint8 [photo, side, side, 3]"""

    def decode_all(pictures: Pictures) -> Iterable[tuple[np.ndarray, list[str | None]]]:
        return in_parallel(partial(frame_shard, side=side), sliced(pictures, shard_size(pictures, 500)), len(pictures))

    return _cached(photos, boxes, cache / f"frames-{side}", decode_all, partial(progress.advance, "Resizing"))


def outputs_of(
    photos: pl.DataFrame, network: Network, cache: Path, progress: Progress, boxes: list[Box] | None = None
) -> np.ndarray:
    """What the network gives for each photo, or for a box in each."""
    return _cached(
        photos, boxes, _outputs_folder(network, cache), network.stream, partial(progress.advance, "Running the network")
    )


def keep_outputs(contents: list[str], rows: np.ndarray, network: Network, cache: Path) -> None:
    """Cache what the network gave for whole photos during another pass."""
    _write_shard(_outputs_folder(network, cache), np.array(contents, "S32"), rows)


def cached_outputs(network: Network, cache: Path) -> Iterable[tuple[np.ndarray, np.ndarray]]:
    """Keys and rows, shard by shard. A whole photo's key is its content."""
    return ((shard["key"], shard["row"]) for shard in _shards(_outputs_folder(network, cache)))


def _outputs_folder(network: Network, cache: Path) -> Path:
    return cache / f"outputs-{network.id}"


def _cached(
    photos: pl.DataFrame, boxes: list[Box] | None, folder: Path, compute: Pass, advance: Callable[[int, int], None]
) -> np.ndarray:
    boxes = boxes or [WHOLE] * len(photos)
    keys = np.array(
        [
            content if box == WHOLE else fingerprint(content, box)
            for content, box in zip(photos["content"], boxes, strict=True)
        ],
        "S32",
    )
    wanted, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    missing = np.sort(
        first[~np.isin(wanted, np.concatenate([wanted[:0], *(shard["key"] for shard in _shards(folder))]))]
    )
    if len(missing):
        paths = photos["path"].to_list()
        _fill(folder, keys[missing], [(paths[at], boxes[at]) for at in missing], compute, advance)
    rows = None
    for shard in _shards(folder):
        if rows is None:
            rows = np.empty((len(keys), *shard["row"].shape[1:]), shard["row"].dtype)
        places = np.searchsorted(wanted, shard["key"]).clip(max=len(wanted) - 1)
        found = wanted[places] == shard["key"]
        rows[first[places[found]]] = shard["row"][found]
    assert rows is not None
    repeats = np.flatnonzero(first[inverse] != np.arange(len(keys)))
    rows[repeats] = rows[first[inverse[repeats]]]
    return rows


def _shards(folder: Path) -> Iterable[np.ndarray]:
    for file in sorted(folder.glob("*.npy")):
        try:
            yield np.load(file, mmap_mode="r")
        except (ValueError, EOFError):
            file.unlink()  # cut short by a power failure; its rows are computed again


def _fill(
    folder: Path, keys: np.ndarray, pictures: Pictures, compute: Pass, advance: Callable[[int, int], None]
) -> None:
    pending: list[np.ndarray] = []
    done, saved, saved_at = 0, 0, time.monotonic()
    for rows, errors in compute(pictures):
        for (path, _), error in zip(pictures[done : done + len(rows)], errors, strict=True):
            if error:
                raise DatasetError(f"{path} can no longer be read ({error}). Put it back, or run again without it.")
        pending.append(rows)
        done += len(rows)
        advance(done, len(keys))
        if (
            done == len(keys)
            or (done - saved) * rows[0].nbytes > _SHARD_BYTES
            or time.monotonic() - saved_at > _SECONDS_AT_RISK
        ):
            _write_shard(folder, keys[saved:done], np.concatenate(pending))
            pending, saved, saved_at = [], done, time.monotonic()


def _write_shard(folder: Path, keys: np.ndarray, rows: np.ndarray) -> None:
    shard = np.empty(len(keys), [("key", keys.dtype), ("row", rows.dtype, rows.shape[1:])])
    shard["key"], shard["row"] = keys, rows
    with staged(folder / f"{fingerprint(keys.tobytes())}.npy") as draft, draft.open("wb") as stream:
        np.save(stream, shard)
