"""The reader for WebDataset shards: tars in which the consecutive files that share a key are one sample."""

import re
from contextlib import suppress
from functools import cache
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import polars as pl

from curbside.errors import SourceError
from curbside.sources.photo_table import Source
from curbside.sources.readers.base import ReadRequest
from curbside.sources.readers.containers.img2dataset import join_metadata, read_metadata, without_download_columns
from curbside.sources.readers.containers.photo_bytes import is_photo_member
from curbside.sources.readers.containers.shards import (
    INDEX,
    NAME,
    STORED_PATH,
    candidate_files,
    stack_shards,
    to_source,
    with_class_names,
)
from curbside.sources.readers.containers.sidecars import (
    SIDECAR_SUFFIXES,
    parse_sidecar,
    with_sidecar_fields,
)
from curbside.sources.readers.containers.tar_members import TAR_SUFFIXES, walk_tar
from curbside.sources.readers.containers.unpacking import place_photos, shard_folder
from curbside.sources.table_formats.class_lists import find_class_list
from curbside.storage import atomic_write, cache_key

NUMBERED_SHARD = r"(?i)(^|[-_.]|shard)(0\d*|\d{5,6})\.(tar|tar\.gz|tgz)$|\d-of-\d+\.(tar|tar\.gz|tgz)$"
_SNIFFED_MEMBERS = 30
# An archive of YOLO or LabelMe annotations also pairs each photo with a text or JSON file.
_BOX_ANNOTATION = rb'\A\s*\d+([ \t]+[\d.e-]+){4}|"shapes"\s*:'


class WebDatasetReader:
    """Reads tar shards with KEY.jpg and KEY.cls, KEY.json or KEY.txt. img2dataset's `webdataset` output is one case."""

    def recognises(self, request: ReadRequest) -> bool:
        return any(map(is_tar_shard, _find_tars(request)))

    def read(self, request: ReadRequest) -> Source:
        files = _find_tars(request)
        shards: dict[Path, pl.DataFrame] = {}
        notes = []
        class_list_near = cache(lambda folder: find_class_list([folder, folder.parent], request.settings.encoding))
        for file in files:
            shards[file] = samples = _read_shard(file, request, write_sample=not shards)
            if "cls" in samples.columns and samples["cls"].str.contains(r"^-?\d+$").all():
                names, name_notes = class_list_near(file.parent)
                shards[file] = with_class_names(samples, "cls", names, file)
                notes += name_notes
        samples, split_notes = stack_shards(request, shards)
        class_column = "cls" if "cls" in samples.columns else None
        return to_source(request, files, samples, [*dict.fromkeys(notes), *split_notes], class_column)


def _find_tars(request: ReadRequest) -> list[Path]:
    """Return the source's tars. img2dataset's table of a shard stands for the tar beside it."""
    if request.is_file_ending_in(".parquet") and request.source.with_suffix(".tar").is_file():
        return [] if read_metadata(request.source) is None else [request.source.with_suffix(".tar")]
    return candidate_files(request, TAR_SUFFIXES)


def is_tar_shard(file: Path) -> bool:
    """Return whether a tar is a shard and not an ordinary archive, judging by its name and its first members."""
    names = []
    with suppress(SourceError, OSError):  # Whichever reader takes a damaged file reports the damage.
        for name, read in islice(walk_tar(file), _SNIFFED_MEMBERS):
            if name.lower().endswith((".txt", ".json")) and re.search(_BOX_ANNOTATION, read()):
                return False
            if not name.rpartition("/")[2].startswith("."):
                names.append(name.removeprefix("./"))
    photo_keys = {_split_name(name)[0] for name in names if is_photo_member(name)}
    sidecars = [suffix for key, suffix in map(_split_name, names) if key in photo_keys and suffix in SIDECAR_SUFFIXES]
    is_flat = not any("/" in name for name in names)
    if re.search(NUMBERED_SHARD, file.name):
        return bool(sidecars) or (is_flat and bool(names) and all(map(is_photo_member, names)))
    return "cls" in sidecars or (is_flat and len(sidecars) >= max(len(photo_keys) - 1, 1))


def _split_name(name: str) -> tuple[str, str]:
    """Return a member's key and its suffix in lower case."""
    key, _, suffix = name.removeprefix("./").rpartition(".")
    return key, suffix.lower()


def _read_shard(file: Path, request: ReadRequest, write_sample: bool) -> pl.DataFrame:
    """Return a shard's samples. Its members are listed once, and the list is kept with its photos."""
    metadata, workspace, encoding = read_metadata(file), request.workspace, request.settings.encoding
    cached = shard_folder(file, None, workspace) / f"{cache_key(metadata is None, encoding)}.parquet"
    if cached.exists():
        samples = pl.read_parquet(cached, glob=False)
    else:
        samples = _list_samples(file, encoding, read_sidecars=metadata is None)
        with atomic_write(cached) as draft:
            samples.write_parquet(draft)
    # The files are numbered, because a key such as `shard3_0042` would be taken for a listing's id and a counter.
    members = samples.unique(INDEX, maintain_order=True)[NAME]
    names = [f"{index}.{_split_name(name)[1]}" for index, name in enumerate(members)]
    paths = place_photos(file, None, names, workspace, write_sample)
    samples = samples.with_columns(paths.gather(samples[INDEX]).alias(STORED_PATH))
    # In a sample with several photos, such as KEY.jpg and KEY.mask.png, the plainly named one is the photo.
    extends_key = pl.col("key").str.replace(r"\.[^./]*$", "")
    samples = samples.filter((extends_key == pl.col("key")) | ~extends_key.is_in(pl.col("key").implode()))
    return without_download_columns(samples) if metadata is None else join_metadata(samples, metadata)


def _list_samples(file: Path, encoding: str | None, read_sidecars: bool) -> pl.DataFrame:
    """Return a row for each photo in a tar, with its key and the fields of its sidecar files."""
    photos = []
    fields_by_key: dict[str, dict[str, Any]] = {}
    # A key's files needn't be adjacent, since `tar` doesn't sort them. If a key recurs, each photo takes its own run.
    for key, members in groupby(walk_tar(file), lambda member: _split_name(member[0])[0]):
        fields: dict[str, Any] = {}
        for name, read in members:
            suffix = _split_name(name)[1]
            if is_photo_member(name):
                photos.append((name.removeprefix("./"), key, fields))
            elif read_sidecars and suffix in SIDECAR_SUFFIXES and not name.rpartition("/")[2].startswith("."):
                fields |= parse_sidecar(suffix, read(), f"{name} in {file}", encoding)
        fields_by_key[key] = fields_by_key.get(key, {}) | fields
    is_repeated = pl.Series([key for _, key, _ in photos], dtype=pl.String).is_duplicated()
    records = [
        # WebDataset ends a key at the first dot, so KEY.cls also describes KEY.left.jpg.
        fields if repeated else fields_by_key[key] or fields_by_key.get(_split_name(key)[0], {})
        for (_, key, fields), repeated in zip(photos, is_repeated, strict=True)
    ]
    table = pl.DataFrame([photo[:2] for photo in photos], {NAME: pl.String, "key": pl.String}, orient="row")
    return with_sidecar_fields(table, records, file)
