"""Writing of a shard's photos into the workspace as files, so that they can be cached and shown like any others.

Listing a source writes only its first chunk of photos, which a dry run decodes as its sample. The path of each photo
that is still to be written starts with `PACKED`, and the download step writes it. A chunk is a folder that appears
whole or not at all, so an interrupted command carries on from the chunk that it was writing.
"""

import json
import os
from itertools import islice
from pathlib import Path

import polars as pl

from curbside.errors import SourceError
from curbside.progress import Progress
from curbside.sources.archives import MAX_EXPANSION_RATIO, max_unpacked_bytes
from curbside.sources.readers.containers.photo_bytes import stream_parquet_column, stream_tar_photos
from curbside.storage import atomic_write, fingerprint, require_disk_space

PACKED = "packed://"
CHUNK_PHOTOS = 200
_SHARDS, _CONTENTS = "shards", "contents.json"


def shard_folder(file: Path, column: str | None, workspace: Path) -> Path:
    """Return the folder for the photos of a tar, or of a Parquet file's column. A changed shard gets a new folder."""
    status = file.stat()
    return workspace / _SHARDS / fingerprint(str(file), status.st_size, status.st_mtime_ns, column)


def place_photos(file: Path, column: str | None, names: list[str], workspace: Path, write_sample: bool) -> pl.Series:
    """Return the path of each photo in a shard, given a safe and distinct file name for each."""
    folder = shard_folder(file, column, workspace)
    if not (folder / _CONTENTS).exists():
        with atomic_write(folder / _CONTENTS) as draft:
            draft.write_text(json.dumps({"file": str(file), "column": column, "names": names}))
    if write_sample and names and not (folder / "0").is_dir():
        _write_chunks(folder, chunk_count=1)
    written = set(os.listdir(folder))
    chunks = map(str, range(len(names) // CHUNK_PHOTOS + 1))
    prefixes = [("" if chunk in written else PACKED) + os.path.join(folder, chunk, "") for chunk in chunks]
    return pl.Series([prefixes[index // CHUNK_PHOTOS] + name for index, name in enumerate(names)], dtype=pl.String)


def with_unpacked_photos(files: pl.DataFrame, workspace: Path, progress: Progress) -> pl.DataFrame:
    """Write the photos whose paths start with `PACKED`, and give them the paths of their files."""
    # Only the workspace's own folders are matched, because a cell of a user's table could start with `PACKED` too.
    root = pl.escape_regex(os.path.join(workspace, _SHARDS, ""))
    folders = files["path"].str.extract(rf"^{PACKED}({root}[0-9a-f]+)[/\\]").drop_nulls().unique(maintain_order=True)
    for done, folder in enumerate(folders, 1):
        _write_chunks(Path(folder))
        progress.advance("Unpacking shards", done, len(folders))
    return files.with_columns(pl.col("path").str.strip_prefix(PACKED))


def _write_chunks(folder: Path, chunk_count: int | None = None) -> None:
    """Write the missing chunks of a shard's folder, or only those among its first `chunk_count`."""
    contents = json.loads((folder / _CONTENTS).read_bytes())
    file, column, names = Path(contents["file"]), contents["column"], contents["names"]
    if chunk_count is None:
        missing_share = 1 - len(os.listdir(folder)) * CHUNK_PHOTOS / len(names)
        require_disk_space(folder, missing_share * file.stat().st_size, f"Unpacking {file.name}")
    photos = stream_tar_photos(file) if column is None else stream_parquet_column(file, column)
    remaining_bytes = max_unpacked_bytes(file)
    for chunk, start in islice(enumerate(range(0, len(names), CHUNK_PHOTOS)), chunk_count):
        named_photos = zip(names[start : start + CHUNK_PHOTOS], photos, strict=False)
        if (folder / str(chunk)).is_dir():
            remaining_bytes -= sum(len(data) for _, data in named_photos)
            continue
        with atomic_write(folder / str(chunk)) as draft:
            draft.mkdir()
            for name, data in named_photos:
                remaining_bytes -= len(data)
                if remaining_bytes < 0:
                    raise SourceError(f"{file} expands to over {MAX_EXPANSION_RATIO} times its size, as no photos do.")
                with open(f"{draft}{os.sep}{name}", "wb") as photo:
                    photo.write(data)
