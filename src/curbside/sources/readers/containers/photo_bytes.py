"""Streams of the encoded photos in a shard, in the order in which they are stored."""

from collections.abc import Iterator
from pathlib import Path

from curbside.errors import SourceError
from curbside.images.decode import IMAGE_SUFFIXES
from curbside.sources.readers.containers.tar_members import walk_tar

_BATCH_ROWS = 32


def is_photo_member(name: str) -> bool:
    """Return whether a tar's member is a photo. The `._` files that macOS adds are not."""
    return name.lower().endswith(IMAGE_SUFFIXES) and not name.rpartition("/")[2].startswith(".")


def stream_tar_photos(file: Path) -> Iterator[bytes]:
    """Yield the bytes of each photo in a tar."""
    return (read() for name, read in walk_tar(file) if is_photo_member(name))


def stream_parquet_column(file: Path, column: str) -> Iterator[bytes]:
    """Yield each photo in a column of bytes, of `{bytes, path}` or of lists of those. A null gives no bytes.

    PyArrow reads a page at a time, whereas Polars holds a whole row group, which may be the whole file.
    """
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False) as parquet:
            for batch in parquet.iter_batches(_BATCH_ROWS, columns=[column], use_threads=False):
                cells = batch[column]
                is_list = pa.types.is_list(cells.type) or pa.types.is_large_list(cells.type)
                for cell in (cells.flatten() if is_list else cells).to_pylist():
                    yield (cell["bytes"] if isinstance(cell, dict) else cell) or b""
    except (pa.ArrowException, OSError) as error:
        raise SourceError(f"{file} is damaged: {str(error).splitlines()[0]}") from error
    finally:
        pa.default_memory_pool().release_unused()
