"""The readers for data sets that are divided into shards, whose photos are often stored inside other files."""

from pathlib import Path

from curbside.sources.readers.base import Reader
from curbside.sources.readers.containers.img2dataset import Img2DatasetFolderReader
from curbside.sources.readers.containers.parquet import ParquetPhotoReader, find_photo_columns
from curbside.sources.readers.containers.tar_members import TAR_SUFFIXES
from curbside.sources.readers.containers.webdataset import WebDatasetReader, is_tar_shard

CONTAINER_READERS: tuple[Reader, ...] = (ParquetPhotoReader(), WebDatasetReader(), Img2DatasetFolderReader())


def is_shard(file: Path) -> bool:
    """Return whether a file is a WebDataset shard, or a Parquet file that holds photos."""
    if file.suffix.lower() == ".parquet":
        return bool(find_photo_columns(file))
    return file.name.lower().endswith(TAR_SUFFIXES) and is_tar_shard(file)
